"""The MPC's backward pass and objective, against plain calculations."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gp_control.mpc.compiled import riccati
from gp_control.mpc.objective import Objective, Structure
from gp_control.mpc.problem import ControlProblem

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
