"""The optimiser for swing-ups, endings and learned rewards: wide by sampling, then narrow by iterative LQR.

Every candidate is played on the posterior samples themselves, since far from rest no linearisation holds for long.
"""

import functools
from dataclasses import dataclass

import numpy as np

from gp_control.checks import Array
from gp_control.model.dynamics import Ensemble
from gp_control.mpc import sampling
from gp_control.mpc.compiled import riccati
from gp_control.mpc.limits import INFLATION, Limits, Risks, excess
from gp_control.mpc.problem import InitialCondition, Solution, Trajectories
from gp_control.mpc.risk import surprise
from gp_control.mpc.shooting import Shooting

# The plans that each iteration of LQR refines, while steps × inputs is at most so much.
EFFORTS = {160: (3, 3, 3), 800: (3, 1, 1), np.inf: (2, 1, 1)}
# A plan's variants: as it is, with new gains, with shares of the LQR step, and with noise from tiny to large.
STEP_SHARES = np.array([0, 0, 2, 1, 0.5, 0.25, 0.1, 0, 0, 0, 0, 0])
NOISE_SIZES = np.r_[np.zeros(7), np.geomspace(0.03, 0.4, 5)]
SHORTLIST = 3  # of the variants, which are also played on the other functions
STATE_DAMPING, ACTION_DAMPING = 0.002, 0.005  # Levenberg–Marquardt, relative to the reward's largest gradient
MOST_LINEARISATIONS = 20  # along a plan; the steps between share them


@dataclass(frozen=True, eq=False, kw_only=True)
class Search:
    members: Ensemble
    """The nominal function, `scored` that plans are also scored on, and `scenarios` that judge their risk."""
    scored: int
    scenarios: int
    outputs: Array
    tail_noise: Array
    """Of the outputs."""
    extrapolation_cost: float
    """Of a step that goes a scale into the unexplored."""
    seed: int

    def solve(
        self, shooting: Shooting, limits: Limits, now: InitialCondition, guess: Trajectories, rng: np.random.Generator
    ) -> Solution:
        problem = _Problem(
            self, shooting, limits, self._shocks(shooting, now), limits.unexplored(now.recent, shooting.steps)
        )
        iterations = next(counts for most, counts in EFFORTS.items() if guess.x[1:].size <= most)
        kept = problem.sampled(guess, rng)
        for count in iterations:
            kept, risks = problem.refined(kept.first(count), rng)
        return Solution(kept.first(1), float(risks.infeasibilities[0]), float(risks.chances[0]))

    def _shocks(self, shooting: Shooting, now: InitialCondition) -> Array:
        """[steps, members, ds]: noise and the disturbance, the same for all plans, so that luck does not decide."""
        noise = np.tile(shooting.objective.problem.noise_std, (1 + self.scored + self.scenarios, 1))
        of_scenarios = np.s_[1 + self.scored :, self.outputs]
        variances = np.maximum(noise[of_scenarios], self.tail_noise / INFLATION) ** 2
        if now.uncertainty:
            variances += surprise(now.uncertainty, self.tail_noise)
        noise[of_scenarios] = np.sqrt(variances)
        normals = _normals(self.seed, shooting.steps, self.scored, self.scenarios, noise.shape[1])
        return np.asarray(normals * noise + shooting.disturbances[:, None])


@dataclass(frozen=True, eq=False)
class _Problem:
    """Of one step."""

    search: Search
    shooting: Shooting
    limits: Limits
    shocks: Array
    unexplored: Array

    def sampled(self, guess: Trajectories, rng: np.random.Generator) -> Trajectories:
        """The guess, and in their order the best of the plans near it and the best fresh plan."""
        shooting, count, ds = self.shooting, sampling.sample_count(self.shooting.steps), len(self.shooting.start)
        near, index = count // 3, np.arange(count)
        offsets = shooting.noise(count, rng)
        offsets[:, :near] *= np.append(0, 0.03 ** np.linspace(1, 0, near - 1))[:, None]
        offsets[:, near:] = shooting.bounds[:, ds:].mean(0) + 0.9 * offsets[:, near:] - guess.x[:-1, :, ds:]
        if shooting.objective.problem.discrete:
            offsets[:, 1::2] = self._switches(np.repeat(guess.x[:-1, :, ds:], count // 2, 1), rng)
        has_feedback = (index < near) & (index % 2 == 0)  # it would pull the others back
        x = shooting.rollouts(guess, np.column_stack([0 * index, has_feedback]), offsets)

        order = self._ranked(x, guess.back_offs)
        order = order[order > 0]
        of_the_other_kind = order[(order < near) != (order[0] < near)]
        chosen = [0, order[0], of_the_other_kind[0]]
        return Trajectories(x[:, chosen], guess.gains * has_feedback[chosen, None, None], guess.back_offs[:, [0, 0, 0]])

    def refined(self, kept: Trajectories, rng: np.random.Generator) -> tuple[Trajectories, Risks]:
        """One iteration of LQR with a line search: each plan's best variant, the best first."""
        shooting, count, ds = self.shooting, kept.x.shape[1], len(self.shooting.start)
        steps, gains = self._backward_pass(kept, rng)
        # Each plan twice: with its new gains, and with its old ones.
        both = Trajectories(np.concatenate([kept.x, kept.x], 1), np.concatenate([gains, kept.gains], 1), kept.back_offs)
        plans, variants = np.divmod(np.arange(count * len(STEP_SHARES)), len(STEP_SHARES))
        offsets = STEP_SHARES[variants, None] * steps[:, plans]
        offsets += NOISE_SIZES[variants, None] * shooting.noise(len(plans), rng)
        parents = np.column_stack([plans + count * (variants == 0), np.ones_like(plans)])
        if shooting.objective.problem.discrete:
            is_noisy = NOISE_SIZES[variants] > 0
            offsets[:, is_noisy] = self._switches(kept.x[:-1, plans[is_noisy], ds:], rng)
            parents[is_noisy, 1] = 0

        if self.shocks.shape[1] > 1:
            order = self._ranked(shooting.rollouts(both, parents, offsets), kept.back_offs[:, plans])
            best = order[np.argsort(plans[order], kind="stable")].reshape(count, -1)[:, :SHORTLIST]
            # Near limits only a small move is safe with an untried action, and the mean sees nothing in it.
            always = (variants == 0) | (bool(self.limits.count) & (variants == np.argmax(NOISE_SIZES > 0)))
            shortlist = np.union1d(best, np.flatnonzero(always))
            plans, parents, offsets = plans[shortlist], parents[shortlist], offsets[:, shortlist]

        x = shooting.rollouts_on(self.search.members, self.shocks, both, parents, offsets)
        scores, risks = self._judged(x, kept.back_offs[:, plans])
        order = np.lexsort((-scores, risks.infeasibilities))
        chosen = order[np.sort(np.unique(plans[order], return_index=True)[1])]
        risks = Risks(risks.chances[chosen], risks.infeasibilities[chosen], risks.back_offs[:, chosen])
        return Trajectories(x[:, 0, chosen], both.gains[:, parents[chosen, 0]], risks.back_offs), risks

    def _judged(self, x: Array, back_offs: Array) -> tuple[Array, Risks]:
        """The scores and risks of plans x [steps + 1, members, plans, inputs]."""
        objective, ds, scored = self.shooting.objective, len(self.shooting.start), self.search.scored
        scores = objective.scores(x[:, : 1 + scored], self.shooting.actuators.previous).mean(0)
        if not self.limits.count:
            return scores, Risks(np.zeros(len(scores)), np.zeros(len(scores)), back_offs)
        # Each later action will be chosen within its constraints, so feedback is not held against a plan.
        x[:, 1:, :, ds:] = x[:, :1, :, ds:]
        violations = self.limits.violations(x)
        risks = self.limits.risks(violations[:, 0], violations[:, 1 + scored :])
        discounts = objective.discount ** np.arange(1, len(x))
        scores -= self.search.extrapolation_cost * discounts @ excess(violations[:, 0], self.unexplored)
        return scores, risks._replace(back_offs=np.maximum(risks.back_offs, self.unexplored))

    def _ranked(self, x: Array, back_offs: Array) -> Array:
        """The order of plans on the nominal function alone."""
        keys = [-self.shooting.objective.scores(x, self.shooting.actuators.previous)]
        if self.limits.count:
            keys.append(excess(self.limits.violations(x), back_offs).sum(0))
        return np.lexsort(keys)

    def _backward_pass(self, plans: Trajectories, rng: np.random.Generator) -> tuple[Array, Array]:
        """Steps and gains of LQR, in the plant's units."""
        shooting, objective, count = self.shooting, self.shooting.objective, plans.x.shape[1]
        scales, steps, ds = objective.scales, shooting.steps, len(shooting.start)
        stride = -(-steps // MOST_LINEARISATIONS)
        jacobians = np.repeat(shooting.jacobians(plans.x[:-1:stride]), stride, 0)[:steps]
        g, G = objective.expansion(plans.x, shooting.actuators.previous, jacobians)
        if self.limits.count:
            self.limits.penalise(plans.x, scales, objective.domain, plans.back_offs, g, G)
        step_bounds = (shooting.bounds[:, None, None, ds:] - plans.x[:-1, :, ds:]) / scales[ds:]
        damping = np.column_stack([np.full(count, STATE_DAMPING), ACTION_DAMPING * np.exp(rng.standard_normal(count))])
        k, K = riccati(jacobians, *map(np.ascontiguousarray, (g, G, step_bounds)), damping, objective.discount)
        if not np.isfinite(k.sum() + K.sum()):
            return np.zeros_like(k), plans.gains
        return k * scales[ds:], K * (scales[ds:, None] / scales)

    def _switches(self, actions: Array, rng: np.random.Generator) -> Array:
        low, high = self.shooting.bounds[:, len(self.shooting.start)]
        return sampling.switches(actions, low, high, rng)


@functools.lru_cache(maxsize=4)
def _normals(seed: int, steps: int, scored: int, scenarios: int, size: int) -> Array:
    """None for the nominal function, and antithetic pairs for the scored ones."""
    normals = np.random.default_rng(seed).standard_normal((steps, 1 + scored + scenarios, size))
    normals[:, 0] = 0
    normals[:, 2 : 1 + scored : 2] = -normals[:, 1:scored:2]
    return normals
