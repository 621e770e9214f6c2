"""A `Controller` and an agent with a `Plant` give the same actions, if they are given the cost in the same form."""

import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Box
from named_tank import NOISE, PI, described, next_level, tank_log

from gp_control import Input, Output
from psrl_agent import GPPSRL, Plant

pytestmark = pytest.mark.slow
NAMES = ["level", "target", "feed"]
SCHEDULE = pd.DataFrame({"target": np.repeat([1.0, -0.5], 10), "feed": 0.3 * np.sin(np.arange(20))})


def doors(log=None):
    controller = described(
        outputs={"level": Output(limits=(None, 1.1))},
        parameters=["target"],
        cost=lambda v: abs(v["level"] - v["target"]),
        inputs={"valve": Input(-1, 1, rate=0.8)},
        fallback=PI(),
        history="auto",
        prediction_horizon=None,
        seed=3,
    )
    present = PI()
    plant = Plant(
        setpoints=[1],
        disturbances=[2],
        limits={0: (None, 1.1)},
        rate_limit=0.8,
        controller=lambda step, row: [present(step, dict(zip(NAMES, row, strict=True)))["valve"]],
    )
    agent = GPPSRL(seed=3, plant=plant, reward=lambda s, a: -abs(s[:, 0] - s[:, 1]), planner="mpc", horizon=20)
    agent.setup(observation_space=Box(-np.inf, np.inf, (3,), np.float64), action_space=Box(-1, 1, (1,), np.float64))
    if log is not None:
        controller.identify(log, time="Time")
        rows = np.ascontiguousarray(log[NAMES])  # sums in another order would round differently
        agent.observe(rows[:-1], log[["valve"]].to_numpy()[:-1], rows[1:])
    return controller, agent


def side_by_side(run, episode, *, previews=False, missing=None):
    """Each step must be the same in both. Returns the run's statuses."""
    rng, level, statuses = np.random.default_rng(0), 0.0, []
    for step, (target, feed) in enumerate(SCHEDULE.to_numpy()[:-1]):
        row = [np.nan if step == missing else level, target, feed]
        preview = SCHEDULE[step + 1 :] if previews else None
        ours = run.step(dict(zip(NAMES, row, strict=True)), preview=preview)
        action = episode.act(row, preview=preview.to_numpy() if previews else None)
        theirs = episode.status
        np.testing.assert_equal([ours.inputs["valve"], ours.risk], [action[0], theirs.risk])
        np.testing.assert_array_equal(ours.predicted["level"], theirs.predicted[:, 0])
        assert (ours.source.replace("fallback", "controller"), ours.alarm) == (theirs.source, theirs.alarm)
        level = next_level(level, action[0], feed) + NOISE * rng.normal()
        statuses.append(ours)
    return statuses


def test_in_a_first_trial_with_a_fallback_and_limits():
    controller, agent = doors()
    statuses = side_by_side(controller.start(explore=True, steps=20), agent.start_episode())
    assert statuses[0].source == "fallback" and np.isnan(statuses[0].risk) and np.isfinite(statuses[-1].risk)


def test_in_a_trial_on_a_model_and_then_in_service_with_a_preview_and_a_missing_reading():
    controller, agent = doors(tank_log(60))
    assert side_by_side(controller.start(explore=True), agent.start_episode())[0].source == "plan"
    statuses = side_by_side(controller.start(), agent.start_episode(deterministic=True), previews=True, missing=7)
    assert not statuses[7].reading_used
