"""Draws from a stationary GP prior, as finite sums of cosines."""

import numpy as np
import torch
from scipy import special
from torch import Tensor

from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions.base import Constants, Function, in_chunks
from gp_mdp_envs.functions.kernels.kernel import Kernel

# In units of 1 / lengthscale. Beyond it float32 phases lose their digits. Even Matérn 1/2 has under
# 0.1% of its variance out there, and that variance is kept, at this frequency.
LARGEST_FREQUENCY = 4096.0


class SpectralSum(Function):
    """f_i(x) = Σ_j amplitudes[i, j] · cos(frequencies[i, j] · x + phases[i, j])."""

    def __init__(self, *, frequencies: Array, phases: Array, amplitudes: Array) -> None:
        self.output_dim, self.size, self.input_dim = frequencies.shape
        self._frequencies = np.ascontiguousarray(frequencies.reshape(-1, self.input_dim).T)
        self._phases, self._amplitudes = phases.ravel(), amplitudes
        self._constants = Constants(self._frequencies, self._phases, amplitudes)

    def evaluate(self, x: Tensor) -> Tensor:
        frequencies, phases, amplitudes = self._constants.like(x)

        def compute(rows: Tensor) -> Tensor:
            waves = torch.addmm(phases, rows, frequencies).cos_()
            return waves.view(len(rows), *amplitudes.shape).mul_(amplitudes).sum(-1)

        return in_chunks(compute, x, width=len(phases))

    def tabulate(self, states: Tensor, actions: Tensor) -> Tensor:
        """cos(u + v) = cos u · cos v − sin u · sin v makes the table a matrix product."""
        frequencies, phases, amplitudes = self._constants.like(states)
        split = states.shape[1]

        def by_output(angles: Tensor) -> Tensor:
            return angles.view(len(angles), *amplitudes.shape).transpose(0, 1)

        def block(some_actions: Tensor) -> Tensor:
            v = by_output(some_actions @ frequencies[split:])
            cos_v, sin_v = (v.cos().mul_(amplitudes[:, None]).mT, v.sin().mul_(amplitudes[:, None]).mT)

            def compute(rows: Tensor) -> Tensor:
                u = by_output(torch.addmm(phases, rows, frequencies[:split]))
                return torch.bmm(u.cos(), cos_v).baddbmm_(u.sin(), sin_v, alpha=-1)

            return in_chunks(compute, states, width=len(phases) // 4, dim=1)

        return in_chunks(block, actions, width=len(phases) // 64, dim=2)

    def at_point(self, x: Array) -> Array:
        waves = x.dot(self._frequencies)
        waves += self._phases
        torch.from_numpy(waves).cos_()  # four times faster than NumPy's float64 cosine
        return np.vecdot(waves.reshape(self._amplitudes.shape), self._amplitudes)


class SharedSpectralSum(Function):
    """f(x) = Σ_j a_j · cos(w_j · x) + b_j · sin(w_j · x), with vectors a_j and b_j: all outputs share the waves."""

    def __init__(self, *, frequencies: Array, cosine_weights: Array, sine_weights: Array) -> None:
        (self.size, self.input_dim), self.output_dim = frequencies.shape, len(cosine_weights)
        self._constants = Constants(frequencies, cosine_weights, sine_weights)

    def evaluate(self, x: Tensor) -> Tensor:
        frequencies, a, b = self._constants.like(x)

        def compute(rows: Tensor) -> Tensor:
            angles = frequencies @ rows.T
            return (a @ angles.cos()).addmm_(b, angles.sin() if x.requires_grad else angles.sin_())

        return in_chunks(compute, x, width=2 * self.size, dim=1).T

    def tabulate(self, states: Tensor, actions: Tensor) -> Tensor:
        """The angles v of the smaller side rotate the weights; those of the other, u, meet them in a product."""
        frequencies, a, b = self._constants.like(states)
        sides = [(states, frequencies[:, : states.shape[1]].T), (actions, frequencies[:, states.shape[1] :].T)]
        states_are_fewer = len(states) < len(actions)
        (few, few_frequencies), (many, many_frequencies) = sides if states_are_fewer else sides[::-1]
        v = few @ few_frequencies
        cos_v, sin_v, a, b = v.cos(), v.sin(), a[:, None], b[:, None]
        with_cos = (a * cos_v).addcmul_(b, sin_v).flatten(0, 1)
        with_sin = (b * cos_v).addcmul_(a, sin_v, value=-1).flatten(0, 1)

        def compute(rows: Tensor) -> Tensor:
            u = rows @ many_frequencies
            return (with_cos @ u.cos().T).addmm_(with_sin, u.sin_().T)

        table = in_chunks(compute, many, width=self.size // 2, dim=1).view(self.output_dim, len(few), len(many))
        return table if states_are_fewer else table.mT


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
