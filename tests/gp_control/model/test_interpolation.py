"""Signals that are read only now and then."""

import hard_loops
import hard_plants
import numpy as np
import pandas as pd
import pytest
from gymnasium import Wrapper
from hypothesis import given
from hypothesis import strategies as st
from named_tank import saved
from scipy import signal

from gp_control import Controller, Input, Output
from gp_control.data.dataset import Transitions
from gp_control.data.log import Log
from gp_control.model.interpolation import interpolated
from gp_control.model.regressors import Lags, Regressors
from psrl_agent import GPPSRL, Plant

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")


def filled(readings, actions, **roles):
    log = Log.of(Transitions.of(readings[:-1], actions[:-1], readings[1:]))
    return interpolated(log, Regressors(Lags(readings.shape[1], 1), **roles))


def sampled(values, wait):
    return np.where(np.arange(len(values)) % wait == 0, values, np.nan)


def lag_log(rows, wait, delay=0, held=3):
    rng = np.random.default_rng(0)
    u = rng.uniform(-1, 1, rows).repeat(held)[:rows]
    y = signal.lfilter([0] * (1 + delay) + [0.2], [1, -0.85], u)
    return pd.DataFrame({"true": y, "y": sampled(y + rng.normal(0, 0.005, rows), wait), "r": 0.0, "u": u})


def test_the_inputs_tell_what_a_straight_line_would_miss():
    log = lag_log(321, 8)
    found = filled(log[["y"]].to_numpy(), log[["u"]].to_numpy())
    ours, straight = found.targets[:, 0] - log["true"][1:], log["y"].interpolate() - log["true"]
    assert ours.std() < 0.1 * straight.std() and (found.measured[:, 0] == log["y"].notna()[1:]).all()


@given(st.integers(0, 99), st.integers(2, 9), st.integers(3, 12), st.sampled_from(["output", "angle", "disturbance"]))
def test_readings_stay_and_only_the_rows_between_them_are_filled(seed, wait, count, kind):
    rng, rows = np.random.default_rng(seed), wait * (count + 1)
    readings = np.c_[sampled(rng.uniform(-3, 3, rows), wait), rng.normal(size=rows)]
    readings[3, 1] = np.nan
    roles = {"output": {}, "angle": {"angles": (0,)}, "disturbance": {"disturbances": (0,)}}[kind]
    log = filled(readings, rng.normal(size=(rows, 1)), **roles)
    found = np.r_[log.observations[:1], log.targets]
    np.testing.assert_array_equal(found[np.isfinite(readings)], readings[np.isfinite(readings)])
    np.testing.assert_array_equal(log.observations[1:], log.targets[:-1])
    assert (np.isfinite(found[:, 0]) == (np.arange(rows) <= wait * count)).all() and np.isnan(found[3, 1])
    if kind == "disturbance":
        np.testing.assert_array_equal(found[: wait * count, 0], readings[: wait * count : wait, 0].repeat(wait))


def test_a_slow_angle_goes_the_short_way_round():
    angles = (0.1 * np.arange(161) + np.pi) % (2 * np.pi) - np.pi
    found = filled(np.c_[sampled(angles, 8)], np.zeros((161, 1)), angles=(0,)).targets[:, 0]
    np.testing.assert_allclose(np.exp(1j * found), np.exp(1j * angles[1:]), atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("wait", [4, 12])
def test_a_slow_output_alone_is_learned_and_held_against_a_load_with_no_alarm(wait):
    controller = Controller(step=1, outputs={"y": Output(track="r")}, inputs={"u": Input(-1, 1)}, seed=0)
    model = controller.identify(lag_log(400, wait))
    assert (
        model.gains().loc["y", "u"] == pytest.approx(4 / 3, rel=0.1) and model.check().table["one_step"].lt(0.1).all()
    )
    run, y, alarms = Controller.load(saved(controller)).start(), 0.0, set()
    for step in range(121):
        status = run.step({"y": np.nan if step % wait else y, "r": 0.5})
        y, alarms = 0.85 * y + 0.2 * status.inputs["u"] - 0.03, alarms | {status.alarm}
    assert y == pytest.approx(0.5, abs=0.03) and alarms == {None}
    assert [run.step({"y": np.nan, "r": 0.5}).alarm for _ in range(3 * wait + 10)][-1]


class Sampled(Wrapper):
    """The reward is unknown where the quality is."""

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        if self.env.time % hard_loops.WAIT:
            observation[0] = np.nan
        return observation, reward if (self.env.time - 1) % hard_loops.WAIT == 0 else np.nan, *rest


@pytest.mark.slow
def test_learn_takes_a_laboratorys_values():
    loop = hard_plants.laboratory()
    plant = Plant(setpoints=loop.setpoints, controller=hard_loops.SampledPID(loop))
    agent = GPPSRL(seed=0, horizon=loop.horizon, reward=loop.reward, plant=plant).learn(Sampled(loop), episodes=2)
    timid, learned = (-loop.reward(np.array(trial["seen"])).mean() for trial in loop.trials)
    assert learned < 0.5 * timid and agent.history[1]["return"] > agent.history[0]["return"]
    with pytest.raises(ValueError, match="must be finite"):
        GPPSRL(seed=0, horizon=5, reward=loop.reward).learn(Sampled(loop), episodes=1)


def test_a_log_with_a_slow_signal_counts_beside_one_that_has_it_at_every_step():
    controller = Controller(step=1, outputs={"y": Output(track="r")}, inputs={"u": Input(-1, 1)}, history=0)
    assert "199 transitions" in repr(controller.identify(lag_log(120, 1), lag_log(81, 4) * -1))


@pytest.mark.slow
@pytest.mark.parametrize(("wait", "delay"), [(2, 2), (6, 9)])
def test_a_dead_time_is_found_between_readings(wait, delay):
    log = lag_log(420, 1, delay, held=7).assign(y=lambda log: sampled(log["y"], wait))
    model = Controller(step=1, outputs={"y": Output(track="r")}, inputs={"u": Input(-1, 1)}).identify(log)
    response = model.step_response()
    true = signal.lfilter([0] * (1 + delay) + [0.2], [1, -0.85], np.ones(len(response)))
    np.testing.assert_allclose(response["y", "u", "mean"], true, atol=0.03)
    assert response.dead_times.loc["y", "u"] == delay
    np.testing.assert_allclose(model.simulate(log[:37], log[37:80])[0]["y"], log["true"][37:80], atol=0.05)


def test_exports_that_overlap_between_two_readings_count_once():
    log, controller = lag_log(121, 4), Controller(step=1, outputs={"y": Output(track="r")}, inputs={"u": Input(-1, 1)})
    with pytest.warns(UserWarning, match="left out"):
        assert "120 transitions" in repr(controller.identify(log[:80], log[41:].astype("float32")))
