"""Claim 2."""

import numpy as np
import torch

from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions.prior import Prior
from gp_mdp_envs.seeding import Stream, generator
from psrl_agent.reporting import charts
from psrl_agent.reporting.statistics import estimate
from psrl_agent.theory import evidence
from psrl_agent.theory.claim import Claim, StudyOutcomes
from psrl_agent.theory.figures import Figures, draw_shape
from psrl_agent.theory.studies import StudySizes

RADII = {1: 2.0 ** np.arange(1, 11), 2: 2.0 ** np.arange(1, 6.5, 0.5)}
SPACING = 0.2  # in lengthscales: a peak is then missed by under 1% of its height


def suprema(dim: int, radii: Array, draws: int) -> Array:
    """Of RBF draws over balls, [draws, radii]."""
    axis = torch.arange(-radii[-1], radii[-1] + SPACING / 2, SPACING)[:, None]
    norms = (axis.abs() if dim == 1 else (axis**2 + axis.T**2).sqrt()).flatten().numpy()
    order = norms.argsort()
    ends = np.searchsorted(norms[order], radii, side="right") - 1
    rows = []
    for seed in range(draws):
        f = Prior().draw(generator(seed, Stream.DYNAMICS), input_dim=dim, output_dim=1)
        values = (f.evaluate(axis) if dim == 1 else f.tabulate(axis, axis)).flatten().numpy()
        rows.append(np.maximum.accumulate(values[order])[ends])
    return np.array(rows, dtype=float)


def judge(outcomes: StudyOutcomes[str], sizes: StudySizes, figures: Figures) -> list[evidence.Check]:
    growth, tails = figures.axes("The supremum of prior draws"), figures.axes("Its upper tail, at the largest R")
    checks = []
    for index, (dim, radii) in enumerate(RADII.items()):
        peaks, shape, late = suprema(dim, radii, sizes.prior_draws), np.sqrt(np.log(radii)), len(radii) // 2
        excess = np.sort(peaks[:, -1] - peaks[:, -1].mean())
        checks += [
            evidence.outgrows(f"d = {dim}, supremum over √log R", radii[late:], peaks[:, late:], shape[late:]),
            evidence.at_most(f"d = {dim}: variance of the supremum", estimate(excess**2), 1),
        ]
        charts.band(growth, radii, estimate(peaks), index, f"d = {dim}")
        draw_shape(growth, radii, shape, through=peaks[:, -1].mean(), label="√log R, scaled", index=index)
        above = excess[excess > 0]
        chances = np.arange(len(above), 0, -1) / len(excess)
        tails.step(above, chances, color=charts.colour_of(index), linestyle=charts.DASHES[index], label=f"d = {dim}")
    u = np.linspace(0, 2, 50)
    tails.plot(u, np.exp(-(u**2) / 2), "k:", label="exp(−u²/2)")
    charts.log_scale(growth, "x")
    charts.log_scale(tails, "y")
    growth.set(xlabel="R, in lengthscales", ylabel="supremum over the ball")
    tails.set(xlabel="u", ylabel="chance of exceeding the mean by u")
    return checks


CLAIM = Claim(
    "suprema",
    "The largest value of a GP draw over a ball of radius R grows like √log R, and its upper tail is Gaussian.",
    "Draws of the environments' RBF prior, searched on a grid of a fifth of a lengthscale. Growth is fitted over the "
    "larger half of the radii. The Gaussian tail has a known constant, and with it comes a variance of at most 1.",
    lambda sizes: {},
    judge,
)
