import gpytorch
import gymnasium as gym
import numpy as np
import pytest
import reference
import torch
from hypothesis import given
from hypothesis import strategies as st

from gp_mdp_envs.functions.base import all_pairs, product
from psrl_agent import GPPSRL
from psrl_agent.models.gp import auto, exact, sparse
from psrl_agent.models.gp.base import GP
from psrl_agent.models.gp.botorch_paths import botorch_model
from psrl_agent.models.gp.cholesky import Cholesky
from psrl_agent.models.gp.local import LocalPosterior


def conditioned(count, *, spread=1.0, batch=97, agent=None, **arguments):
    env = gym.make("GPMDP-v0", **arguments)
    data, agent = reference.transitions(env, count, spread=spread), GPPSRL(**agent or {}).setup(env)
    for first in range(0, count, batch):
        agent.observe(*(column[first : first + batch] for column in data))
    return agent.posterior


@given(sizes=st.lists(st.integers(1, 200), min_size=1, max_size=4))
def test_a_factor_grown_in_any_pieces_is_the_cholesky_factor(sizes):
    rng, total = np.random.default_rng(0), sum(sizes)
    root, b = rng.normal(size=(total, total)), rng.normal(size=(total, 3))
    matrix, factor, done = torch.from_numpy(root @ root.T + np.eye(total)), Cholesky(), 0
    for size in sizes:
        factor = factor.extended(matrix[:done, done : done + size], matrix[done : done + size, done : done + size])
        done += size
    np.testing.assert_allclose(factor.dense(), np.linalg.cholesky(matrix), atol=1e-8)
    np.testing.assert_allclose(factor.solve(torch.from_numpy(b)), np.linalg.solve(matrix, b), atol=1e-8)


@pytest.mark.parametrize("noise_std", [0.1, 0.01])
@pytest.mark.parametrize("family", reference.FAMILIES)
def test_mean_and_std_agree_with_dense_formulas_and_botorch(family, noise_std):
    scales = {"lengthscale": (0.7, 1.5, 1.0, 2.0), "signal_std": 1.3}
    posterior = conditioned(300, kernel=family, noise_std=noise_std, **scales)
    x = np.vstack([np.random.default_rng(1).normal(size=(20, 4)), posterior.inputs[:5]])
    mean, covariance, gain = reference.posterior(family, posterior.inputs, posterior.targets, x, noise_std, **scales)
    np.testing.assert_allclose(posterior.mean(x), mean, atol=1e-6, rtol=0)
    np.testing.assert_allclose(posterior.std(x), np.tile(np.sqrt(covariance.diagonal())[:, None], 2), atol=1e-6, rtol=0)
    assert posterior.information_gain == pytest.approx(gain)
    with gpytorch.settings.fast_computations(False, False, False):
        theirs = botorch_model(posterior.gp, posterior.x, posterior.y[:, :1]).posterior(torch.from_numpy(x[:20]))
    np.testing.assert_allclose(posterior.mean(x[:20])[:, :1], theirs.mean, atol=1e-6, rtol=0)
    np.testing.assert_allclose(posterior.std(x[:20])[:, :1], theirs.variance.sqrt(), atol=1e-6, rtol=0)


def test_the_state_mean_is_taken_off_the_targets_and_put_back():
    posterior, x = conditioned(50, mean="state"), np.random.default_rng(1).normal(size=(3, 2, 4)) * 2
    changes = posterior.targets - posterior.inputs[:, :2]
    expected = reference.posterior("rbf", posterior.inputs, changes, x.reshape(6, 4), 0.1)[0].reshape(3, 2, 2)
    np.testing.assert_allclose(posterior.mean(x), x[..., :2] + expected, atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "noise_std", "agent"),
    [
        ("rbf", 0.1, {}),
        ("matern32", 0.01, {}),
        ("matern12", 0.1, {}),
        ("linear", 0.1, {}),
        ("rbf", 0.1, {"posterior": "sparse"}),
        ("matern32", 0.01, {"posterior": "sparse"}),
        ("rbf", 0.1, {"sampler": "botorch"}),
    ],
)
def test_draws_have_the_posteriors_mean_and_variance_near_dense_data_and_far_from_it(family, noise_std, agent):
    posterior = conditioned(
        150, spread=0.15, kernel=family, noise_std=noise_std, action_dim=1, mean="state", agent=agent
    )
    rng = np.random.default_rng(2)
    x = np.vstack([0.1 * rng.normal(size=(12, 3)), 3 * rng.normal(size=(12, 3))])
    z = (np.array([posterior.draw(rng)(x) for _ in range(500)]) - posterior.mean(x)) / posterior.std(x)
    assert np.abs(z.mean(0)).max() < 0.2
    assert (z[:, :12] ** 2).mean() == pytest.approx(1, abs=0.1)
    assert (z[:, 12:] ** 2).mean() == pytest.approx(1, abs=0.1)
    assert abs((z[..., 0] * z[..., 1]).mean()) < 0.1


@pytest.mark.parametrize("kind", ["exact", "sparse", "local"])
@pytest.mark.parametrize("noise_std", [0.1, 0.003])
@pytest.mark.parametrize("family", reference.FAMILIES)
def test_what_planners_see_of_a_draw_is_the_draw(family, noise_std, kind):
    posterior = conditioned(200, kernel=family, noise_std=noise_std, agent={"posterior": kind})
    draw, rng = posterior.draw(np.random.default_rng(0)), np.random.default_rng(1)
    quick = draw.within(np.array([-3.5, -3.5, -1, -1]), np.array([3.5, 3.5, 1, 1]), state_dim=2)
    axes, action_axes = [torch.linspace(-3.5, 3.5, 47)] * 2, [torch.linspace(-1, 1, 5)] * 2
    states, actions = product(axes), product(action_axes)
    rows = np.r_[rng.choice(len(states), 60)]
    wide = torch.tensor([[0.3, -1.0], [5.0, 0.0]])  # the second is outside the box

    def exactly(some):
        return np.moveaxis([[draw(np.r_[s, a]) for a in actions.numpy()] for s in some.numpy()], -1, 0)

    def error(found, expected):
        return np.sqrt(np.mean((np.asarray(found) - expected) ** 2)) / noise_std

    assert error(quick.tabulate_axes(axes, actions)[:, rows[:20]], exactly(states[rows[:20]])) < 0.3
    assert error(quick.over_actions(wide.numpy(), action_axes), exactly(wide)) < 0.06
    x = torch.cat([torch.cat([states[rows], wide]), torch.full((62, 2), 0.37)], 1)
    assert error(quick.evaluate(x), draw(x.numpy())) < 0.06


@pytest.mark.parametrize(("family", "most"), [("matern52", 0.3), ("matern32", 0.15), ("matern12", 0.1)])
def test_a_table_stays_close_to_the_draw_where_data_are_dense(family, most):
    posterior = conditioned(2000, spread=0.4, batch=2000, kernel=family, action_dim=1)
    draw = posterior.draw(np.random.default_rng(0))
    axes, actions = [torch.linspace(-3.5, 3.5, 47)] * 2, torch.linspace(-1, 1, 17)[:, None]
    near = product(axes).norm(dim=1) < 0.6
    table = draw.tabulate_axes(axes, actions)[:, near].flatten(1).T.numpy()
    expected = draw(all_pairs(product(axes)[near], actions).double().numpy())
    assert np.sqrt(np.mean((table - expected) ** 2)) < most * 0.1  # σ is 0.1


@pytest.mark.parametrize(
    ("family", "actions"), [("matern52", 2), ("matern52", 1), ("matern32", 1), ("matern12", 1), ("matern32", 2)]
)
def test_a_dense_lattice_of_real_actions_sees_the_draw(family, actions):
    posterior = conditioned(
        200, kernel=family, action_dim=actions, mean="state", lengthscale=(0.9, 1.5, 1.0, 2.0)[: 2 + actions]
    )
    draw, states = posterior.draw(np.random.default_rng(0)), np.array([[0.3, -1.0], [5.0, 0.0], [0.0, 0.2]])
    quick = draw.within(np.r_[-3, -3, -np.ones(actions)], np.r_[3, 3, np.ones(actions)], state_dim=2)
    axes = [torch.linspace(-1, 1, count) for count in {1: [301], 2: [31, 27]}[actions]]
    expected = np.moveaxis([draw(np.c_[np.tile(s, (len(product(axes)), 1)), product(axes)]) for s in states], -1, 0)
    assert np.sqrt(np.mean((quick.over_actions(states, axes) - expected) ** 2)) < 0.1 * posterior.noise_std


@pytest.mark.parametrize("family", ["rbf", "matern32", "linear"])
def test_the_variance_table_handed_from_posterior_to_posterior_stays_right(family):
    axes, actions = [torch.linspace(-2, 2, 9)] * 2, product([torch.linspace(-1, 1, 3)] * 2)
    earlier = conditioned(60, batch=19, kernel=family)
    earlier.std_function().tabulate_axes(axes, actions)
    later = earlier.conditioned(np.random.default_rng(0).normal(size=(40, 4)), np.zeros((40, 2)))
    for posterior in (later, earlier):
        std = posterior.std_function()
        np.testing.assert_allclose(std.tabulate_axes(axes, actions), std.tabulate(product(axes), actions), atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(("family", "batch"), [("rbf", 19), ("rbf", 1500), ("linear", 19), ("matern52", 300)])
def test_sparse_is_close_to_exact_at_the_data_and_as_unsure_away_from_it(family, batch):
    dense, small = (
        conditioned(1500, spread=0.4, batch=batch, kernel=family, agent={"posterior": kind})
        for kind in ("exact", "sparse")
    )
    x = np.vstack([dense.inputs[::30], np.random.default_rng(0).normal(size=(30, 4)) * 3])
    np.testing.assert_allclose(small.std(x), dense.std(x), rtol=0.1)
    assert np.sqrt(np.mean(((small.mean(x) - dense.mean(x)) / dense.std(x)) ** 2)) < 0.25
    assert small.information_gain == pytest.approx(dense.information_gain, rel=0.05)
    np.testing.assert_array_equal(small.inputs, dense.inputs)
    assert len(small.z) <= (400 if family != "matern52" else sparse.MOST_INDUCING)


def test_a_full_inducing_set_moves_to_where_the_data_went():
    first = conditioned(200)
    posterior = sparse.SparsePosterior(first.gp, 64).conditioned(first.inputs, first.targets)
    far = 10 + 0.1 * np.random.default_rng(0).normal(size=(400, 4))
    for rows in np.split(far, 20):
        posterior = posterior.conditioned(rows, np.ones((20, 2)))
    assert len(posterior.z) <= 64
    np.testing.assert_allclose(posterior.mean(far[:5]), 1, atol=0.05)


@pytest.mark.parametrize(
    ("arguments", "kind"),
    [
        ({"kernel": "rbf"}, sparse.SparsePosterior),
        ({"kernel": "matern52"}, sparse.SparsePosterior),
        ({"kernel": "matern32"}, LocalPosterior),
        ({"kernel": "matern12"}, LocalPosterior),
        ({"kernel": "matern12", "state_dim": 4}, sparse.SparsePosterior),
    ],
)
def test_auto_changes_over_to_what_suits_the_kernel(monkeypatch, arguments, kind):
    monkeypatch.setattr(auto, "CHANGE_OVER", 100)
    assert isinstance(conditioned(100, batch=20, **arguments), exact.ExactPosterior)
    posterior = conditioned(140, batch=20, **arguments)
    assert isinstance(posterior, kind) and len(posterior.targets) == 140


def test_auto_never_changes_to_a_posterior_that_differs(monkeypatch):
    monkeypatch.setattr(auto, "CHANGE_OVER", 100)
    monkeypatch.setattr(exact, "MOST_POINTS", 300)
    monkeypatch.setattr(sparse, "MOST_INDUCING", 16)
    for rows, batch, arguments in ((140, 140, {}), (320, 20, {}), (320, 320, {"kernel": "matern32", "state_dim": 3})):
        posterior = conditioned(rows, batch=batch, **arguments)
        assert not isinstance(posterior, sparse.SparsePosterior) and len(posterior.inputs) == rows
    with pytest.raises(ValueError, match=r"320 transitions needs .* memory"):
        conditioned(320, batch=20, agent={"posterior": "exact"})


@pytest.mark.parametrize("kind", ["exact", "sparse", "local"])
def test_repeated_points_and_huge_linear_states_factorise(kind):
    agent = GPPSRL(posterior=kind).setup(gym.make("GPMDP-v0", kernel="linear"))
    states = np.tile([[1e9, -2e9], [1.0, 0.0], [0.0, 1.0]], (30, 1))
    agent.observe(states, np.zeros((90, 2)), 0.5 * states)
    np.testing.assert_allclose(agent.posterior.mean([1.0, 1.0, 0, 0]), 0.5, atol=0.02)


@pytest.mark.slow
@pytest.mark.parametrize(("prior", "most"), [(None, 20_000), (None, 1000), ("fit", 20_000)])
def test_a_long_log_of_a_rough_function_predicts_better_than_a_shorter_one(monkeypatch, prior, most):
    monkeypatch.setattr(auto, "CHANGE_OVER", 1000)
    monkeypatch.setattr(exact, "MOST_POINTS", most)
    monkeypatch.setattr(sparse, "MOST_INDUCING", 100)
    env = gym.make("GPMDP-v0", kernel="matern32", state_dim=3)
    log = reference.transitions(env, 1800)
    x, true = np.hstack(log[:2])[-600:], env.unwrapped.dynamics(*log[:2])[-600:]

    def error(rows, **settings):
        agent = GPPSRL(prior=prior, **settings).setup(env).observe(*(part[:rows] for part in log))
        return np.std(agent.posterior.mean(x) - true)

    # A fitted kernel varies with its rows by more than they add, so there the rival has the same rows.
    assert error(1200) < (1.02 * error(1200, posterior="exact") if prior else error(700))


@pytest.mark.parametrize(("lengthscale", "kind"), [(1.5, sparse.SparsePosterior), (0.4, LocalPosterior)])
@pytest.mark.parametrize("mdp_seed", range(3))
def test_a_full_sparse_posterior_yields_only_for_a_clear_gain(monkeypatch, mdp_seed, lengthscale, kind):
    monkeypatch.setattr(auto, "_suits_local", lambda gp: False)
    env = gym.make("GPMDP-1D-v0", lengthscale=lengthscale, mdp_seed=mdp_seed)
    *x, y = reference.transitions(env, 1500)
    posterior = auto.SparseUntilFull(GP.of(env.unwrapped.task), 24)
    for rows in np.split(np.arange(1500), 10):
        posterior = posterior.conditioned(np.hstack(x)[rows], y[rows])
    assert isinstance(posterior, kind) and (kind is LocalPosterior or posterior.is_full)
