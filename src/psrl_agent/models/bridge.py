"""Between torch, in which planners and users' models work, and NumPy, in which `gp_control` does."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from gp_control.model.dynamics import Dynamics
from gp_control.model.regressors import Lags
from gp_control.mpc.problem import ControlProblem
from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions.base import Function, as_function
from gp_mdp_envs.functions.of_arrays import with_slopes
from gp_mdp_envs.mdp.process import MDP
from gp_mdp_envs.mdp.rewards import Reward, Terminal
from psrl_agent.models.draws.combined import Blendable
from psrl_agent.models.posterior import Posterior


class TorchFunction(Function, Blendable):
    """Its gradients come from differences."""

    def __init__(self, dynamics: Dynamics, lags: Lags) -> None:
        self.input_dim, self.output_dim = dynamics.input_dim, dynamics.output_dim
        self.dynamics, self._lags = dynamics, lags

    def __call__(self, x: ArrayLike) -> Array:
        """An x with no history is taken to have been at rest, and gets a result with none."""
        lags = self._lags
        if not lags.length or np.shape(x)[-1:] != lags.present.shape:
            return super().__call__(x)
        observations, actions = np.split(np.asarray(x, dtype=float), [lags.observation_dim], axis=-1)
        at_rest = np.concatenate([lags.at_rest(observations, actions), actions], -1)
        return super().__call__(at_rest)[..., : lags.observation_dim]

    def evaluate(self, x: Tensor) -> Tensor:
        return with_slopes(self.dynamics, x, self.dynamics.difference_steps)

    def towards(self, mean: "TorchFunction", share: float) -> Function:
        return TorchFunction(self.dynamics.towards(mean.dynamics, share), self._lags)


class NumPyDynamics(Dynamics):
    def __init__(self, function: Function) -> None:
        self.input_dim, self.output_dim, self.function = function.input_dim, function.output_dim, function

    def __call__(self, x: Array) -> Array:
        return self.function.evaluate(torch.from_numpy(x)).detach().numpy()

    def at(self, x: Array) -> Array:
        return self.function.at_point(x)


def to_torch(dynamics: Dynamics, lags: Lags) -> Function:
    """A function that comes back is unwrapped, so it keeps its shortcuts."""
    return dynamics.function if isinstance(dynamics, NumPyDynamics) else TorchFunction(dynamics, lags)


def to_numpy(function: Function) -> Dynamics:
    return function.dynamics if isinstance(function, TorchFunction) else NumPyDynamics(function)


@dataclass(frozen=True, eq=False, kw_only=True)
class NumPyPosterior:
    """A posterior of torch functions, ours or a user's."""

    posterior: Posterior
    methods: Collection[str]
    """Those that it has."""
    input_dim: int
    output_dim: int
    sensor_share = 0.0

    @property
    def has_mean(self) -> bool:
        return "mean_function" in self.methods

    @property
    def has_std(self) -> bool:
        return "std_function" in self.methods

    def mean(self) -> Dynamics:
        return self._converted(self.posterior.mean_function())

    def std(self) -> Dynamics:
        return self._converted(self.posterior.std_function())

    def sample(self, rng: np.random.Generator) -> Dynamics:
        return self._converted(self.posterior.draw(rng))

    def _converted(self, function: Function) -> Dynamics:
        return to_numpy(as_function(function, input_dim=self.input_dim, output_dim=self.output_dim))


@dataclass(frozen=True, eq=False)
class NumPyReward:
    reward: Reward

    def __call__(self, x: Array) -> Array:
        return self.reward.evaluate(torch.from_numpy(x)).numpy()


def are_terminal(terminal: Terminal, states: Array) -> Array:
    return terminal(torch.tensor(states)).numpy() > 0.5


def is_repeatable(reward: Reward, x: Array) -> bool:
    return reward.is_repeatable(torch.from_numpy(x))


def continuation_of(mdp: MDP) -> Callable[[Array], Array]:
    return lambda states: mdp.continuation(torch.from_numpy(states)).numpy()


def control_problem(mdp: MDP, noise_std: Array) -> ControlProblem:
    task = mdp.task
    return ControlProblem(
        state_dim=task.state_dim,
        action_dim=task.action_dim,
        control_box=mdp.control_box,
        noise_std=noise_std,
        reward=NumPyReward(mdp.reward),
        discrete=task.discrete,
        state_bounds=task.state_bounds,
        continuation=continuation_of(mdp) if task.terminal else None,
    )
