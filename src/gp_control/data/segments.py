"""A log's rows in the order of time and once each, and which of them are surely one step apart."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import ndimage

from gp_control.checks import Array
from gp_control.data.times import HOUR, Clock

JITTER = 0.4  # of a step, within which a row's time counts as the next step's
REGULAR = 0.8  # the share of intervals that are on the beat, in a log that was sampled by a clock
OTHER_RATE = 9  # equal gaps in a row, which are no gaps but a slower rate
MOST_CORRECTED = 0.1  # of the rows. More of them with a repeated time are no corrections
MOST_AMBIGUOUS = 0.7  # of the rows


class UnclearTimes(ValueError):
    """They do not show which rows are one step apart."""


class Timeline(NamedTuple):
    """Runs, one after another. Each has a clock of its own."""

    rows: Array
    """Their positions in the frame."""
    intervals: Array
    """From each row to the next, and infinite between two runs."""
    usual: float
    ambiguous: int = 0
    """The rows that are left out, as their order is unknown."""
    untimed: int = 0
    """The rows that have values but no time."""


def usual_interval(intervals: Array) -> float:
    """The median one, with jitter averaged out; or a shorter one that all are multiples of, if most rows are lost."""
    if not len(intervals := intervals[(intervals > 0) & np.isfinite(intervals)]):
        return 1.0
    short, middle = np.quantile(intervals, [0.1, 0.5], method="lower")
    short, middle = (intervals[np.abs(intervals / each - 1) < 0.6].mean() for each in (short, middle))
    multiples = intervals[intervals < 10 * short] / short
    is_beat = (np.abs(multiples - multiples.round()) < 0.25).mean() > 0.9
    return float(short if is_beat and short < 0.9 * middle else middle)


def timeline_of(clock: Clock, values: Array, labels: Array, *, keeps_beat: bool) -> Timeline:
    """Rows with different `labels` are of different runs. If it `keeps_beat`, each row is to be a step."""
    rows = _oldest_first(clock.times, labels)
    usual = usual_interval(_intervals(clock.times[rows], labels[rows]))
    runs = _runs(clock.times[rows], values[rows], labels[rows], usual)
    order = np.lexsort((clock.times[rows], runs))
    order = order[~_are_copies(np.c_[runs, clock.times[rows]][order], values[rows[order]])]
    rows, runs = rows[order], runs[order]

    intervals = _intervals(clock.times[rows], runs)
    is_ambiguous = _are_ambiguous(intervals, usual, has_unit=clock.has_unit, keeps_beat=keeps_beat)[: len(rows)]
    is_corrected = np.append(intervals == 0, False)[: len(rows)] & ~is_ambiguous
    if is_corrected.sum() > 2 + MOST_CORRECTED * len(rows) or is_ambiguous.sum() > MOST_AMBIGUOUS * len(rows):
        raise UnclearTimes(
            f"many rows share their time in {clock.name!r}, as if it had been rounded, or as if several runs had been "
            "sorted together. Give each row its full time; or leave out time=, if the rows are one step apart"
        )
    is_kept = ~(is_ambiguous | is_corrected)
    runs = runs + is_ambiguous.cumsum()  # nothing is interpolated across them
    rows, runs = rows[is_kept], runs[is_kept]
    untimed = np.isnan(clock.times) & np.isfinite(values).any(1)
    intervals = _intervals(clock.times[rows], runs)
    return Timeline(rows, intervals, usual_interval(intervals), int(is_ambiguous.sum()), int(untimed.sum()))


def numbered(index: pd.Index, values: Array, labels: Array) -> Timeline:
    """For a frame with no clock. Its rows are in order, but their numbers show gaps and restarts."""
    level, rows = index.get_level_values(-1), np.argsort(labels, kind="stable")
    counts = level.dtype.kind in "iu" and level.nunique() > 1
    numbers = level.to_numpy(float) if counts else rows.argsort().astype(float)
    rows = rows[~_are_copies(np.c_[labels, numbers][rows], values[rows])]
    intervals = _intervals(numbers[rows], labels[rows])
    if not _is_ordered(intervals):
        raise UnclearTimes(
            "the frame has no times, and its row numbers are in no order. Name its times as time=; or use "
            "sort_index(), or reset_index(drop=True) if the rows are in order"
        )
    if (intervals < 0).sum() > (
        np.isfinite(intervals) & (intervals > 0)
    ).sum():  # a newest-first file that the user has turned round
        intervals = -intervals
    usual = usual_interval(intervals)
    return Timeline(rows, np.where(intervals > 0, intervals, np.inf), usual)


def coarsely_timed(clock: Clock, labels: Array) -> Timeline | None:
    """Rows one step apart, beside times that show only their direction and long gaps. None if not even that."""
    rows = np.flatnonzero(np.isfinite(clock.times))
    intervals = _intervals(clock.times[rows], labels[rows])
    rises, falls = (intervals > 0).sum(), (intervals < 0).sum()
    if min(rises, falls) > 0.25 * max(rises, falls):
        return None
    if falls > rises:
        rows, intervals = rows[::-1], -intervals[::-1]
    moves = intervals[(intervals > 0) & np.isfinite(intervals)]
    longest = 1.5 * np.quantile(moves, 0.9, method="lower") if len(moves) else 0.0
    is_step = (intervals >= 0) & (intervals <= longest) & (np.abs(np.diff(rows)) == 1)
    usual = float(intervals[is_step].mean()) if is_step.any() and longest else 1.0
    return Timeline(rows, np.where(is_step, usual, np.inf), usual)


def spans_of(timeline: Timeline) -> Array | None:
    """Each interval as a whole number of usual ones, whatever the jitter. None for a log that keeps no beat."""
    is_inside = np.isfinite(timeline.intervals)
    intervals = timeline.intervals[is_inside] / timeline.usual
    # A gap shifts all later rows, and jitter only its own.
    late = ndimage.median_filter(np.append(0, (intervals - 1).cumsum()), 5, mode="nearest")
    is_step = (np.abs(intervals - 1) < JITTER) | ((np.abs(np.diff(late)) < 0.5) & (np.abs(intervals - 1) < 2 * JITTER))
    spans = np.where(is_step, 1, intervals.round())
    is_slower = ndimage.minimum_filter1d(spans, OTHER_RATE) == ndimage.maximum_filter1d(spans, OTHER_RATE)
    is_gap = (spans > 1) & ((np.abs(intervals - spans) < 0.25) | (spans > 10)) & ~is_slower
    is_faster = (spans[1:] == 0) & (spans[:-1] == 0)
    if is_faster.any() or (is_step | is_gap).sum() < REGULAR * len(intervals) - 2:
        return None
    found = timeline.intervals.copy()
    found[is_inside] = spans
    return found


def _intervals(times: Array, runs: Array) -> Array:
    return np.where(np.diff(runs) == 0, np.diff(times), np.inf)


def _is_ordered(intervals: Array) -> bool:
    """Mostly in one direction; or else at one pace, as very short runs are."""
    intervals = intervals[np.isfinite(intervals) & (intervals != 0)]
    rises, falls = intervals[intervals > 0], -intervals[intervals < 0]
    most = max(rises, falls, key=len)
    return len(most) >= 0.75 * len(intervals) or (np.abs(most / np.median(most) - 1) < JITTER).mean() > REGULAR


def _oldest_first(times: Array, labels: Array) -> Array:
    """The rows that have a time. Their order in the file is kept if it has one, since it tells runs apart."""
    rows = np.flatnonzero(np.isfinite(times))
    rows = rows[np.argsort(labels[rows], kind="stable")]
    intervals = np.diff(times[rows])[np.diff(labels[rows]) == 0]
    if not _is_ordered(intervals):
        return rows[np.lexsort((times[rows], labels[rows]))]
    return rows[::-1] if (intervals < 0).sum() > (intervals > 0).sum() else rows


def _runs(times: Array, values: Array, labels: Array, usual: float) -> Array:
    """A number for each row's run. One begins where the clock goes back and gives other values for the same times.

    A single such row is a correction.
    """
    if not len(times):
        return labels
    is_new_label = np.append(False, np.diff(labels) != 0)
    pieces = (np.append(False, np.diff(times) < 0) | is_new_label).cumsum()
    order = np.lexsort((times, labels))
    order = order[~_are_copies(np.c_[labels, times][order], values[order])]
    clashes = (_intervals(times[order], labels[order]) <= usual / 2) & (np.diff(pieces[order]) != 0)
    later = np.maximum(pieces[order[:-1]], pieces[order[1:]])[clashes]
    starts_again = np.bincount(later, minlength=pieces[-1] + 1) > 1
    if starts_again.any():  # then no piece is known to belong with any other
        return pieces
    return is_new_label.cumsum()


def _are_copies(keys: Array, values: Array) -> Array:
    """Rows that are the same as an earlier one, with their keys. Equal keys must be next to each other."""
    is_same = (np.diff(keys, axis=0) == 0).all(1)
    rows = np.flatnonzero(np.append(is_same, False) | np.append(False, is_same))
    found = np.zeros(len(keys), dtype=bool)
    found[rows] = pd.DataFrame(np.c_[keys[rows], values[rows]]).duplicated().to_numpy()
    return found


def _are_ambiguous(intervals: Array, usual: float, *, has_unit: bool, keeps_beat: bool) -> Array:
    """Rows of two sequences that are interleaved, as a sort by local time leaves the hour that autumn repeats."""
    is_close = intervals <= usual / 2
    is_crowded = np.append(is_close, False) | np.append(False, is_close)
    begins = np.append(True, (intervals > 1.5 * usual) | ~is_crowded[:-1] | ~is_crowded[1:])
    stretches = begins.cumsum() - 1
    within = np.append(0, np.where(begins[1:], 0, intervals))
    # To resample a log, its rows need only differ in time.
    clashes = np.bincount(stretches, np.append(False, is_close if keeps_beat else intervals == 0))
    lasts_an_hour = np.abs(np.bincount(stretches, within) + usual - HOUR) < usual
    is_doubled = np.abs(np.bincount(stretches) * usual / HOUR - 2) < 0.5
    return np.asarray(((clashes > 2) | (has_unit & lasts_an_hour & is_doubled))[stretches] & is_crowded)
