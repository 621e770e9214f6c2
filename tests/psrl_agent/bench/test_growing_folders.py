"""Sweeps, and folders that grow: more episodes, merging, trajectories and columns."""

import dataclasses
import json
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from psrl_agent.bench import AgentSpec, EnvSpec, RunsFailed, benchmark, load_results, load_trajectories
from psrl_agent.bench.baselines import BASELINES
from psrl_agent.bench.report import files
from psrl_agent.bench.run import runner
from psrl_agent.bench.run.plan import plan_runs
from psrl_agent.bench.specs.config import parse_config
from psrl_agent.bench.specs.spec import Comparison
from psrl_agent.bench.store.folder import Store
from psrl_agent.bench.store.index import entries_of
from psrl_agent.cli import main

FIXTURES = Path(__file__).parent / "fixtures"
ENV = EnvSpec("GPMDP-1D-v0", {"horizon": 4}, episodes=5, seeds=2)  # that of the first release's folder


@pytest.fixture(autouse=True)
def quickly(monkeypatch):
    """In this process, and without figures, which other tests look at."""
    from concurrent.futures import ThreadPoolExecutor

    class Here(ThreadPoolExecutor):
        capacity, close = 1, ThreadPoolExecutor.shutdown

        def error_of(self, future):
            return future.exception()

    monkeypatch.setattr(runner, "LocalWorkers", lambda count: Here(1))
    for name, nothing in (("of_env", []), ("of_sweeps", []), ("overview", b"")):
        monkeypatch.setattr(files.pictures, name, lambda *_, nothing=nothing, **__: nothing)


@pytest.fixture
def old(tmp_path):
    return shutil.copytree(FIXTURES / "benchmark-v1", tmp_path / "old")


def untimed(frame):
    return frame.drop(columns="seconds").sort_values(["agent", "mdp_seed", "episode"], ignore_index=True)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*.json")}


def agents_of(table):
    return [
        run.agent
        for run in plan_runs(parse_config(f'envs = ["GPMDP-1D-v0"]\nseeds = 1\n[[agents]]\nname = "psrl"\n{table}'))
    ]


@pytest.mark.parametrize("key", ['"prior.lengthscale"', "prior.lengthscale", '"Prior.LengthScale"'])
def test_a_dotted_key_changes_one_value_of_a_table(key):
    agents = agents_of(f"settings = {{ prior = {{ signal_std = 2 }} }}\nsweep = {{ {key} = [0.5, 2] }}")
    assert [agent.settings for agent in agents] == [{"prior": {"signal_std": 2, "lengthscale": x}} for x in (0.5, 2)]
    assert agents[0].label == "psrl prior.lengthscale=0.5"


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ('settings = { prior = { lengthscale = 1 } }\nsweep = { "prior.lengthscale" = [2] }', "in both"),
        ('settings = { prior = "fit" }\nsweep = { "prior.lengthscale" = [2] }', "in both"),
        ('sweep = { "prior.lenghtscale" = [2] }', "did you mean 'lengthscale'"),
        ('sweep = { "planner.lookahead" = [2] }', "name 'grid' or 'mpc'"),
        ('sweep = { "planner.state_points" = [0] }', "state_points"),
        ('sweep = { "features.x" = [2] }', "features"),
        ("sweep = { prior = {} }", "list of values"),
    ],
)
def test_a_sweep_that_cannot_work_is_refused(table, message):
    with pytest.raises(ValueError, match=message):
        agents_of(table)


@given(
    st.lists(
        st.lists(st.sampled_from("abC"), min_size=1, max_size=3).map(".".join), min_size=1, max_size=3, unique=True
    )
)
def test_any_dotted_keys_come_back_with_their_values_or_clash(keys):
    sweep = ", ".join(f'"{key}" = [{i}]' for i, key in enumerate(keys))
    text = f'envs = ["a"]\nagents = [{{ name = "m:f", sweep = {{ {sweep} }} }}]'
    if any(other.startswith(f"{key}.") for key in keys for other in keys):
        with pytest.raises(ValueError, match="in both"):
            parse_config(text)
    else:
        ((comparison),) = parse_config(text)
        run = runner.Run(comparison.env, comparison.agents[0], 0)
        assert entries_of(run)[1]["swept"] == {key: i for i, key in enumerate(keys)}


def test_swept_values_are_columns_after_the_released_ones(tmp_path):
    (tmp_path / "study.toml").write_text(
        """seeds = 1
        episodes = 2
        envs = [{ id = "GPMDP-1D-v0", sweep = { Horizon = [3, 4] } }]
        [[agents]]
        name = "random"
        [[agents]]
        name = "psrl"
        settings = { planner = "mpc" }
        sweep = { planner.population = [20, 30] }"""
    )
    frame = benchmark(config=tmp_path / "study.toml", out=tmp_path / "out")
    header, *lines = (tmp_path / "out" / "results.csv").read_text().splitlines()
    assert header == "env,mdp_seed,agent,episode,steps,return,regret,seconds,horizon,planner.population,success,measure"
    assert [line.split(",")[-4:-2] for line in lines[::2]] == [[h, n] for h in "34" for n in ("", "20", "30")]
    assert (frame["horizon"] == frame["steps"]).all() and frame.groupby("agent")["return"].sum().nunique() == 3


def test_more_episodes_equal_a_fresh_run(old):
    with pytest.warns(UserWarning, match="4 stored runs .* played again from its start"):
        grown = benchmark(ENV, "psrl,random", episodes=8, out=old)
    pd.testing.assert_frame_equal(untimed(grown), untimed(benchmark(ENV, "psrl,random", episodes=8)))
    assert len(load_results(old)) == 4 * 8


@pytest.mark.parametrize("asked", [{"agents": "psrl", "episodes": 8}, {"agents": "psrl,random", "episodes": 3}])
def test_a_folder_is_never_left_with_runs_of_two_lengths(old, asked):
    before = contents(old)
    with pytest.raises(ValueError, match="other settings"):
        benchmark(ENV, out=old, **asked)
    assert contents(old) == before


@pytest.mark.filterwarnings("ignore:.*played again")
def test_a_replay_that_fails_loses_nothing(old):
    before = load_results(old)
    with pytest.raises(RunsFailed, match="column 'bad' must give one number"):
        benchmark(ENV, "psrl,random", episodes=8, columns={"bad": lambda episode: episode.rewards}, out=old)
    pd.testing.assert_frame_equal(benchmark(ENV, "psrl,random", out=old), before)


def test_a_resumed_folder_has_the_order_of_a_fresh_one(tmp_path):
    envs = [dataclasses.replace(ENV, label=label) for label in ("first", "second")]
    fresh = benchmark(envs, "greedy,random", seeds=1, out=tmp_path)
    for key in (("first", "greedy", 0), ("first", "random", 0), ("second", "greedy", 0)):
        Store(tmp_path).path(key).unlink()
    benchmark(envs, "greedy,random", seeds=1, out=tmp_path)
    pd.testing.assert_frame_equal(load_results(tmp_path).drop(columns="seconds"), fresh.drop(columns="seconds"))


def test_a_folders_settings_win_over_our_defaults(tmp_path, monkeypatch):
    sac = BASELINES["sac"]
    first = benchmark(ENV, "sac", seeds=1, episodes=1, out=tmp_path)
    monkeypatch.setitem(BASELINES, "sac", dataclasses.replace(sac, tuned=sac.tuned | {"tau": 0.5}))
    with pytest.warns(UserWarning, match="keep this folder's settings"):
        assert len(benchmark(ENV, "sac", episodes=1, out=tmp_path)) == 2 * len(first)
    assert Store(tmp_path).index()[ENV.id]["agents"]["sac"]["settings"]["tau"] == sac.tuned["tau"]
    with pytest.raises(ValueError, match="other settings"):
        benchmark(ENV, AgentSpec("sac", {"tau": 0.5}), episodes=1, out=tmp_path)
    benchmark(ENV, {"fast": AgentSpec("sac", {"tau": 0.9})}, episodes=1, out=tmp_path)
    with pytest.raises(ValueError, match="other settings"):  # what a user chose is no default
        benchmark(ENV, {"fast": "sac"}, episodes=1, out=tmp_path)


def test_trajectories_replay_in_the_environment_and_columns_come_from_them(tmp_path):
    effort = {"effort": lambda episode: np.abs(episode.actions).sum()}
    frame = benchmark(ENV, "psrl", trajectories=True, columns=effort, out=tmp_path)
    episodes, rows = load_trajectories(tmp_path, ENV.id, "psrl", 1), frame[frame.mdp_seed == 1]
    np.testing.assert_allclose([each.rewards.sum() for each in episodes], rows["return"])
    np.testing.assert_allclose([np.abs(each.actions).sum() for each in episodes], rows["effort"])
    mdp, (seen, actions, _) = gym.make(ENV.id, mdp_seed=1).unwrapped.mdp, episodes[2]
    assert np.abs(mdp.dynamics(np.c_[seen[:-1, :1], actions]) - seen[1:, :1]).max() < 0.4
    pd.testing.assert_frame_equal(untimed(frame).drop(columns="effort"), untimed(benchmark(ENV, "psrl")))
    with pytest.raises(ValueError, match=r"effort and its trajectories .* would lose"):
        benchmark(ENV, "psrl", episodes=9, out=tmp_path)


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"columns": {"regret": len}}, "already"),
        ({"columns": {"a": "no:such"}}, "imported"),
        ({"trajectories": True, "episodes": 10**7}, "limit"),
    ],
)
def test_extras_that_cannot_work_are_refused_at_once(asked, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        benchmark(ENV, "random", out=tmp_path / "out", **asked)
    assert not (tmp_path / "out").exists()


def test_the_stored_study_opens_whole():
    frame = load_results(FIXTURES / "study-v1")
    stored = pd.read_csv(FIXTURES / "study-v1" / "results.csv")
    pd.testing.assert_frame_equal(
        frame.drop(columns=["agent", "success", "measure"]), stored.drop(columns="agent"), atol=1e-6
    )
    assert frame.attrs["labels"] == {"psrl": "GP-PSRL"}
    episodes = load_trajectories(FIXTURES / "study-v1", ENV.id, "psrl features=8", 0)
    assert [len(each) for each in episodes] == [3, 3] and episodes[1].rewards.sum() == pytest.approx(frame["return"][1])


def test_merging_joins_seeds_agents_and_labels(old, tmp_path):
    new = benchmark(ENV, "random,greedy", first_seed=2, seeds=1, trajectories=True, out=tmp_path / "new")
    assert main(["report", str(old), "--label", "psrl", "Ours"]) == 0
    assert main(["merge", str(old), str(tmp_path / "new"), str(old), "--out", str(tmp_path / "all")]) == 0
    with pytest.warns(UserWarning, match="different seeds"):
        pd.testing.assert_frame_equal(
            untimed(load_results(tmp_path / "all")), untimed(pd.concat([load_results(old), new]))
        )
    assert ",Ours," in (tmp_path / "all" / "results.csv").read_text()
    assert len(load_trajectories(tmp_path / "all", ENV.id, "greedy", 2)) == 5


@pytest.mark.parametrize(
    "other",
    [
        Comparison(dataclasses.replace(ENV, episodes=6), [AgentSpec("random")]),
        Comparison(dataclasses.replace(ENV, arguments={"horizon": 5}), [AgentSpec("random")]),
        Comparison(ENV, [AgentSpec("psrl", {"features": 9})]),
    ],
)
def test_a_merge_of_conflicting_settings_changes_nothing(old, other, tmp_path, capsys):
    Store(tmp_path / "other").enrol(plan_runs([other]))
    before = contents(tmp_path), sorted(tmp_path.iterdir())
    assert main(["merge", str(old), str(tmp_path / "other"), "--out", str(tmp_path / "all")]) == 2
    assert "other settings" in capsys.readouterr().err
    assert main(["merge", str(old), "--out", str(old)]) == 2
    assert (contents(tmp_path), sorted(tmp_path.iterdir())) == before


def test_copied_runs_count_if_their_settings_agree_and_are_named_if_not(old, tmp_path):
    benchmark(ENV, "psrl,random", first_seed=2, seeds=1, out=tmp_path / "same")
    benchmark(ENV, [AgentSpec("psrl", {"features": 9})], first_seed=1, seeds=3, out=tmp_path / "other")
    shutil.copytree(tmp_path / "same" / "runs", old / "runs", dirs_exist_ok=True)
    assert len(load_results(old)) == 6 * 5
    shutil.copytree(tmp_path / "other" / "runs", old / "runs", dirs_exist_ok=True)
    with pytest.warns(UserWarning, match="other settings") as said:
        assert len(load_results(old).query("agent == 'psrl'")) == 5
    assert "2 runs in" in str(said[0].message)
    assert json.loads((old / "benchmark.json").read_text()) == json.loads(
        (FIXTURES / "benchmark-v1/benchmark.json").read_text()
    )
