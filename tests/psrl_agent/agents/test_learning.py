"""Agents learn: their regret falls and their returns rise."""

import gymnasium as gym
import numpy as np
import pytest
import reference
import rigs
from known_rewards import inverted_pendulum_terminal, mountain_car_reward, mountain_car_terminal, pendulum_reward
from systems import TANK_SPACES, TRAP, Awkward, Slider, run_tank, slider_log
from training import acting

from gp_mdp_envs import RecordRegret, solve
from psrl_agent import (
    GPPSRL,
    GPTS,
    GPUCB,
    GPUCRL,
    GPGreedy,
    GridPlanner,
    OnlinePSRL,
    Plant,
    Prior,
    SamplingPlanner,
    ValuePlanner,
)

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(scope="module")
def trap():
    return solve(gym.make(**TRAP))


def regrets_of(algorithm, env_id, episodes, solution):
    env = RecordRegret(gym.make(env_id), solution)
    for seed in range(3):
        algorithm(seed=seed).learn(env, episodes=episodes)
    return env.regrets.reshape(3, episodes)


COARSE = GridPlanner(state_points=81, action_points=21, radius=6.0)


def late_regret_in_a_trap(algorithm, solution, episodes=25, last=5, **settings):
    """Of three seeds, since rounding alone can send one run another way. It is a share of the optimal return."""
    env = RecordRegret(gym.make(**TRAP), solution)
    for seed in range(3):
        algorithm(seed=seed, **settings).learn(env, episodes=episodes)
    return env.regrets.reshape(3, -1)[:, -last:].mean() / solution.value


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [
        (GPPSRL, {}),
        (GPPSRL, {"planner": COARSE, "posterior": "sparse"}),
        (GPPSRL, {"planner": COARSE, "sampler": "botorch"}),
        (GPUCRL, {"planner": COARSE, "episodes": 20}),
        (GPUCRL, {"planner": COARSE, "episodes": 20, "region": "box", "beta": lambda episode: 4 / episode**0.5}),
    ],
)
def test_regret_falls_where_only_exploring_finds_the_reward(algorithm, settings, trap):
    assert late_regret_in_a_trap(algorithm, trap, **settings) < 0.25


@pytest.mark.slow
def test_regret_falls_there_with_the_sampling_planner_too(trap):
    """That planner loses about a third here."""
    planner = SamplingPlanner(lookahead=10, population=48, elites=6, iterations=4, particles=2)
    assert late_regret_in_a_trap(GPPSRL, trap, episodes=30, last=15, planner=planner, features=64) < 0.5


@pytest.mark.slow
@pytest.mark.parametrize(("algorithm", "settings"), [(GPGreedy, {}), (GPPSRL, {"exploration": 0})])
def test_regret_does_not_fall_there_without_exploring(algorithm, settings, trap):
    assert late_regret_in_a_trap(algorithm, trap, episodes=30, **settings) > 0.8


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
        for seed in range(16):  # on a quarter of MDPs greed stumbles on it too, so a few would not tell
            agent = algorithm(seed=seed, planner=GridPlanner(state_points=25, action_points=7))
            agent.learn(gym.make("GPMDP-Explore-v0", mdp_seed=seed), episodes=40)
            yield np.mean([record["return"] for record in agent.history[-8:]])

    sampling, greedy = list(late_returns(GPPSRL)), list(late_returns(GPGreedy))
    assert np.mean(sampling) > np.mean(greedy) + 2 and np.median(sampling) > 20 * 0.25  # all that the near one pays


@pytest.mark.slow
def test_four_states_are_learned():
    planner = ValuePlanner(samples=200, waves=64, rounds=4)
    envs = [gym.make("GPMDP-4D-v0", mdp_seed=seed, horizon=10) for seed in range(3)]
    agents = [GPPSRL(seed=seed, planner=planner).learn(env, episodes=16) for seed, env in enumerate(envs)]
    returns = np.array([[record["return"] for record in agent.history] for agent in agents])
    assert returns[:, -5:].mean() > 2.5 * returns[:, :3].mean()


@pytest.mark.slow
def test_following_the_data_finds_a_far_reward_with_far_less_regret():
    def regret(kind):
        envs = [RecordRegret(gym.make("GPMDP-Deep-v0", depth=6, mdp_seed=seed)) for seed in range(3)]
        return sum(kind(seed=0).learn(env, episodes=12) and env.regrets.sum() for env in envs)

    assert regret(OnlinePSRL) < 0.6 * regret(GPPSRL)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*Box")
@pytest.mark.parametrize(
    ("algorithm", "arguments", "settings"),
    [
        (GPPSRL, {}, {}),
        (GPPSRL, {"bound": np.inf, "shape": (3, 1)}, {"redraw_every": 5}),
        (GPGreedy, {"bound": 1e6}, {"posterior": "sparse"}),
        (GPUCRL, {"bound": np.inf}, {}),
        (GPPSRL, {}, {"prior": Prior(mean="state", noise_std=0.02, signal_std=0.3, lengthscale=(2, 20, 20, 2))}),
    ],
)
def test_awkward_data_are_learned(algorithm, arguments, settings):
    agent = algorithm(seed=0, horizon=12, **settings).learn(Awkward(**arguments), episodes=4)
    assert agent.history[-1]["return"] > -0.45  # the best is -0.29, and standing still gives -3


@pytest.mark.slow
def test_pendulum_is_swung_up_by_the_third_episode():
    planner = GridPlanner(state_points=21, action_points=7)  # the example has the default
    agent = GPPSRL(seed=0, reward=pendulum_reward, planner=planner).learn(gym.make("Pendulum-v1"), 600)
    assert agent.history[2]["return"] > -400 and len(agent.posterior.inputs) == 600


@pytest.mark.slow
def test_the_mountain_car_does_not_put_off_its_goal_even_if_predict_is_not_told_the_step():
    env = gym.make("MountainCarContinuous-v0")
    agent = GPPSRL(seed=0, reward=mountain_car_reward, terminal=mountain_car_terminal).learn(env, episodes=2)
    observation, total, ended = env.reset(seed=0)[0], 0.0, False
    for _ in range(500):
        if not ended:
            observation, reward, ended, _, _ = env.step(agent.predict(observation, deterministic=True)[0])
            total += reward
    assert total > 90


@pytest.mark.slow
def test_the_inverted_pendulum_is_balanced():
    pytest.importorskip("mujoco")
    env = gym.make("InvertedPendulum-v5", max_episode_steps=200)
    agent = GPPSRL(seed=0, terminal=inverted_pendulum_terminal).learn(env, 500)
    assert agent.history[-1]["steps"] == 200


@pytest.mark.slow
def test_cartpole_balances_with_nothing_given():
    agents = [GPPSRL(seed=seed).learn(gym.make("CartPole-v1"), episodes=5) for seed in range(3)]
    assert np.median([agent.history[-1]["return"] for agent in agents]) == 500


@pytest.mark.slow
def test_a_goal_that_no_reward_points_to_is_found_without_a_warning():
    """Random play never gets up the hill, and until then every step pays −1."""
    agents = [GPPSRL(seed=seed).learn(gym.make("MountainCar-v0"), episodes=5) for seed in range(3)]
    assert np.median([agent.history[-1]["return"] for agent in agents]) > -130


@pytest.mark.slow
def test_a_goal_beyond_short_plans_is_reached_with_many_states():
    """The goal is about 30 pushes away, where the sampling planner looks 20 ahead."""

    class Corridor(gym.Env):
        observation_space, action_space = gym.spaces.Box(-np.inf, np.inf, (4,), float), gym.spaces.Discrete(3)

    rng = np.random.default_rng(0)
    states, actions = rng.uniform(-1, 1, (150, 4)), rng.integers(3, size=150)
    reached = states + np.outer(0.05 * (actions - 1), [1, 0, 0, 0])
    agent = GPGreedy(seed=0, horizon=50, terminal=lambda states: states[:, 0] > 0.9).setup(Corridor())
    agent.observe(states, actions, reached, np.full(150, -1.0))
    starts = np.c_[np.linspace(-0.7, -0.4, 6), np.zeros((6, 3))]
    assert agent.predict(starts, deterministic=True)[0].tolist() == [2] * 6


@pytest.mark.slow
def test_a_cart_pole_is_swung_up_on_every_seed_in_five_trials():
    for seed in range(3):
        rig = rigs.CartPole(cart=0.6, pole=0.4)
        GPPSRL(seed=seed, horizon=30, reward=rig.reward, plant=Plant(angles=[2])).learn(rig, episodes=5)
        assert rig.succeeded(4) and not rig.succeeded(0)


@pytest.mark.slow
@pytest.mark.parametrize("prior", [{"signal_std": 0.15}, {"signal_std": 30.0}, {"lengthscale": 1.2, "noise_std": 0.6}])
def test_a_wrong_prior_is_outweighed_by_data_and_does_not_size_the_grid(prior, solved):
    env = RecordRegret(gym.make("GPMDP-1D-v0"), solved("GPMDP-1D-v0"))
    wrong, right = GPGreedy(seed=0, prior=prior).setup(env), GPGreedy().setup(env)
    grids = [agent.start_episode().policy.layout.grid.states for agent in (wrong, right)]
    assert grids[0].equal(grids[1])
    if "noise_std" not in prior:
        wrong.observe(*reference.transitions(env, 1500, spread=1.5)).learn(env, episodes=3)
        assert env.regrets.mean() < 0.3


@pytest.mark.slow
def test_a_rare_bonus_beside_a_small_cost_is_earned():
    class Bonus(Slider):
        def step(self, action):
            position, _, *rest = super().step(action)
            return position, 100.0 * (position[0] > 0.5) - 1e-3 * action[0] ** 2, *rest

    states, actions, reached = slider_log(120, seed=1)
    rewards = 100.0 * (reached[:, 0] > 0.5) - 1e-3 * actions[:, 0] ** 2
    assert 0 < (rewards > 0).mean() < 0.2
    agent = GPPSRL(seed=0, horizon=30).setup(Bonus()).observe(states, actions, reached, rewards)
    env, episode, total = Bonus(), agent.start_episode(deterministic=True), 0
    position = env.reset(seed=0)[0]
    for _ in range(30):
        position, reward, *_ = env.step(episode.act(position))
        total += reward
    assert not agent.outliers and total > 2000


@pytest.mark.slow
def test_a_rare_penalty_in_a_log_is_avoided():
    rng = np.random.default_rng(0)
    levels, flows = run_tank(lambda *_: rng.uniform(-1, 1), 300)
    paid = np.where(levels > 0.65, -50.0, levels)
    agent = GPPSRL(seed=0, horizon=20).setup(**TANK_SPACES | {"observation_space": gym.spaces.Box(-3, 3, (1,))})
    agent.observe(levels[:-1, None], flows[:, None], levels[1:, None], paid[:-1])
    assert 3 <= (paid == -50).sum() < 40 and 0.5 < run_tank(acting(agent.start_episode(True)), 15)[0].max() < 0.65
