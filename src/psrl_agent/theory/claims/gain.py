"""Claim 1."""

import numpy as np

from psrl_agent.reporting import charts
from psrl_agent.reporting.statistics import Estimate, estimate
from psrl_agent.theory import evidence
from psrl_agent.theory.claim import Claim, StudyOutcomes
from psrl_agent.theory.figures import Figures
from psrl_agent.theory.information import information_gain_bounds
from psrl_agent.theory.studies import Study, StudySizes

HUGE = 10_000
SUBLINEAR = 1 - evidence.SLACK


def studies(sizes: StudySizes) -> dict[str, Study]:
    return {k: Study("GPMDP-1D-v0", sizes.short, sizes.mdps, arguments={"kernel": k}) for k in ("rbf", "matern32")}


def judge(outcomes: StudyOutcomes[str], sizes: StudySizes, figures: Figures) -> list[evidence.Check]:
    checks = []
    for kernel, outcome in outcomes.items():
        task, gains = outcome.task, outcome.measured["information_gain"]
        points = np.arange(1, gains.shape[1] + 1) * (task.horizon - 1)
        radius = outcome.measured["largest_input"].max()
        candidates = 2048 if kernel == "rbf" else max(2048, 4 * points[-1])  # a rough kernel would use them up
        bounds = information_gain_bounds(
            task.known_prior, input_dim=task.input_dim, radius=radius, points=points[-1], candidates=candidates
        )
        lower, upper = (bound[points - 1] for bound in bounds)
        unbounded = points / 2 * np.log1p(task.known_prior.signal_std**2 / task.noise_std**2)
        late = evidence.log_spaced(len(points) / 10, len(points)) - 1
        slopes = np.polyfit(np.log(points[late]), np.log([lower[late], upper[late]]).T, 1)[0]
        in_huge_ball = information_gain_bounds(
            task.known_prior, input_dim=task.input_dim, radius=HUGE, points=points[-1]
        )[0]
        shortfall = 1 - in_huge_ball[-1] / unbounded[-1]
        measured = {
            "exponent of γ, between its two estimates": (Estimate(slopes.mean(), *np.sort(slopes)), SUBLINEAR),
            "exponent of the realised gain": (evidence.exponent(points[late], gains[:, late]), SUBLINEAR),
            "its largest share of γ's upper estimate": (estimate((gains / upper).max(1)), 1),
            f"shortfall of γ from linear at R = {HUGE:,}": (Estimate(shortfall, shortfall, shortfall), 0.01),
        }
        checks += [evidence.at_most(f"{kernel}: {name}", *pair) for name, pair in measured.items()]
        axes = figures.axes(f"Information gain, {kernel} kernel, R = {radius:.1f}")
        axes.plot(points, unbounded, "k--", label="R = ∞")
        axes.plot(points, upper, color=charts.colour_of(4), linestyle="-.", label="γ, upper estimate")
        axes.plot(points, lower, color=charts.colour_of(1), linestyle="--", label="γ, lower estimate")
        charts.band(axes, points, estimate(gains), 0, "realised")
        charts.log_scale(axes, "x", "y")
        axes.set(xlabel="transitions", ylabel="nats")
    return checks


CLAIM = Claim(
    "information-gain",
    "Over all of space, the largest information gain is linear in T, and so useless. Within a ball it is sublinear.",
    "The gain of GP-PSRL's own data on GPMDP-1D-v0, beside greedy estimates of γ for the smallest ball that holds "
    "the data of every run. Exponents are fitted over the last tenfold of T.",
    studies,
    judge,
)
