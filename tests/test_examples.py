import re

import meta_rl
import minari
import minari_dataset
import own_agent
import own_environment
import own_loop
import own_model
import pendulum
import pendulum_regret
import pytest
import quickstart
from benchmarking import quickly  # noqa: F401


@pytest.fixture
def printed_numbers(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    return lambda: [float(x) for x in re.findall(r"-?\d+\.?\d*", capsys.readouterr().out.splitlines()[-1])]


@pytest.mark.slow
def test_quickstart(printed_numbers, tmp_path):
    quickstart.main(episodes=20)
    best, first, last = printed_numbers()
    assert best > first > last and (tmp_path / "belief.png").exists()


@pytest.mark.slow
def test_pendulum(printed_numbers):
    pendulum.main(evaluations=5)
    mean, _, steps = printed_numbers()
    assert mean > -350 and steps == 600  # hanging gives about -1,200


@pytest.mark.slow
def test_pendulum_regret(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    pendulum_regret.main(seeds=1, episodes=10)
    regrets = dict(line.split() for line in capsys.readouterr().out.splitlines()[1:])
    assert 0 < 2 * float(regrets["psrl"]) < float(regrets["sac"])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*is set to None")
def test_minari_dataset(printed_numbers, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    minari_dataset.main(episodes=5)
    played, labels = printed_numbers()
    episode = minari.load_dataset(minari_dataset.NAME)[0]
    assert abs(labels) < 0.05 and played > 5 and len(episode.infos["optimal_action"]) == len(episode.observations)


@pytest.mark.slow
def test_own_model(printed_numbers):
    own_model.main()
    first, last = printed_numbers()
    assert last < 0.1 < 1 < first


def test_own_environment(printed_numbers):
    own_environment.main(episodes=4)
    assert printed_numbers()[1] > 27


def test_own_loop(printed_numbers):
    own_loop.main(trials=2)
    assert printed_numbers()[1] == pytest.approx(60, abs=3)


@pytest.mark.slow
def test_own_agent(capsys):
    own_agent.main(seeds=1, episodes=8)
    regrets = dict(line.split() for line in capsys.readouterr().out.splitlines()[1:])
    assert float(regrets["psrl"]) < float(regrets["HillClimber"])


@pytest.mark.slow
def test_meta_rl(tmp_path, capsys):
    meta_rl.main(batches=40, seeds=1, out=tmp_path)
    scores = dict(line.split() for line in capsys.readouterr().out.splitlines())
    assert float(scores["oracle"]) > float(scores["meta"]) > 0.1
