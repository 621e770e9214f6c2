"""Claim 8."""

import numpy as np

from psrl_agent.reporting import charts
from psrl_agent.reporting.statistics import estimate
from psrl_agent.theory import evidence, worst_case
from psrl_agent.theory.claim import Claim, StudyOutcomes
from psrl_agent.theory.figures import Figures, draw_rate, fitted_rate
from psrl_agent.theory.studies import Study, StudySizes
from psrl_agent.theory.variants import FewInducing, name_of

INDUCING = (4, 8, 16, 32, 64)
NORM = 4.0
SUBLINEAR = 1 - 2 * evidence.SLACK  # so that the slack still leaves it short of linear
CLOSE_ENOUGH = 1.25  # times the exact posterior's regret


def studies(sizes: StudySizes) -> dict[str | int, Study]:
    def one_state(agent: str, seeds: int, **settings: object) -> Study:
        return Study("GPMDP-1D-v0", sizes.short, seeds, agent, {"kernel": "rbf"}, settings)

    found: dict[str | int, Study] = {
        "linear": Study("GPMDP-Linear-v0", sizes.short, sizes.mdps),
        "exact": one_state("psrl", sizes.mdps),
        "worst": one_state(worst_case.NAME, sizes.searches, norm=NORM, tries=sizes.tries_per_search),
        "typical": one_state(worst_case.NAME, sizes.searches, norm=NORM, tries=1),
    }
    for count in INDUCING:
        found[count] = one_state(name_of(FewInducing), sizes.mdps, inducing=count)
    return found


def judge(outcomes: StudyOutcomes[str | int], sizes: StudySizes, figures: Figures) -> list[evidence.Check]:
    draw_rate(figures.axes("The linear kernel"), outcomes["linear"], 0.5, title="linear", label="GP-PSRL")
    linear = fitted_rate("linear kernel", outcomes["linear"], 0.5)
    return [linear, _approximation(outcomes, figures), _worst_case(outcomes, figures)]


def _approximation(outcomes: StudyOutcomes[str | int], figures: Figures) -> evidence.Check:
    totals = np.transpose([outcomes[key].regret.sum(1) for key in (*INDUCING, "exact")])
    axes, sizes = figures.axes("Regret against the size of the approximate posterior"), np.array(INDUCING)
    charts.band(axes, sizes, estimate(totals[:, :-1]), 0, "sparse")
    charts.band(axes, sizes, estimate(totals[:, [-1] * len(sizes)]), 1, "exact")
    charts.log_scale(axes, "x")
    axes.set(xlabel="inducing points, at most", ylabel="cumulative regret", xticks=INDUCING)
    axes.minorticks_off()
    ratio = evidence.of_mean(lambda means: means[-2] / means[-1], totals)
    return evidence.at_most(
        f"regret with {INDUCING[-1]} inducing points, over the exact posterior's", ratio, CLOSE_ENOUGH
    )


def _worst_case(outcomes: StudyOutcomes[str | int], figures: Figures) -> evidence.Check:
    axes, finds = figures.axes(f"The worst case at norm {NORM:g}: an empirical lower estimate"), outcomes["worst"]
    worst = finds.regret[finds.regret.sum(1).argmax()]
    axes.plot(finds.steps, worst.cumsum(), color=charts.colour_of(4), linewidth=0.9, label="the worst find")
    for index, key, name in ((1, "typical", "not searched"), (6, "exact", "prior draws")):
        charts.band(axes, finds.steps, estimate(outcomes[key].regret.cumsum(1)), index, name)
    draw_rate(axes, finds, SUBLINEAR, title="a lower estimate", label="mean of the finds")
    return fitted_rate("hard dynamics (a lower estimate)", finds, SUBLINEAR)


CLAIM = Claim(
    "open-ends",
    "The bound extends to unbounded kernels, and partly to approximate posteriors. GP-PSRL's worst case is open.",
    f"The limit of {CLOSE_ENOUGH} for the sparse posterior is ours, not a theorem's. For the worst case, hill climbs "
    f"look among one-state dynamics of RKHS norm {NORM:g} for high regret, and each find is scored afresh. That gives "
    "an empirical lower estimate only: agreement means that no dynamics with linear regret were found.",
    studies,
    judge,
)
