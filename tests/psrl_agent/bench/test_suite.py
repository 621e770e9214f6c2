"""The suites, their reference runs and their scores."""

import dataclasses
import functools
import json
import re

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from benchmarking import quickly  # noqa: F401
from hypothesis import given
from hypothesis import strategies as st
from reference_runs import MDPS, MODEL_FREE, QUICKEST, probe, probed
from reference_runs import runs as reference_runs

from psrl_agent import GPPSRL
from psrl_agent.bench import AgentSpec, benchmark, load_results
from psrl_agent.bench.report import pictures
from psrl_agent.bench.report.leaderboard import leaderboard
from psrl_agent.bench.run.jobs import record_of
from psrl_agent.bench.run.plan import plan_runs
from psrl_agent.bench.run.sealed_env import make_env, sealed_env
from psrl_agent.bench.specs.digests import digest
from psrl_agent.bench.specs.suites import BLIND, CORE, SUITES
from psrl_agent.bench.store.folder import Store
from psrl_agent.bench.store.index import entries_of, keys_of
from psrl_agent.bench.store.reference_runs import ReferenceRuns, file_of, with_reference_runs
from psrl_agent.bench.store.results import read_results
from psrl_agent.cli import main

SHIPPED = ReferenceRuns(CORE)
RESULTS = read_results(SHIPPED)
AGENTS = [agent.label for agent in RESULTS[0].agents]


@pytest.mark.parametrize(
    ("suite", "expected"), [(CORE, ("core-v1", 20, "10815c44")), (BLIND, ("blind-v1", 10, "4a3716bd"))]
)
def test_a_version_of_a_suite_never_changes(suite, expected):
    tasks = [(label, task.id, task.arguments, task.episodes) for label, task in suite.tasks.items()]
    assert (suite.id, suite.seeds, digest(tasks, 8)) == expected
    offsets = [task.offset for task in suite.tasks.values()]
    assert offsets == ([0] * 7 if suite is CORE else [*range(101_000_000, 109_000_000, 1_000_000)])


@pytest.mark.parametrize("comparison", BLIND.comparisons([]), ids=lambda each: each.env.label)
def test_a_blind_task_tells_no_prior_and_no_hidden_reward(comparison):
    spec = comparison.env
    task = sealed_env(make_env(spec, spec.first_seed), spec, spec.first_seed).task
    assert task.prior is task.noise_std is task.reward_prior is None and task.reward_bound == 1
    assert (task.reward is None) == spec.label.startswith("hidden")


@functools.cache
def planned(suite_id):
    return {run.key: run for run in reference_runs(SUITES[suite_id])}


@functools.cache
def shipped(suite_id):
    return ReferenceRuns(SUITES[suite_id])


@pytest.mark.parametrize("suite_id", MDPS)
def test_the_reference_runs_are_those_that_todays_command_would_play(suite_id):
    index = shipped(suite_id).index()
    assert set(keys_of(index)) == set(planned(suite_id)) and len(file_of(SUITES[suite_id]).read_bytes()) < 10**6
    for (env, agent, _), run in planned(suite_id).items():
        assert entries_of(run)[1]["settings"] == index[env]["agents"][agent]["settings"]


STALE = "the reference runs are stale: python benchmarks/reference_runs.py SUITE makes them again"


def first_episodes(run, count):
    run = dataclasses.replace(run, env=dataclasses.replace(run.env, episodes=count))
    return record_of(run, make_env(run.env, run.mdp_seed), None)[0]


@pytest.mark.slow
@pytest.mark.parametrize(("suite_id", "agent"), [(each, a) for each in MDPS for a in MDPS[each] if a in MODEL_FREE])
def test_the_reference_runs_of_agents_with_no_model_replay(suite_id, agent):
    """Rounding can tip a near tie, after which a run parts from its record. A changed agent parts on every MDP."""
    # There SAC learns from the first episode on, and the training of an ensemble after it magnifies rounding.
    task, count = QUICKEST[suite_id], {"sac": 2, "sac-bonus": 1}.get(agent, 5) if suite_id == BLIND.id else 5
    for key in ((task, agent, SUITES[suite_id].tasks[task].offset + number) for number in range(10)):
        record, stored = first_episodes(planned(suite_id)[key], count), shipped(suite_id).get(key)
        assert record["all_settings"] == stored["all_settings"]
        if record["episodes"]["return"] == pytest.approx(stored["episodes"]["return"][:count], abs=5e-3):
            return
    pytest.fail(STALE)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("suite_id", "key"),
    [pytest.param(each, key, id="-".join([each, *key[:2]])) for each in MDPS for key in probed(SUITES[each])],
)
def test_the_other_reference_runs_are_of_todays_agents(suite_id, key):
    """Between instruction sets a grid's values move by under 0.001, and the value planner's by up to 0.1."""
    run, stored = planned(suite_id)[key], shipped(suite_id).get(key)
    found = probe(run)
    value_slack, action_slack = (0.3, 0.15) if key[0] in ("eight-states", "mixed") else (0.01, 0.01)
    if suite_id == BLIND.id and key[1].startswith("pets"):  # with little weight decay, training magnifies rounding
        value_slack, action_slack = 0.5, 0.5
    assert found["values"] == pytest.approx(stored["probe"]["values"], abs=value_slack), STALE
    assert np.median(np.abs(np.subtract(found["actions"], stored["probe"]["actions"]))) < action_slack, STALE
    assert key[0] != QUICKEST[suite_id] or first_episodes(run, 1)["all_settings"] == stored["all_settings"], STALE


@pytest.mark.slow
def test_scores_are_one_less_the_share_of_random_plays_regret():
    board = leaderboard(CORE, RESULTS, AGENTS, "psrl")
    totals = {
        (env, agent, seed): sum(SHIPPED.get((env, agent, seed))["episodes"]["regret"])
        for env, agent, seed in keys_of(SHIPPED.index())
    }
    totals, rng = pd.Series(totals).unstack(1), np.random.default_rng(0)

    def scores(agent, seeds):
        sums = totals.loc[[(task, seed) for task in CORE.tasks for seed in seeds]].groupby(level=0).sum()
        return 1 - sums[agent] / sums["random"]

    for agent, count in (("psrl", 20), ("sac", 10), ("random", 20)):
        expected = scores(agent, range(count))
        assert board["scores"][agent] == pytest.approx({"overall": expected.mean(), **expected})
    gap = next(pair for pair in board["against_reference"]["overall"] if pair["first"] == "sac")
    assert gap["pairs"] == 10 and gap["mean"] == pytest.approx(
        (scores("sac", range(10)) - scores("psrl", range(10))).mean()
    )
    resampled, interval = (
        [scores("psrl", rng.integers(20, size=20)).mean() for _ in range(150)],
        board["intervals"]["psrl"],
    )
    unseen = 0.25 * np.linalg.norm(1 - scores("psrl", range(20))) / len(CORE.tasks)
    half = interval["overall"]["high"] - interval["overall"]["mean"]
    assert half == pytest.approx(np.hypot(2.2 * np.std(resampled), unseen), rel=0.1)


@pytest.mark.slow
@given(st.sampled_from(sorted(set(AGENTS) - {"random"})), st.integers(0, len(CORE.tasks) - 1), st.booleans())
def test_losing_its_worst_run_or_a_whole_task_lowers_an_agents_score(label, task, whole):
    env = RESULTS[task]
    agent = next(each for each in env.agents if each.label == label)
    worst = int(agent.measures["regret"].sum(1).argmax())
    lacking = dataclasses.replace(
        agent,
        seeds=[seed for seed in agent.seeds if seed != worst],
        measures={name: np.delete(values, worst, 0) for name, values in agent.measures.items()},
    )
    agents = [each for each in env.agents if each is not agent]
    if not whole:
        agents.append(lacking)
    changed = [dataclasses.replace(each, agents=agents) if each is env else each for each in RESULTS]
    before, after = (leaderboard(CORE, each, [label], None) for each in (RESULTS, changed))
    assert after["lacking_runs"][label] == (len(agent.seeds) if whole else 1)
    assert all(after["scores"][label][name] < before["scores"][label][name] for name in ("overall", env.label))


def idle(env, seed):
    """Never called: its runs are copied from the reference."""


def folder_with(path, agent, like, seeds=2):
    runs = plan_runs(
        [
            dataclasses.replace(each, env=dataclasses.replace(each.env, seeds=seeds))
            for each in CORE.comparisons([agent])
        ]
    )
    (store := Store(path)).enrol(runs)
    for run in runs:
        store.put(run, SHIPPED.get((run.env.label, like, run.mdp_seed)))
    return store


@pytest.mark.slow
@pytest.mark.real_figures
def test_a_suites_report_opens_with_the_leaderboard(tmp_path, monkeypatch):
    monkeypatch.setattr(pictures, "of_env", lambda *_, **__: [])
    monkeypatch.setattr(pictures, "overview", lambda frames: b"")
    folder_with(tmp_path, AgentSpec("mine:idle", label="<mine>", factory=idle), like="psrl")
    hidden = [agent for agent in AGENTS if agent not in ("psrl", "psrl-online", "greedy", "sac", "oracle")]
    assert main(["report", str(tmp_path), "--order", "sac,oracle", "greedy", "PSRL", "--hide", *hidden]) == 0
    board, page = json.loads((tmp_path / "summary.json").read_text())["suite"], (tmp_path / "report.html").read_text()
    assert board["scores"]["<mine>"] == board["scores"]["psrl"] and board["mdps"]["psrl"] == 2
    assert "random" not in board["scores"] and "random" in set(pd.read_csv(tmp_path / "results.csv")["agent"])
    assert re.findall("<h2.*?>(.*?)<", page)[:2] == ["Leaderboard", "smooth"] and "<mine>" not in page
    assert "exploration=1.0" in page and "buffer_size=1000000" in page
    assert (tmp_path / "figures" / "leaderboard.pdf").exists() and "psrl-online" in (
        tmp_path / "leaderboard.tex"
    ).read_text()
    assert re.findall(r"setting & (.*) \\\\", (tmp_path / "table.tex").read_text()) == [
        r"sac & oracle & greedy & \textless{}mine\textgreater{}",
        "psrl & psrl-online",
    ]
    assert set(load_results(tmp_path)["agent"]) == {"<mine>", *AGENTS}


@pytest.mark.slow
def test_some_tasks_stand_beside_their_reference_runs_with_no_overall_score(tmp_path):
    command = "bench --suite core --tasks Depth-4 --agents nearest --seeds 2 --workers 1 --out"
    assert main([*command.split(), str(tmp_path)]) == 0
    scores, frame = json.loads((tmp_path / "summary.json").read_text())["suite"]["scores"], load_results(tmp_path)
    totals = frame.groupby("agent")["regret"].sum()
    assert set(frame["env"]) == {"depth-4"} and set(frame["mdp_seed"]) == {0, 1}
    assert scores == {agent: {"depth-4": pytest.approx(1 - totals[agent] / totals["random"])} for agent in AGENTS}


@pytest.mark.slow
@pytest.mark.parametrize(("first", "has_references"), [(8, True), (1000, False)])
def test_a_blind_tasks_mdps_are_its_own_and_are_paired_by_their_numbers(first, has_references, tmp_path):
    tasks = {"hidden-6": 103_000_000, "hidden-12": 104_000_000}
    benchmark(suite="blind", tasks=[*tasks], agents="constant", seeds=2, first_seed=first, out=tmp_path)
    board, frame = json.loads((tmp_path / "summary.json").read_text())["suite"], load_results(tmp_path)
    assert set(board["scores"]) == (set(MDPS[BLIND.id]) if has_references else {"constant", "random"})
    assert set(board["mdps"].values()) == {2} and not any(board["lacking_runs"].values())
    for task, rows in frame.groupby("env"):
        totals = rows.groupby("agent")["regret"].sum()
        assert set(rows["mdp_seed"]) == {tasks[task] + first, tasks[task] + first + 1}
        assert {agent: each[task] for agent, each in board["scores"].items()} == pytest.approx(
            dict(1 - totals / totals["random"])
        )


def test_a_reference_gives_way_only_to_the_same_agent(tmp_path):
    for name, settings, expected in (("same", {}, []), ("other", {"exploration": 0.1}, ["psrl (reference)"])):
        results = with_reference_runs(read_results(folder_with(tmp_path / name, AgentSpec("psrl", settings), "psrl")))
        assert sorted(agent.label for agent in results[0].agents) == sorted([*AGENTS, *expected])


def test_a_stated_prior_misleads_the_agent_and_leaves_the_mdp():
    spec = CORE.comparisons([])[-1].env
    env, x = make_env(spec, 3), np.ones(4)
    assert np.array_equal(env.unwrapped.mdp.dynamics(x), gym.make("GPMDP-v0", mdp_seed=3).unwrapped.mdp.dynamics(x))
    told = GPPSRL().setup(sealed_env(env, spec, 3)).observe(x[:2], x[2:], np.ones(2)).posterior
    assert told.mean(x + [2, 0, 0, 0]) == pytest.approx(np.exp(-0.5) / 1.01 * np.ones(2))  # noqa: RUF005
