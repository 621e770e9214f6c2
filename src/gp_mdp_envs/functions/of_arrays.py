"""NumPy functions, such as a user's known physics, as a `Function`."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from gp_mdp_envs import checks
from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions.base import Function

NUDGE = 1e-5  # for slopes by central differences


def with_slopes(function: Callable[[Array], Array], x: Tensor, nudges: Array | float = NUDGE) -> Tensor:
    """`function` of x's rows in float64, with gradients if x requires them."""
    rows = x.detach().cpu().numpy().astype(np.float64)
    values = x.new_tensor(function(rows))
    if not x.requires_grad:
        return values
    steps = nudges * np.eye(rows.shape[1])
    slopes = [(function(rows + step) - function(rows - step)) / (2 * step.max()) for step in steps]
    return values + torch.einsum("ni,ino->no", x - x.detach(), x.new_tensor(np.array(slopes)))


class OfArrays(Function):
    """`function(states, actions)` gets float64 arrays with a row per pair, and is checked on every call."""

    def __init__(
        self, name: str, function: Callable[[Array, Array], ArrayLike], *, input_dim: int, output_dim: int
    ) -> None:
        self.input_dim, self.output_dim, self._name, self._function = input_dim, output_dim, name, function

    def evaluate(self, x: Tensor) -> Tensor:
        return with_slopes(self._of_rows, x)

    def _of_rows(self, rows: Array) -> Array:
        states, actions = np.split(rows.copy(), [self.output_dim], axis=1)
        result = checks.batched_call(self._name, self._function, states, actions) if len(rows) else states
        try:
            values = np.asarray(result, dtype=np.float64)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{self._name} must return numbers, got {result!r}") from error
        if values.shape != states.shape:
            raise ValueError(
                f"{self._name} must be batched and return the next states: shape {states.shape}, got shape "
                f"{values.shape}"
            )
        if not (finite := np.isfinite(values).all(1)).all():
            raise ValueError(f"{self._name} returned NaN or infinity at {rows[finite.argmin()].tolist()}")
        return values
