"""`check` measures the errors of a model and names their causes."""

import gymnasium as gym
import numpy as np
import pytest
import rigs
from scipy import signal
from systems import LEVEL_NOISE, TANK_SPACES, heater_frame
from training import HEATER_NAMES, agent_after, dial_agent, fed_tank_agent, heater_agent, rows_of

from psrl_agent import GPPSRL, Plant

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")


def test_check_judges_a_second_log_and_draws_its_free_run():
    agent, second = (
        heater_agent().observe_frame(heater_frame(), **HEATER_NAMES, time="Time"),
        heater_frame(seed=1).drop(index=[99]),
    )
    good, changed = agent.check(log=second[::-1]), agent.check(second.assign(Q=0.8 * second["Q"]))
    assert good.table.loc["T", "free_run"] == pytest.approx(0.02, abs=0.01) and len(good.changes) == 197
    assert (
        changed.table.loc["T", "free_run"] == pytest.approx(0.2 * 0.5 * 50, rel=0.2)
        and "second log" in changed.causes[0]
    )
    assert np.array_equal(good.figure().axes[2].lines[0].get_ydata(), rows_of(second)[:, 2]) and "199 tr" in repr(agent)


@pytest.mark.slow
def test_check_tells_a_disturbance_from_a_set_point():
    first, second = fed_tank_agent(setpoints=[], disturbances=[]).check().causes
    assert first.startswith("inflow") and "disturbances=[1]" in first and "setpoints=[2]" in second
    assert fed_tank_agent().check().table["many_steps"].to_dict() == {"level": pytest.approx(LEVEL_NOISE, rel=0.5)}


def random_log(rig, episodes, agent):
    rng, space = np.random.default_rng(0), rig.action_space
    agent.setup(rig)
    for seed in range(episodes):
        seen, played = [rig.reset(seed=seed)[0]], rng.uniform(space.low, space.high, (rig.horizon, 1))
        seen += [rig.step(action)[0] for action in played]
        agent.observe(seen[:-1], played, seen[1:])
    return agent


@pytest.mark.slow
def test_check_names_an_angle_and_a_setpoint():
    causes = " ".join(dial_agent(True).check().causes)
    assert "angles=[0]" in causes and "setpoints=[1]" in causes
    assert dial_agent(True, angles=[0], setpoints=[1]).check().causes == []


@pytest.mark.slow
def test_check_finds_a_delay_and_history_cures_it():
    rig = rigs.Servo(delay=2)
    blind, cured = (
        random_log(rig, 2, GPPSRL(horizon=60, reward=rig.reward, plant=plant)) for plant in (Plant(history=0), Plant())
    )
    before, after = blind.check(), cured.check(steps=5)
    assert "Plant(history=" in str(before) and not after.causes
    row = after.table.loc[0]
    assert (
        row.one_step < 0.2 * before.table.one_step[0] and row.many_steps > row.one_step > 0.002 and row.coverage > 0.85
    )
    np.testing.assert_array_equal(after.figure().axes[1].lines[0].get_ydata(), after.errors[:, 0])


@pytest.mark.slow
def test_learn_warns_once_of_a_model_that_is_no_good():
    rig = rigs.Servo()
    agent = GPPSRL(seed=0, horizon=60, reward=rig.reward, planner="grid")
    with pytest.warns(UserWarning, match="history=") as said:
        agent.learn(rig, episodes=2)
    assert sum("no good" in str(each.message) for each in said) == 1


@pytest.mark.slow
@pytest.mark.parametrize("feeds", [0.0, 0.2])
def test_check_calls_a_stepping_coordinate_a_set_point_only_if_the_others_do_not_need_it(feeds):
    rng = np.random.default_rng(0)
    stepping, flows, levels = rng.uniform(-1, 1, 10).repeat(20), rng.uniform(-1, 1, 199), [0.0]
    for step, flow in enumerate(flows):
        levels.append(0.7 * levels[-1] + 0.25 * flow + feeds * stepping[step] + 0.005 * rng.normal())
    seen, space = np.c_[levels, stepping], gym.spaces.Box(-np.inf, np.inf, (2,))
    agent = (
        GPPSRL(horizon=5)
        .setup(**TANK_SPACES | {"observation_space": space})
        .observe(seen[:-1], flows[:, None], seen[1:])
    )
    assert any("setpoints=[1]" in cause for cause in agent.check().causes) == (feeds == 0)


def test_residual_correlations_show_a_missed_dead_time_and_a_sensors_noise():
    rng = np.random.default_rng(0)
    u, noise = rng.uniform(-1, 1, (2, 400, 1))
    late = signal.lfilter([0, 0.3, 0, 0, 0.05], [1, -0.5], u, axis=0)
    check = agent_after(late[:-1], u[:-1], late[1:], history=0).check()
    assert check.cross_correlation[0, "action 0"].idxmax() == 3 and "with action 0 at lag 3" in repr(check)
    # The residuals of a lag with the pole p are e′ − pe, whose correlation is −p / (1 + p²).
    noisy = signal.lfilter([0, 0.3], [1, -0.5], u, axis=0) + 0.02 * noise
    check = agent_after(noisy[:-1], u[:-1], noisy[1:], history=0).check()
    assert check.autocorrelation.loc[1, 0] == pytest.approx(-0.4, abs=0.1)
    assert check.cross_correlation.abs().max(axis=None) < 0.17


def test_check_says_which_symmetry_and_modes_were_assumed():
    rng = np.random.default_rng(0)
    x, u = rng.uniform(-2, 2, (2, 100, 1))
    swinging = agent_after(x, u, x + np.sin(2 * x) + u * np.cos(x) + 0.01 * rng.normal(size=x.shape))
    assert "a symmetry" in (text := repr(swinging.check())) and "one mode" in text
    relieved = agent_after(x, u, np.where(x > 1.5, 0.2, x + 0.1 * u + 0.3) + 0.003 * rng.normal(size=x.shape))
    assert "no symmetry" in (text := repr(relieved.check())) and "own where coordinate 0 is above 1.4" in text
