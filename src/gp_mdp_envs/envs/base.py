"""What every environment here is built on: an MDP, and the part of its task that is told."""

import functools
import hashlib
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import cloudpickle
import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from gp_mdp_envs import checks
from gp_mdp_envs.checks import Array
from gp_mdp_envs.envs.families import Family
from gp_mdp_envs.envs.specs import KeepsSpec, refuse_change_under_minari
from gp_mdp_envs.envs.telling import checked_tell, told
from gp_mdp_envs.functions.prior import KernelLike
from gp_mdp_envs.mdp.process import MDP
from gp_mdp_envs.mdp.task import LARGEST_DIM
from gp_mdp_envs.seeding import Stream, generator

if TYPE_CHECKING:
    from gp_mdp_envs.envs.pictures import Renderer

Receipt = tuple[int, Array, Any, Array]
"""Of the last step: its number from 1, the (state, action) it began with, what it paid and the state it reached.

It repeats what the environment was told and has shown, so that a player can tell if a wrapper changed either.
"""


class Identity(NamedTuple):
    """It tells MDPs of one task apart, so that an agent can refuse a second. It is only ever compared."""

    mdp_seed: int | None
    dynamics: str | None
    """A digest of the part of the dynamics that the user wrote, or of what the task does not tell."""


class TaskEnv(KeepsSpec, gym.Env[Array, Array]):
    """What the MDP and the bandit share: a task, one hidden function, checked actions and rendering."""

    metadata = {"render_modes": ["rgb_array", "human"], "render_fps": 5}  # noqa: RUF012

    mdp_seed: int | None = None
    family: Family | None = None
    """What `mdp_seed` picks from. A learner must not read it."""
    _tell: frozenset[str] | None = None

    def __init__(self, mdp: MDP, *, render_mode: str | None) -> None:
        if render_mode is not None:
            checks.one_of("render_mode", render_mode, self.metadata["render_modes"])
        self.render_mode, task = render_mode, mdp.task
        self._become(mdp)
        self.gp_mdp_receipt: Receipt | None = None
        self.action_space = gym.spaces.Box(task.action_low.astype("f"), task.action_high.astype("f"))
        self._bounds = list(zip(task.action_low.tolist(), task.action_high.tolist(), strict=True))
        self._step: int | None = None
        self.start_was_given = False
        self._trail: list[Array] = []  # the inputs played, for scoring and drawing
        self._renderer: Renderer | None = None
        self._solutions: dict[tuple[float, int], object] = {}  # kept for `solve`, by resolution and horizon

    def _first_of(self, family: Family, mdp_seed: object, tell: object) -> MDP:
        self.family, self.mdp_seed, self._tell = family, _one_seed(mdp_seed), checked_tell(tell)
        return family.mdp(self.mdp_seed)

    def _become(self, mdp: MDP) -> None:
        self._mdp, self.task = mdp, mdp.task if self._tell is None else told(mdp.task, self._tell)
        # Under names that no one else's environment has, since a subprocess cannot be asked what a name holds.
        self.gp_mdp_task = self.task

    def __getstate__(self) -> dict[str, object]:
        return {**self.__dict__, "_renderer": None}

    @property
    def gp_mdp_packed_task(self) -> bytes:
        """For a subprocess to send. Its own pickler would fail on a lambda, and end it."""
        return cloudpickle.dumps(self.task)

    @property
    def gp_mdp_identities(self) -> list[Identity]:
        """A vector may have several."""
        return [Identity(self.mdp_seed, self._digest)]

    @functools.cached_property
    def _digest(self) -> str | None:
        """Of a family, it is the same for every `mdp_seed`."""
        told_task, mdp = self.task, self._mdp
        if self.family and told_task.prior and (told_task.reward or told_task.is_bandit):
            if not callable(told_task.prior.mean):
                return None
            function = told_task.prior.mean_function(input_dim=told_task.input_dim, output_dim=told_task.output_dim)
        else:
            mdp = self.family.mdp(0) if self.family else mdp
            function = mdp.dynamics
        task, rng = mdp.task, generator(0, Stream.EXTENT)
        states = task.first_states(rng.standard_normal((16, task.state_dim)))
        actions = rng.uniform(task.action_low, task.action_high, (16, task.action_dim))
        values = function(np.hstack([states, actions])).ravel()
        if task.reward and not told_task.reward:
            line = np.outer(np.arange(-70, 71), np.ones(task.state_dim))  # as far as a hidden reward may lie
            values = np.r_[values, task.reward(line, actions[0])]
        return hashlib.sha256(" ".join(f"{value:.3e}" for value in values).encode()).hexdigest()[:8]

    def _use_mdp(self, options: Mapping[str, object]) -> None:
        if "mdp_seed" not in options or self.family is None:
            return
        if (mdp_seed := _one_seed(options["mdp_seed"])) != self.mdp_seed:
            refuse_change_under_minari()
            self._become(
                self.family.mdp(mdp_seed).with_clock(horizon=self.task.horizon, time_aware=self.task.time_aware)
            )
            self.mdp_seed, self._trail, self._solutions = mdp_seed, [], {}
            self._respecify(mdp_seed)
            self.close()  # the picture is of the last one

    @property
    def mdp(self) -> MDP:
        """The whole task and the true function, for oracles and plots. A learner must not read it."""
        return self._mdp

    def episode_inputs(self) -> Array:
        """The (state, action) rows of the present episode so far."""
        return np.reshape(self._trail[len(self._trail) - (self._step or 0) :], (-1, self.task.input_dim))

    def _clipped_action(self, action: ArrayLike) -> list[float]:
        """The action as plain floats, which are quicker than a small array. Changes nothing if it raises."""
        if self._step is None:
            raise gym.error.ResetNeeded("step() was called before reset()")
        if self._step == self.task.horizon:
            raise EpisodeOver(f"step() was called after the episode ended at step {self._step}; call reset()")
        try:
            array = np.asarray(action, dtype=np.float64)
        except (TypeError, ValueError) as error:
            raise ValueError(f"action must be an array of numbers, got {action!r}") from error
        if array.shape != self.task.action_low.shape:
            raise ValueError(f"action must have shape {self.task.action_low.shape}, got shape {array.shape}")
        values = array.tolist()
        if not all(map(math.isfinite, values)):
            raise ValueError(f"action must be finite, got NaN or infinity in {values}")
        return [
            high if x > high else low if x < low else x for x, (low, high) in zip(values, self._bounds, strict=True)
        ]

    def render(self) -> Any:
        if self.render_mode is None:
            return gym.logger.warn('render() needs gym.make(..., render_mode="rgb_array") or "human"')
        if self._renderer is None:
            from gp_mdp_envs.envs.pictures import Renderer  # Matplotlib is slow to import

            self._renderer = Renderer(self.mdp, window=self.render_mode == "human")
        return self._renderer.frame(self._points_to_draw(), seconds=1 / self.metadata["render_fps"])

    def _points_to_draw(self) -> Array:
        return np.reshape(self._trail, (-1, self.task.input_dim))

    def close(self) -> None:
        if self._renderer is not None:
            self._renderer.close()
        self._renderer = None


class EpisodeOver(gym.error.ResetNeeded, RuntimeError):
    pass


def _one_seed(mdp_seed: object) -> int:
    if np.iterable(mdp_seed) and not isinstance(mdp_seed, str):
        raise ValueError(
            "mdp_seed must be one integer here. Only the native vector of an id with states takes a seed for each "
            "copy; otherwise give SyncVectorEnv one gym.make for each seed"
        )
    return checks.integer("mdp_seed", mdp_seed, least=0)


def checked_options(options: object, *known: str) -> Mapping[str, object]:
    if not isinstance(options, Mapping | None):
        raise ValueError(f"the options of reset must be a dict, got {options!r}")
    for name in options or ():
        checks.one_of("an option of reset", name, known)
    return options or {}


def action_box(action_dim: int, action_bound: float) -> tuple[Array, Array]:
    size = checks.integer("action_dim", action_dim, most=LARGEST_DIM)
    bound = checks.positive("action_bound", action_bound)
    return np.full(size, -bound), np.full(size, bound)


def kernel_scales(kernel: KernelLike, usual: Mapping[str, ArrayLike], **given: ArrayLike | None) -> dict[str, Any]:
    """An id's usual scales complete a kernel's name. They do not apply to a GPyTorch kernel, which has its own."""
    scales = dict(usual) if isinstance(kernel, str) else {}
    return scales | {name: value for name, value in given.items() if value is not None}
