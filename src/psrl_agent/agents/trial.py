"""An episode that is being played: by `learn`, which checks each step against what the agent was told, or by a user."""

import math
from dataclasses import dataclass, field

import numpy as np

from gp_control.data.dataset import Transitions
from gp_mdp_envs.checks import Array
from gp_mdp_envs.envs.base import Receipt
from gp_mdp_envs.mdp.rewards import Reward
from gp_mdp_envs.mdp.task import Task
from psrl_agent.agents.adapters.base import Outcome
from psrl_agent.agents.adapters.callbacks import EpisodeRecord
from psrl_agent.agents.adapters.interface import EnvInterface
from psrl_agent.agents.episode import Episode
from psrl_agent.agents.settings import Settings

Row = tuple[Array, Array, Array, float, bool, bool]


@dataclass
class Trial:
    interface: EnvInterface
    settings: Settings
    episode: Episode
    state: Array
    reward: float | None = None
    """Of the last step."""
    total_reward: float = 0.0
    rows: list[Row] = field(default_factory=list)
    """The transitions that the agent has not been given yet."""

    def record(self, action: Array, outcome: Outcome, receipt: Receipt | None) -> bool:
        """Whether the episode is over."""
        task, step = self.interface.task, self.episode.step
        name = f"the environment's observation after step {step}"
        reached = self.interface.states(outcome.observation, name, may_be_missing=bool(self.settings.plant))[0]
        if np.isinf(reached).any():
            raise ValueError(f"{name} must be finite, or NaN where a reading is missing; got {reached}")
        try:
            reward = np.asarray(outcome.reward, dtype=float).item()
        except (TypeError, ValueError):
            reward = math.nan
        is_unknown = math.isnan(reward) and np.isnan([self.state, reached]).any()  # as it is of a missing reading
        if not (math.isfinite(reward) or is_unknown):
            raise ValueError(
                f"the environment's reward must be one finite number, not NaN or infinity; got {outcome.reward!r} at "
                f"step {step}"
            )
        out_of_time, stopped = step == task.horizon, bool(outcome.terminated or outcome.truncated)
        # Some environments report their time limit as termination, which says nothing of the state.
        row = (
            self.state,
            self.interface.actions(action)[0],
            reached,
            reward,
            bool(outcome.terminated) and not out_of_time,
            step > 1,
        )
        if self.interface.stated and (
            difference := self._difference(task, row, receipt, early=stopped and not out_of_time)
        ):
            raise ValueError(
                f"the environment does not play the task that it states: at step {step}, {difference}. Something has "
                "changed it, such as a wrapper; make the change with gym.make's arguments instead"
            )
        is_lost = outcome.is_lost and not self.interface.stated
        if is_lost and outcome.terminated and not out_of_time and self.settings.terminal is None:
            raise ValueError(
                f"the episode ended at step {step} in the very state that the next one starts in, so the environment's "
                "reset has overwritten the observation that its step returned; make step return a copy"
            )
        # A GP MDP's move after step H is not data.
        if not is_lost and (not out_of_time or task.outlasts_horizon or task.is_bandit):
            self.rows.append(row)
        self.state, self.reward = reached, None if is_unknown else reward
        self.total_reward += self.reward or 0.0
        return stopped or out_of_time

    def take_transitions(self) -> Transitions | None:
        rows, self.rows = self.rows, []
        return Transitions(*map(np.array, zip(*rows, strict=True))) if rows else None

    def _difference(self, task: Task, row: Row, receipt: Receipt | None, *, early: bool) -> str | None:
        """Between a step as the agent saw it and as it happened. The agent's own reward and terminal overrule."""
        state, action, reached, reward, *_ = row
        x = np.concatenate([state, action])
        step, played, paid, shown = receipt or (self.episode.step, x, task.reward.at_point(x), reached)
        if step != self.episode.step:
            return f"it is at its own step {step}, so one step is not what the task means by one"
        if early and self.settings.terminal is None and task.terminal is None:
            return f"the episode ended, though its horizon is {task.horizon}"
        for name, seen, true in (
            ("observation", [*state, *reached], [*played[: len(state)], *shown]),
            ("action", action, played[len(state) :]),
            ("reward", [reward], [paid if self.settings.reward is None else reward]),
        ):
            for ours, theirs in zip(seen, true, strict=True):
                if not math.isclose(ours, theirs, rel_tol=1e-6, abs_tol=1e-9):  # float32 may lie between them
                    return f"the {name} was {ours:.6g} for the agent and {theirs:.6g} for the environment"
        return None


@dataclass
class UsersTrial:
    """Observed rows are taken to be of this episode, up to the number of actions that it has given."""

    episode: Episode
    record: EpisodeRecord = field(default_factory=lambda: EpisodeRecord({"episode": 0, "steps": 0, "return": 0.0}))

    def credit(self, batch: Transitions, reward: Reward | None, history: list[EpisodeRecord]) -> int:
        """Returns the number of steps added."""
        rows = batch.where(np.arange(batch.size) < self.episode.step - self.record["steps"])
        if not rows.size:
            return 0
        paid, read = rows.rewards, rows.where(np.flatnonzero(np.isfinite(rows.states).all(1)))
        if reward and not np.isfinite(paid).all():
            paid = reward(read.states, read.actions) if read.size else read.rewards
        if not self.record["steps"]:
            self.record["episode"] = len(history) + 1
            history.append(self.record)
        self.record["steps"] += rows.size
        self.record["return"] += float(paid.sum())
        return rows.size
