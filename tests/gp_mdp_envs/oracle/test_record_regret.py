"""The wrappers that score play, of one environment and of a vector."""

import pickle

import gymnasium as gym
import numpy as np
import pytest

from gp_mdp_envs import RecordRegret, VectorRecordRegret, solve
from psrl_agent import GPPSRL

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
SEEDS = [4, 0, 4, 9]


def peak(values, centre, width):
    return np.exp(-0.5 * ((values[:, 0] - centre) / width) ** 2)


@pytest.mark.slow
@pytest.mark.parametrize("env_id", ["GPMDP-v0", "GPMDP-Navigate-v0"])
def test_recorded_regret_has_the_mean_of_value_minus_return(env_id, solved):
    """On Navigate, a constant action carries the state off the oracle's grid."""
    solution = solved(env_id)
    env, gaps = RecordRegret(gym.make(env_id), solution), []
    for episode, action in enumerate(np.random.default_rng(0).choice([-1.0, 1.0], (60, 2))):
        env.reset(seed=episode)
        steps = [env.step(action) for _ in range(20)]
        assert steps[-1][4]["regret"] == env.regrets[-1] and np.isnan(steps[-2][4]["regret"])
        gaps.append(solution.value - sum(step[1] for step in steps) - env.regrets[-1])
    assert abs(np.mean(gaps)) < 3 * np.std(gaps) / np.sqrt(60) + 0.01


@pytest.mark.slow
def test_only_finished_episodes_are_scored_and_wrappers_do_not_matter():
    plain = RecordRegret(gym.make("GPMDP-1D-v0"))
    wrapped = RecordRegret(
        gym.wrappers.RescaleAction(gym.make("GPMDP-1D-v0", time_aware=True), np.float32(-4), np.float32(4))
    )
    for env, action in ((plain, 0.5), (wrapped, 2.0)):
        for steps in (7, 20):
            env.reset(seed=0)
            for _ in range(steps):
                env.step(np.array([action], np.float32))
    assert plain.regrets.shape == (1,) and plain.regrets == pytest.approx(wrapped.regrets)


@pytest.mark.slow
def test_without_a_grid_the_solution_is_a_reference_and_regret_a_gap():
    env = RecordRegret(gym.make("GPMDP-4D-v0", horizon=3))
    env.reset(seed=0)
    total, solution = sum(env.step([0, 0])[1] for _ in range(3)), solve(env)
    assert not solution.exact and env.regrets == pytest.approx([solution.value - total]) and env.regrets[0] > 0
    assert solution.v(0, np.zeros(4)) == pytest.approx(solution.value, abs=3 * solution.error)


@pytest.mark.slow
def test_a_scored_environment_and_its_agent_survive_pickle():
    env = RecordRegret(gym.make("GPMDP-1D-v0", horizon=5))
    agent = GPPSRL(seed=0).learn(env, episodes=1)
    twin, other = pickle.loads(pickle.dumps((env, agent)))
    agent.learn(env, episodes=1), other.learn(twin, episodes=1)
    np.testing.assert_array_equal(env.regrets, twin.regrets)


def play(env, policy, episodes):
    for episode in range(episodes):
        state, step, done = env.reset(seed=episode)[0], 0, False
        while not done:
            state, _, terminated, truncated, _ = env.step(policy(step, state))
            step, done = step + 1, terminated or truncated
    return env


@pytest.mark.slow
def test_a_time_limit_inside_makes_a_shorter_mdp():
    short = solve(gym.make("GPMDP-1D-v0", horizon=3))
    for env in (gym.make("GPMDP-1D-v0", max_episode_steps=3), gym.wrappers.TimeLimit(gym.make("GPMDP-1D-v0"), 3)):
        assert solve(env).value == short.value
        assert np.abs(play(RecordRegret(env), short.act, 4).regrets).max() < 1e-4


@pytest.mark.slow
def test_a_time_limit_outside_and_an_early_end_are_named():
    class Quits(gym.Wrapper):
        def step(self, action):
            return *self.env.step(action)[:2], True, False, {}

    with pytest.warns(UserWarning, match="time limit is outside"):
        play(gym.wrappers.TimeLimit(RecordRegret(gym.make("GPMDP-1D-v0")), 3), lambda *_: [0.0], 3)
    with pytest.raises(ValueError, match="after 1 of the MDP's 20 steps"):
        play(RecordRegret(Quits(gym.make("GPMDP-1D-v0"))), lambda *_: [0.0], 1)
    with pytest.warns(UserWarning, match="changes returns"), pytest.warns(UserWarning, match="changes the rewards"):
        play(RecordRegret(gym.wrappers.TransformReward(gym.make("GPMDP-1D-v0"), lambda r: r + 1)), lambda *_: [0.0], 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"mdp_seed": 1}, "dynamics differ"),
        ({"signal_std": 1.1}, "dynamics differ"),
        ({"horizon": 19}, "horizon"),
        ({"max_episode_steps": 5}, "horizon"),
        ({"noise_std": 0.2}, "noise_std"),
        ({"action_bound": 0.5}, "action_low"),
        ({"reward": lambda s, a: peak(s, 1.5, 0.31)}, "reward differs"),
    ],
)
def test_a_solution_of_another_mdp_is_refused(change, message, solved):
    with pytest.raises(ValueError, match=message):
        RecordRegret(gym.make("GPMDP-1D-v0", **change), solved("GPMDP-1D-v0"))
    RecordRegret(gym.make("GPMDP-1D-v0", time_aware=True, reward=lambda s, a: peak(s, 1.5, 0.3)), solved("GPMDP-1D-v0"))


def play_vector(envs, episodes):
    """The states and actions of each episode, as [episode, step, copy, size]."""
    envs.action_space.seed(0)
    seen, rows = envs.reset(seed=0)[0], []
    for _ in range(episodes):
        rows.append([])
        for _ in range(5):
            rows[-1].append(np.hstack([seen, actions := envs.action_space.sample()]))
            seen, *_, info = envs.step(actions)
        np.testing.assert_array_equal(info["regret"], envs.regrets[-1])
        seen = envs.step(actions)[0]  # spent on the reset
    return np.array(rows)


def sync_vector():
    return gym.vector.SyncVectorEnv(
        [lambda seed=seed: gym.make("GPMDP-1D-v0", horizon=5, mdp_seed=seed) for seed in SEEDS]
    )


@pytest.mark.slow
@pytest.mark.parametrize("make", [lambda: gym.make_vec("GPMDP-1D-v0", 4, horizon=5, mdp_seed=SEEDS), sync_vector])
def test_each_copy_is_scored_on_its_own_mdp(make):
    envs = VectorRecordRegret(make())
    rows = play_vector(envs, episodes=2)
    assert envs.regrets.shape == (2, 4) and len({id(each) for each in envs.solutions}) == 3
    for copy, seed in enumerate(SEEDS):
        best = solve(gym.make("GPMDP-1D-v0", horizon=5, mdp_seed=seed))
        states, actions, steps = rows[:, :, copy, :1], rows[:, :, copy, 1:], np.tile(np.arange(5), (2, 1))
        expected = (best.v(steps, states) - best.q(steps, states, actions)).sum(1)
        np.testing.assert_allclose(envs.regrets[:, copy], expected, atol=1e-3)


@pytest.mark.slow
def test_scores_follow_a_change_of_mdps_and_skip_an_abandoned_episode():
    changed, fresh = (
        VectorRecordRegret(gym.make_vec("GPMDP-1D-v0", 2, horizon=5, mdp_seed=seeds)) for seeds in ([0, 1], [2, 0])
    )
    changed.reset(seed=1)
    changed.step(np.zeros((2, 1)))
    changed.reset(options={"mdp_seed": [2, 0]})
    assert changed.regrets.shape == (0, 2)
    for envs in (changed, fresh):
        play_vector(envs, episodes=1)
    np.testing.assert_allclose(changed.regrets, fresh.regrets)


def test_a_vector_that_cannot_be_scored_is_refused():
    with pytest.raises(TypeError, match="vector of gp_mdp_envs environments"):
        VectorRecordRegret(gym.make_vec("Pendulum-v1", 2))
