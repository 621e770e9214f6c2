"""The back-off from a limit, against closed forms and counts."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from gp_control import Controller, Input, Output
from gp_control.mpc.compiled import upper_deviations
from gp_control.mpc.risk import RUNS, _normals

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
NOISE = 0.01


@given(st.integers(0, 10**6), st.integers(1, 3), st.booleans())
def test_deviations_are_those_of_the_lyapunov_recursion(seed, ds, has_room):
    """With no room the feedback does nothing."""
    rng, steps = np.random.default_rng(seed), 6
    jacobians, gains = 0.5 * rng.normal(size=(steps, ds, ds + 1)), rng.normal(size=(steps, 1, ds))
    normals, (start, shocks) = rng.normal(size=(steps + 1, 2, ds + 1)), _normals(ds, steps, ds)
    room = np.multiply.outer([-1e9, 1e9], np.full((steps, 1), float(has_room)))
    stds = upper_deviations(
        jacobians, gains, normals, start, shocks, np.arange(ds), room, 0 * room[0], np.full(1, np.inf)
    )
    covariance = np.eye(ds)
    for t in range(steps):
        np.testing.assert_allclose(stds[t] ** 2, np.diag(normals[t, :, :ds] @ covariance @ normals[t, :, :ds].T))
        closed = jacobians[t, :, :ds] + jacobians[t, :, ds:] @ gains[t] * (has_room and t > 0)
        covariance = closed @ covariance @ closed.T + np.eye(ds)
    assert start.shape == (ds, RUNS)


def pressed(noise, steps, *, delay=0, risk=0.01):
    """The room below a limit of 1 and the stated risks, after 600 rows, with the set-point beyond it."""
    rng = np.random.default_rng(0)

    def levels_under(act, count):
        levels, pipe = [0.0], [0.0] * delay
        for step in range(count):
            pipe.append(act(step, levels[-1]))
            levels.append(0.9 * levels[-1] + 0.3 * pipe.pop(0) + noise(rng))
        return np.array(levels)

    outputs, valves = {"level": Output("target", limits=(None, 1))}, rng.uniform(-1, 1, 600)
    controller = Controller(step=1, outputs=outputs, inputs={"valve": Input(-1, 1)}, risk=risk, history=delay, seed=0)
    levels = levels_under(lambda step, level: valves[step], 600)
    controller.identify(pd.DataFrame({"level": levels[:-1], "valve": valves, "target": 0}))
    run, statuses = controller.start(), []

    def act(step, level):
        statuses.append(run.step({"level": level, "target": 1.5}))
        return statuses[-1].inputs["valve"]

    return 1 - levels_under(act, steps)[1:], statuses


def test_with_gaussian_noise_it_settles_within_five_deviations_and_a_larger_risk_goes_closer():
    (careful, statuses), (bold, stated) = (
        pressed(lambda rng: NOISE * rng.normal(), 150, risk=each) for each in (0.01, 0.5)
    )
    assert stats.norm.isf(0.01) < careful[20:].mean() / NOISE < 5 and careful.min() > 0
    assert bold[20:].mean() < 0.7 * careful[20:].mean() and (bold < 0).mean() < np.mean([each.risk for each in stated])
    assert {each.source for each in statuses} == {"plan"} and max(each.risk for each in statuses) <= 0.01


@pytest.mark.slow
@pytest.mark.parametrize("delay", [0, 3])
@pytest.mark.parametrize(
    "noise",
    [lambda rng: NOISE * rng.normal() + 0.2 * (rng.random() < 0.02), lambda rng: NOISE * rng.standard_t(3)],
    ids=["kicks", "heavy tails"],
)
def test_tails_that_the_log_shows_get_room(noise, delay):
    room, statuses = pressed(noise, 400, delay=delay)
    assert (room < 0).mean() <= 0.01 and np.median(room) < 0.6 and not any(each.alarm for each in statuses)


def test_behind_a_dead_time_it_rides_the_limit_without_slamming_the_valve():
    room, statuses = pressed(lambda rng: NOISE * rng.normal(), 150, delay=4)
    assert room.min() > 0 and np.median(room) < 12 * NOISE
    assert np.abs(np.diff([each.inputs["valve"] for each in statuses[30:]])).max() < 0.4


@pytest.mark.slow
@pytest.mark.parametrize(("period", "rate"), [(0.004, None), (0.05, 0.05)])
def test_a_cart_stops_before_its_wall_however_many_steps_that_takes(period, rate):
    rng, state, rows = np.random.default_rng(0), np.zeros(2), []

    def moved(state, push):
        return state + period * np.array([state[1], push]) + 1e-5 * rng.normal(size=2)

    for goal in rng.uniform(-1, 1, 30).repeat(round(0.4 / period)):
        rows.append([*state, np.clip(3 * goal - 4 * state[0] - 3 * state[1], -1, 1), 0])
        state = moved(state, rows[-1][2])
    outputs = {"x": Output("goal", limits=(None, 1)), "v": Output()}
    controller = Controller(step=1, outputs=outputs, inputs={"push": Input(-1, 1, rate)}, history=0, seed=0)
    controller.identify(pd.DataFrame(rows, columns=["x", "v", "push", "goal"]))
    run, state = controller.start(), np.zeros(2)
    for step in range(round((4 if rate else 2.4) / period)):
        reading = {"x": state[0], "v": state[1], "goal": 1.2}
        state = moved(state, run.step(reading, applied=None if step else {"push": 0}).inputs["push"])
    assert 0.95 < run.log["x"].max() < 1
