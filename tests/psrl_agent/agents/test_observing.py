"""Logs that are given as arrays, and readings in the wrong units."""

import gymnasium as gym
import numpy as np
import pytest
import reference
from systems import HEATER_SPACES, ONE_STATE, Slider, heater_log, slider_log

from psrl_agent import GPPSRL

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.mark.parametrize("spoil", [lambda part: part[:, 0], lambda part: np.c_[part, part]])
def test_a_log_that_setup_refuses_leaves_the_others_and_the_agent_usable(spoil):
    env = gym.make(ONE_STATE)
    data = reference.transitions(env, 10)
    agent = GPPSRL(seed=0).observe(*(part[:4] for part in data)).observe(*(spoil(part[4:]) for part in data))
    with pytest.raises(ValueError, match=r"log 2 .* is refused"):
        agent.setup(env)
    with pytest.warns(UserWarning, match="left out"):
        agent.observe(*(part[4:] for part in data)).setup(env)
    np.testing.assert_array_equal(agent.posterior.targets, data[2])


def test_a_log_outlives_a_setup_with_the_wrong_environment():
    data = reference.transitions(gym.make(ONE_STATE), 10)
    agent = GPPSRL(seed=0).observe(*data)
    with pytest.raises(ValueError, match="is refused"):
        agent.setup(gym.make("GPMDP-v0"))
    np.testing.assert_array_equal(agent.setup(gym.make(ONE_STATE)).posterior.targets, data[2])


def test_a_log_that_is_too_long_for_the_posterior_is_refused_at_setup(monkeypatch):
    monkeypatch.setattr("psrl_agent.models.gp.exact.MOST_POINTS", 50)
    env = gym.make(ONE_STATE)
    agent = GPPSRL(seed=0, posterior="exact").observe(*reference.transitions(env, 60))
    with pytest.raises(ValueError, match="memory"):
        agent.setup(env)
    with pytest.warns(UserWarning, match="left out"):
        assert len(agent.learn(env, episodes=1).history) == 1


def test_data_observed_before_any_environment_are_used():
    env = gym.make(ONE_STATE)
    data = reference.transitions(env, 10)
    agent = GPPSRL(seed=0).observe(*data).learn(env, episodes=1)
    np.testing.assert_array_equal(agent.posterior.targets[:10], data[2])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (([[0.0]], [[np.nan]], [[0.0]]), "actions must be finite"),
        (([[0.0, 1.0]], [[0.0]], [[0.0]]), "states must have shape"),
        (([[0.0], [1.0]], [[0.0]], [[0.0]]), "one row per transition"),
        (([[0.0]], [[0.0]], [[0.0]], [1.0, 2.0]), "rewards must have shape"),
    ],
)
def test_bad_logged_data_are_refused_whole(data, message):
    agent = GPPSRL().setup(gym.make(ONE_STATE)).observe([0.0], [0.0], [1.0])
    with pytest.raises(ValueError, match=message):
        agent.observe(*data)
    assert len(agent.posterior.inputs) == 1


@pytest.mark.parametrize(
    ("offset", "factor", "named"),
    [(273, 1, "state coordinate 0"), (0, 100, "action 0")],
)
def test_a_log_in_other_units_is_kept_with_a_warning(offset, factor, named):
    states, actions, reached = heater_log()
    log = states + offset, factor * actions, reached
    with pytest.warns(UserWarning, match=named):
        assert "15 transitions" in repr(GPPSRL(horizon=5).observe(*log).setup(**HEATER_SPACES))


@pytest.mark.parametrize(("low", "high", "wrong"), [(0, 120, 330), (0, np.inf, -40)])
def test_acting_in_other_units_warns_once_and_sensor_noise_does_not(low, high, wrong):
    agent = GPPSRL(horizon=5).setup(observation_space=gym.spaces.Box(low, high, (1,)), action_space=Slider.action_space)
    for act in (agent.start_episode().act, agent.predict):
        act([-0.01])
        with pytest.warns(UserWarning, match=f"state coordinate 0 is {wrong}"):
            act([wrong])
        act([wrong])


def test_acting_or_logging_in_other_units_warns_on_a_stated_task_too():
    env = gym.make("GPMDP-1D-v0")
    agent, (states, actions, reached) = GPPSRL(seed=0).setup(env), reference.transitions(env, 30)
    agent.observe(states, 2 * actions, reached).start_episode().act([4.0])
    with pytest.warns(UserWarning, match="is 3000 here.*units"):
        agent.start_episode().act([3000.0])
    with pytest.warns(UserWarning, match="action 0.*units"):
        agent.observe(states, 100 * actions, reached)
    GPPSRL(seed=0).setup(gym.make("GPMDP-1D-v0", kernel="linear")).start_episode().act([3000.0])


@pytest.mark.parametrize("column", range(4))
@pytest.mark.parametrize("bad", [np.nan, np.inf, None, "1,5"])
def test_a_bad_entry_of_a_log_is_named_by_its_row(column, bad):
    log = [*slider_log(40), np.zeros(40)]
    agent, spoiled = GPPSRL(horizon=5).setup(Slider()), [each.astype(object) for each in log]
    spoiled[column][27] = bad
    with pytest.raises(ValueError, match=rf"^{['states', 'actions', 'next_states', 'rewards'][column]} .*row 27"):
        agent.observe(*spoiled)
    assert len(agent.observe(*log).posterior.inputs) == 40
