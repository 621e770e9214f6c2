"""The search's backward pass and objective, against plain calculations."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize

from gp_control.mpc.compiled import riccati
from gp_control.mpc.objective import Objective, Structure
from gp_control.mpc.problem import ControlProblem

STEPS, DISCOUNT = 4, 0.9


def condensed(jacobians, g, G):
    """The gradient and negated Hessian of the whole return in (state, previous action, all actions)."""
    steps, ds, dx = jacobians.shape
    da = dx - ds
    unknowns = np.eye(dx + steps * da)
    state, gradient, hessian = unknowns[:dx], 0, 0
    for t in range(steps + 1):
        action = unknowns[dx + t * da : dx + (t + 1) * da] if t < steps else 0 * unknowns[:da]
        z = np.r_[state, action]
        gradient, hessian = gradient + DISCOUNT**t * g[t] @ z, hessian + DISCOUNT**t * z.T @ G[t] @ z
        state = np.r_[jacobians[t % steps] @ np.r_[state[:ds], action], action]
    return gradient, hessian


def first_step_and_gain(jacobians, g, G, bounds):
    """`bounds` are [2, steps, actions]."""
    of_one_plan = (np.ascontiguousarray(each[:, None]) for each in (jacobians, g, G))
    k, K = riccati(*of_one_plan, np.ascontiguousarray(bounds[:, :, None]), np.zeros((1, 2)), DISCOUNT)
    return k[0, 0], K[0, 0]


def unbounded(actions):
    return np.tile(np.array([-1e9, 1e9])[:, None, None], (1, STEPS, actions))


@given(st.integers(0, 10**6), st.integers(1, 3), st.integers(1, 3))
def test_the_backward_pass_solves_the_quadratic_problem(seed, ds, da):
    """Against one linear solve for all the actions, and for their derivatives in the start."""
    rng, dx, dz = np.random.default_rng(seed), ds + da, ds + 2 * da
    jacobians, g = rng.normal(size=(STEPS, ds, dx)), rng.normal(size=(STEPS + 1, dz))
    roots = rng.normal(size=(STEPS + 1, dz, dz))
    G = roots @ roots.mT + np.eye(dz)
    gradient, hessian = condensed(jacobians, g, G)
    best = np.linalg.solve(hessian[dx:, dx:], np.c_[gradient[dx:], -hessian[dx:, :dx]])[:da]
    k, K = first_step_and_gain(jacobians, g, G, unbounded(da))
    np.testing.assert_allclose(K, best[:, 1:], atol=1e-6)
    assert np.abs(k - best[:, 0]).max() < (1e-6 if da == 1 else 0.05 * (1 + np.abs(best[:, 0]).max()))


@given(st.integers(0, 10**6), st.integers(1, 3), st.integers(1, 3))
def test_the_backward_pass_solves_the_quadratic_problem_with_active_bounds(seed, ds, da):
    """Against bounded least squares on all the actions at once.

    The pass is exact where the later active sets do not depend on the state, so one later action has no room at all.
    """
    rng, dx, dz = np.random.default_rng(seed), ds + da, ds + 2 * da
    jacobians, g = 0.5 * rng.normal(size=(STEPS, ds, dx)), rng.normal(size=(STEPS + 1, dz))
    roots = rng.normal(size=(STEPS + 1, dz, dz))
    G = roots @ roots.mT / dz + np.eye(dz)  # well conditioned, so that coordinate ascent converges
    gradient, hessian = condensed(jacobians, g, G)
    root, bounds = np.linalg.cholesky(hessian[dx:, dx:]), unbounded(da)

    def best(start):
        targets = np.linalg.solve(root, gradient[dx:] - hessian[dx:, :dx] @ start)
        return optimize.lsq_linear(root.T, targets, tuple(bounds.reshape(2, -1)), method="bvls", tol=1e-14).x[:da]

    bounds[:, 2, -1] = 0.4, 0.4 + 1e-12
    bounds[:, 0, 0] = np.array([-0.5, 0.5]) * abs(best(np.zeros(dx))[0])
    k, K = first_step_and_gain(jacobians, g, G, bounds)
    assert k[0] in bounds[:, 0, 0] and not K[0].any()
    np.testing.assert_allclose(k, best(np.zeros(dx)), atol=1e-6)
    np.testing.assert_allclose(K.T, [(best(step) - best(-step)) / 2e-6 for step in 1e-6 * np.eye(dx)], atol=1e-6)


MATRIX, SCALES = np.array([[0.9, 0.2, 0.0], [-0.1, 0.8, 0.5]]), np.array([0.7, 1.5, 1.0])
MOVE_COST, PREVIOUS = 0.3, np.array([0.4])


def reward(x):
    return np.exp(-np.square(x[:, 0] - x[:, 1] - 1)) - 0.1 * x[:, 2] ** 2


def path_of(actions):
    x = [np.array([0.3, -0.2, actions[0]])]
    for action in [*actions[1:], actions[-1]]:
        x.append(np.append(MATRIX @ x[-1], action))
    return np.array(x)


def objective_with(velocity_cost):
    box = np.array([-1.0]), np.array([1.0])
    problem = ControlProblem(state_dim=2, action_dim=1, control_box=box, noise_std=np.zeros(2), reward=reward)
    structure = Structure(
        scales=SCALES[:2],
        wraps=np.zeros(2, bool),
        angles=[],
        endogenous=np.arange(2),
        observed=np.arange(2),
        exogenous=[],
        read=np.arange(3),
        reward_range=(-0.2, 1),
        move_costs=np.full(1, MOVE_COST),
        rises_when_settled=np.zeros(1, bool),
        rate_limits=np.full(1, np.inf),
        is_integer=np.zeros(1, bool),
        holds=np.ones(1),
    )
    return Objective(problem, structure, DISCOUNT, velocity_cost, angular_rate_cost=0.0)


def score(x, velocity_cost, stakes):
    speeds = np.square(np.diff(x[:, :2], axis=0) / SCALES[:2]).mean(1)
    forfeits = np.r_[0, stakes * (1 - 1 / (1 + velocity_cost * speeds))]
    moves = np.diff(np.r_[PREVIOUS, x[:, 2]])
    return DISCOUNT ** np.arange(len(x)) @ (reward(x) - forfeits - MOVE_COST * moves**2)


@pytest.mark.parametrize("velocity_cost", [0.0, 5.0, 100.0])
def test_the_objective_and_its_gradient_are_those_of_the_formula(velocity_cost):
    """The gradient is right up to one positive factor. It holds fixed the rewards that speed can forfeit."""
    objective, actions = objective_with(velocity_cost), np.random.default_rng(0).uniform(-1, 1, 6)
    x = path_of(actions)
    stakes = (np.arange(1, 7) / 6) ** 2 * (reward(x)[1:] + 0.2)
    assert objective.scores(x[:, None], PREVIOUS) == pytest.approx(score(x, velocity_cost, stakes))

    jacobians = np.tile(MATRIX * SCALES / SCALES[:2, None], (6, 1, 1, 1))
    g = objective.expansion(x[:, None], PREVIOUS, jacobians)[0][:, 0]
    ratios = []
    for direction in np.eye(6):
        moved = path_of(actions + 1e-6 * direction)
        dx = (moved - x) / SCALES
        dz = np.c_[dx[:, :2], np.r_[0, dx[:-1, 2]], dx[:, 2]]
        rise = score(moved, velocity_cost, stakes) - score(x, velocity_cost, stakes)
        ratios.append(rise / (DISCOUNT ** np.arange(7) @ (g * dz).sum(1)))
    np.testing.assert_allclose(ratios, abs(ratios[0]), rtol=0.01)
