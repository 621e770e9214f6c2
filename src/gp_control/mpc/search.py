"""The solver of one step's problem: wide by sampling, then narrow by iterative LQR."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gp_control.checks import Array
from gp_control.excitation import colouring
from gp_control.model.dynamics import Ensemble
from gp_control.mpc.compiled import riccati, steer
from gp_control.mpc.limits import Limits, Risks, excess
from gp_control.mpc.objective import Objective
from gp_control.mpc.problem import Trajectories

SAMPLED_STEPS, FEWEST_SAMPLED = 2304, 24  # of all sampled plans together; and plans
# The plans that each iteration of LQR refines, while steps × inputs is at most so much.
EFFORTS = {160: (3, 3, 3), 800: (3, 1, 1), np.inf: (2, 1, 1)}
# A plan's variants: as it is, with new gains, with shares of the LQR step, and with noise from tiny to large.
STEP_SHARES = np.array([0, 0, 2, 1, 0.5, 0.25, 0.1, 0, 0, 0, 0, 0])
NOISE_SIZES = np.r_[np.zeros(7), np.geomspace(0.03, 0.4, 5)]
SHORTLIST = 3  # of the variants, which are also played on the other functions
COLOUR = 1.5  # the noise's power falls as 1 / frequency to this
STATE_DAMPING, ACTION_DAMPING = 0.002, 0.005  # Levenberg–Marquardt, relative to the reward's largest gradient
DIFFERENCE_STEP, LARGEST_DERIVATIVE = 0.01, 100.0  # of the model, in scales
MOST_LINEARISATIONS = 20  # along a plan; the steps between share them


class Solution(NamedTuple):
    plan: Trajectories
    infeasibility: float
    """0 if the plan is safe."""
    risk: float


def is_compiled() -> bool:
    return bool(riccati.signatures)  # type: ignore[attr-defined]


@dataclass(frozen=True, eq=False, kw_only=True)
class Search:
    objective: Objective
    limits: Limits
    nominal: Ensemble
    members: Ensemble
    """The nominal function, `scored` that plans are also scored on, and the scenarios that judge their risk."""
    scored: int
    shocks: Array
    """[steps, members, ds]: disturbance and noise, the same for all plans, so that luck does not decide."""
    start: Array
    bounds: Array
    """The lowest and highest x."""
    actuators: Array
    """As `steer` takes them."""
    unexplored: Array
    extrapolation_cost: float
    """Of a step that goes a scale into the unexplored."""

    def solve(self, guess: Trajectories, rng: np.random.Generator) -> Solution:
        """The best safe plan, or else the least infeasible."""
        iterations = next(counts for most, counts in EFFORTS.items() if guess.x[1:].size <= most)
        kept = self._sampled(guess, rng)
        for count in iterations:
            kept, risks = self._refined(kept.first(count), rng)
        return Solution(kept.first(1), float(risks.infeasibilities[0]), float(risks.chances[0]))

    def replayed(self, plan: Trajectories, offsets: Array) -> Array:
        """x [steps + 1, offsets, inputs]: its actions plus each offset, on the nominal function with no feedback."""
        parents = np.zeros((len(offsets), 2), dtype=np.int64)
        return self._nominal_rollouts(plan, parents, np.tile(offsets, (len(self.shocks), 1, 1)))

    def _sampled(self, guess: Trajectories, rng: np.random.Generator) -> Trajectories:
        """The guess, and in their order the best of the plans near it and the best fresh plan."""
        count, ds = max(FEWEST_SAMPLED, SAMPLED_STEPS // len(self.shocks)), len(self.start)
        near, index = count // 3, np.arange(count)
        offsets = self._noise(count, rng)
        offsets[:, :near] *= np.append(0, 0.03 ** np.linspace(1, 0, near - 1))[:, None]
        offsets[:, near:] = self.bounds[:, ds:].mean(0) + 0.9 * offsets[:, near:] - guess.x[:-1, :, ds:]
        if self.objective.problem.discrete:
            offsets[:, 1::2] = self._switches(np.repeat(guess.x[:-1, :, ds:], count // 2, 1), rng)
        has_feedback = (index < near) & (index % 2 == 0)  # it would pull the others back
        x = self._nominal_rollouts(guess, np.column_stack([0 * index, has_feedback]), offsets)

        order = self._ranked(x, guess.back_offs)
        order = order[order > 0]
        of_the_other_kind = order[(order < near) != (order[0] < near)]
        chosen = [0, order[0], of_the_other_kind[0]]
        return Trajectories(x[:, chosen], guess.gains * has_feedback[chosen, None, None], guess.back_offs[:, [0, 0, 0]])

    def _refined(self, kept: Trajectories, rng: np.random.Generator) -> tuple[Trajectories, Risks]:
        """One iteration of LQR with a line search: each plan's best variant, the best first."""
        count, members, ds = kept.x.shape[1], self.shocks.shape[1], len(self.start)
        steps, gains = self._backward_pass(kept, rng)
        # Each plan twice: with its new gains, and with its old ones.
        both = Trajectories(np.concatenate([kept.x, kept.x], 1), np.concatenate([gains, kept.gains], 1), kept.back_offs)
        plans, variants = np.divmod(np.arange(count * len(STEP_SHARES)), len(STEP_SHARES))
        offsets = STEP_SHARES[variants, None] * steps[:, plans]
        offsets += NOISE_SIZES[variants, None] * self._noise(len(plans), rng)
        parents = np.column_stack([plans + count * (variants == 0), np.ones_like(plans)])
        if self.objective.problem.discrete:
            is_noisy = NOISE_SIZES[variants] > 0
            offsets[:, is_noisy] = self._switches(kept.x[:-1, plans[is_noisy], ds:], rng)
            parents[is_noisy, 1] = 0

        if members > 1:
            order = self._ranked(self._nominal_rollouts(both, parents, offsets), kept.back_offs[:, plans])
            best = order[np.argsort(plans[order], kind="stable")].reshape(count, -1)[:, :SHORTLIST]
            # Near limits only a small move is safe with an untried action, and the mean sees nothing in it.
            always = (variants == 0) | (bool(self.limits.count) & (variants == np.argmax(NOISE_SIZES > 0)))
            shortlist = np.union1d(best, np.flatnonzero(always))
            plans, parents, offsets = plans[shortlist], parents[shortlist], offsets[:, shortlist]

        x = self._rollouts(self.members, members, both, parents, offsets)
        scores, risks = self._judged(x, kept.back_offs[:, plans])
        order = np.lexsort((-scores, risks.infeasibilities))
        chosen = order[np.sort(np.unique(plans[order], return_index=True)[1])]
        risks = Risks(risks.chances[chosen], risks.infeasibilities[chosen], risks.back_offs[:, chosen])
        return Trajectories(x[:, 0, chosen], both.gains[:, parents[chosen, 0]], risks.back_offs), risks

    def _judged(self, x: Array, back_offs: Array) -> tuple[Array, Risks]:
        """The scores and risks of plans x [steps + 1, members, plans, inputs]."""
        scores = self.objective.scores(x[:, : 1 + self.scored], self.actuators[0]).mean(0)
        if not self.limits.count:
            return scores, Risks(np.zeros(len(scores)), np.zeros(len(scores)), back_offs)
        # Each later action will be chosen within its constraints, so feedback is not held against a plan.
        x[:, 1:, :, len(self.start) :] = x[:, :1, :, len(self.start) :]
        violations = self.limits.violations(x)
        risks = self.limits.risks(violations[:, 0], violations[:, 1 + self.scored :])
        discounts = self.objective.discount ** np.arange(1, len(x))
        scores -= self.extrapolation_cost * discounts @ excess(violations[:, 0], self.unexplored)
        return scores, risks._replace(back_offs=np.maximum(risks.back_offs, self.unexplored))

    def _ranked(self, x: Array, back_offs: Array) -> Array:
        """The order of plans on the nominal function alone."""
        keys = [-self.objective.scores(x, self.actuators[0])]
        if self.limits.count:
            keys.append(excess(self.limits.violations(x), back_offs).sum(0))
        return np.lexsort(keys)

    def _backward_pass(self, plans: Trajectories, rng: np.random.Generator) -> tuple[Array, Array]:
        """Steps and gains of LQR, in the plant's units."""
        objective, ds, count = self.objective, len(self.start), plans.x.shape[1]
        scales, steps = objective.scales, len(self.shocks)
        stride = -(-steps // MOST_LINEARISATIONS)
        jacobians = np.repeat(self._jacobians(plans.x[:-1:stride]), stride, 0)[:steps]
        g, G = objective.expansion(plans.x, self.actuators[0], jacobians)
        if self.limits.count:
            self.limits.penalise(plans.x, scales, plans.back_offs, g, G)
        step_bounds = (self.bounds[:, None, None, ds:] - plans.x[:-1, :, ds:]) / scales[ds:]
        damping = np.column_stack([np.full(count, STATE_DAMPING), ACTION_DAMPING * np.exp(rng.standard_normal(count))])
        k, K = riccati(jacobians, *map(np.ascontiguousarray, (g, G, step_bounds)), damping, objective.discount)
        if not np.isfinite(k.sum() + K.sum()):
            return np.zeros_like(k), plans.gains
        return k * scales[ds:], K * (scales[ds:, None] / scales)

    def _jacobians(self, x: Array) -> Array:
        """[steps, plans, ds, inputs], in scales. They come from forward differences, so any model will do."""
        objective, ds, scales = self.objective, len(self.start), self.objective.scales
        columns = np.concatenate([objective.structure.endogenous, np.arange(ds, x.shape[-1])])
        # Towards the middle, and for a discrete action to the next value, since the model has seen nothing between.
        sizes = np.where(np.append(np.zeros(ds), self.actuators[3]), 1, DIFFERENCE_STEP * scales)
        offsets = np.where(x > self.bounds.mean(0), -sizes, sizes)[..., columns]
        points = np.repeat(x[:, :, None], len(columns) + 1, 2)
        points[:, :, np.arange(1, len(columns) + 1), columns] += offsets
        reached = np.empty((*points.shape[:-1], ds))
        self.nominal.advance(points.reshape(1, -1, x.shape[-1]), reached.reshape(1, -1, ds))

        rises = objective.gap(reached[:, :, 1:], reached[:, :, :1]) * (scales[columns] / offsets)[..., None]
        jacobians = np.zeros((*x.shape[:2], ds, x.shape[-1]))
        jacobians[..., columns] = (rises / scales[:ds]).mT.clip(-LARGEST_DERIVATIVE, LARGEST_DERIVATIVE)
        return jacobians

    def _nominal_rollouts(self, plans: Trajectories, parents: Array, offsets: Array) -> Array:
        return self._rollouts(self.nominal, 1, plans, parents, offsets)[:, 0]

    def _rollouts(self, dynamics: Ensemble, members: int, plans: Trajectories, parents: Array, offsets: Array) -> Array:
        """x [steps + 1, members, plans, inputs]."""
        x = np.empty((len(plans.x), members, len(parents), plans.x.shape[-1]))
        x[0, ..., : len(self.start)] = self.start
        feedback = [np.ascontiguousarray(part) for part in (plans.x, plans.gains, parents, offsets)]
        for t in range(len(x)):
            if t:
                dynamics.advance(x[t - 1], x[t])
            steer(x, t, *feedback, self.shocks, self.bounds, self.objective.structure.wraps, self.actuators)
        if np.isnan(x).any():
            raise ValueError("the dynamics returned NaN in the planner's rollouts")
        return x

    def _noise(self, count: int, rng: np.random.Generator) -> Array:
        """[steps, count, controls], correlated in time."""
        scales, steps = self.objective.scales[len(self.start) :], len(self.shocks)
        coloured = colouring(steps, COLOUR) @ rng.standard_normal((steps, count * len(scales)))
        return coloured.reshape(steps, count, -1) * scales

    def _switches(self, actions: Array, rng: np.random.Generator) -> Array:
        """Offsets to discrete actions [steps, plans, 1], whose values need have no order: a few segments get any."""
        low, high = self.bounds[:, len(self.start)]
        steps, count, _ = actions.shape
        switched = actions
        for share in (1, 0.7, 0.3):
            first = rng.integers(steps, size=count) * (rng.random(count) < 0.5)
            length = (2 * steps) ** rng.random(count) * (1 + steps * (rng.random(count) < 0.3))
            since = np.arange(steps)[:, None] - first
            is_switched = (since >= 0) & (since < length) & (rng.random(count) < share)
            switched = np.where(is_switched[..., None], rng.integers(low, high + 1, (count, 1)), switched)
        return switched - actions
