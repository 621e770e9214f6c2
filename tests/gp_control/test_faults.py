"""Each sensor is tested on its own, and one that is found out leaves no trace."""

import functools

import numpy as np
import pandas as pd
import pytest
from named_tank import saved

from gp_control import Controller, Input, Output

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
NOISE, LIMIT = 0.01, 1.2


def moved(state, valve, feed, rng):
    return np.array([0.95 * state[0] + 0.3 * valve + 0.1 * feed, 0.5 * state[1]]) + NOISE * rng.normal(size=2)


def read(state, resolution):
    return (state / resolution).round() * resolution if resolution else state


@functools.cache
def _fitted(resolution):
    rng, state, rows = np.random.default_rng(0), np.zeros(2), []
    for valve, feed in rng.uniform(-1, 1, (200, 2)):
        rows.append([*read(state, resolution), feed, 0, valve])
        state = moved(state, valve, feed, rng)
    outputs = {"level": Output("target", limits=(None, LIMIT)), "other": Output()}
    controller = Controller(
        step=1, outputs=outputs, inputs={"valve": Input(-1, 1)}, disturbances=["feed"], history=0, seed=0
    )
    controller.identify(pd.DataFrame(rows, columns=["level", "other", "feed", "target", "valve"]))
    return saved(controller)


def served(steps, faults=lambda step: {}, *, load=lambda step: 0, resolution=0.0):
    """The true levels from 1, and the statuses."""
    run, rng = Controller.load(_fitted(resolution)).start(), np.random.default_rng(1)
    states, statuses = [np.array([1.0, 0])], []
    for step in range(steps):
        reading = dict(zip(["level", "other"], read(states[-1], resolution), strict=True)) | {"feed": 0, "target": 1}
        statuses.append(run.step(reading | faults(step)))
        states.append(moved(states[-1], statuses[-1].inputs["valve"], 0, rng) + np.array([load(step), 0]))
    return np.array(states)[:, 0], statuses


@pytest.mark.parametrize(("resolution", "frozen"), [(0.0, 0.99), (0.0, 0.9), (0.001, 0.995), (0.01, 0.98)])
def test_a_frozen_sensor_raises_the_alarm_and_what_it_taught_is_undone(resolution, frozen):
    levels, statuses = served(90, lambda step: {"level": frozen} if step >= 15 else {}, resolution=resolution)
    assert "stuck" in statuses[-1].alarm and levels.max() < LIMIT
    assert levels[40] == pytest.approx(1, abs=0.12)  # later it backs off, as it knows ever less


@pytest.mark.parametrize("frozen", [0.95, 0.9])
def test_a_coarse_sensor_that_may_be_frozen_does_not_take_the_plant_over_its_limit(frozen):
    levels = served(60, lambda step: {"level": frozen} if step >= 15 else {}, resolution=0.05)[0]
    assert levels.max() < LIMIT


@pytest.mark.parametrize("resolution", [0.0, 0.01, 0.05])
def test_a_sound_sensor_is_never_doubted(resolution):
    assert all(each.reading_used for each in served(200, resolution=resolution)[1])


@pytest.mark.parametrize("other", [np.nan, 0.003, -9999.0])
def test_a_load_is_worked_off_though_another_sensor_is_dead(other):
    levels, statuses = served(
        60, lambda step: {"other": other} if step > 4 else {}, load=lambda step: 0.05 * (step > 15)
    )
    assert levels.max() < LIMIT and levels[-20:].mean() == pytest.approx(1, abs=0.01) and statuses[-1].alarm


@pytest.mark.parametrize("signal", ["level", "feed"])
@pytest.mark.parametrize("steps", [range(10, 11), range(10, 30), range(1), range(15)], ids=str)
def test_an_error_code_is_never_believed_and_the_next_reading_is(signal, steps):
    levels, statuses = served(35, lambda step: {signal: -9999.0} if step in steps else {})
    assert [step for step, each in enumerate(statuses) if not each.reading_used] == list(steps)
    assert levels.max() < LIMIT and levels[-3:].mean() == pytest.approx(1, abs=0.03)
    assert bool(statuses[steps[-1]].alarm) == (len(steps) >= 10)


def test_a_start_far_from_the_data_is_believed_at_the_second_reading():
    run = Controller.load(_fitted(0.0)).start()
    first, second = (run.step({"level": level, "other": 0, "feed": 0, "target": 1}) for level in (-40.0, -38.0))
    assert not first.reading_used and second.reading_used and second.predicted["level"].iloc[0] < -30


@pytest.mark.parametrize("wrong", [0.0, 0.6])
def test_a_sensor_that_drops_to_a_plausible_value_takes_the_plant_neither_over_its_limit_nor_there(wrong):
    levels, statuses = served(40, lambda step: {"level": wrong} if step >= 15 else {})
    assert levels.max() < LIMIT and levels[-10:].mean() == pytest.approx(1, abs=0.1) and "stuck" in statuses[-1].alarm


def test_a_far_disturbance_is_believed_once_the_outputs_bear_it_out():
    statuses = served(20, lambda step: {"feed": 8.0 * (step >= 10)}, load=lambda step: 0.8 * (step >= 10))[1]
    assert [step for step, each in enumerate(statuses) if not each.reading_used] == [10]


@pytest.mark.parametrize("gap", [20, 60, 990])
def test_an_unstable_plant_is_taken_up_at_once_after_an_outage(gap):
    rng, levels, valves = np.random.default_rng(0), [0.0], []
    for wanted in rng.uniform(-0.5, 0.5, 200):
        valves.append(wanted - levels[-1])
        levels.append(1.1 * levels[-1] + 0.5 * valves[-1] + 0.005 * rng.normal())
    outputs = {"level": Output("target", limits=(-1, 1))}
    controller = Controller(step=1, outputs=outputs, inputs={"valve": Input(-1, 1)}, history=0, seed=0)
    controller.identify(pd.DataFrame({"level": levels[:-1], "valve": valves, "target": 0}))
    run, level = controller.start(), 0.0
    for time in [*range(10), *range(10 + gap, 30 + gap)]:  # an interlock has held it meanwhile
        status = run.step({"level": level, "target": 0}, time=time)
        level = 1.1 * level + 0.5 * status.inputs["valve"] + 0.005 * rng.normal()
        assert abs(level) < 0.05 and status.source == "plan" and not status.alarm
