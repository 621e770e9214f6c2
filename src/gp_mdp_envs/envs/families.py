"""What an `mdp_seed` picks. A family gives one MDP, or steps a different one for each row of a batch."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from scipy import special

from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions.base import Affine, Function
from gp_mdp_envs.functions.batches import DrawBatch
from gp_mdp_envs.functions.factors import Factor, Factored, Rotated
from gp_mdp_envs.functions.prior import Prior
from gp_mdp_envs.functions.spectral import uniform
from gp_mdp_envs.mdp.bumps import Projected
from gp_mdp_envs.mdp.process import MDP, Embedded
from gp_mdp_envs.mdp.task import Task
from gp_mdp_envs.seeding import Stream, generator


class Batch(NamedTuple):
    """Both take x [seeds, inputs]. They can be pickled."""

    means: Callable[[Array, type], Array]
    """Of the next states, worked out in that dtype."""
    rewards: Callable[[Array], Array]


class Family(ABC):
    task: Task
    """What all its MDPs share. A prior or a reward that differs between them is None."""

    @abstractmethod
    def mdp(self, seed: int) -> MDP: ...

    @abstractmethod
    def batch(self, seeds: Sequence[int]) -> Batch: ...


@dataclass(frozen=True, eq=False)
class Drawn(Family):
    """The dynamics are a draw from the task's prior."""

    task: Task

    def dynamics(self, seed: int) -> Function:
        task = self.task
        return task.known_prior.draw(
            generator(seed, Stream.DYNAMICS), input_dim=task.input_dim, output_dim=task.output_dim
        )

    def mdp(self, seed: int) -> MDP:
        return MDP(self.task, self.dynamics(seed))

    def batch(self, seeds: Sequence[int]) -> Batch:
        return Batch(DrawBatch(self.task.known_prior, self.dynamics, seeds), self.rewards(seeds))

    def rewards(self, seeds: Sequence[int]) -> Callable[[Array], Array]:
        return functools.partial(rewards_of, self.task)


def rewards_of(task: Task, x: Array) -> Array:
    return np.asarray(task.reward.evaluate(torch.from_numpy(x)).numpy())


class Mixed(Family):
    """Another family's MDPs, each seen through a uniformly random rotation of its states."""

    def __init__(self, latent: Family) -> None:
        self._latent, self.task = latent, replace(latent.task, prior=None, reward=None)

    def mdp(self, seed: int) -> MDP:
        latent, rotation = self._latent.mdp(seed), self._rotation(seed)
        task = replace(self.task, reward=Projected(latent.reward.function, rotation))  # type: ignore[arg-type]
        return Embedded(task, Rotated(latent.dynamics, rotation), latent=latent, projection=rotation)

    def batch(self, seeds: Sequence[int]) -> Batch:
        batch = _MixedBatch(self._latent.batch(seeds), np.array([self._rotation(seed) for seed in seeds]))
        return Batch(batch.means, batch.rewards)

    def _rotation(self, seed: int) -> Array:
        size = self.task.state_dim
        q, r = np.linalg.qr(special.ndtri(uniform(generator(seed, Stream.ROTATION), (size, size))))
        q = q * np.sign(r.diagonal())
        q[:, 0] *= np.sign(np.linalg.det(q))
        return np.asarray(q)


@dataclass(frozen=True, eq=False)
class _MixedBatch:
    latent: Batch
    rotations: Array

    def means(self, x: Array, dtype: type) -> Array:
        return np.asarray(np.einsum("nij,nj->ni", self.rotations, self.latent.means(self._latent_of(x), dtype)))

    def rewards(self, x: Array) -> Array:
        return self.latent.rewards(self._latent_of(x))

    def _latent_of(self, x: Array) -> Array:
        states, actions = np.split(x, [self.rotations.shape[1]], axis=1)
        return np.hstack([np.einsum("ni,nij->nj", states, self.rotations), actions])


class WithNuisance(Family):
    """Another family's MDPs, with further states at random places. They are outputs of the same kernel and inputs as
    the others, or of an RBF kernel where there is no prior, and they are inputs of nothing.
    """

    def __init__(self, latent: Family, count: int) -> None:
        task = latent.task
        self._latent, self._count, self._prior = latent, count, task.prior or Prior()
        if np.ndim(task.start_mean) or np.ndim(task.start_std):
            raise ValueError("with nuisance, start_mean and start_std are one number each, or they would give it away")
        self.task = replace(task, state_dim=task.state_dim + count, prior=None, reward=None, reward_prior=None)
        # With the nuisance last, as it is before it is put in its places.
        last = replace(self._prior, nuisance=tuple(range(task.state_dim, self.task.state_dim)))
        factors = last.factors(input_dim=self.task.input_dim, output_dim=self.task.state_dim)
        self._factors = factors[last.blocks :]

    def mdp(self, seed: int) -> MDP:
        latent, order = self._latent.mdp(seed), self._order(seed)
        task, size = latent.task, self.task.state_dim
        kept, nuisance = order[: task.state_dim], order[task.state_dim : size]
        of_latent = np.r_[kept, order[size:]]
        factors = [Factor(latent.dynamics, tuple(of_latent.tolist()), tuple(kept.tolist()))]
        for number, (_, inputs, outputs) in enumerate(self._factors):
            inputs, outputs = (tuple(order[[*each]].tolist()) for each in (inputs, outputs))
            factors.append(Factor(self._function(number, seed), inputs, outputs))

        projection, reward_prior = np.eye(size)[:, kept], task.reward_prior
        if reward_prior:
            lengthscales = np.full(len(order), np.inf)
            lengthscales[of_latent] = reward_prior.lengthscale
            reward_prior = replace(reward_prior, lengthscale=lengthscales)
        whole = replace(
            self.task,
            prior=task.prior and replace(task.prior, nuisance=tuple(nuisance.tolist())),
            reward=Projected(task.reward.function, projection),
            reward_prior=reward_prior,
        )
        dynamics = Factored(factors, Affine(np.zeros((len(order), size))))
        return Embedded(whole, dynamics, latent=latent, projection=projection)

    def batch(self, seeds: Sequence[int]) -> Batch:
        factors = [
            (DrawBatch(prior, functools.partial(self._function, number), seeds), inputs, outputs)
            for number, (prior, inputs, outputs) in enumerate(self._factors)
        ]
        orders = np.array([self._order(seed) for seed in seeds])
        batch = _NuisanceBatch(self._latent.batch(seeds), factors, orders, self._latent.task.state_dim, self._count)
        return Batch(batch.means, batch.rewards)

    def _order(self, seed: int) -> Array:
        """The columns of x that hold the latent states, the nuisance and the actions. Each kind keeps its order."""
        size = self.task.state_dim
        ranks = uniform(generator(seed, Stream.NUISANCE), (size,)).argsort()
        return np.r_[np.argsort(ranks < self._count, kind="stable"), size : self.task.input_dim]

    def _function(self, number: int, seed: int) -> Function:
        prior, inputs, outputs = self._factors[number]
        return prior.draw(generator(seed, Stream.NUISANCE, number), input_dim=len(inputs), output_dim=len(outputs))


@dataclass(frozen=True, eq=False)
class _NuisanceBatch:
    latent: Batch
    factors: Sequence[tuple[DrawBatch, tuple[int, ...], tuple[int, ...]]]
    orders: Array
    latent_dim: int
    count: int

    def means(self, x: Array, dtype: type) -> Array:
        ordered, size = np.take_along_axis(x, self.orders, 1), self.latent_dim + self.count
        means = np.empty((len(x), size))
        means[:, : self.latent_dim] = self.latent.means(self._latent_of(x), dtype)
        for batch, inputs, outputs in self.factors:
            means[:, outputs] = batch(ordered[:, inputs], dtype)
        return np.take_along_axis(means, self.orders[:, :size].argsort(1), 1)

    def rewards(self, x: Array) -> Array:
        return self.latent.rewards(self._latent_of(x))

    def _latent_of(self, x: Array) -> Array:
        nuisance = slice(self.latent_dim, self.latent_dim + self.count)
        return np.take_along_axis(x, np.delete(self.orders, nuisance, 1), 1)
