"""Every interval that a report prints covers the truth, or is left out."""

import interval_coverage
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats

from psrl_agent.bench.report.leaderboard import leaderboard, tables_of
from psrl_agent.bench.report.summary import summarise
from psrl_agent.bench.specs.suites import CORE
from psrl_agent.bench.store.index import keys_of
from psrl_agent.bench.store.reference_runs import ReferenceRuns
from psrl_agent.bench.store.results import frame_of, read_results
from psrl_agent.plots import plot_cumulative, plot_per_episode
from psrl_agent.reporting.statistics import estimate, holm


@pytest.mark.slow
@pytest.mark.parametrize("count", [5, 10, 20])
def test_totals_of_the_shipped_runs_are_covered(count):
    assert min(interval_coverage.of_totals(count, trials=500).values()) >= 0.9


def test_paired_differences_are_covered():
    assert min(interval_coverage.of_differences(7).values()) >= 0.9


@pytest.mark.slow
def test_the_scores_of_an_agent_that_rarely_succeeds_are_covered():
    assert min(interval_coverage.of_scores(20, "greedy-online", trials=100).values()) >= 0.9


@pytest.mark.parametrize("chance", [0.01, 0.05, 0.1, 0.2, 0.5])
@pytest.mark.parametrize("count", [5, 20, 100])
def test_a_rare_success_is_allowed_for(chance, count):
    regrets = 1.0 * (np.random.default_rng(0).random((count, 500)) > chance)
    _, low, high = estimate(regrets)
    assert np.mean((low <= 1 - chance) & (1 - chance <= high)) >= 0.9


@given(arrays(float, st.integers(5, 7), elements=st.integers(-1000, 1000), unique=True))
def test_without_that_allowance_the_interval_of_few_samples_is_students(samples):
    expected = stats.ttest_1samp(samples, 0).confidence_interval()
    assert estimate(samples, scale=0)[1:] == pytest.approx(tuple(expected))


def test_with_many_samples_the_allowance_fades():
    samples = np.random.default_rng(0).gamma(2.0, size=2000)
    mean, _, high = estimate(samples)
    assert high - mean == pytest.approx(1.96 * stats.sem(samples), rel=0.06)


@given(st.lists(st.integers(0, 256), max_size=8), st.integers(0, 255))
def test_holms_p_values_reject_what_his_step_down_procedure_does(numerators, level):
    """Fractions of 256 multiply exactly, so ties with the level are tested too."""
    p, alpha = np.array(numerators) / 256, level / 256
    rejected = set()
    for index in sorted(range(len(p)), key=lambda index: p[index]):
        if p[index] * (len(p) - len(rejected)) > alpha:
            break
        rejected.add(index)
    assert set(np.flatnonzero(holm(p) <= alpha)) == rejected
    assert np.all((p <= holm(p)) & (holm(p) <= 1))


def first_mdps(count):
    shipped = ReferenceRuns(CORE)
    return read_results(shipped, only={key for key in keys_of(shipped.index()) if key[2] < count})


@pytest.mark.parametrize("count", [2, 4, 5, 20])
def test_the_leaderboard_has_intervals_only_from_five_mdps_and_none_is_zero(count):
    results = first_mdps(count)
    scores, gaps = tables_of(leaderboard(CORE, results, [agent.label for agent in results[0].agents], "psrl"))
    for table, bare in ((scores, ("oracle", "random")), (gaps, ())):
        for agent, _, *cells in table.rows[1:]:
            assert all(("±" in cell) == (count >= 5 and agent not in bare) and "± 0.00" not in cell for cell in cells)
    assert ("95%" in scores.caption) == (count >= 5)


def test_single_episodes_and_the_oracle_have_no_interval():
    smooth = first_mdps(20)[0]
    agents = summarise(smooth, "psrl")["agents"]
    assert agents["psrl"]["cumulative"]["low"] < agents["psrl"]["cumulative"]["mean"]
    assert agents["psrl"]["last_episodes"]["low"] is None and agents["oracle"]["cumulative"]["low"] is None
    frame = frame_of([smooth], {})
    for plot, agent, has_band in (
        (plot_cumulative, "psrl", True),
        (plot_cumulative, "oracle", False),
        (plot_per_episode, "psrl", False),
    ):
        assert bool(plot(frame[frame["agent"] == agent]).collections[0].get_paths()) == has_band
