"""Gains, step responses and linearisations, against plants whose true ones are known."""

import functools

import control
import numpy as np
import pandas as pd
import pytest
from scipy import signal

from gp_control import Controller, Input, Output

pytestmark = pytest.mark.filterwarnings("error")
ROWS = 300
# (output, input): the gain, the pole, and the dead time in steps
CHANNELS = {("top", "steam"): (2.0, 0.8, 0), ("top", "reflux"): (-1.0, 0.8, 3), ("base", "reflux"): (50.0, 0.6, 1)}


def channel(gain, pole, delay, u):
    return signal.lfilter([0] * (1 + delay) + [gain * (1 - pole)], [1, -pole], u)


@functools.cache
def column():
    rng = np.random.default_rng(0)
    log = pd.DataFrame(rng.uniform(-1, 1, (ROWS // 2, 3)).repeat(2, 0), columns=["steam", "reflux", "feed"])
    log["top"] = 90 + channel(1, 0.8, 0, log["feed"]) + rng.normal(0, 0.005, ROWS)
    log["base"] = rng.normal(0, 0.1, ROWS)
    for (output, name), constants in CHANNELS.items():
        log[output] += channel(*constants, log[name])
    outputs, inputs = (
        {"top": Output(track="wanted"), "base": Output()},
        dict.fromkeys(["steam", "reflux"], Input(-1, 1)),
    )
    controller = Controller(step="30s", outputs=outputs, inputs=inputs, disturbances=["feed"], history=3)
    return controller.identify(log.assign(wanted=90))


def model_of(y, u, *, history=0, output=None, low=-1):
    outputs, inputs = {"y": output or Output()}, {"u": Input(low, 1)}
    controller = Controller(step=0.5, outputs=outputs, inputs=inputs, cost=lambda v: v["y"] ** 2, history=history)
    return controller.identify(pd.DataFrame({"y": y, "u": u}))


def test_gains_are_the_plants():
    gains = column().gains()
    assert (list(gains.index), list(gains.columns)) == (["top", "base"], ["steam", "reflux"])
    np.testing.assert_allclose(gains.to_numpy() / [[1], [25]], [[2, -1], [0, 2]], atol=0.04)


def test_step_responses_have_the_true_ones_in_their_bands_and_the_dead_times():
    response = column().step_response()
    assert isinstance(response, pd.DataFrame) and response.index[2] == pd.Timedelta("1min")
    for (output, name), (gain, pole, delay) in CHANNELS.items():
        true, found = channel(gain, pole, delay, np.ones(len(response))), response[output, name]
        assert ((found["low"] <= true) & (true <= found["high"])).mean() > 0.8
        assert (found["high"] - found["low"]).max() < 0.1 * abs(gain) and true[-1] == pytest.approx(gain, rel=0.02)
        assert response.dead_times.loc[output, name] == delay * pd.Timedelta("30s")
    assert pd.isna(response.dead_times.loc["base", "steam"])
    assert response.figure().axes[1].get_title() == "top per unit of reflux"


def test_python_control_takes_the_linearisation():
    ours = column().linearize()
    system = control.ss(ours.A, ours.B, ours.C, ours.D, ours.dt)
    assert isinstance(ours, signal.StateSpace) and system.dt == 30
    np.testing.assert_allclose(control.dcgain(system), column().gains(), rtol=1e-6)
    theirs = control.step_response(system, 30.0 * np.arange(11)).outputs
    np.testing.assert_allclose(theirs[0, 1], column().step_response(steps=10)["top", "reflux", "mean"], atol=1e-9)


def test_a_nonlinear_gain_follows_the_operating_point_however_it_is_given():
    """A draining tank rests at y = 4u², where its gain is 8u."""
    rng, y = np.random.default_rng(0), [1.0]
    u = rng.uniform(0.1, 1, 20).repeat(12)
    for each in u[:-1]:
        y.append(y[-1] + 0.8 * (each - 0.5 * np.sqrt(y[-1])) + 0.002 * rng.normal())
    model = model_of(y, u, low=0)
    for flow in (0.35, 0.75):
        for at in ({"u": flow}, {"y": 4 * flow**2}, pd.Series({"u": flow, "y": 4 * flow**2, "note": 7})):
            assert model.gains(at).loc["y", "u"] == pytest.approx(8 * flow, rel=0.05)
    for at, error in (({"x": 1}, "'x', which is no signal"), ({"u": np.nan}, "at\\['u'\\]"), (1.0, "must be a dict")):
        with pytest.raises((TypeError, ValueError), match=error):
            model.gains(at)


@pytest.mark.parametrize("period", [None, 360])
def test_an_integrator_has_an_infinite_gain_and_a_ramp_in_its_own_units(period):
    rng = np.random.default_rng(0)
    u = rng.uniform(-1, 1, 120)
    y = signal.lfilter([0, 1], [1, -1], rng.normal(-40 * u, 0.1))
    model = model_of(y % period if period else y, u, output=Output(period=period))
    assert model.gains().loc["y", "u"] == -np.inf
    np.testing.assert_allclose(model.step_response(steps=4)["y", "u", "mean"], -40 * np.arange(5), rtol=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_an_unstable_plant_is_found_from_a_closed_loop_log(seed):
    rng, y, u = np.random.default_rng(seed), [0.0, 0.0], []
    for wanted in rng.uniform(-1, 1, 6).repeat(40):
        u.append(0.3 * (wanted - y[-1]) - 0.6 * (y[-1] - y[-2]))
        y.append(2.1 * y[-1] - y[-2] + 0.8 * u[-1] + 0.002 * rng.normal())
    model = model_of(y[1:-1], u, history="auto")
    pole = np.linalg.eigvals(model.linearize().A).real.max()
    assert pole == pytest.approx(np.roots([1, -2.1, 1]).max(), rel=0.02)
    assert model.gains().loc["y", "u"] == pytest.approx(-8, rel=0.1) and np.isfinite(model.step_response()).all(
        axis=None
    )
