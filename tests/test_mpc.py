"""The MPC's parts against plain calculations, and the whole on plants whose best play is known."""

import copy

import gymnasium as gym
import loop_plants
import loops
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from systems import Slider, slider_log, slider_reward

from gp_control.mpc.compiled import riccati
from gp_control.mpc.limits import Limits
from gp_control.mpc.objective import Objective, Structure
from gp_control.mpc.problem import ControlProblem
from psrl_agent import GPPSRL, Plant

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@given(st.integers(0, 10**6), st.integers(1, 3), st.integers(1, 3))
def test_the_backward_pass_solves_the_quadratic_problem(seed, ds, da):
    """Against one linear solve for all the actions, and for their slopes in the start."""
    rng, steps, dx, dz = np.random.default_rng(seed), 4, ds + da, ds + 2 * da
    slopes, g, roots = (
        rng.normal(size=(steps, ds, dx)),
        rng.normal(size=(steps + 1, dz)),
        rng.normal(size=(steps + 1, dz, dz)),
    )
    G, unknowns = roots @ roots.mT + np.eye(dz), np.eye(dx + (steps + 1) * da)
    state, slope, curvature = unknowns[:dx], 0, 0
    for t in range(steps + 1):
        action = unknowns[dx + t * da : dx + (t + 1) * da] * (t < steps)
        z = np.r_[state, action]
        slope, curvature = slope + 0.9**t * g[t] @ z, curvature + 0.9**t * z.T @ G[t] @ z
        state = np.r_[slopes[t % steps] @ np.r_[state[:ds], action], action]
    free = slice(dx, -da)
    best = np.linalg.solve(curvature[free, free], np.c_[slope[free], -curvature[free, :dx]])[:da]
    room = np.tile(np.array([-1e9, 1e9])[:, None, None, None], (1, steps, 1, da))
    k, K = riccati(*(np.ascontiguousarray(each[:, None]) for each in (slopes, g, G)), room, np.zeros((1, 2)), 0.9)
    np.testing.assert_allclose(K[0, 0], best[:, 1:], atol=1e-6)
    assert np.abs(k[0, 0] - best[:, 0]).max() < (1e-6 if da == 1 else 0.05 * (1 + np.abs(best[:, 0]).max()))


def test_the_objectives_gradient_points_where_its_score_rises():
    """The gradient is relative to its largest entry, so it is right up to one positive factor."""
    matrix, rng = np.array([[0.9, 0.2, 0.0], [-0.1, 0.8, 0.5]]), np.random.default_rng(0)

    def reward(x):
        return np.exp(-np.square(x[:, 0] - x[:, 1] - 1)) - 0.1 * x[:, 2] ** 2

    def run(actions):
        x = [np.array([0.3, -0.2, actions[0]])]
        for action in [*actions[1:], actions[-1]]:
            x.append(np.append(matrix @ x[-1], action))
        return np.array(x)[:, None]

    box = np.array([-1.0]), np.array([1.0])
    problem = ControlProblem(state_dim=2, action_dim=1, control_box=box, noise_std=np.zeros(2), reward=reward)
    structure = Structure(
        scales=np.ones(2),
        wraps=np.zeros(2, bool),
        angles=[],
        endogenous=np.arange(2),
        observed=np.arange(2),
        exogenous=[],
        read=np.arange(3),
        reward_range=(0, 1),
        move_costs=np.full(1, 0.3),
        rises_when_settled=np.zeros(1, bool),
        rate_limits=np.full(1, np.inf),
    )
    objective, previous = Objective(problem, structure, 0.9, 0.0, 0.0), np.array([0.4])
    actions, change = rng.uniform(-1, 1, (2, 6))
    ratios = []
    for direction in np.eye(6) + 0.1 * change:
        x, moved = run(actions), run(actions + 1e-6 * direction)
        g = objective.expansion(x, previous, np.tile(matrix, (6, 1, 1, 1)))[0][:, 0]
        dx = (moved - x)[:, 0]
        dz = np.c_[dx[:, :2], np.r_[0, dx[:-1, 2]], dx[:, 2]]
        ratios.append(
            (objective.scores(moved, previous) - objective.scores(x, previous))[0]
            / (0.9 ** np.arange(7) @ (g * dz).sum(1))
        )
    np.testing.assert_allclose(ratios, np.abs(ratios[0]), rtol=0.01)


def test_plans_that_pass_as_safe_cross_no_more_often_than_the_risk_allows():
    """Each plan's one step is normal, with its own distance to the limit, which twelve draws must judge."""
    rng = np.random.default_rng(0)
    distances = rng.uniform(0, 10, 20_000)
    nominal, limits = (
        -distances[None, :, None],
        Limits(function=None, columns=None, reads_action=None, seen=None, risk=0.01, steps=12),
    )
    passed = limits.risks(nominal, nominal[:, None] + rng.normal(size=(1, 12, 20_000, 1))).infeasibilities == 0
    assert stats.norm.sf(distances[passed]).mean() < 0.01 and passed[distances > 9].mean() > 0.95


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


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        *[
            ({"planner": {"name": "mpc", key: value}}, key)
            for key, value in [("discount", 1.5), ("lookahead", 1), ("rest", -1)]
        ],
        ({"planner": {"population": 20}, "plant": Plant(limits={0: (0, 1)})}, "limits"),
        ({"planner": "grid", "plant": Plant(move_cost=1)}, "move_cost"),
        *[({key: value}, key) for key in ("draws", "update_every") for value in (0, 1.5, True)],
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        GPPSRL(**settings)


def test_one_draw_lasts_an_episode_unless_it_is_told_to_follow_the_data():
    class Spy:
        def plan(self, mdp, rng):
            values.append(mdp.dynamics([[3.5, 0.9], [1.0, 0.0]])[:, 0])
            return self

        def act(self, step, states):
            return np.zeros((1, 1))

    for settings, plans in (({}, 1), ({"update_every": 2}, 3)):
        values, env = [], gym.make("GPMDP-1D-v0", horizon=6, lengthscale=0.3)
        episode = GPPSRL(seed=0, planner=Spy(), **settings).setup(env).start_episode()
        for _ in range(6):
            episode.act([1.0])  # as if it stayed there
        assert len(values) == plans
    assert np.ptp(np.array(values)[:, 0]) < 1e-6 and abs(values[-1][1] - 1) < 0.15 < abs(values[0][1] - 1)


def test_predict_with_its_state_is_the_episode_and_never_changes_it():
    agent = GPPSRL(seed=0, horizon=8, reward=slider_reward, plant=Plant()).setup(Slider()).observe(*slider_log(60))
    position, state = np.zeros(1), None
    for _ in range(25):
        action, after = agent.predict(position, state, deterministic=True)
        assert agent.predict(position, copy.copy(state), deterministic=True)[0] == action
        position, state = position + 0.25 * action - 0.1, after
    assert position == pytest.approx(0.8, abs=0.01)
