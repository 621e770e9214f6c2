"""Finding the blocks of a reward and of dynamics, and planning on each."""

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gp_mdp_envs import MDP, solve
from gp_mdp_envs.functions.base import Affine
from gp_mdp_envs.functions.factors import Factor, Factored
from gp_mdp_envs.mdp import rollout
from gp_mdp_envs.mdp.rewards import Reward
from gp_mdp_envs.planners.grid.policy import bonus_table
from psrl_agent import GPBonus, GridPlanner
from psrl_agent.planning.blocks import Block, BlockPolicy, affordable_blocks, block_mdps, blocks_of
from psrl_agent.planning.interactions import terms_of

BOX, WIDE = (np.outer([-1, 1], [radius] * 4 + [1, 1]) for radius in (3.0, 30.0))


@pytest.mark.parametrize(
    ("reward", "terms"),
    [
        (lambda s, a: 1e6 + np.sin(s[:, 0] * s[:, 2]) - a[:, 1] ** 2, [(0, 2), (5,)]),
        (lambda s, a: s[:, 0] * s[:, 1] + s[:, 1] * a[:, 0] + 1e-4 * s[:, 3], [(0, 1, 4), (3,)]),
        (lambda s, a: s[:, 0] + (np.hypot(s[:, 1] - 1, s[:, 3]) < 0.2), [(0,), (1, 3)]),
        (lambda s, a: s[:, 0] + (s[:, 2] > 20) - a[:, 0] ** 2, [(0,), (2,), (4,)]),
        (lambda s, a: -(a[:, 0] ** 2) + 1.0 * (np.abs(s - 1).max(1) < 1e-3), [(0, 1, 2, 3, 4, 5)]),
    ],
)
def test_a_rewards_terms(reward, terms):
    assert terms_of(Reward(reward, state_dim=4, action_dim=2), BOX, WIDE) == terms


@given(st.sets(st.tuples(st.integers(0, 4), st.integers(0, 6)), max_size=9), st.sets(st.integers(0, 4), min_size=1))
def test_blocks_are_closed_and_hold_just_what_reaches_the_reward(links, read):
    dependence = np.zeros((5, 7), dtype=bool)
    for link in links:
        dependence[link] = True
    steps = np.eye(7) + np.r_[dependence, np.zeros((2, 7))]
    reaches = np.linalg.matrix_power(steps, 7)[sorted(read)].any(0)
    blocks = blocks_of(dependence, [(each,) for each in read])
    assert sorted(i for block in blocks for i in block.states + block.actions) == np.flatnonzero(reaches).tolist()
    for block in blocks:
        assert not np.delete(dependence[[*block.states]], block.states + block.actions, 1).any()


def test_a_doubtful_link_joins_blocks_only_while_they_stay_quick():
    firm = np.array([[1, 0, 0, 1, 0], [0, 1, 0, 0, 1], [0, 0, 1, 0, 0]], dtype=bool)
    chances, terms = firm + np.array([[0, 0.4, 0.6, 0, 0], [0] * 5, [0] * 5]), [(0,), (1,)]
    assert affordable_blocks(chances > 0, firm, chances, terms) == [Block((0, 2), (3,)), Block((1,), (4,))]
    assert affordable_blocks(chances > 0, chances > 0, chances, terms) == [Block((0, 1, 2), (3, 4))]


@pytest.mark.parametrize("steered", [(2, 3), (2,)])
def test_the_blocks_plans_have_the_whole_ones_value(steered):
    """With one action left out, its block drifts as under the action 0."""
    truth = gym.make("GPMDP-Factored-v0", blocks=2, block_states=1, horizon=6, mdp_seed=1).unwrapped.mdp
    factors = [Factor(part, (i, 2 + i), (i,)) for i, part in enumerate(truth.dynamics.parts)]
    mdp, rng = MDP(truth.task, Factored(factors, Affine(np.zeros((4, 2))))), np.random.default_rng(0)
    blocks, reference = [Block((0,), steered[:1]), Block((1,), steered[1:])], np.array([0.5, 0.7, 0, 0])
    plans = [GridPlanner().plan(each) for each in block_mdps(mdp, blocks, reference)]
    policy, starts = BlockPolicy(mdp, blocks, plans, reference, 0), rollout.start_states(mdp, 500, rng)
    if len(steered) == 2:
        assert policy.expected_returns(0, starts).mean() == pytest.approx(solve(truth).value, abs=0.03)
    else:
        assert np.ptp([policy.act(step, starts[:1])[0, 1] for step in range(6)]) > 0.3
        mdp = MDP(mdp.task, lambda s, a: truth.dynamics(np.c_[s, a * [1, 0]]))
    played = rollout.returns(mdp, policy, starts, rng)
    assert policy.expected_returns(0, starts).mean() == pytest.approx(played.mean(), abs=0.06)


@pytest.mark.parametrize(("env_id", "arguments"), [("GPMDP-Factored-v0", {"blocks": 2}), ("GPMDP-Deep-v0", {})])
def test_a_bonus_on_the_spread_is_on_a_grid_what_it_is_point_by_point(env_id, arguments):
    agent = GPBonus(seed=0).learn(gym.make(env_id, tell=["reward"], **arguments), episodes=4)
    policy = agent.start_episode().policy
    for each in getattr(policy, "policies", [policy]):
        table, points = bonus_table(each.mdp.reward, each.layout).ravel(), each.layout.inputs[0]
        exact = each.mdp.reward.bonus(points)
        assert 0 < (table - exact).abs().mean() < 0.02 * exact.mean()
