"""SQP against `scipy.optimize` and plain algebra, and what it does when it cannot solve."""

import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from named_tank import AT_REST, GAIN, POLE, described, loaded, play, tank_log, valves
from scipy import optimize
from training import tank_agent

from gp_control import Controller, Input, Output
from gp_control.mpc import compiled, design, qp
from gp_control.mpc.compiled import sensitivities

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")


@given(st.integers(1, 2000), st.integers(1, 9), st.integers(0, 8))
def test_blocked_moves_span_a_plan_and_keep_a_hold(steps, hold, wait):
    wait = min(wait, hold - 1)
    blocking = qp.blocking(steps, (hold,), (wait,), 1.0)
    values = np.random.default_rng(steps).permutation(len(blocking.steps))
    actions = blocking.basis[:, 0] @ values
    assert len(values) <= qp.KNOTS + 1 and np.allclose(actions[blocking.steps], values)
    assert values @ blocking.move_hessian @ values / 2 == pytest.approx(np.square(np.diff(actions)).sum())
    if hold > 1:
        changes = 1 + np.flatnonzero(np.diff(actions))
        assert (np.diff(changes) >= hold).all() and (changes >= (wait or hold)).all()


@given(st.integers(0, 10**6), st.integers(1, 4), st.integers(1, 3))
def test_sensitivities_are_the_responses_of_the_linear_system(seed, ds, da):
    rng, state = np.random.default_rng(seed), np.zeros((ds, 2))
    jacobians, actions = (
        rng.normal(size=(5, ds, ds + da)) * (rng.random((ds, ds + da)) < 0.7),
        rng.normal(size=(6, da, 2)),
    )
    for t, found in enumerate(sensitivities(jacobians, actions)):
        np.testing.assert_allclose(found, np.r_[state, actions[t]], atol=1e-9)
        state = jacobians[t % 5] @ np.r_[state, actions[t]]


@given(st.integers(0, 10**6))
def test_limits_that_cannot_be_kept_are_missed_by_least_squares(seed):
    rng, box = np.random.default_rng(seed), np.ones(3)
    matrix, room = rng.normal(size=(5, 3)), rng.normal(size=5) - 2
    matrix[1], room[:2] = -matrix[0], -1
    z = qp.Programme(
        np.eye(3), rng.normal(size=3), np.zeros((0, 3)), -box, box, qp.Rows(matrix, room, np.arange(5))
    ).solve()[0]

    def missed(z):
        return np.square(np.maximum(0, matrix @ z - room)).sum()

    assert missed(z) == pytest.approx(optimize.minimize(missed, 0 * box, bounds=[(-1, 1)] * 3).fun, rel=1e-3)


def curved(level, valve):
    return 0.8 * level + 0.5 * np.tanh(1.5 * valve)


def test_a_plan_with_active_bounds_rates_limits_and_constraints_is_slsqps():
    """A batch has no discount, and with the physics given the model is exact."""
    steps, rng, levels = 12, np.random.default_rng(0), [0.0]
    for valve in (log := rng.uniform(-1, 1, 100)):
        levels.append(curved(levels[-1], valve) + 1e-6 * rng.normal())
    controller = Controller(
        step=1,
        outputs={"level": Output(limits=(None, 1.0))},
        inputs={"valve": Input(-0.5, 0.7, rate=0.4, move_cost=0.3)},
        cost=lambda v: (v["level"] - 1.5) ** 2,
        final_cost=lambda v: 20 * (v["level"] + 0.5) ** 2,
        constraints=lambda v: v["valve"] + 0.5 * v["level"] ** 2 - 0.85,
        physics=lambda v: {"level": curved(v["level"], v["valve"])},
        history=0,
        seed=0,
    )
    log = pd.DataFrame({"level": levels[:-1], "valve": log})
    with pytest.warns(UserWarning, match="outside its range"):
        controller.identify(log)
    run, level = controller.start(steps=steps), -1.0
    for step in range(steps):
        level = curved(level, run.step({"level": level}, applied=None if step else {"valve": 0}).inputs["valve"])

    def path(plan):
        return np.array(list(itertools.accumulate(plan, curved, initial=-1.0)))

    def cost(plan):
        levels, moves = path(plan), np.diff(plan, prepend=0)
        return np.square(levels[:-1] - 1.5).sum() + 20 * (levels[-1] + 0.5) ** 2 + 0.3 * np.square(moves).sum()

    def rooms(plan):
        levels, moves = path(plan), np.diff(plan, prepend=0)
        return np.array([1 - levels[1:], 0.85 - plan - 0.5 * levels[:-1] ** 2, 0.4 - np.abs(moves)])

    rows = {"type": "ineq", "fun": lambda plan: rooms(plan).ravel()}
    best = optimize.minimize(cost, np.zeros(steps), bounds=[(-0.5, 0.7)] * steps, constraints=rows, method="SLSQP")
    played = run.log["valve"].to_numpy()
    assert (rooms(best.x).min(1) < 1e-4).all() and best.x.max() > 0.6999 and rooms(played).min() > -1e-9
    np.testing.assert_allclose(played, best.x, atol=0.02)
    assert cost(played) == pytest.approx(best.fun, rel=2e-3)


def test_tracking_and_the_same_cost_by_differences_agree():
    by_hand = described(
        outputs={"level": Output()}, parameters=["target"], cost=lambda v: abs(v["level"] - v["target"])
    )
    by_hand.identify(tank_log(), time="Time")
    targets = np.repeat([1.0, -0.5], 10)
    exact, differenced = (valves(play(each.start(), 20, target=targets)) for each in (loaded(), by_hand))
    np.testing.assert_allclose(exact, differenced, atol=0.06)


def test_sampling_finds_the_better_of_two_minima():
    def cost(v):
        return -np.exp(-(((v["level"] - 0.2) / 0.2) ** 2)) - 3 * np.exp(-(((v["level"] + 1.5) / 0.5) ** 2))

    run = loaded(outputs={"level": Output("target", weight=0)}, cost=cost).start()
    play(run, 15)
    assert run.log["level"].iloc[-1] == pytest.approx(-1.5, abs=0.1)


def test_a_cost_or_constraint_that_the_log_never_switched_on_counts():
    def valve_with(**functions):
        return loaded(**functions).start().step(AT_REST | {"target": 50.0}).inputs["valve"]

    assert valve_with() == pytest.approx(1)
    assert valve_with(constraints=lambda v: (v["target"] > 9) * (v["valve"] - 0.3)) == pytest.approx(0.3, abs=0.005)
    assert valve_with(cost=lambda v: (v["target"] > 9) * 1000 * v["valve"] ** 2) == pytest.approx(0, abs=0.01)


def test_functions_are_called_only_within_the_inputs_ranges():
    functions = {
        "cost": lambda v: 0.01 * np.sqrt(1 - v["valve"] ** 2),
        "constraints": lambda v: np.sqrt(1 - v["valve"]) - 9,
    }
    statuses = play(loaded(**functions).start(), 8, target=2.4)
    assert valves(statuses)[0] == pytest.approx(1) and not any(each.alarm for each in statuses)


@pytest.mark.parametrize("fallback", [None, lambda *_: {"valve": 0.1}])
def test_a_failed_solve_falls_back_and_raises_the_alarm(fallback):
    is_broken = [False]
    run = loaded(cost=lambda v: v["valve"] * (np.nan if is_broken[0] else 0), fallback=fallback).start()
    play(run, 8, target=1)
    is_broken[0] = True
    status = run.step(AT_REST | {"level": 1.001, "target": 1})
    assert "no plan could be made: cost gave nan" in status.alarm
    assert status.inputs["valve"] == pytest.approx(0.1 if fallback else (1 - POLE) / GAIN, abs=0.03)
    is_broken[0] = False
    assert run.step(AT_REST | {"level": 0.99, "target": 1}).alarm is None


@given(st.integers(0, 10**6), st.sampled_from([1e-9, 1.0, 1e4]))
def test_a_programme_with_fixed_variables_and_hopeless_limits_of_any_size_is_solved(seed, size):
    rng, is_fixed = np.random.default_rng(seed), np.arange(12) % 2 == 0
    root, lowest = rng.normal(size=(12, 6)), np.where(is_fixed, 0.3, -1)
    limits = qp.Rows(size * rng.normal(size=(20, 12)), rng.normal(size=20) - 3, np.arange(20) // 2)
    highest = np.where(is_fixed, 0.3, 1)
    z = qp.Programme(root @ root.T, rng.normal(size=12), np.zeros((0, 12)), lowest, highest, limits).solve()[0]
    assert (z[is_fixed] == 0.3).all() and np.abs(z).max() < 1 + 1e-5


@pytest.mark.parametrize("limits", [(-30, 30), (330, 390)])
def test_an_angles_limits_hold_across_its_sensors_wrap(limits):
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"turn": rng.uniform(-1, 1, 150), "goal": 0.0})
    log["heading"] = (np.cumsum(10 * log["turn"] + 0.1 * rng.normal(size=150)).shift(fill_value=0)) % 360
    outputs = {"heading": Output("goal", limits=limits, period=360)}
    controller = Controller(step=1, outputs=outputs, inputs={"turn": Input(-1, 1)}, history=0, seed=0)
    controller.identify(log)
    run, heading = controller.start(), 20.0
    for _ in range(25):
        heading = (heading + 10 * run.step({"heading": heading, "goal": 300}).inputs["turn"] + 0.1 * rng.normal()) % 360
    assert 330 < heading < 335


def test_an_agent_that_falls_back_says_so_since_learn_shows_no_status():
    agent = tank_agent(target=0.5, constraints=lambda s, a: np.where(s[:, 0] > 5, np.nan, -1))
    (episode := agent.start_episode(True)).act([0.0])
    with pytest.warns(UserWarning, match="falls back, as no plan could be made: constraints"):
        for level in (5.5, 5.6):
            episode.act([level])


def test_a_plan_that_is_too_large_is_refused(monkeypatch):
    monkeypatch.setattr(design, "MOST_SENSITIVITIES", 1000)
    with pytest.raises(ValueError, match="may have 15 steps at most; got 16"):
        loaded(prediction_horizon=16).start()


def test_no_kind_of_plan_needs_another_compilation():
    limited = {"level": Output("target", limits=(0, 1))}
    relay = described(
        outputs=limited, inputs={"valve": Input(-1, 1, integer=True, hold=2)}, final_cost=lambda v: v["level"]
    )
    angle = described(outputs={"level": Output("target", limits=(0, 1), period=360)}, physics=lambda v: {"level": 0})
    for controller in (relay, angle):
        controller.identify(tank_log(), time="Time")
        play(controller.start(explore=True, steps=5), 3, target=0.5)
    loops = compiled.roll, compiled.steer, compiled.riccati, compiled.sensitivities, compiled.upper_deviations
    assert [len(each.signatures) for each in loops] == [1] * 5
