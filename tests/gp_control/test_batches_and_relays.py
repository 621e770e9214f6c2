"""Runs of a known length, integer inputs, and inputs that must hold their value."""

import itertools

import numpy as np
import pandas as pd
import pytest
from named_tank import AT_REST, GAIN, POLE, described, loaded, next_level, play, saved, tank_log, valves
from scipy import signal

from gp_control import Controller, Input, Output

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
BATCH = {
    "outputs": {"level": Output("target", weight=0)},
    "inputs": {"valve": Input(-1, 1, move_cost=0)},
    "cost": lambda v: v["valve"] ** 2,
    "final_cost": lambda v: -v["level"],
}


def test_a_batch_is_planned_to_its_end_and_rehearsed_with_its_final_cost():
    """Each step's valve is half of what it adds to the final level."""
    controller, best = loaded(**BATCH), GAIN * POLE ** np.arange(10)[::-1] / 2
    statuses = play(run := controller.start(steps=10), 6)
    statuses += play(controller.resume(saved(run)), 5, level=statuses[-1].predicted["level"].iloc[0])
    np.testing.assert_allclose(valves(statuses), [*best, best[-1]], atol=0.01)
    assert [len(each.predicted) for each in statuses] == [*range(10, 0, -1), 1]
    assert controller.rehearse(AT_REST, 10, runs=4).returns.mean() == pytest.approx(best @ best, abs=0.02)


@pytest.mark.parametrize("steps", [None, 2001])
def test_a_batch_needs_its_length(steps):
    with pytest.raises(ValueError, match="needs the batch's steps=, up to 2,000"):
        loaded(**BATCH).start(steps=steps)


def with_relay(**inputs):
    log, controller = (
        tank_log(),
        described(inputs=inputs, disturbances=[name for name in ["feed"] if name not in inputs]),
    )
    log["valve"], log["level"] = 1.0 * (log["valve"] > 0), 0.0
    for row in range(len(log) - 1):
        log.loc[row + 1, "level"] = next_level(*log.loc[row, ["level", "valve", "feed"]]) + 1e-3 * np.sin(row**2)
    controller.identify(log, time="Time")
    return controller


def shortest_hold(values):
    return min(np.diff(np.flatnonzero(np.diff(values))), default=np.inf)


@pytest.mark.parametrize(("hold", "move_cost"), [(1, 0.0), (3, 0.0), (1, 0.5)])
def test_a_relays_batch_is_the_best_of_all(hold, move_cost):
    steps, file = 10, saved(with_relay(valve=Input(0, 1, move_cost=move_cost, integer=True, hold=hold)))
    run = Controller.load(file, final_cost=lambda v: abs(v["level"] - v["target"])).start(steps=steps)
    level = 0.0
    for step in range(steps):
        reading = AT_REST | {"level": level, "target": 1.2}
        level = next_level(level, run.step(reading, applied=None if step else {"valve": 0}).inputs["valve"], 0)

    def cost(plan):
        levels = np.array(list(itertools.accumulate(plan, lambda level, valve: next_level(level, valve, 0), initial=0)))
        return np.abs(levels - 1.2).sum() + move_cost * np.abs(np.diff(plan, prepend=0)).sum()

    allowed = [plan for plan in itertools.product([0, 1], repeat=steps) if shortest_hold([0, *plan]) >= hold]
    played = tuple(run.log["valve"])
    assert played in allowed and cost(played) < 1.01 * min(map(cost, allowed))


def test_a_continuous_input_trims_what_a_relay_leaves():
    run, level = with_relay(valve=Input(0, 1, integer=True, hold=3), feed=Input(-1, 1)).start(), 0.0
    for _ in range(25):
        level = next_level(level, **run.step({"level": level + 1e-3 * np.sin(len(run.log) ** 2), "target": 2}).inputs)
    assert level == pytest.approx(2, abs=0.01) and run.log.iloc[-1]["valve"] == 1


@pytest.mark.parametrize("integer", [False, True])
def test_a_hold_binds_plans_the_fallback_and_a_first_trial_and_outlasts_a_restart(integer):
    valve, targets = Input(0, 1, integer=integer, hold=4), np.random.default_rng(0).uniform(0, 2.5, 30)
    chattering = described(inputs={"valve": valve}, fallback=lambda step, reading: {"valve": step % 2})
    runs = [chattering.start(explore=True), chattering.start(), (controller := with_relay(valve=valve)).start()]
    played = [valves(play(run, 30, target=targets)) for run in runs]
    run, restarted = controller.start(), []
    for target in targets:
        restarted.append(run.step(AT_REST | {"level": 1 + 0.01 * target, "target": target}).inputs["valve"])
        run = controller.resume(saved(run))
    for values in (*played, restarted):
        assert 4 <= shortest_hold(values) < np.inf and (not integer or set(values) == {0, 1})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"high": 1.5}, "must be whole"),
        ({"rate": 0.5}, "use hold="),
        ({"hold": 0}, "hold"),
        ({"integer": 1.5}, "integer"),
    ],
)
def test_an_impossible_relay_is_refused(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Input(**{"low": 0, "high": 1, "integer": True} | arguments)


def test_with_limits_a_batch_keeps_to_twice_the_range_that_earlier_ones_have_tried():
    log, rng = pd.DataFrame(AT_REST, range(100)), np.random.default_rng(0)
    log["valve"] = rng.uniform(-0.2, 0.2, 100)
    log["level"] = signal.lfilter([0, GAIN], [1, -POLE], log["valve"]) + rng.normal(0, 0.005, 100)
    outputs = {"level": Output("target", weight=0, limits=(None, 5))}
    controller = described(outputs=outputs, final_cost=lambda v: -v["level"])
    controller.identify(log)
    played = valves(play(controller.start(steps=15), 15))
    assert max(played) == pytest.approx(log["valve"].max() + np.ptp(log["valve"]) / 2)
