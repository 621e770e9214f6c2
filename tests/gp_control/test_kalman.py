"""The Kalman filter and the test for a change, against closed forms."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from named_tank import GAIN, NOISE, described, next_level, tank_log
from scipy import linalg

from gp_control.estimation import StateEstimate
from gp_control.kalman import Gaussian, cusum
from gp_control.observer import DRIFT, Prediction


@given(st.integers(0, 10**6), st.integers(1, 5), st.lists(st.booleans(), min_size=1, max_size=3))
def test_readings_one_at_a_time_give_the_joint_update(seed, hidden, is_read):
    rng, is_read = np.random.default_rng(seed), np.array(is_read)
    size = len(is_read) + hidden
    root, mean = rng.normal(size=(size, size)), rng.normal(size=size)
    readings, noises = rng.normal(size=len(is_read)), rng.uniform(0.1, 2, len(is_read))
    covariance, C = root @ root.T, np.eye(size)[np.flatnonzero(is_read)]
    gain = covariance @ C.T @ np.linalg.inv(C @ covariance @ C.T + np.diag(noises[is_read]))
    ours = Gaussian(mean, covariance).corrected(is_read, readings, noises)
    np.testing.assert_allclose(ours.mean, mean + gain @ (readings[is_read] - C @ mean), atol=1e-9)
    np.testing.assert_allclose(ours.covariance, covariance - gain @ C @ covariance, atol=1e-9)


@pytest.mark.parametrize("order", [0, 2])
def test_the_gain_at_rest_is_that_of_the_riccati_equation(order):
    log, controller = tank_log(400), described(history=order)
    controller.identify(log.assign(level=log["level"] + np.random.default_rng(1).normal(0, 0.02, 400)), time="Time")
    model, action = controller._identified.model, np.zeros(1)

    def predicted(estimate):
        return Prediction.at(model, np.r_[estimate.state(model), action])

    estimate = StateEstimate.first(model, np.zeros(3), action, filters=True)
    for step in range(300):  # innovations are next to nothing, but no reading repeats
        reading = predicted(estimate).observation
        estimate = estimate.updated(
            model, action, reading + np.array([1e-9 * (-1) ** step, 0, 0]), predicts=True, filters=True
        )[0]
    at, size = predicted(estimate), order + 2
    stepped = estimate.updated(model, action, at.observation + np.array([0.01, 0, 0]), predicts=True, filters=True)[0]

    A, C, R = at.transition, np.eye(1, size), at.sensor_variances
    Q = np.diag([*(at.process_variances + at.model_variances), *np.zeros(order), *(DRIFT * model.output_noise) ** 2])
    P = linalg.solve_discrete_are(A.T, C.T, Q, np.diag(R))
    gain = P[:, 0] / (P[0, 0] + R[0])
    assert R[0] > 0 and A[0, -1] == A[-1, -1] == 1
    corrections = [stepped.observations[0, 0] - at.observation[0], stepped.disturbance[0]]
    np.testing.assert_allclose(corrections, 0.01 * gain[[0, -1]], rtol=1e-3)


def test_noise_alone_seldom_counts_as_a_change_and_a_shift_soon_does():
    """Page's average run lengths for an allowance of 0.5 and a threshold of 5 are 465, and 10.4 after a shift of 1."""

    def run_lengths(shift):
        rng, sums, lengths = np.random.default_rng(0), np.zeros((2, 500)), np.zeros(500)
        for step in range(1, 4000):
            sums, has_changed = cusum(sums, shift + rng.normal(size=500), np.ones(500, bool))
            lengths[has_changed & (lengths == 0)] = step
        return lengths.mean()

    assert [run_lengths(0), run_lengths(1)] == pytest.approx([465, 10.4], rel=0.12)


def test_a_step_of_load_is_worked_off_in_a_few_steps_and_a_kick_leaves_no_disturbance():
    controller = described()
    controller.identify(tank_log(), time="Time")

    def levels_under(load):
        run, rng, levels = controller.start(), np.random.default_rng(0), [0.0]
        for step in range(30):
            valve = run.step({"level": levels[-1], "target": 0, "feed": 0}).inputs["valve"]
            levels.append(next_level(levels[-1], valve, 0) + NOISE * rng.normal() + load(step))
        return np.array(levels)

    for load in (lambda step: 0.2 * GAIN * (step >= 10), lambda step: 0.2 * GAIN * (step == 10)):
        levels = levels_under(load)
        assert levels[11] > 0.09 and np.abs(levels[15:]).max() < 4 * NOISE
