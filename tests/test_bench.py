import json
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import stats

from gp_mdp_envs import RecordRegret
from gp_mdp_envs.catalog import CATALOG
from psrl_agent import GPPSRL
from psrl_agent.bench import baselines
from psrl_agent.bench.arena import Arena, make_env
from psrl_agent.bench.report import write_report
from psrl_agent.bench.results import read_results
from psrl_agent.bench.spec import EnvSpec
from psrl_agent.bench.statistics import estimate
from psrl_agent.bench.store import Store
from psrl_agent.cli import main
from psrl_agent.cli.text import key_values

FIXTURE = Path(__file__).parent / "fixtures" / "benchmark-v1"
SMALL = "--env GPMDP-1D-v0 --env-arg horizon=4 --episodes 5"


def bench(options, out):
    return main(["bench", *options.split(), "--out", str(out)])


def rows(folder):
    return pd.read_csv(folder / "results.csv").drop(columns="seconds")


def test_the_default_agents_give_the_same_results_however_the_work_is_split(tmp_path, capsys):
    assert bench(f"{SMALL} --seeds 2 --workers 2", tmp_path / "a") == 0
    assert "cumulative regret" in capsys.readouterr().out
    assert bench(f"{SMALL} --seeds 1 --workers 1", tmp_path / "b") == 0
    first_runs = {path: path.stat().st_mtime_ns for path in (tmp_path / "b" / "runs").iterdir()}
    assert bench(f"{SMALL} --seeds 2 --workers 1", tmp_path / "b") == 0
    assert all(path.stat().st_mtime_ns == time for path, time in first_runs.items())
    table = rows(tmp_path / "a")
    pd.testing.assert_frame_equal(table, rows(tmp_path / "b"), check_exact=True)

    header = (tmp_path / "a" / "results.csv").read_text().splitlines()[0]
    assert header == "env,mdp_seed,agent,episode,steps,return,regret,seconds"
    assert table.agent.unique().tolist() == ["psrl", "greedy", "oracle", "random", "sac", "td3", "ppo"]
    assert len(table) == 7 * 2 * 5 and set(table.episode) == {1, 2, 3, 4, 5} and set(table.steps) == {4}
    summary = json.loads((tmp_path / "a" / "summary.json").read_text())["envs"]["GPMDP-1D-v0"]["agents"]
    for name, total in (table.groupby("agent").regret.sum() / 2).items():
        assert summary[name]["cumulative"]["mean"] == pytest.approx(total) and not summary[name]["warnings"]
    assert summary["oracle"]["cumulative"]["mean"] < 0.05 < summary["random"]["cumulative"]["mean"]
    assert Image.open(tmp_path / "a" / "regret.png").size == (832, 520)


def test_a_run_that_crashes_is_named_and_the_rest_finish(tmp_path, monkeypatch, capsys):
    (tmp_path / "shaky.py").write_text(
        "import os\nfrom psrl_agent import GPGreedy\n"
        "def make(env, seed):\n    return os._exit(3) if seed == 1 else GPGreedy(seed=seed)\n"
    )
    monkeypatch.chdir(tmp_path)
    assert bench(f"{SMALL} --seeds 3 --workers 1 --agents shaky:make", tmp_path / "out") == 1
    assert "leave out mdp_seed 1" in capsys.readouterr().err and set(rows(tmp_path / "out").mdp_seed) == {0, 2}


def test_other_environments_are_compared_by_return(tmp_path, capsys):
    options = "--env Pendulum-v1 --env-arg max_episode_steps=5 --episodes 2 --seeds 1 --workers 1"
    assert bench(options, tmp_path) == 0
    printed, table = capsys.readouterr(), rows(tmp_path)
    assert "cumulative return" in printed.out and "sac: it made no update" in printed.err
    assert table.regret.isna().all() and (table["return"] < 0).all() and len(table) == 3 * 2


def test_every_agent_gets_the_same_episodes_and_no_way_to_the_truth(solved):
    def play(own_seed):
        env = RecordRegret(make_env(EnvSpec("GPMDP-1D-v0"), 0), solved("GPMDP-1D-v0"))
        arena, seen = Arena(env, seed=0, episodes=2), []
        for _ in range(2):
            seen.append(arena.reset(seed=own_seed)[0])
            for _ in range(20):
                observation, *_, info = arena.step([0.5])
                seen.append(observation)
                assert info == {}
        assert not any(arena.unwrapped.has_wrapper_attr(name) for name in ("dynamics", "mdp", "regrets", "mdp_seed"))
        return np.array(seen)

    first = play(1)
    np.testing.assert_array_equal(first, play(2))
    assert first[0, 0] != first[21, 0] and first[1, 1] == 0.95


@pytest.mark.parametrize("name", baselines.SETTINGS)
def test_baselines_learn_within_four_episodes(name):
    env = gym.make("GPMDP-v0", time_aware=True)
    assert baselines.make_baseline(name, env, seed=0, **baselines.settings_for(name, env)).learn(80)._n_updates >= 20


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--agents psrl,sca", "did you mean 'sac'"),
        ("--agents psrl,psrl", "twice"),
        ("--agents ucb", "bandits"),
        ("--agents nowhere:make", "could not be imported"),
        ("--env Nowhere-v0", "Nowhere"),
        ("--env CartPole-v1", "supported are Box"),
        ("--env Pendulum-v1 --agents oracle", "true dynamics"),
        ("--env-arg horizon", "KEY=VALUE"),
        ("--env-arg horizn=3", "horizn"),
        ("--env-arg noise_std=-1", "noise_std"),
        ("--env-arg mdp_seed=1", "mdp_seed"),
        ("--seeds 0", "seeds"),
        ("--agents random --workers 0", "workers"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(options, message, tmp_path, capsys):
    assert bench(options, tmp_path / "out") == 2
    assert message in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_a_folder_with_other_settings_or_in_use_is_refused(tmp_path, capsys):
    folder = shutil.copytree(FIXTURE, tmp_path / "out")
    assert bench("--env GPMDP-1D-v0 --agents random", folder) == 2
    assert "other settings" in capsys.readouterr().err
    with Store(folder).locked():
        assert bench(f"{SMALL} --agents random", folder) == 2
    assert "in use" in capsys.readouterr().err


def test_a_version_1_folder_opens_whole(tmp_path):
    write_report(tmp_path, read_results(Store(FIXTURE)))
    assert (tmp_path / "results.csv").read_text() == (FIXTURE / "results.csv").read_text()


def test_intervals_cover_skewed_means_and_are_students_for_few_samples():
    samples = np.random.default_rng(0).gamma(2.0, size=(20, 1500))
    _, low, high = estimate(samples)
    assert 0.93 < np.mean((low < 2) & (high > 2)) < 0.97
    expected = stats.ttest_1samp(samples[:5, 0], 0).confidence_interval()
    assert estimate(samples[:5, 0])[1:] == pytest.approx(tuple(expected))


@given(
    st.one_of(st.integers(), st.floats(allow_nan=False, allow_infinity=False), st.booleans(), st.lists(st.integers()))
)
def test_literal_arguments_come_back_as_typed(value):
    assert key_values("--env-arg", [f"key={value!r}"]) == {"key": value}


@pytest.mark.filterwarnings("ignore")
@given(st.text())
def test_any_text_is_read_without_being_run(text):
    assert key_values("--env-arg", [f"key=open(){text}"]) == {"key": f"open(){text}".strip()}


def test_envs_lists_every_id(capsys):
    assert main(["envs"]) == 0
    assert set(CATALOG) <= set(capsys.readouterr().out.split())


@pytest.mark.parametrize("options", ["GPMDP-1D-v0 --env-arg horizon=5", "Pendulum-v1 --env-arg max_episode_steps=5"])
def test_train_leaves_a_curve_an_agent_and_a_gif(options, tmp_path):
    command = ["train", *options.split(), "--episodes", "2", "--gif", "--out", str(tmp_path)]
    assert main(command) == 0
    returns = [record["return"] for record in GPPSRL.load(tmp_path / "agent.zip").history]
    assert pd.read_csv(tmp_path / "history.csv")["return"].tolist() == pytest.approx(returns) and len(returns) == 2
    assert Image.open(tmp_path / "episode.gif").n_frames > 2 and Image.open(tmp_path / "learning_curve.png").size
    assert main(command) == 2  # it would overwrite the agent
