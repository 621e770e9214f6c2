"""Values by name: a frame's columns, and the entries of a reading."""

import numbers
from typing import Any

import numpy as np
import pandas as pd

from gp_control.checks import Array, UnknownName, suggestion


def by_label(value: Any) -> dict[str, Any] | None:
    """The entries of a user's reading or the columns of a batch, if they have names."""
    if isinstance(value, np.ndarray | np.void):
        return {name: value[name] for name in value.dtype.names} if value.dtype.names else None
    if hasattr(value, "_asdict"):
        return dict(value._asdict())
    if not isinstance(value, pd.Series | pd.DataFrame) or not all(isinstance(name, str) for name in value.axes[-1]):
        return None
    if not value.axes[-1].is_unique:
        raise ValueError(f"the labels {list(value.axes[-1])} must all differ")
    return {name: each.to_numpy() if isinstance(each, pd.Series) else each for name, each in value.items()} or None


def column(frame: pd.DataFrame, name: object, role: str) -> pd.Series:
    """A column or a level of the index. Spaces around a name do not count, as headers often have them."""
    wanted, names = str(name).strip(), [str(each).strip() for each in frame.columns]
    if names.count(wanted) > 1:
        raise ValueError(f"{role} names {name!r}, and the frame has {names.count(wanted)} such columns")
    if wanted in names:
        return frame.iloc[:, names.index(wanted)].rename(name)
    levels = [str(each).strip() for each in frame.index.names]
    if wanted in levels:
        return pd.Series(frame.index.get_level_values(levels.index(wanted)), frame.index, name=name)
    hint = suggestion(wanted, names)
    if len(names) == 1:
        hint += " It has a single column, so check the sep= that it was read with"
    raise UnknownName(f"{role} names the column {name!r}, which the frame lacks{hint}")


def numbers_in(values: pd.Series) -> Array:
    """With NaN for a value that is missing or blank."""
    if values.dtype.kind in "mM":
        raise ValueError(f"the column {values.name!r} holds times; name it as time=")
    found = pd.to_numeric(values, errors="coerce").to_numpy(float, na_value=np.nan)
    rows = np.flatnonzero(~np.isfinite(found) & values.notna().to_numpy())
    if len(rows := rows[(values.iloc[rows].astype(str).str.strip() != "").to_numpy()]):
        raise bad_row(values, rows[0], "a finite number")
    return found


def bad_row(values: pd.Series, row: int, wanted: str, hint: str = "") -> ValueError:
    value = values.iloc[row]
    remedy = (
        'a decimal comma, read the file with decimal=","' if "," in str(value) else "missing, list it in na_values="
    )
    hint = hint or f"If that is {remedy}"
    shown = float(value) if isinstance(value, numbers.Real) else value
    return ValueError(f"the column {values.name!r} has {shown!r} in row {row}, which is not {wanted}. {hint}")
