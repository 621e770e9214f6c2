"""Agents on tasks that leave the prior or the reward untold; and exploring only while that can pay."""

import gc
import types

import gymnasium as gym
import numpy as np
import pytest
from training import reloaded

from gp_mdp_envs import MDP, Function, MDPEnv, Prior, RecordRegret, Task
from gp_mdp_envs.mdp.rewards import Reward
from psrl_agent import GPPSRL, GPGreedy, OnlinePSRL
from psrl_agent.agents.algorithms import ALGORITHMS
from psrl_agent.bench import EnvSpec
from psrl_agent.bench.baselines import BASELINES
from psrl_agent.bench.run.sealed_env import make_env, sealed_env

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def short(env_id="GPMDP-1D-v0", **arguments):
    return gym.make(env_id, horizon=10, **arguments)


@pytest.mark.parametrize("name", sorted(ALGORITHMS.keys() - {"ts", "ucb"}))
@pytest.mark.parametrize("tell", [(), ("prior",), ("prior", "reward")])
def test_every_algorithm_plans_on_what_it_is_told(name, tell):
    agent = ALGORITHMS[name](seed=0).learn(short(tell=tell, nuisance=1), episodes=2)
    assert (agent.task.prior is None, agent.task.reward is None) == ("prior" not in tell, "reward" not in tell)
    assert np.isfinite(agent.start_episode().plans[0].value) and len(agent.posterior.inputs) == 18


def test_a_problem_of_ones_own_gets_the_same_model_by_asking_for_a_fit():
    task = Task(
        state_dim=2, horizon=15, action_low=[-1], action_high=[1], noise_std=0.02, reward=lambda s, a: -abs(s[:, 1] - 1)
    )
    env = MDPEnv(MDP(task, lambda s, a: np.c_[np.cos(3 * s[:, 1]), s[:, 1] + 0.3 * a[:, 0]]))
    agent = OnlinePSRL(seed=0, prior="fit").learn(env, episodes=5)
    assert (agent.check().dependence.loc["coordinate 1"] > 0.5).tolist() == [False, True, True]
    assert agent.history[-1]["return"] > -3.5  # the best is about −2.4


@pytest.mark.parametrize(("arguments", "first"), [({"nuisance": 1}, 0), ({"tell": "reward"}, 2)])
def test_a_told_goal_beyond_the_data_is_headed_for_though_actions_cost(arguments, first):
    def reward(states, actions):
        return 0.9 * (states[:, 0] > 3) - 0.01 * actions[:, 0] ** 2

    physics = {"mean": lambda s, a: s + 0.3 * a, "signal_std": 0.03, "noise_std": 0.02}
    agent = GPPSRL(seed=0).learn(gym.make("GPMDP-1D-v0", reward=reward, **physics, **arguments), episodes=4)
    assert min(each["return"] for each in agent.history[first:]) > 5


def test_a_subclass_with_its_own_beliefs_always_plays_them():
    class Own(OnlinePSRL):
        def believe(self, posterior, rng, episode):
            calls.append(episode)
            return posterior.draw(rng)

    calls = []
    Own(seed=0, update_every=None).learn(short(), episodes=2)
    assert calls == [1, 2]


def test_a_benchmarks_reward_does_not_show_the_rotation():
    env = make_env(spec := EnvSpec("GPMDP-Mixed-v0", episodes=1), 0)
    sealed, truth = sealed_env(env, spec, 0), env.unwrapped.mdp
    assert not any(each is truth.reward.function for each in reachable(sealed))
    assert sealed.task.reward(np.ones(4), [0, 0]) == truth.reward(np.ones(4), [0, 0])


def test_a_model_of_ones_own_needs_no_prior_to_be_planned_on():
    class Still:
        def __init__(self, task):
            pass

        def conditioned(self, inputs, targets):
            return self

        def draw(self, rng):
            return lambda x: x[:, :1] + x[:, 1:]

    agent = GPPSRL(seed=0, model=Still).learn(short(tell="reward"), episodes=2)
    assert agent.predict([1.0])[0] == pytest.approx(0.5, abs=0.05)


def test_an_untold_cost_of_actions_is_learned_and_planned_for():
    env = short(tell="prior", reward=lambda s, a: 0.5 * np.exp(-(s[:, 0] ** 2)) - 0.2 * (a[:, 0] - 0.5) ** 2)
    episode = OnlinePSRL(seed=0).learn(env, episodes=4).start_episode(deterministic=True)
    assert episode.policy.act(9, np.zeros((1, 1))) == pytest.approx(0.5, abs=0.15)  # the last step


def test_a_bandit_with_no_prior():
    env = RecordRegret(gym.make("GPBandit-v0", action_dim=1, tell=()))
    ALGORITHMS["ts"](seed=0).learn(env, episodes=40)
    assert env.regrets[-10:].mean() < 0.2 * env.regrets[:8].mean()


@pytest.mark.slow
def test_blocks_are_found_among_nuisance_planned_on_and_shown():
    env = RecordRegret(gym.make("GPMDP-Factored-v0", blocks=2, block_states=1, nuisance=2, tell="reward"))
    agent = OnlinePSRL(seed=0).learn(env, episodes=6)
    first, second = np.delete(range(4), nuisance := env.unwrapped.mdp.task.prior.nuisance)
    check = agent.check()
    found = [np.flatnonzero(each > 0.5).tolist() for each in check.dependence.to_numpy()]
    assert (found[first], found[second]) == ([first, 4], [second, 5])
    assert f"depend on coordinate {nuisance[0]}, coordinate {nuisance[1]}." in repr(check)
    assert agent.start_episode(deterministic=True).policy.blocks == [((first,), (4,)), ((second,), (5,))]
    assert env.regrets[-2:].mean() < 0.2 * env.regrets[0]


@pytest.mark.slow
@pytest.mark.parametrize("tell", [("prior",), ()])
def test_a_hidden_reward_is_found_by_sampling_and_not_by_greed(tell):
    def best(agent):
        return agent.learn(gym.make("GPMDP-Hidden-v0", depth=6, tell=tell), episodes=15).transitions.rewards.max()

    assert best(OnlinePSRL(seed=0)) > 0.9 and best(GPGreedy(seed=0, update_every=1)) < 0.1


def test_a_told_prior_of_the_reward_is_used_from_the_first_step():
    agent = OnlinePSRL(seed=0).setup(env := short("GPMDP-Reward-v0", nuisance=1))
    assert agent.start_episode().policy.blocks[0].states == tuple(np.delete(range(3), agent.task.prior.nuisance))
    seen = agent.learn(env, episodes=1).transitions
    np.testing.assert_allclose(agent.knowledge.belief.rewards.mean(seen.inputs)[:, 0], seen.rewards, atol=0.01)


@pytest.mark.parametrize(
    ("env_id", "arguments"),
    [
        ("GPMDP-1D-v0", {"tell": ()}),
        ("GPMDP-1D-v0", {"nuisance": 1}),
        ("GPMDP-Reward-v0", {"state_dim": 1, "action_dim": 1}),
        ("GPMDP-Reward-v0", {"state_dim": 1, "action_dim": 1, "tell": "reward", "nuisance": 1}),
        ("GPMDP-Mixed-v0", {"block_states": 1}),
    ],
)
def test_a_saved_agent_goes_on_as_it_would_have(env_id, arguments):
    agent = OnlinePSRL(seed=0).learn(short(env_id, **arguments), episodes=2)
    loaded, state = reloaded(agent), np.zeros(agent.task.state_dim)
    np.testing.assert_array_equal(loaded.predict(state)[0], agent.predict(state)[0])
    first, second = (each.learn(short(env_id, **arguments), episodes=1).history for each in (agent, loaded))
    assert first == second


def test_another_untold_environment_with_the_same_spaces_is_refused():
    agent = GPPSRL(seed=0).learn(short("GPMDP-v0", tell=()), episodes=1)
    for other in (short("GPMDP-Explore-v0", tell=()), short("GPMDP-Reward-v0", tell=())):
        with pytest.raises(ValueError, match="another environment"):
            agent.learn(other, episodes=1)


def test_a_vector_of_one_untold_mdp_is_learned_from():
    envs = gym.make_vec("GPMDP-1D-v0", 2, horizon=10, tell=(), vectorization_mode="sync")
    assert len(GPPSRL(seed=0).learn(envs, episodes=4).posterior.inputs) == 36


def reachable(start):
    """Through attributes, containers and closures, but not through classes' and modules' globals."""
    seen, waiting = {}, [start]
    while waiting:
        if id(each := waiting.pop()) in seen or isinstance(each, type | types.ModuleType):
            continue
        seen[id(each)] = each
        waiting += each.__closure__ or () if isinstance(each, types.FunctionType) else gc.get_referents(each)
    return list(seen.values())


@pytest.mark.parametrize("tell", [[], ["prior"], ["reward"]])
def test_nothing_untold_can_be_reached_from_a_benchmarks_environment(tell):
    spec = EnvSpec("GPMDP-Hidden-v0", {"tell": tell, "max_episode_steps": 5}, episodes=2)
    sealed = sealed_env(make_env(spec, 987654), spec, 987654)
    sealed.reset()
    sealed.step(sealed.action_space.sample())
    found = reachable(sealed)
    assert not any(isinstance(each, MDP | Function) or (type(each) is int and each == 987654) for each in found)
    assert any(isinstance(each, Prior) for each in found) == ("prior" in tell)
    assert any(isinstance(each, Reward) for each in found) == ("reward" in tell)
    assert sealed.task.horizon == 5


@pytest.mark.parametrize("name", ["sac", "pets"])
def test_baselines_keep_their_tuned_settings_where_the_prior_is_untold(name):
    told, untold = (BASELINES[name].settings_for(gym.make("GPMDP-v0", tell=tell)) for tell in ("prior", ()))
    assert told == untold != BASELINES[name].settings_for(gym.make("Pendulum-v1"))


class Watched(OnlinePSRL):
    def policy(self, posterior, rng, episode):
        plan = super().policy(posterior, rng, episode)
        self.own_settings.setdefault("explored", {})[episode] = self._call.outlook.explores
        return plan


def explored(env, *budgets, **settings):
    agent = Watched(seed=0, **settings)
    for episodes in budgets:
        agent.learn(env, episodes=episodes)
    return list(agent.own_settings["explored"].values())


@pytest.mark.slow
def test_it_explores_while_there_is_much_to_gain_and_time_to_use_it():
    deep = gym.make("GPMDP-Deep-v0", depth=10)
    assert explored(deep, 3) == [True, True, False]
    assert explored(deep, 1, 1, 1) == [False, True, True]
    assert not any(explored(gym.make("GPMDP-1D-v0"), 12)[6:])
    assert explored(deep, 2, time_sensitive=False) == [None, None]


def test_the_rewards_unit_and_zero_do_not_decide_it():
    def decisions(unit, zero):
        bump = gym.make("GPMDP-1D-v0").unwrapped.task.reward
        return explored(short(reward=lambda s, a: unit * bump(s, a) + zero, reward_bound=np.inf), 6)

    assert decisions(1, 0) == decisions(64, -128) and len(set(decisions(1, 0))) == 2
