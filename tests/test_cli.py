import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from gp_mdp_envs.envs.catalog import CATALOG
from psrl_agent import GPPSRL
from psrl_agent.cli import main
from psrl_agent.cli.text import key_values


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
