"""One run of a plant under feedback. At each reading: estimate, learn, solve, check, fall back."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, Protocol

import numpy as np

from gp_control import fallback
from gp_control.checks import Array
from gp_control.data.dataset import Transitions
from gp_control.data.rows import same
from gp_control.estimation import Sample, StateEstimate
from gp_control.excitation import dithered
from gp_control.model.plant_model import PlantModel
from gp_control.mpc.problem import Decision, InitialCondition, Policy, WarmStart
from gp_control.plant import Fallback
from gp_control.recovery import Recovery

FIRST_TRIAL_GROWTH = 1.5  # of its rows, between fits of the model that checks a first trial
TRUSTED_ROWS = 40  # from which that model may overrule the fallback
MOST_KEPT = 2000  # steps of a run, for that model or for a file
Source = Literal["plan", "recovery", "fallback"]


class Strategy(Protocol):
    """A model, and the policy that has been planned on it. It never changes."""

    @property
    def model(self) -> PlantModel: ...

    @property
    def policy(self) -> Policy | None:
        """None while there is nothing to plan on."""

    @property
    def is_trusted(self) -> bool:
        """False if the model has not passed, as one of a first trial's own steps may not have."""

    @property
    def update_every(self) -> int | None:
        """The steps between updates within a run, if there are any."""

    def updated(self, moves: Sequence[Sample], rewards: Sequence[Sample], step: int, state: Array | None) -> "Strategy":
        """After steps of this run, with the same fit and the same random numbers."""

    def refitted(self, transitions: Transitions, step: int) -> "Strategy | None":
        """With one more batch of data. None if there is still no model."""


class StepReport(NamedTuple):
    action: Array
    source: Source
    risk: float
    reading_used: bool
    alarm: str | None
    predict: Callable[[], Array]
    """The next observations under the action's plan."""


@dataclass(frozen=True, kw_only=True)
class ClosedLoop:
    """All that changes from step to step. A step returns a new one, so an error loses nothing."""

    first: Strategy
    """The one that the run began with."""
    strategy: Strategy
    excitation: Array | None
    """[steps, actions], for a trial that begins with nothing to plan on."""
    in_service: bool
    fallback: Fallback | None
    step: int = 0
    is_tracking_due: bool = False
    """Whether the fallback has still to be told of the last action."""
    recovery: Recovery = field(default_factory=Recovery)
    estimate: StateEstimate | None = None
    reading: Array | None = None
    action: Array | None = None
    """The last, or where the actuator stands."""
    rest: Array | None = None
    """Where it stood at the start, if that is known."""
    warm_start: WarmStart = field(default_factory=WarmStart)
    first_rows: tuple[tuple[Array, Array, Array], ...] = ()
    """The transitions of a first trial, with NaN for the readings that were not used."""
    learned: tuple[Sample, ...] = ()
    unlearned: tuple[Sample, ...] = ()
    unlearned_rewards: tuple[Sample, ...] = ()

    @classmethod
    def start(cls, strategy: Strategy, *, excitation: Array | None, in_service: bool) -> "ClosedLoop":
        present = strategy.model.plant.fallback
        return cls(first=strategy, strategy=strategy, excitation=excitation, in_service=in_service, fallback=present)

    def advance(
        self,
        reading: Array,
        *,
        reward: float | None = None,
        preview: Array | None = None,
        learns: bool = True,
        manual: Array | None = None,
        alarm: str | None = None,
    ) -> tuple["ClosedLoop", StepReport]:
        """`reward` is what the last step paid, if that is being learned. `manual` has the values of the actions that an
        operator holds, and NaN for the others. `alarm` is one from outside the loop.
        """
        if self.is_tracking_due and self.action is not None:
            fallback.track(self.fallback, reading if self.reading is None else self.reading, self.action)
        loop = self._observing(reading, reward, learns=learns)
        report, warm_start, is_safe = loop._decide(preview, manual, alarm)
        assert loop.reading is not None
        if report.source != "fallback" or manual is not None:
            fallback.track(self.fallback, loop.reading, report.action)
        recovery = self.recovery.after(loop.strategy.model.plant, loop.reading, report.action, is_safe=is_safe)
        new = replace(loop, step=self.step + 1, action=report.action, warm_start=warm_start)
        return replace(new, recovery=recovery, is_tracking_due=False), report

    def skipping(self) -> "ClosedLoop":
        """Past a step at which there was no reading, and the last action held."""
        assert self.reading is not None
        loop, plan = self._observing(self.reading * np.nan, None, learns=True), self.warm_start.plan
        return replace(loop, step=self.step + 1, warm_start=self.warm_start._replace(plan=plan and plan.shifted()))

    def applying(self, action: Array) -> "ClosedLoop":
        """With what the last step really played."""
        is_other = self.action is None or not same(action, self.action).all()
        return replace(self, action=action, is_tracking_due=self.is_tracking_due or is_other)

    def restarted(self, strategy: Strategy, excitation: Array | None) -> "ClosedLoop":
        """Going on with a strategy that has been given the steps so far already."""
        forgotten = replace(self, first_rows=(), learned=(), unlearned=(), unlearned_rewards=())
        return replace(forgotten, first=strategy, strategy=strategy, excitation=excitation)

    def _observing(self, reading: Array, reward: float | None, *, learns: bool) -> "ClosedLoop":
        """Estimate the state, and condition on the last step if that is due."""
        model, every = self.strategy.model, self.strategy.update_every
        if self.estimate is None or self.action is None or self.reading is None:
            estimate = StateEstimate.first(model, reading, self.action)
            return replace(self, estimate=estimate, reading=reading, rest=self.action)
        predicts, filters = self.strategy.policy is not None, bool(every) and model.plant.is_physical
        estimate, move = self.estimate.updated(model, self.action, reading, predicts=predicts, filters=filters)
        loop = replace(self, estimate=estimate, reading=_with_estimates(reading, estimate))

        if self._is_first_trial and model.plant.has_limits and not self.in_service and self.step < MOST_KEPT:
            before = self.first_rows[-1][2] if self.first_rows else self.reading
            after = reading if estimate.trusted > 0 else np.where(reading == estimate.observations[0], reading, np.nan)
            loop = replace(loop, first_rows=(*self.first_rows, (before, self.action, after)))
            if refitted := loop._refitted():
                return replace(loop, strategy=refitted, unlearned=(), unlearned_rewards=())
        if not (every and learns):
            return loop

        moves, rewards = self.unlearned, self.unlearned_rewards
        if move:
            moves += (move,)
        if reward is not None and self.estimate.trusted > 0:
            rewards += (Sample(np.concatenate([self.reading, self.action]), np.array([reward])),)
        if self.step % every or not (moves or rewards):
            return replace(loop, unlearned=moves, unlearned_rewards=rewards)
        strategy = self.strategy.updated(moves, rewards, self.step, estimate.state(model))
        return replace(
            loop, strategy=strategy, learned=(self.learned + moves)[-MOST_KEPT:], unlearned=(), unlearned_rewards=()
        )

    @property
    def _is_first_trial(self) -> bool:
        return self.first.policy is None

    def _trusts_model(self, estimate: StateEstimate, advised: Array) -> bool:
        """A doubtful model may not veto the fallback.

        A verdict on a first trial's first rows means little, so it counts only once a limit is close.
        """
        if not self._is_first_trial:
            return not (self.in_service and (estimate.disagrees or self.recovery.alarm))
        has_rows = self.strategy.model.data.dataset.size >= TRUSTED_ROWS
        return self.strategy.is_trusted and (has_rows or self._is_near_a_limit(estimate, advised, 0.5))

    def _is_near_a_limit(self, estimate: StateEstimate, action: Array, share: float) -> bool:
        """Nearer than that share of how far its coordinate has moved in this run."""
        actions = np.tile(action, (len(estimate.observations), 1))
        violations = self.strategy.model.plant.violations(estimate.observations, actions)
        return bool((violations[0] + share * np.ptp(violations, axis=0) >= 0).any())

    def _refitted(self) -> Strategy | None:
        """A trial that began with nothing to plan on has its actions checked by a model of its own steps."""
        first = self.first.model
        fitted = self.strategy.model.data.dataset.size - first.data.dataset.size
        fewest = 2 * first.plant.input_dim + 2 if first.exists else 0
        if len(self.first_rows) < max(FIRST_TRIAL_GROWTH * fitted, fewest):
            return None
        return self.first.refitted(Transitions.of(*map(np.array, zip(*self.first_rows, strict=True))), self.step)

    def _decide(
        self, preview: Array | None, manual: Array | None, alarm: str | None
    ) -> tuple[StepReport, WarmStart, bool]:
        """And whether the model takes the action to be safe."""
        estimate, plant, policy = self.estimate, self.strategy.model.plant, self.strategy.policy
        assert estimate is not None and self.reading is not None
        advised = None
        if self.fallback:  # at every step, so that it can keep a state
            advised = fallback.action_of(self.fallback, self.step, self.reading, plant)
        alarm = alarm or estimate.alarm or self.recovery.alarm
        proposals = self._proposals(estimate, advised, has_alarm=bool(alarm))
        may_veto = advised is None or self._trusts_model(estimate, advised)
        if policy:
            now = self._initial_condition(estimate, preview)._replace(manual=manual)
            decision = policy.decide(now, self.warm_start, proposals if may_veto else proposals[:1])
            if not (may_veto or decision.is_safe or decision.proposal is advised):
                decision = policy.decide(now, self.warm_start, [advised])
        else:
            decision = self._unchecked(estimate, proposals[0])

        source: Source = "plan"
        if may_veto and not decision.is_safe:
            source = "recovery"
        elif advised is not None and decision.proposal is not None:
            source = "fallback"
        action = plant.allowed(decision.action)
        report = StepReport(
            action=action if manual is None else np.where(np.isnan(manual), action, manual),
            source=source,
            risk=decision.risk,
            reading_used=estimate.trusted > 0 and not np.any(estimate.ages),
            alarm=alarm,
            predict=lambda: decision.predict()[:, : plant.observation_dim].copy(),
        )
        return report, decision.warm_start, decision.is_safe

    def _proposals(self, estimate: StateEstimate, advised: Array | None, *, has_alarm: bool) -> list[Array | None]:
        """In the order in which they are tried. None stands for the policy's own choice."""
        if self._is_first_trial:
            return [*self._exciting(estimate, advised), None]
        if advised is None:
            return [None]
        return [advised, None] if has_alarm and self.in_service else [None, advised]

    def _exciting(self, estimate: StateEstimate, advised: Array | None) -> list[Array]:
        """The most informative first."""
        plant = self.strategy.model.plant
        usual = next(each for each in (advised, self.rest, plant.resting_action) if each is not None)
        if self.excitation is None:
            return [usual]
        at_random = self.excitation[self.step % len(self.excitation)]
        with_dither = dithered(plant, usual, at_random, self.step)
        if self.strategy.policy or not plant.has_limits:
            return [at_random, with_dither] if advised is None else [with_dither, advised]
        return [usual if self._is_near_a_limit(estimate, with_dither, 1) else with_dither]  # no model can check it

    def _unchecked(self, estimate: StateEstimate, proposal: Array | None) -> Decision:
        """With no model, only a rate limit can be kept."""
        plant, action = self.strategy.model.plant, proposal
        assert action is not None
        if len(estimate.actions) and plant.rate_limit is not None:
            action = action.clip(estimate.actions[0] - plant.rate_limit, estimate.actions[0] + plant.rate_limit)
        risk = math.nan if plant.has_limits else 0.0
        return Decision(action, proposal, True, risk, lambda: np.zeros((0, plant.observation_dim)), self.warm_start)

    def _initial_condition(self, estimate: StateEstimate, preview: Array | None) -> InitialCondition:
        model = self.strategy.model
        previous = estimate.actions[0] if len(estimate.actions) else None
        standing = model.plant.resting_action if previous is None else previous
        actions = np.tile(standing, (len(estimate.observations), 1))
        return InitialCondition(
            step=self.step,
            state=estimate.state(model),
            previous=previous,
            disturbance=estimate.disturbance.value,
            surprise=estimate.disturbance.surprise,
            recent=np.concatenate([model.lags.at_rest(estimate.observations, actions), actions], 1),
            preview=preview,
            is_disturbance_settled=estimate.disturbance.has_settled,
        )


def _with_estimates(reading: Array, estimate: StateEstimate) -> Array:
    """In place of the values that are missing, or of all if some were not believed."""
    return np.where(np.isfinite(reading) & (estimate.trusted > 0), reading, estimate.observations[0])
