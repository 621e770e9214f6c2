"""The MPC in closed loop, on plants whose best play is known."""

import gymnasium as gym
import loop_plants
import loops
import numpy as np
import pytest
from systems import TANK_SPACES, Slider, level_reward, run_fed_tank, run_tank, slider_log, slider_reward, steady
from training import fed_tank_agent, serving

from psrl_agent import GPPSRL, Plant

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["heater", "cart, 20 Hz", "four tanks", "dead time", "light damping"])
def test_an_ordinary_loop_is_controlled_as_well_as_by_linear_mpc(name):
    row = loops.run(name, loop_plants.LOOPS[name]().gains, 0)
    assert row["ours"] < 1.08 * min(row["linear MPC"], row["PID"]) and not row["trials that crossed"]


def slid(steps=10, **settings):
    agent = GPPSRL(seed=0, horizon=8, reward=slider_reward, **settings).setup(Slider()).observe(*slider_log(60))
    episode, positions, pushes = agent.start_episode(True), [0.0], []
    for _ in range(steps):
        pushes.append(episode.act(positions[-1:])[0])
        positions.append(positions[-1] + 0.25 * pushes[-1])
    return np.array(positions), np.array(pushes)


def test_the_lookahead_and_the_discount_go_with_every_field_of_a_plant():
    plant = Plant(history=1, limits={0: (None, 0.6)}, rate_limit=0.5, move_cost=0.0, physics=lambda s, a: s + 0.2 * a)
    positions, pushes = slid(plant=plant, planner={"name": "mpc", "lookahead": 40, "discount": 1.0})
    assert 0.5 < positions[-1] <= positions.max() < 0.6 and np.abs(np.diff(pushes)).max() < 0.5001


def test_a_cost_on_moves_is_in_the_rewards_units():
    """With no terminal value, the plan is the solution of a small convex problem."""
    planner = {"name": "mpc", "lookahead": 8, "discount": 1.0, "rest": 0}
    agent = GPPSRL(
        seed=0, horizon=8, reward=lambda s, a: -((s[:, 0] - 0.8) ** 2), plant=Plant(move_cost=5), planner=planner
    )
    push = agent.setup(Slider()).observe(*slider_log(200)).start_episode(True).act([0.0], applied=[0.0])
    matrix = np.r_[0.25 * np.tri(8), np.sqrt(5) * (np.eye(8) - np.eye(8, k=-1))]
    assert push == pytest.approx(np.linalg.lstsq(matrix, np.r_[np.full(8, 0.8), np.zeros(8)])[0][0], abs=0.01)


def test_a_settled_plant_answers_a_new_set_point_at_once():
    assert run_fed_tank(serving(fed_tank_agent()), np.r_[steady(20), steady(2, 1.5)])[1][20] == 1


@pytest.mark.slow
def test_a_settled_plant_is_left_alone_and_an_explicit_cost_stays_as_it_is():
    (calm, quiet), (lively, busy) = (
        run_fed_tank(serving(fed_tank_agent(move_cost=cost)), steady(80)) for cost in (None, 0)
    )
    assert np.abs(np.diff(quiet[30:])).mean() < 0.3 * np.abs(np.diff(busy[30:])).mean()
    assert level_reward(calm, None).mean() > 1.05 * level_reward(lively, None).mean()


@pytest.mark.parametrize("plant", [None, Plant()])
def test_an_offset_changes_nothing(plant):
    def levels_about(offset):
        rng, space = np.random.default_rng(0), gym.spaces.Box(offset - 3, offset + 3, (1,), float)
        levels, flows = run_tank(lambda *_: rng.uniform(-1, 1), 60)
        agent = GPPSRL(seed=0, horizon=8, reward=lambda s, a: -abs(s[:, 0] - offset - 0.5), plant=plant)
        agent.setup(**TANK_SPACES | {"observation_space": space})
        episode = agent.observe(offset + levels[:-1, None], flows[:, None], offset + levels[1:, None]).start_episode(
            True
        )
        return run_tank(lambda step, seen: episode.act(seen + offset), 7)[0]

    np.testing.assert_allclose(levels_about(3e8), levels_about(0.0), atol=0.02)
