"""The value function's form, a sum of sine waves, and its fit to values and slopes.

Slopes tell as much per sample as there are state coordinates, which is what lets thousands of samples do in 16
dimensions. Waves make two things exact and cheap: the best amplitudes, and the mean under Gaussian noise.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from gp_mdp_envs.functions.base import in_chunks

SLOPE_WEIGHT = 0.3
RIDGE = 0.01  # large amplitudes that cancel on the samples would not cancel elsewhere, and the search would find that
BATCH = 256
LEARNING_RATES = 0.1, 0.003  # of frequencies and phases; of amplitudes
SPARSITY = 0.05


@dataclass(frozen=True)
class Waves:
    """min(ceiling, offset + Σ_j amplitudes_j · sin(x · frequencies_j + phases_j))."""

    frequencies: Tensor
    phases: Tensor
    amplitudes: Tensor
    offset: float = 0.0
    ceiling: float = math.inf

    @classmethod
    def random(cls, dim: int, count: int, rng: np.random.Generator, *, like: Tensor) -> "Waves":
        """Zero everywhere. Most waves run along two coordinates, as most of a value lies in few interactions."""
        used = (rng.random((dim, count)).argsort(0) < 2) | (np.arange(count) % 4 == 3)
        frequencies = (
            rng.standard_normal((dim, count)) * used * np.where(used.all(0) & (dim > 2), 1.4, 2) / np.sqrt(used.sum(0))
        )
        return cls(
            like.new_tensor(frequencies), like.new_tensor(rng.uniform(0, 2 * np.pi, count)), like.new_zeros(count)
        )

    def angles(self, x: Tensor) -> Tensor:
        return torch.addmm(self.phases, x, self.frequencies)

    def __call__(self, x: Tensor) -> Tensor:
        sums = in_chunks(lambda rows: self.angles(rows).sin_() @ self.amplitudes, x, width=len(self.phases))
        return sums.add_(self.offset).clamp_(max=self.ceiling)

    def blurred(self, noise_std: Tensor) -> "Waves":
        """E of this at x + noise, but for the ceiling."""
        damping = (noise_std[:, None] * self.frequencies).square().sum(0).mul_(-0.5).exp_()
        return replace(self, amplitudes=self.amplitudes * damping)


class Features:
    """Some waves' sines and cosines at fixed points, so that other amplitudes cost only a product."""

    def __init__(self, waves: Waves, x: Tensor) -> None:
        self._waves, angles = waves, waves.angles(x)
        self._sines, self._cosines = angles.sin(), angles.cos_()
        self._factor: Tensor | None = None

    def values_and_slopes(self, waves: Waves) -> tuple[Tensor, Tensor]:
        values = (self._sines @ waves.amplitudes).add_(waves.offset).clamp_(max=waves.ceiling)
        return values, self._cosines @ (waves.frequencies * waves.amplitudes).T

    def fitted(self, values: Tensor, slopes: Tensor) -> Waves:
        """The amplitudes of least squares."""
        frequencies, means = self._waves.frequencies, self._sines.mean(0)
        if self._factor is None:
            centred = self._sines - means
            gram = (
                centred.T @ centred + SLOPE_WEIGHT * (self._cosines.T @ self._cosines) * (frequencies.T @ frequencies)
            ).double()
            gram.diagonal().add_(RIDGE * gram.diagonal().mean() + 1e-12)
            self._factor = torch.linalg.cholesky(gram)
        mean = values.mean()
        moments = (values - mean) @ self._sines + SLOPE_WEIGHT * ((slopes.T @ self._cosines) * frequencies).sum(0)
        amplitudes = torch.cholesky_solve(moments.double()[:, None], self._factor)[:, 0].to(values)
        return replace(
            self._waves, amplitudes=amplitudes, offset=float(mean - means @ amplitudes), ceiling=float(values.max())
        )


def turned(waves: Waves, x: Tensor, values: Tensor, slopes: Tensor, *, steps: int, rng: np.random.Generator) -> Waves:
    """With better frequencies and phases, by Adam. Each frequency is nudged towards fewer coordinates."""
    unit = float(values.std())
    if not unit > 1e-6 * float(values.abs().max()):
        return waves
    values, slopes = (values - (values - waves.angles(x).sin_() @ waves.amplitudes).mean()) / unit, slopes / unit
    parameters = frequencies, phases, amplitudes = (
        waves.frequencies.clone(),
        waves.phases.clone(),
        waves.amplitudes / unit,
    )
    adam = torch.optim.Adam(
        [{"params": [frequencies, phases]}, {"params": [amplitudes]}], betas=(0.9, 0.99), fused=True
    )
    for step, rows in enumerate(torch.from_numpy(rng.integers(len(x), size=(steps, BATCH))).to(x.device)):
        for parameter, gradient in zip(
            parameters, gradients(Waves(*parameters), x[rows], values[rows], slopes[rows]), strict=True
        ):
            parameter.grad = gradient
        share = min(1, (step + 1) / 5, 2 * (1 - step / steps))
        for group, rate in zip(adam.param_groups, LEARNING_RATES, strict=True):
            group["lr"] = share * rate
        adam.step()
        sparser = torch.nn.functional.softshrink(frequencies, SPARSITY * share * LEARNING_RATES[0])
        torch.mul(sparser, (frequencies.square().sum(0) / (sparser.square().sum(0) + 1e-18)).sqrt_(), out=frequencies)
    return replace(waves, frequencies=frequencies, phases=phases, amplitudes=unit * amplitudes)


def gradients(waves: Waves, x: Tensor, values: Tensor, slopes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Of half the squared errors, by frequencies, phases and amplitudes. Autograd would take twice as long."""
    frequencies, amplitudes, angles = waves.frequencies, waves.amplitudes, waves.angles(x)
    sines, cosines = angles.sin(), angles.cos_()
    errors = sines @ amplitudes - values
    slope_errors = SLOPE_WEIGHT * (cosines @ (frequencies * amplitudes).T - slopes)
    through_slopes = slope_errors.T @ cosines
    by_angle = (cosines * errors[:, None]).addcmul_(sines, slope_errors @ frequencies, value=-1)
    return (
        (x.T @ by_angle + through_slopes) * amplitudes,
        by_angle.sum(0) * amplitudes,
        errors @ sines + (through_slopes * frequencies).sum(0),
    )
