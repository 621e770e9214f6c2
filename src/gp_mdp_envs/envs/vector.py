"""Many episodes of one MDP at once."""

from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from gp_mdp_envs import checks
from gp_mdp_envs.checks import Array
from gp_mdp_envs.envs.base import Receipt, checked_options
from gp_mdp_envs.envs.gpmdp import GPMDPEnv, require_bounded, state_overflow
from gp_mdp_envs.functions.prior import float32_suffices
from gp_mdp_envs.mdp.rollout import start_states

MOST_COPIES = 2**20


class GPMDPVectorEnv(VectorEnv):
    """`num_envs` copies with one f and independent noise. It takes the arguments of `GPMDPEnv`.

    All copies end together, and the step after that resets them, as Gymnasium's own vector environments do.
    """

    single_class: type[GPMDPEnv] = GPMDPEnv
    metadata = {  # noqa: RUF012
        "autoreset_mode": AutoresetMode.NEXT_STEP,
        "render_modes": [],
    }

    def __init__(
        self,
        num_envs: int = 1,
        *,
        max_episode_steps: int | None = None,
        render_mode: str | None = None,
        disable_env_checker: bool | None = None,
        **arguments: Any,
    ) -> None:
        if render_mode is not None:
            raise ValueError(f'render_mode={render_mode!r} needs make_vec(..., vectorization_mode="sync")')
        self.num_envs = checks.integer("num_envs", num_envs, most=MOST_COPIES)
        single = self.single_class(**arguments)
        self.task, self.mdp, self.dynamics = single.task, single.mdp, single.dynamics
        self.gp_mdp_task, self.mdp_seed = single.task, single.mdp_seed
        self._max_episode_steps = self.task.horizon
        if max_episode_steps not in (None, -1):  # as for gym.make
            self._max_episode_steps = checks.integer("max_episode_steps", max_episode_steps)
        self.single_observation_space, self.single_action_space = single.observation_space, single.action_space
        self.observation_space = batch_space(single.observation_space, num_envs)
        self.action_space = batch_space(single.action_space, num_envs)
        self._states = np.zeros((num_envs, self.task.state_dim))
        self._step: int | None = None
        self._solutions: dict[Any, Any] = {}
        self.gp_mdp_receipt: Receipt | None = None
        """With a row for each copy."""

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Array, dict[str, Any]]:
        if not np.all(checked_options(options, "reset_mask").get("reset_mask", True)):
            raise ValueError('the copies share one clock; a reset_mask needs vectorization_mode="sync"')
        if isinstance(seed, list | tuple):
            seed = int(np.random.SeedSequence(seed).generate_state(1, np.uint64)[0])
        super().reset(seed=seed)
        self._states, self._step = start_states(self.mdp, self.num_envs, self.np_random), 0
        return self._observations(0), {}

    def step(self, actions: Any) -> tuple[Array, Array, Array, Array, dict[str, Any]]:
        if self._step is None:
            raise gym.error.ResetNeeded("step() was called before reset()")
        task, never = self.task, np.zeros(self.num_envs, dtype=bool)
        if self._step == min(task.horizon, self._max_episode_steps):
            return self.reset()[0], np.zeros(self.num_envs), never, never.copy(), {}
        actions = checks.vectors("actions", actions, task.action_dim).clip(task.action_low, task.action_high)
        if actions.shape != self.action_space.shape:
            raise ValueError(f"actions must have shape {self.action_space.shape}, got shape {actions.shape}")
        x = torch.from_numpy(np.concatenate([self._states, actions], axis=1))
        rewards = self.mdp.reward.evaluate(x).numpy()
        require_bounded(rewards, task)
        means = self.mdp.dynamics.evaluate(x.float() if float32_suffices(task.known_prior, task.noise_std, x) else x)
        states = task.arrive(means.numpy(), self.np_random.standard_normal(self._states.shape))
        if not np.isfinite(states).all():
            raise state_overflow()
        self._states, self._step = states, self._step + 1
        self.gp_mdp_receipt = self._step, x.numpy(), rewards.copy(), states
        terminated = never | (self._step == task.horizon)
        truncated = ~terminated & (self._step == self._max_episode_steps)
        return self._observations(self._step), rewards, terminated, truncated, {}

    def _observations(self, step: int) -> Array:
        time_left = np.full((self.num_envs, int(self.task.time_aware)), 1 - step / self.task.horizon)
        return np.concatenate([self._states, time_left], axis=1)
