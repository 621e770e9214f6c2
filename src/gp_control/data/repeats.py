"""Transitions that are given twice, as when exports overlap. A model would take their noise for the plant's own.

Two copies of a log agree for as long as they overlap. Rows that agree by chance, or because a simulation has reached a
state again, differ before or after.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from gp_control.checks import Array

AGREEMENT = 0.9  # of an overlap's rows. A later export may have corrected a few
# On a coarse sensor, an overlap must have that many different rows, or that many changes from one row to the next.
FEWEST_DIFFERENT, FEWEST_CHANGES = 8, 32
LOOK_BACK = 64  # rows before a batch
MOST_SEEDS, MOST_PLACES = 4, 16  # rows of a segment that are looked up in vain, and earlier places for each
ROW = np.dtype([("hash", np.uint64), ("reward", float), ("first", np.int64)])
"""`first` is the row at which its segment begins."""


class _Block(NamedTuple):
    start: int
    rows: Array
    order: Array
    """That sorts them by hash."""
    hashes: Array
    """Sorted."""
    firsts: Array

    @classmethod
    def of(cls, start: int, rows: Array) -> "_Block":
        order = np.argsort(rows["hash"], kind="stable")
        return cls(start, rows, order, rows["hash"][order], rows["first"].copy())


@dataclass(frozen=True, eq=False)
class Fingerprints:
    """Of transitions. Each block is over twice the next, so a row is added or found in logarithmic time."""

    blocks: tuple[_Block, ...] = ()
    size: int = 0

    def extended(self, values: Array, rewards: Array, follows: Array) -> "Fingerprints":
        """`values` has a row of state, action and next state for each."""
        with np.errstate(over="ignore"):  # a copy may have been through float32, or have lost its last digit in a CSV
            values = values.astype(np.float32)
        values = np.where(np.isnan(values), np.float32(np.nan), values + 0.0)  # one NaN, and one zero
        rows = np.empty(len(values), ROW)
        weights = np.arange(1, 2 * values.shape[1], 2, dtype=np.uint64)
        rows["hash"] = pd.util.hash_array(values.ravel()).reshape(values.shape) @ weights
        rows["reward"] = rewards
        last_first = self.blocks[-1].firsts[-1] if self.size else 0
        rows["first"] = np.maximum.accumulate(np.where(follows, last_first, self.size + np.arange(len(rows))))
        blocks, size = list(self.blocks), self.size + len(rows)
        while blocks and len(blocks[-1].rows) <= 2 * len(rows):
            rows = np.concatenate([blocks.pop().rows, rows])
        return Fingerprints((*blocks, _Block.of(size - len(rows), rows)), size)

    def repeats(self, start: int, are_fine: Callable[[], bool]) -> Array:
        """Which rows from `start` on are copies of earlier ones. If the data are fine-grained, none agree by chance."""
        rows = self._between(start, self.size)
        counts, found = self._counts(rows["hash"]), np.zeros(len(rows), dtype=bool)
        if counts.max() == 1:
            return found
        if self._is_given_again(rows, start, int(counts.argmin())):
            return ~found
        is_fine = are_fine()
        edges = np.r_[0, np.flatnonzero(np.diff(rows["first"])) + 1, len(rows)]
        are_tried = (np.maximum.reduceat(counts, edges[:-1]) > 1) & (is_fine | (np.diff(edges) >= FEWEST_DIFFERENT))
        for low, high in zip(edges[:-1][are_tried], edges[1:][are_tried], strict=True):
            seeds, failures = low + np.argsort(counts[low:high], kind="stable"), 0  # the rarest first
            for seed in seeds[counts[seeds] > 1]:
                if not found[seed]:
                    copies = self._overlap(start + seed, start + low, start + high, is_fine=is_fine)
                    found[copies - start] = True
                    failures = 0 if len(copies) else failures + 1
                if failures == MOST_SEEDS:
                    break
        return found

    def _is_given_again(self, rows: Array, start: int, seed: int) -> bool:
        """The whole batch, whatever its breaks."""
        firsts = self._places(rows["hash"][seed], start) - seed
        firsts = firsts[(firsts >= 0) & (firsts + len(rows) <= start)]
        return _is_telling(rows) and any(_agree(self._between(at, at + len(rows)), rows).all() for at in firsts)

    def _overlap(self, seed: int, low: int, high: int, *, is_fine: bool) -> Array:
        """The rows from `low` to `high` that repeat an earlier segment, if the two are aligned at the row `seed`."""
        (row,) = self._between(seed, seed + 1)
        for place in self._places(row["hash"], row["first"]):
            first = self._between(place, place + 1)["first"][0]
            end = sum(np.searchsorted(block.firsts, first, "right") for block in self.blocks)
            before = min(place - first, seed - max(row["first"], low - LOOK_BACK))
            after = min(end - place, high - seed)
            old, new = (self._between(at - before, at + after) for at in (place, seed))
            agree = _agree(old, new)
            if agree.mean() >= AGREEMENT and (is_fine or _is_telling(new[agree])):
                copies = seed - before + np.flatnonzero(agree)
                return np.asarray(copies[copies >= low])
        return np.zeros(0, dtype=int)

    def _between(self, low: int, high: int) -> Array:
        parts = [each.rows[max(low - each.start, 0) : max(high - each.start, 0)] for each in self.blocks]
        parts = [each for each in parts if len(each)]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _counts(self, hashes: Array) -> Array:
        order = np.argsort(hashes)  # sorted keys are found several times faster
        counts, keys = np.zeros(len(hashes), dtype=int), hashes[order]
        for block in self.blocks:
            counts[order] += block.hashes.searchsorted(keys, "right") - block.hashes.searchsorted(keys)
        return counts

    def _places(self, key: np.uint64, before: int) -> Array:
        """The first and the last few rows with this hash."""
        parts, half = [], MOST_PLACES // 2
        for block in self.blocks:
            rows = block.order[block.hashes.searchsorted(key) : block.hashes.searchsorted(key, "right")]
            rows = rows[: rows.searchsorted(before - block.start)]
            parts += [block.start + rows[:half], block.start + rows[half:][-half:]]
        places = np.concatenate(parts)
        return np.r_[places[:half], places[half:][-half:]]


def is_fine_grained(readings: Array) -> bool:
    """Whether none of these recurs. A few show that only if they have more digits than a coarse sensor gives."""
    if len(np.unique(np.nan_to_num(readings), axis=0)) < len(readings):
        return False
    return len(readings) >= LOOK_BACK / 2 or bool(
        (np.abs(readings - readings.round(4)) > 1e-6 * np.abs(readings)).any()
    )


def _agree(old: Array, new: Array) -> Array:
    """A reward that is new makes the row so."""
    return np.asarray((old["hash"] == new["hash"]) & (np.isnan(new["reward"]) | (old["reward"] == new["reward"])))


def _is_telling(rows: Array) -> bool:
    hashes = rows["hash"]
    return int(np.count_nonzero(np.diff(hashes))) >= FEWEST_CHANGES or len(np.unique(hashes)) >= FEWEST_DIFFERENT
