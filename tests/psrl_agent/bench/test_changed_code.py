"""A benchmark's folder never mixes or loses results, and takes what gym.make and the agents take."""

import functools
import importlib
import json
import shutil
import subprocess
import sys
import types
from pathlib import Path

import gpytorch
import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch
from reference import users_seed
from stable_baselines3.common.noise import NormalActionNoise
from systems import Slider
from test_studies import ENV, FIXTURES, contents, quickly, untimed  # noqa: F401

from psrl_agent import Plant
from psrl_agent.bench import AgentSpec, EnvSpec, RunsFailed, benchmark, load_results, load_trajectories
from psrl_agent.bench.specs.digests import fingerprint, fingerprint_of_function
from psrl_agent.bench.store.folder import Store
from psrl_agent.cli import main
from psrl_agent.importing import is_users_own
from psrl_agent.reporting.frames import measure_of

pytestmark = pytest.mark.filterwarnings("ignore:.*(played again|no update|different seeds)")
EFFORT = {"effort": lambda episode: np.abs(episode.actions).sum()}
MODULES = {
    "own_player.py": """
import types
import numpy as np

def make(env, seed):
    from own_parts import gains

    def learn(steps):
        while True:
            env.reset()
            while not any(env.step(np.full(1, gains.push()))[2:4]):
                pass

    return types.SimpleNamespace(learn=learn)

def effort(episode):
    return len(episode.actions)
""",
    "own_parts/__init__.py": "",
    "own_parts/gains.py": "from .values import PUSH\ndef push():\n    return PUSH\n",
    "own_parts/values.py": "PUSH = 0.5\n",
}


@pytest.fixture
def project(tmp_path, monkeypatch):
    (tmp_path / "own_parts").mkdir()
    for name, text in MODULES.items():
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path
    for name in [name for name in sys.modules if name.startswith(("own_player", "own_parts"))]:
        del sys.modules[name]


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def register(monkeypatch, kind, name="Mine-v0"):
    monkeypatch.setitem(gym.registry, name, gym.envs.registration.EnvSpec(name, kind, max_episode_steps=5))
    return name


@pytest.mark.parametrize("by_name", [True, False])
def test_an_edit_to_what_an_agent_imports_is_refused_and_any_other_is_not(project, by_name):
    agents, out = (
        {"mine": "own_player:make" if by_name else importlib.import_module("own_player").make},
        project / "out",
    )
    first = benchmark(ENV, agents, out=out)
    edit(project / "own_player.py", "len(episode.actions)", "7  # not the agent's")
    edit(project / "own_parts/gains.py", "def push():", 'def push():  # a comment\n    """And a docstring."""')
    pd.testing.assert_frame_equal(benchmark(ENV, agents, out=out), first)
    edit(project / "own_parts/values.py", "0.5", "0.25")
    before = contents(out)
    for asked in ({}, {"first_seed": 5}, {"episodes": 6}):
        with pytest.raises(ValueError, match=r"code of the agent mine has changed.*another label"):
            benchmark(ENV, agents, out=out, **asked)
    assert contents(out) == before and len(benchmark(ENV, {"new": agents["mine"]}, out=out)) == 10


def test_an_edited_column_is_refused_for_any_agent_and_in_a_merge(project, capsys):
    benchmark(ENV, "random", columns={"c": "own_player:effort"}, out=project / "a")
    edit(project / "own_player.py", "len(episode.actions)", "7")
    with pytest.raises(ValueError, match=r"column c has changed.*another name"):
        benchmark(ENV, "greedy", columns={"c": "own_player:effort"}, out=project / "a")
    benchmark(ENV, "random", first_seed=2, columns={"c": "own_player:effort"}, out=project / "b")
    assert main(["merge", str(project / "a"), str(project / "b"), "--out", str(project / "c")]) == 2
    assert "different code of the column c" in capsys.readouterr().err
    shutil.copytree(project / "b" / "runs", project / "a" / "runs", dirs_exist_ok=True)
    with pytest.warns(UserWarning, match="other code of the column c"):
        assert set(load_results(project / "a")["mdp_seed"]) == {0, 1}


def test_an_edited_environment_or_reward_is_refused(tmp_path, monkeypatch):
    def paying(scale):
        return EnvSpec(ENV.id, {"horizon": 4, "reward": lambda s, a: scale + 0 * s[:, 0]}, episodes=1, seeds=1)

    def sliding(scale):
        return register(monkeypatch, lambda: gym.wrappers.TransformReward(Slider(), lambda paid: scale * paid))

    assert [benchmark(paying(0.5), "random", out=tmp_path)["return"].item() for _ in range(2)] == [2, 2]
    benchmark(sliding(1), "random", episodes=1, out=tmp_path)
    for make, message in ((paying, "other settings"), (sliding, "environment Mine-v0 has changed")):
        with pytest.raises(ValueError, match=message):
            benchmark(make(0.25), "random", episodes=1, out=tmp_path)


def test_what_a_function_refers_to_is_part_of_its_code():
    def of(value):
        return lambda: value

    def script(text):
        exec(
            f"def helper(): return {text}\nclass Agent:\n def f(self): return helper()\nunused = object()", names := {}
        )
        return eval("lambda: Agent()", names)

    values = [1, 2, np.zeros(3), np.ones(3), {"a", "b"}, torch.ones(2), types.SimpleNamespace(rate=1), of(1), of(2)]
    makers = [functools.partial(of, value) for value in values] + [functools.partial(script, text) for text in "12"]
    makers += [lambda rate=rate: functools.partial(max, rate) for rate in (0.1, 0.2)]
    first, again = ([fingerprint_of_function(make()) for make in makers] for _ in range(2))
    assert first == again and len(set(first)) == len(makers)
    kernels = [gpytorch.kernels.ScaleKernel(gpytorch.kernels.MaternKernel(nu)) for nu in (1.5, 1.5, 2.5)]
    assert fingerprint(kernels[0]) == fingerprint(kernels[1]) != fingerprint(kernels[2])


@pytest.mark.slow
def test_a_scripts_digest_is_the_same_in_every_process():
    code = (
        "import dataclasses, numpy as np\n"
        "from psrl_agent.bench.specs.digests import fingerprint_of_function\n"
        "@dataclasses.dataclass\nclass Mine:\n    kinds: frozenset = frozenset('abcdef')\n"
        "    def learn(self, steps): return steps in {'a', 'b', 'c'} and np.ones(2)\n"
        "print(fingerprint_of_function(lambda env: Mine()))"
    )
    printed = {subprocess.check_output([sys.executable, "-c", code], env={"PYTHONHASHSEED": seed}) for seed in "12"}
    assert len(printed) == 1


def test_a_package_that_is_installed_anywhere_is_not_the_users_own(tmp_path):
    (tmp_path / "rival-1.0.dist-info").mkdir()
    (tmp_path / "rival-1.0.dist-info/RECORD").write_text("rival/__init__.py,,\nlone.py,,\n")
    files = {"rival": "rival/__init__.py", "rival.nets.big": "rival/nets/big.py", "lone": "lone.py", "mine": "mine.py"}
    for file in files.values():
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True), (tmp_path / file).touch()
    assert [name for name, file in files.items() if is_users_own(name, str(tmp_path / file))] == ["mine"]
    assert not any(is_users_own(module.__name__, module.__file__) for module in (json, np, sys.modules["psrl_agent"]))


def test_a_folder_of_the_last_release_resumes_with_its_code_and_seeds(tmp_path, monkeypatch):
    folder = shutil.copytree(FIXTURES / "own-code-v1", tmp_path / "out")
    shutil.copy(folder / "stored_player.txt", tmp_path / "stored_player.py")
    monkeypatch.syspath_prepend(tmp_path)
    env = EnvSpec("Pendulum-v1", {"max_episode_steps": 3}, episodes=2, seeds=1)
    frame = benchmark(env, {"old": "stored_player:make", "twin": "stored_player:make"}, out=folder)
    np.testing.assert_allclose(*frame["return"].to_numpy().reshape(2, 2))
    edit(tmp_path / "stored_player.py", "0.5", "0.25")
    with pytest.raises(ValueError, match="agent old has changed"):
        benchmark(env, {"old": "stored_player:make"}, out=folder)
    del sys.modules["stored_player"]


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


@pytest.mark.slow
def test_the_csv_says_what_its_regret_is(tmp_path, monkeypatch):
    envs = [ENV, EnvSpec("GPMDP-4D-v0", {"horizon": 2}), register(monkeypatch, Slider)]
    benchmark(envs, "random", seeds=1, episodes=1, out=tmp_path)
    rows = pd.read_csv(tmp_path / "results.csv")
    assert rows["measure"].fillna("").tolist() == ["regret", "gap to reference", ""]
    assert [measure_of(rows[i : i + 1])[1] for i in range(3)] == ["regret", "gap to reference", "return"]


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
        ("psrl", {"plant": Plant(rate_limit=0.5), "reward": "systems:slider_reward"}),
    ],
)
def test_an_agent_takes_any_keyword_of_its_class_and_resumes(name, settings, tmp_path):
    first, again = (benchmark(ENV, AgentSpec(name, settings), seeds=1, episodes=1, out=tmp_path) for _ in range(2))
    pd.testing.assert_frame_equal(first, again)
