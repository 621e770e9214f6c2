"""Many episodes at once, of one MDP or of one each."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.utils import seeding
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike

from gp_mdp_envs import checks
from gp_mdp_envs.checks import Array
from gp_mdp_envs.envs.base import Identity, Receipt, checked_options
from gp_mdp_envs.envs.families import Batch, rewards_of
from gp_mdp_envs.envs.gpmdp import FamilyEnv, GPMDPEnv
from gp_mdp_envs.envs.mdp_env import checked_start, not_finite, require_bounded
from gp_mdp_envs.envs.specs import KeepsSpec
from gp_mdp_envs.envs.telling import told
from gp_mdp_envs.functions.prior import float32_suffices
from gp_mdp_envs.mdp.process import MDP
from gp_mdp_envs.mdp.task import Task

if TYPE_CHECKING:
    from gp_mdp_envs.envs.pictures import Renderer

MOST_COPIES, MOST_RENDERED = 2**20, 64

STEPS_AT_ONCE = 16  # so that the loop over generators is a small part of a step


class GPMDPVectorEnv(KeepsSpec, VectorEnv):
    """`num_envs` copies with independent noise. It takes `GPMDPEnv`'s arguments, and `mdp_seed` may be one per copy.

    All copies end together, and the step after that resets them, as Gymnasium's own vector environments do.
    """

    single_class: type[FamilyEnv] = GPMDPEnv
    metadata = {  # noqa: RUF012
        "autoreset_mode": AutoresetMode.NEXT_STEP,
        "render_modes": ["rgb_array"],
        "render_fps": GPMDPEnv.metadata["render_fps"],
    }

    def __init__(
        self,
        num_envs: int = 1,
        *,
        mdp_seed: int | Sequence[int] = 0,
        max_episode_steps: int | None = None,
        render_mode: str | None = None,
        disable_env_checker: bool | None = None,
        **arguments: Any,
    ) -> None:
        if render_mode not in (None, "rgb_array"):
            raise ValueError(f'render_mode={render_mode!r} needs make_vec(..., vectorization_mode="sync")')
        self.num_envs = checks.integer("num_envs", num_envs, most=MOST_RENDERED if render_mode else MOST_COPIES)
        self.render_mode = render_mode
        self._renderers: dict[int, Renderer] = {}  # by mdp_seed
        self._solutions: dict[tuple[float, int], object] = {}  # kept for `solve`, by resolution and horizon
        self._trail: list[Array] = []  # the episode's earlier states, if they are to be drawn
        single = self.single_class(**arguments)
        self._family, self._tell = single.family, single._tell or frozenset()
        self._success_reward, self._digest = single.success_reward, single.gp_mdp_identities[0].dynamics
        self._best_rewards, self.start_was_given = np.zeros(num_envs), False
        self.mdp_seeds: list[int] = []
        self._use_mdps(mdp_seed)
        self._max_episode_steps = self.task.horizon
        self._has_time_limit = max_episode_steps not in (None, -1)  # as for gym.make
        if self._has_time_limit:
            self._max_episode_steps = checks.integer("max_episode_steps", max_episode_steps)
        self.single_observation_space, self.single_action_space = single.observation_space, single.action_space
        self.observation_space = batch_space(single.observation_space, num_envs)
        self.action_space = batch_space(single.action_space, num_envs)
        self._states = np.zeros((num_envs, self.task.state_dim))
        self._step: int | None = None
        self._own_noise: NoiseOfCopies | None = None
        self.gp_mdp_receipt: Receipt | None = None
        """With a row for each copy."""

    @property
    def mdp(self) -> MDP:
        """The task and the true function, for oracles and plots. A learner must not read it."""
        if isinstance(self._mdps, Batch):
            raise ValueError(
                "the copies of this vector are different MDPs; solve gym.make(id, mdp_seed=...) for one, or use "
                "VectorRecordRegret(envs).solutions"
            )
        return self._mdps

    def mdp_of(self, mdp_seed: int) -> MDP:
        return self._family.mdp(mdp_seed)

    def task_of(self, copy: int) -> Task:
        """What that copy tells. `task` has only what all of them share."""
        seed = self.mdp_seeds[checks.integer("copy", copy, least=0, most=self.num_envs - 1)]
        return told(self.mdp_of(seed).task, self._tell) if isinstance(self._mdps, Batch) else self.task

    @property
    def gp_mdp_identities(self) -> list[Identity]:
        return [Identity(seed, self._digest) for seed in dict.fromkeys(self.mdp_seeds)]

    def dynamics(self, states: ArrayLike, actions: ArrayLike) -> Array:
        """The true mean next states. Where the copies are different MDPs, there is a row for each."""
        x = self.task.inputs_of(states, actions)
        if isinstance(self._mdps, MDP):
            return self._mdps.dynamics(x)
        if x.shape[:-1] not in ((), (1,), (self.num_envs,)):
            raise ValueError(f"states and actions must have a row for each of {self.num_envs} copies, got {x.shape}")
        return self._mdps.means(np.broadcast_to(x, (self.num_envs, x.shape[-1])), np.float64)

    def _use_mdps(self, given: Any) -> None:
        """Changes nothing if it raises."""
        is_list = np.iterable(given) and not isinstance(given, str)
        if is_list and len(given) != self.num_envs:
            raise ValueError(
                f"mdp_seed must be one seed, or one for each of the {self.num_envs} copies; got {len(given)}"
            )
        seeds = [checks.integer("mdp_seed", seed, least=0) for seed in (given if is_list else [given])]
        if (seeds := seeds * (self.num_envs // len(seeds))) != self.mdp_seeds:
            self._mdps = self._family.batch(seeds) if len(set(seeds)) > 1 else self.mdp_of(seeds[0])
            self._whole_task = self._mdps.task if isinstance(self._mdps, MDP) else self._family.task
            self.task = self.gp_mdp_task = told(self._whole_task, self._tell)
            self.mdp_seeds, self._solutions, self._renderers = seeds, {}, {}
            self._respecify(seeds if is_list else seeds[0])

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: Mapping[str, object] | None = None
    ) -> tuple[Array, dict[str, Array]]:
        """The option `mdp_seed` changes the MDPs from now on, and `state` is where these episodes start.

        One `seed` starts one stream for all copies. A list seeds each as its own `reset` would, and None skips one.
        """
        options = checked_options(options, "mdp_seed", "state", "reset_mask")
        if not np.asarray(options.get("reset_mask", True)).all():
            raise ValueError('the copies share one clock; a reset_mask needs vectorization_mode="sync"')
        seeds = self._checked_seeds(seed) if np.iterable(seed) else None
        seed = None if seed is None or seeds else checks.integer("seed", seed, least=0)
        start = checked_start(options["state"], self.task, self.num_envs) if "state" in options else None
        if "mdp_seed" in options:
            self._use_mdps(options["mdp_seed"])
        super().reset(seed=seed)
        if seeds:
            self._own_noise = self._own_noise or NoiseOfCopies(self.np_random.spawn(self.num_envs), self.task.state_dim)
            self._own_noise.seed(seeds)
        elif seed is not None:
            self._own_noise = None
        self._step, self.start_was_given, self._best_rewards = 0, start is not None, np.full(self.num_envs, -np.inf)
        self._states = (
            self._whole_task.first_states(self._normals()) if start is None else np.full(self._states.shape, start)
        )
        self._trail = []
        return self._observations(0), self._info()

    def _checked_seeds(self, given: Iterable[object]) -> list[int | None]:
        seeds = [None if each is None else checks.integer("seed", each, least=0) for each in given]
        if len(seeds) != self.num_envs:
            raise ValueError(f"seed must be one seed, or one for each of the {self.num_envs} copies; got {len(seeds)}")
        return seeds

    def _normals(self) -> Array:
        return self._own_noise.next() if self._own_noise else self.np_random.standard_normal(self._states.shape)

    def step(self, actions: ArrayLike) -> tuple[Array, Array, Array, Array, dict[str, Array]]:
        if self._step is None:
            raise gym.error.ResetNeeded("step() was called before reset()")
        task, never = self._whole_task, np.zeros(self.num_envs, dtype=bool)
        if self._step == min(task.horizon, self._max_episode_steps):
            observations, info = self.reset()
            return observations, np.zeros(self.num_envs), never, never.copy(), info
        actions = checks.vectors("actions", actions, task.action_dim).clip(task.action_low, task.action_high)
        if actions.shape != self.action_space.shape:
            raise ValueError(f"actions must have shape {self.action_space.shape}, got shape {actions.shape}")
        x = torch.from_numpy(np.concatenate([self._states, actions], axis=1))
        rewards = self._mdps.rewards(x.numpy()) if isinstance(self._mdps, Batch) else rewards_of(task, x.numpy())
        require_bounded(rewards, task)
        is_float32 = task.prior is not None and float32_suffices(task.prior, task.noise_std, x)
        if isinstance(self._mdps, Batch):
            means = self._mdps.means(x.numpy(), np.float32 if is_float32 else np.float64)
        else:
            means = self._mdps.dynamics.evaluate(x.float() if is_float32 else x).numpy()
        states = task.arrive(means, self._normals())
        if not np.isfinite(states).all():
            first = np.isfinite(states).all(1).argmin()
            raise not_finite(states[first], x.numpy()[first])
        if self.render_mode:
            self._trail.append(self._states)
        self._states, self._step = states, self._step + 1
        self.gp_mdp_receipt = self._step, x.numpy(), rewards.copy(), states
        terminated = never | (self._step == task.horizon)
        truncated = never | (self._has_time_limit and self._step == self._max_episode_steps)
        self._best_rewards = np.maximum(self._best_rewards, rewards)
        return self._observations(self._step), rewards, terminated, truncated, self._info()

    def render(self) -> Any:
        """A frame for each copy."""
        if self.render_mode is None:
            return gym.logger.warn('render() needs gym.make_vec(..., render_mode="rgb_array")')
        from gp_mdp_envs.envs.pictures import Renderer  # Matplotlib is slow to import

        for seed in set(self.mdp_seeds) - self._renderers.keys():
            self._renderers[seed] = Renderer(self.mdp_of(seed), window=False)
        trails = np.stack([*self._trail, self._states], axis=1)
        return tuple(
            self._renderers[seed].frame(trail, seconds=0) for seed, trail in zip(self.mdp_seeds, trails, strict=True)
        )

    def __getstate__(self) -> dict[str, object]:
        return {**self.__dict__, "_renderers": {}}

    def _info(self) -> dict[str, Array]:
        if self._success_reward is None:
            return {}
        return {"is_success": self._best_rewards >= self._success_reward, "_is_success": np.ones(self.num_envs, bool)}

    def _observations(self, step: int) -> Array:
        time_left = np.full((self.num_envs, int(self.task.time_aware)), 1 - step / self.task.horizon)
        return np.concatenate([self._states, time_left], axis=1)


class NoiseOfCopies:
    """Each copy gets the standard normal numbers that a single environment with its seed would draw."""

    def __init__(self, generators: list[np.random.Generator], state_dim: int) -> None:
        self._generators = generators
        self._ahead = np.zeros((len(generators), 0, state_dim))

    def seed(self, seeds: Sequence[int | None]) -> None:
        for copy, seed in enumerate(seeds):
            if seed is not None:
                self._generators[copy] = seeding.np_random(seed)[0]
                self._ahead[copy] = self._generators[copy].standard_normal(self._ahead.shape[1:])

    def next(self) -> Array:
        """[copies, state_dim]."""
        if not self._ahead.shape[1]:
            shape = STEPS_AT_ONCE, self._ahead.shape[2]
            self._ahead = np.array([each.standard_normal(shape) for each in self._generators])
        normals, self._ahead = self._ahead[:, 0], self._ahead[:, 1:]
        return normals
