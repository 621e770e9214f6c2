import dataclasses
import itertools
import json
import shutil

import gymnasium as gym
import numpy as np
import pytest
import reference
from benchmarking import (
    FIXTURES,
    quickly,  # noqa: F401
)
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from gp_mdp_envs import Prior, solve
from psrl_agent.bench.store.folder import Store
from psrl_agent.cli import main
from psrl_agent.importing import import_named
from psrl_agent.reporting import charts
from psrl_agent.reporting.statistics import Estimate, estimate
from psrl_agent.theory import (
    Finding,
    check_claims,
    evidence,
    figures,
    information_gain_bounds,
    probes,
    studies,
    worst_case,
)
from psrl_agent.theory.claims import CLAIMS, optimism, rates, states, suprema
from psrl_agent.theory.figures import Figures
from psrl_agent.theory.information import _ball
from psrl_agent.theory.studies import Study, StudyOutcome
from psrl_agent.theory.variants import KeepsDraws

FIXTURE = FIXTURES / "theory-v1"


@pytest.mark.slow
@pytest.mark.parametrize("sampler", optimism.SAMPLERS)
def test_optimism_is_zero_for_our_sampler_and_catches_wrong_ones(sampler):
    gaps = []
    for seed in range(60):
        env = gym.make("GPMDP-1D-v0", mdp_seed=seed, horizon=5)
        agent = KeepsDraws(env, seed, **optimism.SAMPLERS[sampler]).learn(env, episodes=6)
        gaps.append(probes.optimism(env.unwrapped.mdp, agent.draws).mean())
    assert evidence.zero("", estimate(np.array(gaps))).verdict == (
        "agrees" if sampler == optimism.RIGHT else "disagrees"
    )


@pytest.mark.slow
def test_optimism_is_a_difference_of_optimal_values():
    first, second = (gym.make("GPMDP-1D-v0", mdp_seed=seed) for seed in (0, 1))
    found = probes.optimism(first.unwrapped.mdp, [second.unwrapped.mdp.dynamics])
    assert found == pytest.approx([solve(second).value - solve(first).value], abs=0.1)


@given(family=st.sampled_from(reference.FAMILIES), radius=st.floats(0.1, 5), noise_std=st.floats(0.05, 1))
def test_the_bounds_hold_the_largest_gain_over_every_choice_of_points(family, radius, noise_std):
    prior = Prior(family, noise_std=noise_std)
    lower, upper = information_gain_bounds(prior, input_dim=2, radius=radius, points=3, candidates=7)
    choices = map(np.array, itertools.combinations_with_replacement(radius * _ball(2, 7), 3))
    largest = max(reference.posterior(family, x, np.zeros((3, 1)), x, noise_std)[2] for x in choices)
    assert (1 - 1 / np.e) * largest <= lower[-1] <= largest + 1e-6 <= upper[-1] + 2e-6


def test_in_a_huge_ball_the_gain_is_linear():
    lower, upper = information_gain_bounds(Prior(noise_std=0.1), input_dim=3, radius=1e3, points=50)
    np.testing.assert_allclose([lower, upper], [np.arange(1, 51) / 2 * np.log(101)] * 2)


@pytest.mark.slow
def test_suprema_follow_rices_formula():
    """Upcrossings of a high level u are nearly a Poisson process, of rate exp(−u²/2) / 2π."""
    peaks = suprema.suprema(1, np.array([10.0, 100.0]), 200)
    median = np.sqrt(2 * np.log(200 / (2 * np.pi * np.log(2))))
    assert np.median(peaks[:, 1]) == pytest.approx(median, abs=0.1) and (peaks[:, 0] <= peaks[:, 1]).all()


def test_random_play_finds_the_states_that_the_environment_does():
    env, largest = gym.make("GPMDP-v0", action_dim=1), []
    env.action_space.seed(0)
    for episode in range(100):
        visited = [env.reset(seed=episode)[0], *(env.step(env.action_space.sample())[0] for _ in range(19))]
        largest.append(np.linalg.norm(visited, axis=1).max())
    assert stats.ks_2samp(largest, states.largest_states(2, 0)).pvalue > 0.01


def test_the_searched_dynamics_have_the_norm_they_are_given():
    task, centres = gym.make("GPMDP-1D-v0").unwrapped.task, worst_case.CENTRES.numpy()
    coordinates = np.random.default_rng(0).normal(size=len(centres))
    values = worst_case.dynamics_of(task, coordinates)(centres)[:, 0]
    gram = reference.covariance("rbf", centres, centres, lengthscale=np.array([0.5, 1]))
    assert values @ np.linalg.solve(gram, values) == pytest.approx(coordinates @ coordinates)


def test_intervals_for_an_exponent_cover_it():
    rng, x = np.random.default_rng(0), np.geomspace(1, 10, 6)
    mean_slope = np.polyfit(np.log(x), np.log(x**0.7 * np.exp(0.005 * np.log(x) ** 2)), 1)[0]
    samples = rng.gamma(4, size=(300, 20, 1)) * x ** rng.normal(0.7, 0.1, (300, 20, 1))
    assert (
        0.92 < np.mean([low < mean_slope < high for _, low, high in (evidence.exponent(x, s) for s in samples)]) < 0.99
    )


@pytest.mark.parametrize(
    ("power", "verdict"), [(0.3, "agrees"), (0.5, "agrees"), (0.55, "cannot decide"), (0.7, "disagrees")]
)
def test_a_bound_is_judged_by_whether_the_data_outgrow_it(power, verdict):
    x = np.geomspace(1, 100, 5)
    samples = x ** (power + np.linspace(-0.02, 0.02, 10)[:, None])
    assert evidence.outgrows("", x, samples, np.sqrt(x)).verdict == verdict


def test_a_claim_agrees_only_if_all_its_checks_do():
    def verdict(*highs):
        checks = tuple(evidence.at_most("", Estimate(high - 1, high - 2, high), 0) for high in highs)
        return Finding(1, "", "", checks).verdict

    assert [verdict(-1, -1), verdict(-1, 3, 1)] == ["agrees", "disagrees"]
    assert verdict(-1, 1) == verdict(-1, np.nan) == verdict() == "cannot decide"


def test_rates_are_not_fitted_below_the_floor():
    regret = np.tile(np.r_[np.ones(20), np.full(80, 0.01)], (3, 1))
    assert 20 <= figures.episodes_above_floor(StudyOutcome(None, regret, {"floor": np.full(3, 0.01)})) <= 40
    assert figures.episodes_above_floor(StudyOutcome(None, regret, {"floor": np.full(3, 0.001)})) == 100
    assert [rates.proven_exponent(nu, 2) for nu in (0.5, np.inf)] == pytest.approx([2.5 / 3, 0.5])


@pytest.mark.slow
def test_every_claim_gets_figures_and_a_verdict_and_resumes(tmp_path, monkeypatch, capsys):
    def shrunk(study, runs=Study.runs):
        """Every MDP becomes the cheapest that can be solved."""
        small = {"state_dim": 1, "action_dim": 1, "noise_std": 0.4, "reward_bound": 1} if "MDP" in study.env_id else {}
        small = {"noise_std": 0.4} if "Factored" in study.env_id else small
        env_id = "GPMDP-1D-v0" if "Linear" in study.env_id else study.env_id
        return runs(dataclasses.replace(study, env_id=env_id, arguments=small | study.arguments))

    tiny = dict.fromkeys(("mdps", "optimistic", "optimism_mdps", "searches", "tries_per_search"), 2)
    tiny |= {
        "longest_horizon": 10,
        "horizon_mdps": 2,
        "rate_mdps": 2,
        "rate_with_one_state": 4,
        "rate_with_two_states": 4,
    }
    tiny |= dict.fromkeys(("one_dimension", "two_dimensions", "bandit", "short", "prior_draws"), 4)
    monkeypatch.setattr(studies, "QUICK", dataclasses.replace(studies.QUICK, **tiny))
    monkeypatch.setattr(Study, "runs", shrunk)
    monkeypatch.setattr(rates, "KERNELS", rates.KERNELS[:2])
    monkeypatch.setattr("psrl_agent.theory.claims.main_bound.STEPS_AT_EACH_SIZE", 80)
    encode = charts.encode  # drawing each figure once is enough
    monkeypatch.setattr(charts, "encode", lambda figure, kind: encode(figure, kind) if kind == "pdf" else b"")
    assert main(["theory", "--quick", "--workers", "1", "--out", str(tmp_path)]) == 0
    findings = json.loads((tmp_path / "summary.json").read_text())["findings"]
    page, printed = (tmp_path / "report.html").read_text(encoding="utf-8"), capsys.readouterr().out
    assert [each["number"] for each in findings] == list(range(1, 9))
    for each in findings:
        heading = "{number}. {name}: {verdict}".format(**each)
        assert each["checks"] and heading in page and heading in printed
        assert list(tmp_path.glob(f"figures/{each['number']}-*.pdf"))
    monkeypatch.setattr("psrl_agent.bench.run.runner.LocalWorkers.submit", None)
    monkeypatch.setattr(charts, "encode", lambda figure, kind: b"")
    assert check_claims("Optimism", quick=True, out=tmp_path)[0].checks[0].value == findings[3]["checks"][0]["value"]
    assert json.loads((tmp_path / "summary.json").read_text())["findings"] == findings
    assert main(["bench", "--agents", "random", "--out", str(tmp_path)]) == 2


@pytest.mark.parametrize(
    ("logs", "power", "verdict"), [(0, 0.5, "agrees"), (2, 0.5, "cannot decide"), (0, 0.9, "disagrees")]
)
def test_a_rate_is_not_refuted_by_the_logarithms_that_it_hides(logs, power, verdict):
    steps = 20 * np.arange(1, 1001)
    regret = np.diff(steps**power * np.log(steps) ** logs, prepend=0) * np.linspace(0.9, 1.1, 5)[:, None]
    outcome = StudyOutcome(gym.make("GPMDP-1D-v0").unwrapped.task, regret, {"floor": np.zeros(5)})
    assert figures.fitted_rate("", outcome, 0.5).verdict == verdict


@pytest.mark.parametrize(("floor", "is_met"), [(0.19, False), (0.21, True)])
def test_a_curve_says_when_it_ends_below_five_floors(floor, is_met):
    outcome = StudyOutcome(gym.make("GPMDP-1D-v0").unwrapped.task, np.ones((3, 50)), {"floor": np.full(3, floor)})
    axes = Figures().axes("")
    figures.draw_rate(axes, outcome, 0.5, title="rbf", label="measured")
    assert axes.get_title().endswith("met") == is_met


@pytest.mark.parametrize(
    ("group", "env_id", "inputs"), [("GP-UCB", "GPBandit-v0", 2), ("GP-UCRL, one state", "GPMDP-1D-v0", 2)]
)
def test_the_optimistic_agents_widen_as_the_rounds_go_by(group, env_id, inputs):
    agent = import_named(rates.studies(studies.QUICK)[group, "rbf"].agent)(gym.make(env_id), 0)
    for t in (1, 10, 1000):
        assert np.exp(-(agent._beta(t) ** 2) / 2) == pytest.approx(3 * 0.1 / (np.pi**2 * t ** (inputs / 2 + 2)))


def test_the_full_rates_with_one_state_run_to_100000_steps():
    for kernel in rates.KERNELS:
        study = rates.studies(studies.FULL)["GP-PSRL, one state", kernel]
        assert study.episodes * gym.make(study.env_id, **study.arguments).unwrapped.task.horizon == 100_000


def test_the_stored_folders_agents_are_read_under_todays_names():
    names = {study.agent for claim in CLAIMS for study in claim.studies(studies.FULL).values()}
    (env,) = Store(FIXTURE / "benchmark").index().values()
    assert [agent["name"] in names for agent in env["agents"].values()] == [True]


@pytest.mark.slow
def test_a_newer_summary_is_kept_and_a_damaged_one_rebuilt(tmp_path, monkeypatch):
    monkeypatch.setattr(studies, "QUICK", dataclasses.replace(studies.QUICK, prior_draws=3))
    monkeypatch.setattr(charts, "encode", lambda figure, kind: b"")
    summary = tmp_path / "summary.json"
    summary.write_text('{"version": 2}')
    with pytest.raises(ValueError, match="upgrade"):
        check_claims(2, quick=True, out=tmp_path)
    assert summary.read_text() == '{"version": 2}'
    odd = {"version": 1, "sizes": dataclasses.asdict(studies.QUICK), "findings": [{"number": 99, "name": []}]}
    for damaged in ("[", json.dumps(odd)):
        summary.write_text(damaged)
        check_claims(2, quick=True, out=tmp_path)
        assert [each["name"] for each in json.loads(summary.read_text())["findings"]] == ["suprema"]


def test_a_version_1_folder_is_judged_without_running_again_and_not_if_a_run_failed(tmp_path, monkeypatch):
    folder = shutil.copytree(FIXTURE, tmp_path / "out")
    monkeypatch.setattr(studies, "QUICK", dataclasses.replace(studies.QUICK, optimism_mdps=3))
    monkeypatch.setattr(charts, "encode", lambda figure, kind: b"")
    runs = [json.loads(path.read_text()) for path in folder.glob("benchmark/runs/*.json")]
    left = sum(sum(run["measurements"]["optimism"]) + sum(run["episodes"]["regret"]) for run in runs)
    right = sum(10 / 0.1 * sum(run["measurements"]["model_error"]) for run in runs)
    assert check_claims(5, quick=True, out=folder)[0].checks[0].value == pytest.approx(left / right)

    next(folder.glob("benchmark/runs/*_1_*.json")).unlink()
    monkeypatch.setattr(
        "psrl_agent.bench.run.runner._played", lambda runs, *_: [(runs[0], {"failure": "out of memory"})]
    )
    assert main(["theory", "5", "--quick", "--out", str(folder)]) == 1
    assert "mdp_seed 1: out of memory" in (folder / "report.html").read_text(encoding="utf-8")


def test_an_unknown_claim_gets_the_nearest(tmp_path, capsys):
    assert main(["theory", "optimsm", "--out", str(tmp_path / "out")]) == 2
    assert "did you mean 'optimism'" in capsys.readouterr().err and not (tmp_path / "out").exists()
