"""Trials and service by name, against the closed forms of a linear plant."""

import io
import math
import warnings

import numpy as np
import pandas as pd
import pytest
from named_tank import AT_REST, FEED_GAIN, GAIN, PI, POLE, described, loaded, next_level, play, tank_log, valves

from gp_control import Controller, Input, Output


def steady_valve(level, feed=0.0):
    return ((1 - POLE) * level - FEED_GAIN * feed) / GAIN


def after(run, steps, **signals):
    play(run, steps, **signals)
    return run.log


def test_service_reaches_the_set_point_with_the_steady_input():
    run = loaded().start()
    statuses = play(run, 25, target=1.0, feed=0.3)
    np.testing.assert_allclose(run.log["level"].iloc[6:], 1, atol=0.05)
    assert np.mean(valves(statuses[10:])) == pytest.approx(steady_valve(1, 0.3), abs=0.02)
    first = statuses[0]
    assert (first.source, first.risk, first.alarm, first.reading_used) == ("plan", 0, None, True) and first.seconds > 0
    assert first.predicted.loc[1, "level"] == pytest.approx(next_level(0, first.inputs["valve"], 0.3), abs=0.02)


def test_a_measured_disturbance_is_met_before_it_shows():
    valve = loaded(inputs={"valve": Input(-1, 1, move_cost=0)}).start().step(AT_REST | {"feed": 1}).inputs["valve"]
    assert valve == pytest.approx(steady_valve(0, 1), abs=0.05)


def test_a_preview_starts_the_move_early_and_may_run_out():
    schedule = pd.DataFrame({"target": [0.0] * 6 + [1.2] * 4})
    log = after(loaded().start(), 10, target=schedule["target"], preview=lambda step: schedule[step + 1 :])
    late = after(loaded().start(), 10, target=schedule["target"])
    assert log["level"].iloc[6] > 0.6 and abs(late["level"].iloc[6]) < 0.05


@pytest.mark.parametrize("price", [0.5, 1.0])
def test_a_cost_with_a_parameter_settles_at_its_optimum(price):
    """The least of (level − 1)² + price · level is at 1 − price / 2."""
    controller = described(
        outputs={"level": Output()},
        parameters=["price"],
        cost=lambda v: (v["level"] - 1) ** 2 + v["price"] * v["level"],
    )
    controller.identify(tank_log().assign(price=0.7), time="Time")
    assert after(controller.start(), 25, price=price)["level"].iloc[15:].mean() == pytest.approx(
        1 - price / 2, abs=0.05
    )


@pytest.mark.parametrize(
    "changes",
    [
        {"outputs": {"level": Output("target", limits=(None, 0.6))}},
        {"constraints": lambda v: v["level"] - 0.6},
        {"constraints": lambda v: [v["level"] - 0.6, -5 - v["level"]]},
        {"constraints": lambda v: np.c_[v["level"] - 0.6, -5 - v["level"]]},
    ],
)
def test_limits_and_constraints_hold_against_the_set_point(changes):
    levels = after(loaded(**changes).start(), 15, target=1.0)["level"]
    assert 0.5 < levels.iloc[-1] <= levels.max() < 0.6


def test_a_rate_limit_counts_from_what_was_applied():
    run, far = loaded(inputs={"valve": Input(-1, 1, rate=0.1)}).start(), AT_REST | {"target": 2.0}
    steps = [run.step(far, applied={"valve": -0.5}), run.step(far | {"level": -0.2})]
    steps.append(run.step(far | {"level": -0.66}, applied={"valve": -1}))
    np.testing.assert_allclose(valves(steps), [-0.4, -0.3, -0.9], atol=0.01)
    np.testing.assert_allclose(run.log["valve"], [-0.4, -1, -0.9], atol=0.01)
    with pytest.warns(UserWarning, match="applied has 'valve' outside its range"):
        run.step(far, applied={"valve": 50})


def test_a_move_cost_quietens_the_input():
    runs = [loaded(inputs={"valve": Input(-1, 1, move_cost=cost)}).start() for cost in (0, 20)]
    free, costly = (np.square(np.diff(valves(play(run, 12, target=1.0)))).sum() for run in runs)
    assert costly < free / 3


@pytest.mark.parametrize("missing", [np.nan, None, -999])
def test_a_missing_reading_is_predicted_and_logged_as_missing(missing):
    runs = loaded().start(), loaded().start()
    valve, _ = (run.step(AT_REST | {"target": 0.8}).inputs["valve"] for run in runs)
    true = runs[0].step(AT_REST | {"target": 0.8, "level": next_level(0, valve, 0)})
    bridged = runs[1].step(AT_REST | {"target": 0.8, "level": missing})
    assert true.reading_used and not bridged.reading_used and runs[1].log["level"].isna().tolist() == [False, True]
    assert bridged.inputs == pytest.approx(true.inputs, abs=0.05)


def test_ten_missing_readings_hand_over_to_the_fallback():
    present = PI()
    run = loaded(fallback=present).start()
    statuses = [run.step(AT_REST | {"level": level}) for level in [0.0] + [np.nan] * 10]
    assert [each.source for each in statuses] == ["plan"] * 10 + ["fallback"] and "missing" in statuses[-1].alarm
    assert present.steps == list(range(11))


def test_a_refused_step_changes_nothing():
    present = PI()
    run, undisturbed = loaded(fallback=present).start(), loaded().start()
    with pytest.raises(ValueError, match="first reading must be whole, and 'level'"):
        run.step(AT_REST | {"level": -999})
    for reading in (AT_REST, AT_REST | {"target": 1}):
        for bad in ({"applied": {"Valve": 0}}, {"preview": {"targets": [1]}}, {"preview": [1]}):
            with pytest.raises((TypeError, ValueError)):
                run.step(reading, **bad)
        assert run.step(reading).inputs == undisturbed.step(reading).inputs
    assert present.steps == [0, 1] and run.log.equals(undisturbed.log)


def test_with_no_model_the_fallback_acts_alone():
    run, twin = described(fallback=PI()).start(), PI()
    statuses = play(run, 8, target=1.0)
    assert valves(statuses) == [twin(0, row)["valve"] for _, row in run.log.iterrows()]
    assert {each.source for each in statuses} == {"fallback"} and statuses[0].predicted.empty


@pytest.mark.parametrize(
    ("fallback", "message"),
    [
        (lambda step, reading: {"Valve": 0}, "lacks 'valve'; the nearest name in it is 'Valve'"),
        (lambda step, reading: {"valve": reading["Level"]}, "did you mean 'level'"),
        (lambda step, reading: {"valve": math.nan}, "a finite number for 'valve'"),
        (lambda step, reading: [0.0], "must be a dict"),
    ],
)
def test_a_bad_fallback_is_refused_at_the_first_step(fallback, message):
    with pytest.raises((TypeError, ValueError), match=message):
        described(fallback=fallback).start(explore=True).step(AT_REST)


@pytest.mark.parametrize(("step", "unit"), [("15s", pd.Timedelta("15s")), (0.1, 0.1)])
def test_the_log_has_times_as_its_index(step, unit):
    run = described(step=step).start(explore=True)
    assert run.log.empty and list(run.log) == ["level", "target", "feed", "valve"]
    assert valves(play(run, 3)) == run.log["valve"].tolist() and list(run.log.index) == [0 * unit, unit, 2 * unit]


@pytest.mark.parametrize("step", ["15s", "250ms", 0.1])
def test_the_log_of_a_first_trial_gives_a_controller_also_by_way_of_csv(step):
    controller = described(step=step, fallback=PI())
    log = after(controller.start(explore=True), 40, target=np.repeat([1, -1], 20))
    with warnings.catch_warnings(action="error"):
        assert "39 transitions" in repr(controller.identify(pd.read_csv(io.StringIO(log.to_csv())), time="time"))
    assert after(controller.start(), 12, target=0.5)["level"].iloc[-1] == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("join", [list, dict])
def test_the_logs_of_two_runs_in_one_frame_have_no_transition_between_them(join):
    controller = described()
    logs = [after(controller.start(explore=True), 15, level=level) for level in (0, 1)]
    assert "28 transitions" in repr(controller.identify(pd.concat(logs if join is list else dict(enumerate(logs)))))


@pytest.mark.parametrize("period", [360, math.tau])
def test_an_angle_goes_the_short_way_round_in_its_own_unit(period):
    rng, degree = np.random.default_rng(0), period / 360
    rudder = rng.uniform(-0.6, 1, 150)
    heading = np.r_[0, np.cumsum(20 * rudder + 0.1 * rng.normal(size=150))[:-1]] * degree % period
    seen = []
    controller = Controller(
        step=1,
        outputs={"heading": Output(track="course", period=period)},
        inputs={"rudder": Input(-1, 1)},
        fallback=lambda step, reading: seen.append(reading["heading"]) or {"rudder": 0},
        history=0,
        seed=0,
    )
    model = controller.identify(pd.DataFrame({"heading": heading, "course": 0, "rudder": rudder}))
    assert model.check().table.loc["heading", "one_step"] == pytest.approx(0.1 * degree, rel=0.3)
    run, now = controller.start(), 330.0
    for _ in range(10):
        status = run.step({"heading": now * degree, "course": 20 * degree})
        now = (now + 20 * status.inputs["rudder"]) % 360
    assert run.log["rudder"].iloc[0] > 0.5 and now == pytest.approx(20, abs=3)
    assert status.predicted.loc[1, "heading"] / degree == pytest.approx(now, abs=1)
    np.testing.assert_allclose(seen, run.log["heading"])
