"""Claims 4 and 5, which are about the same draws."""

import numpy as np

from psrl_agent.reporting import charts
from psrl_agent.reporting.statistics import estimate
from psrl_agent.theory import evidence
from psrl_agent.theory.claim import Claim, StudyOutcomes
from psrl_agent.theory.figures import Figures
from psrl_agent.theory.studies import Study, StudySizes
from psrl_agent.theory.variants import KeepsDraws, name_of

RIGHT = "GP-PSRL"
SAMPLERS: dict[str, dict] = {
    RIGHT: {},
    "variance halved": {"variance": 0.5},
    "lengthscales × 4": {"prior": {"lengthscale": [2.0, 4.0]}},
}
EPISODES, HORIZON = 8, 10


def studies(sizes: StudySizes) -> dict[str, Study]:
    return {
        name: Study("GPMDP-1D-v0", EPISODES, sizes.optimism_mdps, name_of(KeepsDraws), {"horizon": HORIZON}, settings)
        for name, settings in SAMPLERS.items()
    }


def judge_optimism(outcomes: StudyOutcomes[str], sizes: StudySizes, figures: Figures) -> list[evidence.Check]:
    checks, axes = [], figures.axes("Drawn minus true optimal value")
    for index, (name, outcome) in enumerate(outcomes.items()):
        gaps = outcome.measured["optimism"]
        check = evidence.zero if name == RIGHT else evidence.not_zero
        checks.append(check(f"{name}: mean per episode", estimate(gaps.mean(1))))
        charts.band(axes, np.arange(1, EPISODES + 1), estimate(gaps), index, name)
    axes.axhline(0, color="black", linewidth=0.8)
    axes.set(xlabel="episode", ylabel="V*(draw) − V*(f)")
    return checks


def judge_simulation(outcomes: StudyOutcomes[str], sizes: StudySizes, figures: Figures) -> list[evidence.Check]:
    outcome, task = outcomes[RIGHT], outcomes[RIGHT].task
    # The policy is optimal for the draw, and in truth it earns V*(f) less its regret.
    left = outcome.measured["optimism"] + outcome.regret
    right = task.horizon * task.reward_bound / task.noise_std * outcome.measured["model_error"]
    axes = figures.axes("Both sides of the simulation lemma")
    for index, (name, side) in enumerate({"value error (left)": left, "model error (right)": right}.items()):
        charts.band(axes, np.arange(1, EPISODES + 1), estimate(side), index, name)
    charts.log_scale(axes, "y")
    axes.set(xlabel="episode", ylabel="return")
    ratio = evidence.of_mean(lambda means: means[0] / means[1], np.column_stack([left.sum(1), right.sum(1)]))
    return [evidence.at_most("left side over right side", ratio, 1)]


OPTIMISM = Claim(
    "optimism",
    "Given the data, the draw and the truth have one distribution, so their optimal values differ by zero on average.",
    f"The first {EPISODES} episodes on GPMDP-1D-v0 with H = {HORIZON}, while the posterior is still wide. Two samplers "
    "are wrong on purpose, and must be caught for the test to count. Checks pool the episodes, and the figure shows "
    "each. A right sampler misses zero one time in twenty.",
    studies,
    judge_optimism,
)
SIMULATION = Claim(
    "simulation-lemma",
    "A policy's value under the draw exceeds its true value, on average, by at most H·R_max/σ times the summed "
    "distance between the two dynamics along the real trajectory.",
    "GP-PSRL's runs from the test of optimism. This bound has no unknown constant, so the ratio shows how loose it is.",
    lambda sizes: {RIGHT: studies(sizes)[RIGHT]},
    judge_simulation,
)
