"""The files of agents and of episodes in service."""

import inspect
import io
import json
import os
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import gpytorch.kernels as gpk
import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from own_environment import Tank
from own_loop import reward
from systems import HEATER_SPACES, Slider, heater_log, level_reward, run_fed_tank, slider_reward, small, steady
from training import fed_tank_agent, observed_fed_tank_agent, reloaded

from gp_control.model import posterior
from gp_control.strategy import compile_inner_loops
from psrl_agent import GPPSRL, GPTS, GPUCRL, GPGreedy, GridPlanner, Plant, Prior, SamplingPlanner
from psrl_agent.agents.schemas import SCHEMAS
from psrl_agent.cli import main

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
FIXTURES = Path(__file__).parents[2] / "fixtures"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "settings", "make"),
    [
        (GPPSRL, {"planner": GridPlanner(state_points=41), "prior": {"lengthscale": 0.7}}, small),
        (GPPSRL, {"posterior": "sparse", "prior": Prior(gpk.RBFKernel() + gpk.LinearKernel())}, small),
        (
            GPGreedy,
            {"planner": SamplingPlanner(population=20)},
            lambda: small(kernel=gpk.MaternKernel(), time_aware=True),
        ),
        (GPUCRL, {"beta": 0.5, "region": "box"}, small),
        (GPTS, {}, lambda: gym.make("GPBandit-v0")),
        (GPPSRL, {"horizon": 10}, Tank),
        (GPPSRL, {"horizon": 10, "plant": Plant()}, Tank),
    ],
)
def test_saving_and_loading_in_the_middle_changes_nothing(algorithm, settings, make, tmp_path):
    straight, half = (algorithm(seed=3, **settings).learn(make(), episodes=count) for count in (7, 4))
    half.save(tmp_path / "agent")
    loaded, observation = algorithm.load(tmp_path / "agent"), make().reset(seed=0)[0]
    np.testing.assert_array_equal(loaded.predict(observation)[0], half.predict(observation)[0])
    assert loaded.learn(make(), episodes=3).history == straight.history
    np.testing.assert_array_equal(loaded.posterior.inputs, straight.posterior.inputs)


@pytest.mark.slow
def test_five_episodes_and_five_more_in_a_new_process_equal_ten(tmp_path):
    env, path = gym.make("GPMDP-v0"), tmp_path / "agent.zip"
    agent = GPPSRL(seed=0).learn(env, episodes=5)
    agent.save(path)
    code = "import sys, gymnasium as g, psrl_agent as p; p.GPPSRL.load(sys.argv[1]).learn(g.make('GPMDP-v0'), episodes=5).save(sys.argv[1])"  # noqa: E501
    subprocess.run([sys.executable, "-c", code, path], check=True, env=os.environ | {"OMP_NUM_THREADS": "1"})
    assert GPPSRL.load(path).history == agent.learn(env, episodes=5).history


def test_functions_must_be_passed_again(tmp_path):
    def reward(states, actions):
        return np.tanh(states[:, 0])

    path = tmp_path / "agent.zip"
    agent = GPUCRL(seed=0, reward=reward, beta=lambda episode: 1.0).learn(small(), episodes=1)
    agent.save(path)
    with pytest.raises(ValueError, match="reward= and beta="):
        GPUCRL.load(path)
    assert GPUCRL.load(path, reward=reward, beta=1.0).predict([0.0])[0] == agent.predict([0.0])[0]
    with pytest.raises(ValueError, match=r"GPUCRL\.load"):
        GPPSRL.load(path)
    GPPSRL(seed=0).learn(small(reward=reward), episodes=1).save(path)
    with pytest.raises(ValueError, match="pass reward="):
        GPPSRL.load(path).predict([0.0])
    assert len(GPPSRL.load(path).learn(small(reward=reward), episodes=1).history) == 2


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError("No space left on device")

    path, agent = tmp_path / "agent.zip", GPPSRL(seed=0)
    agent.save(path)
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        agent.learn(small(), episodes=1).save(path)
    assert list(tmp_path.iterdir()) == [path] and GPPSRL.load(path).history == []


@given(place=st.floats(0, 0.999), cut=st.booleans())
def test_a_damaged_file_is_refused_or_loads_unharmed(tmp_path_factory, place, cut):
    contents, path = bytearray((FIXTURES / "agent-v1.zip").read_bytes()), tmp_path_factory.getbasetemp() / "damaged"
    index = int(place * len(contents))
    contents[index] ^= 0xFF
    path.write_bytes(contents[:index] if cut else contents)
    try:
        inputs = GPPSRL.load(path).posterior.inputs
    except ValueError as error:
        assert "damaged" in str(error)
    else:
        np.testing.assert_array_equal(inputs, GPPSRL.load(FIXTURES / "agent-v1.zip").posterior.inputs)


def with_member(path, name, change, fixture="agent-v1.zip"):
    with zipfile.ZipFile(FIXTURES / fixture) as source, zipfile.ZipFile(path, "w") as target:
        for member in source.namelist():
            target.writestr(member, change(source.read(member)) if member == name else source.read(member))
    return path


def test_newer_files_and_pickles_are_refused(tmp_path):
    newer = with_member(tmp_path / "a", "header.json", lambda text: json.dumps(json.loads(text) | {"version": 5}))
    with pytest.raises(ValueError, match="version 5, newer than 4"):
        GPPSRL.load(newer)
    pickled = io.BytesIO()
    np.save(pickled, np.array([{}], dtype=object))
    with pytest.raises(ValueError, match="not numbers"):
        GPPSRL.load(with_member(tmp_path / "b", "states.npy", lambda _: pickled.getvalue()))


@pytest.mark.parametrize(("name", "make", "error"), [("agent-v1", small, 1e-7), ("fitted-agent-v1", Tank, 1e-3)])
def test_version_1_files_open_whole_and_go_on(name, make, error):
    """Where the prior was fitted, the data are fitted again."""
    agent, expected = GPPSRL.load(FIXTURES / f"{name}.zip"), json.loads((FIXTURES / f"{name}.json").read_text())
    assert agent.history == expected["history"]
    np.testing.assert_allclose(agent.posterior.mean([0.5, 0.5]), expected["mean"], atol=error)
    assert len(agent.learn(make(), episodes=1).history) == 4


def test_a_version_1_file_goes_on_with_the_local_posterior():
    agent = GPPSRL.load(FIXTURES / "agent-v1.zip", posterior="local")
    expected = json.loads((FIXTURES / "agent-v1.json").read_text())
    np.testing.assert_allclose(agent.posterior.mean([0.5, 0.5]), expected["mean"], atol=1e-4)
    assert len(agent.learn(small(), episodes=1).history) == 4


def test_a_version_2_file_opens_whole_and_goes_on():
    agent, expected = GPPSRL.load(FIXTURES / "agent-v2.zip"), json.loads((FIXTURES / "agent-v2.json").read_text())
    assert agent.history == expected["history"] and agent.outliers == [5]
    np.testing.assert_allclose(agent.posterior.mean([0.5, 0.5]), expected["mean"], atol=1e-3)
    assert agent.learn(Slider(), episodes=1).predict([0.0], deterministic=True)[0] > 0.9


def test_a_version_3_file_keeps_its_fit_whatever_the_defaults_become(monkeypatch):
    compile_inner_loops()  # which fits a toy plant
    monkeypatch.setattr(posterior, "REFIT_GROWTH", 1.0)
    monkeypatch.setattr(posterior, "select", None)
    agent = GPPSRL.load(FIXTURES / "agent-v3.zip")
    expected = json.loads((FIXTURES / "agent-v3.json").read_text())
    assert agent.history == expected["history"] and agent.settings.plant == Plant(move_cost=0.01)
    np.testing.assert_allclose(agent.simulate([[0.0], [0.01]], [[1.0]] * 6)[0], expected["run"], atol=1e-7)
    assert agent.predict([0.0], deterministic=True)[0] > 0


def test_a_version_3_file_keeps_the_fit_that_it_made_on_one_of_our_ids():
    agent = GPPSRL.load(FIXTURES / "fitted-agent-v3.zip")
    expected = json.loads((FIXTURES / "fitted-agent-v3.json").read_text())
    np.testing.assert_allclose(agent.posterior.mean(expected["x"]), expected["mean"], atol=1e-6)
    np.testing.assert_allclose(agent.posterior.std(expected["x"]), expected["std"], atol=1e-6)
    assert len(agent.learn(gym.make("GPMDP-1D-v0"), episodes=1).history) == 3


def test_a_version_4_file_keeps_its_segments_its_missing_readings_and_its_model_in_service(monkeypatch):
    compile_inner_loops()
    monkeypatch.setattr(posterior, "select", None)
    agent = GPPSRL.load(FIXTURES / "agent-v4.zip", reward=lambda s, a: -abs(s[:, 0] - s[:, 1]))
    expected, data = json.loads((FIXTURES / "agent-v4.json").read_text()), agent.transitions
    assert np.flatnonzero(~data.follows).tolist() == [0, 29, 57] and np.isnan(data.next_states).sum() == 26
    np.testing.assert_allclose(agent.simulate([[0, 0, 0]], [[1.0]] * 3)[0][:, 0], expected["run"], atol=1e-6)
    with pytest.warns(UserWarning, match="not put in service"):
        assert agent.start_episode(True).act([0.5, 0.5, 0], applied=[0.2]) == pytest.approx(0.2, abs=0.01)


def test_a_stored_fit_gives_way_to_another_model():
    agent = GPPSRL.load(FIXTURES / "agent-v3.zip", plant=Plant(history=1))
    assert agent.posterior.fit.history == (1, 1) != GPPSRL.load(FIXTURES / "agent-v3.zip").posterior.fit.history


@pytest.mark.parametrize(
    "change",
    [{"history": [0, 0]}, {"history": [-1, 10**9]}, {"switches": [[False, 99, 1, 0.0]]}, {"units": [[0.0]] * 4}],
)
def test_a_fit_of_other_sizes_is_refused(change, tmp_path):
    def changed(text):
        header = json.loads(text)
        header["fits"]["posterior"] |= change
        return json.dumps(header)

    with pytest.raises(ValueError, match="damaged"):
        GPPSRL.load(with_member(tmp_path / "a", "header.json", changed, "agent-v3.zip"))


def test_a_glitch_in_a_version_1_file_is_found_on_loading():
    with pytest.warns(UserWarning, match="row 5 of"):
        agent = GPPSRL.load(FIXTURES / "glitch-agent-v1.zip")
    assert agent.posterior.mean([0, 1]) == pytest.approx(0.25, abs=0.01) and "40 transitions" in repr(agent)


def test_file_objects_work_and_stay_open(tmp_path):
    agent = GPPSRL(seed=0).learn(small(), episodes=1)
    with (tmp_path / "agent").open("w+b") as file:
        agent.save(file)
        assert GPPSRL.load(file).history == GPPSRL.load(tmp_path / "agent").history == agent.history
    with pytest.raises(TypeError, match="binary mode"):
        agent.save(io.StringIO())


def test_load_on_an_instance_fills_it_unless_that_would_lose_its_data(tmp_path):
    saved = GPPSRL(seed=0, reward=slider_reward).learn(small(), episodes=2)
    saved.save(tmp_path / "agent")
    blank, trained = GPPSRL(reward=slider_reward), GPPSRL(reward=slider_reward).learn(small(), episodes=1)
    assert blank.load(tmp_path / "agent") is blank
    assert blank.learn(small(), episodes=1).history == saved.learn(small(), episodes=1).history
    with pytest.warns(UserWarning, match=r"agent = GPPSRL.load"):
        assert len(trained.load(tmp_path / "agent").history) == 2 and len(trained.history) == 1


def test_load_replaces_the_horizon_and_the_prior(tmp_path):
    path = tmp_path / "agent.zip"
    GPPSRL(horizon=2, reward=reward, prior={"noise_std": 0.1}).setup(**HEATER_SPACES).observe(*heater_log()).save(path)
    agent = GPPSRL.load(path, reward=reward, horizon=4, prior=None)
    fresh = GPPSRL(horizon=4, reward=reward).setup(**HEATER_SPACES).observe(*heater_log())
    np.testing.assert_allclose(agent.posterior.mean([30, 0.5]), fresh.posterior.mean([30, 0.5]))
    assert agent.settings.horizon == agent.knowledge.interface.horizon == 4
    GPPSRL().setup(gym.make("GPMDP-1D-v0")).save(path)
    with pytest.raises(ValueError, match="contradicts"):
        GPPSRL.load(path, horizon=4)


def restarted(agent, episode):
    episode.save(file := io.BytesIO())
    functions = {name: getattr(agent.settings.plant, name) for name in ("constraints", "controller")}
    return reloaded(agent, reward=level_reward, **functions).resume_episode(io.BytesIO(file.getvalue()))


@pytest.mark.slow
def test_service_goes_on_after_a_restart_as_if_there_had_been_none():
    class Counting:
        def __call__(self, step, seen):
            steps.append(step)
            return [0.0]

    def flows_with(restarts):
        agent = observed_fed_tank_agent(constraints=lambda s, a: s[:, 0] - 3, controller=Counting(), rate_limit=0.3)
        episodes = [agent.start_episode(deterministic=True)]

        def act(step, seen):
            episodes.extend([restarted(agent, episodes[-1])] if step in restarts else [])
            return episodes[-1].act(seen)

        return run_fed_tank(act, steady(30, 1.5), gain=lambda step: 0.2)[1]

    steps = []
    assert flows_with({4, 20}) == pytest.approx(flows_with(()), abs=1e-9)
    assert steps[:6] == list(range(6))


def test_the_first_version_of_a_saved_episode_opens_and_others_are_refused(tmp_path):
    path, agent = FIXTURES / "episode-v1.zip", fed_tank_agent()
    episode = agent.resume_episode(path)
    assert episode.step == 40 and episode.act([0.5, 0, 0.5]) == pytest.approx(0.25, abs=0.02)  # for a gain of 0.2
    agent.save(tmp_path / "agent.zip")
    with zipfile.ZipFile(path) as whole, zipfile.ZipFile(tmp_path / "cut.zip", "w") as cut:
        for name in set(whole.namelist()) - {"action.npy"}:
            cut.writestr(name, whole.read(name))
    for name in ("agent.zip", "cut.zip"):
        with pytest.raises(ValueError, match="is not a saved episode"):
            agent.resume_episode(tmp_path / name)
    with pytest.raises(ValueError, match="another plant"):
        GPPSRL().setup(gym.make("GPMDP-1D-v0")).resume_episode(path)


def creep(step, observation):
    return [0.2]


def rough_physics(states, actions):
    return states + 0.2 * actions


CAUTIOUS = Plant(history=1, limits={0: (None, 0.6)}, physics=rough_physics, controller=creep, rate_limit=0.5, risk=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", [GPPSRL, GPGreedy])
def test_a_plant_is_saved_and_its_functions_are_asked_for_again(algorithm):
    agent, file = algorithm(seed=0, horizon=6, reward=slider_reward, plant=CAUTIOUS), io.BytesIO()
    agent.learn(Slider(), episodes=3).save(file)
    with pytest.raises(ValueError, match="physics="):
        algorithm.load(io.BytesIO(file.getvalue()), reward=slider_reward, controller=creep)
    loaded = algorithm.load(io.BytesIO(file.getvalue()), reward=slider_reward, controller=creep, physics=rough_physics)
    copies = [agent, loaded, pickle.loads(pickle.dumps(agent))]
    assert loaded.settings.plant == CAUTIOUS
    assert len({each.learn(Slider(), episodes=1).history[-1]["return"] for each in copies}) == 1


def test_the_stored_plant_agent_opens():
    agent = GPPSRL.load(FIXTURES / "plant-agent-v2.zip", reward=slider_reward, controller=creep, physics=rough_physics)
    assert agent.settings.plant == CAUTIOUS and agent.num_timesteps == 18
    assert agent.posterior.mean([0.3, 0.25, 0.2, 0.2])[0] == pytest.approx(0.35, abs=0.01)


def test_train_keeps_a_plant(tmp_path, monkeypatch):
    (tmp_path / "known.py").write_text("from psrl_agent import Plant\nPLANT = Plant(history=1, rate_limit=0.5)")
    monkeypatch.chdir(tmp_path)
    assert main(["train", "Pendulum-v1", "--steps", "20", "--plant", "known:PLANT", "--out", "run"]) == 0
    assert GPPSRL.load("run/agent.zip").settings.plant == Plant(history=1, rate_limit=0.5)


@pytest.mark.parametrize("name", SCHEMAS)
def test_a_schema_lists_exactly_the_arguments_of_its_class(name):
    """A field that it lacks would be lost from a file without any error."""
    kind, fields = SCHEMAS[name]
    assert sorted(fields.split()) == sorted(inspect.signature(kind).parameters)
