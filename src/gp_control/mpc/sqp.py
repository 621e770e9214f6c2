"""Gauss–Newton SQP by single shooting: linearise along the plan, solve a QP, and search along its step."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import special

from gp_control.checks import Array
from gp_control.mpc import qp, sampling
from gp_control.mpc.compiled import riccati, sensitivities
from gp_control.mpc.limits import Limits
from gp_control.mpc.problem import InitialCondition, Solution, Trajectories
from gp_control.mpc.risk import Linearised, Scenarios
from gp_control.mpc.shooting import Shooting
from gp_control.mpc.terms import Cost

MOST_ITERATIONS, OF_TRACKING = 4, 3  # at one step, and with no limits and no other cost. The next goes on from there
STEP_SHARES = np.array([1, 2, 0.5, 0.2, 0.05, 0])
SMALL_STEP = 0.05  # in scales, within which a linearisation and its back-offs still hold
CLEARANCE = 1e-4  # from a limit, in its scale, for the solver's tolerance
EFFORT = 0.2  # the feedback on a deviation of one standard deviation of the noise towards a limit, in scales
AUTHORITY = 0.05  # the share of the actions' largest effect on a limit from which a stage always counts
BISECTIONS = 3
INTEGER_ROUNDS = 3  # of sampling


class Iterate(NamedTuple):
    """A plan, and all that the next QP needs of it."""

    plan: Linearised
    knot_values: Array
    responses: Array
    """[steps + 1, inputs, 1 + variables]: x's change if the actions pass through `knot_values`, and its gradient."""
    violations: Array
    """[steps + 1, limits]; like `stds` and `back_offs`."""
    stds: Array
    back_offs: Array
    """−inf where the actions can do next to nothing, as behind a dead time."""


class Candidate(NamedTuple):
    infeasibility: float
    cost: float
    risk: float
    x: Array
    near: Iterate
    """Its own, or that of a plan close to it."""


@dataclass(frozen=True, eq=False, kw_only=True)
class SQP:
    costs: Sequence[Cost]
    """Of each step."""
    final_cost: Cost | None
    scenarios: Scenarios | None
    """None where there are no limits."""
    samples_plans: bool
    """Whether the cost may have several minima."""
    needs_feedback: bool
    """Whether a plan would drift off without it."""
    is_wary: bool

    def solve(
        self, shooting: Shooting, limits: Limits, now: InitialCondition, guess: Trajectories, rng: np.random.Generator
    ) -> Solution:
        problem = _Problem(self, shooting, limits, now, guess)
        best = problem.refined(_continued(shooting, guess))
        has_integers = shooting.actuators.is_integer.any()
        if has_integers:
            relaxed = _Problem(self, shooting.relaxed(), limits, now, guess).refined(best.x).x
            best = _better(best, problem.refined(sampling.rounded(shooting, relaxed)))
        for _ in range(INTEGER_ROUNDS if has_integers else self.samples_plans):
            if (challenger := problem.challenger(best, sampling.plans_about(shooting, best.x, rng))) is not None:
                best = _better(best, problem.refined(challenger))
        gains = problem.rollout_gains(best.near.plan)[:, None]
        return Solution(Trajectories(best.x[:, None], gains, guess.back_offs), best.infeasibility, best.risk)


def _continued(shooting: Shooting, guess: Trajectories) -> Array:
    """The last plan with its feedback, from the present state."""
    return shooting.rollouts(guess, np.array([[0, 1]]), np.zeros((shooting.steps, 1, guess.gains.shape[2])))[:, 0]


def _better(first: Candidate, second: Candidate) -> Candidate:
    return second if second[:2] < first[:2] else first


class _Problem:
    """Of one step."""

    def __init__(
        self, sqp: SQP, shooting: Shooting, limits: Limits, now: InitialCondition, guess: Trajectories
    ) -> None:
        self.sqp, self.shooting, self.limits, self.now, self.guess = sqp, shooting, limits, now, guess
        objective, actuators, steps = shooting.objective, shooting.actuators, shooting.steps
        self.ds, self.scales = len(shooting.start), objective.scales
        self.discounts = objective.discount ** np.arange(steps + 1)
        self.knots, self.window = qp.knots(steps), min(steps, limits.steps)
        waits = np.where(np.isnan(actuators.previous), 0, np.maximum(0, actuators.holds - actuators.held)).astype(int)
        self.blocking = qp.blocking(steps, tuple(actuators.holds.astype(int)), tuple(waits), objective.discount)
        actions, is_first = self.blocking.actions, self.blocking.steps == 0
        self.is_fixed = is_first & ((waits > 0) | ~np.isnan(actuators.first))[actions]
        self.is_integer = actuators.is_integer[actions] > 0
        self.first_moves = is_first & ~np.isnan(actuators.previous[actions])
        self.units = self.scales[self.ds + actions]
        self.terms = [(cost, slice(None)) for cost in sqp.costs]
        if sqp.final_cost:
            self.terms = [*((cost, slice(-1)) for cost in sqp.costs), (sqp.final_cost, slice(-1, None))]

    def refined(self, x: Array) -> Candidate:
        """The last safe iterate from x, or else the least infeasible."""
        iterate = self._iterate(x)
        found = [(x, iterate)]
        most = MOST_ITERATIONS if self.limits.count or self.sqp.samples_plans else OF_TRACKING
        for iteration in range(0 if self.is_integer.all() else most):
            x, last = self._searched(iterate), x
            is_small = np.abs((x - last)[:, self.ds :] / self.scales[self.ds :]).max() < SMALL_STEP
            if not is_small and (self.limits.count or iteration + 1 < most):
                # A bolder plan is less certain, so if back-offs could fall again the iterates would alternate.
                iterate = self._iterate(x, least_back_offs=iterate.back_offs if iteration else -np.inf)
            found.append((x, iterate))
            if is_small:
                break
        if not self.limits.count:
            return self._candidate(x, iterate)

        candidates = [self._candidate(*each) for each in found[:0:-1]]
        if all(each.infeasibility for each in candidates):
            candidates.append(self._candidate(*found[0]))
        best = min(candidates, key=lambda each: each.infeasibility)
        bolder = [each for each in candidates if each.infeasibility and each.cost < best.cost]
        return self._bisected(best, bolder[0]) if bolder and not best.infeasibility else best

    def _bisected(self, safe: Candidate, bold: Candidate) -> Candidate:
        """The QP takes the back-offs as given, though they grow as a plan leaves the data. This finds how far."""
        for _ in range(BISECTIONS):
            x = self._along(safe.near.plan._replace(x=safe.x), bold.x - safe.x, np.array([0.5]))[:, 0]
            middle = self._candidate(x, self._iterate(x))
            safe, bold = (safe, middle) if middle.infeasibility else (middle, bold)
        return safe

    def challenger(self, best: Candidate, x: Array) -> Array | None:
        """One of the plans x [steps + 1, n, inputs] that beats the best so far."""
        x = np.concatenate([best.x[:, None], x], 1)
        intrusions = self._intrusions(x, best.near.back_offs)
        if not best.infeasibility:
            intrusions = np.maximum(intrusions, intrusions[0])
        winner = np.lexsort((self._costs(x), intrusions))[0]
        return x[:, winner] if winner else None

    def _step(self, iterate: Iterate) -> tuple[Array, float]:
        """The QP's change of x, and the weight at which a violation's penalty is exact."""
        hessian, gradient = self._quadratic(iterate)
        rates, lowest, highest = self._actuator_rows(iterate, self.is_fixed | self.is_integer)
        z, multipliers = qp.Programme(hessian, gradient, rates, lowest, highest, self._limit_rows(iterate)).solve()
        return iterate.responses @ np.concatenate([[1], z]) * self.scales, 2 * multipliers + np.abs(gradient).sum()

    def rollout_gains(self, plan: Linearised) -> Array:
        """As `steer` takes them. Integer actions get none, or they would switch by chance."""
        gains = np.zeros((*plan.gains.shape[:2], len(self.scales)))
        if self.sqp.needs_feedback:
            units = self.scales[self.ds :] * (self.shooting.actuators.is_integer == 0)
            gains[..., : self.ds] = plan.gains * (units[:, None] / self.scales[: self.ds])
        return gains

    def _searched(self, iterate: Iterate) -> Array:
        """The best plan along the QP's step, on the model itself."""
        change, penalty = self._step(iterate)
        x = self._along(iterate.plan, change, STEP_SHARES)
        return np.asarray(x[:, np.argmin(self._costs(x) + penalty * self._intrusions(x, iterate.back_offs))])

    def _along(self, plan: Linearised, change: Array, shares: Array) -> Array:
        """[steps + 1, shares, inputs]: rollouts that follow the plan plus each share of a change of its x."""
        references = plan.x[:, None] + shares[:, None] * change[:, None]
        gains = self.rollout_gains(plan)[:, None].repeat(len(shares), 1)
        parents = np.array([(i, share > 0 and self.sqp.needs_feedback) for i, share in enumerate(shares.tolist())])
        return self.shooting.rollouts(Trajectories(references, gains, gains), parents, np.zeros(gains.shape[:3]))

    def _costs(self, x: Array) -> Array:
        """[steps + 1, n, inputs] -> [n]."""
        total = self.discounts @ self.shooting.objective.move_costs(x, self.shooting.actuators.previous)
        for cost, stages in self.terms:
            total += self.discounts[stages] @ cost.value(x[stages])
        return np.asarray(total)

    def _intrusions(self, x: Array, back_offs: Array) -> Array:
        """[steps + 1, n, inputs] -> [n]: the norm of the slacks that these plans need."""
        if not self.limits.count:
            return np.zeros(x.shape[1])
        slacks = np.maximum.reduceat(np.maximum(0, self.limits.function(x) + back_offs[:, None]), self._slack_starts)
        return np.asarray(np.sqrt(np.square(slacks).sum((0, 2))))

    @property
    def _slack_starts(self) -> Array:
        return np.append(0, self.knots + 1)

    def _candidate(self, x: Array, near: Iterate) -> Candidate:
        """A plan's chance of crossing is at most the sum over its stages and limits, by Boole's inequality.

        It is safe if that is within the risk, but for what earlier actions have made unavoidable.
        """
        needs_cost = self.limits.count or self.sqp.samples_plans or self.is_integer.any()
        cost = float(self._costs(x[:, None])[0]) if needs_cost else 0.0
        if not self.limits.count:
            return Candidate(0.0, cost, 0.0, x, near)
        violations, chances = self._chances(x, near)
        risk, back_offs = float(chances.sum()), near.back_offs[: len(chances)]
        is_safe = risk <= self.limits.risk
        if not is_safe and chances[np.isfinite(back_offs)].sum() <= self.limits.risk and chances.max() < 0.5:
            is_safe = risk - np.minimum(chances, self._inherited_chances)[np.isinf(back_offs)].sum() <= self.limits.risk
        infeasibility = 0.0 if is_safe else risk + np.maximum(0, violations + np.maximum(0, back_offs)).sum()
        return Candidate(float(infeasibility), cost, risk, x, near)

    def _chances(self, x: Array, near: Iterate) -> tuple[Array, Array]:
        """The violations at the stages whose risk counts, and their chances of being above 0."""
        violations = self.limits.function(x[: self.window + 1])
        violations[0, np.isinf(near.back_offs[0])] = -np.inf  # the present is no plan's doing
        return violations, special.ndtr((violations - 1e-9) / (near.stds[: self.window + 1] + 1e-12))

    @functools.cached_property
    def _inherited_chances(self) -> Array:
        """Those of going on with the last plan."""
        actuators = self.shooting.actuators
        x = _continued(replace(self.shooting, actuators=actuators._replace(first=actuators.first * np.nan)), self.guess)
        return self._chances(x, self._iterate(x))[1]

    def _iterate(self, x: Array, least_back_offs: Array | float = -np.inf) -> Iterate:
        shooting, limits, steps = self.shooting, self.limits, self.shooting.steps
        jacobians = shooting.jacobians(x[self.knots])[qp.segments(steps)]
        violations, normals = limits.linearised(x, self.scales, shooting.objective.domain)
        plan = Linearised(x, jacobians, normals, self._gains(x, jacobians, violations, normals))
        knot_values, responses = self._responses(plan)
        if not self.sqp.scenarios:
            return Iterate(plan, knot_values, responses, violations, violations, violations)

        deviations, arguments = -special.ndtri(limits.allowance), (shooting, plan, self.now.uncertainty, self.window)
        stds = self.sqp.scenarios.stds(*arguments) + self.sqp.scenarios.shifts(*arguments) / deviations
        stds = stds.take(np.arange(steps + 1), 0, mode="clip")
        back_offs = CLEARANCE + deviations * stds
        # To ask for more than the actions can give would only slam them, on a coefficient that may be noise.
        authority = np.abs(normals @ responses[..., 1:]) @ self._ranges
        binds = authority > np.minimum(back_offs, AUTHORITY * authority.max(0))
        binds[0] = authority[0] > 0
        back_offs = np.maximum(back_offs, least_back_offs)
        if self.sqp.is_wary:
            back_offs[1:] = np.maximum(back_offs[1:], limits.unexplored(self.now.recent, steps)[:, 0])
        return Iterate(plan, knot_values, responses, violations, stds, np.where(binds, back_offs, -np.inf))

    @property
    def _ranges(self) -> Array:
        """Of each variable, as far as its rate lets it get."""
        actions, (low, high) = self.blocking.actions, self.shooting.bounds[:, self.ds :]
        reach = 2 * self.shooting.actuators.rates[actions] * (self.blocking.steps + 1)
        return np.asarray(np.minimum((high - low)[actions], reach) / self.units)

    def _responses(self, plan: Linearised) -> tuple[Array, Array]:
        actions, blocking = plan.x[:, self.ds :] / self.scales[self.ds :], self.blocking
        knot_values = actions[blocking.steps, blocking.actions]
        to_knots = (blocking.basis @ knot_values - actions) * (self.shooting.actuators.is_integer == 0)
        changes = np.concatenate([to_knots[..., None], blocking.basis], 2)
        return knot_values, sensitivities(plan.jacobians, np.ascontiguousarray(changes))

    def _gains(self, x: Array, jacobians: Array, violations: Array, normals: Array) -> Array:
        """Of an LQR with a logarithmic barrier at each limit, so that it is stiff where one is near.

        An action that is at its bound gets none, if the way off the limits lies beyond that bound.
        """
        (steps, ds, dx), shooting = jacobians.shape, self.shooting
        if not (self.sqp.needs_feedback or self.limits.count):
            return np.zeros((steps, dx - ds, ds))
        dz, observed = 2 * dx - ds, shooting.objective.structure.observed
        g, G = np.zeros((steps + 1, 1, dz)), np.zeros((steps + 1, 1, dz, dz))
        G[:, 0, observed, observed] = 1
        room = (shooting.bounds[:, None, None, ds:] - x[:-1, None, ds:]) / self.scales[ds:]
        if scenarios := self.sqp.scenarios:
            noise = scenarios.tail_noise / self.scales[scenarios.outputs]
            tolerated = np.maximum(-violations / 3, np.linalg.norm(normals[..., scenarios.outputs] * noise, axis=-1))
            barriers = normals[..., :ds] * (EFFORT / (tolerated + 1e-6))[..., None]
            g[:, 0, :ds] = -1e-6 * barriers.sum(1)
            G[:, 0, :ds, :ds] += barriers.mT @ barriers
            room *= np.abs(room) > SMALL_STEP
        else:
            room += np.array([-1, 1])[:, None, None, None]
        slowness = np.maximum(1, EFFORT * self.scales[ds:] / shooting.actuators.rates)
        G[:, 0, dx:, dx:] = np.diag(slowness**2)
        gains = riccati(jacobians[:, None], g, G, np.ascontiguousarray(room), np.zeros((1, 2)), 1.0)[1]
        return gains[:, 0, :, :ds] if np.isfinite(gains.sum()) else np.zeros((steps, dx - ds, ds))

    def _quadratic(self, iterate: Iterate) -> tuple[Array, Array]:
        """The cost's Hessian and gradient in the variables."""
        blocking, shooting, x = self.blocking, self.shooting, iterate.plan.x
        move_costs = shooting.objective.structure.move_costs[blocking.actions] * self.units**2
        hessian = blocking.move_hessian * move_costs
        first = 2 * move_costs * self.first_moves
        previous = np.where(self.first_moves, shooting.actuators.previous[blocking.actions], 0) / self.units
        gradient = hessian @ iterate.knot_values + first * (iterate.knot_values - previous)
        hessian.flat[:: len(first) + 1] += first
        for cost, stages in self.terms:
            columns, gradients, hessians = cost.quadratize(x[stages])
            responses = iterate.responses[stages, columns]
            weighted = hessians @ responses
            weighted[..., 0] += gradients
            weighted *= self.discounts[stages, None, None]
            both = responses.reshape(-1, len(first) + 1)[:, 1:].T @ weighted.reshape(-1, len(first) + 1)
            gradient += both[:, 0]
            hessian += both[:, 1:]
        return hessian, gradient

    def _actuator_rows(self, iterate: Iterate, is_fixed: Array) -> tuple[Array, Array, Array]:
        """The rates as rows, and the bounds of the variables and of those rows."""
        blocking, actuators, values = self.blocking, self.shooting.actuators, iterate.knot_values
        low, high = self.shooting.bounds[:, self.ds + blocking.actions] / self.units
        rates = actuators.rates[blocking.actions] / self.units
        if (is_limited := np.isfinite(rates)).any():
            previous = actuators.previous[blocking.actions] / self.units
            reached = np.clip([previous - rates, previous + rates], low, high)
            low, high = np.where(self.first_moves, reached, [low, high])
        is_limited &= (blocking.steps > 0) & ~is_fixed
        rows, most = blocking.differences[is_limited], rates[is_limited] * blocking.lengths[is_limited]
        lowest = np.concatenate([(low - values) * ~is_fixed, -most - rows @ values])
        return rows, lowest, np.concatenate([(high - values) * ~is_fixed, most - rows @ values])

    def _limit_rows(self, iterate: Iterate) -> qp.Rows:
        """Those that the actions could reach."""
        if not self.limits.count:
            return qp.Rows(np.zeros((0, len(self.units))), np.zeros(0), np.zeros(0))
        rows = iterate.plan.normals @ iterate.responses
        room = -(iterate.violations + iterate.back_offs + rows[..., 0])
        stages, limits = np.nonzero(room < 2 * np.abs(rows[..., 1:]).sum(-1))
        slacks = np.searchsorted(self._slack_starts, stages, "right") * self.limits.count + limits
        return qp.Rows(rows[stages, limits, 1:], room[stages, limits], slacks)
