"""Letting a function see that its inputs are a planner's lattice, though a user's code stands between them."""

import contextlib
from collections.abc import Iterator, Sequence
from contextvars import ContextVar

from torch import Tensor

_lattice: ContextVar[tuple[Tensor, Sequence[Tensor]] | None] = ContextVar("lattice", default=None)


@contextlib.contextmanager
def tabulating(points: Tensor, axes: Sequence[Tensor]) -> Iterator[None]:
    """Within this block a function may take shortcuts at `points`, which are the product of `axes`."""
    token = _lattice.set((points, axes))
    try:
        yield
    finally:
        _lattice.reset(token)


def axes_of(x: Tensor) -> Sequence[Tensor] | None:
    """If x is the lattice that is being tabulated."""
    lattice = _lattice.get()
    return lattice[1] if lattice and x.shape == lattice[0].shape and x.to(lattice[0]).equal(lattice[0]) else None
