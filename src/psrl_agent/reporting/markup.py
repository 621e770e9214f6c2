"""Tables as Markdown and LaTeX, with whatever users typed kept as text."""

import re

import pandas as pd
from tabulate import tabulate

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


def markdown(table: Captioned) -> str:
    def text(cell: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", " ".join(cell.split()))

    header, *body = ([text(cell) for cell in row] for row in table.rows)
    grid = tabulate(body, header, "pipe", disable_numparse=True, colalign=["left"] + ["right"] * (len(header) - 1))
    return "\n\n".join([text(table.caption), grid, *map(text, table.notes)]) + "\n"


def latex(table: Captioned) -> str:
    """It needs the booktabs package."""

    def text(cell: str) -> str:
        return "".join(_LATEX.get(character, character) for character in " ".join(cell.split()))

    header, *body = ([text(cell) for cell in row] for row in table.rows)
    caption = ". ".join(map(text, [table.caption, *table.notes])) + "."
    style = pd.DataFrame(body, columns=header).style.hide()
    return style.to_latex(
        column_format="l" + "r" * (len(header) - 1), hrules=True, caption=caption, position_float="centering"
    )
