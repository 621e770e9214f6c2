"""All that an agent has concluded from its data, as a value that never changes."""

import copy
import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gp_mdp_envs.functions import Function
from gp_mdp_envs.prior import Prior
from gp_mdp_envs.rewards import Reward, one_number_per_row
from gp_mdp_envs.task import Planner, Task
from psrl_agent.agents.settings import Settings
from psrl_agent.agents.transitions import Transitions
from psrl_agent.model.exact import ExactPosterior
from psrl_agent.model.gp import GP
from psrl_agent.model.posterior import Posterior
from psrl_agent.model.sparse import AutoPosterior, SparsePosterior
from psrl_agent.planning.choice import choose_planner


class Belief(ABC):
    posterior: Posterior
    batches_seen = 0

    @property
    def can_plan(self) -> bool:
        return True

    def advanced(self, batches: Sequence[Transitions]) -> "Belief":
        """This belief after the first of `batches` that it has not seen."""
        new = copy.copy(self)
        new.batches_seen += 1
        new._absorb(batches[: new.batches_seen])
        return new

    def taking_over(self, other: "Belief") -> "Belief":
        """This new belief, for a new copy of the same environment, with what `other` has concluded."""
        self.posterior, self.batches_seen = other.posterior, other.batches_seen
        return self

    @abstractmethod
    def _absorb(self, batches: Sequence[Transitions]) -> None:
        """Take in the last of `batches`."""

    @abstractmethod
    def task(self, believe: Callable[[Posterior], Function]) -> Task:
        """The task to plan on. If the reward is learned, `believe` picks it from its posterior."""

    @abstractmethod
    def planner(self, task: Task) -> Planner: ...


class KnownTask(Belief):
    """The environment states its prior, noise and reward, so only f is unknown."""

    def __init__(self, task: Task, settings: Settings) -> None:
        prior = settings.prior_instead_of(task.prior).frozen(task.input_dim)
        self._task = dataclasses.replace(
            task,
            prior=prior,
            noise_std=prior.noise_std or task.noise_std,
            reward=given_reward(settings, task.state_dim, task.action_dim) or task.reward,
            terminal=given_terminal(settings),
        )
        self._planner = choose_planner(settings.planner, self._task, device=settings.device)
        self.posterior = empty_posterior(
            prior, settings, noise_std=self._task.noise_std, input_dim=task.input_dim, output_dim=task.state_dim or 1
        )

    def _absorb(self, batches: Sequence[Transitions]) -> None:
        batch = batches[-1]
        if self._task.is_bandit and np.isnan(batch.rewards).any():
            raise ValueError("rewards must be given: they are all that a bandit learns from")
        targets = batch.rewards[:, None] if self._task.is_bandit else batch.next_states
        self.posterior = self.posterior.conditioned(batch.inputs, targets)

    def task(self, believe: Callable[[Posterior], Function]) -> Task:
        if self._task.reward is None and not self._task.is_bandit:
            raise ValueError("the saved agent's task had its own reward: pass reward= to load, or call setup(env)")
        return self._task

    def planner(self, task: Task) -> Planner:
        return self._planner


def empty_posterior(prior: Prior, settings: Settings, **gp_settings: Any) -> Posterior:
    gp = GP(prior, device=settings.device, **gp_settings)
    if settings.sampler == "botorch":
        from psrl_agent.model.botorch_paths import BoTorchPosterior  # BoTorch is slow to import

        return BoTorchPosterior(gp)
    return {"auto": AutoPosterior, "exact": ExactPosterior, "sparse": SparsePosterior}[settings.posterior](gp)


def given_reward(settings: Settings, state_dim: int, action_dim: int) -> Reward | None:
    return None if settings.reward is None else Reward(settings.reward, state_dim=state_dim, action_dim=action_dim)


def given_terminal(settings: Settings) -> "Terminal | None":
    return None if settings.terminal is None else Terminal(settings.terminal)


@dataclasses.dataclass(frozen=True)
class Terminal:
    """A NumPy `terminal(states)`, checked and made fit for planners."""

    function: Callable[..., Any]

    def __call__(self, states: Tensor) -> Tensor:
        rows = states.cpu().numpy().astype(np.float64)
        return torch.from_numpy(one_number_per_row("terminal", self.function(rows), rows)).to(states).clamp_(0, 1)
