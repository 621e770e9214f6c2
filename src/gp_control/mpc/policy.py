"""The MPC on one set of dynamics: at each step, solve for the proposed actions in turn until one is safe."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from gp_control.checks import Array
from gp_control.model.dynamics import Ensemble
from gp_control.model.runs import held
from gp_control.mpc.limits import Limits
from gp_control.mpc.objective import Objective
from gp_control.mpc.problem import Decision, InitialCondition, Solution, Trajectories, WarmStart
from gp_control.mpc.settling import RECENT, settled_move_costs
from gp_control.mpc.shooting import Actuators, Shooting

REACH = 30  # scales from the start. A model that diverges is held there, so that users' functions see sane states
FREE_ACTUATOR = np.array([[math.nan], [math.inf], [math.nan], [0], [1], [math.inf]])  # the fields of `Actuators`


class Optimizer(Protocol):
    def solve(
        self, shooting: Shooting, limits: Limits, now: InitialCondition, guess: Trajectories, rng: np.random.Generator
    ) -> Solution:
        """The best safe plan, or else the least infeasible."""


@dataclass(frozen=True, eq=False, kw_only=True)
class MPCPolicy:
    objective: Objective
    limits: Limits
    nominal: Ensemble
    optimizer: Optimizer
    steps: int
    ends: bool
    """Whether the run does after that many. Plans then reach to its end, and past it one step."""
    seed: int

    def decide(self, now: InitialCondition, last: WarmStart, proposals: Sequence[Array | None]) -> Decision:
        """The first proposal that begins a safe plan. If none does, the least infeasible brings the plant back."""
        rng = np.random.default_rng([self.seed, now.step])
        guess, shooting = self._guess(now, last.plan), self._shooting(now)
        if (objective := self._objective_at(now, shooting, guess)) is not self.objective:
            shooting = replace(shooting, objective=objective)
        limits = self.limits.at(now.recent[0], shooting.bounds)
        tried: list[tuple[Solution, Array | None]] = []
        for proposal in proposals:
            solution = self.optimizer.solve(self._beginning_with(proposal, shooting), limits, now, guess, rng)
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
        now = InitialCondition(step=step, state=state, previous=None, disturbance=np.zeros(1), recent=x[None])
        guess = None if last is None else self._guess(now, None)._replace(x=last)
        plan = self.decide(now, WarmStart(guess), [None]).warm_start.plan
        assert plan is not None
        return plan.x

    def _steps_at(self, now: InitialCondition) -> int:
        return max(1, self.steps - now.step) if self.ends else self.steps

    def _objective_at(self, now: InitialCondition, shooting: Shooting, guess: Trajectories) -> Objective:
        """With dearer moves once the plant has settled."""
        objective, structure = self.objective, self.objective.structure
        if not (structure.rises_when_settled.any() and now.is_disturbance_settled and len(now.recent) >= RECENT):
            return objective
        if now.preview is not None:  # without it, the moves for what is to come show up
            shooting = self._shooting(now._replace(preview=None))
        extra = np.where(structure.rises_when_settled, settled_move_costs(shooting, guess.x[:, 0], now.recent), 0)
        return objective.with_move_costs(structure.move_costs + extra) if extra.any() else objective

    def _shooting(self, now: InitialCondition) -> Shooting:
        structure, problem, steps = self.objective.structure, self.objective.problem, self._steps_at(now)
        states, disturbances = self._state_bounds(now), np.zeros((steps, problem.state_dim))
        disturbances[:, : len(now.disturbance)] = now.disturbance
        if now.preview is not None:  # the model holds these coordinates, so their changes enter as a disturbance does
            rows = np.r_[[now.state[structure.exogenous]], held(now.preview, steps)]
            disturbances[:, structure.exogenous] = np.diff(rows, axis=0)
            states[:, ~np.isin(range(problem.state_dim), structure.endogenous)] += np.ptp(rows) * np.array([[-1], [1]])
        controls = np.array(problem.control_box)
        if now.action_bounds is not None:
            controls[:, : problem.action_dim] = now.action_bounds

        actuators = FREE_ACTUATOR.repeat(problem.control_dim, 1)
        given = now.previous, structure.rate_limits, None, structure.is_integer, structure.holds, now.held
        for row, values in zip(actuators, given, strict=True):
            if values is not None:
                row[: problem.action_dim] = values
        return Shooting(
            objective=self.objective,
            nominal=self.nominal,
            start=now.state,
            disturbances=disturbances,
            bounds=np.concatenate([states, controls], 1),
            actuators=Actuators(*actuators),
        )

    def _beginning_with(self, action: Array | None, shooting: Shooting) -> Shooting:
        if action is None:
            return shooting
        first = shooting.actuators.first.copy()
        first[: len(action)] = action
        return replace(shooting, actuators=shooting.actuators._replace(first=first))

    def _state_bounds(self, now: InitialCondition) -> Array:
        reach = REACH * self.objective.structure.scales
        if self.limits.count:  # or a plan could never be seen to cross
            limited = self.limits.columns[self.limits.columns < len(now.state)]
            reach[limited] *= max(1, 2 * np.abs(self.limits.function(now.recent[0])).max() / REACH)
        return np.array([now.state - reach, now.state + reach]).clip(*self.objective.domain[:, : len(reach)])

    def _guess(self, now: InitialCondition, last: Trajectories | None) -> Trajectories:
        """The last plan one step on, or else the last action held."""
        (low, high), steps = self.objective.problem.control_box, self._steps_at(now)
        width = len(now.state) + len(low)
        shapes = (steps + 1, 1, width), (steps, 1, len(low), width), (steps, 1, self.limits.count)
        if last is not None and [part.shape[1:] for part in last[:2]] == [shape[1:] for shape in shapes[:2]]:
            guess = last.shifted(steps)
            return guess if guess.back_offs.shape == shapes[2] else guess._replace(back_offs=np.zeros(shapes[2]))
        actions = (low + high) / 2
        if now.previous is not None:
            actions[: len(now.previous)] = now.previous
        x = np.tile(np.concatenate([now.state, actions]), (steps + 1, 1, 1))
        return Trajectories(x, np.zeros(shapes[1]), np.zeros(shapes[2]))
