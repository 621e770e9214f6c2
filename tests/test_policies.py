"""`Agent.policy`, `Agent.plan`, and the agents that are written with them."""

import copy
import io

import gymnasium as gym
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from systems import Slider, slider_log, slider_reward

from gp_mdp_envs import RecordRegret, solve
from gp_mdp_envs.functions.base import product
from gp_mdp_envs.functions.lattices import tabulating
from gp_mdp_envs.mdp import rollout
from psrl_agent import GPPSRL, Agent, GPBestDraw, GPBonus, GPGreedy, GPNoisyGreedy, OnlinePSRL, Plant

PLANNERS = "grid", "value", "mpc"


class Curious(Agent):
    def policy(self, posterior, rng, episode):
        std = posterior.std_function()
        return self.plan(posterior.mean_function(), rng, bonus=lambda x: std.evaluate(x).norm(dim=1))


class Given(Agent):
    """Plays what `make(agent, posterior, rng)` returns."""

    def policy(self, posterior, rng, episode):
        return self.make(self, posterior, rng)


def playing(make, **settings):
    agent = Given(seed=0, **settings)
    agent.make = make
    return agent


def small(**arguments):
    return gym.make("GPMDP-1D-v0", **{"horizon": 8} | arguments)


def elsewhere(states, actions):
    return 2 * np.exp(-2 * (states[:, 0] + 1) ** 2) - 0.3 * (actions[:, 0] - 0.2) ** 2


def bonus_elsewhere(x):
    return 2 * (-2 * (x[:, 0] + 1) ** 2).exp() - 0.3 * (x[:, 1] - 0.2) ** 2


@pytest.mark.parametrize("planner", PLANNERS)
def test_a_plan_with_a_bonus_is_one_for_the_sum_of_the_rewards(planner):
    env, rng = small(), np.random.default_rng(0)
    reward, f = env.unwrapped.task.reward, env.unwrapped.mdp.dynamics
    summed = small(reward=lambda s, a: reward(s, a) + elsewhere(s, a), reward_bound=4.0)
    agent, best = GPPSRL(seed=0, planner=planner).setup(env), solve(summed).value
    plain, plan, again = agent.plan(f, rng), agent.plan(f, rng, bonus=bonus_elsewhere), agent.plan(f, rng)
    mdp = summed.unwrapped.mdp
    earned = rollout.returns(mdp, plan, rollout.start_states(mdp, 100, rng), rng).mean()
    assert [earned, plan.value] == pytest.approx([best, best], rel=0.07)
    assert [plain.value, again.value] == pytest.approx([solve(env).value] * 2, rel=0.12, abs=0.1)


def test_a_grids_value_goes_on_where_its_backups_have_settled():
    env = gym.make("GPMDP-v0", horizon=40, mdp_seed=1000)
    plan = GPPSRL(seed=0).setup(env).plan(env.unwrapped.mdp.dynamics, np.random.default_rng(0))
    assert len(plan.policy.values) < 25 and plan.value == pytest.approx(solve(env).value, rel=0.03)


def test_a_bandits_plan_maximises_the_sum():
    agent = GPPSRL(seed=0).setup(gym.make("GPBandit-v0"))
    plan = agent.plan(lambda x: x[:, :1], np.random.default_rng(0), bonus=lambda x: 3 - x.square().sum(1))
    assert plan.value == pytest.approx(3.25, abs=1e-3)
    assert plan.act(0, np.zeros((1, 0)))[0] == pytest.approx([0.5, 0], abs=0.01)


def on_slider(agent):
    return agent.setup(Slider()).observe(*slider_log(60))


def test_the_mpc_takes_a_bonus_and_tells_its_value():
    agent = on_slider(GPPSRL(seed=0, horizon=8, reward=slider_reward, plant=Plant()))
    mean, rng = agent.posterior.mean_function(), np.random.default_rng(0)
    plain, raised = agent.plan(mean, rng), agent.plan(mean, rng, bonus=lambda x: 0 * x[:, 0] + 1)
    assert raised.value - plain.value == pytest.approx(8, abs=0.3)
    pulled = agent.plan(mean, rng, bonus=lambda x: -20 * (x[:, 0] + 0.5) ** 2)
    assert pulled.act(0, np.zeros((1, 1))) < -0.5 and plain.act(0, np.zeros((1, 1))) > 0.5


def test_a_policy_of_any_kind_keeps_to_a_plants_limits():
    class Forward:
        def act(self, step, states):
            return np.ones((len(states), 1))

    plant = Plant(limits={0: (None, 0.5)})
    episode = on_slider(playing(lambda *_: Forward(), horizon=8, reward=slider_reward, plant=plant)).start_episode()
    positions = [np.zeros(1)]
    for _ in range(20):
        positions.append(positions[-1] + 0.25 * episode.act(positions[-1]) - 0.1)
    assert positions[1] == pytest.approx(0.15) and 0.3 < max(positions) < 0.5


@pytest.mark.parametrize("planner", PLANNERS)
@pytest.mark.parametrize(
    ("bonus", "message"),
    [
        (lambda x: x, r"bonus must map a tensor \[n, 2\] to \[n\]"),
        (lambda x: x[:, :1], "bonus must map"),
        (lambda x: 1.0, "bonus must map"),
        (lambda x: x[:, 1].log(), "bonus returned NaN"),
        (0.5, r"bonus\(x\)"),
    ],
)
def test_a_faulty_bonus_is_named_before_the_first_step(planner, bonus, message):
    agent = playing(lambda agent, posterior, rng: agent.plan(posterior.draw(rng), rng, bonus=bonus), planner=planner)
    with pytest.raises((TypeError, ValueError), match=message):
        agent.learn(small(), episodes=1)
    assert agent.num_timesteps == 0


def test_policy_must_return_a_policy():
    with pytest.raises(TypeError, match="policy must return what plan gives"):
        playing(lambda agent, posterior, rng: posterior.draw(rng)).learn(small(), episodes=1)


@pytest.mark.parametrize("kind", [Curious, GPBonus, GPBestDraw, GPNoisyGreedy, OnlinePSRL])
def test_each_learns_and_goes_on_after_load_as_if_it_had_not_stopped(kind):
    env, file = RecordRegret(small(horizon=20)), io.BytesIO()
    agent = kind(seed=0).learn(env, episodes=12)
    agent.save(file)
    file.seek(0)
    assert kind.load(file).learn(small(horizon=20), episodes=2).history == agent.learn(env, episodes=2).history
    assert env.regrets[-3:].mean() < 0.6 * env.regrets[0]


def test_without_their_exploration_the_rivals_are_greedy():
    logged = GPPSRL(seed=1).learn(small(), episodes=5).posterior
    x, states = logged.inputs, np.linspace(-1, 1, 5)[:, None]
    agents = GPGreedy(), GPBonus(weight=0), GPNoisyGreedy(noise=0), GPBestDraw(exploration=0)
    first, *others = (
        each.setup(small()).observe(x[:, :1], x[:, 1:], logged.targets).predict(states)[0] for each in agents
    )
    assert all(each == pytest.approx(first, abs=1e-6) for each in others)


def test_the_best_of_several_draws_promises_more_than_one():
    def promised(candidates):
        agents = (GPBestDraw(candidates=candidates, exploration=1).setup(small()) for _ in range(12))
        return np.mean(
            [each.policy(each.posterior, np.random.default_rng(i), 1).value for i, each in enumerate(agents)]
        )

    assert promised(4) > 1.3 * promised(1)


def test_noise_has_its_size_and_falls():
    agent = GPNoisyGreedy(noise=0.2, decay=0.5).setup(small(reward=lambda s, a: -(a[:, 0] ** 2)))
    for episode, size in ((1, 0.2), (4, 0.1)):
        policy = agent.policy(agent.posterior, np.random.default_rng(0), episode)
        assert policy.act(0, np.zeros((500, 1))).std() == pytest.approx(size, rel=0.1)


@pytest.mark.parametrize("env_id", ["GPMDP-v0", "GPMDP-Factored-v0"])
def test_a_draw_that_follows_an_episode_keeps_its_random_numbers(env_id):
    env, rng = gym.make(env_id).unwrapped, np.random.default_rng(0)
    x = rng.uniform(-1, 1, (30, env.task.input_dim))
    y = env.mdp.dynamics(x) + 0.1 * rng.standard_normal((30, env.task.state_dim))
    before = GPPSRL().setup(env).posterior.conditioned(x[:20], y[:20])
    after, far = before.updated(x[20:25], y[20:25]).updated(x[25:], y[25:]), x + 20
    for _ in range(2):  # the second time from what the first has kept
        first, second = copy.deepcopy(rng), copy.deepcopy(rng)
        assert after.draw(first)(far) == pytest.approx(before.draw(second)(far), abs=1e-6)
        assert first.random() == second.random()
    draws, whole = np.array([after.draw(rng)(x[-3:]) for _ in range(300)]), before.conditioned(x[20:], y[20:])
    assert np.abs((draws.mean(0) - whole.mean(x[-3:])) / whole.std(x[-3:])).max() < 0.25
    assert (draws.var(0) / whole.std(x[-3:]) ** 2).mean() == pytest.approx(1, abs=0.12)


@given(st.floats(0.05, 2), st.sampled_from(["rbf", "matern32"]))
def test_a_narrower_draw_lies_between_the_mean_and_the_draw(share, kernel):
    x = np.random.default_rng(0).uniform(-1, 1, (12, 2))
    agent = GPPSRL(exploration=share).setup(small(kernel=kernel)).observe(x[:6, :1], x[:6, 1:], np.sin(3 * x[:6, :1]))
    mean, draw = agent.posterior.mean(x), agent.posterior.draw(np.random.default_rng(1))(x)
    assert agent.believe(agent.posterior, np.random.default_rng(1), 1)(x) == pytest.approx(mean + share * (draw - mean))


@pytest.mark.parametrize(("kernel", "error"), [("rbf", 0.005), ("matern32", 0.13), ("linear", 0.001)])
def test_the_quick_standard_deviations_are_close_to_the_exact(kernel, error):
    posterior = GPPSRL(seed=0).learn(gym.make("GPMDP-v0", kernel=kernel, action_dim=1), episodes=8).posterior
    axes = [torch.linspace(-3, 3, 41), torch.linspace(-3, 3, 41), torch.linspace(-1, 1, 17)]
    x, std = product(axes), posterior.std_function()
    exact = std.evaluate(x.double())
    assert (std.evaluate(x) - exact).abs().max() < 2e-3
    with tabulating(x, axes):
        assert 0 < (std.evaluate(x.clone()) - exact).abs().max() < error
        assert (std.evaluate(x.double() + 0.5) - torch.from_numpy(posterior.std(x.numpy() + 0.5))).abs().max() < 1e-5


def test_updates_keep_the_last_values_until_the_data_have_grown_by_half():
    env = small(horizon=20)
    agent = OnlinePSRL(seed=0).setup(env)
    for expected in ([0, 3, 6, 9, 13, 19], [0, 9]):
        episode, observation, solved, values, rows = agent.start_episode(), env.reset(seed=0)[0], [], None, []
        for step in range(20):
            action = episode.act(observation)
            solved, values = solved + [step] * (episode.policy.values is not values), episode.policy.values
            rows.append((observation, action, observation := env.step(action)[0]))
        agent.observe(*map(np.array, zip(*rows[:-1], strict=True)))
        assert solved == expected


@pytest.mark.slow
def test_following_the_data_finds_a_far_reward_with_far_less_regret():
    def regret(kind):
        envs = [RecordRegret(gym.make("GPMDP-Deep-v0", depth=6, mdp_seed=seed)) for seed in range(3)]
        return sum(kind(seed=0).learn(env, episodes=12) and env.regrets.sum() for env in envs)

    assert regret(OnlinePSRL) < 0.6 * regret(GPPSRL)
