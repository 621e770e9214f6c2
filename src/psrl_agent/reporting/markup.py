"""Markdown, LaTeX and HTML, in which whatever users typed stays text, except for formulas that are safe to set."""

import base64
import re
import unicodedata
from collections.abc import Callable, Mapping

import jinja2
import pandas as pd
from tabulate import tabulate

from psrl_agent.reporting.tables import Captioned, number

GREEK = "alpha beta gamma delta epsilon varepsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau phi \
varphi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"
OTHERS = "ell infty times cdot pm leq geq neq approx sim propto to star ast log exp max min sum \
frac sqrt hat bar tilde mathrm mathit mathbf mathcal"
# As in Pandoc, prices are no formula: "$5 and $6".
_CANDIDATE = re.compile(r"(?<!\\)\$(?!\s)([^$]*[^\s$\\])\$(?!\d)")
_COMMANDS = f"{GREEK} {OTHERS}".replace(" ", "|")
_TOKENS = re.compile(rf"(?:[A-Za-z0-9 =+\-*/<>.,:;!|()\[\]{{}}_]|\^(?!\^)|\\,|\\(?:{_COMMANDS})(?![A-Za-z]))+")
# LaTeX takes few commands as a script without braces.
_BARE_SCRIPT = re.compile(rf"[_^]\s*(\\(?!({GREEK.replace(' ', '|')}|ell|infty|star|ast)(?![A-Za-z]))|[_^}}]|$)")


def with_formulas(label: str, text: Callable[[str], str]) -> str:
    """The label with `text` applied to all but its formulas."""
    parts, done = [], 0
    for match in _CANDIDATE.finditer(label):
        if _is_formula(match[1]):
            parts += [text(label[done : match.start()]), match[0]]
            done = match.end()
    return "".join([*parts, text(label[done:])])


def _is_formula(source: str) -> bool:
    """Only what both Matplotlib and plain LaTeX know passes."""
    from matplotlib.mathtext import MathTextParser  # slow to import

    if not _TOKENS.fullmatch(source) or re.search(_BARE_SCRIPT, source):
        return False
    try:
        MathTextParser("path").parse(f"${source}$")
    except (ValueError, RecursionError):
        return False
    return True


# pandas escapes too few of these.
_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after a row's end it would start an argument, as a star would
    "*": "{*}",
    "±": r"$\pm$",
    "−": "$-$",
}
# pdfLaTeX stops at a Greek letter. Unicode spells one of them "lamda".
_LATEX |= {
    unicodedata.lookup(
        f"greek {'small' if name.islower() else 'capital'} letter {name.replace('mbda', 'mda')}"
    ): f"$\\{name}$"
    for name in GREEK.split()
    if not name.startswith("var")
}


def markdown(table: Captioned) -> str:
    def text(cell: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", " ".join(cell.split()))

    header, *body = ([text(cell) for cell in row] for row in table.rows)
    grid = tabulate(body, header, "pipe", disable_numparse=True, colalign=["left"] + ["right"] * (len(header) - 1))
    return "\n\n".join([text(table.caption), grid, *map(text, table.notes)]) + "\n"


def latex(table: Captioned, *, commands: Mapping[tuple[int, int], str] | None = None) -> str:
    """It needs the booktabs package. `commands` has one, such as textbf, for some rows and columns of `table.rows`."""

    def text(cell: str) -> str:
        return with_formulas(" ".join(cell.split()), lambda part: "".join(_LATEX.get(each, each) for each in part))

    cells = [[text(cell) for cell in row] for row in table.rows]
    for (row, column), command in (commands or {}).items():
        cells[row][column] = f"\\{command}{{{cells[row][column]}}}"
    caption = ". ".join(map(text, [table.caption, *table.notes])) + "."
    style = pd.DataFrame(cells[1:], columns=cells[0]).style.hide()
    return style.to_latex(
        column_format="l" + "r" * (len(cells[0]) - 1), hrules=True, caption=caption, position_float="centering"
    )


def render(template: str, **values: object) -> str:
    """A self-contained HTML page. Whatever the template is given is escaped."""
    loader = jinja2.PackageLoader("psrl_agent.reporting")
    templates = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    templates.filters |= {"base64": lambda data: base64.b64encode(data).decode(), "number": number}
    return templates.get_template(template).render(values).lstrip()
