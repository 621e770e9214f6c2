"""The loop that every agent shares: draw and plan, act, update."""

import math
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from gp_mdp_envs.checks import Array
from psrl_agent.agents.copies import Copies, Outcome
from psrl_agent.agents.episode import Episode
from psrl_agent.agents.reporting import Reporter
from psrl_agent.agents.transitions import Transitions
from psrl_agent.agents.world import World


class Learner(Protocol):
    num_timesteps: int

    def start_episode(self) -> Episode: ...
    def _reset_seed(self) -> int | None: ...
    def _update(self, batch: Transitions | None, *, steps: int = 0, total_reward: float | None = None) -> None: ...


def play(agent: Learner, world: World, copies: Copies, reporter: Reporter, *, steps: float, episodes: float) -> None:
    """Play until `steps` or `episodes` are used up. Each copy of the environment has its own draws."""
    trials: dict[int, Trial] = {}
    idle = world.playable(np.tile(world.action_box[0], (copies.count, 1)), copies.count)
    try:
        while steps > 0 and episodes > 0:
            actions = idle.copy()
            for copy in np.flatnonzero(~copies.resetting).tolist():
                if copy not in trials:
                    first = world.states(copies.begin(copy, agent._reset_seed()), "the environment's observation")
                    trials[copy] = Trial(world, agent.start_episode(), first[0])  # draw and plan
                if trials[copy].episode.redraws_next:
                    agent._update(trials[copy].take_transitions())
                actions[copy] = trials[copy].episode.act(trials[copy].state)  # act
            outcomes, played = copies.step(actions.copy()), len(trials)
            agent.num_timesteps += played
            dones = np.zeros(copies.count, dtype=bool)
            for copy, trial in list(trials.items()):
                dones[copy] = trial.record(actions[copy], outcomes[copy])
                if dones[copy]:
                    batch = trials.pop(copy).take_transitions()
                    agent._update(batch, steps=trial.episode.step, total_reward=trial.total_reward)  # update
            steps, episodes = steps - played, episodes - int(dones.sum())
            if not reporter.stepped(actions, outcomes, steps=played, dones=dones):
                break
    except KeyboardInterrupt:
        trials.clear()
        raise
    finally:  # trials are expensive: keep what unfinished ones have shown, even after an error
        for trial in trials.values():
            agent._update(trial.take_transitions())


@dataclass
class Trial:
    """An episode in progress, with the transitions that the agent has not been given yet."""

    world: World
    episode: Episode
    state: Array
    total_reward: float = 0.0
    rows: list[tuple[Array, Array, Array, float, bool]] = field(default_factory=list)

    def record(self, action: Array, outcome: Outcome) -> bool:
        """Whether the episode is over."""
        task, step = self.world.task, self.episode.step
        reached = self.world.states(outcome.observation, f"the environment's observation after step {step}")[0]
        reward = float(outcome.reward)
        if not math.isfinite(reward):
            raise ValueError(f"the environment's reward must be finite, got {reward} (NaN or infinity) at step {step}")
        out_of_time = step == self.world.horizon
        # In a GP MDP, the move after step H is not part of the data.
        if not (out_of_time and task and not task.is_bandit):
            # Some environments report their time limit as termination, which says nothing of the state.
            ended = bool(outcome.terminated) and not out_of_time
            self.rows.append((self.state, self.world.actions(action)[0], reached, reward, ended))
        self.state, self.total_reward = reached, self.total_reward + reward
        return bool(outcome.terminated or outcome.truncated or out_of_time)

    def take_transitions(self) -> Transitions | None:
        rows, self.rows = self.rows, []
        return Transitions(*map(np.array, zip(*rows, strict=True))) if rows else None
