"""End stops, saturations and jumps, which no smooth model fits."""

import gymnasium as gym
import numpy as np
import pytest
from known_rewards import pendulum_reward
from systems import bouncing_rows, pendulum_rows
from training import agent_after, posterior_of

from psrl_agent import GPPSRL

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.mark.parametrize("has_stop", [True, False])
def test_an_end_stop_is_learned_and_a_steep_curve_is_not_taken_for_one(has_stop):
    model, (x, changes) = posterior_of(*bouncing_rows(150, 0, has_stop)), bouncing_rows(300, 1, has_stop)
    assert np.quantile(np.abs(model.mean(x) - x[:, :2] - changes).max(1), 0.9) < 0.01
    assert bool(model.fit.boundaries) == has_stop and model.noise_std.max() < 3e-3


def test_a_sensor_that_saturates_becomes_a_bound_and_a_start_at_rest_does_not():
    rng, levels = np.random.default_rng(0), [0.0] * 21
    flows = np.r_[np.zeros(20), rng.uniform(0, 1, 30).repeat(5)]
    for flow in flows[20:]:
        levels.append(min(2.0, 0.9 * levels[-1] + 0.35 * flow))
    posterior = agent_after(np.c_[levels[:-1]], np.c_[flows], np.c_[levels[1:]]).posterior
    np.testing.assert_allclose(posterior.mean([[1.95, 1], [0, -1]]), [[2], [-0.35]], atol=0.01)


@pytest.mark.parametrize("resolution", [0.05, 1e-9])
def test_holding_the_highest_set_point_so_far_is_no_bound(resolution):
    rng, levels, flows = np.random.default_rng(0), [0.0], []
    for step in range(200):
        flows.append(np.clip((1 - 0.9 * levels[-1]) / 0.3, -1, 1) if step % 50 > 25 else rng.uniform(-0.5, 0.4))
        levels.append(0.9 * levels[-1] + 0.3 * flows[-1])
    seen = np.c_[np.round(np.array(levels) / resolution) * resolution]
    posterior = agent_after(seen[:-1], np.c_[flows], seen[1:], history=0).posterior
    assert posterior.mean([1, 1]) == pytest.approx(1.2, abs=0.03)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_jump_that_repeats_is_signal(dtype):
    """A press empties its hopper once that is full."""
    rng, levels = np.random.default_rng(1), [0.0]
    feeds = rng.uniform(0, 1, 250)
    for feed in feeds:
        levels.append(0.2 if levels[-1] > 2 else levels[-1] + 0.15 * feed + 0.003 * rng.normal())
    agent = agent_after(np.c_[levels[:-1]].astype(dtype), np.c_[feeds], np.c_[levels[1:]])
    np.testing.assert_allclose(agent.posterior.mean([[2.04, 0.5], [1.9, 0.4]]), [[0.2], [1.96]], atol=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("bounds", [[1, 1, 8], [np.inf] * 3], ids=["declared", "undeclared"])
def test_the_speed_limit_does_not_wreck_the_model(bounds):
    data, (states, actions, reached, _) = pendulum_rows(300, 0), pendulum_rows(300, 1)
    assert (np.abs(data[2][:, 2]) == 8).sum() >= 5
    high = np.array(bounds, np.float32)
    agent = GPPSRL(horizon=200, reward=pendulum_reward)
    agent.setup(observation_space=gym.spaces.Box(-high, high), action_space=gym.spaces.Box(-2.0, 2.0, (1,)))
    errors = agent.observe(*data).posterior.mean(np.hstack([states, actions])) - reached
    assert np.sqrt(np.mean(errors[np.abs(reached[:, 2]) < 7] ** 2)) < 0.004
    np.testing.assert_array_equal(agent.posterior.targets, data[2])
