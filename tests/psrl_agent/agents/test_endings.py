"""Terminal states, and the clocks that look like them."""

import numpy as np
import pytest
from systems import Cliff, Ledge, Slider, slider_log, slider_reward

from gp_control.data.dataset import Transitions
from psrl_agent import GPPSRL
from psrl_agent.agents.endings import ended_by_state

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.mark.slow
@pytest.mark.parametrize(("prize", "at_least"), [(0, 19), (100, 115)])
def test_termination_and_what_it_pays_are_learned(prize, at_least):
    """The best play waits by the edge, and jumps at the end if that pays."""
    returns = []
    for seed in range(4):  # how many falls it takes to find the edge is a matter of luck, and of rounding
        states, actions = np.random.default_rng(seed).uniform(-1, 1, (2, 300, 1))
        reached = states + 0.3 * actions
        ended = reached[:, 0] > 1
        agent = GPPSRL(seed=seed, horizon=15).setup(Cliff(prize))
        agent.observe(states, actions, reached, 1 + 0.3 * states[:, 0] + prize * ended, terminated=ended)
        returns += [record["return"] for record in agent.learn(Cliff(prize), episodes=12).history]
    assert np.mean(np.array(returns) > at_least) >= 2 / 3


def test_a_given_terminal_is_avoided_without_ever_having_been_seen():
    states, actions = np.random.default_rng(0).uniform(-1, 0.7, (2, 50, 1))
    agent = GPPSRL(seed=0, horizon=15, reward=lambda s, a: 1 + 0.3 * s[:, 0], terminal=lambda s: s[:, 0] > 0.95)
    agent.setup(Cliff(0)).observe(states, actions, states + 0.3 * actions).learn(Cliff(0), episodes=1)
    assert agent.history[0]["steps"] >= 14 and 0.85 < agent.posterior.targets[-5, 0] < 1


@pytest.mark.slow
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


def trajectories(*episodes):
    """Each is its positions, and whether it terminated."""
    rows = [
        ([path[i]], [0.0], [path[i + 1]], -path[i], ended and i == len(path) - 2, i > 0)
        for path, ended in episodes
        for i in range(len(path) - 1)
    ]
    return Transitions(*map(np.array, zip(*rows, strict=True)))


@pytest.mark.parametrize(
    ("episodes", "horizon", "real"),
    [
        ([([0, 1, 2, 3], True)], 50, [3]),
        ([([0, 1, 2, 3], True)], 4, []),
        ([([0, 5, 1, 3], True)], 50, []),
        ([([0, 1, 2, 3], True), ([0, 2, 4, 6], True), ([0, 9], True)], 50, [9]),
        ([([0, 1, 2, 8], True), ([0, 2, 4, 5], True), ([0, 9], True)], 3, [8, 5, 9]),
        ([([0, 9, 1, 5], True), ([0, 9, 1, 5.1], True), ([0, 4.9], True)], 3, [5, 5.1, 4.9]),
        ([([0, 1, 2, 3], True), ([0, 1, 2, 3], True), ([0, 1, 1, 1, 1], False)], 50, [3, 3]),
    ],
)
def test_a_clock_is_told_from_a_terminal_state(episodes, horizon, real):
    data = trajectories(*episodes)
    assert data.next_states[ended_by_state(data, horizon), 0].tolist() == real
    if len(episodes) == 1:
        assert ended_by_state(data._replace(rewards=np.ones(data.size)), horizon).any()


@pytest.mark.parametrize("horizon", [12, 30])
def test_an_environments_own_clock_does_not_spoil_control(horizon):
    class Clocked(Slider):
        def step(self, action):
            position, reward, _, _, info = super().step(action)
            return position, reward, self.steps == 11, False, info

    history = GPPSRL(seed=0, horizon=horizon, reward=slider_reward).learn(Clocked(), episodes=4).history
    assert min(record["return"] for record in history[2:]) > -2.4  # full speed and then holding pays about -1.7
