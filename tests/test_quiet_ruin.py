"""Inputs that would spoil an agent without any error."""

import io
import warnings

import gymnasium as gym
import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from systems import Slider, slider_log, slider_reward

from gp_control.data.dataset import Transitions
from gp_control.data.screening import gross_errors
from gp_control.plant import PlantSpec
from gp_mdp_envs import RecordRegret
from psrl_agent import GPPSRL, GPGreedy

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
SPACES = {"observation_space": gym.spaces.Box(-np.inf, np.inf, (1,)), "action_space": Slider.action_space}


@pytest.mark.parametrize("prior", [{"signal_std": 0.15}, {"signal_std": 30.0}, {"lengthscale": 1.2, "noise_std": 0.6}])
def test_a_wrong_prior_is_outweighed_by_data_and_does_not_size_the_grid(prior, solved):
    env = RecordRegret(gym.make("GPMDP-1D-v0"), solved("GPMDP-1D-v0"))
    wrong, right = GPGreedy(seed=0, prior=prior).setup(env), GPGreedy().setup(env)
    grids = [agent.start_episode().policy.layout.grid.states for agent in (wrong, right)]
    assert grids[0].equal(grids[1])
    if "noise_std" not in prior:
        wrong.observe(*reference.transitions(env, 1500, spread=1.5)).learn(env, episodes=3)
        assert env.regrets.mean() < 0.3


def test_a_given_prior_keeps_the_observation_bounds():
    states, actions = np.random.default_rng(0).uniform([2, -1], [3, 1], (80, 2)).T[..., None]
    agent = GPPSRL(horizon=5, reward=slider_reward, prior={"noise_std": 0.003, "lengthscale": 5.0}).setup(Slider())
    agent.observe(states, actions, (states + 0.25 * actions).clip(-3, 3))
    np.testing.assert_allclose(
        agent.posterior.mean([[2.9, 1], [2.7, 1], [2.9, 0.2]])[:, 0], [3, 2.95, 2.95], atol=0.005
    )


def outliers_of(states, actions, reached, rewards=None):
    data = Transitions.of(states, actions, reached)
    plant = PlantSpec(observation_dim=1, action_low=-np.ones(1), action_high=np.ones(1))
    return sorted(gross_errors(data if rewards is None else data._replace(rewards=rewards), plant))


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
    posterior = GPPSRL(horizon=5).setup(**SPACES).observe(states, actions, reached).posterior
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


@pytest.mark.slow
def test_a_rare_bonus_beside_a_small_cost_is_earned():
    class Bonus(Slider):
        def step(self, action):
            position, _, *rest = super().step(action)
            return position, 100.0 * (position[0] > 0.5) - 1e-3 * action[0] ** 2, *rest

    states, actions, reached = slider_log(120, seed=1)
    rewards = 100.0 * (reached[:, 0] > 0.5) - 1e-3 * actions[:, 0] ** 2
    assert 0 < (rewards > 0).mean() < 0.2
    agent = GPPSRL(seed=0, horizon=30).setup(Bonus()).observe(states, actions, reached, rewards)
    env, episode, total = Bonus(), agent.start_episode(deterministic=True), 0
    position = env.reset(seed=0)[0]
    for _ in range(30):
        position, reward, *_ = env.step(episode.act(position))
        total += reward
    assert not agent.outliers and total > 2000


def test_a_bandits_logged_reward_is_kept_whatever_the_prior_says():
    agent = GPPSRL().setup(gym.make("GPBandit-v0")).observe(np.zeros((2, 1)), np.eye(2), np.zeros((2, 1)), [0.1, 50])
    assert not agent.outliers and agent.posterior.mean([0, 1]) == pytest.approx(50, rel=0.02)


def test_a_value_that_later_rows_bear_out_is_taken_back():
    agent, levels = (
        GPPSRL(horizon=5).setup(**SPACES),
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
    agent, file = GPPSRL(horizon=10, reward=slider_reward).setup(**SPACES), io.BytesIO()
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


class Ledge(Slider):
    def __init__(self, bonus):
        self.bonus = bonus

    def step(self, action):
        position, reward, _, _, info = super().step(action)
        return position, reward + self.bonus, bool(position[0] < -0.3), False, info


@pytest.mark.parametrize("told", [True, False])
def test_ending_on_purpose_is_explained_once_and_the_advice_works(told):
    def run(bonus):
        known = {"reward": lambda s, a: slider_reward(s, a) + bonus, "terminal": lambda s: s[:, 0] < -0.3}
        agent = GPPSRL(seed=0, horizon=15, **known if told else {}).setup(Ledge(bonus))
        states, actions, reached = slider_log(80)
        agent.observe(states, actions, reached, known["reward"](states, actions), terminated=known["terminal"](reached))
        return [record["steps"] for record in agent.learn(Ledge(bonus), episodes=4).history]

    with pytest.warns(UserWarning, match="on purpose.*add a constant") as said:
        assert np.median(run(-1.0)) < 5 and len(said) == 1
    assert min(run(2.0)) == 15


def test_a_random_reward_is_refused():
    rng = np.random.default_rng(0)
    with pytest.raises(ValueError, match="draws random numbers"):
        GPPSRL(horizon=10, reward=lambda s, a: rng.normal(size=len(s))).learn(Slider(), episodes=1)


@pytest.mark.parametrize(("low", "high", "wrong"), [(0, 120, 330), (0, np.inf, -40)])
def test_acting_in_other_units_warns_once_and_sensor_noise_does_not(low, high, wrong):
    agent = GPPSRL(horizon=5).setup(observation_space=gym.spaces.Box(low, high, (1,)), action_space=Slider.action_space)
    for act in (agent.start_episode().act, agent.predict):
        act([-0.01])
        with pytest.warns(UserWarning, match=f"state coordinate 0 is {wrong}"):
            act([wrong])
        act([wrong])


def test_acting_or_logging_in_other_units_warns_on_a_stated_task_too():
    env = gym.make("GPMDP-1D-v0")
    agent, (states, actions, reached) = GPPSRL(seed=0).setup(env), reference.transitions(env, 30)
    agent.observe(states, 2 * actions, reached).start_episode().act([4.0])
    with pytest.warns(UserWarning, match="is 3000 here.*units"):
        agent.start_episode().act([3000.0])
    with pytest.warns(UserWarning, match="action 0.*units"):
        agent.observe(states, 100 * actions, reached)
    GPPSRL(seed=0).setup(gym.make("GPMDP-1D-v0", kernel="linear")).start_episode().act([3000.0])
