"""Changing a run's settings while it goes on."""

import numpy as np
import pytest
from named_tank import AT_REST, NOISE, loaded, next_level, saved

from gp_control import Input, Output

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
LIMITED = {"level": Output("target", limits=(None, 1.5))}


def levels_of(run, steps, level=1.0, target=1.0):
    """Under a load that the model does not know."""
    rng, levels = np.random.default_rng(steps), [level]
    for _ in range(steps):
        valve = run.step(AT_REST | {"level": levels[-1], "target": target}).inputs["valve"]
        levels.append(next_level(levels[-1], valve, 0) - 0.1 + NOISE * rng.normal())
    return np.array(levels)


@pytest.mark.parametrize(
    "changes",
    [{"weights": {"level": 3}}, {"move_costs": {"valve": 0.1}}, {"risk": 0.001}, {"limits": {"level": (0, 1.5)}}],
    ids=str,
)
def test_a_change_makes_no_bump(changes):
    level = levels_of(run := loaded().start(), 30)[-1]
    run.tune(**changes)
    assert np.abs(levels_of(run, 10, level) - 1).max() < 4 * NOISE


@pytest.mark.parametrize(
    ("changes", "settles"),
    [
        ({"limits": {"level": (None, 0.8)}}, 0.78),
        ({"outputs": {"level": Output("target", limits=(None, 0.8))}}, 0.78),
        ({"inputs": {"valve": Input(-1, 0.4)}}, 0.5),
    ],
    ids=str,
)
def test_a_change_holds_from_the_next_step_and_after_a_restart_but_only_in_its_run(changes, settles):
    controller = loaded(outputs=LIMITED)
    level = levels_of(run := controller.start(), 20)[-1]
    run.tune(**changes)
    resumed = controller.resume(saved(controller.resume(saved(run))))
    for each in (run, resumed):
        levels = levels_of(each, 25, level)
        assert levels[1] < 0.93 and levels[-5:].mean() == pytest.approx(settles, abs=0.02)
    assert levels_of(controller.start(), 20)[-1] > 0.97


def test_a_limit_that_is_given_to_load_overrules_one_that_was_tuned():
    levels_of(run := loaded(outputs=LIMITED).start(), 20)
    run.tune(limits={"level": (None, 0.9)})
    resumed = loaded(outputs={"level": Output("target", limits=(None, 0.6))}).resume(saved(run))
    assert 0.55 < levels_of(resumed, 20)[-1] < 0.6


def test_a_dearer_move_is_a_smaller_one():
    runs = [loaded().start() for _ in range(2)]
    runs[1].tune(move_costs={"valve": 100})
    free, dear = (run.step(AT_REST | {"target": 1}, applied={"valve": 0}).inputs["valve"] for run in runs)
    assert 0 < dear < 0.2 * free


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"limit": {}}, "did you mean 'limits'"),
        ({"limits": {"levle": (0, 1)}}, "did you mean 'level'"),
        ({"limits": (0, 1)}, "a dict by the signals' names"),
        ({"limits": {"level": (2, 1)}}, "lowest value below"),
        ({"weights": {"level": 0}}, "no aim"),
        ({"move_costs": {"valve": -1}}, "move_cost"),
        ({"risk": 2}, "risk must be a chance"),
        ({"outputs": {"level": Output("target")}}, "tune would lose the limits"),
        ({"outputs": {"level": Output("other", limits=(None, 1))}}, "must keep track='target'"),
        ({"inputs": {"valve": Input(-1, 1, integer=True)}}, "must keep integer=False"),
        ({"inputs": {"valve": (0, 1)}}, r"Input\("),
    ],
)
def test_a_bad_change_is_refused_and_the_run_is_as_it_was(changes, message):
    run, untouched = (loaded(outputs=LIMITED).start() for _ in range(2))
    with pytest.raises((TypeError, ValueError), match=message):
        run.tune(**changes)
    np.testing.assert_array_equal(levels_of(run, 3), levels_of(untouched, 3))
