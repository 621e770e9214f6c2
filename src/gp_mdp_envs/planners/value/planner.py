"""The value planner: backward induction on samples.

Each round searches for the best actions, backs their values and slopes up, and fits the value function to them.
"""

import math
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gp_mdp_envs import checks
from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions.base import Function
from gp_mdp_envs.mdp import rollout
from gp_mdp_envs.mdp.process import MDP
from gp_mdp_envs.planners.search import balanced_normals
from gp_mdp_envs.planners.value.policy import MOST_JOINT, ControlSearch, Lookahead, ValuePolicy
from gp_mdp_envs.planners.value.waves import Features, Waves, turned

MOST_NUMBERS = 2**28  # that a fit holds
LONGEST_WANDER = 50
COLD_PASSES = 3
FEW_ROUNDS, MANY_ROUNDS = 8, 20
MOST_CYCLING = 4  # states
WARM_START = "frequencies", "phases", "states"

SCATTERED, SWEPT = 12, 7
ROUNDS_KEPT = 4  # at most. Older samples have stale actions, but many dimensions need their number
ADAM_STEPS = 40
NUDGE = 0.02  # for slopes, in the fit's units
MOST_BACKUPS = 40  # per round
SEARCHED_AT_ONCE = 2**18  # numbers


@dataclass(frozen=True, kw_only=True)
class ValuePlanner:
    """Fits the optimal values of the whole episode, and at each step searches for the action that leads to the best.

    So it counts on correcting for noise later.

    Args:
        samples: States at which actions are searched in each round; by default 100 per state coordinate, from 800 to
            3,200.
        rounds: By default 20, or 8 past four states or two controls unless steps add up (`mean="state"`). Where the
            horizon has more steps, the backups between rounds keep their actions.
        waves: The number of Fourier features in the fit.
        device: "cpu" or "cuda".
    """

    samples: int | None = None
    rounds: int | None = None
    waves: int = 256
    device: str = "cpu"

    def __post_init__(self) -> None:
        if self.samples is not None:
            checks.integer("samples", self.samples, least=16)
        checks.integer("waves", self.waves, most=4096)
        if self.rounds is not None:
            checks.integer("rounds", self.rounds, least=4, most=1000)

    @torch.inference_mode()
    def plan(self, mdp: MDP, rng: np.random.Generator, *, warm_start: dict[str, Array] | None = None) -> ValuePolicy:
        """`warm_start` is that of a policy for a similar MDP. Without one, the induction is run three times."""
        dim = mdp.task.state_dim
        count = self.samples or min(max(800, 100 * dim), 3200)
        if (size := ROUNDS_KEPT * count * (dim * mdp.dynamics.input_dim + 6 * self.waves)) > MOST_NUMBERS:
            raise ValueError(
                f"{count:,} samples of {dim} states with {self.waves} waves need {size:,} numbers, which will "
                f"not fit in memory; the limit is {MOST_NUMBERS:,}"
            )
        like, dynamics = torch.zeros(0, dtype=torch.float32, device=self.device), mdp.stand_in(mdp.scales.box)
        starts, states = self._first_states(mdp, dynamics, count, rng, like)
        spread = states.std(0).minimum(like.new_tensor(mdp.scales.lengthscales[:dim]))
        lookahead = Lookahead(mdp, centre=states.mean(0), unit=spread.where(spread > 1e-6 * states.abs().amax(0), 1.0))
        waves, passes = Waves.random(dim, self.waves, rng, like=like), COLD_PASSES
        if warm_start and warm_start["states"].shape == states.shape and len(warm_start["phases"]) == self.waves:
            frequencies, phases, states = (like.new_tensor(warm_start[name]) for name in WARM_START)
            waves, passes = Waves(frequencies, phases, waves.amplitudes), 1

        # Optimal play often cycles, and then its values depend on the exact step. In many dimensions that averages out.
        is_small = dim <= MOST_CYCLING and len(lookahead.search.middle) <= MOST_JOINT
        timing_matters = mdp.scales.steps_add_up or is_small
        rounds = self.rounds or (MANY_ROUNDS if timing_matters else FEW_ROUNDS)
        induction = Induction(lookahead, dynamics, starts, rng)
        for each in [min(rounds, FEW_ROUNDS)] * (passes - 1) + [rounds]:
            rests, waves, states = induction.run(schedule(mdp.task.horizon - 1, each), waves, states)
        ended = {
            name: part.cpu().numpy()
            for name, part in zip(WARM_START, (waves.frequencies, waves.phases, states), strict=True)
        }
        return ValuePolicy(lookahead, dynamics, rests, int(rng.integers(2**63)), ended)

    def _first_states(
        self, mdp: MDP, dynamics: Function, count: int, rng: np.random.Generator, like: Tensor
    ) -> tuple[Tensor, Tensor]:
        """States to keep coming back to, and a spread of those that random play reaches."""
        visited = mdp.scales.visited
        first = rollout.start_states(mdp, count, rng) if visited is None else rng.choice(visited, count)
        starts = states = like.new_tensor(first)
        quick, search = MDP(mdp.task, dynamics), ControlSearch(mdp, like=like)
        longest = min(mdp.task.horizon, LONGEST_WANDER) if mdp.scales.steps_add_up else 3
        lengths = like.new_tensor(rng.integers(longest + 1, size=count))
        controls = search.random((count,), rng)
        for step in range(longest):
            # Controls that are held for a while reach much further.
            change = like.new_tensor(rng.random((count, 1))) < (0.2 if mdp.scales.steps_add_up else 1)
            controls = search.random((count,), rng).where(change, controls)
            reached, continuation = quick.step(states, controls, like.new_tensor(rng.standard_normal(states.shape)))
            states = reached.where(((lengths > step) & (continuation > 0.5 * mdp.task.discount))[:, None], states)
        if not states.isfinite().all():
            raise ValueError("the dynamics returned NaN or infinity in the planner's rollouts")
        return states if mdp.scales.steps_add_up else starts, states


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
