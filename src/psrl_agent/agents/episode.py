"""One episode from the agent's side, for `learn`, `predict` and users. It drives a policy, or a closed loop."""

import copy
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from gp_control.archive import File
from gp_control.fallback import independent
from gp_control.loop import NO_PLAN, ClosedLoop, StepReport
from gp_control.mpc.problem import WarmStart
from gp_control.run_file import StoredRun, write_run
from gp_mdp_envs import checks
from gp_mdp_envs.checks import Array
from gp_mdp_envs.mdp.planning import Policy
from psrl_agent.agents.strategy import Strategy, Unchecked
from psrl_agent.planning.plan import Plan


@dataclass(frozen=True, kw_only=True, eq=False)
class Status:
    """`episode.status`: who chose the last action, and what is expected to follow.

    Attributes:
        source: "controller" if the plant's controller chose it, with any dither; "recovery" if no action was safe, and
            this one gets back inside the limits soonest; otherwise "plan".
        risk: The chance, from 0 to 1, that the plan which it begins crosses a limit. It is 0 where there are none,
            and NaN while there is no model to judge by.
        reading_used: False if the model's prediction stood in for some of the reading.
        seconds: How long `act` took.
        alarm: Why the agent no longer trusts its own plans, or None. In service the controller then comes first.
    """

    source: Literal["plan", "recovery", "controller"]
    risk: float
    reading_used: bool
    seconds: float
    alarm: str | None
    _predict: Callable[[], Array] = field(repr=False)

    @property
    def predicted(self) -> Array:
        """The next observations under that plan, [steps, size]. It has no rows while there is no model."""
        return self._predict().copy()


@dataclass(frozen=True)
class Feedback:
    """A policy on a simulation's exact states, where there is nothing to estimate, to learn or to check."""

    strategy: Strategy
    step: int = 0
    action: Array | None = None
    warm_start: WarmStart = field(default_factory=WarmStart)

    @staticmethod
    def suits(strategy: Strategy) -> bool:
        plant = strategy.knowledge.belief.plant
        return strategy.is_feedback and not (plant.is_physical or plant.fallback)

    def advance(
        self, reading: Array, *, reward: float | None, preview: Array | None, learns: bool
    ) -> tuple["Feedback", StepReport]:
        assert isinstance(self.strategy.policy, Unchecked)
        decision = self.strategy.policy.play(self.step, reading, self.warm_start)
        report = StepReport(decision.action, "plan", 0.0, True, None, decision.predict)
        return Feedback(self.strategy, self.step + 1, decision.action, decision.warm_start), report

    def applying(self, action: Array) -> "Feedback":
        return Feedback(self.strategy, self.step, action, self.warm_start)


class Episode:
    """What `start_episode` returns: one run of the agent, which `act` takes forward step by step.

    Attributes:
        status: A `Status` of the last action, or None before the first.
    """

    # Its fields are replaced and never changed, so a shallow copy is an episode of its own.

    def __init__(
        self, draw: Callable[[int, Array | None], Strategy], *, redraw_every: int | None, service: int | None = None
    ) -> None:
        """`draw` takes a step and any reading. In service, `service` is the episode's index among the agent's."""
        self.status: Status | None = None
        self._draw, self._redraw_every, self._service = draw, redraw_every, service
        strategy = draw(0, None)
        self._actor = Feedback(strategy) if Feedback.suits(strategy) else self._closed_loop(strategy)
        self._interface = strategy.knowledge.interface
        self._has_warned = False

    @property
    def step(self) -> int:
        """The number of actions so far."""
        return self._actor.step

    @property
    def strategy(self) -> Strategy:
        assert isinstance(self._actor.strategy, Strategy)
        return self._actor.strategy

    @property
    def policy(self) -> Policy | None:
        return self.strategy.planned.policy if self.strategy.planned else None

    @property
    def plans(self) -> tuple[Plan, ...]:
        """Those that the algorithm made for that policy."""
        return self.strategy.planned.plans if self.strategy.planned else ()

    @property
    def redraws_next(self) -> bool:
        return self._redraw_every is not None and self.step > 0 and self.step % self._redraw_every == 0

    def act(
        self, observation: Any, *, applied: Any = None, reward: ArrayLike | None = None, preview: Any = None
    ) -> Array:
        """The action for the present step. A real system may go on past the horizon.

        Args:
            observation: The reading, [size], in the plant's units. After the first step, the model's prediction
                replaces a NaN.
            applied: What the last step really played, [actions], if an interlock or an operator changed it; at the
                first step, where the actuator stands.
            reward: What the last step paid, where the reward is being learned.
            preview: The set-points and then the disturbances from the next step on, [steps, their number], each in
                the order of the `Plant`'s list. The last row holds. Without it, the present values do.

        Returns:
            A member of the action space.
        """
        interface = self._interface
        if self.step >= interface.horizon and not interface.task.outlasts_horizon:
            raise RuntimeError(f"the episode ended after {self.step} steps; call start_episode() for the next")
        name = "observation" if self.step else "an episode's first observation"
        states = interface.states(
            observation, name, may_be_missing=self.step > 0 and not isinstance(self._actor, Feedback)
        )
        played = None if applied is None else interface.actions(applied)
        if len(states) != 1:
            raise ValueError(f"observation must be a single observation, got {len(states)}; predict takes batches")
        if not self._has_warned and (doubt := interface.doubt_of_units(states, played)):
            warnings.warn(doubt, stacklevel=2)
            self._has_warned = True
        action = self.act_at(
            states[0],
            reward=None if reward is None else checks.vectors("reward", np.ravel(reward), 1)[0],
            preview=None
            if preview is None
            else interface.preview(preview, self.strategy.knowledge.belief.plant.exogenous),
            applied=None if played is None else played[0],
        )
        interface.labels.remember(observation=observation, action=applied)
        return action

    def act_at(
        self, reading: Array, reward: float | None = None, preview: Array | None = None, applied: Array | None = None
    ) -> Array:
        """`act`, given arguments that have been checked. After an error the episode is as it was."""
        start, knowledge, redraws = time.perf_counter(), self.strategy.knowledge, self.redraws_next
        actor = self._redrawn(reading) if redraws else self._actor
        if applied is not None:
            actor = actor.applying(applied)
        if preview is not None and isinstance(actor.strategy.policy, Unchecked):
            raise ValueError('preview needs the MPC, so planner must be "auto" or "mpc"')
        paid = reward if knowledge.belief.rewards else None
        actor, report = actor.advance(reading, reward=paid, preview=preview, learns=not redraws)
        action: Array = self._interface.playable(report.action, 1)[0]
        played = np.ravel(action).astype(float)
        if self.step == 0:
            knowledge.try_functions(np.r_[reading, played][None])
        if (report.alarm or "").startswith(NO_PLAN) and not (self.status and self.status.alarm):
            warnings.warn(f"the agent falls back, as {report.alarm}", stacklevel=3)  # `learn` shows no status
        self._actor = actor.applying(played)
        self.status = Status(
            source="controller" if report.source == "fallback" else report.source,
            risk=report.risk,
            reading_used=report.reading_used,
            seconds=time.perf_counter() - start,
            alarm=report.alarm,
            _predict=report.predict,
        )
        return action

    def save(self, path: File) -> None:
        """Write an episode in service, for `resume_episode`. The agent is saved by itself.

        Args:
            path: Written atomically; or a binary file object.
        """
        if self._service is None or isinstance(self._actor, Feedback) or self._actor.estimate is None:
            raise ValueError("save is for a plant's episode with deterministic=True, after its first action")
        write_run(path, self._actor, self._service, self._actor.first.model.plant)

    def resume(self, stored: StoredRun) -> None:
        self._actor = stored.resumed(self._closed_loop(self.strategy))

    def fork(self, step: int) -> "Episode":
        """A copy that starts at that step, with a copy of the plant's controller."""
        new, actor = copy.copy(self), replace(self._actor, step=step)
        if isinstance(actor, ClosedLoop) and actor.fallback:
            actor = replace(actor, fallback=independent(actor.fallback))
            if not (actor.fallback or self.policy):
                raise ValueError(
                    "with nothing to plan on, predict plays a copy of the controller, and this one cannot be copied; "
                    "use start_episode() and act"
                )
        new._actor = actor
        return new

    def _closed_loop(self, strategy: Strategy) -> ClosedLoop:
        return ClosedLoop.start(strategy, excitation=strategy.excitation, in_service=self._service is not None)

    def _redrawn(self, reading: Array) -> Feedback | ClosedLoop:
        actor, strategy = self._actor, self._draw(self.step, reading)
        if isinstance(actor, ClosedLoop):
            return actor.restarted(strategy, strategy.excitation)
        if Feedback.suits(strategy):
            return replace(actor, strategy=strategy)
        return replace(self._closed_loop(strategy), step=actor.step, action=actor.action)
