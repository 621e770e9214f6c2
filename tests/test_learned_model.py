"""The parts of the learned model, each against a plain calculation."""

import itertools
import math
import warnings

import gymnasium as gym
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal

from gp_control.data.rows import segment_positions
from gp_control.model.fit import Fit
from gp_control.model.kernel import Kernel
from gp_control.model.regression import Regression
from gp_control.model.regressors import Lags, Regressors
from psrl_agent import GPPSRL, Plant

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def covariance(kernel, output, a, b):
    lengthscales, gains, slopes, signals, _ = (torch.as_tensor(each) for each in kernel)
    a, b = torch.as_tensor(a), torch.as_tensor(b)
    bump, products = (-0.5 * ((a[:, None] - b) / lengthscales).square().sum(-1)).exp(), a[:, None] * b
    return signals[output] ** 2 * bump * (1 + products @ gains**2) + products @ slopes[output] ** 2 + 1


def any_kernel(rng, inputs, outputs):
    return Kernel(*(rng.uniform(0.3, 2, shape) for shape in [inputs, inputs, (outputs, inputs), outputs, outputs]))


def agent_after(states, actions, reached, **plant):
    """One that has seen this log of a plant with no bounds."""
    spaces = {"observation_space": gym.spaces.Box(-np.inf, np.inf, states.shape[1:], float)}
    spaces["action_space"] = gym.spaces.Box(-3, 3, actions.shape[1:], float)
    return GPPSRL(seed=0, horizon=20, plant=Plant(**plant)).setup(**spaces).observe(states, actions, reached)


def posterior_of(x, changes):
    """The first columns of x are the state."""
    states, actions = np.split(x, [changes.shape[1]], axis=1)
    return agent_after(states, actions, states + changes).posterior


@given(st.integers(0, 10**6), st.integers(1, 4), st.integers(1, 3), st.integers(1, 12))
def test_the_regression_is_the_dense_posterior_however_the_rows_arrive(seed, inputs, outputs, first):
    rng = np.random.default_rng(seed)
    kernel, (u, at), y = (
        any_kernel(rng, inputs, outputs),
        rng.normal(size=(2, 12, inputs)),
        rng.normal(size=(12, outputs)),
    )
    kernel = kernel._replace(noises=0.1 * kernel.noises)
    regression = Regression.of(kernel, u[:first], y[:first], is_robust=False)
    for row in zip(u[first:], y[first:], strict=True):
        regression = regression.updated(*row, surprise=math.inf)
    means, variances, gains = regression.basis.features(at) @ regression.means.T, regression.variances(at), []
    for o in range(outputs):
        cross, among = (covariance(kernel, o, u, each).numpy() for each in (at, u))
        weights = np.linalg.solve(among + kernel.noises[o] ** 2 * np.eye(12), cross)
        std = np.sqrt(covariance(kernel, o, at, at).numpy().diagonal() - (weights * cross).sum(0))
        gains.append(np.linalg.slogdet(np.eye(12) + among / kernel.noises[o] ** 2)[1] / 2)
        # The targets are noise that is far larger than the kernel expects, which magnifies what the points miss.
        assert np.median(np.abs(means[:, o] - weights.T @ y[:, o]) / std) < 1
        np.testing.assert_allclose(np.sqrt(variances[:, o]), std, rtol=0.3)
    assert regression.information_gain == pytest.approx(np.mean(gains), rel=0.05)


@given(st.integers(0, 10**6), st.integers(1, 4), st.integers(1, 3), st.booleans())
def test_the_evidence_and_its_gradient_are_a_multivariate_normals(seed, inputs, outputs, is_mirrored):
    rng = np.random.default_rng(seed)
    kernel, x, y = any_kernel(rng, inputs, outputs), rng.normal(size=(9, inputs)), rng.normal(size=(9, outputs))
    mirror, logs = rng.choice([-1.0, 1.0], inputs), [torch.tensor(np.log(each), requires_grad=True) for each in kernel]
    fields = [each.exp() for each in logs]
    matrices = [
        covariance(fields, o, x, x)
        - is_mirrored * covariance(fields, o, x, mirror * x)
        + fields[4][o] ** 2 * torch.eye(9).double()
        for o in range(outputs)
    ]
    targets = torch.tensor(y.T)
    expected = torch.distributions.MultivariateNormal(0 * targets, torch.stack(matrices)).log_prob(targets)
    values, slopes = kernel.log_evidence(x, y, mirror if is_mirrored else None)
    np.testing.assert_allclose(values - 4.5 * np.log(2 * np.pi), expected.detach())
    for ours, theirs in zip(slopes, torch.autograd.grad(expected.sum(), logs), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-8)


@given(st.integers(0, 10**6), st.integers(0, 2), st.integers(0, 3))
def test_the_compiled_loop_is_the_formula(seed, observations, actions):
    """With an angle, a plain coordinate and a set-point."""
    rng, lags = np.random.default_rng(seed), Lags(3, 1, observations, actions)
    regressors, x = Regressors(lags, angles=(0,), setpoints=(2,)), 3 * rng.normal(size=(15, lags.state_dim + 1))
    seen = x[:, : lags.observed].reshape(15, -1, 3)
    changes = seen[:, :-1, :2] - seen[:, 1:, :2]
    changes[..., 0] = np.angle(np.exp(1j * changes[..., 0]))
    inputs = np.c_[np.sin(x[:, 0]), x[:, 1], np.cos(x[:, 0]), changes.reshape(15, -1), x[:, lags.observed :]]
    dim = inputs.shape[1]
    units = rng.normal(size=dim), rng.uniform(1, 3, dim), rng.normal(size=2), rng.uniform(1, 2, 2)
    u, fit = (inputs - units[0]) / units[1], Fit(rows=9, history=lags[2:], units=units, kernel=any_kernel(rng, dim, 2))
    regression = Regression.of(fit.kernel, u[:9] + 0.3, rng.normal(size=(9, 2)), is_robust=False)
    weights, fourier = regression.draw(rng, 7)
    paths, v = (
        fit.paths(regressors, regression.basis, np.zeros((0, 2, dim + 1)), weights[None], 7),
        np.c_[u, np.ones(15)],
    )
    paths.fourier[0] = fourier
    outputs = units[2] + units[3] * (regression.basis.features(u) @ weights.T)
    outputs += np.cos(v @ fourier[: dim + 1]) * (v @ fourier[dim + 1 : -2]) @ fourier[-2:].T
    earlier = np.c_[x[:, : lags.observed - 3], np.c_[x[:, -1:], x[:, lags.observed :]][:, :actions]]
    np.testing.assert_allclose(paths(x), np.c_[x[:, :2] + outputs, x[:, 2], earlier], atol=1e-5)


def swing(count, seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-2, 2, (count, 3))
    y = np.c_[np.sin(2 * x[:, 0]) * x[:, 2], x[:, 1] - np.cos(x[:, 0])]
    return x + np.array([300, 0, 0]), 5 * y + 0.1 * rng.normal(size=y.shape)


@pytest.fixture(scope="module")
def posterior():
    return posterior_of(*swing(50, 0))


def test_draws_have_the_posteriors_mean_and_spread(posterior):
    points, rng = swing(20, 3)[0], np.random.default_rng(0)
    draws = np.array([posterior.draw(rng)(points) for _ in range(800)])
    scores = (draws - posterior.mean(points)) / posterior.std(points)
    assert np.abs(scores.mean(0)).max() < 0.15 and np.median(scores.std(0)) == pytest.approx(1, abs=0.1)


def test_draws_side_by_side_are_each_draw_shrunk(posterior):
    points, model, values = swing(10, 4)[0], posterior.narx.model, np.empty((3, 10, 2))
    mean, draws = model.mean(), [model.sample(np.random.default_rng(seed)) for seed in range(3)]
    first, *others = (draw.towards(mean, 0.3) for draw in draws)
    first.beside(others).advance(np.tile(points, (3, 1, 1)), values)
    np.testing.assert_allclose(values, [0.7 * mean(points) + 0.3 * draw(points) for draw in draws], atol=1e-7)


def test_a_function_refuses_rows_of_another_width(posterior):
    for function in (posterior.mean_function(), posterior.std_function()):
        with pytest.raises(ValueError, match=r"shape \(n, 3\)"):
            function.evaluate(torch.zeros(4, 2))


def bouncing(count, seed, has_stop):
    rng = np.random.default_rng(seed)
    x = rng.uniform([-1, -1, -1], [1, 1, 1], (count, 3))
    x[: count // 3, 0] = rng.uniform(0.8, 1, count // 3)
    reached = x[:, :2] + 0.3 * np.c_[x[:, 1], x[:, 2] + np.sin(3 * x[:, 0])]
    if has_stop:
        hits = reached[:, 0] > 1
        reached[hits] = np.c_[np.ones(count), -0.5 * x[:, 1]][hits]
    else:
        reached[:, 0] += 0.1 * np.exp(8 * (x[:, 0] - 1)) * x[:, 2]
    return x, reached - x[:, :2] + 1e-3 * rng.normal(size=(count, 2))


@pytest.mark.parametrize("has_stop", [True, False])
def test_an_end_stop_is_learned_and_a_steep_curve_is_not_taken_for_one(has_stop):
    model, (x, changes) = posterior_of(*bouncing(150, 0, has_stop)), bouncing(300, 1, has_stop)
    assert np.quantile(np.abs(model.mean(x) - x[:, :2] - changes).max(1), 0.9) < 0.01
    assert bool(model.fit.boundaries) == has_stop and model.noise_std.max() < 3e-3


def test_a_sensor_that_saturates_becomes_a_bound_and_a_start_at_rest_does_not():
    rng, levels = np.random.default_rng(0), [0.0] * 21
    flows = np.r_[np.zeros(20), rng.uniform(0, 1, 30).repeat(5)]
    for flow in flows[20:]:
        levels.append(min(2.0, 0.9 * levels[-1] + 0.35 * flow))
    posterior = agent_after(np.c_[levels[:-1]], np.c_[flows], np.c_[levels[1:]]).posterior
    np.testing.assert_allclose(posterior.mean([[1.95, 1], [0, -1]]), [[2], [-0.35]], atol=0.01)


@pytest.mark.parametrize("resolution", [0.05, 1e-9])
def test_holding_the_highest_set_point_so_far_is_no_bound(resolution):
    rng, levels, flows = np.random.default_rng(0), [0.0], []
    for step in range(200):
        flows.append(np.clip((1 - 0.9 * levels[-1]) / 0.3, -1, 1) if step % 50 > 25 else rng.uniform(-0.5, 0.4))
        levels.append(0.9 * levels[-1] + 0.3 * flows[-1])
    seen = np.c_[np.round(np.array(levels) / resolution) * resolution]
    assert agent_after(seen[:-1], np.c_[flows], seen[1:]).posterior.mean([1, 1]) == pytest.approx(1.2, abs=0.03)


def test_a_step_test_behind_a_dead_time_is_not_taken_for_glitches():
    actions = np.repeat([0, 1, 1, -0.5, -0.5, 0.3], 40)
    seen = np.c_[
        signal.lfilter([0] * 11 + [0.3], [1, -0.7], actions) + 0.003 * np.random.default_rng(0).normal(size=240)
    ]
    agent = agent_after(seen[:-1], np.c_[actions[:-1]], seen[1:])
    np.testing.assert_allclose(agent.simulate(seen[:30], np.c_[actions[:-1]])[0], seen[30:], atol=0.03)


@pytest.mark.parametrize("bias", [0.0, 0.5])
def test_a_symmetry_is_used_only_where_the_data_show_it(bias):
    def change(x):
        return np.sin(2 * x[:, :1]) + bias + x[:, 1:] * np.cos(x[:, :1])

    rng, unseen = np.random.default_rng(0), np.array([[-2.8, 1.0]])
    x = rng.uniform([-1, -2], [3, 2], (60, 2))
    model = posterior_of(x, change(x) + 0.01 * rng.normal(size=(60, 1)))
    assert np.abs(model.mean(unseen) + 2.8 - change(unseen)) < 3 * model.std(unseen)
    assert (model.std(unseen) < 0.05) == (bias == 0)


def test_one_output_that_is_not_symmetric_refutes_the_five_that_are():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (40, 7))
    y = np.c_[np.sin(x[:, :1] * np.linspace(1.2, 2.8, 5) + x[:, 1:2]), x[:, 0] + 0.03 * np.cos(2 * x[:, 1])]
    model = posterior_of(x, y + 0.01 * rng.normal(size=y.shape))
    assert np.abs(model.mean(x) - x[:, :6] - y).mean(0).max() < 0.01


@given(st.lists(st.integers(1, 6), min_size=1, max_size=4), st.integers(0, 3), st.integers(0, 3), st.booleans())
def test_a_history_never_reaches_into_another_episode(lengths, observations, actions, in_float32):
    rng, lags, log, expected = np.random.default_rng(0), Lags(2, 1, observations, actions), [], []
    for steps in lengths:
        seen, played = rng.normal(size=(steps + 1, 2)), rng.normal(size=(steps, 1))
        log.append((np.c_[seen[:-1].astype(np.float32 if in_float32 else float), played], seen[1:]))
        states = [
            np.r_[seen[t - observations : t + 1][::-1].ravel(), played[t - actions : t][::-1, 0]]
            for t in range(lags.length, steps + 1)
        ]
        expected += [np.r_[before, after] for before, after in itertools.pairwise(states)]
    inputs, reached = map(np.concatenate, zip(*log, strict=True))
    rows, x = lags.windows(inputs, reached)
    np.testing.assert_allclose(np.c_[x[:, :-1], lags.next_states(x, reached[rows])].ravel(), np.ravel(expected), 1e-6)
    assert segment_positions(inputs[:, :2], reached).tolist() == [t for steps in lengths for t in range(steps)]


SYSTEMS = {  # the coefficients of a transfer function in the delay operator
    "first order": ([0, 0.3], [1, -0.8]),
    "dead time": ([0] * 7 + [0.3], [1, -0.8]),
    "unread velocity": ([0, 0.02, 0.02], [1, -1.8, 0.84]),
    "inverse response": ([0, -0.3, 0.4], [1, -1.5, 0.56]),
}


def record(name, count, seed, noise=0.02):
    rng = np.random.default_rng(seed)
    actions = rng.uniform(-1, 1, count // 4).repeat(4)
    true = signal.lfilter(*SYSTEMS[name], actions)
    return np.c_[true + noise * rng.normal(size=count)], np.c_[actions], np.c_[true]


@pytest.mark.parametrize("name", SYSTEMS)
def test_the_history_is_found_and_a_free_run_follows_the_true_system(name):
    (seen, played, _), (later, commands, true) = record(name, 300, 0), record(name, 200, 1)
    agent = agent_after(seen[:-1], played[:-1], seen[1:])
    mean, std = agent.simulate(later[:20], commands[:-1])
    assert (agent.posterior.fit.history == (0, 0)) == (name == "first order")
    assert np.sqrt(np.square(mean - true[20:]).mean()) < 0.05 * true.std()
    assert np.mean(np.abs(mean - later[20:]) < 2 * std) > 0.9 and np.median(std) < 0.06


def test_with_a_chosen_history_rows_without_one_are_taken_to_be_at_rest():
    seen, played, true = record("dead time", 300, 0)
    agent, at_rest = agent_after(seen[:-1], played[:-1], seen[1:]), [[0.75, 0.5]]
    assert agent.posterior.inputs.shape == (299, 2) and agent.posterior.predictive_std(at_rest).shape == (1, 1)
    for function in (agent.posterior.mean, agent.posterior.draw(np.random.default_rng(0))):
        np.testing.assert_allclose(function(at_rest), 0.75, atol=0.02)
    np.testing.assert_allclose(agent.simulate([[0.0]], played[:40])[0], true[1:41], atol=0.06)


@pytest.mark.parametrize(
    ("observations", "actions", "message"),
    [((3, 1), (2, 1), "k − 1 \\+ n actions"), ((0, 1), (5, 1), "k at least 1"), ((1, 2), (5, 1), "observations must")],
)
def test_simulate_names_what_does_not_line_up(observations, actions, message):
    seen, played, _ = record("first order", 20, 0)
    with pytest.raises(ValueError, match=message):
        agent_after(seen[:-1], played[:-1], seen[1:]).simulate(np.zeros(observations), np.zeros(actions))
    with pytest.raises(ValueError, match="needs a model"):
        agent_after(seen[:2], played[:2], seen[1:3]).simulate(seen[:1], played)


@pytest.mark.parametrize("size", [-30, 15, 100])
@pytest.mark.parametrize("batch", [120, 110])
def test_a_spike_that_passes_the_gate_gets_a_noise_of_its_own(size, batch):
    """In the rows of a fit, or after them."""
    seen, played, _ = record("first order", 120, 0, noise=0.01)
    spiked, x = seen + 0.01 * size * (np.arange(120) == 113)[:, None], [[0.5, 1.0], [-0.5, 0.0]]
    agent = agent_after(spiked[: batch - 1], played[: batch - 1], spiked[1:batch])
    posterior = agent.observe(spiked[batch - 1 : -1], played[batch - 1 : -1], spiked[batch:]).posterior
    np.testing.assert_allclose(posterior.mean(x), [[0.7], [-0.4]], atol=0.015)
    assert posterior.noise_std < 0.025


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_jump_that_repeats_is_signal(dtype):
    """A press empties its hopper once that is full."""
    rng, levels = np.random.default_rng(1), [0.0]
    feeds = rng.uniform(0, 1, 250)
    for feed in feeds:
        levels.append(0.2 if levels[-1] > 2 else levels[-1] + 0.15 * feed + 0.003 * rng.normal())
    agent = agent_after(np.c_[levels[:-1]].astype(dtype), np.c_[feeds], np.c_[levels[1:]])
    np.testing.assert_allclose(agent.posterior.mean([[2.04, 0.5], [1.9, 0.4]]), [[0.2], [1.96]], atol=0.01)


COLUMNS = {
    "constant": lambda rng, n: np.full(n, 7.0),
    "noise": lambda rng, n: rng.normal(size=n),
    "walk": lambda rng, n: 1e6 + 1e-3 * rng.normal(size=n).cumsum(),
    "flag": lambda rng, n: 1.0 * (rng.random(n) < 0.1),
    "ramp": lambda rng, n: np.arange(n, dtype=float),
    "runaway": lambda rng, n: 1.3 ** np.arange(n),
    "heavy": lambda rng, n: rng.standard_cauchy(n) ** 3,
    "saturated": lambda rng, n: rng.normal(size=n).cumsum().clip(-1, 1),
}


@pytest.mark.slow
@given(
    seed=st.integers(0, 999),
    kinds=st.lists(st.sampled_from(list(COLUMNS)), min_size=1, max_size=3),
    rows=st.integers(45, 80),
    history=st.sampled_from(["auto", 0, 1]),
    has_moved=st.booleans(),
)
def test_any_log_gives_a_model_and_an_action_within_the_rate_limit(seed, kinds, rows, history, has_moved):
    rng = np.random.default_rng(seed)
    seen, played = (
        np.transpose([COLUMNS[kind](rng, rows + 1) for kind in kinds]),
        has_moved * rng.uniform(-1, 1, (rows, 1)),
    )
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        agent = agent_after(seen[:-1], played, seen[1:], history=history, rate_limit=0.1)
        episode = agent.observe(seen[:9], played[:9], seen[1:10], rng.normal(size=9)).start_episode()
    assert np.isfinite(agent.simulate(seen[:3], played)).all()
    assert abs(episode.act(seen[0], applied=[1.0]) - 1) < 0.1001 and abs(episode.act(seen[1]) - 1) < 0.2001
