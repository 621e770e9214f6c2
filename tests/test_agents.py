import random

import gymnasium as gym
import numpy as np
import pytest
import reference
import torch
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from gp_mdp_envs import RecordRegret, solve
from psrl_agent import GPPSRL, GPTS, GPUCB, GPUCRL, GPGreedy, Prior, plot_belief
from psrl_agent.models.draws.optimism import OptimisticDynamics

SMALL = "GPMDP-1D-v0"
TRAP = {"id": SMALL, "mean": "state", "signal_std": 0.5, "lengthscale": (0.5, 0.15), "noise_std": 0.05, "horizon": 16}
TRAP["reward"] = lambda s, a: np.maximum(0.05 * np.exp(-2 * s[:, 0] ** 2), np.exp(-8 * (s[:, 0] - 4) ** 2))


@pytest.fixture(scope="module")
def trap():
    return solve(gym.make(**TRAP))


def regrets_of(algorithm, env_id, episodes, solution):
    env = RecordRegret(gym.make(env_id), solution)
    for seed in range(3):
        algorithm(seed=seed).learn(env, episodes=episodes)
    return env.regrets.reshape(3, episodes)


def late_regret_in_a_trap(algorithm, solution, **settings):
    """Of three seeds, since rounding alone can send one run another way. It is a share of the optimal return."""
    env = RecordRegret(gym.make(**TRAP), solution)
    for seed in range(3):
        algorithm(seed=seed, **settings).learn(env, episodes=30)
    return env.regrets.reshape(3, -1)[:, -5:].mean() / solution.value


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [
        (GPPSRL, {}),
        (GPPSRL, {"posterior": "sparse"}),
        (GPPSRL, {"sampler": "botorch"}),
        (GPPSRL, {"planner": "mpc"}),
        (GPUCRL, {}),
        (GPUCRL, {"region": "box", "beta": lambda episode: 4 / episode**0.5}),
    ],
)
def test_regret_falls_where_only_exploring_finds_the_reward(algorithm, settings, trap):
    most = 0.5 if settings.get("planner") == "mpc" else 0.25  # the sampling planner loses about a third here
    assert late_regret_in_a_trap(algorithm, trap, **settings) < most


@pytest.mark.slow
@pytest.mark.parametrize(("algorithm", "settings"), [(GPGreedy, {}), (GPPSRL, {"exploration": 0})])
def test_regret_does_not_fall_there_without_exploring(algorithm, settings, trap):
    assert late_regret_in_a_trap(algorithm, trap, **settings) > 0.8


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", [GPPSRL, GPGreedy])
def test_regret_falls_on_the_main_id(algorithm, solved):
    regrets = regrets_of(algorithm, "GPMDP-v0", 30, solved("GPMDP-v0"))
    assert regrets[:, -8:].mean() < 0.3 * regrets[:, :3].mean()


@pytest.mark.slow
def test_bandits_find_the_best_arm_where_greed_does_not():
    def late_regret(algorithm):
        envs = [RecordRegret(gym.make("GPBandit-v0", mdp_seed=seed)) for seed in range(4)]
        for seed, env in enumerate(envs):
            algorithm(seed=seed).learn(env, episodes=60)
        return np.mean([env.regrets[-10:] for env in envs])

    assert max(late_regret(GPTS), late_regret(GPUCB)) < 0.25 < late_regret(GPGreedy)


@pytest.mark.slow
def test_sampling_finds_the_far_reward_where_greed_settles_for_the_near_one():
    def late_returns(algorithm):
        for seed in range(4):
            agent = algorithm(seed=seed).learn(gym.make("GPMDP-Explore-v0", mdp_seed=seed), episodes=40)
            yield np.mean([record["return"] for record in agent.history[-8:]])

    sampling, greedy = list(late_returns(GPPSRL)), list(late_returns(GPGreedy))
    assert np.mean(sampling) > np.mean(greedy) + 2 and np.median(sampling) > 20 * 0.25  # all that the near one pays


@pytest.mark.slow
def test_four_states_are_learned():
    agents = [
        GPPSRL(seed=seed).learn(gym.make("GPMDP-4D-v0", mdp_seed=seed, horizon=10), episodes=20) for seed in range(3)
    ]
    returns = np.array([[record["return"] for record in agent.history] for agent in agents])
    assert returns[:, -5:].mean() > 2.5 * returns[:, :3].mean()


def test_an_episode_gives_one_draw_and_all_but_its_last_transition():
    class Recorder:
        def __init__(self):
            self.dynamics, self.steps = [], []

        def plan(self, mdp, rng):
            self.dynamics.append(mdp.dynamics(np.zeros(4)).tolist())
            return self

        def act(self, step, states):
            self.steps.append(step)
            return np.full((1, 2), 7.0)

    planner = Recorder()
    agent = GPPSRL(seed=0, planner=planner).learn(gym.make("GPMDP-v0", horizon=5, time_aware=True), episodes=3)
    assert planner.steps == [*range(5)] * 3 and len({tuple(values) for values in planner.dynamics}) == 3
    inputs, targets = agent.posterior.inputs.reshape(3, 4, 4), agent.posterior.targets.reshape(3, 4, 2)
    np.testing.assert_array_equal(inputs[:, 1:, :2], targets[:, :-1])
    assert (inputs[..., 2:] == 1).all() and [record["steps"] for record in agent.history] == [5] * 3


def test_the_agents_first_draw_is_not_the_truth_when_the_seeds_are_equal():
    class Spy:
        def plan(self, mdp, rng):
            pairs.append((mdp.dynamics(np.zeros(2)).item(), env.unwrapped.dynamics([0], [0]).item()))

    pairs = []
    for seed in range(100):
        env = gym.make(SMALL, mdp_seed=seed)
        GPPSRL(seed=seed, planner=Spy()).setup(env).start_episode()
    assert abs(np.corrcoef(np.transpose(pairs))[0, 1]) < 0.3


@pytest.mark.parametrize("settings", [{}, {"planner": "mpc"}, {"sampler": "botorch"}])
def test_a_seed_reproduces_whatever_is_predicted_in_between_and_no_global_generator_moves(settings):
    def global_states():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()  # noqa: NPY002

    before, env = global_states(), gym.make(SMALL, horizon=5)
    straight = GPPSRL(seed=1, **settings).learn(env, episodes=4)
    halves = GPPSRL(seed=1, **settings).learn(env, episodes=2)
    halves.predict([0.0]), halves.predict([0.0], deterministic=True)
    assert halves.learn(env, 10).history == straight.history != GPPSRL(seed=2, **settings).learn(env, 20).history
    assert global_states() == before


def test_total_timesteps_stops_mid_episode_and_keeps_the_data():
    agent = GPPSRL(seed=0).learn(gym.make(SMALL), 27)
    assert (agent.num_timesteps, len(agent.history), len(agent.posterior.inputs)) == (27, 1, 19 + 7)


def test_bare_learn_plays_fifty_episodes():
    assert len(GPGreedy().learn(gym.make(SMALL, horizon=2)).history) == 50


@pytest.mark.parametrize("planner", ["grid", "mpc"])
def test_predict_carries_each_rows_step_in_its_state(planner):
    env = gym.make(SMALL, horizon=3, reward=lambda s, a: 0.7 * np.tanh(s[:, 0]) - 0.1 * (a[:, 0] - 0.5) ** 2)
    agent = GPPSRL(seed=0, planner=planner).setup(env).observe(*reference.transitions(env, 200))
    first, state = agent.predict(np.zeros((2, 1)), deterministic=True)
    assert first.shape == (2, 1) and first.dtype == np.float32 and agent.predict([0.0])[0].shape == (1,)
    _, state = agent.predict(np.zeros((2, 1)), state, deterministic=True)
    last, state = agent.predict(np.zeros((2, 1)), state, episode_start=[True, False], deterministic=True)
    assert state[0].tolist() == [1, 3] and last[0] == pytest.approx(first[0], abs=1e-3)
    assert last[1] == pytest.approx(0.5, abs=0.02) and abs(first[0] - 0.5) > 0.1


@pytest.mark.parametrize("region", ["ball", "box"])
def test_the_extra_control_spans_the_confidence_region(region):
    env = gym.make("GPMDP-v0")
    posterior = GPPSRL().setup(env).observe(*reference.transitions(env, 30)).posterior
    optimistic = OptimisticDynamics(posterior.mean_function(), posterior.std_function(), beta=2, region=region)
    x = np.array([0.3, -0.2, 0.5, 0.1])
    shifts = optimistic([[*x, 0, 0], [*x, 0.5, 0], [*x, -1, 1]]) - posterior.mean(x)
    std = posterior.std(x)[0]
    expected = [[0, 0], [2**0.5 * std if region == "ball" else std, 0], [-2 * std, 2 * std]]
    np.testing.assert_allclose(shifts, expected, atol=1e-9)


@pytest.mark.parametrize("planner", ["grid", "mpc"])
def test_ucrl_plays_the_most_hopeful_action_with_both_planners(planner):
    env = gym.make("GPMDP-v0", horizon=2)
    agent = GPUCRL(seed=0, planner=planner, beta=2).setup(env).observe(*reference.transitions(env, 12, spread=0.5))

    def best_reward(actions):
        """Of the next state that is nearest the goal, in the confidence ball."""
        x = np.c_[np.zeros((len(actions), 2)), actions]
        distance = np.linalg.norm(agent.posterior.mean(x) - 1, axis=1) - 2 * np.linalg.norm(
            agent.posterior.std(x), axis=1
        )
        return np.exp(-2 * np.maximum(distance, 0) ** 2)

    others = best_reward(np.random.default_rng(0).uniform(-1, 1, (2000, 2)))
    assert best_reward(agent.start_episode().act([0, 0])[None]) > others.max() - 0.03 > others.min() + 0.3


def test_ucb_plays_the_maximiser_of_its_bound():
    agent = GPUCB(seed=0, beta=1.5).learn(gym.make("GPBandit-v0"), episodes=12)

    def bound(actions):
        return agent.posterior.mean(actions) + 1.5 * agent.posterior.std(actions)

    assert bound(agent.predict([0.0])[0]) >= bound(np.random.default_rng(0).uniform(-1, 1, (20_000, 2))).max()


@pytest.mark.parametrize("prior", [{"lengthscale": 0.3, "signal_std": 2}, Prior(lengthscale=0.3, signal_std=2)])
def test_a_wrong_prior_is_the_one_used(prior):
    env = gym.make("GPMDP-v0")
    posterior, x = GPPSRL(prior=prior).setup(env).observe(*reference.transitions(env, 30)).posterior, np.zeros((1, 4))
    expected = reference.posterior("rbf", posterior.inputs, posterior.targets, x, 0.1, lengthscale=0.3, signal_std=2)
    np.testing.assert_allclose(posterior.mean(x), expected[0], atol=1e-9)


@pytest.mark.parametrize("spoil", [lambda part: part[:, 0], lambda part: np.c_[part, part]])
def test_a_log_that_setup_refuses_leaves_the_others_and_the_agent_usable(spoil):
    env = gym.make(SMALL)
    data = reference.transitions(env, 10)
    agent = GPPSRL(seed=0).observe(*(part[:4] for part in data)).observe(*(spoil(part[4:]) for part in data))
    with pytest.raises(ValueError, match=r"log 2 .* is refused"):
        agent.setup(env)
    with pytest.warns(UserWarning, match="left out"):
        agent.observe(*(part[4:] for part in data)).setup(env)
    np.testing.assert_array_equal(agent.posterior.targets, data[2])


def test_a_log_outlives_a_setup_with_the_wrong_environment():
    data = reference.transitions(gym.make(SMALL), 10)
    agent = GPPSRL(seed=0).observe(*data)
    with pytest.raises(ValueError, match="is refused"):
        agent.setup(gym.make("GPMDP-v0"))
    np.testing.assert_array_equal(agent.setup(gym.make(SMALL)).posterior.targets, data[2])


def test_a_log_that_is_too_long_for_the_posterior_is_refused_at_setup(monkeypatch):
    monkeypatch.setattr("psrl_agent.models.gp.exact.MOST_POINTS", 50)
    env = gym.make(SMALL)
    agent = GPPSRL(seed=0, posterior="exact").observe(*reference.transitions(env, 60))
    with pytest.raises(ValueError, match="memory"):
        agent.setup(env)
    with pytest.warns(UserWarning, match="left out"):
        assert len(agent.learn(env, episodes=1).history) == 1


def test_the_task_is_what_the_agent_has_been_told():
    env = gym.make(SMALL)
    told, wrong, fitting = (GPPSRL(prior=each).setup(env).task for each in (None, {"signal_std": 3}, "fit"))
    assert told.prior == env.unwrapped.task.prior and told.reward([1.5], [0]) == 1
    assert wrong.prior != told.prior and fitting.prior is None
    bare = GPPSRL().setup(gym.make("Pendulum-v1")).task
    assert (bare.horizon, bare.prior, bare.reward, bare.noise_std) == (200, None, None, None)


def test_data_observed_before_any_environment_are_used():
    env = gym.make(SMALL)
    data = reference.transitions(env, 10)
    agent = GPPSRL(seed=0).observe(*data).learn(env, episodes=1)
    np.testing.assert_array_equal(agent.posterior.targets[:10], data[2])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (([[0.0]], [[np.nan]], [[0.0]]), "actions must be finite"),
        (([[0.0, 1.0]], [[0.0]], [[0.0]]), "states must have shape"),
        (([[0.0], [1.0]], [[0.0]], [[0.0]]), "one row per transition"),
        (([[0.0]], [[0.0]], [[0.0]], [1.0, 2.0]), "rewards must have shape"),
    ],
)
def test_bad_logged_data_are_refused_whole(data, message):
    agent = GPPSRL().setup(gym.make(SMALL)).observe([0.0], [0.0], [1.0])
    with pytest.raises(ValueError, match=message):
        agent.observe(*data)
    assert len(agent.posterior.inputs) == 1


@pytest.mark.parametrize(
    "settings",
    [
        *[{"seed": -1}, {"planner": "best"}, {"posterior": "dense"}, {"sampler": 1}, {"reward": 1}, {"terminal": 1}],
        *[{"prior": "rbf"}, {"prior": {"scale": 1}}, {"horizon": 0}, {"device": "abacus"}, {"device": "cuda:99"}],
        *[{"beta": -1}, {"region": "cube"}, {"sede": 0}],
    ],
)
def test_a_wrong_argument_is_named(settings):
    with pytest.raises((ValueError, TypeError), match=next(iter(settings))):
        GPUCRL(**settings)


def test_mismatches_are_refused():
    with pytest.raises(ValueError, match="bandits"):
        GPTS().learn(gym.make(SMALL))
    with pytest.raises(ValueError, match="another environment"):
        GPPSRL().learn(gym.make(SMALL), 3).learn(gym.make("GPMDP-v0"), 3)
    with pytest.raises(ValueError, match="supports one RBF or Matérn kernel, got linear"):
        GPPSRL(sampler="botorch").learn(gym.make("GPMDP-Linear-v0"))
    with pytest.raises(ValueError, match="VecNormalize"):
        GPPSRL().learn(VecNormalize(DummyVecEnv([lambda: gym.make(SMALL)])))
    with pytest.raises(RuntimeError, match="setup"):
        GPPSRL().predict([0.0])


def test_a_task_that_a_wrapper_has_made_untrue_is_not_used():
    env = gym.wrappers.TransformReward(gym.make(SMALL), lambda reward: -reward)
    with pytest.warns(UserWarning, match="TransformReward"):
        agent = GPPSRL(seed=0).learn(env, episodes=1)
    assert len(agent.posterior.inputs) == 20


@pytest.mark.parametrize("env_id", ["GPMDP-v0", SMALL, "GPBandit-v0"])
def test_the_belief_plot_shows_the_data(env_id):
    env = gym.make(env_id)
    agent = GPPSRL(seed=0).learn(env, episodes=2)
    np.testing.assert_array_equal(plot_belief(agent, env).axes[2].lines[-1].get_xydata(), agent.posterior.inputs[:, :2])


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("settings", [{}, {"posterior": "sparse"}, {"planner": "mpc"}, {"sampler": "botorch"}])
def test_cuda_gives_the_cpus_posterior_and_learns(settings, solved):
    env = RecordRegret(gym.make(SMALL), solved(SMALL))
    posterior = GPPSRL(seed=0, device="cuda", **settings).learn(env, episodes=20).posterior
    expected = reference.posterior(
        "rbf", posterior.inputs, posterior.targets, posterior.inputs[:9], 0.1, lengthscale=(0.5, 1)
    )
    np.testing.assert_allclose(posterior.mean(posterior.inputs[:9]), expected[0], atol=0.02)
    assert env.regrets[-8:].mean() < 0.3 * env.regrets[:3].mean()


def test_learning_on_keeps_the_planners_grid():
    env = gym.make(SMALL)
    agent = GPPSRL(seed=0).learn(env, episodes=1)
    layout = agent.start_episode().policy.layout
    assert agent.learn(env, episodes=1).start_episode().policy.layout is layout
