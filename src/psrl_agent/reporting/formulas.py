"""The parts of a label that are set as mathematics. Only what both Matplotlib and plain LaTeX know passes."""

import re
from collections.abc import Callable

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
    from matplotlib.mathtext import MathTextParser  # slow to import

    if not _TOKENS.fullmatch(source) or re.search(_BARE_SCRIPT, source):
        return False
    try:
        MathTextParser("path").parse(f"${source}$")
    except (ValueError, RecursionError):
        return False
    return True
