"""Tables as rows of text."""

from collections.abc import Sequence
from typing import NamedTuple, TypedDict

from psrl_agent.reporting.statistics import FEWEST_SAMPLES

Table = list[list[str]]
"""The first row is the header."""


class Interval(TypedDict):
    """An `Estimate` of one number as JSON holds it, with None for NaN."""

    mean: float | None
    low: float | None
    high: float | None


class Captioned(NamedTuple):
    caption: str
    rows: Table
    notes: Sequence[str]


def intervals_in_words(most_runs: int) -> str:
    """For a caption."""
    return "with 95% intervals" if most_runs >= FEWEST_SAMPLES else f"with no intervals below {FEWEST_SAMPLES} runs"


def with_interval(interval: Interval | None, *, decimals: int | None = None) -> str:
    if interval is None or interval["mean"] is None or interval["high"] is None:
        return number(interval["mean"] if interval else None, decimals=decimals)
    half = interval["high"] - interval["mean"]
    half = max(half, 10.0 ** -(decimals or 3))  # rounding it to nothing would claim an exact result
    size = max(abs(interval["mean"]), half)
    return " ± ".join(number(each, like=size, decimals=decimals) for each in (interval["mean"], half))


def number(value: float | None, *, like: float | None = None, decimals: int | None = None) -> str:
    """By default to the decimals that give `like`, or the value itself, three digits; and no more than three."""
    if value is None:
        return "n/a"
    decimals = decimals or sum(abs(value if like is None else like) < bound for bound in (1, 10, 100))
    return f"{value:z.{decimals}f}".replace("-", "−")
