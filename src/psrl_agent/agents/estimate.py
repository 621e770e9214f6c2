"""What is made of an episode's readings: the state, bridged where they fail, and any load that the model misses."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gp_mdp_envs.checks import Array
from psrl_agent.agents.belief import Belief
from psrl_agent.models.learned.noise import SURPRISE
from psrl_agent.models.posterior import missing_methods
from psrl_agent.planning.mpc.planner import Moment

REMEMBERED = 65  # steps, which is more than any history
FAST, SLOW = 0.25, 0.05  # gains of the two filters of the load
SIGNIFICANT = 3.0  # standard deviations of the noise, within which a miss is small
STANDS_OUT, SETTLED = 1.5, 0.2  # deviations of the miss. Noise alone gives the fast filter 0.4
MOST_DOUBTED = 10  # readings in a row, after which the sensor is believed
DISAGREEMENT_GAIN, DISAGREES = 0.05, 0.6  # of the share of steps that the model gets wrong: 18 in a row pass it
STUCK = 20.0  # standard deviations. Half a step of a coarse sensor, missed for ever, adds up to 17
INFORMATIVE = 0.05  # the model's variance at a row, as a share of the noise's, from which the row is worth learning


@dataclass(frozen=True)
class Load:
    """A lasting miss of the model. A slow filter works off small ones, and a fast one those that stand out."""

    slow: Any = 0.0
    fast: Any = 0.0
    variance: Any = 0.0
    """Of recent misses."""
    last_miss: Any = 0.0
    surprise: Any = 0.0
    """How far that was beyond what the model allowed for."""
    pending: Any = 0.0
    """About how much of a load that stood out the slow filter has still to take over, in deviations of the miss."""

    @property
    def has_settled(self) -> bool:
        return bool(np.max(self.pending) < SETTLED)

    @property
    def value(self) -> Array:
        doubt = 3 * self.variance * FAST / (2 - FAST)  # three times the variance that noise alone would give it
        return np.atleast_1d(self.slow + self.fast * np.maximum(0, 1 - doubt / (np.square(self.fast) + 1e-100)))

    def deviation(self, std: Array, noise: Array) -> Array:
        """Of the next miss, given the model's and the noise's."""
        return np.asarray(np.sqrt(std**2 + np.maximum(noise**2, self.variance)))

    def after(self, miss: Array, std: Array, noise: Array) -> "Load":
        """A miss counts in full only if it repeats, and not as far as the model's own uncertainty accounts for it."""
        deviation = self.deviation(std, noise)
        bound = SURPRISE * deviation + 2 * np.abs(self.last_miss) * (self.last_miss * miss > 0)
        share, rest = noise**2 / (noise**2 + std**2 + 1e-300), miss.clip(-bound, bound) + self.value - self.slow
        variance = np.maximum(noise**2, 0.9 * self.variance + 0.1 * np.minimum(miss**2, 4 * deviation**2))
        surprise = np.maximum(0, np.abs(miss) - 2 * np.hypot(std, noise))
        slow = self.slow + SLOW * share * rest.clip(-SIGNIFICANT * noise, SIGNIFICANT * noise)
        standing = np.abs(self.fast) / (deviation + 1e-300)
        return Load(
            slow,
            self.fast + FAST * (share * rest - np.where(rest * self.fast > 0, share, 1) * self.fast),
            variance,
            miss,
            surprise,
            np.maximum((1 - SLOW) * self.pending, standing * (standing > STANDS_OUT)),
        )


@dataclass(frozen=True)
class Repeats:
    """What tells a stuck sensor: its reading stays exactly the same while the model expects it to move."""

    reading: Array
    misses: Any = 0.0
    """Their fading sum since it last changed, ..."""
    load: Any = 0.0
    """... under the load of that time, since the estimate would explain them away."""

    def after(self, reading: Array, miss: Array, load: Array) -> "Repeats":
        is_same = reading == self.reading
        misses = np.where(is_same, 0.9 * self.misses + miss + load - self.load, miss)
        return Repeats(
            np.where(np.isfinite(reading), reading, self.reading), misses, np.where(is_same, self.load, load)
        )


@dataclass(frozen=True)
class StateEstimate:
    observations: Array
    """The newest first, like `actions`."""
    actions: Array
    extremes: Array
    """The lowest and highest observations, of earlier episodes too."""
    trusted: int
    """Readings in a row that were used; or, below 0, that were not."""
    load: Load
    repeats: Repeats
    disagreement: float = 0.0
    """The running share of steps that the model gets wrong. Once it has passed DISAGREES, it stays."""

    @property
    def alarm(self) -> str | None:
        if self.disagreement > DISAGREES:
            return "the model has stopped agreeing with the plant"
        return (
            f"{-self.trusted} readings in a row were missing, wild or stuck" if self.trusted <= -MOST_DOUBTED else None
        )

    @classmethod
    def first(cls, belief: Belief, observation: Array, standing: Array | None) -> "StateEstimate":
        """With the end of the log as its past, if the reading continues it."""
        seen, observations, actions = belief.seen, observation[None], np.zeros((0, belief.known.action_dim))
        if (
            seen.size
            and belief.known.outlasts_horizon
            and np.array_equal(seen.batches[-1].next_states[-1], observation)
        ):
            tail = seen.last_stretch(REMEMBERED)
            observations, actions = np.r_[observations, tail.states[::-1]], tail.actions[::-1]
        if standing is not None:
            actions = np.r_[[standing], actions[1:]]
        both = np.r_[belief.problem.summary.extremes, [observation]]
        return cls(
            observations, actions, np.array([both.min(0), both.max(0)]), len(observations), Load(), Repeats(observation)
        )

    def state(self, belief: Belief) -> Array:
        """With the history that the model has. Before the oldest reading the plant is taken to have been at rest."""
        lags, actions = belief.lags, self.actions
        if len(actions) < min(lags.actions, len(self.observations)):
            actions = np.r_[actions, [holding_action(belief, self.observations[-1])]]
        return lags.state(self.observations, actions) if lags.length else self.observations[0]

    def moment(self, belief: Belief, step: int, state: Array, preview: Array | None) -> Moment:
        task, load, previous = belief.known, self.load, self.actions[0] if len(self.actions) else None
        standing = np.clip(0, task.action_low, task.action_high) if previous is None else previous
        actions = np.tile(standing, (len(self.observations), 1))
        seen = np.concatenate([belief.lags.at_rest(self.observations, actions), actions], 1)
        return Moment(step, state, previous, load.value, np.atleast_1d(load.surprise), seen, preview, load.has_settled)

    def after(
        self, belief: Belief, action: Array, reading: Array, *, filters: bool
    ) -> tuple["StateEstimate", tuple[Array, Array] | None]:
        """One step later; and that step's x and target, if the model should learn from it.

        A missing reading is bridged. If it `filters`, so is a wild or stuck one, noise is smoothed and the load is
        estimated.
        """
        x, is_missing = np.concatenate([self.state(belief), action]), ~np.isfinite(reading)
        has_history, trusted = self.trusted > belief.lags.length, max(0, self.trusted) + 1
        if not (belief.has_mean and (filters or is_missing.any())):
            if is_missing.any():
                raise ValueError(f"observation must be finite while there is no model to bridge it, got {reading}")
            return self._then(action, reading, trusted), (x, reading) if has_history else None
        (predicted, std, noise), modelled = _prediction(belief, x), belief.coordinates.modelled
        predicted, miss = predicted + self.load.value, np.zeros(len(reading))
        miss[modelled] = belief.gap(np.where(is_missing, predicted, reading), predicted)[modelled]
        usual = np.maximum(belief.problem.usual_changes, np.abs(belief.gap(predicted, self.observations[0])))
        is_wild = filters & (np.abs(miss) > SURPRISE * self.load.deviation(std, noise) + 3 * usual)
        if self.trusted < 0:  # a second one is real, unless it is far from anything seen
            is_wild &= (np.abs(miss) > 3 * np.ptp(self.extremes, axis=0)) & (self.trusted > -MOST_DOUBTED)
        repeats, deviation = self.repeats.after(reading, miss, self.load.value), np.hypot(std, noise) + 1e-300
        is_stuck = filters & (reading == self.repeats.reading) & (np.abs(repeats.misses) > STUCK * deviation)
        is_missing, judged = is_missing | is_stuck, replace(self, repeats=repeats)
        if filters and not is_missing.any():
            judged = judged._judged(belief, action, miss / deviation)
        if (is_bad := is_missing | is_wild).any():
            return judged._then(action, np.where(is_bad, predicted, reading), min(0, self.trusted) - 1), None
        if self.trusted <= belief.lags.observations:  # after a jump that was doubted, the next such one is not
            variance = np.maximum(self.load.variance, (self.trusted < 0) * (miss / SURPRISE) ** 2)
            return replace(judged._then(action, reading, trusted), load=replace(self.load, variance=variance)), None
        is_informative, state = (std**2 >= INFORMATIVE * noise**2)[modelled].any(), reading.copy()
        if belief.learned and filters:
            is_noise = (np.abs(miss) < SIGNIFICANT * noise) * noise**2 / (noise**2 + std**2 + 1e-300)
            state[modelled] -= belief.learned.model.smoothing * (is_noise * miss)[modelled]
        new = replace(judged._then(action, state, self.trusted + 1), load=self.load.after(miss, std, noise))
        return new, (x, reading - self.load.value) if is_informative and has_history else None

    def _judged(self, belief: Belief, action: Array, deviations: Array) -> "StateEstimate":
        """A step is wrong if it is far from the prediction. So is one with an action at its bound and a load that is
        larger than any change in the data: that is how a dead actuator or a stuck sensor ends up.
        """
        if self.disagreement > DISAGREES:
            return self
        is_spent = ((action <= belief.known.action_low) | (action >= belief.known.action_high)).any()
        is_wrong = (np.abs(deviations) > SURPRISE).any() or (
            is_spent and (np.abs(self.load.value) > belief.problem.largest_changes).any()
        )
        return replace(self, disagreement=self.disagreement + DISAGREEMENT_GAIN * (bool(is_wrong) - self.disagreement))

    def _then(self, action: Array, observation: Array, trusted: int) -> "StateEstimate":
        observations = np.concatenate([[observation], self.observations[:REMEMBERED]])
        extremes = np.array([np.minimum(self.extremes[0], observation), np.maximum(self.extremes[1], observation)])
        actions = np.concatenate([[action], self.actions[:REMEMBERED]])
        return StateEstimate(observations, actions, extremes, trusted, self.load, self.repeats, self.disagreement)


def holding_action(belief: Belief, observation: Array) -> Array:
    """The one under which the model would stay nearest to this observation, by Gauss–Newton."""
    task, usual = belief.known, belief.problem.usual_changes
    action, nudges = (task.action_high + task.action_low) / 2, (task.action_high - task.action_low) / 40
    for _ in range(2 * belief.has_mean):
        tried = np.r_[[action], action + np.diag(nudges)]
        x = np.c_[belief.lags.at_rest(np.tile(observation, (len(tried), 1)), tried), tried]
        reached = belief.problem.function(belief.posterior.mean_function())(x)[:, : len(observation)]
        changes = belief.gap(reached, observation) / np.where(usual > 0, usual, np.inf)
        action = action - nudges * np.linalg.lstsq((changes[1:] - changes[0]).T, changes[0], rcond=1e-3)[0]
        action = action.clip(task.action_low, task.action_high)
    return action


def _prediction(belief: Belief, x: Array) -> tuple[Array, Array, Array]:
    """The next observation's mean, the model's standard deviation and the noise's."""
    posterior, problem, size = belief.posterior, belief.problem, belief.known.state_dim
    std = noise = np.broadcast_to(problem.task.noise_std, problem.task.state_dim)[:size]
    if not missing_methods(posterior, "std_function"):
        std = problem.function(posterior.std_function()).at_point(x)[:size]
    return problem.function(posterior.mean_function()).at_point(x)[:size], std, noise
