"""Estimates of the largest information gain."""

import math

import numpy as np
import torch
from scipy import special
from scipy.stats import qmc

from gp_mdp_envs import checks
from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions.prior import Prior

MOST_ENTRIES = 2**28


def information_gain_bounds(
    prior: Prior, *, input_dim: int, radius: float, points: int, candidates: int = 2048
) -> tuple[Array, Array]:
    """Lower and upper estimates of γ_T(σ², R), the largest ½·logdet(I + K/σ²), for T = 1 to `points`.

    The lower is the gain of points chosen greedily among `candidates` in the ball. Gain is submodular, so no T of
    those candidates gain more than the first t greedy ones plus T times the next one's gain, for any t: that is the
    upper. It does not allow for points between the candidates.

    Args:
        prior: With a `noise_std`.
        input_dim: The dimension of the ball.
        radius: R, in the inputs' units.
        points: The largest T. Both estimates have that many entries, in nats.
        candidates: The number of points to choose among.
    """
    if not isinstance(prior, Prior) or prior.noise_std is None:
        raise ValueError(f"prior must be a Prior with a noise_std, such as Prior(noise_std=0.1), got {prior!r}")
    checks.integer("candidates", candidates, most=2**20)
    checks.integer("points", points, most=min(2**14, MOST_ENTRIES // candidates))
    x = torch.from_numpy(
        checks.positive("radius", radius) * _ball(checks.integer("input_dim", input_dim, most=128), candidates)
    )
    noise, prior = prior.noise_std**2, prior.frozen(input_dim)
    variance, rows, gains = prior.variance(x), x.new_empty(points, len(x)), np.empty(points)
    for t in range(points):
        best = int(variance.argmax())
        largest = max(0.0, float(variance[best]))
        gains[t] = 0.5 * math.log1p(largest / noise)
        rows[t] = (prior.covariance(x[best, None], x)[0] - rows[:t, best] @ rows[:t]) / math.sqrt(largest + noise)
        variance -= rows[t].square()
    lower = gains.cumsum()
    upper = np.array([np.min(lower - gains + count * gains) for count in range(1, points + 1)])
    return lower, np.maximum(lower, upper)


def _ball(dim: int, count: int) -> Array:
    """Evenly spread in the unit ball, with some on its surface, where the variance stays highest."""
    uniform = qmc.Halton(dim + 1, scramble=False).random(count + 2)[2:]
    directions = special.ndtri(uniform[:, 1:])
    radii = np.minimum(1, 1.05 * uniform[:, :1]) ** (1 / dim)
    return radii * directions / np.linalg.norm(directions, axis=1, keepdims=True)
