"""A run's clock, an operator's inputs, and handing the plant to the fallback."""

import itertools

import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Box
from hypothesis import given
from hypothesis import strategies as st
from named_tank import AT_REST, GAIN, POLE, described, loaded, next_level, play, saved, tank_log, valves
from training import acting, fed_tank_agent, predicting, reloaded, tank_agent

from gp_control import Controller, Input, Output
from gp_control.signals import SampleTime
from gp_control.timekeeping import Beat
from psrl_agent import GPPSRL, Plant

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
NOON, STEP = pd.Timestamp("2025-03-04 12:00", tz="UTC"), pd.Timedelta("15s")
HOLDING = (1 - POLE) / GAIN  # the valve for a level of 1


class TrackingPI:
    integral = 0.0

    def __init__(self):
        self.steps = []

    def __call__(self, step, reading):
        self.steps.append(step)
        self.integral += 0.05 * (reading["target"] - reading["level"])
        return {"valve": 0.2 * (reading["target"] - reading["level"]) + self.integral}

    def track(self, reading, applied):
        self.integral = applied["valve"] - 0.2 * (reading["target"] - reading["level"])


@given(st.lists(st.tuples(st.integers(1, 5), st.floats(-0.1, 0.6)), max_size=20))
def test_steps_are_counted_whatever_is_late_or_missed(readings):
    beat, count = Beat(0.0), 0
    for passed, lateness in readings:
        count += passed
        beat = beat.following(2 * (count + lateness), SampleTime.of(2))
        assert beat.passed == passed


def test_missed_samples_are_bridged_and_leave_a_gap_in_the_log():
    controller = loaded(inputs={"valve": Input(-1, 1, rate=0.05)}, fallback=(present := TrackingPI()))
    run, level, valve = controller.start(), 0.0, 0.0
    for step in range(14):
        if step not in (4, 5, 6):
            status = run.step(
                AT_REST | {"level": level, "target": 2}, NOON + step * STEP, None if step else {"valve": 0}
            )
            valve = status.inputs["valve"]
            assert status.reading_used and status.alarm is None
        level = next_level(level, valve, 0)
    assert present.steps == [0, 1, 2, 3, *range(7, 14)] and run.log.index[4] == NOON + 7 * STEP
    assert status.predicted["level"].iloc[0] == pytest.approx(level, abs=0.005)
    with pytest.warns(UserWarning, match="9 transitions of the log were used"):
        controller.identify(run.log)


@pytest.mark.parametrize("interval", [5, 30])
def test_a_wrong_rate_is_named_at_the_second_reading(interval):
    run = loaded().start()
    alarms = [run.step(AT_REST, time=step * interval).alarm for step in range(4)]
    assert alarms == [None] + [f"readings come every {interval} s, but the controller's step is 15 s"] * 3


@pytest.mark.parametrize(
    ("time", "error"),
    [
        (NOON, "after the last"),
        (None, "every step"),
        (15.0, "same kind"),
        ("12:00", "a date-time"),
        (NOON + 2000 * STEP, "too long"),
    ],
)
def test_a_bad_time_is_refused_and_the_run_goes_on(time, error):
    run = loaded().start()
    run.step(AT_REST, NOON)
    with pytest.raises(ValueError, match=error):
        run.step(AT_REST, time)
    assert run.step(AT_REST, NOON + STEP).alarm is None and len(run.log) == 2


def test_a_preview_with_times_is_read_by_them():
    forecast = pd.DataFrame({"target": [0.5, 1.0]}, NOON + pd.to_timedelta([1, 2], "min"))
    by_time = loaded().start().step(AT_REST, NOON, preview=forecast[::-1])
    by_step = loaded().start().step(AT_REST, preview={"target": [0] * 3 + [0.5] * 4 + [1]})
    pd.testing.assert_frame_equal(by_time.predicted, by_step.predicted)


def test_the_other_inputs_are_planned_around_one_that_an_operator_holds():
    controller = described(inputs={"valve": Input(-1, 1), "feed": Input(-1, 1)}, disturbances=[])
    controller.identify(tank_log(), time="Time")
    run, level = controller.start(), 0.0
    with pytest.raises(ValueError, match="needs applied="):
        run.step(AT_REST, manual=["feed"])
    with pytest.raises(ValueError, match="'fed', which is no input"):
        run.step(AT_REST, manual=["fed"])
    for step in range(10):
        applied = {"feed": -0.5} if step else {"feed": -0.5, "valve": 0}
        inputs = run.step({"level": level, "target": 1}, applied=applied, manual=["feed"]).inputs
        level = next_level(level, **inputs)
    assert inputs == {"feed": -0.5, "valve": pytest.approx(HOLDING + 0.3, abs=0.02)}


def test_the_fallback_takes_over_without_a_bump_even_after_a_restart():
    controller = loaded(fallback=TrackingPI())
    play(run := controller.start(), 15, target=1)
    restarted = Controller.load(saved(controller), fallback=(present := TrackingPI())).resume(saved(run))
    for each in (run, restarted):
        statuses = [each.step(AT_REST | {"level": np.nan, "target": 1}) for _ in range(11)]
        assert statuses[-1].source == "fallback" and valves(statuses)[-2:] == pytest.approx([HOLDING] * 2, abs=0.02)
    assert present.steps[0] == 15


def test_limits_that_cannot_be_kept_raise_the_alarm_and_leave_the_plant_to_the_fallback():
    outputs = {"level": Output(track="target", limits=(None, 1))}
    controller = loaded(outputs=outputs, constraints=lambda v: 2 - v["level"], fallback=lambda *_: {"valve": 0.1})
    statuses = play(controller.start(), 40)
    assert statuses[5].source == "recovery" and statuses[5].alarm is None
    assert "not getting back" in statuses[-1].alarm and (statuses[-1].source, valves(statuses)[-1]) == ("fallback", 0.1)


def test_a_long_recovery_that_makes_headway_raises_none():
    outputs, inputs = {"level": Output(track="target", limits=(None, -2.45))}, {"valve": Input(-1, 1, rate=0.08)}
    run = loaded(outputs=outputs, inputs=inputs).start()
    run.step(AT_REST | {"level": 2.0}, applied={"valve": 0.8})
    statuses = play(run, 30, level=2.0)
    assert {(each.source, each.alarm) for each in statuses} == {("recovery", None)}


def test_loading_never_loses_a_limit():
    outputs, inputs = {"level": Output(track="target", limits=(None, 1))}, {"valve": Input(-1, 1, rate=0.1)}
    file = saved(loaded(outputs=outputs, inputs=inputs))
    for changes in ({"outputs": {"level": Output(track="target", weight=2)}}, {"inputs": {"valve": Input(-1, 0.5)}}):
        with pytest.raises(ValueError, match="would lose"):
            Controller.load(file, **changes)
    agent = tank_agent(limits={0: (None, 1)})
    for plant in (Plant(risk=0.001), None):
        with pytest.raises(ValueError, match="would lose the limits"):
            reloaded(agent, reward=agent.settings.reward, plant=plant)
    assert not reloaded(
        agent, reward=agent.settings.reward, plant=Plant(limits={0: (None, None)})
    ).settings.plant.has_limits


def test_a_run_of_a_loop_with_other_logs_is_refused():
    play(run := loaded().start(), 2)
    other = described()
    other.identify(tank_log(seed=1), time="Time")
    with pytest.raises(ValueError, match="another loop"):
        other.resume(saved(run))


def test_predict_without_its_state_is_refused_where_limits_need_it():
    agent = tank_agent(rate_limit=0.1)
    agent.predict([0.0])
    with pytest.raises(ValueError, match="pass back"):
        agent.predict([0.1])
    _, state = agent.predict([0.1], episode_start=True)
    assert np.isfinite(agent.predict([0.2], state)[0])


def test_an_agent_reads_dicts_and_rows_as_it_read_the_log():
    agent = fed_tank_agent()
    expected = agent.predict([0.1, 0.3, 0.5], deterministic=True)[0]
    for reading in (
        {"target": 0.5, "level": 0.1, "inflow": 0.3},
        pd.Series({" Target": 0.5, " inflow": 0.3, "level ": 0.1}),
    ):
        assert agent.predict(reading, deterministic=True)[0] == expected
    (episode := agent.start_episode(True)).act([0.1, 0.3, 0.5])
    episode.act(pd.Series({"level": pd.NA, "inflow": 0.3, "target": 0.5}, dtype="Float64"))
    assert not episode.status.reading_used


def test_in_a_trial_too_a_model_that_is_wrong_leaves_the_plant_to_the_fallback():
    outputs, rng = {"level": Output(track="target", limits=(-1, 1))}, np.random.default_rng(0)
    run = loaded(outputs=outputs, fallback=lambda step, reading: {"valve": 0.3 * reading["level"]}).start(explore=True)
    levels, sources = [0.0], []
    for _ in range(40):
        status = run.step(AT_REST | {"level": levels[-1], "target": 0.3})
        levels.append(next_level(levels[-1], -status.inputs["valve"], 0) + 0.005 * rng.normal())  # wired backwards
        sources.append(status.source)
    assert sources.count("recovery") <= 3 and np.abs(levels[-10:]).max() < 1


@pytest.mark.slow
@pytest.mark.parametrize("door", ["act", "predict"])
def test_the_grid_works_off_a_load_and_rejects_a_glitch(door):
    rng = np.random.default_rng(0)

    def swung(state, torque):
        speed = 0.9 * state[1] + 0.3 * torque - 0.15 * np.sin(state[0])
        return np.array([(state[0] + 0.3 * speed + np.pi) % (2 * np.pi) - np.pi, speed]) + 0.003 * rng.normal(size=2)

    torques = rng.uniform(-1, 1, 60).repeat(3)
    states = np.array(list(itertools.accumulate(torques, swung, initial=np.zeros(2))))
    agent = GPPSRL(seed=0, horizon=30, reward=lambda s, a: -abs(s[:, 0] - 0.8), plant=Plant(angles=[0]), planner="grid")
    agent.setup(
        observation_space=Box(-np.array([np.pi, 4]), np.array([np.pi, 4]), dtype=float), action_space=Box(-1, 1)
    )
    agent.observe(states[:-1], torques[:, None], states[1:])
    act, states = acting(agent.start_episode(True)) if door == "act" else predicting(agent), [np.zeros(2)]
    for step in range(60):
        torque = act(step, states[-1] - np.array([2.5 * (step == 45), 0]))[0]
        states.append(swung(states[-1], torque - 0.4 * (step > 10)))
    assert (
        np.abs(np.array(states)[35:, 0] - 0.8).max() < 0.025
    )  # the grid's own resolution; the load alone would leave 0.04
