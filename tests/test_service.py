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
