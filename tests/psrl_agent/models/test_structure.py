"""The model that finds each output's inputs: its evidence, its search and its draws."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special, stats

from gp_mdp_envs import Prior, Task
from psrl_agent.models.choice import GPModel
from psrl_agent.models.draws.combined import shrunk
from psrl_agent.models.structure.evidence import Evidence, Form, Inputs

FORMS = st.builds(Form, st.sampled_from([(0,), (0, 2), (0, 1, 2)]), st.booleans(), st.sampled_from(["rbf", "matern32"]))


def rows(count, inputs, seed=0):
    rng = np.random.default_rng(seed)
    return rng, rng.uniform(-2, 2, (count, inputs))


def evidence_of(count, seed):
    rng, x = rows(count, 3, seed)
    y = np.sin(2 * x[:, 0]) + x[:, 2] + 0.1 * rng.normal(size=count)
    return x, y, Evidence(Inputs.of(x), y, x[:, 0])


def log_density(x, y, evidence, form, logs):
    """By SciPy's Gaussian, with the constant of the mean in the covariance."""
    scaled, modes = x[:, form.inputs] / np.exp(logs[:-2]), evidence.modes(form)
    r = np.linalg.norm(scaled[:, None] - scaled, axis=2)
    shape = np.exp(-0.5 * r**2) if form.family == "rbf" else (1 + np.sqrt(3) * r) * np.exp(-np.sqrt(3) * r)
    covariance = np.exp(2 * logs[-2]) * shape + np.exp(2 * logs[-1]) * np.eye(len(x))
    mean, constant = (x[:, 0], 0) if form.adds_to_state else (np.full(len(y), y.mean()), y.var())
    of_data = stats.multivariate_normal.logpdf(y, mean, covariance + constant) + 0.5 * len(y) * np.log(2 * np.pi)
    gaps = logs - modes
    gaps[:-2] *= np.where(gaps[:-2] > 0, 2, 1)
    return of_data - 0.5 * gaps @ gaps - len(form.inputs) * np.log(0.75) + evidence.inputs.log_prior(form)


@given(FORMS, st.integers(0, 100))
def test_the_density_is_a_gaussians(form, seed):
    x, y, evidence = evidence_of(25, seed)
    logs = evidence.modes(form) + 0.5 * np.random.default_rng(seed).normal(size=len(form.inputs) + 2)
    assert evidence.quick_score(form, logs) == pytest.approx(log_density(x, y, evidence, form, logs), rel=1e-5)


@pytest.mark.parametrize("form", [Form((0, 2), False), Form((0, 2), True, "matern32")])
def test_the_mode_is_scipys_and_the_score_is_the_integral(form):
    x, y, evidence = evidence_of(50, 0)
    found = evidence.fitted(form, evidence.modes(form))
    best = optimize.minimize(lambda logs: -log_density(x, y, evidence, form, logs), evidence.modes(form))
    assert evidence.quick_score(form, found.logs) > -best.fun - 0.15
    proposal = stats.multivariate_t(best.x, 0.05 * np.eye(4), df=4, seed=0)
    samples = proposal.rvs(3000)
    weights = np.array([evidence.quick_score(form, each) for each in samples]) - proposal.logpdf(samples)
    integral = special.logsumexp(weights) - np.log(len(samples)) - 0.5 * len(best.x) * np.log(2 * np.pi)
    assert found.score == pytest.approx(integral, abs=1)


def fitted(x, y):
    states, actions = y.shape[1], np.ones(x.shape[1] - y.shape[1])
    return (
        GPModel().fitted(Task(state_dim=states, horizon=5, action_low=-actions, action_high=actions)).conditioned(x, y)
    )


def sparse_rows(count, seed=0):
    rng, x = rows(count, 7, seed)
    y = np.c_[np.sin(x[:, 1] * x[:, 5]), x[:, 1] + np.cos(2 * x[:, 6]), np.tanh(x[:, 0] - x[:, 3])]
    return x, y + 0.05 * rng.normal(size=y.shape)


@pytest.mark.parametrize("scale", [1.0, 1e-4, 1e5])
def test_the_inputs_and_the_noise_are_found_in_any_units(scale):
    x, y = sparse_rows(120)
    posterior = fitted(scale * x, scale * y)
    found = [np.flatnonzero(each > 0.5).tolist() for each in posterior.mixture.dependence]
    assert found == [[1, 5], [1, 6], [0, 3]]
    np.testing.assert_allclose(posterior.noise_std / scale, 0.05, rtol=0.35)
    new, reached = sparse_rows(300, seed=1)
    errors = np.abs(posterior.mean(scale * new) - scale * reached) / posterior.predictive_std(scale * new)
    assert 0.88 < (errors < 2).mean() < 0.99


def test_detail_that_is_finer_than_usual_is_not_taken_for_noise():
    rng, x = rows(100, 2)
    f = Prior(lengthscale=(1.0, 0.2), signal_std=0.5, mean="state").draw(rng, input_dim=2, output_dim=1)
    assert fitted(x, f(x) + 0.05 * rng.normal(size=(100, 1))).noise_std < 0.1


def test_draws_carry_the_doubt_about_the_inputs():
    posterior, rng = fitted(*sparse_rows(8, seed=3)), np.random.default_rng(0)
    draws, x = [posterior.draw(rng) for _ in range(400)], rows(5, 7, seed=2)[1]
    chances = posterior.mixture.dependence
    assert ((chances > 0.1) & (chances < 0.9)).sum() >= 3
    np.testing.assert_allclose(np.mean([each.dependence for each in draws], 0), chances, atol=0.08)
    spread = np.sqrt(np.mean([np.square(each(x) - posterior.mean(x)) for each in draws], 0))
    np.testing.assert_allclose(spread, posterior.std(x), rtol=0.2)
    for draw in draws[:10]:
        narrower = shrunk(draw, posterior.mean_function(), 0.3)
        np.testing.assert_allclose(narrower(x), posterior.mean(x) + 0.3 * (draw(x) - posterior.mean(x)), atol=1e-9)


def test_asking_a_posterior_changes_no_later_one():
    x, y = sparse_rows(66)
    quiet = asked = fitted(x[:60], y[:60])
    for some in (np.s_[60:63], np.s_[63:]):
        asked.mean(x)
        quiet, asked = quiet.conditioned(x[some], y[some]), asked.conditioned(x[some], y[some])
    first, second = (each.draw(np.random.default_rng(0))(x) for each in (quiet, asked))
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize("height", [0.0, 0.01])
@pytest.mark.parametrize("bound", [1.0, 40.0])
def test_a_rewards_spread_far_from_the_data_comes_from_its_bound(height, bound):
    x = rows(60, 2)[1]
    paid = height * np.exp(-2 * x[:, :1] ** 2)
    task = Task(state_dim=1, horizon=5, action_low=[-2], action_high=[2], reward_bound=bound)
    posterior = GPModel().of_reward(task).conditioned(x, paid)
    assert posterior.std([20.0, 0.0]) == pytest.approx(bound / 2, rel=0.01)
    assert posterior.std(x).max() < 0.01 * bound and np.abs(posterior.mean(x) - paid).max() < 0.01 * bound
