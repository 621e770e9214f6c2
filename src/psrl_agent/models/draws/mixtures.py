"""Functions made of several draws. A kind of function may have a quicker way, as `towards` or `side_by_side`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions.base import Function
from gp_mdp_envs.functions.blocks import Blockwise


def shrunk(draw: Any, mean: Function, share: float) -> Function:
    """mean + share · (draw − mean)."""
    if share in (0, 1):
        return draw if share else mean
    if isinstance(draw, Blockwise) and isinstance(mean, Blockwise):
        return Blockwise([shrunk(*parts, share) for parts in zip(draw.parts, mean.parts, strict=True)])
    return (
        draw.towards(mean, share)
        if type(draw) is type(mean) and hasattr(draw, "towards")
        else Shrunk(draw, mean, share)
    )


def side_by_side(members: Sequence[Any]) -> Any:
    """Its `advance(x, out)` writes each member's values at x [members, n, inputs] to the first columns of `out`."""
    first, kind = members[0], type(members[0])
    alike = hasattr(kind, "side_by_side") and all(
        type(each) is kind and each.shared is first.shared for each in members
    )
    return kind.side_by_side(members) if alike else SideBySide(members)


class Shrunk(Function):
    def __init__(self, draw: Function, mean: Function, share: float) -> None:
        self.input_dim, self.output_dim, self.is_cheap = (
            draw.input_dim,
            draw.output_dim,
            draw.is_cheap and mean.is_cheap,
        )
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

    def _mixed(self, draw: Any, mean: Any) -> Any:
        return mean + self._share * (draw - mean)


class SideBySide:
    def __init__(self, members: Sequence[Function]) -> None:
        self._members = members

    def advance(self, x: Array, out: Array) -> None:
        for member, rows, reached in zip(self._members, x, out, strict=True):
            reached[:, : member.output_dim] = member.evaluate(torch.from_numpy(rows)).detach().numpy()
