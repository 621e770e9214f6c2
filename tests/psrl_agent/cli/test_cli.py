import errno
import os
import signal
import sys
import tempfile

import pandas as pd
import pytest
from benchmarking import quickly  # noqa: F401
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from gp_mdp_envs.envs.catalog import CATALOG
from psrl_agent import GPPSRL
from psrl_agent.cli import main
from psrl_agent.cli.terminal import key_values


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


@pytest.mark.slow
@pytest.mark.parametrize("options", ["GPMDP-1D-v0 --env-arg horizon=5", "Pendulum-v1 --env-arg max_episode_steps=5"])
def test_train_leaves_a_curve_an_agent_and_a_gif(options, tmp_path):
    command = ["train", *options.split(), "--episodes", "2", "--gif", "--out", str(tmp_path)]
    assert main(command) == 0
    returns = [record["return"] for record in GPPSRL.load(tmp_path / "agent.zip").history]
    assert pd.read_csv(tmp_path / "history.csv")["return"].tolist() == pytest.approx(returns) and len(returns) == 2
    assert Image.open(tmp_path / "episode.gif").n_frames > 2 and Image.open(tmp_path / "learning_curve.png").size
    assert main(command) == 2  # it would overwrite the agent


@pytest.mark.skipif(os.name != "posix", reason="it sends POSIX signals")
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGXCPU"])
def test_train_saves_on_any_signal_to_stop_even_if_it_comes_again_while_saving(name, tmp_path, monkeypatch):
    number, start, save = getattr(signal, name), GPPSRL.start_episode, GPPSRL.save

    def start_episode(agent):
        if len(agent.history) == 2:
            signal.raise_signal(number)
        return start(agent)

    monkeypatch.setattr(GPPSRL, "start_episode", start_episode)
    monkeypatch.setattr(GPPSRL, "save", lambda *arguments: (signal.raise_signal(number), save(*arguments)))
    before = signal.signal(number, signal.SIG_DFL)  # the test's own process may have been told to ignore it
    assert main(["train", "GPMDP-1D-v0", "--env-arg", "horizon=3", "--out", str(tmp_path)]) == 128 + number
    assert signal.signal(number, before) == signal.SIG_DFL
    assert len(GPPSRL.load(tmp_path / "agent.zip").history) == len(pd.read_csv(tmp_path / "history.csv")) == 2


def test_train_finds_out_first_that_it_cannot_write(tmp_path, monkeypatch, capsys):
    def read_only(**options):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(GPPSRL, "learn", None)
    (tmp_path / "file").touch()
    assert main(["train", "GPMDP-1D-v0", "--out", str(tmp_path / "file" / "out")]) == 2
    monkeypatch.setattr(tempfile, "TemporaryFile", read_only)
    assert main(["train", "GPMDP-1D-v0", "--out", str(tmp_path)]) == 2
    assert capsys.readouterr().err.count("so nothing was trained") == 2


@pytest.mark.parametrize(
    "command", ["train", pytest.param("bench --agents random --seeds 1 --env", marks=pytest.mark.slow)]
)
@pytest.mark.real_workers
def test_an_environments_module_may_be_in_the_working_directory(command, tmp_path, monkeypatch):
    module = f"local_{command[:5]}"
    (tmp_path / f"{module}.py").write_text(
        f"from gymnasium import *\nregister('{module}-v0', spec('Pendulum-v1').entry_point, max_episode_steps=3)"
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [each for each in sys.path if each])
    assert main([*command.split(), f"{module}:{module}-v0", "--episodes", "1"]) == 0
