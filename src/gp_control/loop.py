"""One run of a plant under feedback. At each reading: estimate, learn, solve, check, fall back."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, Protocol

import numpy as np

from gp_control import fallback, first_trial
from gp_control.checks import Array
from gp_control.data.dataset import Transitions
from gp_control.data.rows import same
from gp_control.estimation import Sample, StateEstimate
from gp_control.excitation import WAIT, trust_region
from gp_control.model.plant_model import PlantModel
from gp_control.mpc.problem import Decision, InitialCondition, Policy, WarmStart
from gp_control.plant import Fallback
from gp_control.recovery import Recovery

MOST_KEPT = 2000  # steps of a run, for a first trial's model or for a file
NO_PLAN = "no plan could be made"
LIKELY = 0.5  # a chance of crossing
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
    held: Array | None = None
    """The steps for which each action had stayed the same by the last reading. None is for ever."""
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
        step, action = self.step + 1, report.action
        new = replace(loop, step=step, action=action, warm_start=warm_start, recovery=recovery, is_tracking_due=False)
        return new, report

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
        predicts = self.strategy.policy is not None
        filters = predicts and model.has_mean and model.plant.is_physical and (bool(every) or model.plant.is_described)
        if self.estimate is None or self.action is None or self.reading is None:
            estimate = StateEstimate.first(model, reading, self.action, filters=filters)
            return replace(self, estimate=estimate, reading=_with_estimates(reading, estimate), rest=self.action)
        estimate, move = self.estimate.updated(model, self.action, reading, predicts=predicts, filters=filters)
        loop = replace(
            self, estimate=estimate, reading=_with_estimates(reading, estimate), held=self._held_after(estimate)
        )

        if self._is_first_trial and model.plant.has_limits and not self.in_service and self.step < MOST_KEPT:
            before = self.first_rows[-1][2] if self.first_rows else self.reading
            after = np.where(estimate.is_used, reading, np.nan)
            loop = replace(loop, first_rows=(*self.first_rows, (before, self.action, after)))
            if first_trial.is_refit_due(self.first.model, model, len(loop.first_rows)) and (
                refitted := loop._refitted()
            ):
                return replace(loop, strategy=refitted, unlearned=(), unlearned_rewards=())
        if not (every and learns):
            return loop

        moves, rewards = self.unlearned, self.unlearned_rewards
        if estimate.sensors.is_stuck.any():
            moves = ()
        elif move:
            moves += (move,)
        if reward is not None and self.estimate.whole:
            rewards += (Sample(np.concatenate([self.reading, self.action]), np.array([reward])),)
        sound = max(0, len(moves) - estimate.unconfirmed(model))
        if self.step % every or not (sound or rewards):
            is_same = moves is self.unlearned and rewards is self.unlearned_rewards
            return loop if is_same else replace(loop, unlearned=moves, unlearned_rewards=rewards)
        return replace(
            loop,
            strategy=self.strategy.updated(moves[:sound], rewards, self.step, estimate.state(model)),
            learned=(self.learned + moves[:sound])[-MOST_KEPT:],
            unlearned=moves[sound:],
            unlearned_rewards=(),
        )

    @property
    def _is_first_trial(self) -> bool:
        return self.first.policy is None

    def _held_after(self, estimate: StateEstimate) -> Array | None:
        plant = self.strategy.model.plant
        if self.estimate is None or plant.holds.max() == 1:
            return None
        has_changed = estimate.actions[0] != self.estimate.actions[0] if len(self.estimate.actions) else True
        return np.minimum(plant.holds, np.where(has_changed, 1, plant.holds if self.held is None else self.held + 1))

    def _refitted(self) -> Strategy | None:
        """A trial that began with nothing to plan on has its actions checked by a model of its own steps."""
        return self.first.refitted(Transitions.of(*map(np.array, zip(*self.first_rows, strict=True))), self.step)

    def _decide(
        self, preview: Array | None, manual: Array | None, alarm: str | None
    ) -> tuple[StepReport, WarmStart, bool]:
        """And whether the model takes the action to be safe."""
        estimate, model, plant = self.estimate, self.strategy.model, self.strategy.model.plant
        assert estimate is not None and self.reading is not None
        advised = None
        if self.fallback:  # at every step, so that it can keep a state
            advised = fallback.action_of(self.fallback, self.step, self.reading, plant)
        alarm = alarm or estimate.alarm(model) or self.recovery.alarm
        proposals, may_veto = self._proposals(estimate, advised, has_alarm=bool(alarm))

        if estimate.is_guess:  # neither a plan nor the fallback has anything to go by
            standing = model.holding_action(estimate.observations[0]) if self.action is None else self.action
            decision = self._unchecked(estimate, standing)._replace(proposal=None)
        elif self.strategy.policy:
            try:
                now = self._initial_condition(estimate, preview)
                decision = self._solved(now, proposals, manual, may_veto=may_veto)
                if may_veto and advised is not None and self._is_first_trial and decision.risk > LIKELY:
                    # So few rows are more likely to be wrong than the plant is to be past saving.
                    decision, may_veto = self._solved(now, [advised], manual, may_veto=False), False
            except Exception as error:
                if not plant.is_described:
                    raise
                alarm, decision = f"{NO_PLAN}: {error}", self._without_a_plan(estimate, advised)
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
            reading_used=estimate.whole > 0,
            alarm=alarm,
            predict=lambda: decision.predict()[:, : plant.observation_dim].copy(),
        )
        return report, decision.warm_start, decision.is_safe

    def _solved(
        self, now: InitialCondition, proposals: list[Array | None], manual: Array | None, *, may_veto: bool
    ) -> Decision:
        policy, given = self.strategy.policy, [each for each in proposals if each is not None]
        assert policy is not None
        bounds = self._action_bounds(given)
        now = now._replace(action_bounds=bounds if manual is None else np.where(np.isnan(manual), bounds, manual))
        decision = policy.decide(now, self.warm_start, proposals)
        if may_veto or decision.is_safe or decision.proposal is given[-1]:
            return decision
        return policy.decide(now, self.warm_start, given[-1:])

    def _action_bounds(self, proposed: list[Array]) -> Array:
        """With limits, a trial or a batch keeps to a trust region, as a model may be sure of what it has not seen."""
        model, estimate = self.strategy.model, self.estimate
        assert estimate is not None
        if (self.in_service and not model.plant.is_batch) or not (model.plant.has_limits and len(model.data.log)):
            return np.array([model.plant.action_low, model.plant.action_high])
        tried = model.data.action_extremes
        if not model.plant.is_batch:  # whose effects are seen only at its end
            tried = np.r_[tried, estimate.actions[WAIT - 1 :]]
        return trust_region(model.plant, tried, np.reshape([*proposed, *estimate.actions[:1]], (-1, tried.shape[1])))

    def _proposals(
        self, estimate: StateEstimate, advised: Array | None, *, has_alarm: bool
    ) -> tuple[list[Array | None], bool]:
        """In the order in which they are tried, with None for the policy's own choice; and whether the model may veto
        them all, and recover by itself. A doubtful one may not.
        """
        if self._is_first_trial:
            return self._first_proposals(estimate, advised)
        if advised is None:
            return [None], True
        if not (has_alarm and (self.in_service or self.strategy.model.plant.has_limits)):
            return [None, advised], not estimate.doubts_model
        if estimate.disagrees or self.recovery.alarm:
            return [advised], False
        return [advised, None], not estimate.doubts_model

    def _first_proposals(self, estimate: StateEstimate, advised: Array | None) -> tuple[list[Array | None], bool]:
        """A verdict on the first rows means little, so it counts only if a limit is close and nothing else acts."""
        model, plant = self.strategy.model, self.strategy.model.plant
        usual = next(each for each in (advised, self.rest, plant.resting_action) if each is not None)
        if self.excitation is None:
            return [usual], False
        has_passed = self.strategy.policy is not None and self.strategy.is_trusted
        at_random = self.excitation[self.step % len(self.excitation)]
        excited = first_trial.excited(self.first.model, estimate, usual, at_random, self.step)
        is_urgent = has_passed and advised is None and first_trial.is_near_a_limit(plant, estimate, usual, 0.5)
        if is_urgent or (has_passed and first_trial.has_enough_rows(model)):
            return [excited, usual, None], advised is None or not (estimate.doubts_model or self.recovery.alarm)
        return [excited], False

    def _without_a_plan(self, estimate: StateEstimate, advised: Array | None) -> Decision:
        """With no fallback, the last plan goes on."""
        plan, model = self.warm_start.plan and self.warm_start.plan.shifted(), self.strategy.model
        action = next(each for each in (advised, self.action, model.plant.resting_action) if each is not None)
        if advised is None and plan and plan.x.shape[-1] == model.regressors.input_dim:
            action = plan.x[0, 0, model.lags.state_dim :]
        return self._unchecked(estimate, action)._replace(warm_start=self.warm_start._replace(plan=plan))

    def _unchecked(self, estimate: StateEstimate, proposal: Array | None) -> Decision:
        """With no model, only the actuators' rates and holds can be kept."""
        plant, action = self.strategy.model.plant, proposal
        assert action is not None
        if len(estimate.actions):
            action = plant.reachable(action, estimate.actions[0], plant.holds if self.held is None else self.held)
        risk = math.nan if plant.has_limits else 0.0
        return Decision(action, proposal, True, risk, lambda: np.zeros((0, plant.observation_dim)), self.warm_start)

    def _initial_condition(self, estimate: StateEstimate, preview: Array | None) -> InitialCondition:
        model = self.strategy.model
        observer = estimate.observer if estimate.observer and estimate.observer.suits(model) else None
        previous = estimate.actions[0] if len(estimate.actions) else None
        standing = model.plant.resting_action if previous is None else previous
        actions = standing[None].repeat(len(estimate.observations), 0)
        return InitialCondition(
            step=self.step,
            state=estimate.state(model),
            previous=previous,
            disturbance=estimate.disturbance,
            recent=np.concatenate([model.lags.at_rest(estimate.observations, actions), actions], 1),
            uncertainty=observer.uncertainty(model, estimate.sensors.ages) if observer else None,
            held=self.held,
            preview=preview,
            is_disturbance_settled=not observer or observer.has_settled(model),
        )


def _with_estimates(reading: Array, estimate: StateEstimate) -> Array:
    """In place of the values that are missing, or were not believed."""
    return np.where(estimate.is_used, reading, estimate.observations[0])
