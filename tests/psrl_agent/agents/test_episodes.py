"""Acting in the user's own loop, by `start_episode` or `predict`."""

import copy
import io

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import reference
from systems import ONE_STATE, Slider, fed_tank_log, run_fed_tank, run_tank, slider_log, slider_reward, steady
from training import acting, blank_fed_tank_agent, fed_tank_agent, observed_fed_tank_agent, serving, tank_agent, timid

from psrl_agent import GPPSRL, Plant

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")


@pytest.mark.parametrize("planner", ["grid", "mpc"])
def test_predict_carries_each_rows_step_in_its_state(planner):
    env = gym.make(ONE_STATE, horizon=3, reward=lambda s, a: 0.7 * np.tanh(s[:, 0]) - 0.1 * (a[:, 0] - 0.5) ** 2)
    agent = GPPSRL(seed=0, planner=planner).setup(env).observe(*reference.transitions(env, 200))
    first, state = agent.predict(np.zeros((2, 1)), deterministic=True)
    assert first.shape == (2, 1) and first.dtype == np.float32 and agent.predict([0.0])[0].shape == (1,)
    _, state = agent.predict(np.zeros((2, 1)), state, deterministic=True)
    last, state = agent.predict(np.zeros((2, 1)), state, episode_start=[True, False], deterministic=True)
    assert state[0].tolist() == [1, 3] and last[0] == pytest.approx(first[0], abs=1e-3)
    assert last[1] == pytest.approx(0.5, abs=0.02) and abs(first[0] - 0.5) > 0.1


def test_predict_with_its_state_is_the_episode_and_never_changes_it():
    agent = GPPSRL(seed=0, horizon=8, reward=slider_reward, plant=Plant()).setup(Slider()).observe(*slider_log(60))
    position, state = np.zeros(1), None
    for _ in range(25):
        action, after = agent.predict(position, state, deterministic=True)
        assert agent.predict(position, copy.copy(state), deterministic=True)[0] == action
        position, state = position + 0.25 * action - 0.1, after
    assert position == pytest.approx(0.8, abs=0.01)


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda: Plant(setpoints=[1], disturbances=[1]), "both setpoints and disturbances"),
        (lambda: Plant(disturbances=[1], limits={1: (0, 1)}), "among disturbances"),
        (lambda: blank_fed_tank_agent(disturbances=[3]), "disturbances has coordinate 3"),
        (lambda: Plant(constraints=lambda s: s), r"constraints\(states, actions\)"),
        (
            lambda: observed_fed_tank_agent(constraints=lambda s, a: np.where(s[:, 0] > 0, np.nan, 0)),
            "constraints returned NaN",
        ),
        (lambda: observed_fed_tank_agent(constraints=lambda s, a: s[:, 0] < 1), "constraints must return numbers"),
        (
            lambda: blank_fed_tank_agent(constraints=lambda s, a: s[0]).start_episode().act([0, 0, 0]),
            "constraints must return",
        ),
        *(
            (lambda rows=rows: blank_fed_tank_agent().start_episode().act([0, 0, 0], preview=rows), "^preview must")
            for rows in ([1, 2], np.zeros((4, 3)), np.zeros((0, 2)), [[0, np.nan]], "soon", np.zeros((2, 2, 2)))
        ),
        (
            lambda: blank_fed_tank_agent(setpoints=[], disturbances=[]).start_episode().act([0, 0, 0], preview=[[1]]),
            "has neither",
        ),
        (
            lambda: fed_tank_agent().start_episode().act([0, 0, 0], preview=fed_tank_log()[["target"]]),
            "lacks .'inflow'",
        ),
        (lambda: fed_tank_agent().start_episode().act([0, 0, 0], preview=pd.DataFrame({"a": [0], "b": 0})), "lacks"),
        (lambda: blank_fed_tank_agent().rehearse([0, 0, 0]), "rehearse needs a model"),
        (lambda: fed_tank_agent().rehearse([0, 0, 0], steps=10**5, runs=10**4), "runs × steps × inputs"),
        (lambda: fed_tank_agent().start_episode(True).save(io.BytesIO()), "after its first action"),
    ],
)
def test_bad_input_is_named_before_any_action(act, message):
    with pytest.raises(ValueError, match=message):
        act()


def test_the_status_tells_who_acted_and_what_is_predicted():
    statuses, agent = [], fed_tank_agent(limits={0: (None, 1.0)}, controller=timid)
    seen, _ = run_fed_tank(
        serving(agent, statuses=statuses), steady(12), level=1.7, sensor=lambda step: np.nan if step == 9 else 0
    )
    assert [each.source for each in statuses[:4]] == ["recovery", "plan", "plan", "plan"]
    assert statuses[0].risk > 0.5 and all(0 <= each.risk <= 0.01 and each.seconds > 0 for each in statuses[1:])
    assert [each.reading_used for each in statuses[8:11]] == [True, False, True]
    assert statuses[1].predicted[:8] == pytest.approx(seen[2:10], abs=0.06)
    episode = blank_fed_tank_agent(limits={0: (None, 1.0)}, controller=timid).start_episode()
    assert episode.status is None and episode.act([0, 0, 0.5]) is not None
    assert (
        episode.status.source == "controller"
        and np.isnan(episode.status.risk)
        and episode.status.predicted.shape == (0, 3)
    )


def test_a_grids_status_predicts_too():
    env = gym.make("GPMDP-1D-v0", noise_std=0.02)
    episode = GPPSRL(seed=0).learn(env, episodes=8).start_episode(deterministic=True)
    reached = env.step(episode.act(env.reset(seed=0)[0]))[0]
    assert episode.status.predicted.shape == (20, 1) and episode.status.predicted[0] == pytest.approx(reached, abs=0.1)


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


@pytest.mark.parametrize("plant", [None, Plant(limits={0: (-1, 1)})])
def test_service_with_nothing_to_go_on_is_refused_and_the_agent_stays_usable(plant):
    agent = GPPSRL(seed=0, horizon=8, reward=slider_reward, plant=plant).setup(Slider())
    for serve in (lambda: agent.start_episode(True), lambda: agent.predict([0.0], deterministic=True)):
        with pytest.raises(ValueError, match="nothing to plan on"):
            serve()
    fresh = GPPSRL(seed=0, horizon=8, reward=slider_reward, plant=plant)
    assert agent.learn(Slider(), episodes=1).history == fresh.learn(Slider(), episodes=1).history


@pytest.mark.slow
def test_a_log_in_which_the_action_never_moved_is_no_ground_for_a_plan():
    levels, flows = run_tank(lambda *_: 0.0, 40)
    agent = tank_agent(has_log=False, horizon=20, limits={0: (-1, 1)}).observe(
        levels[:-1, None], flows[:, None], levels[1:, None]
    )
    with pytest.raises(ValueError, match="action 0 never moves"):
        agent.start_episode(True)
    with pytest.warns(UserWarning, match="action 0 never moves"):
        levels, flows = run_tank(acting(agent.start_episode()), 25)
    episode = agent.observe(levels[:-1, None], flows[:, None], levels[1:, None]).start_episode(True)
    assert np.abs(levels).max() < 1 and run_tank(acting(episode), 12)[0][-1] == pytest.approx(0.5, abs=0.05)
