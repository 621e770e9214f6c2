"""Our own models. They enter an agent as a user's does: `model(task)` is the posterior before any data."""

import dataclasses
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions.base import Function, Sum
from gp_mdp_envs.functions.blocks import Blockwise, block_columns
from gp_mdp_envs.functions.prior import Prior
from gp_mdp_envs.mdp.task import Task
from psrl_agent.models.gp.auto import AutoPosterior
from psrl_agent.models.gp.base import GP
from psrl_agent.models.gp.exact import ExactPosterior
from psrl_agent.models.gp.local import LocalPosterior
from psrl_agent.models.gp.sparse import SparsePosterior
from psrl_agent.models.posterior import GPPosterior
from psrl_agent.models.structure.fitted import FREQUENCIES, LEAST_NOISE, FittedPosterior
from psrl_agent.models.structure.mixture import Component, MixturePosterior

BOUND_DEVIATIONS = 2  # of an unknown reward's prior, within its bound
POSTERIORS: dict[str, Callable[[GP], GPPosterior]] = {
    "auto": AutoPosterior,
    "exact": ExactPosterior,
    "sparse": SparsePosterior,
    "local": LocalPosterior,
}


@dataclass(frozen=True, kw_only=True)
class GPModel:
    posterior: str = "auto"
    sampler: str = "auto"
    features: int | None = None
    device: str = "cpu"

    def __call__(self, task: Task) -> GPPosterior:
        return self.under(GP.of(task))

    def fitted(self, task: Task) -> FittedPosterior:
        """Of the dynamics, or of a bandit's reward."""
        x, y = np.zeros((0, task.input_dim)), np.zeros((0, task.output_dim))
        return FittedPosterior(solver=self.under, x=x, y=y, states=task.state_dim)

    def of_reward(self, task: Task) -> GPPosterior:
        """Under the task's prior for it. Without one, rewards far from the data may well reach its bound."""
        x, y = np.zeros((0, task.input_dim)), np.zeros((0, 1))
        if (prior := task.reward_prior) is None:
            least = task.reward_bound / BOUND_DEVIATIONS if np.isfinite(task.reward_bound) else 0.0
            return FittedPosterior(solver=self.under, x=x, y=y, states=0, least_signal_std=least)
        lengthscales = np.min([term.lengthscales(task.input_dim) for term in prior.terms(task.input_dim)], 0)
        inputs = tuple(np.flatnonzero(np.isfinite(lengthscales)).tolist())
        terms = tuple(
            dataclasses.replace(term, lengthscale=tuple(term.lengthscales(task.input_dim)[[*inputs]]))
            for term in prior.terms(task.input_dim)
        )
        noise = prior.noise_std or LEAST_NOISE * max(term.signal_std for term in terms)
        component = Component(
            earlier=self.under(GP(Prior(terms), noise, len(inputs), 1, frequencies=FREQUENCIES)),
            inputs=inputs,
            outputs=(0,),
            matrix=np.zeros((task.input_dim, 1)),
        )
        return MixturePosterior(groups=[[component]], x=x, y=y)

    def under(self, gp: GP) -> GPPosterior:
        if gp.prior.nuisance:
            return self._factored(gp)
        if (blocks := gp.prior.blocks) > 1:
            input_dim, output_dim = gp.input_dim // blocks, gp.output_dim // blocks
            block = dataclasses.replace(gp, prior=gp.prior.of_block, input_dim=input_dim, output_dim=output_dim)
            return BlockPosterior(tuple(self.under(block) for _ in range(blocks)))
        if callable(gp.prior.mean):
            return AroundMean(gp.prior_mean(), self.under(dataclasses.replace(gp, prior=gp.prior.of_error)))
        gp = dataclasses.replace(gp, device=self.device, frequencies=self.features or gp.frequencies)
        if self.sampler == "botorch":
            from psrl_agent.models.gp.botorch_paths import BoTorchPosterior  # BoTorch is slow to import

            return BoTorchPosterior(gp)
        return POSTERIORS[self.posterior](gp)

    def _factored(self, gp: GP) -> MixturePosterior:
        components = [
            Component(
                earlier=self.under(
                    dataclasses.replace(gp, prior=prior, input_dim=len(inputs), output_dim=len(outputs))
                ),
                inputs=inputs,
                outputs=outputs,
                matrix=np.zeros((gp.input_dim, len(outputs))),
            )
            for prior, inputs, outputs in gp.prior.factors(input_dim=gp.input_dim, output_dim=gp.output_dim)
        ]
        x, y = np.zeros((0, gp.input_dim)), np.zeros((0, gp.output_dim))
        return MixturePosterior(groups=[[each] for each in components], x=x, y=y)


@dataclass(frozen=True, eq=False)
class AroundMean(GPPosterior):
    """The posterior under a prior whose mean is a user's function.

    The GP learns only the mean's error, so its shortcuts never assume that the mean is as smooth as its kernel.
    """

    prior_mean: Function
    error: GPPosterior

    @property
    def noise_std(self) -> Array | float:
        return self.error.noise_std

    @property
    def inputs(self) -> Array:
        return self.error.inputs

    @property
    def targets(self) -> Array:
        return self.error.targets + self.prior_mean(self.inputs)

    @property
    def information_gain(self) -> float:
        return self.error.information_gain

    def conditioned(self, inputs: Array, targets: Array) -> "AroundMean":
        return AroundMean(self.prior_mean, self.error.conditioned(inputs, targets - self.prior_mean(inputs)))

    def updated(self, inputs: Array, targets: Array) -> "AroundMean":
        return AroundMean(self.prior_mean, self.error.updated(inputs, targets - self.prior_mean(inputs)))

    def draw(self, rng: np.random.Generator) -> Function:
        return Sum([self.error.draw(rng), self.prior_mean])

    def mean_function(self) -> Function:
        return Sum([self.error.mean_function(), self.prior_mean])

    def std_function(self) -> Function:
        return self.error.std_function()


@dataclass(frozen=True)
class BlockPosterior(GPPosterior):
    """The posterior under a prior of independent blocks."""

    parts: tuple[GPPosterior, ...]

    @property
    def noise_std(self) -> Array | float:
        return self.parts[0].noise_std

    @property
    def inputs(self) -> Array:
        by_block = np.hstack([part.inputs for part in self.parts])
        return by_block[:, self._columns(by_block, self.targets).argsort(axis=None)]

    @property
    def targets(self) -> Array:
        return np.hstack([part.targets for part in self.parts])

    @property
    def information_gain(self) -> float:
        return float(np.mean([part.information_gain for part in self.parts]))

    def conditioned(self, inputs: Array, targets: Array) -> "BlockPosterior":
        return BlockPosterior(tuple(part.conditioned(x, y) for part, x, y in self._shares(inputs, targets)))

    def updated(self, inputs: Array, targets: Array) -> "BlockPosterior":
        return BlockPosterior(tuple(part.updated(x, y) for part, x, y in self._shares(inputs, targets)))

    def draw(self, rng: np.random.Generator) -> Function:
        return Blockwise([part.draw(rng) for part in self.parts])

    def mean_function(self) -> Function:
        return Blockwise([part.mean_function() for part in self.parts])

    def std_function(self) -> Function:
        return Blockwise([part.std_function() for part in self.parts])

    def _shares(self, inputs: Array, targets: Array) -> Iterable[tuple[GPPosterior, Array, Array]]:
        of_blocks = [inputs[:, columns] for columns in self._columns(inputs, targets)]
        return zip(self.parts, of_blocks, np.hsplit(targets, len(self.parts)), strict=True)

    def _columns(self, inputs: Array, targets: Array) -> Array:
        return block_columns(len(self.parts), state_dim=targets.shape[1], input_dim=inputs.shape[1])
