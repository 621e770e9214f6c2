"""Playing runs: any split of the work, failures, mistakes, and what agents and environments may be."""

import copy
import json
import shutil
import sys
import types
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch
from benchmarking import (
    ENV,
    FIXTURES,
    play_in_process,
    quickly,  # noqa: F401
    register,
    skip_figures,
)
from PIL import Image
from reference import users_seed
from stable_baselines3.common.noise import NormalActionNoise
from systems import Slider

from gp_mdp_envs import RecordRegret
from gp_mdp_envs.envs.gpmdp import GPMDPEnv
from psrl_agent import GPPSRL, Plant
from psrl_agent.bench import AgentSpec, EnvSpec, RunsFailed, benchmark, load_results, load_trajectories
from psrl_agent.bench.baselines import BASELINES
from psrl_agent.bench.run import jobs, runner
from psrl_agent.bench.run.plan import plan_runs
from psrl_agent.bench.run.sealed_env import SealedEnv, make_env
from psrl_agent.bench.specs.spec import Comparison
from psrl_agent.bench.store.folder import Store
from psrl_agent.cli import main
from psrl_agent.reporting.frames import measure_of

pytestmark = pytest.mark.filterwarnings("ignore:.*no update")
FIXTURE = FIXTURES / "benchmark-v1"
SMALL = "--env GPMDP-1D-v0 --env-arg horizon=4 --episodes 5"
SMALL_ENV = EnvSpec("GPMDP-1D-v0", {"horizon": 4}, episodes=5)


def bench(options, out):
    return main(["bench", *options.split(), "--out", str(out)])


def rows(folder):
    return pd.read_csv(folder / "results.csv").drop(columns="seconds")


@pytest.mark.slow
@pytest.mark.real_workers
@pytest.mark.real_figures
def test_the_default_agents_give_the_same_results_however_the_work_is_split(tmp_path, capsys, monkeypatch):
    assert bench(f"{SMALL} --seeds 2 --workers 2", tmp_path / "a") == 0
    assert "cumulative regret" in capsys.readouterr().out
    play_in_process(monkeypatch)
    skip_figures(monkeypatch)
    assert bench(f"{SMALL} --seeds 1 --workers 1 --agents psrl,greedy", tmp_path / "b") == 0
    first_runs = {path: path.stat().st_mtime_ns for path in (tmp_path / "b" / "runs").iterdir()}
    assert bench(f"{SMALL} --seeds 2 --workers 1", tmp_path / "b") == 0
    assert all(path.stat().st_mtime_ns == time for path, time in first_runs.items())
    table = rows(tmp_path / "a")
    pd.testing.assert_frame_equal(table, rows(tmp_path / "b"), check_exact=True)

    header = (tmp_path / "a" / "results.csv").read_text().splitlines()[0]
    assert header == "env,mdp_seed,agent,episode,steps,return,regret,seconds,success,measure"
    assert table.agent.unique().tolist() == ["psrl", "greedy", "oracle", "random", "sac", "td3", "ppo"]
    assert len(table) == 7 * 2 * 5 and set(table.episode) == {1, 2, 3, 4, 5} and set(table.steps) == {4}
    summary = json.loads((tmp_path / "a" / "summary.json").read_text())["envs"]["GPMDP-1D-v0"]["agents"]
    for name, total in (table.groupby("agent").regret.sum() / 2).items():
        assert summary[name]["cumulative"]["mean"] == pytest.approx(total) and not summary[name]["warnings"]
    assert summary["oracle"]["cumulative"]["mean"] < 0.05 < summary["random"]["cumulative"]["mean"]
    assert Image.open(tmp_path / "a" / "regret.png").size == pytest.approx((828, 610), abs=3)


@pytest.mark.slow
@pytest.mark.real_workers
def test_a_run_that_crashes_is_named_and_the_rest_finish(tmp_path, monkeypatch, capsys):
    (tmp_path / "shaky.py").write_text(
        "import os\nfrom psrl_agent import GPGreedy\n"
        f"def make(env, seed):\n    return os._exit(3) if seed == {users_seed(1)} else GPGreedy(seed=seed)\n"
    )
    monkeypatch.chdir(tmp_path)
    assert bench(f"{SMALL} --seeds 3 --workers 1 --agents shaky:make", tmp_path / "out") == 1
    assert "mdp_seed 1: ChildProcessError: its process crashed" in capsys.readouterr().err
    assert "leave out mdp_seed 1" in (tmp_path / "out" / "report.html").read_text()
    assert "2 of 3" in (tmp_path / "out" / "details.tex").read_text()
    assert "leave out mdp\\_seed 1" in (tmp_path / "out" / "table.tex").read_text()
    assert set(rows(tmp_path / "out").mdp_seed) == {0, 2}


def test_other_environments_are_compared_by_return(tmp_path, capsys):
    options = "--env Pendulum-v1 --env-arg max_episode_steps=5 --episodes 2 --seeds 1 --workers 1"
    assert bench(options, tmp_path) == 0
    printed, table = capsys.readouterr(), rows(tmp_path)
    assert "cumulative return" in printed.out and "sac: it made no update" in printed.err
    assert table.regret.isna().all() and (table["return"] < 0).all() and len(table) == 3 * 2


def test_every_agent_gets_the_same_episodes_and_no_way_to_the_truth(solved):
    def play(own_seed):
        env = RecordRegret(make_env(EnvSpec("GPMDP-1D-v0"), 0), solved("GPMDP-1D-v0"))
        sealed, seen = SealedEnv(env, seed=0, episodes=2), []
        for _ in range(2):
            seen.append(sealed.reset(seed=own_seed)[0])
            for _ in range(20):
                observation, *_, info = sealed.step([0.5])
                seen.append(observation)
                assert info == {}
        assert not any(sealed.unwrapped.has_wrapper_attr(name) for name in ("dynamics", "mdp", "regrets", "mdp_seed"))
        with pytest.raises(TypeError, match="cannot be copied"):
            copy.deepcopy(sealed)
        return np.array(seen)

    first = play(1)
    np.testing.assert_array_equal(first, play(2))
    assert first[0, 0] != first[21, 0] and first[1, 1] == 0.95


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sac", "tqc", "td3", "ppo"])
def test_baselines_learn_within_four_episodes(name):
    env = gym.make("GPMDP-v0", time_aware=True)
    assert BASELINES[name].make(env, seed=0, **BASELINES[name].settings_for(env)).learn(80)._n_updates >= 20


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--agents psrl,sca", "did you mean 'sac'"),
        ("--agents psrl,psrl", "twice"),
        ("--agents ucb", "bandits"),
        ("--agents nowhere:make", "could not be imported"),
        ("--env Nowhere-v0", "Nowhere"),
        ("--env FrozenLake-v1", "supported are Box"),
        ("--env CartPole-v1 --agents sac", "Box"),
        ("--agents dqn", "Discrete"),
        ("--env Pendulum-v1 --agents oracle", "true dynamics"),
        ("--env-arg horizon", "KEY=VALUE"),
        ("--env-arg horizn=3", "did you mean 'horizon'"),
        ("--env GPMDP-v1", "did you mean 'GPMDP-v0'"),
        ("--env GPMDP-v0 --config sweep.toml", "not both"),
        ("--config nowhere.toml", "nowhere.toml"),
        ("--agents random --workers 2 --scheduler 127.0.0.1:1", "not both"),
        ("--agents psrl,", "one line of text"),
        ("--agents os:sep", "must be a function"),
        ("--agents random --seeds 1000000 --episodes 1000", "the limit is 50,000,000"),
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


@pytest.mark.slow
@pytest.mark.real_workers
def test_functions_are_compared_from_python_and_unseeded_ones_still_reproduce(tmp_path):
    def careless(env):
        """It seeds nothing."""

        def learn(total_timesteps):
            env.reset()
            for _ in range(total_timesteps):
                if env.step(0.3 * (np.random.rand(1) + torch.rand(1).numpy() + env.action_space.sample()))[2]:  # noqa: NPY002
                    env.reset()

        return types.SimpleNamespace(learn=learn)

    mdp_seeds = {users_seed(mdp_seed): mdp_seed for mdp_seed in range(2)}
    agents = {"a": careless, "b": careless, "named": "psrl", "made": lambda env, seed: GPPSRL(seed=mdp_seeds[seed])}
    frame = benchmark(SMALL_ENV, agents, seeds=2, workers=1, out=tmp_path)
    regret = frame.pivot_table("regret", ["mdp_seed", "episode"], "agent")
    assert regret.shape == (10, 4) and regret.a.equals(regret.b) and regret.named.equals(regret.made)
    pd.testing.assert_frame_equal(frame.drop(columns="seconds"), rows(tmp_path))
    pd.testing.assert_frame_equal(frame, load_results(tmp_path))
    changed = AgentSpec(f"{__name__}:careless", label="a", factory=lambda env: None)
    with pytest.raises(ValueError, match="code of the agent a has changed"):
        benchmark(SMALL_ENV, changed, seeds=1, out=tmp_path)


@pytest.mark.slow
def test_python_raises_for_failed_runs_and_hands_over_the_rest():
    first_two = [users_seed(0), users_seed(1)]

    def picky(env, seed):
        return [GPPSRL(seed=0), None][first_two.index(seed)] if seed in first_two else sys.exit("no more")

    with pytest.raises(RunsFailed, match=r"mdp_seed 1: .*learn(.|\n)*mdp_seed 2: SystemExit") as failed:
        benchmark(SMALL_ENV, picky, seeds=3, workers=1)
    assert set(failed.value.results.mdp_seed) == {0}


@pytest.mark.slow
@pytest.mark.real_workers
def test_an_environment_registered_only_in_this_process_reaches_the_workers(monkeypatch):
    def make(**arguments):
        return GPMDPEnv(state_dim=1, action_dim=1, horizon=3, reward=lambda s, a: 0 * s[:, 0] + 0.5, **arguments)

    monkeypatch.setitem(gym.registry, "Mine-v0", gym.envs.registration.EnvSpec("Mine-v0", make))
    frame = benchmark("Mine-v0", "random", seeds=1, episodes=2, workers=1)
    assert frame["return"].tolist() == [1.5, 1.5] and frame.regret.abs().max() < 1e-4


def test_each_mdp_is_solved_once_for_all_agents():
    class Counting(ThreadPoolExecutor):
        capacity, solved = 2, ()

        def error_of(self, future):
            return future.exception()

        def submit(self, job, *arguments):
            if job is jobs.solve_mdp:
                self.solved += (arguments[1],)
            return super().submit(lambda: None)

    runs = plan_runs([Comparison(SMALL_ENV, [AgentSpec("random"), AgentSpec("psrl")])])
    with Counting() as workers:
        assert sorted(run.key for run, _ in runner._played(runs, workers, None)) == sorted(run.key for run in runs)
    assert workers.solved == (0, 1, 2, 3)


@pytest.mark.slow
def test_the_csv_says_what_its_regret_is(tmp_path, monkeypatch):
    envs = [ENV, EnvSpec("GPMDP-4D-v0", {"horizon": 2}), register(monkeypatch, Slider)]
    benchmark(envs, "random", seeds=1, episodes=1, out=tmp_path)
    rows = pd.read_csv(tmp_path / "results.csv")
    assert rows["measure"].fillna("").tolist() == ["regret", "gap to reference", ""]
    assert [measure_of(rows[i : i + 1])[1] for i in range(3)] == ["regret", "gap to reference", "return"]


@pytest.mark.slow
def test_a_refuted_solve_scores_no_agent(tmp_path):
    def lucky(env):
        return types.SimpleNamespace(learn=lambda steps: (env.reset(), env.step(np.array([0.3171]))))

    def reward(s, a):
        return 0.2 * np.exp(-(s[:, 0] ** 2)) + 0.5 * (np.abs(a[:, 0] - 0.3171) < 1e-7)

    with pytest.raises(RunsFailed, match=r"random: .* in the run of lucky, Refuted") as failed:
        benchmark(EnvSpec(ENV.id, {"horizon": 1, "reward": reward}), ["random", lucky], seeds=1, episodes=1)
    assert failed.value.results.empty


class Valve(Slider):
    """Its actions start at -1, its observations have parts, and it takes only the seeds that NumPy's old API does."""

    action_space = gym.spaces.Discrete(3, start=-1)
    observation_space = gym.spaces.Dict(at=Slider.observation_space, open=gym.spaces.Discrete(2, start=5))

    def reset(self, *, seed=None, options=None):
        np.random.RandomState(seed)
        return {"at": super().reset(seed=seed)[0], "open": 5}, {}

    def step(self, action):
        position, *rest = super().step(np.ravel(action))
        return {"at": position, "open": 6}, *rest


@pytest.mark.slow
def test_the_default_agents_play_any_environment_that_learn_takes(tmp_path, monkeypatch):
    frame = benchmark(register(monkeypatch, Valve), seeds=1, episodes=4, trajectories=True, out=tmp_path)
    assert frame["agent"].unique().tolist() == ["psrl", "random", "dqn", "ppo"]
    for agent in ("dqn", "ppo"):
        played = np.concatenate([each.actions for each in load_trajectories(tmp_path, "Mine-v0", agent, 0)])
        assert set(played.ravel()) == {-1, 0, 1}


@pytest.mark.parametrize(
    ("misuse", "message"),
    [(lambda env: (env.reset(), env.step(2)), "played 2"), (lambda env: env.reset(options={"a": 1}), "no options")],
)
def test_an_agent_that_asks_for_another_problem_fails(misuse, message, monkeypatch):
    with pytest.raises(RunsFailed, match=message):
        benchmark(register(monkeypatch, Valve), lambda env: types.SimpleNamespace(learn=lambda _: misuse(env)), seeds=1)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("td3", {"action_noise": None, "policy_kwargs": None, "policy": "MlpPolicy"}),
        ("td3", {"action_noise": NormalActionNoise(np.zeros(1), np.ones(1))}),
        ("sac", {"learning_rate": lambda left: 1e-3 * left, "train_freq": (1, "episode")}),
        ("ppo", {"policy_kwargs": {"activation_fn": torch.nn.ELU, "optimizer_class": torch.optim.RMSprop}}),
        ("pets", {"redraw_every": 2, "updates": 2}),
        pytest.param(
            "psrl", {"plant": Plant(rate_limit=0.5), "reward": "systems:slider_reward"}, marks=pytest.mark.slow
        ),
    ],
)
def test_an_agent_takes_any_keyword_of_its_class_and_resumes(name, settings, tmp_path):
    first, again = (benchmark(ENV, AgentSpec(name, settings), seeds=1, episodes=1, out=tmp_path) for _ in range(2))
    pd.testing.assert_frame_equal(first, again)
