"""Draws from a stationary GP prior, as finite sums of cosines."""

import numpy as np
import torch
from scipy import special
from torch import Tensor

from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions import Constants, Function, in_chunks
from gp_mdp_envs.kernels import Kernel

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


def draw_spectral_sum(
    kernel: Kernel, rng: np.random.Generator, *, input_dim: int, output_dim: int, size: int
) -> SpectralSum:
    """A draw with exactly the kernel's covariance, and with `size` frequencies of its own for each output.

    Radii are stratified, with tail probability u³ for uniform u and weight 3u² to undo that. Plain sampling
    mostly misses the high frequencies, and they are all the variance that is left near dense data.

    Only `rng.random` is used, since NumPy may change how it samples other distributions.
    """

    def uniform(*shape: int) -> Array:
        return np.maximum(rng.random((output_dim, size, *shape)), 2.0**-53)

    u = (np.arange(size) + uniform()) / size
    radii = np.minimum(kernel.frequency_radius(u**3, input_dim), LARGEST_FREQUENCY)
    directions = special.ndtri(uniform(input_dim))
    directions /= np.linalg.norm(directions, axis=-1, keepdims=True)
    rayleigh = np.sqrt(-2 * np.log(uniform()))
    return SpectralSum(
        frequencies=radii[..., None] * directions / kernel.lengthscales(input_dim),
        phases=2 * np.pi * uniform(),
        amplitudes=kernel.signal_std * np.sqrt(3 * u**2 / size) * rayleigh,
    )
