"""What each field of a `Plant` does, as its user sees it."""

import io
import pickle
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import rigs
from systems import Slider, slider_log, slider_reward

from psrl_agent import GPPSRL, GPUCRL, GPGreedy, Plant, plot_belief
from psrl_agent.cli import main

FIXTURES = Path(__file__).parent / "fixtures"


def slider_agent(horizon=8, algorithm=GPPSRL, **fields):
    return algorithm(seed=0, horizon=horizon, reward=slider_reward, plant=Plant(**fields))


def creep(step, observation):
    return [0.2]


def rough_physics(states, actions):
    return states + 0.2 * actions


CAUTIOUS = Plant(history=1, limits={0: (None, 0.6)}, physics=rough_physics, controller=creep, rate_limit=0.5, risk=0.02)


def random_log(rig, episodes, agent):
    rng, space = np.random.default_rng(0), rig.action_space
    agent.setup(rig)
    for seed in range(episodes):
        seen, played = [rig.reset(seed=seed)[0]], rng.uniform(space.low, space.high, (rig.horizon, 1))
        seen += [rig.step(action)[0] for action in played]
        agent.observe(seen[:-1], played, seen[1:])
    return agent


@pytest.mark.slow
def test_a_cart_pole_is_swung_up_on_every_seed_in_five_trials():
    for seed in range(3):
        rig = rigs.CartPole(cart=0.6, pole=0.4)
        GPPSRL(seed=seed, horizon=30, reward=rig.reward, plant=Plant(angles=[2])).learn(rig, episodes=5)
        assert rig.succeeded(4) and not rig.succeeded(0)


def test_a_limit_holds_against_the_reward_and_the_controller_plays_first():
    calls = []
    agent = slider_agent(limits={0: (None, 0.6)}, controller=lambda step, seen: calls.append(step) or [0.2])
    data = agent.learn(Slider(), episodes=2).posterior
    assert calls == [*range(8)] * 2
    assert 0 < np.abs(data.inputs[:8, 1] - 0.2).max() <= 0.15
    assert 0.55 < data.targets[-1, 0] <= data.targets.max() <= 0.6


def test_a_limit_is_approached_by_degrees_where_there_are_no_data():
    def path(**fields):
        agent = slider_agent(horizon=16, controller=lambda step, seen: [0.05], **fields)
        return agent.learn(Slider(), episodes=2).posterior.targets[:, 0]

    wary, free = path(limits={0: (None, 1.5)}), path()
    ventures = [np.diff(np.maximum.accumulate(each))[15:].max() for each in (wary, free)]
    assert ventures[0] < 0.15 < ventures[1] and wary[-1] == pytest.approx(0.8, abs=0.05)


def test_actions_change_no_faster_than_their_limit():
    data = slider_agent(rate_limit=0.3).learn(Slider(), episodes=2).posterior
    assert np.abs(np.diff(data.inputs[:, 1].reshape(2, 8))).max() <= 0.3 + 1e-9
    assert data.targets[-1, 0] == pytest.approx(0.8, abs=0.1)


def test_physics_carries_the_model_beyond_its_data():
    def truth(states, actions):
        return states + 0.25 * actions + 0.3 * np.sin(5 * states)

    states, actions = np.random.default_rng(0).uniform(-0.1, 0.1, (2, 20, 1))
    agent = slider_agent(physics=lambda s, a: truth(s, a) - 0.05).setup(Slider())
    far = np.array([[1.0, 0.0], [-2.0, 0.05]])
    predicted = agent.observe(states, actions, truth(states, actions)).posterior.mean(far)
    np.testing.assert_allclose(predicted, truth(far[:, :1], far[:, 1:]), atol=1e-3)


def dial_agent(wraps, **fields):
    """An angle, and a set-point that jumps."""
    rng, angles = np.random.default_rng(0), [0.0]
    pushes = rng.uniform(0, 1, (80, 1))
    for push in pushes[:, 0]:
        angles.append(angles[-1] + 0.6 * push + 0.2 * np.sin(angles[-1]) + 0.2 + 0.003 * rng.normal())
    seen = np.c_[(np.array(angles) + np.pi) % (2 * np.pi) - np.pi if wraps else angles, rng.normal(size=9).repeat(9)]
    agent = GPPSRL(seed=0, horizon=80, reward=slider_reward, plant=Plant(**fields), screen_outliers=False)
    agent.setup(observation_space=gym.spaces.Box(-np.inf, np.inf, (2,)), action_space=gym.spaces.Box(0, 1, (1,)))
    return agent.observe(seen[:-1], pushes, seen[1:])


@pytest.mark.parametrize("wraps", [True, False])
def test_angles_are_periodic_and_setpoints_hold(wraps):
    angles = np.linspace(-3, 3, 13) + (0 if wraps else 200)
    predicted = dial_agent(wraps, angles=[0], setpoints=[1]).posterior.mean(np.c_[angles, np.full((13, 2), [7, 0.5])])
    expected = angles + 0.5 + 0.2 * np.sin(angles)
    np.testing.assert_allclose(predicted[:, 0], np.angle(np.exp(1j * expected)) if wraps else expected, atol=0.01)
    assert (predicted[:, 1] == 7).all()


def test_check_names_an_angle_and_a_setpoint():
    causes = " ".join(dial_agent(True).check().causes)
    assert "angles=[0]" in causes and "setpoints=[1]" in causes
    assert dial_agent(True, angles=[0], setpoints=[1]).check().causes == []


@pytest.mark.slow
def test_check_finds_a_delay_and_history_cures_it():
    rig = rigs.Servo(delay=2)
    blind, cured = (
        random_log(rig, 2, GPPSRL(horizon=60, reward=rig.reward, plant=plant)) for plant in (Plant(history=0), Plant())
    )
    before, after = blind.check(), cured.check(steps=5)
    assert "Plant(history=" in str(before) and not after.causes
    row = after.table.loc[0]
    assert (
        row.one_step < 0.2 * before.table.one_step[0] and row.many_steps > row.one_step > 0.002 and row.coverage > 0.85
    )
    np.testing.assert_array_equal(after.figure().axes[1].lines[0].get_ydata(), after.errors[:, 0])


def test_learn_warns_once_of_a_model_that_is_no_good():
    rig = rigs.Servo()
    agent = GPPSRL(seed=0, horizon=60, reward=rig.reward, planner="grid")
    with pytest.warns(UserWarning, match="history=") as said:
        agent.learn(rig, episodes=2)
    assert sum("no good" in str(each.message) for each in said) == 1


@pytest.mark.parametrize("plant", [None, Plant()])
def test_predictive_intervals_cover_and_the_plot_shows_the_slope(plant):
    agent = GPPSRL(horizon=8, reward=slider_reward, plant=plant).setup(Slider()).observe(*slider_log(100))
    states, pushes, reached = slider_log(400, seed=1)
    x = np.c_[states, pushes]
    assert 0.9 < (np.abs(reached - agent.posterior.mean(x)) < 2 * agent.posterior.predictive_std(x)).mean() < 0.99
    push, change = plot_belief(agent, Slider()).axes[1].lines[0].get_data()
    np.testing.assert_allclose(change, 0.25 * push, atol=0.005)


def test_exploration_scales_a_draws_distance_from_the_mean():
    agent, x = GPPSRL(seed=0).learn(gym.make("GPMDP-1D-v0", horizon=4), episodes=1), np.array([[0.3, -0.2], [2.0, 1.0]])
    half, whole = (
        GPPSRL(exploration=share)
        .setup(gym.make("GPMDP-1D-v0"))
        .believe(agent.posterior, np.random.default_rng(0), 1)(x)
        for share in (0.5, 1)
    )
    np.testing.assert_allclose(half, (whole + agent.posterior.mean(x)) / 2, atol=1e-9)
    with pytest.raises(ValueError, match="exploration"):
        GPPSRL(exploration=-1)


@pytest.mark.parametrize(
    ("field", "value"),
    [
        *[(name, value) for name in ("angles", "setpoints") for value in ([1], [-1], 0, [0.5], "0")],
        *[("history", value) for value in (-1, 1.5, 1000)],
        *[("limits", {0: value}) for value in (1.0, (1, 0), (np.nan, 1), ("a", 1))],
        *[("risk", value) for value in (0, 1, np.nan)],
        *[("rate_limit", value) for value in (0, [1, 1])],
        *[("controller", value) for value in (3, lambda t, s: [1, 2], lambda t, s: [np.nan], lambda t, s: None)],
        *[("physics", value) for value in (3, lambda s, a: s[:, 0], lambda s, a: s * np.nan, lambda s, a: s[:1])],
        *[("move_cost", value) for value in (-1, np.nan, [1, 1], "a")],
        ("history", "long"),
        ("limits", {1: (0, 1)}),
    ],
)
def test_a_bad_field_is_named_before_any_step(field, value):
    with pytest.raises(ValueError, match=field):
        slider_agent(**{field: value}).learn(type("Untouched", (Slider,), {"step": None})(), episodes=1)


def test_the_data_outlive_a_controller_that_fails():
    agent = slider_agent(controller=lambda step, seen: [np.nan if step == 5 else 0.1])
    with pytest.raises(ValueError, match=r"controller.*step 5"):
        agent.learn(Slider(), episodes=1)
    assert len(agent.posterior.inputs) == 5


def test_optimism_refuses_a_plant():
    with pytest.raises(ValueError, match="plant"):
        slider_agent(algorithm=GPUCRL).setup(Slider())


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


@pytest.mark.parametrize("plant", [None, Plant(history=1)])
def test_your_own_loop_goes_past_the_horizon_and_fills_the_history(plant):
    env, agent = Slider(), GPPSRL(horizon=4, reward=slider_reward, plant=plant)
    episode = agent.setup(env).observe(*slider_log(40)).start_episode(deterministic=True)
    seen, total = env.reset(seed=0)[0], 0.0
    for _ in range(9):
        action = episode.act(seen)
        reached, reward, *_ = env.step(action)
        agent.observe(seen, action, reached)
        seen, total = reached, total + reward
    assert seen[0] == pytest.approx(0.8, abs=0.05)
    assert agent.history == [{"episode": 1, "steps": 9, "return": pytest.approx(total)}]


def in_parts():
    space = gym.spaces.Dict(
        [("z", Slider.observation_space), ("a", gym.spaces.Tuple([gym.spaces.Box(-9, 9, (), float)]))]
    )
    return gym.wrappers.TransformObservation(Slider(), lambda seen: {"a": (np.array(2 * seen[0]),), "z": seen}, space)


@pytest.mark.parametrize("copies", [1, 2])
def test_a_dict_is_learned_as_its_flattening_is(copies):
    makers = in_parts, lambda: gym.wrappers.FlattenObservation(in_parts())
    envs = [make() if copies == 1 else gym.vector.SyncVectorEnv([make] * 2) for make in makers]
    nested, flat = (slider_agent().learn(env, episodes=2) for env in envs)
    np.testing.assert_array_equal(nested.posterior.inputs, flat.posterior.inputs)
    nested.save(file := io.BytesIO())
    loaded = GPPSRL.load(io.BytesIO(file.getvalue()), reward=slider_reward).setup(in_parts())
    assert loaded.predict(in_parts().reset(seed=1)[0])[0] == flat.predict(makers[1]().reset(seed=1)[0])[0]
