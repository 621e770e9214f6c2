"""Tables as Markdown and LaTeX, with whatever users typed kept as text."""

import re
import unicodedata
from collections.abc import Mapping

import pandas as pd
from tabulate import tabulate

from psrl_agent.reporting.formulas import GREEK, with_formulas
from psrl_agent.reporting.tables import Captioned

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
