"""The public face of every agent."""

import math
import os
import warnings
from abc import abstractmethod
from typing import Any, Self

import gymnasium as gym
import numpy as np

from gp_mdp_envs import checks
from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions import Function
from gp_mdp_envs.seeding import Stream, derived_seed, generator
from gp_mdp_envs.task import MDP, Policy
from psrl_agent.agents import loop, prediction
from psrl_agent.agents.belief import Belief, KnownTask
from psrl_agent.agents.copies import copies_of
from psrl_agent.agents.episode import Episode
from psrl_agent.agents.reporting import Reporter
from psrl_agent.agents.sb3_model import SB3Model
from psrl_agent.agents.settings import Settings
from psrl_agent.agents.transitions import Transitions, joined, logged
from psrl_agent.agents.world import World, check_spaces, read_world
from psrl_agent.model.posterior import Posterior
from psrl_agent.planning.open_loop import best_arm, random_play

DEFAULT_EPISODES = 50


class Agent(SB3Model):
    """Every random number depends only on the seed and the episode."""

    _bandits_only = False

    def __init__(self, *misplaced: Any, **settings: Any) -> None:
        """All arguments are optional keywords. The environment goes to `learn` or `setup`.

        seed: decides the agent's draws and the seed of every reset.
        prior: a `Prior` to use instead of the task's, or a dict of changes to it.
        reward, terminal: batched functions `reward(states, actions)` and `terminal(states)`; otherwise learned.
        horizon: steps per episode, where the environment states none.
        redraw_every: steps after which to draw and plan again within an episode.
        planner: "auto", "grid", "mpc", or an object with `plan(mdp, rng)`.
        posterior: "auto", "exact" or "sparse".
        sampler: "auto" or "botorch".
        device: "cpu" or "cuda".
        tensorboard_log: a folder.
        """
        if misplaced or "env" in settings:
            name = type(self).__name__
            raise TypeError(f"{name} takes keyword arguments only, and no env; write {name}(seed=0).learn(env)")
        for name in settings:
            if name not in Settings.__dataclass_fields__:
                known = ", ".join(Settings.__dataclass_fields__)
                raise TypeError(f"{type(self).__name__} got an unexpected argument {name!r}; it takes {known}")
        self.settings = Settings(**settings)
        self.history: list[dict[str, Any]] = []
        self.num_timesteps = 0
        self._own_settings: dict[str, Any] = {}
        self._entropy: Any = np.random.SeedSequence(self.settings.seed).entropy
        self._episodes_started = 0
        self._counts_at_last_finish = 0, 0
        # The data are what is kept safe. The belief follows from them, so an interrupted update loses nothing.
        self._batches: list[Transitions] = []
        self._early_data: list[tuple[Any, ...]] = []
        self._world: World | None = None
        self._belief: Belief | None = None
        self._predictors: dict[bool, tuple[Belief, Policy]] = {}

    def __repr__(self) -> str:
        transitions = sum(batch.size for batch in self._batches)
        return f"<{type(self).__name__} with seed {self.settings.seed} and {transitions:,} transitions>"

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_env": None, "_logger": None, "_predictors": {}}

    @abstractmethod
    def _believe(self, posterior: Posterior, rng: np.random.Generator, episode: int) -> Function:
        """The function to treat as true for one episode."""

    def _believe_dynamics(self, posterior: Posterior, rng: np.random.Generator, episode: int) -> Function:
        return self._believe(posterior, rng, episode)

    def _plan(self, rng: np.random.Generator, episode: int, *, on_mean: bool = False) -> Policy:
        world, belief = self._ready()
        if not belief.can_plan:
            if self._batches and self.settings.reward is None and np.isnan(joined(self._batches).rewards).all():
                warnings.warn(
                    "the agent knows nothing of the reward, so it acts at random; give it reward=, or give observe "
                    "the rewards",
                    stacklevel=2,
                )
            return random_play(*world.action_box, steps=world.horizon, rng=rng)

        def believe(posterior: Posterior) -> Function:
            return posterior.mean_function() if on_mean else self._believe(posterior, rng, episode)

        task = belief.task(believe)
        if task.is_bandit:
            return best_arm(believe(belief.posterior), task.action_low, task.action_high)
        dynamics = believe(belief.posterior) if on_mean else self._believe_dynamics(belief.posterior, rng, episode)
        return belief.planner(task).plan(MDP(task, dynamics), rng)

    def learn(
        self,
        env: Any,
        total_timesteps: int | None = None,
        *,
        episodes: int | None = None,
        callback: Any = None,
        progress_bar: bool | None = None,
    ) -> Self:
        """Play `total_timesteps` more steps or `episodes` more episodes; 50 episodes if neither is given.

        The progress bar shows on a terminal, unless `progress_bar` says otherwise.
        """
        if total_timesteps is not None and episodes is not None:
            raise ValueError(f"give total_timesteps or episodes, not both; got {total_timesteps} and {episodes}")
        by_steps = total_timesteps is not None
        if isinstance(total_timesteps, float) and total_timesteps.is_integer():
            total_timesteps = int(total_timesteps)  # 1e4 is a common way to write it
        wanted = total_timesteps if by_steps else DEFAULT_EPISODES if episodes is None else episodes
        total = checks.integer("total_timesteps" if by_steps else "episodes", wanted, least=0)
        world, _ = self.setup(env)._ready()
        self._env, self._counts_at_last_finish = env, (self._episodes_started, self.num_timesteps)
        unit, most_steps = ("step", total) if by_steps else ("episode", total * world.horizon)
        budget = {"steps": math.inf, "episodes": math.inf} | {f"{unit}s": total}
        try:
            with Reporter(
                self, callback, progress_bar=progress_bar, total=total, unit=unit, most_steps=most_steps
            ) as r:
                loop.play(self, world, copies_of(env), r, **budget)
        except KeyboardInterrupt:  # the interrupted episode will be played again
            self._episodes_started, self.num_timesteps = self._counts_at_last_finish
            raise
        return self

    def setup(self, env: Any = None, *, observation_space: Any = None, action_space: Any = None) -> Self:
        """Read the spaces, horizon and task without playing. With no environment, give the two spaces."""
        if env is not None:
            world = read_world(env, horizon=self.settings.horizon)
        else:
            check_spaces(observation_space, action_space)
            if self.settings.horizon is None:
                raise ValueError("with no environment to read it from, pass horizon= to the agent")
            world = World(observation_space, action_space, self.settings.horizon)
        if self._bandits_only and not (world.task and world.task.is_bandit):
            raise ValueError(
                f"{type(self).__name__} is for bandits such as GPBandit-v0; on an MDP use GPPSRL or GPUCRL"
            )
        if world == self._world:  # so the planner's grid is kept from one `learn` to the next
            return self
        if self._world is not None and self._batches:
            self._world.require_same(world)
        early = [_checked_batch(world, *data) for data in self._early_data]
        belief = self._first_belief(world)
        if self._belief is not None and self._batches:
            belief = belief.taking_over(self._belief)
        self._world, self._belief, self._early_data = world, belief, []
        self._batches += early
        return self

    def start_episode(self) -> Episode:
        """Draw and plan. The result's `act(observation)` gives one action per step."""
        index = self._episodes_started

        def plan(step: int) -> Policy:
            return self._plan(generator(self._entropy, Stream.AGENT, index, step), index + 1)

        episode = Episode(self._ready()[0], plan, redraw_every=self.settings.redraw_every)
        self._episodes_started += 1
        return episode

    def observe(
        self, states: Any, actions: Any, next_states: Any, rewards: Any = None, *, terminated: Any = None
    ) -> Self:
        """Add logged transitions, one or a batch. If they are refused, the agent is left as it was."""
        data = states, actions, next_states, rewards, terminated
        if self._world is None:
            seen, played = (gym.spaces.Box(-np.inf, np.inf, np.shape(part)[-1:]) for part in (states, actions))
            _checked_batch(World(seen, played, horizon=1), *data)
            self._early_data.append(tuple(None if part is None else np.array(part) for part in data))
        elif (batch := _checked_batch(self._world, *data)).size:
            belief = self._ready()[1].advanced([*self._batches, batch])
            self._batches.append(batch)
            self._belief = belief
        return self

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = False
    ) -> tuple[Array, tuple[Array, ...]]:
        """`(action, state)`, as in Stable-Baselines3. The step travels in `state`; without it, it is step 0.

        `deterministic=True` plans on the posterior mean. Otherwise the agent plans as it would in an episode,
        on one draw that lasts until it has new data. Learning is not affected either way.
        """
        world, belief = self._ready()
        deterministic = bool(deterministic)
        if self._predictors.get(deterministic, (None,))[0] is not belief:
            rng = generator(0 if deterministic else self._entropy, Stream.PREDICT, belief.batches_seen)
            self._predictors[deterministic] = belief, self._plan(rng, len(self.history) + 1, on_mean=deterministic)
        return prediction.predict(world, self._predictors[deterministic][1], observation, state, episode_start)

    @property
    def posterior(self) -> Posterior:
        return self._ready()[1].posterior

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the agent to exactly this path, atomically and without pickle."""
        from psrl_agent.agents.saving import save

        save(self, path)

    @classmethod
    def load(cls, path: str | os.PathLike[str], **settings: Any) -> Self:
        """Read a saved agent. Pass again any functions or objects of your own that it was given."""
        from psrl_agent.agents.saving import load

        return load(cls, path, settings)

    # What the loop needs.

    def _reset_seed(self) -> int | None:
        return (
            None if self.settings.seed is None else derived_seed(self._entropy, Stream.RESETS, self._episodes_started)
        )

    def _update(self, batch: Transitions | None, *, steps: int = 0, total_reward: float | None = None) -> None:
        if batch is not None:
            self._batches.append(batch)
        if total_reward is not None:
            self.history.append({"episode": len(self.history) + 1, "steps": steps, "return": total_reward})
            self._counts_at_last_finish = self._episodes_started, self.num_timesteps
        self._ready()

    def _first_belief(self, world: World) -> Belief:
        if world.task:
            return KnownTask(world.task, self.settings)
        from psrl_agent.agents.learned_task import LearnedTask  # BoTorch is slow to import

        return LearnedTask(world, self.settings)

    def _ready(self) -> tuple[World, Belief]:
        if self._world is None or self._belief is None:
            raise RuntimeError("the agent has not seen an environment yet; call learn(env) or setup(env) first")
        while self._belief.batches_seen < len(self._batches):
            self._belief = self._belief.advanced(self._batches)
        return self._world, self._belief


def _checked_batch(world: World, states: Any, actions: Any, next_states: Any, *optional: Any) -> Transitions:
    rows = world.actions(actions)
    if world.state_dim == 0:  # a bandit's states may be anything, None included
        return logged(rows[:, :0], rows, rows[:, :0], *optional)
    batch = logged(world.states(states, "states"), rows, world.states(next_states, "next_states"), *optional)
    world.warn_of_other_units(batch)
    return batch
