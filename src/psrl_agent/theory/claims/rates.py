"""Claim 7."""

import math

from matplotlib.axes import Axes

from gp_mdp_envs.functions.kernel_families import STATIONARY
from psrl_agent.reporting import charts
from psrl_agent.theory import evidence
from psrl_agent.theory.claim import Claim, StudyOutcomes
from psrl_agent.theory.figures import ABOVE_FLOOR, Figures, draw_rate, fitted_rate
from psrl_agent.theory.studies import Study, StudySizes
from psrl_agent.theory.variants import PlansFinely, WideningUCB, WideningUCRL, name_of

KERNELS = ("rbf", "matern52", "matern32", "matern12")
LONG = 100  # episodes, past which Matérn 1/2 comes near the usual floor
LONG_HORIZON = 100  # an episode's plan costs more than its steps, so long runs take fewer and longer ones


def studies(sizes: StudySizes) -> dict[tuple[str, str], Study]:
    groups = {
        "GP-PSRL, one state": ("GPMDP-1D-v0", sizes.rate_with_one_state, "psrl"),
        "GP-PSRL, two states": ("GPMDP-v0", sizes.rate_with_two_states, "psrl"),
        "GP-UCRL, one state": ("GPMDP-1D-v0", sizes.optimistic, name_of(WideningUCRL)),
        "GP-TS": ("GPBandit-v0", sizes.bandit, "ts"),
        "GP-UCB": ("GPBandit-v0", sizes.bandit, name_of(WideningUCB)),
    }
    found = {}
    for name, (env_id, episodes, agent) in groups.items():
        two_states = env_id == "GPMDP-v0"
        for kernel in KERNELS[: sizes.kernels_in_two_dimensions if two_states else None]:
            arguments: dict[str, object] = {"kernel": kernel}
            arguments |= {"action_dim": 1} if two_states else {}  # as in the Matérn ids
            long = agent == "psrl" and not two_states and episodes > LONG
            arguments |= {"horizon": LONG_HORIZON} if long else {}
            finely = long and kernel == "matern12"
            mdps = sizes.rate_mdps if agent == "psrl" else sizes.mdps
            found[name, kernel] = Study(env_id, episodes, mdps, name_of(PlansFinely) if finely else agent, arguments)
    return found


def proven_exponent(smoothness: float, dim: int) -> float:
    return 0.5 if smoothness == math.inf else (smoothness + dim) / (2 * smoothness + dim)


def judge(outcomes: StudyOutcomes[tuple[str, str]], sizes: StudySizes, figures: Figures) -> list[evidence.Check]:
    overview = figures.axes("Fitted exponents, with 95% intervals, beside the bound's", height=1 + len(outcomes) / 5)
    checks = []
    for group in dict.fromkeys(group for group, _ in outcomes):
        curves = {kernel: outcome for (name, kernel), outcome in outcomes.items() if name == group}
        for axes, (kernel, outcome) in zip(figures.panels(group, len(curves)), curves.items(), strict=True):
            name, bound = f"{group}, {kernel}", proven_exponent(STATIONARY[kernel].smoothness, outcome.task.input_dim)
            draw_rate(axes, outcome, bound, title=kernel, label="measured")
            checks.append(fitted_rate(name, outcome, bound))
            _add_row(overview, name, checks[-1], bound)
    overview.set(xlabel="exponent of T", xlim=(0, 1.05), ylim=(len(outcomes) - 0.5, -0.5))
    return checks


def _add_row(axes: Axes, name: str, check: evidence.Check, bound: float) -> None:
    of_fit, of_bound = ("", "") if axes.lines else ("fitted", "bound")
    axes.plot(check.value, name, "o", color=charts.colour_of(0), markersize=4, label=of_fit)
    axes.plot([check.low, check.high], [name, name], color=charts.colour_of(0))
    axes.plot(bound, name, "k|", markersize=9, markeredgewidth=1.6, label=of_bound)


CLAIM = Claim(
    "rates",
    "Up to logarithms, regret grows like T^((ν + d)/(2ν + d)) for a Matérn kernel of smoothness ν, and √T for RBF.",
    "d counts states and actions: 2 with one state and in the bandit, and 3 with two states. The floor is the regret "
    "of the planner on the true f, plus the oracle's stated error. An exponent is fitted over the last tenfold of T "
    f"before regret per episode falls to {ABOVE_FLOOR} floors. One that is above the rate by no more than its "
    "hidden logarithms could explain decides nothing. GP-UCRL and GP-UCB run with "
    "β = √(2·log(t^(d/2 + 2)·π²/3δ)) in round t, with δ = 0.1, as for a function drawn from the prior. GP-UCRL has no "
    "proven Bayesian rate, so for it the rate is only a reference. "
    f"Long runs with one state have H = {LONG_HORIZON}, and on Matérn 1/2 a planner with "
    f"{PlansFinely.ACTION_POINTS} actions.",
    studies,
    judge,
)
