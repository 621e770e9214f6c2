"""Values by name: a frame's columns, and the entries of a reading."""

import numbers
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from gp_control.checks import Array, UnknownName, suggestion

NUMBER_LIKE = r"[^\w\[]*\d"  # as "3,5", "−3", "<0.1" and "20 °C" begin, and "[-11059] No Good Data" does not
TITLE_ROWS = 30


def by_label(value: Any) -> dict[str, Any] | None:
    """The entries of a user's reading or the columns of a batch, if they have names."""
    if isinstance(value, np.ndarray | np.void):
        return {name: value[name] for name in value.dtype.names} if value.dtype.names else None
    if hasattr(value, "_asdict"):
        return dict(value._asdict())
    if isinstance(value, Mapping) and value and all(isinstance(name, str) for name in value):
        return dict(value)
    if not isinstance(value, pd.Series | pd.DataFrame) or not all(isinstance(name, str) for name in value.axes[-1]):
        return None
    if not value.axes[-1].is_unique:
        raise ValueError(f"the labels {list(value.axes[-1])} must all differ")
    return {name: each.to_numpy() if isinstance(each, pd.Series) else each for name, each in value.items()} or None


def names_of(frame: pd.DataFrame) -> list[str]:
    """Of its columns and then its index's levels. Spaces around a name do not count, as headers often have them."""
    return [str(name).strip() for name in (*frame.columns, *frame.index.names)]


def spelling(name: object, found: Sequence[str], others: Collection[object] = ()) -> str | None:
    """`name` as a header has it. Another letter case will do, unless it is one of the `others`, as t beside T."""
    wanted, taken = str(name).strip(), {str(each).strip() for each in others}
    if wanted in found:
        return wanted
    alike = {each for each in found if each.casefold() == wanted.casefold()} - taken
    return alike.pop() if len(alike) == 1 else None


def column(frame: pd.DataFrame, name: object, role: str, others: Collection[object] = ()) -> pd.Series:
    """A column or a level of the index."""
    found, width = names_of(frame), frame.shape[1]
    label = spelling(name, found, others)
    if label is None:
        hint = misread_header(frame, name) or suggestion(name, found[:width])
        raise UnknownName(f"{role} names the column {name!r}, which the frame lacks{hint}")
    if (count := found[:width].count(label)) > 1:
        raise ValueError(f"{role} names {name!r}, and the frame has {count} such columns")
    position = found.index(label)
    if position < width:
        return frame.iloc[:, position].rename(name)
    return pd.Series(frame.index.get_level_values(position - width), frame.index, name=name)


def misread_header(frame: pd.DataFrame, name: object) -> str:
    """The end of a message about a column that is lacking, if the way in which the file was read explains it."""
    for row, (label, *cells) in enumerate(frame.head(TITLE_ROWS).itertuples(name=None)):
        cells += label if isinstance(label, tuple) else [label]  # under a short title, columns become the index
        parts = [part.strip() for cell in cells if isinstance(cell, str) for part in re.split(r"[;,\t]", cell)]
        if spelling(name, parts):
            return f"; the header is in its row {row}, below a title. Skip the title's lines with skiprows="
    if frame.shape[1] == 1:
        return f"; it has only the column {frame.columns[0]!r}, so check the sep= that it was read with"
    return ""


def numbers_in(values: pd.Series) -> Array:
    """With NaN for a blank, and for a word among numbers, such as a historian's "Bad"."""
    if values.dtype.kind in "mM":
        raise ValueError(f"the column {values.name!r} holds times; name it as time=")
    found = pd.to_numeric(values, errors="coerce").to_numpy(float, na_value=np.nan)
    rows = np.flatnonzero(~np.isfinite(found) & values.notna().to_numpy())
    text = values.iloc[rows].astype(object).map(str).astype(object).str.strip()
    is_wrong = np.isinf(found[rows]) | text.str.match(NUMBER_LIKE).to_numpy(bool)
    if is_wrong.any():
        row = rows[is_wrong.argmax()]
        remedy = "Convert the column to plain numbers, or list the value in na_values= if it is missing"
        if "," in text.iloc[is_wrong.argmax()]:
            remedy = 'Read the file with decimal="," for a decimal comma, or with thousands=","'
        raise bad_row(values, row, "a finite number", remedy)
    if np.isnan(found).all() and len(words := rows[(text != "").to_numpy(bool)]):
        raise bad_row(values, words[0], "a number", "No row has one; map its words to numbers")
    return found


def bad_row(values: pd.Series, row: int, wanted: str, remedy: str) -> ValueError:
    value = values.iloc[row]
    shown = float(value) if isinstance(value, numbers.Real) else value
    return ValueError(f"the column {values.name!r} has {shown!r} in row {row}, which is not {wanted}. {remedy}")
