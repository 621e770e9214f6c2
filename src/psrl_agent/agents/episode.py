"""One episode from the agent's side. It holds all that changes from step to step, for `learn`, `predict` and users."""

import copy
import functools
import math
import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

from gp_mdp_envs import checks
from gp_mdp_envs.checks import Array
from gp_mdp_envs.mdp.planning import act_with_memory
from gp_mdp_envs.mdp.rewards import NOT_REPEATABLE
from psrl_agent.agents import controller
from psrl_agent.agents.adapters.interface import EnvInterface
from psrl_agent.agents.belief import Belief
from psrl_agent.agents.estimate import StateEstimate
from psrl_agent.agents.experience import Transitions
from psrl_agent.agents.rounds import Occasion
from psrl_agent.agents.status import Source, Status, predicted_path
from psrl_agent.agents.storage.archive import File
from psrl_agent.agents.storage.episodes import Header, SavedEpisode
from psrl_agent.planning.mpc.search import Plans
from psrl_agent.planning.plan import Plan

DITHER = 0.15  # of random play's distance from the middle of the range; or the share of discrete actions left to it
VALUES_LAST = 3, 50  # steps, at least and at most. Within that, updates keep them until the data have grown by half
FIRST_TRIAL_GROWTH = 1.5  # of its rows, between fits of the model that checks a first trial


class Strategy(NamedTuple):
    """What an agent hands to an episode."""

    belief: Belief
    plan: Callable[[Belief, Occasion], tuple[Any, tuple[Plan, ...]]]
    """A policy and the plans that were made for it, with the same random numbers at every call."""
    unplanned: Any
    """What is played while the belief cannot plan. None stands for the plant's controller."""
    service: int | None = None
    """In service, the episode's index among the agent's."""


class Episode:
    """What `start_episode` returns: one run of the controller, which `act` takes forward step by step.

    Attributes:
        step: The number of actions so far.
        status: A `Status` of the last action, or None before the first.
    """

    # Its fields are replaced and never changed, so a shallow copy is an episode of its own.

    def __init__(
        self, interface: EnvInterface, strategy: Callable[[int], Strategy], *, redraw_every: int | None
    ) -> None:
        self.step = self._controller_since = 0
        self.status: Status | None = None
        self._interface, self._strategy_at, self._redraw_every = interface, strategy, redraw_every
        self._draw(None)
        self._controller = self._belief.plant.controller
        self._estimate: StateEstimate | None = None
        self._action: Array | None = None
        """The last, or where the actuator stands."""
        self._rest = np.clip(0, interface.task.action_low, interface.task.action_high)
        self._reading: Any = None
        self._memory: Any = None
        self._has_warned = False

    def _draw(self, reading: Array | None) -> None:
        self._strategy = self._strategy_at(self.step)
        self._belief = belief = self._strategy.belief
        self.policy: Any = None
        self._unlearned: tuple[list[Any], list[Any]] = [], []
        self._first_rows: list[tuple[Any, ...]] = []
        self._learned: list[tuple[Array, Array]] = []
        if belief.can_plan:
            is_state = reading is not None and not belief.lags.length and np.isfinite(reading).all()
            self._plan(belief, Occasion(self.step, reading if is_state else None))

    def _plan(self, belief: Belief, now: Occasion) -> None:
        self.policy, plans = self._strategy.plan(belief, now)
        self._belief, self._unlearned = belief, ([], [])
        self.plans = plans
        if not now.earlier:
            self._values_expire = self.step + int(np.clip((belief.seen.size + self.step) // 2, *VALUES_LAST))

    @property
    def redraws_next(self) -> bool:
        return self._redraw_every is not None and self.step > 0 and self.step % self._redraw_every == 0

    @property
    def _is_mpc(self) -> bool:
        return hasattr(self.policy, "decide")

    @property
    def _update_every(self) -> int | None:
        settings = self._belief.settings
        return self.policy and (settings.update_every or (1 if settings.plant and self._is_mpc else None))

    @property
    def is_feedback(self) -> bool:
        """Whether `policy` alone gives the actions, from the present observations."""
        return bool(self.policy and not (self._is_mpc or self._belief.lags.length or self._update_every))

    @property
    def needs_past(self) -> bool:
        return bool(self._belief.lags.length or self._belief.plant.rate_limit)

    def fork(self, step: int) -> "Episode":
        """A copy that starts at that step, with a controller of its own."""
        new = copy.copy(self)
        new.step, new._controller = step, self._controller and controller.independent(self._controller)
        if self._controller and not (new._controller or self.policy):
            raise ValueError(
                "with nothing to plan on, predict plays a copy of the controller, and this one cannot be copied; "
                "use start_episode() and act"
            )
        return new

    def act(self, observation: Any, *, applied: Any = None, reward: float | None = None, preview: Any = None) -> Array:
        """The action for the present step. A real system may go on past the horizon.

        Args:
            observation: The reading, [size], in the plant's units. After the first step, the model bridges a NaN.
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
        states = interface.states(observation, name, may_be_missing=self.step > 0)
        played = None if applied is None else interface.actions(applied)
        if len(states) != 1:
            raise ValueError(f"observation must be a single observation, got {len(states)}; predict takes batches")
        if not self._has_warned and (doubt := interface.doubt_of_units(states, played)):
            warnings.warn(doubt, stacklevel=2)
            self._has_warned = True
        rows = None if preview is None else interface.preview(preview, self._belief.plant.outside)
        if played is not None:
            self._action = played[0]
        paid = None if reward is None else checks.vectors("reward", np.ravel(reward), 1)[0]
        action = self.act_at(states[0], paid, rows)
        interface.labels.remember(observation=observation, action=applied)
        return action

    def act_at(self, reading: Array, reward: float | None, preview: Array | None = None) -> Array:
        """`act`, given arguments that have been checked. After an error the episode is as it was."""
        new, start = copy.copy(self), time.perf_counter()
        if self.redraws_next:
            new._draw(reading)
        if not new.is_feedback or self._belief.known.outlasts_horizon:  # or else no reading is ever needed again
            reading = new._take(reading, reward)
        chosen, source, risk, predict = new._choose(reading, preview)
        action, estimate = self._interface.playable(chosen, 1)[0], new._estimate
        new.step, new._reading, new._action = self.step + 1, reading, np.ravel(action).astype(float)
        if self.step == 0:
            try_functions(self._belief, np.r_[reading, new._action][None])
        new.status = Status(
            source=source,
            risk=risk,
            reading_used=not estimate or estimate.trusted > 0,
            seconds=time.perf_counter() - start,
            alarm=estimate.alarm if estimate else None,
            _predict=predict,
        )
        vars(self).update(vars(new))
        return action

    def save(self, path: File) -> None:
        """Write an episode in service, for `resume_episode`. The agent is saved by itself.

        Args:
            path: Written atomically; or a binary file object.
        """
        if self._strategy.service is None or self._estimate is None or self._action is None:
            raise ValueError("save is for a plant's episode with deterministic=True, after its first action")
        estimate, plan = self._estimate, self._memory if isinstance(self._memory, Plans) else None
        counts = self._strategy.service, self.step, self._strategy.belief.seen.size, estimate.trusted
        moves = self._learned + self._unlearned[0]
        SavedEpisode(Header(*counts, estimate.disagreement), estimate, self._action, moves, plan).write(path)

    def resume(self, saved: SavedEpisode) -> None:
        """What the model had learned in the episode is taken over, unless the agent has had more data since."""
        belief, self.step, self._controller_since = self._belief, saved.header.step, saved.header.step
        self._estimate, self._action, self._reading = saved.estimate, saved.action, saved.estimate.observations[0]
        self._memory = saved.plan if self._is_mpc else None
        is_same = saved.header.transitions == belief.seen.size and self.policy
        if is_same and {len(x) for x, _ in saved.moves} == {belief.problem.task.input_dim}:
            self._plan(belief.updated(saved.moves, []), Occasion(self.step))
            self._learned = saved.moves

    def _take(self, reading: Array, reward: float | None) -> Array:
        """Estimate the state, and condition on the last step if that is due. Returns the reading, bridged."""
        before, action, belief, every = self._estimate, self._action, self._belief, self._update_every
        if before is None or action is None:
            self._estimate = StateEstimate.first(belief, reading, action)
            self._rest = self._rest if action is None else action
            return reading
        self._estimate, move = before.after(
            belief, action, reading, filters=bool(every and belief.known.outlasts_horizon)
        )
        present = np.concatenate([self._reading, action])
        if self._estimate.trusted > 1 and not self._strategy.belief.can_plan and belief.plant.has_limits:
            self._first_rows = [*self._first_rows, (self._reading, action, reading, np.nan, False)]
            if self._refits():
                return reading
        if every and not self.redraws_next:
            moves, rewards = self._unlearned
            is_paid = reward is not None and belief.rewards and before.trusted > 0
            self._unlearned = [*moves, move] if move else moves, [*rewards, (present, [reward])] if is_paid else rewards
            if self.step % every == 0 and any(self._unlearned):
                now = Occasion(self.step, self._estimate.state(belief), self.plans * (self.step < self._values_expire))
                self._learned = self._learned + self._unlearned[0]
                self._plan(belief.updated(*self._unlearned), now)
        return reading if self._estimate.trusted > 0 else self._estimate.observations[0]

    def _refits(self) -> bool:
        """A trial that began with nothing to plan on has its actions checked by a model of its own steps."""
        first, count = self._strategy.belief, len(self._first_rows)
        fitted = self._belief.seen.size - first.seen.size
        if count < max(FIRST_TRIAL_GROWTH * fitted, 2 * first.known.input_dim + 2 if first.untried_actions else 0):
            return False
        belief = first.caught_up(first.seen.extended(Transitions(*map(np.array, zip(*self._first_rows, strict=True)))))
        if belief.has_model:
            self._plan(belief, Occasion(self.step))
        return belief.has_model

    def _choose(self, observation: Array, preview: Array | None) -> tuple[Any, Source, float, Callable[[], Array]]:
        """The action, and what a `Status` tells of it."""
        belief, task, estimate = self._belief, self._belief.known, self._estimate
        since, is_first = self.step - self._controller_since, not self._strategy.belief.can_plan
        advised = self._controller and controller.action_of(self._controller, since, observation, task)
        proposals: list[Any] = [None] if advised is None else [None, advised]
        if estimate and is_first:
            proposals = [*self._unplanned(estimate, advised), None]
        elif estimate and estimate.alarm and self._strategy.service is not None:
            proposals.reverse()
        state = estimate.state(belief) if estimate and self.policy else observation

        def source_of(proposal: Any) -> Source:
            is_advice = advised is not None and proposal is not None and (is_first or proposal is advised)
            return "controller" if is_advice else "plan"

        if estimate and self._is_mpc:
            made = self.policy.decide(estimate.moment(belief, self.step, state, preview), self._memory, proposals)
            self._memory, source = made.memory, source_of(made.proposal) if made.is_safe else "recovery"
            return made.action, source, made.risk, made.predicted[:, : task.state_dim].view
        if self.policy and preview is not None:
            raise ValueError('preview needs the MPC, so planner must be "auto" or "mpc"')
        if self.policy and proposals[0] is None:
            step = self.step if self.step < task.horizon else 0  # which is the one that looks farthest ahead
            action, self._memory = act_with_memory(self.policy, step, state[None].copy(), self._memory)
            return action, "plan", 0.0, functools.partial(predicted_path, belief, self.policy, step, state, action)
        rate, action = np.array(belief.plant.rate_limit or np.inf), proposals[0]
        if estimate and len(estimate.actions):
            action = np.clip(action, estimate.actions[0] - rate, estimate.actions[0] + rate)
        risk = math.nan if belief.plant.has_limits else 0.0
        return action, source_of(action), risk, functools.partial(np.zeros, (0, task.state_dim))

    def _unplanned(self, estimate: StateEstimate, advised: Any) -> list[Any]:
        """Proposals, the most informative first."""
        task, plant, observation = self._belief.known, self._belief.plant, estimate.observations[0]
        if self._strategy.unplanned is None:
            return [advised]
        at_random = self._strategy.unplanned.act(self.step, observation[None])[0]
        usual = self._rest if advised is None else advised
        dithered = usual + DITHER * (at_random - (task.action_low + task.action_high) / 2)
        if task.discrete:
            dithered = usual if (self.step + 1) % round(1 / DITHER) else at_random
        if self.policy or not plant.has_limits:
            return [at_random, dithered] if advised is None else [dithered, advised]
        # With no model to check it, the dither stops once a limit is nearer than its coordinate has moved so far.
        overshoots = plant.overshoots(estimate.observations, np.tile(dithered, (len(estimate.observations), 1)))
        return [dithered if (overshoots[0] + np.ptp(overshoots, axis=0) < 0).all() else usual]


def try_functions(belief: Belief, inputs: Array) -> None:
    """Call the user's functions as a planner would, so that a mistake in them costs no trial."""
    task = belief.known
    x = torch.from_numpy(np.resize(inputs, (max(len(inputs), task.input_dim + 1), task.input_dim)))
    if belief.coordinates.physics:
        belief.coordinates.physics.evaluate(x)
    belief.plant.overshoots(*np.split(x.numpy(), [task.state_dim], 1))
    if task.terminal:
        task.terminal(x[:, : task.state_dim])
    if task.reward and not task.reward.is_repeatable(x):
        raise ValueError(NOT_REPEATABLE)
