"""Backward induction on samples: search for the best actions, back their values and slopes up, fit, and move on."""

import math
from collections import deque
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gp_mdp_envs.functions.base import Function
from gp_mdp_envs.planners.search import balanced_normals
from gp_mdp_envs.planners.value.policy import Lookahead
from gp_mdp_envs.planners.value.waves import Features, Waves, turned

SCATTERED, SWEPT = 12, 7
ROUNDS_KEPT = 4  # at most. Older samples have stale actions, but many dimensions need their number
ADAM_STEPS = 40
NUDGE = 0.02  # for slopes, in the fit's units
MOST_BACKUPS = 40  # per round
SEARCHED_AT_ONCE = 2**18  # numbers


class Samples(NamedTuple):
    """States, and where their best actions lead, in the fit's units."""

    states: Tensor
    means: Tensor
    """Of the next state."""
    jacobians: Tensor
    continuations: Tensor
    known: Tensor
    known_slopes: Tensor
    """The part of the backup that does not depend on the fit."""


def schedule(steps: int, rounds: int) -> list[int]:
    """The steps left at which actions are searched again: at every step near the end, and then ever more rarely."""
    if steps <= rounds:
        return list(range(1, steps + 1))
    ends = [0]
    for done in range(rounds):
        if ends[-1] < steps:
            growth = (steps / (ends[-1] + 1)) ** (1 / (rounds - done)) if done > 2 else 1
            ends.append(min(steps, math.floor((ends[-1] + 1) * growth + 1e-6)))
    return ends[1:]


class Induction:
    def __init__(self, lookahead: Lookahead, dynamics: Function, starts: Tensor, rng: np.random.Generator) -> None:
        """A share of the samples is taken from `starts` in every round."""
        self._ahead, self._dynamics, self._starts, self._rng = lookahead, dynamics, starts, rng
        self._mdp = lookahead.mdp
        self._noise = starts.new_tensor(self._mdp.task.noise_std) / lookahead.unit

    def run(self, steps_left: list[int], waves: Waves, states: Tensor) -> tuple[list[Waves], Waves, Tensor]:
        """U by the steps left, from 1; and the waves and states at which it ended."""
        rests: list[Waves] = []
        kept: deque[Samples] = deque(maxlen=min(ROUNDS_KEPT, math.ceil(states.shape[1] / 2)))
        controls = self._ahead.search.random((len(states),), self._rng)
        for before, left in zip([0, *steps_left], steps_left, strict=False):
            rest = rests[-1] if rests else None
            controls = self._best_controls(states, controls, rest)
            if before < 2:  # the first round's actions looked to no next state
                kept.clear()
            kept.append(self._samples(states, controls, is_last_step=rest is None))
            fits = self._backed_up(Samples(*map(torch.cat, zip(*kept, strict=True))), waves, rest, left - before)
            waves, blurred = fits[-1], [fit.blurred(self._noise) for fit in fits]
            rests += blurred + blurred[-1:] * (left - before - len(fits))
            states = self._moved(states, controls if rest else self._ahead.search.random((len(states),), self._rng))
        return rests, waves, states

    def _best_controls(self, states: Tensor, guesses: Tensor, rest: Waves | None) -> Tensor:
        if rest is None and self._mdp.reward.ignores_actions:
            return guesses
        search, found = self._ahead.search, []
        # Only an ending is worth the cost of noise here. The values that are backed up always allow for it.
        normals = self._normals(1 if self._mdp.task.terminal is None else 2)
        rows = max(16, SEARCHED_AT_ONCE // (SWEPT * guesses.shape[1] * self._dynamics.input_dim))
        for some, best in zip(states.split(rows), guesses.split(rows), strict=True):
            score = self._ahead.score(self._dynamics, some, rest, normals)
            best = search.sweep(score, search.scatter(score, best, count=SCATTERED, rng=self._rng), points=SWEPT)
            for halvings in (1, 2):
                best = search.refine(score, best, spacing=0.5**halvings / (SWEPT - 1))
            found.append(best)
        return torch.cat(found)

    def _samples(self, states: Tensor, controls: Tensor, *, is_last_step: bool) -> Samples:
        """At the best action, V's slope is that of Q with the action held."""
        ahead, (count, dim) = self._ahead, states.shape
        nudges = states.new_tensor(self._rng.choice([-NUDGE, NUDGE], (count, dim)))
        near = torch.cat([states[:, None], states[:, None] + torch.diag_embed(nudges * ahead.unit)], 1)
        x = torch.cat([near, controls[:, None].expand(-1, dim + 1, -1)], 2).flatten(0, 1)
        known, means, continuations = ahead.extra_reward(x).view(count, -1), near, states.new_zeros(count, 1)
        if not is_last_step:
            means = ahead.means(self._dynamics, x).reshape(near.shape)
            normals = states.new_tensor(self._rng.standard_normal((count, 1, dim)))
            rewards, continuations = ahead.after(means, torch.stack([normals, -normals]))
            known = known + rewards
        jacobians = (means[:, 1:] - means[:, :1]) / (nudges[..., None] * ahead.unit)
        slopes = (known[:, 1:] - known[:, :1]) / nudges
        return Samples(
            ahead.scaled(states), ahead.scaled(means[:, 0]), jacobians, continuations[:, 0], known[:, 0], slopes
        )

    def _backed_up(self, samples: Samples, waves: Waves, rest: Waves | None, steps: int) -> list[Waves]:
        """That many backups with the samples' actions. The first also turns the waves."""

        def targets(at_means: Features, rest: Waves) -> tuple[Tensor, Tensor]:
            values, slopes = at_means.values_and_slopes(rest)
            slopes = samples.known_slopes + samples.continuations[:, None] * (samples.jacobians * slopes[:, None]).sum(
                2
            )
            values = samples.known + samples.continuations * values
            # Across a jump a slope can be anything.
            limit = 10 * values.std()
            return values, slopes.clamp_(-limit, limit)

        last = rest or Waves(waves.frequencies, waves.phases, 0 * waves.amplitudes)
        values, slopes = targets(Features(last, samples.means), last)
        if rest is None or not rest.amplitudes.any():
            waves = Features(waves, samples.states).fitted(values, slopes)
        if rest is None:
            return [waves]
        waves = turned(waves, samples.states, values, slopes, steps=ADAM_STEPS, rng=self._rng)
        at_states, at_means = Features(waves, samples.states), Features(waves, samples.means)
        fits = [at_states.fitted(values, slopes)]
        while len(fits) < min(steps, MOST_BACKUPS):
            fits.append(at_states.fitted(*targets(at_means, fits[-1].blurred(self._noise))))
        return fits

    def _moved(self, states: Tensor, controls: Tensor) -> Tensor:
        """One step on. The fit must be right wherever a search may look, so many controls are random."""
        count, rng = len(states), self._rng
        random = torch.from_numpy(rng.random(controls.shape) < rng.uniform(-0.3, 1.3, (count, 1))).to(states.device)
        x = torch.cat([states, self._ahead.search.random((count,), rng).where(random, controls)], 1)
        normals = states.new_tensor(rng.standard_normal(states.shape))
        reached = self._mdp.task.arrive(self._ahead.means(self._dynamics, x), normals)
        share = 0.25 if self._mdp.scales.steps_add_up else 0.05
        afresh = (states.new_tensor(rng.random(count)) < share) | (
            self._mdp.continuation(reached) < 0.5 * self._mdp.task.discount
        )
        return self._starts[torch.from_numpy(rng.integers(len(self._starts), size=count))].where(
            afresh[:, None], reached
        )

    def _normals(self, count: int) -> Tensor:
        return self._starts.new_tensor(balanced_normals(self._rng, (count, self._starts.shape[1])))
