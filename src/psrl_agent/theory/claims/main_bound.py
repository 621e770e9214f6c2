"""Claim 6."""

import math

import numpy as np

from gp_mdp_envs.mdp.task import Task
from psrl_agent.reporting import charts
from psrl_agent.reporting.statistics import estimate
from psrl_agent.theory import evidence
from psrl_agent.theory.claim import Claim, StudyOutcomes
from psrl_agent.theory.figures import Figures, draw_shape
from psrl_agent.theory.information import information_gain_bounds
from psrl_agent.theory.studies import Study, StudyOutcome, StudySizes

HORIZONS = (5, 10, 20, 40, 80, 160)
FEWEST_EPISODES = 10  # at the longest horizon; the others get as many steps
BLOCKS = (1, 2, 4, 8)  # of one state and one action
STEPS_AT_EACH_SIZE = 400


def by_dimension(sizes: StudySizes) -> dict[int, Study]:
    """GPMDP-v0 with d inputs."""
    shapes: dict[int, dict] = {2: {"state_dim": 1, "action_dim": 1}, 3: {"action_dim": 1, "kernel": "rbf"}, 4: {}}
    return {d: Study("GPMDP-v0", sizes.short, sizes.mdps, arguments=shape) for d, shape in shapes.items()}


def studies(sizes: StudySizes) -> dict[tuple[str, int], Study]:
    smallest = by_dimension(sizes)[2]
    found: dict[tuple[str, int], Study] = {("T", 2): smallest}
    for h in HORIZONS[: HORIZONS.index(sizes.longest_horizon) + 1]:
        episodes, arguments = FEWEST_EPISODES * sizes.longest_horizon // h, smallest.arguments | {"horizon": h}
        found["H", h] = Study("GPMDP-v0", episodes, sizes.horizon_mdps, arguments=arguments)
    for blocks in BLOCKS[: BLOCKS.index(sizes.most_blocks) + 1]:
        arguments = {"blocks": blocks, "block_states": 1}
        found["d", 2 * blocks] = Study("GPMDP-Factored-v0", STEPS_AT_EACH_SIZE // 20, sizes.mdps, arguments=arguments)
    return found


def gamma(task: Task, steps: int) -> float:
    """The lower estimate of γ_T(σ², d·√log T). An output's kernel sees only its own block of the ball."""
    radius, block = task.input_dim * math.sqrt(math.log(steps)), task.of_block
    return information_gain_bounds(block.known_prior, input_dim=block.input_dim, radius=radius, points=steps)[0][-1]


def judge(outcomes: StudyOutcomes[tuple[str, int]], sizes: StudySizes, figures: Figures) -> list[evidence.Check]:
    def totals(kind: str) -> np.ndarray:
        return np.transpose([each.regret.sum(1) for key, each in outcomes.items() if key[0] == kind])

    checks = [_against_time(outcomes["T", 2], figures)]
    horizons, dims = (np.array([x for key, x in outcomes if key == kind]) for kind in "Hd")
    gammas = np.array([gamma(outcomes["d", d].task, STEPS_AT_EACH_SIZE) for d in dims])
    for kind, x, shape, formula in (("H", horizons, horizons, "H"), ("d", dims, dims * np.sqrt(gammas), "d·√γ")):
        checks.append(evidence.outgrows(f"regret over {formula}, against {kind}", x, totals(kind), shape))
        axes = figures.axes(f"Regret in {outcomes[kind, x[0]].steps[-1]:,} steps against {kind}")
        charts.band(axes, x, estimate(totals(kind)), 0, "GP-PSRL")
        draw_shape(axes, x, shape, through=totals(kind)[:, 0].mean(), at=0, label=f"{formula}, scaled")
        charts.log_scale(axes, "x", "y")
        axes.set(xlabel=kind, ylabel="cumulative regret", xticks=x, xticklabels=x)
    return checks


def _against_time(outcome: StudyOutcome, figures: Figures) -> evidence.Check:
    shown = evidence.log_spaced(1, len(outcome.steps), 10) - 1
    steps, regret = outcome.steps[shown], outcome.regret.cumsum(1)[:, shown]
    gammas = np.array([gamma(outcome.task, t) for t in steps.tolist()])
    new, old = np.sqrt(gammas * steps * np.log(steps)), gammas * np.sqrt(steps)
    axes = figures.axes("Regret against T, d = 2")
    charts.band(axes, steps, estimate(regret), 0, "GP-PSRL")
    draw_shape(axes, steps, new, through=regret[:, 0].mean(), at=0, label="√(γT log T), scaled")
    draw_shape(axes, steps, old, through=regret[:, 0].mean(), at=0, label="γ√T, scaled", index=4)
    charts.log_scale(axes, "x", "y")
    axes.set(xlabel="T", ylabel="cumulative regret")
    late = steps >= steps[-1] / 10
    return evidence.outgrows("regret over √(γT log T), against T", steps[late], regret[:, late], new[late])


CLAIM = Claim(
    "main-bound",
    "Regret is O(H·d·√(γ_T·T·log T)), with γ_T over a ball of radius d·√log T. The earlier bound was γ_T·√T.",
    "GP-PSRL on GPMDP-v0 against T and H, with the greedy lower estimate of γ. Growth with T is fitted over its last "
    "tenfold. Against d it plays GPMDP-Factored-v0, with more and more blocks of one state and one action. That "
    "regret is exact, and includes what the value planner loses from d = 8. The reward is a mean over blocks, so it "
    "keeps its bound, and a perfect planner's regret would not grow at all. Data under the newer shape are under the "
    "older one too, so they cannot show that either is tight.",
    studies,
    judge,
)
