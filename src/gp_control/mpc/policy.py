"""The MPC on one set of dynamics: at each step, solve for the proposed actions in turn until one is safe."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gp_control.checks import Array
from gp_control.model.bounds import or_infinite
from gp_control.model.dynamics import Ensemble
from gp_control.model.runs import held
from gp_control.mpc.limits import Limits
from gp_control.mpc.objective import Objective
from gp_control.mpc.problem import Decision, InitialCondition, Trajectories, WarmStart
from gp_control.mpc.search import Search, Solution, is_compiled
from gp_control.mpc.settling import RECENT, settled_move_costs

REACH = 30  # scales from the start. A model that diverges is held there, so that users' functions see sane states


@dataclass(frozen=True, eq=False, kw_only=True)
class MPCPolicy:
    objective: Objective
    limits: Limits
    extrapolation_cost: float
    nominal: Ensemble
    members: Ensemble
    """The nominal function, `scored` that plans are also scored on, and `scenarios` that judge their risk."""
    scored: int
    scenarios: int
    steps: int
    seed: int

    def decide(self, now: InitialCondition, last: WarmStart, proposals: Sequence[Array | None]) -> Decision:
        """The first proposal that begins a safe plan. If none does, the least infeasible brings the plant back."""
        rng = np.random.default_rng([self.seed, now.step])
        guess = self._guess(now, last.plan)
        objective = self._objective_at(now, guess)
        tried: list[tuple[Solution, Array | None]] = []
        for proposal in proposals:
            solution = self._search(objective, now, proposal).solve(guess, rng)
            tried.append((solution, proposal))
            if solution.infeasibility == 0:
                break
        solution, proposal = min(tried, key=lambda each: each[0].infeasibility)
        problem, x = self.objective.problem, solution.plan.x[:, 0]
        return Decision(
            action=x[0, problem.state_dim : problem.input_dim],
            proposal=proposal,
            is_safe=solution.infeasibility == 0,
            risk=min(1.0, solution.risk),
            predict=x[1:, : problem.state_dim].view,
            warm_start=WarmStart(solution.plan),
        )

    def path_from(self, step: int, state: Array, last: Array | None = None) -> Array:
        """The best plan's x [steps + 1, 1, inputs] from a state alone, with no disturbance and no last action."""
        problem = self.objective.problem
        x = np.r_[state, problem.control_box[0][: problem.action_dim]]
        now = InitialCondition(step, state, None, np.zeros(1), np.zeros(1), x[None])
        guess = None if last is None else self._guess(now, None)._replace(x=last)
        plan = self.decide(now, WarmStart(guess), [None]).warm_start.plan
        assert plan is not None
        return plan.x

    def warm_up(self, x: Array) -> None:
        """The first plan of a process loads or compiles the inner loops, for which no real step should have to wait."""
        if len(x) and not is_compiled():
            self.path_from(0, x[0, : self.objective.problem.state_dim])

    def _objective_at(self, now: InitialCondition, guess: Trajectories) -> Objective:
        """With dearer moves once the plant has settled."""
        objective, structure = self.objective, self.objective.structure
        if not (structure.rises_when_settled.any() and now.is_disturbance_settled and len(now.recent) >= RECENT):
            return objective
        unchanging = self._search(objective, now._replace(preview=None), None)  # moves for what is to come show up
        extra = np.where(structure.rises_when_settled, settled_move_costs(unchanging, guess, now.recent), 0)
        return replace(objective, structure=replace(structure, move_costs=structure.move_costs + extra))

    def _search(self, objective: Objective, now: InitialCondition, first_action: Array | None) -> Search:
        structure, problem = objective.structure, objective.problem
        actuators = np.tile([[math.nan], [math.inf], [math.nan], [0]], problem.control_dim)
        for row, values in enumerate((now.previous, structure.rate_limits, first_action, problem.discrete)):
            if values is not None:
                actuators[row, : problem.action_dim] = values
        states, shocks = self._state_bounds(now), self._shocks(now)
        if now.preview is not None:  # the model holds these coordinates, so their changes enter as a disturbance does
            rows = np.r_[[now.state[structure.exogenous]], held(now.preview, self.steps)]
            shocks[..., structure.exogenous] = np.diff(rows, axis=0)[:, None]
            states[:, ~np.isin(range(problem.state_dim), structure.endogenous)] += np.ptp(rows) * np.array([[-1], [1]])
        controls = np.array(problem.control_box)
        if now.manual is not None:
            held_ones = np.flatnonzero(~np.isnan(now.manual))
            controls[:, held_ones] = now.manual[held_ones]
        return Search(
            objective=objective,
            limits=self.limits,
            nominal=self.nominal,
            members=self.members,
            scored=self.scored,
            shocks=shocks,
            start=now.state,
            bounds=np.concatenate([states, controls], 1),
            actuators=actuators,
            unexplored=self.limits.unexplored(now.recent, self.steps),
            extrapolation_cost=self.extrapolation_cost,
        )

    def _state_bounds(self, now: InitialCondition) -> Array:
        reach = REACH * self.objective.structure.scales
        if self.limits.count:  # or a plan could never be seen to cross
            limited = self.limits.columns[self.limits.columns < len(now.state)]
            reach[limited] *= max(1, 2 * np.abs(self.limits.function(now.recent[0])).max() / REACH)
        stated = or_infinite(self.objective.problem.state_bounds, len(reach))
        return np.array([now.state - reach, now.state + reach]).clip(*stated)

    def _shocks(self, now: InitialCondition) -> Array:
        """[steps, members, ds]: noise and the disturbance."""
        problem = self.objective.problem
        normals = _normals(self.seed, self.steps, self.scored, self.scenarios, problem.state_dim)
        shocks = normals * problem.noise_std
        of_scenarios = np.s_[:, 1 + self.scored :, : len(now.surprise)]
        shocks[of_scenarios] += normals[of_scenarios] * now.surprise
        shocks[..., : len(now.disturbance)] += now.disturbance
        return shocks

    def _guess(self, now: InitialCondition, last: Trajectories | None) -> Trajectories:
        """The last plan one step on, or else the last action held."""
        low, high = self.objective.problem.control_box
        width = len(now.state) + len(low)
        shapes = (self.steps + 1, 1, width), (self.steps, 1, len(low), width), (self.steps, 1, self.limits.count)
        if last is not None and tuple(part.shape for part in last) == shapes:
            return last.shifted()
        actions = (low + high) / 2
        if now.previous is not None:
            actions[: len(now.previous)] = now.previous
        x = np.tile(np.concatenate([now.state, actions]), (self.steps + 1, 1, 1))
        return Trajectories(x, np.zeros(shapes[1]), np.zeros(shapes[2]))


@functools.lru_cache(maxsize=4)
def _normals(seed: int, steps: int, scored: int, scenarios: int, size: int) -> Array:
    """None for the nominal function, and antithetic pairs for the scored ones."""
    normals = np.random.default_rng(seed).standard_normal((steps, 1 + scored + scenarios, size))
    normals[:, 0] = 0
    normals[:, 2 : 1 + scored : 2] = -normals[:, 1:scored:2]
    return normals
