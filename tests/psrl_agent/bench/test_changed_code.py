"""A folder never mixes runs of different code, and those of earlier releases go on."""

import functools
import importlib
import json
import linecache
import os
import shutil
import subprocess
import sys
import types
import warnings

import gpytorch
import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch
from benchmarking import (
    ENV,
    FIXTURES,
    contents,
    quickly,  # noqa: F401
    register,
)
from systems import Slider

from psrl_agent.bench import EnvSpec, benchmark, load_results
from psrl_agent.bench.specs.digests import digest_of_function, digest_of_object, is_same_code
from psrl_agent.cli import main
from psrl_agent.importing import is_ours, is_users_own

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


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.slow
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


def cell(text, monkeypatch):
    """The names that it defines, run as a notebook runs it: with its source in linecache only."""
    file = f"<cell {len(linecache.cache)}>"
    monkeypatch.setitem(linecache.cache, file, (len(text), None, text.splitlines(keepends=True), file))
    names = {"__name__": "__main__"}
    exec(compile(text, file, "exec"), names)
    return names


def test_what_a_function_refers_to_is_part_of_its_code():
    def of(value):
        return lambda: value

    values = [1, 2, np.zeros(3), np.ones(3), {"a", "b"}, torch.ones(2), types.SimpleNamespace(rate=1), of(1), of(2)]
    makers = [functools.partial(of, value) for value in values]
    makers += [lambda rate=rate: functools.partial(max, rate) for rate in (0.1, 0.2)]
    first, again = ([digest_of_function(make()) for make in makers] for _ in range(2))
    assert first == again and len(set(first)) == len(makers)
    kernels = [gpytorch.kernels.ScaleKernel(gpytorch.kernels.MaternKernel(nu)) for nu in (1.5, 1.5, 2.5)]
    assert digest_of_object(kernels[0]) == digest_of_object(kernels[1]) != digest_of_object(kernels[2])


CELL = """
import dataclasses
GAIN, env, unused = 1, "a global", 2
def helper(scale=3):
    return GAIN * scale
@dataclasses.dataclass
class Agent:
    rate: float = 0.4
    seen: list = dataclasses.field(default_factory=list)
    def __call__(self, env):
        self.env = env
        return [helper() + each for each in (5, f"{ {'a': 6}['a']!r:>{GAIN}}")]
other, make = (lambda: 7), (lambda: lambda: Agent(8))
"""


@pytest.mark.parametrize(
    ("old", "new", "counts"),
    [
        *((old, "9", True) for old in "134568"),
        ("=list", "=set", True),
        *((old, "9", False) for old in ("2", "7", "a global")),
        ("def helper(scale=3):", "\n\ndef helper( scale = 3 ):  # a comment\n    'And a docstring.'", False),
    ],
)
def test_in_a_notebook_an_edit_counts_if_the_function_reaches_it(old, new, counts, monkeypatch):
    before, after = (cell(text, monkeypatch)["make"] for text in (CELL, CELL.replace(old, new)))
    assert is_same_code(digest_of_function(before), digest_of_function(after)) is not counts
    assert digest_of_function(before) != digest_of_function(before())


def test_digests_are_the_same_on_every_version_of_python(project, monkeypatch):
    (project / "own_parts/values.py").write_text(CELL)
    assert digest_of_function("own_parts.values:make") == "named:5bb9a3d4d78d"
    assert digest_of_function(cell(CELL, monkeypatch)["make"]) == "inline:5ccaa30f2834"


def test_a_function_with_no_source_is_compared_by_its_values_with_a_warning(tmp_path):
    def run(scale):
        column = eval("lambda episode: SCALE", {"SCALE": scale})
        return benchmark(ENV, "random", seeds=1, columns={"c": column}, out=tmp_path)

    with warnings.catch_warnings(action="error"):
        first = run(1)
    with pytest.warns(UserWarning, match="column c cannot be compared"):
        pd.testing.assert_frame_equal(run(1), first)
    with pytest.raises(ValueError, match="column c has changed"):
        run(2)


def test_a_function_counts_through_a_librarys_decorator(monkeypatch):
    text = "import torch\n@torch.no_grad()\ndef make(env):\n    return {}"
    first, again, other = (digest_of_function(cell(text.format(value), monkeypatch)["make"]) for value in (1, 1, 2))
    assert is_same_code(first, again) is True and is_same_code(first, other) is False


@pytest.mark.parametrize("name", ["gp_control", "gp_control.mpc:make", "psrl_agent:GPPSRL", "gp_mdp_envs.env"])
def test_our_packages_are_known_by_their_whole_names(name):
    assert is_ours(name) and not is_ours(name.replace("_", "_my", 1)) and not is_ours("gp_controller:make")


@pytest.mark.slow
def test_a_scripts_digest_is_the_same_in_every_process(tmp_path, monkeypatch):
    """This process orders sets by another hash seed than the script's."""
    code = (
        "import dataclasses, numpy as np\n"
        "from psrl_agent.bench.specs.digests import digest_of_function\n"
        "@dataclasses.dataclass\nclass Mine:\n    kinds: frozenset = frozenset('abcdef')\n"
        "    def learn(self, steps): return steps in {'a', 'b', 'c'} and np.ones(2)\n"
        "found = digest_of_function(lambda env: Mine())\n"
    )
    (tmp_path / "script.py").write_text(code + "print(found)")
    monkeypatch.setenv("PYTHONHASHSEED", "2" if os.environ.get("PYTHONHASHSEED") == "1" else "1")
    printed = subprocess.check_output([sys.executable, tmp_path / "script.py"], text=True)
    assert printed.strip() == cell(code, monkeypatch)["found"]


def test_a_package_that_is_installed_anywhere_is_not_the_users_own(tmp_path):
    (tmp_path / "rival-1.0.dist-info").mkdir()
    (tmp_path / "rival-1.0.dist-info/RECORD").write_text("rival/__init__.py,,\nlone.py,,\n")
    files = {"rival": "rival/__init__.py", "rival.nets.big": "rival/nets/big.py", "lone": "lone.py", "mine": "mine.py"}
    for file in files.values():
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True), (tmp_path / file).touch()
    assert [name for name, file in files.items() if is_users_own(name, str(tmp_path / file))] == ["mine"]
    assert not any(is_users_own(module.__name__, module.__file__) for module in (json, np, sys.modules["psrl_agent"]))


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """Copies a fixture to `out`, and the module that made it to where it can be imported."""

    def copy(fixture, module):
        folder = shutil.copytree(FIXTURES / fixture, tmp_path / "out")
        shutil.copy(folder / f"{module}.txt", tmp_path / f"{module}.py")
        monkeypatch.syspath_prepend(tmp_path)
        return folder

    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield copy
    for module in ("stored_player", "stored_study"):
        sys.modules.pop(module, None)


def test_a_folder_with_a_digest_of_a_whole_module_resumes_with_its_seeds(stored):
    folder = stored("own-code-v1", "stored_player")
    env = EnvSpec("Pendulum-v1", {"max_episode_steps": 3}, episodes=2, seeds=1)
    with pytest.warns(UserWarning, match="code of the agent old cannot be compared"):
        frame = benchmark(env, {"old": "stored_player:make", "twin": "stored_player:make"}, out=folder)
    np.testing.assert_allclose(*frame["return"].to_numpy().reshape(2, 2))


@pytest.mark.slow
def test_a_folder_with_digests_of_bytecode_extends_and_merges_with_one_warning(stored, tmp_path, capsys):
    folder = stored("own-code-v1-digests", "stored_study")
    study = importlib.import_module("stored_study")
    before = contents(folder / "runs")
    with pytest.warns(UserWarning, match="cannot be compared") as said:
        frame = study.run(folder, seeds=2)
    (warning,) = (each for each in said if "cannot be compared" in str(each.message))  # others may name versions
    assert "agent inline" in str(warning.message) and "named" not in str(warning.message)
    assert frame["return"].tolist() == pytest.approx([0.25, 0.25, 0.0625, 0.0625, 0.375, 0.375, 0.1875, 0.1875])
    assert before.items() < contents(folder / "runs").items() and len(load_results(folder)) == 8
    study.run(tmp_path / "new", first_seed=2)
    assert main(["merge", str(folder), str(tmp_path / "new"), "--out", str(tmp_path / "all")]) == 0
    assert capsys.readouterr().err.count("cannot be compared") == 1 and len(load_results(tmp_path / "all")) == 12


@pytest.mark.parametrize(("old", "message"), [("0.5", "named has settings"), ("0.0", "agent named has changed")])
def test_an_earlier_digest_of_code_that_is_imported_by_name_still_refuses_an_edit(stored, tmp_path, old, message):
    folder = stored("own-code-v1-digests", "stored_study")
    edit(tmp_path / "stored_study.py", old, "0.9")
    with pytest.raises(ValueError, match=message):
        importlib.import_module("stored_study").run(folder)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*cannot be compared")
def test_once_such_a_folder_has_new_runs_they_refuse_an_edit(stored, tmp_path):
    folder = stored("own-code-v1-digests", "stored_study")
    study = importlib.import_module("stored_study")
    study.run(folder, seeds=2)
    edit(tmp_path / "stored_study.py", "0.375", "0.3")
    with pytest.raises(ValueError, match="setting action of setting on GPMDP-1D-v0 has changed"):
        importlib.reload(study).run(folder, seeds=3)
