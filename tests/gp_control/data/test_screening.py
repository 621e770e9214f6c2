"""Gross errors are kept from the model, and real jumps and rare rewards are not."""

import io
import warnings

import gymnasium as gym
import numpy as np
import pytest
import reference
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy.signal import lfilter
from systems import Slider, slider_log, slider_reward

from gp_control.data import screening
from gp_control.data.dataset import Dataset, Transitions
from gp_control.data.screening import faults, screened
from gp_control.plant import PlantSpec
from psrl_agent import GPPSRL

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
UNBOUNDED_SPACES = {"observation_space": gym.spaces.Box(-np.inf, np.inf, (1,)), "action_space": Slider.action_space}


def outliers_of(states, actions, reached, rewards=None):
    data = Transitions.of(states, actions, reached)
    plant = PlantSpec(observation_dim=1, action_low=-np.ones(1), action_high=np.ones(1))
    found = faults(data if rewards is None else data._replace(rewards=rewards), plant)
    return sorted({row for each in found for row in each.rows.tolist()})


@given(
    seed=st.integers(0, 999),
    rows=st.sets(st.integers(0, 59), max_size=4),
    column=st.sampled_from([0, 2]),
    size=st.sampled_from([-1e30, -999.0, 6.0, 65535.0]),
    unit=st.sampled_from([1e-4, 1.0, 1e3]),
    offset=st.sampled_from([0.0, 300.0]),
)
def test_exactly_the_glitches_are_found_in_any_units(seed, rows, column, size, unit, offset):
    log = slider_log(60, seed)
    log[column][list(rows)] = size
    assert outliers_of(unit * (log[0] + offset), log[1], unit * (log[2] + offset)) == sorted(rows)


def test_stuck_sensors_and_wild_actions_are_found_and_a_large_reward_is_kept():
    states, actions, reached = slider_log(100)
    rewards = slider_reward(states, actions)
    reached[20:25], states[21:26], actions[40], rewards[70] = -9999, -9999, 4000, 1e6
    assert outliers_of(states, actions, reached, rewards) == [*range(20, 26), 40]


@pytest.mark.parametrize(
    ("first", "stop", "value", "noise"), [(7, 9, 50, 0), (7, 14, -40, 0.01), (7, 60, 9999, 0), (80, 101, 50, 0)]
)
def test_a_glitch_that_lasts_several_readings_is_found(first, stop, value, noise):
    states, actions, reached = slider_log(100)
    series = np.r_[states, reached[-1:]]
    series[first:stop] = value + noise * np.random.default_rng(0).normal(size=(stop - first, 1))
    assert outliers_of(series[:-1], actions, series[1:]) == list(range(first - 1, min(stop, 100)))


def test_spikes_of_many_sizes_leave_no_gap_but_do_not_harm_the_model():
    states, actions, reached = slider_log(100)
    reached[10:70:10, 0] = 0.9 * 3.0 ** np.arange(6)
    posterior = GPPSRL(horizon=5).setup(**UNBOUNDED_SPACES).observe(states, actions, reached).posterior
    assert posterior.mean([0, 1]) == pytest.approx(0.25, abs=0.003) and posterior.noise_std < 0.004


def test_a_jump_is_no_glitch_for_being_the_last_row_or_in_a_set_point():
    time = np.arange(33)[:, None]
    wrapped, set_point = (0.1 * time + np.pi) % (2 * np.pi) - np.pi, 0.01 * (time > 9) + 1.0 * (time > 20)
    wrapped[:9] -= 0.3 * (9 - time[:9])
    noisy_levels = 1.0 * (time > 27) + 0.01 * np.random.default_rng(0).normal(size=time.shape)
    for series in (wrapped, set_point, noisy_levels):
        assert not outliers_of(series[:-1], 0.0 * time[1:], series[1:])


@pytest.mark.parametrize("paid", [1e7, 200.0, -1e7])
def test_a_reward_that_was_paid_is_never_an_outlier(paid):
    class Jackpot(Slider):
        def step(self, action):
            position, reward, *rest = super().step(action)
            self.total = getattr(self, "total", 0) + 1
            return position, paid if self.total == 17 else reward, *rest

    with warnings.catch_warnings(action="ignore", category=UserWarning):
        assert not GPPSRL(seed=0, horizon=12).learn(Jackpot(), episodes=2).outliers


def test_a_bandits_logged_reward_is_kept_whatever_the_prior_says():
    agent = GPPSRL().setup(gym.make("GPBandit-v0")).observe(np.zeros((2, 1)), np.eye(2), np.zeros((2, 1)), [0.1, 50])
    assert not agent.outliers and agent.posterior.mean([0, 1]) == pytest.approx(50, rel=0.02)


def test_a_value_that_later_rows_bear_out_is_taken_back():
    agent, levels = (
        GPPSRL(horizon=5).setup(**UNBOUNDED_SPACES),
        np.c_[np.r_[np.zeros(15), np.ones(4)] + 0.01 * np.sin(np.arange(19))],
    )
    with pytest.warns(UserWarning, match="row 14 of"):
        agent.observe(levels[:15], np.zeros((15, 1)), levels[1:16])
    assert (
        not agent.observe(levels[15:-1], np.zeros((3, 1)), levels[16:]).outliers and len(agent.posterior.inputs) == 18
    )


def test_real_jumps_are_kept():
    time = np.arange(201)[:, None]
    idle, pulses = np.zeros((200, 1)), 1.0 * (time[:-1] % 50 == 7)
    wrapped, steps = (0.1 * time + np.pi) % (2 * np.pi) - np.pi, 10.0 * (time // 70)
    pulsed = np.r_[[[0]], (pulses + 1e-3 * np.random.default_rng(0).normal(size=(200, 1))).cumsum(0)]
    for series, actions in ((wrapped, idle), (steps, idle), (pulsed, pulses), (0.1**time, idle)):
        assert not outliers_of(series[:-1], actions, series[1:])
    states, actions, reached = slider_log(200)
    assert not outliers_of(states, actions, reached, np.exp(-300 * (states[:, 0] - 0.7) ** 2))


@pytest.mark.parametrize("batch", [200, 20, 1])
def test_a_glitch_is_named_and_leaves_the_model_as_if_it_had_never_come(batch):
    states, actions, reached = slider_log(200 if batch > 1 else 30)
    reached[3] = 500
    agent, file = GPPSRL(horizon=10, reward=slider_reward).setup(**UNBOUNDED_SPACES), io.BytesIO()
    with pytest.warns(UserWarning, match="row 3 of") as said:
        for first in range(0, len(states), batch):
            agent.observe(*(column[first : first + batch] for column in (states, actions, reached)))
    assert len(said) == 1 and agent.outliers == [3] and len(agent.posterior.inputs) == len(states) - 1
    assert agent.posterior.mean([0, 1]) == pytest.approx(0.25, abs=0.02)
    agent.save(file)
    loaded = GPPSRL.load(file, reward=slider_reward)
    assert loaded.outliers == [3] and loaded.posterior.mean([0, 1]) == agent.posterior.mean([0, 1])
    assert GPPSRL.load(file, reward=slider_reward, screen_outliers=False).posterior.targets[3] == 500


def test_glitches_are_also_kept_from_play_and_from_a_stated_prior():
    class Flaky(Slider):
        def step(self, action):
            position, *rest = super().step(action)
            self.total = getattr(self, "total", 0) + 1
            return position + 5000 * (self.total == 17), *rest

    with pytest.warns(UserWarning, match="rows 16, 17 of"):
        assert GPPSRL(seed=0, horizon=12, reward=slider_reward).learn(Flaky(), episodes=4).history[-1]["return"] > -2.6
    for kernel, column in (("rbf", 2), ("linear", 0)):
        env = gym.make("GPMDP-1D-v0", kernel=kernel)
        log = reference.transitions(env, 50)
        log[column][9] = 800
        with pytest.warns(UserWarning, match="row 9 of"):
            GPPSRL().setup(env).observe(*log)


PLANT = PlantSpec(observation_dim=3, action_low=-np.ones(1), action_high=np.ones(1), setpoints=(1,), disturbances=(2,))


def disturbed(seed, change=lambda disturbance: disturbance, rows=300):
    """Readings of a level, a set-point and a disturbance; and the actions."""
    rng = np.random.default_rng(seed)
    actions = rng.uniform(-1, 1, rows)
    disturbance = change(rng.uniform(-1, 1, rows // 5).repeat(5) + 0.01 * rng.normal(size=rows))
    level = lfilter([0, 1], [1, -0.9], 0.3 * actions + 0.1 * disturbance) + 0.01 * rng.normal(size=rows)
    return np.c_[level, np.arange(rows) // 50 % 2, disturbance], actions


def causes(readings, actions):
    found = faults(Transitions.of(readings[:-1], actions[:-1, None], readings[1:]), PLANT)
    return {(each.signal, each.cause): each.rows.tolist() for each in found}


@given(
    st.integers(0, 999),
    st.integers(0, 2),
    st.sampled_from([-9999, 999.9, 32767, -1e30]),
    st.sampled_from([1, 5, 200]),
)
def test_an_error_code_is_found_in_any_signal_however_long_it_is_held(seed, signal, code, length):
    readings, actions = disturbed(seed)
    readings[50 : 50 + length, signal] = code
    assert causes(readings, actions) == {(signal, f"has the error code {code:g}"): list(range(49, 50 + length))}


@given(st.integers(0, 999), st.sampled_from([1, 30]))
def test_a_disturbance_that_jumps_is_believed_if_the_plant_responds(seed, length):
    def jump(disturbance):
        return np.where((np.arange(300) - 100) // length == 0, 60.0, disturbance)

    assert not causes(*disturbed(seed, jump)) and not causes(*disturbed(seed, lambda each: jump(0 * each)))
    readings, actions = disturbed(seed)
    readings[:, 1], readings[:, 2] = jump(readings[:, 1]), jump(readings[:, 2])
    assert causes(readings, actions) == {(2, "has a glitch of 60"): list(range(99, 100 + length))}


@given(st.integers(0, 999), st.sampled_from([0, 2]), st.sampled_from([100, 240]))
def test_a_frozen_sensor_is_found_also_if_it_never_recovers(seed, signal, first):
    readings, actions = disturbed(seed)
    value, others = readings[first, signal], np.delete(readings[:, signal], np.s_[first - 1 : first + 62])
    assume(others.min() < value < others.max())  # or it might be saturated
    readings[first : first + 60, signal] = value
    assert causes(readings, actions) == {(signal, "is frozen"): list(range(first, min(first + 60, 299)))}


@given(st.integers(0, 999))
def test_readings_that_rightly_stay_the_same_are_kept(seed):
    readings, actions = disturbed(seed)
    noisy, rows = readings[:, 0], np.arange(300)
    push = 3.0 * (rows // 100 == 1)
    saturated = np.minimum(noisy + lfilter([0, 0.3], [1, -0.9], push), 0.7)
    assert not causes(np.c_[saturated, readings[:, 1:]], actions + push)
    actions = np.where(rows // 100 == 1, 0.02 * actions, actions)
    level = lfilter([0, 0.3], [1, -0.9], actions)
    kinds = {
        "coarse": level.round(1),
        "stuck by friction": np.append(0, np.cumsum(actions - actions.clip(-0.2, 0.2))[:-1]),
        "held": noisy[::12].repeat(12),
        "slow": np.where(rows % 8, np.nan, noisy),
        "a flag": level > 0,
    }
    for kind, values in kinds.items():
        assert not causes(np.c_[values, readings[:, 1:]], actions), kind


def test_rows_that_come_one_at_a_time_are_screened_alike_and_seldom_all_again(monkeypatch):
    readings, actions = disturbed(0, rows=1500)
    readings[700:760, 0], readings[900::50, 2] = readings[700, 0], -9999
    wanted, sizes = sorted(row for rows in causes(readings, actions).values() for row in rows), []
    monkeypatch.setattr(screening, "faults", lambda data, plant: sizes.append(data.size) or faults(data, plant))
    dataset = Dataset()
    for i in range(1499):
        row = Transitions.of(readings[i : i + 1], actions[i : i + 1, None], readings[i + 1 : i + 2])
        dataset, _ = screened(dataset.extended(row), PLANT)
    assert list(dataset.outliers) == wanted and len(wanted) == 84 and sum(sizes) < 30 * 1500
