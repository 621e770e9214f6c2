"""Policies that ignore the state."""

from dataclasses import dataclass

import numpy as np

from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions import Function
from gp_mdp_envs.icem import coloured_noise
from gp_mdp_envs.search import maximise


@dataclass(frozen=True)
class OpenLoop:
    """Actions fixed in advance, one row per step."""

    actions: Array

    def act(self, step: int, states: Array) -> Array:
        return np.tile(self.actions[step % len(self.actions)], (len(states), 1))


def best_arm(payoff: Function, low: Array, high: Array) -> OpenLoop:
    return OpenLoop(maximise(payoff, low, high, candidates=256 * len(low), starts=4, precision=5e-4)[0][None])


def random_play(low: Array, high: Array, *, steps: int, rng: np.random.Generator) -> OpenLoop:
    """Actions that are correlated in time, which reach much further than independent ones."""
    unit = coloured_noise(rng, (1, min(steps, 1000), len(low)), colour=1.0)[0].clip(-1, 1)
    return OpenLoop(low + (unit + 1) / 2 * (high - low))
