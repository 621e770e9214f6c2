"""Limits, the engineer's controller and service, on a tank whose equations the tests know."""

import functools
import threading

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.monitor import Monitor
from systems import Slider, slider_reward

from psrl_agent import GPPSRL, Plant

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
SPACES = {"observation_space": gym.spaces.Box(-np.inf, np.inf, (1,)), "action_space": gym.spaces.Box(-1, 1, (1,))}


def run(act, steps, level=0.0, seed=1):
    """The levels, and the flows between them."""
    rng, levels, flows = np.random.default_rng(seed), [level], []
    for step in range(steps):
        flows.append(float(np.ravel(act(step, np.array(levels[-1:])))[0]))
        levels.append(0.9 * levels[-1] + 0.25 * flows[-1] + 0.01 * rng.normal())
    return np.array(levels), np.array(flows)


def tank_agent(*, target=0.5, rows=100, seed=0, horizon=6, **fields):
    agent = GPPSRL(seed=seed, horizon=horizon, reward=lambda s, a: -abs(s[:, 0] - target), plant=Plant(**fields))
    rng = np.random.default_rng(0)
    levels, flows = run(lambda *_: rng.uniform(-1, 1), rows, seed=2)
    return agent.setup(**SPACES).observe(levels[:-1, None], flows[:, None], levels[1:, None])


def acting(episode):
    return lambda step, seen: episode.act(seen)


def predicting(agent, deterministic=True):
    def act(step, seen):
        action, act.state = agent.predict(seen, act.state if step else None, deterministic=deterministic)
        return action

    act.state = None
    return act


@pytest.mark.parametrize("side", [-1, 1])
@pytest.mark.parametrize("has_controller", [False, True])
def test_a_plant_beyond_its_limit_is_back_as_soon_as_full_flow_allows(side, has_controller):
    chasing = (lambda step, seen: 3 * (1.6 * side - seen)) if has_controller else None
    agent = tank_agent(target=1.6 * side, limits={0: (-1, 1)}, controller=chasing)
    quickest = run(lambda *_: -side, 6, 1.6 * side)[0]
    for act in (acting(agent.start_episode(True)), predicting(agent)):
        assert (abs(run(act, 6, 1.6 * side)[0]) > 1).sum() == (abs(quickest) > 1).sum() == 2


@pytest.mark.slow
def test_the_first_trials_dither_and_controller_are_checked_too():
    def levels_under(controller, start, seed):
        episode = tank_agent(
            rows=0, seed=seed, horizon=20, limits={0: (None, 1)}, controller=controller
        ).start_episode()
        return run(acting(episode), 20, start)[0]

    for seed in range(2):
        near = levels_under(lambda step, seen: 0.376 + 0.3 * (0.94 - seen), 0.94, seed)
        creeping = levels_under(lambda step, seen: [0.6], 0.0, seed)  # it would settle at 1.5
        assert near.max() < 1 and 0.75 < creeping.max() < 1


def test_service_without_data_plays_the_controller_as_it_is():
    def proportional(step, seen):
        return 0.5 * (0.8 - seen)

    agent = tank_agent(rows=0, limits={0: (-1, 1)}, controller=proportional)
    for act in (acting(agent.start_episode(True)), predicting(agent)):
        np.testing.assert_allclose(run(act, 9)[1], run(proportional, 9)[1], atol=1e-6)
    np.testing.assert_allclose(agent.predict([[0.0], [0.4]], deterministic=True)[0], [[0.4], [0.2]])


@pytest.mark.parametrize("plant", [None, Plant(limits={0: (-1, 1)})])
def test_service_with_nothing_to_go_on_is_refused_and_the_agent_stays_usable(plant):
    agent = GPPSRL(seed=0, horizon=8, reward=slider_reward, plant=plant).setup(Slider())
    for serve in (lambda: agent.start_episode(True), lambda: agent.predict([0.0], deterministic=True)):
        with pytest.raises(ValueError, match="nothing to plan on"):
            serve()
    fresh = GPPSRL(seed=0, horizon=8, reward=slider_reward, plant=plant)
    assert agent.learn(Slider(), episodes=1).history == fresh.learn(Slider(), episodes=1).history


def test_a_callback_that_evaluates_too_early_sees_the_actuator_at_rest():
    played = []
    watched = gym.wrappers.TransformAction(Slider(), lambda action: played.append(action[0]) or action, None)
    env = Monitor(gym.wrappers.TimeLimit(watched, 4))
    callback = EvalCallback(env, eval_freq=2, n_eval_episodes=1, verbose=0)
    agent = GPPSRL(seed=0, horizon=8).learn(Slider(), 3, callback=callback)
    assert played == [0.0] * 4
    with pytest.raises(ValueError, match="nothing to plan on"):
        agent.predict([0.0], deterministic=True)


def test_the_rate_limit_holds_across_the_horizon():
    agent = tank_agent(horizon=3, rate_limit=0.1)
    for act in (acting(agent.start_episode(True)), predicting(agent)):
        assert 0.09 < abs(np.diff(run(act, 8, -1.0)[1])).max() < 0.1001


@pytest.mark.parametrize("rows", [0, 100])
def test_the_rate_limit_holds_from_where_the_actuator_stands(rows):
    agent = tank_agent(rows=rows, rate_limit=0.05, controller=lambda step, seen: [1.0])
    assert agent.start_episode(True).act([-1.0], applied=[-0.6])[0] == pytest.approx(-0.55)


def test_a_reading_that_continues_the_log_hands_over_from_its_last_action():
    agent = tank_agent(target=2.0, rate_limit=0.05).observe([-0.5], [-0.8], [-0.65])
    assert agent.start_episode(True).act([-0.65])[0] == pytest.approx(-0.75)


class Integrator:
    def __call__(self, step, seen):
        self.terms = [*(self.terms if step else []), 0.05 * (1 - seen[0])]
        return [sum(self.terms)]


def with_a_list(step, seen, terms):
    terms[:] = [*(terms if step else []), 0.05 * (1 - seen[0])]
    return [sum(terms)]


def closure():
    terms = []
    return lambda step, seen: with_a_list(step, seen, terms)


TERMS = []


def with_a_global(step, seen):
    return with_a_list(step, seen, TERMS)


CONTROLLERS = {
    "object": Integrator,
    "method": lambda: Integrator().__call__,
    "closure": closure,
    "partial": lambda: functools.partial(with_a_list, terms=[]),
    "global": lambda: with_a_global,
}


@pytest.mark.parametrize("make", CONTROLLERS.values(), ids=CONTROLLERS)
def test_predict_and_a_trial_each_have_a_controller_of_their_own(make):
    wanted = run(Integrator(), 8)[1]
    agent = tank_agent(rows=0, controller=make())
    episode, beside = agent.start_episode(True), []

    def act(step, seen):
        beside.append(run(predicting(agent), 8)[1])
        return episode.act(seen)

    np.testing.assert_allclose([run(act, 8)[1], *beside], [wanted] * 9, atol=1e-6)


def test_predict_leaves_out_a_controller_that_cannot_be_copied():
    lock = threading.Lock()

    def guarded(step, seen):
        with lock:
            return [0.0]

    assert tank_agent(controller=guarded).predict([-1.0], deterministic=True)[0] > 0.9
    with pytest.raises(ValueError, match="cannot be copied"):
        tank_agent(rows=0, controller=guarded).predict([0.0], deterministic=True)


@pytest.mark.parametrize("wrong", [[np.nan], [np.nan] * 4, [-8.0], [9999.0] * 3, [np.inf]], ids=str)
def test_bad_readings_are_bridged_and_leave_no_trace(wrong):
    agent, faults = tank_agent(target=0.9, limits={0: (None, 1.05)}), dict(enumerate(wrong, 10))
    for act in (acting(agent.start_episode(True)), predicting(agent)):
        levels = run(lambda step, seen, act=act: act(step, [faults.get(step, seen[0])]), 22)[0]
        assert np.abs(levels[10:] - 0.9).max() < 0.06


def test_a_missing_reading_that_nothing_can_bridge_is_refused():
    episode = tank_agent(rows=0, controller=lambda step, seen: -seen).start_episode(True)
    with pytest.raises(ValueError, match="finite"):
        episode.act([np.nan])
    episode.act([0.1])
    with pytest.raises(ValueError, match="no model to bridge"):
        episode.act([np.nan])
    assert episode.act([0.2]) == pytest.approx(-0.2) and episode.step == 2


def test_a_real_jump_is_believed_at_the_second_reading():
    episode, level, levels = tank_agent().start_episode(True), 0.5, []
    for step in range(14):
        levels.append(level := 0.9 * level + 0.25 * episode.act([level])[0] + 1.2 * (step == 4))
    assert levels[4] > 1.6 and np.abs(np.array(levels[9:]) - 0.5).max() < 0.03


@pytest.mark.parametrize("load", [-0.15, 0.01, 0.1])
@pytest.mark.parametrize("history", ["auto", 2])
def test_a_load_leaves_no_offset(load, history):
    episode, rng, levels = tank_agent(history=history).start_episode(True), np.random.default_rng(0), [0.5]
    for step in range(90):
        flow = episode.act([levels[-1] + 0.003 * rng.normal()])[0]
        levels.append(0.9 * levels[-1] + 0.25 * flow + load * (step >= 10))
    assert np.mean(levels[-30:]) == pytest.approx(0.5, abs=0.006)


@pytest.mark.slow
def test_limits_count_in_a_first_trial_with_no_controller():
    for seed in range(5):
        levels = run(acting(tank_agent(rows=0, seed=seed, horizon=30, limits={0: (-0.7, 0.7)}).start_episode()), 30)[0]
        assert 0.2 < np.abs(levels).max() < 0.7


def test_a_rare_penalty_in_a_log_is_avoided():
    rng = np.random.default_rng(0)
    levels, flows = run(lambda *_: rng.uniform(-1, 1), 300)
    paid = np.where(levels > 0.65, -50.0, levels)
    agent = GPPSRL(seed=0, horizon=20).setup(**SPACES | {"observation_space": gym.spaces.Box(-3, 3, (1,))})
    agent.observe(levels[:-1, None], flows[:, None], levels[1:, None], paid[:-1])
    assert 3 <= (paid == -50).sum() < 40 and 0.5 < run(acting(agent.start_episode(True)), 15)[0].max() < 0.65


@pytest.mark.parametrize("plant", [None, Plant()])
def test_an_offset_changes_nothing(plant):
    def levels_about(offset):
        rng, space = np.random.default_rng(0), gym.spaces.Box(offset - 3, offset + 3, (1,), float)
        levels, flows = run(lambda *_: rng.uniform(-1, 1), 60)
        agent = GPPSRL(seed=0, horizon=8, reward=lambda s, a: -abs(s[:, 0] - offset - 0.5), plant=plant)
        agent.setup(**SPACES | {"observation_space": space})
        episode = agent.observe(offset + levels[:-1, None], flows[:, None], offset + levels[1:, None]).start_episode(
            True
        )
        return run(lambda step, seen: episode.act(seen + offset), 7)[0]

    np.testing.assert_allclose(levels_about(3e8), levels_about(0.0), atol=0.02)


@pytest.mark.parametrize("feeds", [0.0, 0.2])
def test_check_calls_a_stepping_coordinate_a_set_point_only_if_the_others_do_not_need_it(feeds):
    rng = np.random.default_rng(0)
    stepping, flows, levels = rng.uniform(-1, 1, 10).repeat(20), rng.uniform(-1, 1, 199), [0.0]
    for step, flow in enumerate(flows):
        levels.append(0.7 * levels[-1] + 0.25 * flow + feeds * stepping[step] + 0.005 * rng.normal())
    seen, space = np.c_[levels, stepping], gym.spaces.Box(-np.inf, np.inf, (2,))
    agent = (
        GPPSRL(horizon=5).setup(**SPACES | {"observation_space": space}).observe(seen[:-1], flows[:, None], seen[1:])
    )
    assert any("setpoints=[1]" in cause for cause in agent.check().causes) == (feeds == 0)


def test_a_log_in_which_the_action_never_moved_is_no_ground_for_a_plan():
    levels, flows = run(lambda *_: 0.0, 40)
    agent = tank_agent(rows=0, horizon=20, limits={0: (-1, 1)}).observe(
        levels[:-1, None], flows[:, None], levels[1:, None]
    )
    with pytest.raises(ValueError, match="action 0 never moves"):
        agent.start_episode(True)
    with pytest.warns(UserWarning, match="action 0 never moves"):
        levels, flows = run(acting(agent.start_episode()), 25)
    episode = agent.observe(levels[:-1, None], flows[:, None], levels[1:, None]).start_episode(True)
    assert np.abs(levels).max() < 1 and run(acting(episode), 12)[0][-1] == pytest.approx(0.5, abs=0.05)
