import gymnasium as gym
import numpy as np
import pytest
from known_rewards import inverted_pendulum_terminal, mountain_car_reward, mountain_car_terminal, pendulum_reward
from own_environment import Tank

from psrl_agent import GPPSRL, GPUCRL, GPGreedy, Prior


def pendulum_data(count, seed):
    """Starts at all speeds, so that some transitions hit the speed limit."""
    env, rng, rows = gym.make("Pendulum-v1").unwrapped, np.random.default_rng(seed), []
    env.reset(seed=seed)
    for angle, speed, torque in rng.uniform([-np.pi, -8, -2], [np.pi, 8, 2], (count, 3)):
        env.state = np.array([angle, speed])
        rows.append(([np.cos(angle), np.sin(angle), speed], [torque], *env.step([torque])[:2]))
    return [np.array(column) for column in zip(*rows, strict=True)]


@pytest.mark.parametrize("bounds", [[1, 1, 8], [np.inf] * 3], ids=["declared", "undeclared"])
def test_the_speed_limit_does_not_wreck_the_model(bounds):
    data, (states, actions, reached, _) = pendulum_data(300, 0), pendulum_data(300, 1)
    assert (np.abs(data[2][:, 2]) == 8).sum() >= 5
    high = np.array(bounds, np.float32)
    agent = GPPSRL(horizon=200, reward=pendulum_reward)
    agent.setup(observation_space=gym.spaces.Box(-high, high), action_space=gym.spaces.Box(-2.0, 2.0, (1,)))
    errors = agent.observe(*data).posterior.mean(np.hstack([states, actions])) - reached
    assert np.sqrt(np.mean(errors[np.abs(reached[:, 2]) < 7] ** 2)) < 0.004
    np.testing.assert_array_equal(agent.posterior.targets, data[2])


@pytest.mark.parametrize("solver", ["auto", "exact"])
def test_fits_find_the_noise_and_the_inputs_that_matter_in_any_units(solver):
    def fitted(unit, offset):
        rng, space = np.random.default_rng(0), gym.spaces.Box(-np.inf, np.inf, (1,), float)
        states, actions = rng.uniform(-1, 1, (2, 400, 1))
        reached = states + np.sin(3 * states) + 0.05 * rng.standard_normal((400, 1))
        agent = GPPSRL(horizon=5, posterior=solver).setup(observation_space=space, action_space=Tank.action_space)
        return agent.observe(unit * states + offset, actions, unit * reached + offset).posterior

    plain, scaled = fitted(1, 0), fitted(1e-4, 5)
    lengthscales = plain.fit.kernel.lengthscales
    assert plain.noise_std == pytest.approx(0.05, rel=0.2) and lengthscales[1] > 5 * lengthscales[0]
    assert scaled.noise_std == pytest.approx(1e-4 * plain.noise_std, rel=0.02)
    assert (scaled.mean([5 + 0.3e-4, 0.1]) - 5) / 1e-4 == pytest.approx(0.3 + np.sin(0.9), abs=0.03)


class Awkward(gym.Env):
    """Noise-free, with the same start every time, a constant coordinate, and a flag that lives on its bounds."""

    action_space = gym.spaces.Box(-1.0, 1.0, (1, 1))

    def __init__(self, bound=2.0, shape=(3,), fails_after=None):
        low, high = np.array([-bound, 5, 0]).reshape(shape), np.array([bound, 5, 1]).reshape(shape)
        self.observation_space, self.fails_after, self.steps = gym.spaces.Box(low, high, dtype=float), fails_after, 0

    def observation(self):
        return np.array([self.x, 5.0, 1.0]).reshape(self.observation_space.shape)

    def reset(self, *, seed=None, options=None):
        self.x = 0.0
        return self.observation(), {}

    def step(self, action):
        assert action in self.action_space
        reward, self.steps = -((self.x - 0.5) ** 2), self.steps + 1
        self.x = np.nan if self.steps == self.fails_after else 0.8 * self.x + 0.3 * action.item()
        return self.observation(), reward, False, False, {}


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


@pytest.mark.filterwarnings("ignore:.*Box")
def test_nan_from_the_environment_stops_learning_and_loses_nothing():
    agent = GPPSRL(seed=0, horizon=12)
    with pytest.raises(ValueError, match="observation after step 5 must be finite"):
        agent.learn(Awkward(fails_after=17), episodes=3)
    assert len(agent.history) == 1 and len(agent.posterior.inputs) == 16
    assert len(agent.learn(Awkward(), episodes=1).history) == 2


class Cliff(gym.Env):
    """Going right pays more and more, until the edge at 1 ends the episode with `prize`."""

    observation_space, action_space = gym.spaces.Box(-2.0, 2.0, (1,), float), gym.spaces.Box(-1.0, 1.0, (1,))

    def __init__(self, prize):
        self.prize = prize

    def reset(self, *, seed=None, options=None):
        self.x = np.array([0.5])
        return self.x, {}

    def step(self, action):
        reward, self.x = 1 + 0.3 * self.x.item(), (self.x + 0.3 * action).clip(-2, 2)
        return self.x, reward + self.prize * (self.x.item() > 1), self.x.item() > 1, False, {}


@pytest.mark.slow
@pytest.mark.parametrize(("prize", "at_least"), [(0, 19), (100, 115)])
def test_termination_and_what_it_pays_are_learned(prize, at_least):
    """The best play waits by the edge, and jumps at the end if that pays."""
    returns = []
    for seed in range(4):  # how many falls it takes to find the edge is a matter of luck, and of rounding
        states, actions = np.random.default_rng(seed).uniform(-1, 1, (2, 300, 1))
        reached = states + 0.3 * actions
        ended = reached[:, 0] > 1
        agent = GPPSRL(seed=seed, horizon=15).setup(Cliff(prize))
        agent.observe(states, actions, reached, 1 + 0.3 * states[:, 0] + prize * ended, terminated=ended)
        returns += [record["return"] for record in agent.learn(Cliff(prize), episodes=12).history]
    assert np.mean(np.array(returns) > at_least) >= 2 / 3


def test_a_given_terminal_is_avoided_without_ever_having_been_seen():
    states, actions = np.random.default_rng(0).uniform(-1, 0.7, (2, 50, 1))
    agent = GPPSRL(seed=0, horizon=15, reward=lambda s, a: 1 + 0.3 * s[:, 0], terminal=lambda s: s[:, 0] > 0.95)
    agent.setup(Cliff(0)).observe(states, actions, states + 0.3 * actions).learn(Cliff(0), episodes=1)
    assert agent.history[0]["steps"] >= 14 and 0.85 < agent.posterior.targets[-5, 0] < 1


def test_redrawing_conditions_on_the_episode_so_far():
    class Counter:
        def plan(self, mdp, rng):
            sizes.append(len(agent.posterior.inputs))
            return self

        def act(self, step, states):
            return np.zeros((1, 1))

    sizes, agent = [], GPPSRL(seed=0, planner=Counter(), redraw_every=8)
    agent.learn(gym.make("GPMDP-1D-v0"), episodes=2)
    assert sizes == [0, 8, 16, 19, 27, 35]


@pytest.mark.parametrize(
    ("spaces", "message"),
    [
        ({"action_space": gym.spaces.Discrete(33)}, "action space Discrete.*up to 32 values"),
        ({"action_space": gym.spaces.MultiDiscrete([2, 2])}, "action space MultiDiscrete"),
        ({"action_space": gym.spaces.Box(-np.inf, np.inf, (1,))}, "action space"),
        ({"observation_space": gym.spaces.Dict(x=gym.spaces.Text(3))}, "observation space Dict"),
        ({"observation_space": gym.spaces.Box(0, 255, (64, 64, 3), np.uint8)}, "up to 64"),
        ({}, "horizon="),
    ],
)
def test_what_is_unsupported_is_refused_before_the_first_step(spaces, message):
    with pytest.raises(ValueError, match=message):
        GPPSRL().learn(type("Unplayable", (Tank,), spaces | {"reset": None})())


@pytest.mark.slow
def test_pendulum_is_swung_up_by_the_third_episode():
    agent = GPPSRL(seed=0, reward=pendulum_reward).learn(gym.make("Pendulum-v1"), 600)
    assert agent.history[2]["return"] > -400 and len(agent.posterior.inputs) == 600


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
