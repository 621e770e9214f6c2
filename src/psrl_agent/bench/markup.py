"""Tables as Markdown and LaTeX, with whatever users typed kept as text."""

import re

from psrl_agent.bench.tables import Captioned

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


def markdown(table: Captioned) -> str:
    def text(cell: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", " ".join(cell.split()))

    header, *body = (f"| {' | '.join(map(text, row))} |" for row in table.rows)
    rule = "|---|" + "--:|" * (len(table.rows[0]) - 1)
    return "\n\n".join([text(table.caption), "\n".join([header, rule, *body]), *map(text, table.notes)]) + "\n"


def latex(table: Captioned) -> str:
    """It needs the booktabs package."""

    def text(cell: str) -> str:
        return "".join(_LATEX.get(character, character) for character in " ".join(cell.split()))

    header, *body = (" & ".join(map(text, row)) + r" \\" for row in table.rows)
    caption = ". ".join(map(text, [table.caption, *table.notes]))
    lines = [r"\begin{table}", r"\centering", rf"\caption{{{caption}.}}"]
    lines += [rf"\begin{{tabular}}{{l{'r' * (len(table.rows[0]) - 1)}}}", r"\toprule", header, r"\midrule", *body]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", r"\end{table}"]) + "\n"
