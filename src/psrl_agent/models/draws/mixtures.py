"""A draw that is drawn in towards the posterior mean."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Self, TypeVar

from torch import Tensor

from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions.base import Function
from gp_mdp_envs.functions.blocks import Blockwise

Table = TypeVar("Table", Tensor, Array)


class Blendable(ABC):
    """A kind of function that has a quicker way than `Shrunk`."""

    @abstractmethod
    def towards(self, mean: Self, share: float) -> Function:
        """mean + share · (self − mean)."""


def shrunk(draw: Function, mean: Function, share: float) -> Function:
    """mean + share · (draw − mean)."""
    if share in (0, 1):
        return draw if share else mean
    if isinstance(draw, Blockwise) and isinstance(mean, Blockwise):
        return Blockwise([shrunk(*parts, share) for parts in zip(draw.parts, mean.parts, strict=True)])
    if isinstance(draw, Blendable) and isinstance(mean, type(draw)):
        return draw.towards(mean, share)
    return Shrunk(draw, mean, share)


class Shrunk(Function):
    def __init__(self, draw: Function, mean: Function, share: float) -> None:
        self.input_dim, self.output_dim = draw.input_dim, draw.output_dim
        self.is_cheap = draw.is_cheap and mean.is_cheap
        self._parts, self._share = (draw, mean), share

    def evaluate(self, x: Tensor) -> Tensor:
        return self._mixed(*(part.evaluate(x) for part in self._parts))

    def tabulate(self, states: Tensor, actions: Tensor) -> Tensor:
        return self._mixed(*(part.tabulate(states, actions) for part in self._parts))

    def tabulate_axes(self, state_axes: Sequence[Tensor], actions: Tensor) -> Tensor:
        return self._mixed(*(part.tabulate_axes(state_axes, actions) for part in self._parts))

    def over_actions(self, states: Array, action_axes: Sequence[Tensor]) -> Array:
        return self._mixed(*(part.over_actions(states, action_axes) for part in self._parts))

    def within(self, low: Array, high: Array, *, state_dim: int) -> Function:
        draw, mean = (part.within(low, high, state_dim=state_dim) for part in self._parts)
        return Shrunk(draw, mean, self._share)

    def _mixed(self, draw: Table, mean: Table) -> Table:
        return mean + self._share * (draw - mean)
