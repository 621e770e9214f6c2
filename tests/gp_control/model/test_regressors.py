"""What the model is shown of a plant: its history, angles, set-points and physics."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from systems import Slider, linear_log
from training import agent_after, dial_agent, slider_agent

from gp_control.data.dataset import Transitions
from gp_control.data.log import Log
from gp_control.model.regressors import Lags

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@given(st.lists(st.integers(1, 6), min_size=1, max_size=4), st.integers(0, 3), st.integers(0, 3), st.booleans())
def test_a_history_never_reaches_into_another_episode(lengths, observations, actions, in_float32):
    rng, lags, log, expected = np.random.default_rng(0), Lags(2, 1, observations, actions), [], []
    for steps in lengths:
        seen, played = rng.normal(size=(steps + 1, 2)), rng.normal(size=(steps, 1))
        log.append((np.c_[seen[:-1].astype(np.float32 if in_float32 else float), played], seen[1:]))
        states = [
            np.r_[seen[t - observations : t + 1][::-1].ravel(), played[t - actions : t][::-1, 0]]
            for t in range(lags.length, steps + 1)
        ]
        expected += [np.r_[before, after] for before, after in itertools.pairwise(states)]
    inputs, reached = map(np.concatenate, zip(*log, strict=True))
    log = Log.of(Transitions.of(inputs[:, :2], inputs[:, 2:], reached))
    rows, x = lags.windows(log)
    np.testing.assert_allclose(np.c_[x[:, :-1], lags.next_states(x, reached[rows])].ravel(), np.ravel(expected), 1e-6)
    assert log.positions.tolist() == [t for steps in lengths for t in range(steps)]


@pytest.mark.slow
def test_with_a_chosen_history_rows_without_one_are_taken_to_be_at_rest():
    seen, played, true = linear_log("dead time", 300, 0)
    agent, at_rest = agent_after(seen[:-1], played[:-1], seen[1:]), [[0.75, 0.5]]
    assert agent.posterior.inputs.shape == (299, 2) and agent.posterior.predictive_std(at_rest).shape == (1, 1)
    for function in (agent.posterior.mean, agent.posterior.draw(np.random.default_rng(0))):
        np.testing.assert_allclose(function(at_rest), 0.75, atol=0.02)
    np.testing.assert_allclose(agent.simulate([[0.0]], played[:40])[0], true[1:41], atol=0.06)


def test_physics_carries_the_model_beyond_its_data():
    def truth(states, actions):
        return states + 0.25 * actions + 0.3 * np.sin(5 * states)

    states, actions = np.random.default_rng(0).uniform(-0.1, 0.1, (2, 20, 1))
    agent = slider_agent(physics=lambda s, a: truth(s, a) - 0.05).setup(Slider())
    far = np.array([[1.0, 0.0], [-2.0, 0.05]])
    predicted = agent.observe(states, actions, truth(states, actions)).posterior.mean(far)
    np.testing.assert_allclose(predicted, truth(far[:, :1], far[:, 1:]), atol=1e-3)


@pytest.mark.parametrize("wraps", [True, False])
def test_angles_are_periodic_and_setpoints_hold(wraps):
    angles = np.linspace(-3, 3, 13) + (0 if wraps else 200)
    predicted = dial_agent(wraps, angles=[0], setpoints=[1]).posterior.mean(np.c_[angles, np.full((13, 2), [7, 0.5])])
    expected = angles + 0.5 + 0.2 * np.sin(angles)
    np.testing.assert_allclose(predicted[:, 0], np.angle(np.exp(1j * expected)) if wraps else expected, atol=0.01)
    assert (predicted[:, 1] == 7).all()
