"""Folders that grow: more episodes, seeds and agents, merging, trajectories and columns."""

import dataclasses
import functools
import json
import shutil
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from benchmarking import (
    ENV,
    FIXTURES,
    contents,
    quickly,  # noqa: F401
    untimed,
)
from reference import users_seed

from gp_mdp_envs.envs.gpmdp import GPMDPEnv
from psrl_agent.bench import AgentSpec, EnvSpec, RunsFailed, benchmark, load_results, load_trajectories
from psrl_agent.bench.baselines import BASELINES
from psrl_agent.bench.run.plan import plan_runs
from psrl_agent.bench.specs.spec import Comparison
from psrl_agent.bench.store.folder import Store
from psrl_agent.cli import main

pytestmark = pytest.mark.filterwarnings("ignore:.*(played again|no update|different seeds)")


@pytest.fixture
def old(tmp_path):
    return shutil.copytree(FIXTURES / "benchmark-v1", tmp_path / "old")


@pytest.mark.slow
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


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*played again")
def test_a_replay_that_fails_loses_nothing(old):
    before = load_results(old)
    with pytest.raises(RunsFailed, match="column 'bad' must give one number"):
        benchmark(ENV, "psrl,random", episodes=8, columns={"bad": lambda episode: episode.rewards}, out=old)
    pd.testing.assert_frame_equal(benchmark(ENV, "psrl,random", out=old), before)


@pytest.mark.slow
def test_a_resumed_folder_has_the_order_of_a_fresh_one(tmp_path):
    envs = [dataclasses.replace(ENV, label=label) for label in ("first", "second")]
    fresh = benchmark(envs, "greedy,random", seeds=1, out=tmp_path)
    for key in (("first", "greedy", 0), ("first", "random", 0), ("second", "greedy", 0)):
        Store(tmp_path).path(key).unlink()
    benchmark(envs, "greedy,random", seeds=1, out=tmp_path)
    pd.testing.assert_frame_equal(load_results(tmp_path).drop(columns="seconds"), fresh.drop(columns="seconds"))


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.slow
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


EFFORT = {"effort": lambda episode: np.abs(episode.actions).sum()}


@pytest.mark.slow
def test_a_merge_keeps_what_either_copy_has(tmp_path):
    count = {"count": lambda episode: len(episode.actions)}
    for name, extras in {"a": {"columns": EFFORT}, "b": {"trajectories": True}, "c": {"columns": count}}.items():
        benchmark(ENV, "random", out=tmp_path / name, **extras)
    shutil.copytree(tmp_path / "b", tmp_path / "cut")
    for path in tmp_path.glob("cut/trajectories/*"):
        path.write_bytes(b"")
    assert (
        main(["merge", *(str(tmp_path / name) for name in ("cut", "a", "b", "c")), "--out", str(tmp_path / "all")]) == 0
    )
    stored = contents(tmp_path / "all" / "runs")
    frame = benchmark(ENV, "random", columns=EFFORT | count, trajectories=True, out=tmp_path / "all")
    efforts = [np.abs(each.actions).sum() for each in load_trajectories(tmp_path / "all", ENV.id, "random", 0)]
    assert frame["effort"][:5].tolist() == efforts and set(frame["count"]) == {4}
    assert contents(tmp_path / "all" / "runs") == stored


class Fragile:
    """It can be made to fail in long runs of seed 1, by a file that is no part of its code."""

    def __init__(self, env, seed):
        self.env, self.seed = env, seed

    def learn(self, steps):
        if steps > 20 and self.seed == users_seed(1) and Path("fail").exists():
            raise MemoryError("too long")
        for _ in range(steps // 4):
            self.env.reset(), [self.env.step(np.full(1, steps / 100)) for _ in range(4)]


@pytest.mark.slow
@pytest.mark.parametrize("cut_off", [False, True])
def test_an_unfinished_extension_leaves_the_benchmark_and_goes_on_later(tmp_path, monkeypatch, cut_off):
    monkeypatch.chdir(tmp_path)
    run = functools.partial(benchmark, ENV, Fragile, trajectories=True, out="out")
    short = run()
    Path("fail").touch()
    with pytest.raises(RunsFailed, match="keeps what it had: MemoryError") as failed:
        run(episodes=7)
    assert len(failed.value.results) == 7
    for frame in (load_results("out"), run()):
        pd.testing.assert_frame_equal(frame, short)
    assert len(load_trajectories("out", ENV.id, "Fragile", 0)) == 5
    Path("fail").unlink()
    if cut_off:  # while the longer runs take the place of the shorter
        with monkeypatch.context() as patch, pytest.raises(SystemExit):
            patch.setattr(shutil, "rmtree", lambda path: sys.exit())
            run(episodes=7)
    longer = run(episodes=7)
    pd.testing.assert_frame_equal(untimed(longer), untimed(benchmark(ENV, Fragile, episodes=7)))
    assert longer["seconds"][:7].equals(failed.value.results["seconds"]) and not Path("out/longer").exists()


@pytest.mark.slow
@pytest.mark.parametrize("harm", ["cut", "missing", "swapped trajectories", "swapped run", "no regret"])
@pytest.mark.parametrize("asked", [True, False])
def test_any_damaged_part_of_a_run_is_played_again(tmp_path, harm, asked):
    whole = benchmark(ENV, "random", trajectories=True, out=tmp_path)
    store, key, other = Store(tmp_path), (ENV.id, "random", 0), (ENV.id, "random", 1)
    steps, record = store.trajectories_path(key), store.stored(key)
    record["episodes"]["regret"][1] = None
    {
        "cut": lambda: steps.write_bytes(steps.read_bytes()[:-30]),
        "missing": steps.unlink,
        "swapped trajectories": lambda: shutil.copy(store.trajectories_path(other), steps),
        "swapped run": lambda: shutil.copy(store.path(other), store.path(key)),
        "no regret": lambda: store.write_run(key, record),
    }[harm]()
    with pytest.raises(ValueError, match=r"damaged|another run"):
        load_trajectories(tmp_path, *key)
    pd.testing.assert_frame_equal(untimed(benchmark(ENV, "random", trajectories=asked, out=tmp_path)), untimed(whole))
    if asked or harm not in ("swapped run", "no regret"):
        assert [each.rewards.sum() for each in load_trajectories(tmp_path, *key)] == pytest.approx(whole["return"][:5])


def test_only_what_a_mean_rests_on_binds_a_folder(tmp_path, monkeypatch):
    def enrol(noise_std, rate, seeds):
        registered = gym.envs.registration.EnvSpec("Mine-v0", GPMDPEnv, kwargs={"noise_std": noise_std})
        monkeypatch.setitem(gym.registry, "Mine-v0", registered)
        agent = AgentSpec("sac", {"learning_rate": rate, "train_freq": (1, "episode")})
        runs = plan_runs([Comparison(EnvSpec("Mine-v0", episodes=5, seeds=seeds), [agent])])
        store.enrol(runs)
        return runs

    store, finished = Store(tmp_path), Store(FIXTURES / "benchmark-v1").get(("GPMDP-1D-v0", "random", 0), episodes=5)
    store.put(enrol(0.1, 0.1, seeds=9)[0], {"failure": "diverged"})
    store.put(enrol(0.1, 0.01, seeds=9)[0], finished)
    enrol(0.1, 0.01, seeds=2)
    assert store.index()["Mine-v0"]["agents"]["sac"]["mdp_seeds"] == [0, 1]
    for changed in ((0.5, 0.01), (0.1, 0.1)):
        with pytest.raises(ValueError, match="other settings"):
            enrol(*changed, seeds=2)
