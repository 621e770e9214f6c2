"""Readings whose numbers have names: pandas' series and frames, named tuples and structured arrays."""

from typing import Any

import numpy as np
import pandas as pd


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
