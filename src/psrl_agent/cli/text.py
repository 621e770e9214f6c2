"""Reading values from the command line, and printing tables to it."""

import ast
from collections.abc import Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

WORDS = {"true": True, "false": False, "none": None}


def key_values(flag: str, items: Sequence[str]) -> dict[str, Any]:
    """KEY=VALUE pairs. A value is a Python literal where it reads as one, and otherwise text."""
    values: dict[str, Any] = {}
    for item in items:
        key, equals, text = (part.strip() for part in item.partition("="))
        if not key or not equals:
            raise ValueError(f"{flag} must look like KEY=VALUE, such as horizon=10, got {item!r}")
        if key in values:
            raise ValueError(f"{flag} gives {key} twice")
        try:
            values[key] = WORDS[text.lower()] if text.lower() in WORDS else ast.literal_eval(text)
        except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            values[key] = text
    return values


def print_table(title: str, rows: Sequence[Sequence[str]], *, text_columns: int = 1) -> None:
    table = Table(title=Text(title), box=box.SIMPLE_HEAD, title_justify="left")
    for index, heading in enumerate(rows[0]):
        table.add_column(Text(heading), justify="left" if index < text_columns else "right", overflow="fold")
    for row in rows[1:]:
        table.add_row(*(Text(cell.replace("−", "-")) for cell in row))  # older code pages have no minus sign
    console = Console()
    console.width = console.width if console.is_terminal else 200
    console.print(table)
