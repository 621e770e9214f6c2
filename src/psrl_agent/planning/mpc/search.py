"""The search for one step's plan: wide by sampling, then narrow by iterative LQR."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gp_mdp_envs.checks import Array
from gp_mdp_envs.planners.icem import colouring
from psrl_agent.planning.mpc.compiled import riccati, steer
from psrl_agent.planning.mpc.limits import Limits, excess
from psrl_agent.planning.mpc.objective import Objective

SAMPLED_STEPS, FEWEST_SAMPLED = 2304, 24  # of all sampled plans together; and plans
# The plans that each round of LQR refines, while steps × inputs is at most so much.
EFFORTS = {160: (3, 3, 3), 800: (3, 1, 1), np.inf: (2, 1, 1)}
# A plan's variants: as it is, with new gains, with shares of the LQR step, and with noise from tiny to large.
STEP_SHARES = np.array([0, 0, 2, 1, 0.5, 0.25, 0.1, 0, 0, 0, 0, 0])
NOISE_SIZES = np.r_[np.zeros(7), np.geomspace(0.03, 0.4, 5)]
SHORTLIST = 3  # of the variants, which are also played on the other functions
COLOUR = 1.5
TRACKING, DAMPING = 0.002, 0.005  # pulls towards a plan's states and actions, relative to the reward's largest slope
NUDGE, LARGEST_SLOPE, MOST_SLOPES = 0.01, 100.0, 20  # for the model's differences, in scales; and steps with their own


class Plans(NamedTuple):
    """At step t, plan i plays the action of x[t, i], plus gains[t, i] times how far it is from x."""

    x: Array
    gains: Array
    margins: Array

    def first(self, count: int) -> "Plans":
        return Plans(*(part[:, :count] for part in self))

    def later(self) -> "Plans":
        return Plans(*(np.concatenate([part[1:], part[-1:]]) for part in self))


@dataclass(frozen=True, eq=False, kw_only=True)
class Search:
    objective: Objective
    limits: Limits
    nominal: Any
    members: Any
    """Side by side: the nominal function, `scored` that plans are also scored on, and the draws that judge limits."""
    scored: int
    shocks: Array
    """[steps, members, ds]: load and noise, the same for all plans, so that luck does not decide between them."""
    start: Array
    room: Array
    """The lowest and highest x."""
    actuators: Array
    """As `steer` takes them."""
    unexplored: Array
    trespass: float
    """The cost of a step that goes a scale into that stretch."""

    def best(self, last: Plans, rng: np.random.Generator) -> tuple[Plans, float, float]:
        """One plan, its danger (0 if it is safe) and its chance of crossing. If none is safe, it overshoots least."""
        rounds = next(counts for most, counts in EFFORTS.items() if last.x[1:].size <= most)
        kept = self._sampled(last, rng)
        for count in rounds:
            kept, dangers, chances = self._refined(kept.first(count), rng)
        return kept.first(1), float(dangers[0]), float(chances[0])

    def replayed(self, plan: Plans, offsets: Array) -> Array:
        """x [steps + 1, offsets, inputs]: its actions plus each offset, on the nominal function with no feedback."""
        parents, steps = np.zeros((len(offsets), 2), dtype=np.int64), np.tile(offsets, (len(self.shocks), 1, 1))
        return self._played(self.nominal, 1, plan, parents, steps)[:, 0]

    def _sampled(self, last: Plans, rng: np.random.Generator) -> Plans:
        """The last plan, and in their order the best of its variants and the best fresh plan."""
        count, ds = max(FEWEST_SAMPLED, SAMPLED_STEPS // len(self.shocks)), len(self.start)
        near, offsets, index = count // 3, self._noise(count, rng), np.arange(count)
        offsets[:, :near] *= np.append(0, 0.03 ** np.linspace(1, 0, near - 1))[:, None]
        offsets[:, near:] = self.room[:, ds:].mean(0) + 0.9 * offsets[:, near:] - last.x[:-1, :, ds:]
        if self.objective.mdp.task.discrete:
            offsets[:, 1::2] = self._choices(np.repeat(last.x[:-1, :, ds:], count // 2, 1), rng)
        has_feedback = (index < near) & (index % 2 == 0)  # it would pull the others back
        x = self._played(self.nominal, 1, last, np.column_stack([0 * index, has_feedback]), offsets)[:, 0]
        order = self._ranked(x, last.margins)
        order = order[order > 0]
        chosen = [0, order[0], order[(order < near) != (order[0] < near)][0]]
        return Plans(x[:, chosen], last.gains * has_feedback[chosen, None, None], last.margins[:, [0, 0, 0]])

    def _refined(self, kept: Plans, rng: np.random.Generator) -> tuple[Plans, Array, Array]:
        """Each plan's best variant, the best first, with their dangers and chances of crossing."""
        objective, count, members = self.objective, kept.x.shape[1], self.shocks.shape[1]
        steps, gains = self._improvements(kept, rng)
        both = Plans(np.concatenate([kept.x, kept.x], 1), np.concatenate([gains, kept.gains], 1), kept.margins)
        plans, variants = np.divmod(np.arange(count * len(STEP_SHARES)), len(STEP_SHARES))
        offsets = STEP_SHARES[variants, None] * steps[:, plans]
        offsets += NOISE_SIZES[variants, None] * self._noise(len(plans), rng)
        parents = np.column_stack([plans + count * (variants == 0), np.ones_like(plans)])
        if objective.mdp.task.discrete:
            noisy = NOISE_SIZES[variants] > 0
            offsets[:, noisy], parents[noisy, 1] = self._choices(kept.x[:-1, plans[noisy], len(self.start) :], rng), 0
        if members > 1:
            order = self._ranked(self._played(self.nominal, 1, both, parents, offsets)[:, 0], kept.margins[:, plans])
            best = order[np.argsort(plans[order], kind="stable")].reshape(count, -1)[:, :SHORTLIST]
            # Near limits only a small move is safe with an untried action, and the mean sees nothing in it.
            always = (variants == 0) | (bool(self.limits.count) & (variants == np.argmax(NOISE_SIZES > 0)))
            short = np.union1d(best, np.flatnonzero(always))
            plans, parents, offsets = plans[short], parents[short], offsets[:, short]
        x, margins = self._played(self.members, members, both, parents, offsets), kept.margins[:, plans]
        scores, dangers = objective.scores(x[:, : 1 + self.scored], self.actuators[0]).mean(0), np.zeros(len(plans))
        chances = dangers
        if self.limits.count:
            # Each later action will be chosen within its constraints, so feedback is not held against a plan.
            x[:, 1:, :, len(self.start) :] = x[:, :1, :, len(self.start) :]
            overshoots = self.limits.overshoots(x)
            chances, dangers, margins = self.limits.risks(overshoots[:, 0], overshoots[:, 1 + self.scored :])
            margins, weights = np.maximum(margins, self.unexplored), objective.discount ** np.arange(1, len(x))
            scores -= self.trespass * weights @ excess(overshoots[:, 0], self.unexplored)
        order = np.lexsort((-scores, dangers))
        chosen = order[np.sort(np.unique(plans[order], return_index=True)[1])]
        return (
            Plans(x[:, 0, chosen], both.gains[:, parents[chosen, 0]], margins[:, chosen]),
            dangers[chosen],
            chances[chosen],
        )

    def _choices(self, actions: Array, rng: np.random.Generator) -> Array:
        """Offsets to discrete actions [steps, plans, 1], whose values need have no order: a few stretches get any."""
        (low, high), (steps, count, _), changed = self.room[:, len(self.start)], actions.shape, actions
        for share in (1, 0.7, 0.3):
            first = rng.integers(steps, size=count) * (rng.random(count) < 0.5)
            since = np.arange(steps)[:, None] - first
            inside = (since >= 0) & (since < (2 * steps) ** rng.random(count) * (1 + steps * (rng.random(count) < 0.3)))
            changed = np.where(
                (inside & (rng.random(count) < share))[..., None], rng.integers(low, high + 1, (count, 1)), changed
            )
        return changed - actions

    def _ranked(self, x: Array, margins: Array) -> Array:
        """On the nominal function alone."""
        scores = self.objective.scores(x, self.actuators[0])
        return np.lexsort(
            [-scores, *([excess(self.limits.overshoots(x), margins).sum(0)] if self.limits.count else [])]
        )

    def _improvements(self, plans: Plans, rng: np.random.Generator) -> tuple[Array, Array]:
        """Steps and gains of LQR, in the environment's units."""
        objective, ds, scales, count = self.objective, len(self.start), self.objective.scales, plans.x.shape[1]
        stride = -(-len(self.shocks) // MOST_SLOPES)
        slopes = np.repeat(self._slopes(plans.x[:-1:stride]), stride, 0)[: len(self.shocks)]
        g, G = objective.expansion(plans.x, self.actuators[0], slopes)
        if self.limits.count:
            self.limits.penalise(plans.x, scales, plans.margins, g, G)
        room = np.ascontiguousarray((self.room[:, None, None, ds:] - plans.x[:-1, :, ds:]) / scales[ds:])
        damping = np.column_stack([np.full(count, TRACKING), DAMPING * np.exp(rng.standard_normal(count))])
        steps, gains = riccati(slopes, *map(np.ascontiguousarray, (g, G)), room, damping, objective.discount)
        if not np.isfinite(steps.sum() + gains.sum()):
            return np.zeros_like(steps), plans.gains
        return steps * scales[ds:], gains * (scales[ds:, None] / scales)

    def _slopes(self, x: Array) -> Array:
        """[steps, plans, ds, inputs], in scales. They come from differences, so any model will do."""
        objective, ds, scales = self.objective, len(self.start), self.objective.scales
        columns = np.concatenate([objective.conditions.moving, np.arange(ds, x.shape[-1])])
        # Towards the middle, and for a discrete action to the next value, since the model has seen nothing between.
        sizes = np.where(np.append(np.zeros(ds), self.actuators[3]), 1, NUDGE * scales)
        nudges = np.where(x > self.room.mean(0), -sizes, sizes)[..., columns]
        nudged = np.repeat(x[:, :, None], len(columns) + 1, 2)
        nudged[:, :, np.arange(1, len(columns) + 1), columns] += nudges
        reached = np.empty((*nudged.shape[:-1], ds))
        self.nominal.advance(nudged.reshape(1, -1, x.shape[-1]), reached.reshape(1, -1, ds))
        slopes = np.zeros((*x.shape[:2], ds, x.shape[-1]))
        rises = objective.gap(reached[:, :, 1:], reached[:, :, :1]) * (scales[columns] / nudges)[..., None]
        slopes[..., columns] = (rises / scales[:ds]).mT.clip(-LARGEST_SLOPE, LARGEST_SLOPE)
        return slopes

    def _played(self, functions: Any, members: int, plans: Plans, parents: Array, offsets: Array) -> Array:
        """x [steps + 1, members, plans, inputs]."""
        x = np.empty((len(plans.x), members, len(parents), plans.x.shape[-1]))
        x[0, ..., : len(self.start)] = self.start
        fixed = *map(np.ascontiguousarray, (plans.x, plans.gains, parents, offsets)), self.shocks, self.room
        for t in range(len(x)):
            if t:
                functions.advance(x[t - 1], x[t])
            steer(x, t, *fixed, self.objective.conditions.wraps, self.actuators)
        if np.isnan(x).any():
            raise ValueError("the dynamics returned NaN in the planner's rollouts")
        return x

    def _noise(self, count: int, rng: np.random.Generator) -> Array:
        scales, steps = self.objective.scales[len(self.start) :], len(self.shocks)
        return (colouring(steps, COLOUR) @ rng.standard_normal((steps, count * len(scales)))).reshape(
            steps, count, -1
        ) * scales
