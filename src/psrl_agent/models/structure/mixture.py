"""Independent GPs for groups of outputs, each on a few of the inputs. A group may have several rival GPs."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from torch import Tensor

from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions.base import Affine, Function
from gp_mdp_envs.functions.factors import Factor, Factored
from psrl_agent.models.draws.combined import Blendable, shrunk
from psrl_agent.models.posterior import GPPosterior

SLIGHT = 0.25  # the lengthscales that an input spans, over the most that another of the same GP does


class _Rows(NamedTuple):
    x: Array
    targets: Array
    is_update: bool


@dataclass(frozen=True, eq=False, kw_only=True)
class Component:
    """`outputs` are x · `matrix` + `offset`, plus a GP of `inputs`. It is conditioned only when it is asked for."""

    earlier: GPPosterior
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    matrix: Array
    offset: float = 0.0
    probability: float = 1.0
    lengthscales: Array | float = np.inf
    """Of its inputs, for planners."""
    smoothness: float = np.inf
    is_tentative: bool = False
    """Whether it was chosen on so few rows that many other inputs would have done as well."""
    pending: tuple[_Rows, ...] = ()

    @functools.cached_property
    def posterior(self) -> GPPosterior:
        posterior = self.earlier
        for x, targets, is_update in self.pending:
            residuals = targets[:, self.outputs] - x @ self.matrix - self.offset
            posterior = (posterior.updated if is_update else posterior.conditioned)(x[:, self.inputs], residuals)
        return posterior

    def after(self, rows: _Rows) -> "Component":
        if "posterior" in vars(self):
            return replace(self, earlier=self.posterior, pending=(rows,))
        return replace(self, pending=(*self.pending, rows))


Group = Sequence[Component]
"""Rivals for the same outputs, with the likeliest first."""


@dataclass(frozen=True, eq=False, kw_only=True)
class MixturePosterior(GPPosterior):
    """A draw picks one of each group's GPs by its probability. The mean is that of the likeliest."""

    groups: Sequence[Group]
    x: Array
    y: Array

    @property
    def inputs(self) -> Array:
        return self.x.copy()

    @property
    def targets(self) -> Array:
        return self.y.copy()

    @property
    def noise_std(self) -> Array:
        stds = np.zeros(self.y.shape[1])
        for first, *_ in self.groups:
            stds[[*first.outputs]] = first.earlier.noise_std
        return stds

    @property
    def information_gain(self) -> float:
        return sum(len(each.outputs) * each.posterior.information_gain for each, *_ in self.groups) / self.y.shape[1]

    @property
    def dependence(self) -> Array:
        """[outputs, inputs]: the probability that each output depends on each input."""
        chances = np.zeros((self.y.shape[1], self.x.shape[1]))
        for component in (each for group in self.groups for each in group):
            depends = component.matrix.T != 0
            depends[:, component.inputs] = True
            chances[[*component.outputs]] += component.probability * depends
        return chances

    @property
    def firm(self) -> Array:
        """[outputs, inputs]: the dependence that all rivals agree on, but for what is slight or tentative."""
        firm = np.ones((self.y.shape[1], self.x.shape[1]), dtype=bool)
        ranges = np.ptp(self.x, axis=0) if len(self.x) else np.zeros(self.x.shape[1])
        for component in (each for group in self.groups for each in group):
            depends, relevance = component.matrix.T != 0, ranges[[*component.inputs]] / component.lengthscales
            depends[:, component.inputs] |= relevance >= SLIGHT * relevance.max()
            firm[[*component.outputs]] &= depends & (not component.is_tentative)
        return firm

    @property
    def lengthscales(self) -> Array:
        """For each input, the shortest of any GP."""
        finest = np.full(self.x.shape[1], np.inf)
        for each in (each for group in self.groups for each in group):
            finest[[*each.inputs]] = np.minimum(finest[[*each.inputs]], each.lengthscales)
        return finest

    @property
    def smoothness(self) -> float:
        return min(group[0].smoothness for group in self.groups)

    def conditioned(self, inputs: Array, targets: Array) -> "MixturePosterior":
        return self._after(_Rows(inputs, targets, is_update=False))

    def updated(self, inputs: Array, targets: Array) -> "MixturePosterior":
        return self._after(_Rows(inputs, targets, is_update=True))

    def draw(self, rng: np.random.Generator) -> Function:
        shares = zip(self.groups, rng.random(len(self.groups)), strict=True)
        chosen = [group[sum(np.cumsum([each.probability for each in group[:-1]]) < share)] for group, share in shares]
        return self._function(chosen, lambda posterior: posterior.draw(rng))

    def mean_function(self) -> Function:
        return self._function([group[0] for group in self.groups], lambda posterior: posterior.mean_function())

    def std_function(self) -> Function:
        return MixtureStd(self)

    def _after(self, rows: _Rows) -> "MixturePosterior":
        groups = [[each.after(rows) for each in group] for group in self.groups]
        return replace(self, groups=groups, x=np.r_[self.x, rows.x], y=np.r_[self.y, rows.targets])

    def _function(self, chosen: Sequence[Component], function_of: Callable[[GPPosterior], Function]) -> Function:
        matrix, offset = np.zeros((self.x.shape[1], self.y.shape[1])), np.zeros(self.y.shape[1])
        for each in chosen:
            matrix[:, each.outputs], offset[[*each.outputs]] = each.matrix, each.offset
        factors = [Factor(function_of(each.posterior), each.inputs, each.outputs) for each in chosen]
        return FactoredPath(factors, Affine(matrix, offset), chosen)


class FactoredPath(Factored, Blendable):
    def __init__(self, factors: Sequence[Factor], baseline: Affine, components: Sequence[Component]) -> None:
        super().__init__(factors, baseline)
        self._components = components

    def towards(self, mean: "FactoredPath", share: float) -> Function:
        factors = []
        for i, (own, other) in enumerate(zip(self.factors, mean.factors, strict=True)):
            if self._components[i] is mean._components[i]:
                factors.append(own._replace(function=shrunk(own.function, other.function, share)))
            else:
                factors += [own._replace(weight=share), other._replace(weight=1 - share)]
        matrix = mean.baseline.matrix + share * (self.baseline.matrix - mean.baseline.matrix)
        offset = mean.baseline.offset + share * (self.baseline.offset - mean.baseline.offset)
        return Factored(factors, Affine(matrix, offset))


class MixtureStd(Function):
    """The root mean square distance of a draw from the mean, so the rivals' disagreement is in it."""

    def __init__(self, posterior: MixturePosterior) -> None:
        self.input_dim, self.output_dim = posterior.x.shape[1], posterior.y.shape[1]
        self._groups = [[(each, each.posterior.std_function()) for each in group] for group in posterior.groups]
        self._means = {
            each: (each.posterior.mean_function(), Affine(each.matrix, each.offset))
            for group in posterior.groups
            for each in group
            if len(group) > 1
        }

    def evaluate(self, x: Tensor) -> Tensor:
        variances = x.new_zeros(len(x), self.output_dim)
        for group in self._groups:
            means = [self._mean(each, x) for each, _ in group]
            for (each, std), mean in zip(group, means, strict=True):
                squares = std.evaluate(x[:, each.inputs]).square() + (mean - means[0]) ** 2
                variances[:, each.outputs] += each.probability * squares
        return variances.sqrt()

    def _mean(self, component: Component, x: Tensor) -> Tensor | float:
        if component not in self._means:
            return 0.0
        function, baseline = self._means[component]
        return function.evaluate(x[:, component.inputs]) + baseline.evaluate(x)
