"""What an id tells, and the ids that hide something: a reward, nuisance states, a rotation, a pendulum."""

import json
import pickle
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate

from gp_mdp_envs import Prior, RecordRegret, Task, VectorRecordRegret, solve
from gp_mdp_envs.envs.catalog import CATALOG

SEEDS = st.integers(0, 2**40)
SMALL_BLOCKS = {"blocks": 2, "block_states": 1, "horizon": 6}


def truth(env_id, **arguments):
    return gym.make(env_id, **arguments).unwrapped.mdp


def random_inputs(task, count=20):
    rng = np.random.default_rng(0)
    return rng.normal(size=(count, task.state_dim)), rng.uniform(-1, 1, (count, task.action_dim))


def steps_of(env):
    env.action_space.seed(0)
    steps = [env.step(env.action_space.sample())[:2] for _ in [env.reset(seed=0)] * min(3, env.unwrapped.task.horizon)]
    return np.array([np.r_[observation, reward] for observation, reward in steps])


@pytest.mark.parametrize("env_id", CATALOG)
@pytest.mark.parametrize("tell", [(), "prior", ["reward"], ("reward", "prior")])
def test_what_is_left_out_is_none_and_the_mdp_stays(env_id, tell):
    env = gym.make(env_id, mdp_seed=3, tell=tell)
    task, whole = env.unwrapped.task, env.unwrapped.mdp.task
    has_prior = "prior" in tell and whole.prior is not None
    assert (task.prior is not None, task.noise_std is not None) == (has_prior, has_prior)
    assert (task.reward is not None) == ("reward" in tell and not task.is_bandit)
    assert task.reward_prior == (whole.reward_prior if has_prior else None)
    assert task.reward_bound == whole.reward_bound
    np.testing.assert_array_equal(steps_of(env), steps_of(gym.make(env_id, mdp_seed=3)))


@pytest.mark.parametrize(
    ("env_id", "arguments", "named"),
    [
        ("GPMDP-v0", {"tell": "prior,reward"}, "entry of tell"),
        ("GPMDP-v0", {"tell": None}, "tell must be"),
        ("GPMDP-v0", {"tell": {"prior": False}}, "tell must be"),
        ("GPMDP-v0", {"nuisance": -1}, "nuisance must be"),
        ("GPMDP-v0", {"nuisance": 63}, "from 0 to 62"),
        ("GPMDP-v0", {"nuisance": 1, "start_mean": [0, 1]}, "one number each"),
        ("GPMDP-Reward-v0", {"reward": lambda s, a: s[:, 0]}, "takes no reward"),
        ("GPMDP-Reward-v0", {"reward_bound": np.inf}, "finite reward_bound"),
    ],
)
def test_bad_arguments_are_named(env_id, arguments, named):
    with pytest.raises(ValueError, match=named):
        gym.make(env_id, **arguments)


def test_a_seed_names_the_same_reward_and_nuisance_forever():
    pinned = json.loads((Path(__file__).parents[2] / "fixtures" / "pinned_untold.json").read_text())
    for env_id, expected in pinned.items():
        mdp = truth(env_id, mdp_seed=1, nuisance=3)
        states, actions = np.linspace(-7, 7, 8)[:, None] * np.ones(mdp.task.state_dim), np.zeros(mdp.task.action_dim)
        found = np.r_[mdp.reward(states, actions), mdp.dynamics(np.linspace(-0.7, 0.9, mdp.task.input_dim))]
        np.testing.assert_allclose(found, expected, atol=1e-8)


def test_the_hidden_reward_lies_on_either_side_and_at_many_distances():
    line, goals = np.linspace(-10, 10, 2001)[:, None], []
    for seed in range(40):
        paid = truth("GPMDP-Hidden-v0", mdp_seed=seed).reward(line, [0.0])
        assert paid.max() == pytest.approx(1, abs=1e-3) and paid[1000] == pytest.approx(0.05)
        goals.append(line[paid.argmax(), 0])
    assert 10 < sum(np.greater(goals, 0)) < 30
    assert 6 <= np.abs(goals).min() < 6.3 and 7.7 < np.abs(goals).max() <= 8


def test_drawn_rewards_have_the_covariance_that_is_told():
    states, count = np.array([[0.0, 0.0], [0.5, 0.5], [3.0, 0.0]]), 400
    envs = gym.make_vec("GPMDP-Reward-v0", count, mdp_seed=range(count), reward_bound=2.0)
    paid = []
    for state in states:
        envs.reset(seed=0, options={"state": state})
        paid.append(envs.step(envs.action_space.sample())[1])
    prior = envs.unwrapped.task.reward_prior
    expected = prior.signal_std**2 * np.exp(-0.5 * np.square(states - states[:, None]).sum(2))
    assert prior.signal_std == 2 / 3 and np.abs(paid).max() <= 2
    np.testing.assert_allclose(np.cov(paid), expected, atol=0.08)


@given(SEEDS, st.integers(1, 7), st.sampled_from(["GPMDP-v0", "GPMDP-Deep-v0", "GPMDP-Factored-v0"]))
def test_nuisance_states_move_and_affect_nothing(seed, count, env_id):
    plain, mdp = truth(env_id, mdp_seed=seed), truth(env_id, mdp_seed=seed, nuisance=count)
    nuisance, (states, actions) = list(mdp.task.prior.nuisance), random_inputs(mdp.task)
    reached, others = mdp.dynamics(np.c_[states, actions]), np.delete(states, nuisance, 1)
    assert len(nuisance) == count and reached[:, nuisance].std(0).min() > 0.01
    np.testing.assert_allclose(np.delete(reached, nuisance, 1), plain.dynamics(np.c_[others, actions]), atol=1e-12)
    np.testing.assert_allclose(mdp.reward(states, actions), plain.reward(others, actions), atol=1e-12)
    states[:, nuisance] += 1
    np.testing.assert_array_equal(mdp.dynamics(np.c_[states, actions]), reached)


def test_which_states_are_nuisance_varies_and_a_reset_tells_the_new_ones():
    env, seen = gym.make("GPMDP-v0", nuisance=2, time_aware=True), set()
    for seed in range(30):
        env.reset(options={"mdp_seed": seed})
        assert env.unwrapped.task.prior == truth("GPMDP-v0", mdp_seed=seed, nuisance=2).task.prior
        seen.add(env.unwrapped.task.prior.nuisance)
    assert len(seen) == 6 and env.unwrapped.task.time_aware


def test_a_prior_with_nuisance_draws_functions_that_ignore_it():
    prior = Prior(lengthscale=(1, 2), mean="state", blocks=2, nuisance=[3, 0])
    draw, x = prior.draw(np.random.default_rng(0), input_dim=6, output_dim=4), np.linspace(0, 1, 6)
    moves = np.array([draw(x + each) != draw(x) for each in np.eye(6)]).T
    assert [np.flatnonzero(each).tolist() for each in moves] == [[1, 4], [1, 4], [2, 5], [2, 5]]
    with pytest.raises(ValueError, match="nuisance must name"):
        Task(state_dim=3, horizon=1, action_low=[-1, -1], action_high=[1, 1], prior=prior)


@given(SEEDS)
def test_mixed_states_all_depend_on_each_other(seed):
    mdp, x = truth("GPMDP-Mixed-v0", mdp_seed=seed), np.linspace(-0.5, 0.5, 6)
    assert (mdp.dynamics(x + 0.1 * np.eye(6)) != mdp.dynamics(x)).all()
    np.testing.assert_allclose(mdp.projection @ mdp.projection.T, np.eye(4), atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("nuisance", [0, 2])
def test_the_rotated_optimal_policy_earns_the_blocks_value(nuisance):
    arguments, count = {"mdp_seed": 1, **SMALL_BLOCKS}, 500
    envs = VectorRecordRegret(gym.make_vec("GPMDP-Mixed-v0", count, nuisance=nuisance, **arguments))
    solution, states, returns = envs.solutions[0], envs.reset(seed=0)[0], np.zeros(count)
    for step in range(6):
        states, rewards, *_ = envs.step(solution.act(step, states))
        returns += rewards
    assert solution.exact and solution.value == solve(gym.make("GPMDP-Factored-v0", **arguments)).value
    assert abs(returns.mean() - solution.value) < 4 * returns.std() / np.sqrt(count) + solution.error
    assert abs(envs.regrets.mean()) < 0.01
    envs.reset()
    returns = sum(envs.step(envs.action_space.sample())[1] for _ in range(6))
    assert envs.regrets[1].mean() == pytest.approx(solution.value - returns.mean(), abs=0.1)


def test_a_time_limit_shortens_the_latent_mdp_too():
    limited = gym.make("GPMDP-1D-v0", nuisance=2, tell=(), max_episode_steps=4)
    assert solve(limited).value == solve(gym.make("GPMDP-1D-v0", horizon=4)).value
    with pytest.raises(ValueError, match="solves another MDP"):
        RecordRegret(gym.make("GPMDP-1D-v0", mdp_seed=1, nuisance=2, max_episode_steps=4), solve(limited))


def test_a_vector_of_different_mdps_tells_only_what_they_share():
    envs = pickle.loads(pickle.dumps(gym.make_vec("GPMDP-Mixed-v0", 2, mdp_seed=[0, 1], nuisance=1))).unwrapped
    states, actions = random_inputs(envs.task)
    own = truth("GPMDP-Mixed-v0", mdp_seed=1, nuisance=1).reward(states, actions)
    assert envs.task.reward is None and envs.task_of(1).noise_std is None
    np.testing.assert_array_equal(envs.task_of(1).reward(states, actions), own)


def test_the_pendulum_follows_a_rods_equation_and_must_be_swung():
    periods = set()
    for seed in range(10):
        f = truth("GPMDP-Pendulum-v0", mdp_seed=seed).dynamics
        pull, push = -10 * f([np.pi / 2, 0, 0])[1], 10 * f([0, 0, 1])[1]
        length = 15 / pull
        assert 0.8 <= length <= 1.2 and 0.8 <= 6 / (push * length**2) <= 1.2 and push < pull
        state = np.array([1.0, 0.0])
        for _ in range(20):
            state = f([*state, 0.5])

        def rod(t, y, pull=pull, push=push):
            return [y[1], 0.5 * push - pull * np.sin(y[0]) - 0.1 * y[1]]

        exact = integrate.solve_ivp(rod, (0, 2), [1.0, 0.0], rtol=1e-8).y[:, -1]
        assert abs(state[0] - exact[0]) < 0.25
        periods.add(length)
    assert len(periods) == 10


@pytest.mark.filterwarnings("ignore:.*infinity")
@pytest.mark.parametrize("env_id", ["GPMDP-1D-v0", "GPMDP-Mixed-v0"])
def test_gymnasiums_checker_and_a_picture_with_nuisance(env_id):
    env = gym.make(env_id, nuisance=2, tell=(), render_mode="rgb_array")
    check_env(env.unwrapped, skip_render_check=True)
    env.reset(seed=0)
    before = env.render()
    env.step(env.action_space.high)
    assert (env.render() != before).any()
    again = gym.make(gym.envs.registration.EnvSpec.from_json(env.spec.to_json()))
    assert again.unwrapped.task.prior is None and np.array_equal(steps_of(again), steps_of(env))
