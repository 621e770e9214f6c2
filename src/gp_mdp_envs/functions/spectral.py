"""Draws from a stationary GP prior, as finite sums of cosines."""

import copy
from collections.abc import Callable, Sequence

import numpy as np
import torch
from scipy import special
from torch import Tensor

from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions.base import Constants, Function, in_chunks, product
from gp_mdp_envs.functions.cpu import cos_, cos_and_sin_, new_table
from gp_mdp_envs.functions.kernel import Kernel

# In units of 1 / lengthscale. Beyond it float32 phases lose their digits. Even Matérn 1/2 has under
# 0.1% of its variance out there, and that variance is kept, at this frequency.
LARGEST_FREQUENCY = 4096.0
FEWEST_KEPT, MOST_KEPT = 200, 2**21  # actions; and actions times waves
RANK, RANK_ERROR = 96, 1e-5  # the error is a share of a draw's size, and about float32's own


class SpectralSum(Function):
    """f_i(x) = Σ_j amplitudes[i, j] · cos(frequencies[i, j] · x + phases[i, j])."""

    def __init__(self, *, frequencies: Array, phases: Array, amplitudes: Array) -> None:
        self.output_dim, self.size, self.input_dim = frequencies.shape
        self._frequencies = np.ascontiguousarray(frequencies.reshape(-1, self.input_dim).T)
        self._phases, self._amplitudes = phases.ravel(), amplitudes
        self._constants = Constants(self._frequencies, self._phases, amplitudes)
        self._lattice: tuple[Tensor, Tensor, Tensor | None] | None = None
        self._cos_: Callable[[Tensor], Tensor] = torch.cos_

    @property
    def coefficients(self) -> tuple[Array, Array, Array]:
        """Frequencies [inputs, outputs · waves], their phases, and amplitudes [outputs, waves]."""
        return self._frequencies, self._phases, self._amplitudes

    def __getstate__(self) -> dict[str, object]:
        return {**self.__dict__, "_lattice": None}

    def evaluate(self, x: Tensor) -> Tensor:
        frequencies, phases, amplitudes = self._constants.like(x)

        def compute(rows: Tensor) -> Tensor:
            waves = self._cos_(torch.addmm(phases, rows, frequencies))
            return waves.view(len(rows), *amplitudes.shape).mul_(amplitudes).sum(-1)

        return in_chunks(compute, x, width=len(phases))

    def tabulate(self, states: Tensor, actions: Tensor) -> Tensor:
        """As in `around`. The actions' waves are kept, as a solve asks about one lattice many times."""
        frequencies, phases, amplitudes = self._constants.like(states)
        if (
            not FEWEST_KEPT <= len(actions) <= MOST_KEPT // len(phases)
            or states.dtype != torch.float32
            or states.requires_grad
        ):
            return self.around(torch.nn.functional.pad(states, (0, actions.shape[1])), actions)
        if self._lattice is None or self._lattice[0].device != actions.device or not self._lattice[0].equal(actions):
            cos, sin = cos_and_sin_(actions @ frequencies[states.shape[1] :])
            waves = torch.cat([each.view(len(actions), *amplitudes.shape) * amplitudes for each in (cos, -sin)], 2)
            self._lattice = actions.clone(), *_factorised(waves.permute(1, 2, 0))
        _, weights, shapes = self._lattice

        def compute(rows: Tensor) -> Tensor:
            angles = torch.addmm(phases, rows, frequencies[: states.shape[1]])
            cos, sin = (each.view(len(rows), *amplitudes.shape).transpose(0, 1) for each in cos_and_sin_(angles))
            return torch.bmm(cos, weights[:, : self.size]).baddbmm_(sin, weights[:, self.size :])

        table = in_chunks(compute, states, width=len(phases) // 2, dim=1)
        return (
            table if shapes is None else torch.bmm(table, shapes, out=new_table(table, *table.shape[:2], len(actions)))
        )

    def within(self, low: Array, high: Array, *, state_dim: int) -> Function:
        """With quicker cosines, which round differently from the environment's."""
        quicker = copy.copy(self)
        quicker._cos_ = cos_
        return quicker

    def around(self, x: Tensor, offsets: Tensor) -> Tensor:
        """cos(u + v) = cos u · cos v − sin u · sin v makes the table a matrix product."""
        frequencies, phases, amplitudes = self._constants.like(x)

        def waves(angles: Tensor) -> list[Tensor]:
            return [each.view(len(angles), *amplitudes.shape).transpose(0, 1) for each in cos_and_sin_(angles)]

        def block(some: Tensor) -> Tensor:
            v = some @ frequencies[self.input_dim - some.shape[1] :]
            cos_v, sin_v = (each.mul_(amplitudes[:, None]).mT for each in waves(v))

            def compute(rows: Tensor) -> Tensor:
                cos_u, sin_u = waves(torch.addmm(phases, rows, frequencies))
                return torch.bmm(cos_u, cos_v).baddbmm_(sin_u, sin_v, alpha=-1)

            return in_chunks(compute, x, width=len(phases) // (4 if len(some) > 64 else 1), dim=1)

        return in_chunks(block, offsets, width=len(phases) // 64, dim=2)

    def at_point(self, x: Array) -> Array:
        waves = x.dot(self._frequencies)
        waves += self._phases
        torch.from_numpy(waves).cos_()  # four times faster than NumPy's float64 cosine
        return np.vecdot(waves.reshape(self._amplitudes.shape), self._amplitudes)


def _factorised(waves: Tensor) -> tuple[Tensor, Tensor | None]:
    """[outputs, waves, actions] as weights · shapes, where a few shapes over the actions hold them all."""
    mixing = torch.from_numpy(np.random.default_rng(0).standard_normal((RANK, waves.shape[1]))).to(waves)
    shapes = torch.linalg.qr((mixing @ waves).mT)[0].mT
    weights = waves @ shapes.mT
    if (weights @ shapes - waves).norm() > RANK_ERROR * waves.norm():
        return waves.contiguous(), None
    return weights, shapes.contiguous()


class SharedSpectralSum(Function):
    """f(x) = Σ_j a_j · cos(w_j · x) + b_j · sin(w_j · x), with vectors a_j and b_j: all outputs share the waves."""

    def __init__(self, *, frequencies: Array, cosine_weights: Array, sine_weights: Array) -> None:
        (self.size, self.input_dim), self.output_dim = frequencies.shape, len(cosine_weights)
        self._constants = Constants(frequencies, cosine_weights, sine_weights)
        self._lattice: tuple[Sequence[Tensor], Array] | None = None

    def evaluate(self, x: Tensor) -> Tensor:
        frequencies, a, b = self._constants.like(x)

        def compute(rows: Tensor) -> Tensor:
            cos, sin = cos_and_sin_(frequencies @ rows.T)
            return (a @ cos).addmm_(b, sin)

        return in_chunks(compute, x, width=2 * self.size, dim=1).T

    def tabulate(self, states: Tensor, actions: Tensor) -> Tensor:
        """The angles v of the smaller side rotate the weights; those of the other, u, meet them in a product."""
        frequencies, a, b = self._constants.like(states)
        sides = [(states, frequencies[:, : states.shape[1]].T), (actions, frequencies[:, states.shape[1] :].T)]
        states_are_fewer = len(states) < len(actions)
        (few, few_frequencies), (many, many_frequencies) = sides if states_are_fewer else sides[::-1]
        (cos_v, sin_v), a, b = cos_and_sin_(few @ few_frequencies), a[:, None], b[:, None]
        with_cos = (a * cos_v).addcmul_(b, sin_v).flatten(0, 1)
        with_sin = (b * cos_v).addcmul_(a, sin_v, value=-1).flatten(0, 1)

        def compute(rows: Tensor) -> Tensor:
            cos_u, sin_u = cos_and_sin_(rows @ many_frequencies)
            return (with_cos @ cos_u.T).addmm_(with_sin, sin_u.T)

        table = in_chunks(compute, many, width=self.size, dim=1).view(self.output_dim, len(few), len(many))
        return table if states_are_fewer else table.mT

    def over_actions(self, states: Array, action_axes: Sequence[Tensor]) -> Array:
        """The lattice's waves are kept, and each state only rotates the weights."""
        frequencies, a, b = self._constants.like(action_axes[0])
        if not frequencies.is_cpu:
            return super().over_actions(states, action_axes)
        if self._lattice is None or self._lattice[0] is not action_axes:  # a policy asks about one lattice
            waves = cos_and_sin_(product(action_axes) @ frequencies[:, states.shape[1] :].T)
            self._lattice = action_axes, torch.cat(waves, 1).numpy()
        v = (states[:, :, None] * frequencies.numpy().T[: states.shape[1]]).sum(1).astype(self._lattice[1].dtype)
        cos, sin, with_cos, with_sin = np.cos(v), np.sin(v), a.numpy()[:, None], b.numpy()[:, None]
        rotated = np.concatenate([with_cos * cos + with_sin * sin, with_sin * cos - with_cos * sin], -1)
        return np.moveaxis(np.vecdot(self._lattice[1][:, None, None], rotated), 0, -1)


def draw_spectral_sum(kernel: Kernel, rng: np.random.Generator, *, input_dim: int, output_dim: int) -> Function:
    """A draw with exactly the kernel's covariance, and with frequencies of its own for each output."""
    shape = output_dim, kernel.shape.frequencies
    frequencies, scales = _draw_frequencies(kernel, rng, shape, input_dim)
    rayleigh = np.sqrt(-2 * np.log(uniform(rng, shape)))
    return SpectralSum(frequencies=frequencies, phases=2 * np.pi * uniform(rng, shape), amplitudes=scales * rayleigh)


def draw_shared_spectral_sum(
    kernel: Kernel, rng: np.random.Generator, *, size: int, input_dim: int, output_dim: int
) -> Function:
    """The same covariance and uncorrelated outputs, at a cost that does not grow with their number."""
    frequencies, scales = _draw_frequencies(kernel, rng, (size,), input_dim)
    a, b = scales * rng.standard_normal((2, output_dim, size))
    return SharedSpectralSum(frequencies=frequencies, cosine_weights=a, sine_weights=b)


def _draw_frequencies(
    kernel: Kernel, rng: np.random.Generator, shape: tuple[int, ...], input_dim: int
) -> tuple[Array, Array]:
    """Frequencies [*shape, input_dim] and the standard deviation of each one's wave.

    Radii are stratified along the last axis, with tail probability u³ for uniform u and weight 3u² to undo that.
    Plain sampling mostly misses the high frequencies, and they are all the variance that is left near dense data.
    """
    u = (np.arange(shape[-1]) + uniform(rng, shape)) / shape[-1]
    radii = np.minimum(kernel.shape.frequency_radius(u**3, input_dim), LARGEST_FREQUENCY)
    directions = special.ndtri(uniform(rng, (*shape, input_dim)))
    directions /= np.linalg.norm(directions, axis=-1, keepdims=True)
    frequencies = radii[..., None] * directions / kernel.lengthscales(input_dim)
    return frequencies, kernel.signal_std * np.sqrt(3 * u**2 / shape[-1])


def uniform(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    """The only source of an MDP's random numbers, since NumPy may change how it samples other distributions."""
    return np.maximum(rng.random(shape), 2.0**-53)
