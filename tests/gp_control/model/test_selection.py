"""What a fit finds in a log: the NARX order, the noise, a symmetry."""

import warnings

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal
from systems import LINEAR_SYSTEMS, Slider, linear_log, slider_log, slider_reward
from training import agent_after, posterior_of

from gp_control import Controller, Input, Output
from psrl_agent import GPPSRL, Plant, plot_belief

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.mark.slow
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


@pytest.mark.slow
@pytest.mark.parametrize("name", LINEAR_SYSTEMS)
def test_the_history_is_found_and_a_free_run_follows_the_true_system(name):
    (seen, played, _), (later, commands, true) = linear_log(name, 300, 0), linear_log(name, 200, 1)
    agent = agent_after(seen[:-1], played[:-1], seen[1:])
    mean, std = agent.simulate(later[:20], commands[:-1])
    assert (agent.posterior.fit.history == (0, 0)) == (name == "first order")
    assert np.sqrt(np.square(mean - true[20:]).mean()) < 0.05 * true.std()
    assert np.mean(np.abs(mean - later[20:]) < 2 * std) > 0.9 and np.median(std) < 0.06


@pytest.mark.parametrize("size", [-30, 15, 100])
@pytest.mark.parametrize("batch", [120, 110])
def test_a_spike_that_passes_the_gate_gets_a_noise_of_its_own(size, batch):
    """In the rows of a fit, or after them."""
    seen, played, _ = linear_log("first order", 120, 0, noise=0.01)
    spiked, x = seen + 0.01 * size * (np.arange(120) == 113)[:, None], [[0.5, 1.0], [-0.5, 0.0]]
    agent = agent_after(spiked[: batch - 1], played[: batch - 1], spiked[1:batch])
    posterior = agent.observe(spiked[batch - 1 : -1], played[batch - 1 : -1], spiked[batch:]).posterior
    np.testing.assert_allclose(posterior.mean(x), [[0.7], [-0.4]], atol=0.015)
    assert posterior.noise_std < 0.035  # a spike of 1 would make it 0.12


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


@pytest.mark.parametrize("solver", ["auto", "exact"])
def test_fits_find_the_noise_and_the_inputs_that_matter_in_any_units(solver):
    def fitted(unit, offset):
        rng, space = np.random.default_rng(0), gym.spaces.Box(-np.inf, np.inf, (1,), float)
        states, actions = rng.uniform(-1, 1, (2, 400, 1))
        reached = states + np.sin(3 * states) + 0.05 * rng.standard_normal((400, 1))
        agent = GPPSRL(horizon=5, posterior=solver).setup(
            observation_space=space, action_space=gym.spaces.Box(-1, 1, (1,))
        )
        return agent.observe(unit * states + offset, actions, unit * reached + offset).posterior

    plain, scaled = fitted(1, 0), fitted(1e-4, 5)
    lengthscales = plain.fit.kernel.lengthscales
    assert plain.noise_std == pytest.approx(0.05, rel=0.2) and lengthscales[1] > 5 * lengthscales[0]
    assert scaled.noise_std == pytest.approx(1e-4 * plain.noise_std, rel=0.02)
    assert (scaled.mean([5 + 0.3e-4, 0.1]) - 5) / 1e-4 == pytest.approx(0.3 + np.sin(0.9), abs=0.03)


@pytest.mark.parametrize("plant", [None, Plant()])
def test_predictive_intervals_cover_and_the_plot_shows_the_slope(plant):
    agent = GPPSRL(horizon=8, reward=slider_reward, plant=plant).setup(Slider()).observe(*slider_log(100))
    states, pushes, reached = slider_log(400, seed=1)
    x = np.c_[states, pushes]
    assert 0.9 < (np.abs(reached - agent.posterior.mean(x)) < 2 * agent.posterior.predictive_std(x)).mean() < 0.99
    push, change = plot_belief(agent, Slider()).axes[1].lines[0].get_data()
    np.testing.assert_allclose(change, 0.25 * push, atol=0.005)


def identified(log):
    return Controller(step=1, outputs={"y": Output(track="r")}, inputs={"u": Input(-1, 1)}).identify(log)


def late_lag(u, rng):
    """With a gain of 2 and a dead time of two steps."""
    return pd.DataFrame({"u": u, "r": 0.0, "y": rng.normal(signal.lfilter([0, 0, 0, 0.2], [1, -0.9], u), 0.002)})


@pytest.mark.parametrize(("before", "after"), [(20, 100), (50, 150)])
def test_a_single_step_gives_the_gain_and_the_dead_time(before, after):
    model = identified(late_lag(np.repeat([0, 0.3], [before, after]), np.random.default_rng(0)))
    assert model.gains().loc["y", "u"] == pytest.approx(2, rel=0.02)
    assert model.step_response().dead_times.loc["y", "u"] == 2


@pytest.mark.slow
def test_a_log_with_many_breaks_still_gets_its_history():
    rng = np.random.default_rng(0)
    log = late_lag(rng.choice([-0.5, 0.5], 100).repeat(10), rng)
    with pytest.warns(UserWarning, match="Missing values"):
        model = identified(log.assign(y=log["y"].where(rng.random(1000) < 0.8)))
    assert model.gains().loc["y", "u"] == pytest.approx(2, rel=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_under_feedback_a_wandering_load_does_not_mislead_the_choice(seed):
    rng, y, load, integral, queue, rows = np.random.default_rng(seed), 0.0, 0.0, 0.0, [0.0, 0.0], []
    for wanted in np.tile([-0.3, 0.3], 4).repeat(60):
        seen = y + 0.0015 * rng.normal()
        integral += 0.08 * (wanted - seen)
        rows.append((seen, wanted, 0.8 * (wanted - seen) + integral))
        queue, load = [*queue, rows[-1][2]], 0.95 * load + 0.003 * rng.normal()
        y = 0.9 * y + 0.2 * queue.pop(0) + load
    response = identified(pd.DataFrame(rows, columns=["y", "r", "u"])).step_response(steps=10)["y", "u", "mean"]
    np.testing.assert_allclose(response, signal.lfilter([0, 0, 0, 0.2], [1, -0.9], np.ones(11)), atol=0.15)


@pytest.mark.parametrize("seed", [2, 4, 8])
def test_rare_kicks_do_not_make_a_linear_plant_look_nonlinear(seed):
    rng, rows = np.random.default_rng(seed), []
    position = speed = kick = last = 0.0
    for step in range(600):
        seen = position + kick + 0.005 * rng.normal()
        force = 0.5 * ([0.5, -0.5, 0][step // 50 % 3] - seen) - 8 * (seen - last) + 0.15 * rng.uniform(-1, 1)
        rows.append((seen, force := np.clip(force, -1, 1)))
        speed += 0.01 * force - 0.02 * speed
        position, last, kick = position + speed, seen, 0.9 * kick + 0.06 * (rng.random() < 0.02)
    controller = Controller(step=1, outputs={"position": Output("target")}, inputs={"force": Input(-1, 1)})
    model = controller.identify(pd.DataFrame(rows, columns=["position", "force"]).assign(target=0.0))
    here, far = (model.linearize(at={"position": each, "force": 0.0}) for each in (0.0, 0.4))
    np.testing.assert_allclose(here.A, far.A, atol=1e-6)
