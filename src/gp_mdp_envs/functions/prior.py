"""The GP prior over dynamics, as plain data."""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy import special
from torch import Tensor

from gp_mdp_envs import checks
from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions.base import Affine, Function, Sum
from gp_mdp_envs.functions.blocks import Blockwise, block_columns
from gp_mdp_envs.functions.factors import Factor, Factored
from gp_mdp_envs.functions.kernel import Kernel, checked_lengthscale
from gp_mdp_envs.functions.of_arrays import OfArrays
from gp_mdp_envs.functions.spectral import draw_shared_spectral_sum, draw_spectral_sum, uniform

if TYPE_CHECKING:
    import gpytorch

KernelLike: TypeAlias = "str | gpytorch.kernels.Kernel | tuple[Kernel, ...]"
MeanLike = str | Callable[[Array, Array], ArrayLike]


@dataclass(frozen=True)
class Prior:
    """Each output is an independent draw from GP(mean, kernel), seen through Gaussian noise.

    Args:
        kernel: "rbf", "matern12", "matern32", "matern52", "linear", or a GPyTorch kernel.
        lengthscale: Of a named kernel, in the inputs' units: one number, or one per state and action coordinate.
        signal_std: Of a named kernel, in the states' units.
        mean: "zero"; "state" for the state itself; or `mean(states, actions)`, from [n, ds] and [n, da] to [n, ds].
        noise_std: In the states' units. None leaves it to the environment.
        blocks: States and actions split into that many equal, independent blocks. The kernel is that of one block.
        nuisance: State coordinates that nothing depends on. The other fields leave them out. The j-th is a further
            output of block j modulo `blocks`, with a mean of zero.
    """

    kernel: Any = "rbf"
    lengthscale: Any = 1.0
    signal_std: float = 1.0
    mean: Any = "zero"
    noise_std: float | None = None
    blocks: int = 1
    nuisance: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "lengthscale", checked_lengthscale(self.lengthscale))
        object.__setattr__(self, "signal_std", checks.positive("signal_std", self.signal_std))
        object.__setattr__(self, "blocks", checks.integer("blocks", self.blocks))
        if not np.iterable(self.nuisance):
            raise ValueError(f"nuisance must be a list of state coordinates, got {self.nuisance!r}")
        coordinates = {checks.integer("a coordinate of nuisance", each, least=0) for each in self.nuisance}
        object.__setattr__(self, "nuisance", tuple(sorted(coordinates)))
        if callable(self.mean):
            checks.function(self.mean, "mean(states, actions)")
        else:
            checks.one_of("mean (or a function of states and actions)", self.mean, ("zero", "state"))
        if self.noise_std is not None:
            object.__setattr__(self, "noise_std", checks.positive("noise_std", self.noise_std))
        if not _is_gpytorch(self.kernel) and not _is_terms(self.kernel):
            Kernel(self.kernel)
        elif (self.lengthscale, self.signal_std) != (1.0, 1.0):
            raise ValueError(
                f"lengthscale={self.lengthscale} and signal_std={self.signal_std} go with a kernel's name; "
                "a GPyTorch kernel carries its own, so set them there or pass 1.0"
            )

    @property
    def of_block(self) -> "Prior":
        return dataclasses.replace(self, blocks=1, nuisance=()) if self.blocks > 1 or self.nuisance else self

    def block_inputs(self, *, state_dim: int, input_dim: int) -> Array:
        """The columns of x that each block reads, [blocks, columns]."""
        kept = np.delete(np.arange(input_dim), self.nuisance)
        return np.asarray(
            kept[block_columns(self.blocks, state_dim=state_dim - len(self.nuisance), input_dim=len(kept))]
        )

    def factors(self, *, input_dim: int, output_dim: int) -> list[tuple["Prior", tuple[int, ...], tuple[int, ...]]]:
        """The priors of its independent parts, with the inputs and the outputs of each."""
        blocks = [tuple(each) for each in self.block_inputs(state_dim=output_dim, input_dim=input_dim).tolist()]
        found = [(self.of_block, inputs, tuple(i for i in inputs if i < output_dim)) for inputs in blocks]
        of_nuisance = dataclasses.replace(self.of_block, mean="zero")
        for first, inputs in enumerate(blocks[: len(self.nuisance)]):
            found.append((of_nuisance, inputs, self.nuisance[first :: self.blocks]))
        return found

    @property
    def of_error(self) -> "Prior":
        """The prior of what a mean that is a function leaves over."""
        return dataclasses.replace(self, mean="zero") if callable(self.mean) else self

    def frozen(self, input_dim: int) -> "Prior":
        """This prior, checked against the number of inputs and cut loose from any GPyTorch module."""
        size = (input_dim - len(self.nuisance)) // self.blocks
        terms = self.of_block.terms(size)
        for term in terms:
            term.lengthscales(size)
        return self if isinstance(self.kernel, str) else dataclasses.replace(self, kernel=terms)

    def terms(self, input_dim: int) -> tuple[Kernel, ...]:
        """The kernels whose sum is the covariance."""
        if self.blocks > 1:
            raise ValueError(
                f"each of this prior's {self.blocks} blocks has a covariance of its own; use prior.of_block"
            )
        if self.nuisance:
            raise ValueError("this prior's covariance leaves its nuisance out; use prior.of_block")
        if isinstance(self.kernel, str):
            return _named_terms(self.kernel, self.lengthscale, self.signal_std)
        if _is_terms(self.kernel):
            return tuple(self.kernel)
        from gp_mdp_envs.functions.gpytorch_kernels import from_gpytorch  # GPyTorch is slow to import

        return from_gpytorch(self.kernel, input_dim)

    def smoothness(self, input_dim: int) -> float:
        """Matérn's ν of the roughest term; infinite for RBF and linear kernels."""
        return min(term.smoothness for term in self.terms(input_dim))

    def covariance(self, x: Tensor, y: Tensor) -> Tensor:
        """[n, d], [m, d] -> [n, m]."""
        first, *rest = (term.covariance(x, y) for term in self.terms(x.shape[1]))
        return sum(rest, first)

    def variance(self, x: Tensor) -> Tensor:
        """[n, d] -> [n]."""
        first, *rest = (term.variance(x) for term in self.terms(x.shape[1]))
        return sum(rest, first)

    def mean_matrix(self, *, input_dim: int, output_dim: int) -> Array:
        """The prior mean of `of_error` at x is x times this."""
        return np.eye(input_dim, output_dim) * (self.mean == "state")

    def mean_function(self, *, input_dim: int, output_dim: int) -> Function:
        if self.nuisance:
            return self._factored(Prior.mean_function, input_dim=input_dim, output_dim=output_dim)
        if not callable(self.mean):
            return Affine(self.mean_matrix(input_dim=input_dim, output_dim=output_dim))
        block = OfArrays("mean", self.mean, input_dim=input_dim // self.blocks, output_dim=output_dim // self.blocks)
        return block if self.blocks == 1 else Blockwise([block] * self.blocks)

    def draw(
        self, rng: np.random.Generator, *, input_dim: int, output_dim: int, shared_frequencies: int | None = None
    ) -> Function:
        """One function from the prior, mean included. Its outputs have their own frequencies, or share that many."""
        if self.nuisance:
            draw = functools.partial(Prior.draw, rng=rng, shared_frequencies=shared_frequencies)
            return self._factored(draw, input_dim=input_dim, output_dim=output_dim)
        if self.blocks > 1:
            block = {"input_dim": input_dim // self.blocks, "output_dim": output_dim // self.blocks}
            return Blockwise(
                [self.of_block.draw(rng, shared_frequencies=shared_frequencies, **block) for _ in range(self.blocks)]
            )
        parts: list[Function] = []
        sizes = {"input_dim": input_dim, "output_dim": output_dim}
        matrix = self.mean_matrix(**sizes)
        for term in self.terms(input_dim):
            if term.stationary and shared_frequencies:
                parts.append(draw_shared_spectral_sum(term, rng, size=shared_frequencies, **sizes))
            elif term.stationary:
                parts.append(draw_spectral_sum(term, rng, **sizes))
            else:
                normal = special.ndtri(uniform(rng, matrix.shape))
                matrix = matrix + term.signal_std * normal / term.lengthscales(input_dim)[:, None]
        if matrix.any():
            parts.append(Affine(matrix))
        if callable(self.mean):
            parts.append(self.mean_function(**sizes))
        return parts[0] if len(parts) == 1 else Sum(parts)

    def _factored(self, function_of: Callable[..., Function], *, input_dim: int, output_dim: int) -> Factored:
        factors = [
            Factor(function_of(prior, input_dim=len(inputs), output_dim=len(outputs)), inputs, outputs)
            for prior, inputs, outputs in self.factors(input_dim=input_dim, output_dim=output_dim)
        ]
        return Factored(factors, Affine(np.zeros((input_dim, output_dim))))


def float32_suffices(prior: Prior, noise_std: float, x: Tensor) -> bool:
    """Whether float32's rounding in a draw at x stays within about a thousandth of the noise."""
    reach = float(x.abs().max()) if len(x) else 0.0
    # Rounding grows with the phase, and a rough draw has more of its variance at large phases.
    rounding = sum(
        term.signal_std * (1 + reach / np.min(term.lengthscale)) * (100 if term.smoothness < 1 else 3)
        for term in prior.of_block.terms((x.shape[1] - len(prior.nuisance)) // prior.blocks)
    )
    return bool(1e-7 * (rounding + reach) < 1e-3 * noise_std)


@functools.lru_cache(maxsize=256)
def _named_terms(family: str, lengthscale: float | tuple[float, ...], signal_std: float) -> tuple[Kernel, ...]:
    return (Kernel(family, lengthscale, signal_std),)


def _is_gpytorch(kernel: object) -> bool:
    return any(kind.__module__ == "gpytorch.kernels.kernel" for kind in type(kernel).__mro__)


def _is_terms(kernel: object) -> bool:
    return isinstance(kernel, tuple) and bool(kernel) and all(isinstance(term, Kernel) for term in kernel)
