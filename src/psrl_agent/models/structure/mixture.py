"""Independent GPs for groups of outputs, each on a few of the inputs. A group may have several rival GPs."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions.base import Affine, Function, product
from gp_mdp_envs.functions.factors import Factor, Factored
from gp_mdp_envs.functions.lattices import axes_of
from psrl_agent.models.draws.combined import Blendable, shrunk
from psrl_agent.models.gp.std import interpolated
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
        self._groups = [GroupVariance(group) for group in posterior.groups]

    def evaluate(self, x: Tensor) -> Tensor:
        variances, axes = x.new_zeros(len(x), self.output_dim), axes_of(x)
        for group in self._groups:
            variances[:, group.outputs] = group.on_lattice(axes) if axes and group.is_fitted else group.at(x)
        return variances.sqrt()


class GroupVariance:
    """A draw's mean square distance from the mean, in one group's outputs."""

    def __init__(self, group: Group) -> None:
        self._group, self.outputs = group, group[0].outputs
        self.is_fitted = all(np.isfinite(each.lengthscales).all() for each in group)
        self._stds = [each.posterior.std_function() for each in group]
        self._means = [each.posterior.mean_function() for each in group] if len(group) > 1 else []

    def at(self, x: Tensor) -> Tensor:
        """[n, inputs] -> [n, outputs]."""
        squares = [std.evaluate(x[:, each.inputs]).square() for each, std in zip(self._group, self._stds, strict=True)]
        means = [
            mean.evaluate(x[:, each.inputs]) + x @ x.new_tensor(each.matrix) + each.offset
            for each, mean in zip(self._group, self._means, strict=False)
        ]
        total = torch.stack(squares)
        if means:
            total = total + (torch.stack(means) - means[0]).square()
        return torch.tensordot(x.new_tensor([each.probability for each in self._group]), total, 1)

    def on_lattice(self, axes: Sequence[Tensor]) -> Tensor:
        """`at` their product, for a single output. It is interpolated, and only along the inputs that are read."""
        finest, is_read = np.full(len(axes), np.inf), np.zeros(len(axes), dtype=bool)
        for each in self._group:
            finest[[*each.inputs]] = np.minimum(finest[[*each.inputs]], each.lengthscales)
            is_read |= np.isfinite(finest) | each.matrix.any(1)
        read = [axis if reads else axis[:1] for axis, reads in zip(axes, is_read, strict=True)]
        is_smooth = all(each.smoothness == np.inf for each in self._group)
        table = interpolated(lambda nodes: self.at(product(nodes)), read, lengthscales=finest, is_smooth=is_smooth)
        return table.clamp(min=0).view(*map(len, read)).expand(*map(len, axes)).reshape(-1, 1)
