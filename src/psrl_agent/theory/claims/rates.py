"""Claim 7."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from gp_mdp_envs.kernels import SMOOTHNESS
from psrl_agent.bench import charts
from psrl_agent.bench.statistics import Estimate, estimate
from psrl_agent.theory import evidence
from psrl_agent.theory.claim import Claim, NewAxes, Outcomes, draw_shape
from psrl_agent.theory.sizes import Sizes
from psrl_agent.theory.studies import Outcome, Study
from psrl_agent.theory.watched import PlansFinely, name_of

KERNELS = ("rbf", "matern52", "matern32", "matern12")
ABOVE_FLOOR = 2
FEWEST_EPISODES = 3
LONG = 100  # episodes, past which Matérn 1/2 comes near the usual floor


def studies(sizes: Sizes) -> dict[Any, Study]:
    groups = {
        "GP-PSRL, one state": ("GPMDP-1D-v0", sizes.one_dimension, "psrl"),
        "GP-PSRL, two states": ("GPMDP-v0", sizes.two_dimensions, "psrl"),
        "GP-UCRL, one state": ("GPMDP-1D-v0", sizes.optimistic, "ucrl"),
        "GP-TS": ("GPBandit-v0", sizes.bandit, "ts"),
        "GP-UCB": ("GPBandit-v0", sizes.bandit, "ucb"),
    }
    found = {}
    for name, (env_id, episodes, agent) in groups.items():
        two_states = env_id == "GPMDP-v0"
        for kernel in KERNELS[: sizes.kernels_in_two_dimensions if two_states else None]:
            arguments = {"kernel": kernel} | ({"action_dim": 1} if two_states else {})  # as in the Matérn ids
            finely = agent == "psrl" and kernel == "matern12" and not two_states and episodes > LONG
            found[name, kernel] = Study(
                env_id, episodes, sizes.mdps, name_of(PlansFinely) if finely else agent, arguments
            )
    return found


def proven_exponent(smoothness: float, dim: int) -> float:
    return 0.5 if smoothness == math.inf else (smoothness + dim) / (2 * smoothness + dim)


def episodes_above_floor(outcome: Outcome) -> int:
    """Until the mean regret over the latest half of the episodes first falls to ABOVE_FLOOR floors."""
    totals, ends = np.concatenate([[0], outcome.regret.mean(0).cumsum()]), np.arange(1, outcome.regret.shape[1] + 1)
    recent = (totals[ends] - totals[ends // 2]) / (ends - ends // 2)
    below = np.flatnonzero(recent < ABOVE_FLOOR * outcome.measured["floor"].mean())
    return int(below[0]) if len(below) else len(ends)


def fitted_rate(name: str, outcome: Outcome, bound: float, axes: Axes, index: int, label: str) -> evidence.Check:
    """Draws the curve, its floor and the bound's slope over the span that is fitted."""
    last, steps, totals = episodes_above_floor(outcome), outcome.steps, outcome.regret.cumsum(1)
    shown = evidence.log_spaced(1, len(steps)) - 1
    charts.band(axes, steps[shown], estimate(totals[:, shown]), index, label)
    floor = outcome.measured["floor"].mean() * (shown + 1)
    axes.plot(steps[shown], floor, color=charts.colour_of(index), linewidth=0.6, alpha=0.7)
    charts.log_scale(axes, "x", "y")
    axes.set(xlabel="T (thin lines: floors; dots: the bounds' slopes where fitted)", ylabel="cumulative regret")
    if last < FEWEST_EPISODES:
        unknown = Estimate(*np.full(3, np.nan))
        return evidence.at_most(f"{name}: exponent (too few episodes are above the floor)", unknown, bound)
    span = evidence.log_spaced(last / 10, last) - 1
    draw_shape(axes, steps[span], steps[span] ** bound, through=totals[:, span[0]].mean(), at=0, label="", index=index)
    quantity = f"{name}: exponent over T = {steps[span[0]]:,} to {steps[span[-1]]:,}"
    # The bound hides about (d + 2)/2 powers of log T, each of which adds 1 / log T to its slope.
    logarithms = (outcome.task.input_dim + 2) / 2 / np.log(steps[span]).mean()
    fitted = evidence.exponent(steps[span], totals[:, span])
    return evidence.at_most(quantity, fitted, bound, slack=evidence.SLACK, doubt=logarithms)


def judge(outcomes: Outcomes, sizes: Sizes, new_axes: NewAxes) -> list[evidence.Check]:
    checks, figures = [], {name: new_axes(name) for name in dict.fromkeys(name for name, _ in outcomes)}
    for (name, kernel), outcome in outcomes.items():
        bound = proven_exponent(SMOOTHNESS[kernel], outcome.task.input_dim)
        checks.append(fitted_rate(f"{name}, {kernel}", outcome, bound, figures[name], KERNELS.index(kernel), kernel))
    return checks


CLAIM = Claim(
    "rates",
    "Up to logarithms, regret grows like T^((ν + d)/(2ν + d)) for a Matérn kernel of smoothness ν, and √T for RBF.",
    "d counts states and actions: 2 with one state and in the bandit, and 3 with two states. The floor is the regret "
    "of the planner on the true f, plus the oracle's stated error. An exponent is fitted over the last tenfold of T "
    f"before regret per episode falls to {ABOVE_FLOOR} floors. One that is above the rate by no more than its hidden "
    "logarithms could explain decides nothing. GP-UCRL and GP-UCB run with a constant β, of 1 and 2, which no proof "
    "covers: for them the rate is only a reference.",
    studies,
    judge,
)
