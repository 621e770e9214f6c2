"""Which models pass, what the reasons say, and that no other is put in service, through either door."""

import gymnasium as gym
import hard_loops
import hard_plants
import loop_rivals
import numpy as np
import pandas as pd
import pytest
from named_tank import saved
from scipy import signal
from training import reloaded

from gp_control import Controller, Input, Output
from psrl_agent import GPPSRL, Plant

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
ROWS = 160
REFUSED = "not put in service"


def log_under(control, *, seed=0, gain=0.3, load=0.0, rows=ROWS):
    """y' = 0.9 y + gain · u + 0.2 v, with a wandering load. `control(step, y, rng)` gives u, or u and v."""
    rng, y, drift, found = np.random.default_rng(seed), 0.0, 0.0, []
    for step in range(rows):
        u, v = np.append(control(step, y, rng), 0)[:2]
        found.append((y, 0.0, u, v))
        drift = 0.9 * drift + load * rng.normal()
        y = 0.9 * y + gain * u + 0.2 * v + drift + 0.01 * rng.normal()
    return pd.DataFrame(found, columns=["y", "r", "u", "v"])


def at_random(step, y, rng):
    return rng.uniform(-1, 1)


def proportional(step, y, rng):
    return 0.5 - y


class Integrating:
    def __call__(self, step, y, rng):
        self.total = (self.total if step else 0) - 0.1 * y
        return round(self.total - y, 4)


def controller(inputs="u", **more):
    ranges = {name: Input(-1, 1) for name in inputs}
    settings = {"outputs": {"y": Output(track="r")}, "inputs": ranges, "history": 0, "prediction_horizon": 8}
    return Controller(step=1, seed=0, **settings | more)


def agent(**plant):
    settings = {"reward": lambda s, a: -abs(s[:, 0] - s[:, 1]), "plant": Plant(setpoints=[1], history=0, **plant)}
    spaces = {"observation_space": gym.spaces.Box(-np.inf, np.inf, (2,), float)}
    return GPPSRL(seed=0, horizon=20, **settings).setup(action_space=gym.spaces.Box(-1, 1, (1,), float), **spaces)


def reasons_against(log, **more):
    subject = controller(**more)
    with pytest.warns(UserWarning, match=REFUSED):
        verdict = subject.identify(log).verdict
    assert not verdict.ok and not verdict and subject.model is None
    return " ".join(verdict.reasons)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "control",
    [
        at_random,
        lambda step, y, rng: 0.5 * (-1) ** (step // 40),
        lambda step, y, rng: np.sin(step / 6),
        lambda step, y, rng: 0.5 * (-1) ** (step // 20) - y,
        lambda step, y, rng: 0.1 * rng.normal() - y,
    ],
    ids=["noise", "steps", "sine", "set-point changes", "dither"],
)
def test_an_informative_log_passes_and_gives_the_gain(control, seed):
    subject = controller()
    model = subject.identify(log_under(control, seed=seed))
    assert model.verdict.ok and model.verdict.reasons == [] and subject.model is model
    assert model.linearize().B[0, 0] == pytest.approx(0.3, rel=0.1)


@pytest.mark.parametrize("control", [proportional, Integrating()], ids=["P", "PI"])
@pytest.mark.parametrize("history", [0, "auto"])
def test_feedback_at_one_set_point_fails(control, history):
    reasons = reasons_against(log_under(control, load=0.02), history=history)
    assert "u follows from y by feedback" in reasons and "Step u" in reasons


@pytest.mark.parametrize(
    ("second", "reason"),
    [
        (lambda u, rng: 0.3, "v never moves"),
        (lambda u, rng: 0.3 + 1e-3 * rng.normal(), "v moves too little"),
        (lambda u, rng: 0.5 * u, "v follows from u"),
    ],
)
def test_the_input_to_step_is_named(second, reason):
    log = log_under(lambda step, y, rng: (u := rng.uniform(-1, 1), second(u, rng)))
    reasons = reasons_against(log, inputs="uv")
    assert reason in reasons and ("Step u" in reasons) == ("follows" in reason)


def test_an_input_that_was_stepped_and_does_nothing_is_no_fault():
    log = log_under(at_random).assign(v=np.random.default_rng(9).uniform(-1, 1, ROWS))
    assert controller("uv").identify(log).verdict.ok


@pytest.mark.parametrize("pole", [0.0, 0.9, 1.0])
def test_an_output_that_no_input_moves_fails(pole):
    log = log_under(at_random).assign(y=signal.lfilter([1], [1, -pole], np.random.default_rng(9).normal(size=ROWS)))
    assert "check that the log has the right columns" in reasons_against(log)


def test_an_output_that_is_only_noise_fails_if_it_is_tracked():
    log = log_under(at_random).assign(z=np.random.default_rng(9).normal(size=ROWS))
    assert controller(outputs={"y": Output(track="r"), "z": Output()}).identify(log).verdict.ok
    reasons = reasons_against(log, outputs={"y": Output(track="r"), "z": Output(track="r")})
    assert 'z no better than "nothing changes"' in reasons and " y " not in reasons


@pytest.mark.parametrize("held", [1, 6])
def test_a_dead_time_beyond_the_history_fails(held):
    u = np.random.default_rng(0).uniform(-1, 1, 240 // held).repeat(held)
    y = signal.lfilter([0] * 6 + [0.3], [1, -0.9], u) + np.random.default_rng(1).normal(0, 0.01, 240)
    reasons = reasons_against(pd.DataFrame({"y": y, "r": 0, "u": u}))
    assert "u still explains the residuals of y" in reasons and 'history="auto"' in reasons


def test_with_a_failed_model_the_fallback_acts_or_service_is_refused_until_a_trial_has_been_run():
    log, reading = log_under(proportional, load=0.02), {"y": 0.1, "r": 1.0}
    alone, guarded = controller(), controller(fallback=lambda step, reading: {"u": 0.25})
    for each in (alone, guarded):
        with pytest.warns(UserWarning, match=REFUSED):
            assert "Step u" in each.identify(log).check().causes[-1]
    for refused in (alone.start, lambda: alone.rehearse(reading), Controller.load(saved(alone)).start):
        with pytest.raises(ValueError, match="Step u"):
            refused()
    status = guarded.start().step(reading)
    assert (status.source, status.inputs) == ("fallback", {"u": 0.25})

    run = guarded.start(explore=True)
    log_under(lambda step, y, rng: run.step({"y": y, "r": 1.0}).inputs["u"], seed=1)
    assert guarded.identify(run.log) is guarded.model and guarded.start().step(reading).source == "plan"


def test_an_agent_does_the_same():
    log = log_under(proportional, load=0.02)
    alone, guarded = (
        each.observe_frame(log, ["y", "r"], ["u"]) for each in (agent(), agent(controller=lambda *_: 0.25))
    )
    for refused in (lambda: alone.start_episode(True), lambda: alone.predict([0, 1], deterministic=True)):
        with pytest.raises(ValueError, match="Step u"):
            refused()
    with pytest.raises(ValueError, match="Step u"):
        alone.rehearse([0, 1])
    with pytest.warns(UserWarning, match=REFUSED):
        assert guarded.start_episode(True).act([0, 1]) == 0.25
    assert "Step u" in guarded.check().causes[-1]


@pytest.mark.parametrize("gain", [-0.3, 0.0, 1.5], ids=["reversed", "disconnected", "other units"])
def test_a_bad_log_does_not_displace_a_good_model_even_through_a_file(gain):
    good, bad = log_under(at_random), log_under(at_random, seed=1, gain=gain, rows=100)
    subject, reading = controller(), {"y": 0.5, "r": 0.5}
    first = subject.identify(good)
    with pytest.warns(UserWarning, match=f"{REFUSED}.*The present one stays"):
        assert subject.identify(bad) is not subject.model is first
    for each in (subject, Controller.load(saved(subject))):
        assert each.model.gains().loc["y", "u"] == pytest.approx(3, rel=0.03)
        assert each.start().step(reading, applied={"u": 1 / 6}).inputs["u"] == pytest.approx(1 / 6, abs=0.02)

    learner = agent().observe_frame(good, ["y", "r"], ["u"]).observe_frame(bad, ["y", "r"], ["u"])
    for each in (learner, reloaded(learner, reward=learner.settings.reward)):
        with pytest.warns(UserWarning, match=REFUSED):
            assert each.start_episode(True).act([0.5, 0.5], applied=[1 / 6]) == pytest.approx(1 / 6, abs=0.02)


def test_more_good_logs_each_bring_a_new_model():
    subject = controller()
    for seed in range(5):
        assert subject.identify(log_under(at_random, seed=seed, rows=60)) is subject.model


@pytest.mark.parametrize(
    "logged",
    [
        lambda log: log.assign(y=log["y"].round(2)),
        lambda log: log.assign(u=np.random.default_rng(9).normal(log["u"], 0.01)),
        lambda log: log.assign(y=log["y"].where(log.index % 4 == 0)),
    ],
    ids=["rounded", "noisy", "slow"],
)
def test_a_loggers_errors_are_no_excitation(logged):
    assert "by feedback" in reasons_against(logged(log_under(Integrating(), load=0.02, rows=401)))


def test_a_longer_log_with_the_wrong_sign_does_not_displace_a_good_model():
    subject = controller()
    first = subject.identify(log_under(at_random, rows=60))
    with pytest.warns(UserWarning, match="predicts the logs worse"):
        subject.identify(log_under(at_random, seed=1, gain=-0.3, rows=600))
    assert subject.model is first


@pytest.mark.slow
def test_a_verdict_on_a_few_rows_of_a_first_trial_does_not_overrule_the_fallback():
    for seed in range(10):
        loop, sources = hard_plants.magnet(), set()
        run = hard_loops.controller_for(loop, loop_rivals.PID(loop), seed).start(explore=True)
        observation = loop.reset(seed=seed)[0]
        for _ in range(20):
            status = run.step({"y0": observation[0], "r0": observation[1]})
            observation, sources = loop.step([status.inputs["u0"]])[0], sources | {status.source}
        assert sources == {"fallback"} and not loop.crossed(-1)


def test_with_nothing_at_stake_a_trial_explores_on_a_model_that_service_would_not_take():
    u = np.random.default_rng(0).uniform(-1, 1, 100)
    log = pd.DataFrame({"y": signal.lfilter([0, 0.1, 0, 0.3], [1, -0.8], u), "r": 0, "u": u})
    for limits, is_planned in (((None, None), True), ((None, 9), False)):
        subject = controller(outputs={"y": Output(track="r", limits=limits)})
        with pytest.warns(UserWarning, match=REFUSED):
            subject.identify(log)
        assert subject.start(explore=True).step({"y": 0, "r": 1}).predicted.empty != is_planned
        with pytest.raises(ValueError, match="service needs a model"):
            subject.start()
