"""`Agent.plan`: its bonus and its value."""

import gymnasium as gym
import numpy as np
import pytest
from systems import Slider, slider_log, slider_reward, small
from training import playing

from gp_control.mpc.sqp import SQP
from gp_mdp_envs import solve
from gp_mdp_envs.mdp import rollout
from psrl_agent import GPPSRL, GPBestDraw, Plant

PLANNERS = "grid", "value", "mpc"


def elsewhere(states, actions):
    return 2 * np.exp(-2 * (states[:, 0] + 1) ** 2) - 0.3 * (actions[:, 0] - 0.2) ** 2


def bonus_elsewhere(x):
    return 2 * (-2 * (x[:, 0] + 1) ** 2).exp() - 0.3 * (x[:, 1] - 0.2) ** 2


@pytest.mark.slow
@pytest.mark.parametrize("planner", PLANNERS)
def test_a_plan_with_a_bonus_is_one_for_the_sum_of_the_rewards(planner):
    env, rng = small(horizon=8), np.random.default_rng(0)
    reward, f = env.unwrapped.task.reward, env.unwrapped.mdp.dynamics
    summed = small(horizon=8, reward=lambda s, a: reward(s, a) + elsewhere(s, a), reward_bound=4.0)
    agent, best = GPPSRL(seed=0, planner=planner).setup(env), solve(summed).value
    plain, plan, again = agent.plan(f, rng), agent.plan(f, rng, bonus=bonus_elsewhere), agent.plan(f, rng)
    mdp = summed.unwrapped.mdp
    earned = rollout.returns(mdp, plan, rollout.start_states(mdp, 100, rng), rng).mean()
    assert [earned, plan.value] == pytest.approx([best, best], rel=0.07)
    assert [plain.value, again.value] == pytest.approx([solve(env).value] * 2, rel=0.12, abs=0.1)


@pytest.mark.slow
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


def test_the_mpcs_value_ranks_a_better_model_above_a_worse_one():
    """At best the knob goes from 0 to 0.8 at full speed. One solve may fall a little short of that."""
    agent = on_slider(GPPSRL(seed=0, horizon=8, reward=slider_reward, plant=Plant(history=0, move_cost=0)))
    speeds, values = [0.05, 0.12, 0.25, 0.5], []
    for speed in speeds:
        plan = agent.plan(lambda x, speed=speed: x[:, :1] + speed * x[:, 1:], np.random.default_rng(0))
        best = -np.maximum(0, 0.8 - speed * np.arange(8)).sum()
        values.append(plan.value)
        assert 1.15 * best < plan.value < best + 1e-6
    assert values == sorted(values)


def test_the_best_of_several_draws_solves_one_problem_for_each_and_one_for_the_action(monkeypatch):
    def counted(search, *arguments):
        calls.append(search)
        return original(search, *arguments)

    agent = on_slider(GPBestDraw(seed=0, horizon=8, reward=slider_reward, plant=Plant(), candidates=4))
    agent.start_episode(deterministic=True).act([0.0])  # a process's first plan also solves once to compile
    calls, original = [], SQP.solve
    monkeypatch.setattr(SQP, "solve", counted)
    assert agent.start_episode().act([0.0]) > 0.5
    assert len(calls) == 4 + 1
