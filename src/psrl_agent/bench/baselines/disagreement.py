"""SAC with a bonus for an ensemble's disagreement about the next state.

As in MaxInfoRL (Sukhija, Coros, Krause, Abbeel and Sferrazza, 2025), the bonus is added wherever the entropy is: at the
policy's own actions, in the actor's loss and in the critics' target. So it also rewards actions that were never played.
"""

import functools
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import SAC
from stable_baselines3.common.buffers import ReplayBuffer
from torch import Tensor

from gp_mdp_envs import Task, checks
from psrl_agent.bench.baselines.pets import TUNED
from psrl_agent.models.ensemble import EnsembleModel

Sampler = Callable[[Tensor], tuple[Tensor, Tensor]]
"""From observations to the policy's actions and their log probabilities."""


class DisagreementSAC(SAC):
    """`weight` is in reward per unit of disagreement. PETS's ensemble is trained after each episode."""

    def __init__(self, *, env: gym.Env, seed: int, weight: float, ent_coef: float, **settings: Any) -> None:
        # A temperature that adapts would take the bonus for entropy.
        temperature = checks.positive("ent_coef", ent_coef)
        self._bonus_over_temperature = checks.positive("weight", weight, or_zero=True) / temperature
        super().__init__(env=env, seed=seed, ent_coef=ent_coef, **settings)
        task = getattr(env.unwrapped, "gp_mdp_task", None)
        self._states = task.state_dim if task else gym.spaces.flatdim(env.observation_space)  # so without the time
        ones = np.ones(gym.spaces.flatdim(env.action_space))  # the library scales actions to ±1
        model = EnsembleModel(seed=seed, **TUNED)
        self.ensemble = model(Task(state_dim=self._states, horizon=1, action_low=-ones, action_high=ones))
        self._episode: list[tuple[np.ndarray, np.ndarray]] = []
        sampler = functools.partial(self._less_bonus, self.actor.action_log_prob)
        self.actor.action_log_prob = sampler  # type: ignore[method-assign]

    def _less_bonus(self, sample: Sampler, observations: Tensor) -> tuple[Tensor, Tensor]:
        actions, log_probabilities = sample(observations)
        if not self.ensemble.has_prior:
            return actions, log_probabilities
        x = torch.cat([observations.flatten(1)[:, : self._states].float(), actions], 1)
        return actions, log_probabilities - self._bonus_over_temperature * self.ensemble.disagreement(x.cpu()).to(x)

    def _store_transition(self, replay_buffer: ReplayBuffer, *transition: Any) -> None:
        row = replay_buffer.pos
        super()._store_transition(replay_buffer, *transition)
        state, reached = (
            each[row].ravel()[: self._states] for each in (replay_buffer.observations, replay_buffer.next_observations)
        )
        self._episode.append((np.r_[state, replay_buffer.actions[row].ravel()], reached))
        if replay_buffer.dones[row].any():
            inputs, targets = map(np.array, zip(*self._episode, strict=True))
            self.ensemble, self._episode = self.ensemble.conditioned(inputs, targets), []
