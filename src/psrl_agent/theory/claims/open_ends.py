"""Claim 8."""

from typing import Any

import numpy as np

from psrl_agent.bench import charts
from psrl_agent.bench.statistics import estimate
from psrl_agent.theory import evidence, worst_case
from psrl_agent.theory.claim import Claim, NewAxes, Outcomes
from psrl_agent.theory.claims.rates import fitted_rate
from psrl_agent.theory.sizes import Sizes
from psrl_agent.theory.studies import Study
from psrl_agent.theory.watched import FewInducing, name_of

INDUCING = (4, 8, 16, 32, 64)
NORM = 4.0
CLOSE_ENOUGH = 1.25  # times the exact posterior's regret


def studies(sizes: Sizes) -> dict[Any, Study]:
    def one_state(agent: str, seeds: int, **settings: Any) -> Study:
        return Study("GPMDP-1D-v0", sizes.short, seeds, agent, {"kernel": "rbf"}, settings)

    return {
        "linear": Study("GPMDP-Linear-v0", sizes.short, sizes.mdps),
        "exact": one_state("psrl", sizes.mdps),
        "worst": one_state(worst_case.NAME, sizes.searches, norm=NORM, tries=sizes.tries_per_search),
        "typical": one_state(worst_case.NAME, sizes.searches, norm=NORM, tries=1),
    } | {count: one_state(name_of(FewInducing), sizes.mdps, inducing=count) for count in INDUCING}


def judge(outcomes: Outcomes, sizes: Sizes, new_axes: NewAxes) -> list[evidence.Check]:
    linear = fitted_rate("linear kernel", outcomes["linear"], 0.5, new_axes("The linear kernel"), 0, "GP-PSRL")
    return [linear, _approximation(outcomes, new_axes), _worst_case(outcomes, new_axes)]


def _approximation(outcomes: Outcomes, new_axes: NewAxes) -> evidence.Check:
    totals = np.transpose([outcomes[key].regret.sum(1) for key in (*INDUCING, "exact")])
    axes, sizes = new_axes("Regret against the size of the approximate posterior"), np.array(INDUCING)
    charts.band(axes, sizes, estimate(totals[:, :-1]), 0, "sparse")
    charts.band(axes, sizes, estimate(totals[:, [-1] * len(sizes)]), 1, "exact")
    charts.log_scale(axes, "x")
    axes.set(xlabel="inducing points, at most", ylabel="cumulative regret", xticks=INDUCING)
    axes.minorticks_off()
    ratio = evidence.of_mean(lambda means: means[-2] / means[-1], totals)
    return evidence.at_most(
        f"regret with {INDUCING[-1]} inducing points, over the exact posterior's", ratio, CLOSE_ENOUGH
    )


def _worst_case(outcomes: Outcomes, new_axes: NewAxes) -> evidence.Check:
    axes, finds = new_axes(f"The worst case at norm {NORM:g}: an empirical lower estimate"), outcomes["worst"]
    check = fitted_rate("hard dynamics (a lower estimate)", finds, 1 - 2 * evidence.SLACK, axes, 0, "mean of the finds")
    axes.plot(
        finds.steps,
        finds.regret.cumsum(1)[finds.regret.sum(1).argmax()],
        "-.",
        color=charts.colour_of(4),
        label="the worst find",
    )
    for index, (key, name) in enumerate({"typical": "not searched", "exact": "prior draws"}.items(), 1):
        charts.band(axes, finds.steps, estimate(outcomes[key].regret.cumsum(1)), index, name)
    return check


CLAIM = Claim(
    "open-ends",
    "The bound extends to unbounded kernels, and partly to approximate posteriors. GP-PSRL's worst case is open.",
    f"The limit of {CLOSE_ENOUGH} for the sparse posterior is ours, not a theorem's. For the worst case, hill climbs "
    f"look among one-state dynamics of RKHS norm {NORM:g} for high regret, and each find is scored afresh. That gives "
    "an empirical lower estimate only: agreement means that no dynamics with linear regret were found.",
    studies,
    judge,
)
