"""Rows that are given twice count once, and rows that merely recur do not."""

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter
from systems import Slider, slider_log, slider_reward

from gp_control.data.dataset import Dataset, Transitions
from psrl_agent import GPPSRL

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def after(*batches):
    dataset = Dataset()
    for batch in batches:
        rows, _ = dataset.without_repeats(Transitions.of(*batch))
        dataset = dataset.extended(rows) if rows.size else dataset
    return dataset


def coarse_log(seed):
    actions = np.random.default_rng(seed).integers(0, 2, 200).astype(float)
    readings = lfilter([0, 1], [1, -0.7], actions).round()[:, None]
    return readings[:-1], actions[:-1, None], readings[1:]


@given(st.lists(st.tuples(st.integers(0, 79), st.integers(1, 40)), min_size=1, max_size=8), st.booleans())
def test_exports_that_overlap_in_any_way_give_each_row_once(exports, has_slow_signal):
    states, actions, reached = slider_log(80)
    if has_slow_signal:
        states, reached = (np.c_[each, np.full(80, np.nan)] for each in (states, reached))
    parts = [slice(first, first + length) for first, length in exports]
    dataset = after(*([each[part] for each in (states, actions, reached)] for part in parts))
    assert sorted(dataset.data.next_states[:, 0]) == sorted({value for part in parts for value in reached[part, 0]})


def test_a_loop_of_single_rows_a_shuffled_log_and_a_doubled_one_count_once():
    log = slider_log(40)
    rows = [[each[i : i + 1] for each in log] for i in range(40)]
    shuffled = [each[np.random.default_rng(0).permutation(40)] for each in log]
    assert (
        after(*rows, *rows).size == after(log, shuffled).size == after([np.r_[each, each] for each in log]).size == 40
    )


@given(st.integers(0, 999))
def test_a_coarse_log_is_told_from_another_of_the_same_plant(seed):
    first, second = coarse_log(seed), coarse_log(seed + 1)
    assert after(first, second).size == after(first, second, first, second).size == 398


def test_a_simulation_at_rest_or_in_a_cycle_loses_no_row():
    for readings in (np.zeros((61, 1)), np.sin(np.arange(61) % 10)[:, None]):
        log = readings[:-1], 0 * readings[:-1], readings[1:]
        assert after(log).size == after(*([each[i : i + 1] for each in log] for i in range(60))).size == 60


def test_a_dataset_that_is_extended_in_two_ways_stays_as_it_was():
    base = after(slider_log(5))
    one, other = (base.extended(Transitions.of(*slider_log(size, size))) for size in (2, 3))
    assert [list(each.starts) for each in (base, one, other)] == [[0, 5], [0, 5, 7], [0, 5, 8]]


def test_what_an_agent_has_just_played_is_new_and_so_are_rewards_and_pulls():
    agent = GPPSRL(seed=0, horizon=9, reward=slider_reward).setup(Slider())
    log = slider_log(9)
    for _ in range(2):
        episode = agent.start_episode()
        for state in log[0]:
            episode.act(state)
        agent.observe(*log)
    with pytest.warns(UserWarning, match="9 transitions of the log are left out"):
        agent.observe(*log)
    assert (agent.transitions.size, agent.num_timesteps, len(agent.history)) == (18, 18, 2)
    assert after(log).without_repeats(Transitions.of(*log)._replace(rewards=np.ones(9)))[0].size == 9
    pulls = np.zeros((9, 1)), np.random.default_rng(0).uniform(-1, 1, (9, 2)), np.zeros((9, 1)), np.ones(9)
    assert GPPSRL().setup(gym.make("GPBandit-v0")).observe(*pulls).observe(*pulls).transitions.size == 18
