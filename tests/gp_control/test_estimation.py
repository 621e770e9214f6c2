"""Bad readings, unmeasured disturbances, and the alarms that hand the plant over."""

import numpy as np
import pytest
from systems import fed_tank_log, run_fed_tank, run_tank, steady
from training import acting, blank_fed_tank_agent, fed_tank_agent, predicting, serving, tank_agent, timid

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")


def test_an_outage_hands_over_until_the_sensor_is_back():
    statuses = []
    run_fed_tank(
        serving(fed_tank_agent(controller=timid), statuses=statuses),
        steady(30),
        sensor=lambda k: np.nan if 5 <= k < 20 else 0,
    )
    assert [step for step, each in enumerate(statuses) if each.source == "controller"] == list(range(14, 20))
    assert "15 readings in a row" in statuses[19].alarm and statuses[20].alarm is None


@pytest.mark.slow
@pytest.mark.parametrize("frozen", [0.4, -3.0])
def test_a_stuck_sensor_is_noticed_before_the_plant_is_driven_over_its_limit(frozen):
    statuses = []
    act = serving(fed_tank_agent(limits={0: (None, 1.2)}), statuses=statuses)
    seen, _ = run_fed_tank(lambda step, seen: act(step, [frozen, *seen[1:]] if step > 14 else seen), steady(40))
    assert "stuck" in statuses[-1].alarm and not statuses[-1].reading_used and seen[:, 0].max() < 1.2


@pytest.mark.slow
def test_a_coarse_sensor_that_rests_under_a_load_is_not_stuck():
    statuses, agent, rounded = (
        [],
        blank_fed_tank_agent(),
        fed_tank_log().assign(level=(fed_tank_log()["level"] / 0.1).round() * 0.1),
    )
    act = serving(agent.observe_frame(rounded, ["level", "inflow", "target"], ["flow"]), statuses=statuses)
    seen, _ = run_fed_tank(
        lambda step, seen: act(step, [0.1 * round(seen[0] / 0.1), 0, 0.5]), steady(150) + np.array([0, 0.4])
    )
    assert all(each.reading_used for each in statuses) and seen[-50:, 0].mean() == pytest.approx(0.5, abs=0.05)


def test_an_unsafe_controller_is_not_handed_the_plant():
    statuses, agent = [], fed_tank_agent(limits={0: (None, 0.8)}, controller=lambda *_: [1.0])
    seen, _ = run_fed_tank(serving(agent, statuses=statuses), steady(30), sensor=lambda step: np.nan if step > 4 else 0)
    assert statuses[-1].alarm and seen[:, 0].max() < 0.8


@pytest.mark.parametrize(("gain", "is_wrong"), [(-0.25, True), (0.2, False), (0.3, False)])
def test_a_model_that_no_longer_agrees_hands_over_for_good(gain, is_wrong):
    statuses, outside = [], np.r_[steady(40), steady(40, -0.5)]
    run_fed_tank(
        serving(fed_tank_agent(controller=timid), statuses=statuses),
        outside,
        gain=lambda step: gain if step > 9 else 0.25,
    )
    assert {(each.source, bool(each.alarm)) for each in statuses[-25:]} == {
        ("controller" if is_wrong else "plan", is_wrong)
    }


@pytest.mark.slow
@pytest.mark.parametrize("wrong", [[np.nan], [np.nan] * 4, [-8.0], [9999.0] * 3, [np.inf]], ids=str)
def test_bad_readings_are_bridged_and_leave_no_trace(wrong):
    agent, faults = tank_agent(target=0.9, limits={0: (None, 1.05)}), dict(enumerate(wrong, 10))
    for act in (acting(agent.start_episode(True)), predicting(agent)):
        levels = run_tank(lambda step, seen, act=act: act(step, [faults.get(step, seen[0])]), 22)[0]
        assert np.abs(levels[10:] - 0.9).max() < 0.06


def test_with_no_model_a_missing_reading_holds_but_the_first_is_refused():
    episode = tank_agent(has_log=False, controller=lambda step, seen: -seen).start_episode(True)
    with pytest.raises(ValueError, match="finite"):
        episode.act([np.nan])
    episode.act([0.1])
    assert episode.act([np.nan]) == pytest.approx(-0.1) and not episode.status.reading_used
    assert episode.act([0.2]) == pytest.approx(-0.2) and episode.step == 3


def test_a_real_jump_is_believed_at_the_second_reading():
    episode, level, levels = tank_agent().start_episode(True), 0.5, []
    for step in range(14):
        levels.append(level := 0.9 * level + 0.25 * episode.act([level])[0] + 1.2 * (step == 4))
    assert levels[4] > 1.6 and np.abs(np.array(levels[9:]) - 0.5).max() < 0.03


@pytest.mark.slow
@pytest.mark.parametrize("load", [-0.15, 0.01, 0.1])
@pytest.mark.parametrize("history", ["auto", 2])
def test_a_load_leaves_no_offset(load, history):
    episode, rng, levels = tank_agent(history=history).start_episode(True), np.random.default_rng(0), [0.5]
    for step in range(90):
        flow = episode.act([levels[-1] + 0.003 * rng.normal()])[0]
        levels.append(0.9 * levels[-1] + 0.25 * flow + load * (step >= 10))
    assert np.mean(levels[-30:]) == pytest.approx(0.5, abs=0.006)
