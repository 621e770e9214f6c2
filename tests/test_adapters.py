"""An agent learns from the problem that is being played, or says why it cannot."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecMonitor
from systems import Slider, slider_reward

from gp_mdp_envs import RecordRegret, solve
from psrl_agent import GPPSRL, GPTS, GPUCRL
from psrl_agent.agents.adapters.flattening import flattened
from psrl_agent.bench import EnvSpec, benchmark
from psrl_agent.bench.baselines import BASELINES

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
HOLDERS = {
    "alone": lambda make: make(),
    "sync": lambda make: SyncVectorEnv([make] * 2),
    "async": lambda make: AsyncVectorEnv([make] * 2),
    "dummy": lambda make: DummyVecEnv([make] * 2),
    "subprocess": lambda make: SubprocVecEnv([make] * 2, start_method="fork"),
}


def small(**arguments):
    return gym.make("GPMDP-1D-v0", **{"horizon": 6} | arguments)


class Meddler(gym.Wrapper):
    """It is none of Gymnasium's kinds of wrapper, and leaves the spaces alone."""

    def __init__(self, env, what):
        super().__init__(env)
        self.what = what

    def step(self, action):
        if self.what == "own step":
            self.env.step(action)
        seen, reward, *rest, info = self.env.step(-action if self.what == "action" else action)
        ended = rest[0] or self.what == "episode ended"
        return seen + 0.01 * (self.what == "observation"), reward - (self.what == "reward"), ended, rest[1], info


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize("what", ["observation", "action", "reward", "own step", "episode ended"])
def test_any_change_to_a_step_is_named_before_it_is_learned(what, holder):
    agent, env = GPPSRL(seed=0), HOLDERS[holder](lambda: Meddler(small(), what))
    with pytest.raises(ValueError, match=f"does not play the task.*{what}"):
        agent.learn(env, episodes=2)
    env.close()
    assert not len(agent.posterior.inputs)


def test_a_change_that_the_agent_was_told_of_or_that_changes_nothing_is_accepted():
    GPPSRL(seed=0, reward=lambda s, a: s[:, 0]).learn(Meddler(small(), "reward"), episodes=1)
    plain = GPPSRL(seed=0).learn(small(), episodes=2).history
    assert GPPSRL(seed=0).learn(gym.wrappers.RecordEpisodeStatistics(Meddler(small(), "")), episodes=2).history == plain
    with pytest.raises(ValueError, match="the reward was"):
        GPTS().learn(Meddler(gym.make("GPBandit-v0"), "reward"), episodes=1)


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize("wrapper", [gym.wrappers.NormalizeObservation, gym.wrappers.NormalizeReward])
def test_running_statistics_are_refused_wherever_they_are(wrapper, holder):
    env = HOLDERS[holder](lambda: wrapper(Slider()))
    with pytest.raises(ValueError, match=wrapper.__name__):
        GPPSRL(horizon=5).setup(env)
    env.close()


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_time_limit_is_the_horizon_with_or_without_a_spec(holder):
    for make in (lambda: gym.wrappers.TimeLimit(Slider(), 3), lambda: small(max_episode_steps=3)):
        env = HOLDERS[holder](make)
        agent = GPPSRL(seed=0).learn(env, episodes=2)
        env.close()
        assert agent.num_timesteps == 6 and agent.predict([0.0], ([3],))[1][0] == 1


@pytest.mark.slow
def test_a_time_limit_is_planned_for_and_scored_as_a_horizon_is():
    limited, short = RecordRegret(small(max_episode_steps=3)), RecordRegret(small(horizon=3))
    for env in (limited, short):
        GPPSRL(seed=0).learn(env, episodes=3)
    np.testing.assert_array_equal(limited.regrets, short.regrets)
    with pytest.raises(ValueError, match="outside RecordRegret"):
        GPPSRL().setup(gym.wrappers.TimeLimit(RecordRegret(small()), 3))
    envs = [EnvSpec("GPMDP-1D-v0", {name: 3}, label=name) for name in ("horizon", "max_episode_steps")]
    frame = benchmark(envs, "psrl,oracle", seeds=1, episodes=2, workers=1)
    np.testing.assert_array_equal(*frame["regret"].to_numpy().reshape(2, 4))


class Uneven(Slider):
    """Episodes that start on the left are cut short, so that copies drift apart."""

    def step(self, action):
        self.short = self.position[0] < 0 if self.steps == 0 else self.short
        *rest, _, info = super().step(action)
        return *rest, self.short and self.steps == 2, info


VECTORS = HOLDERS | {
    f"{kind.__name__} {mode.name}": lambda make, kind=kind, mode=mode: kind([make] * 2, autoreset_mode=mode)
    for kind in (SyncVectorEnv, AsyncVectorEnv)
    for mode in (AutoresetMode.SAME_STEP, AutoresetMode.DISABLED)
}


@pytest.mark.parametrize("holder", VECTORS)
def test_every_copy_starts_afresh_at_the_agents_horizon_and_callbacks_see_its_own_info(holder):
    def check(names, _):
        for reached, info, done in zip(names["new_obs"], names["infos"], names["dones"], strict=True):
            assert info.get("position", reached[0]) == reached[0] and ("episode" in info) == done
            lengths.extend([(info["episode"]["l"], info["inner"]["steps"])] if done else [])

    env, lengths = VECTORS[holder](Uneven), []
    SyncVectorEnv([Slider], autoreset_mode=AutoresetMode.SAME_STEP).close()  # older releases share its mode
    agent = GPPSRL(seed=0, horizon=5, reward=slider_reward, prior={"noise_std": 0.05}).learn(
        env, episodes=10, callback=check
    )
    env.close()
    assert set(lengths) == {(2, 2), (5, 5)}
    x = agent.posterior.inputs
    np.testing.assert_allclose(agent.posterior.targets[:, 0], x[:, 0] + 0.25 * x[:, 1], atol=1e-9)


def test_the_autoreset_mode_is_the_instances_own():
    env = SyncVectorEnv([small] * 2, autoreset_mode=AutoresetMode.SAME_STEP)
    env.metadata = env.metadata | {"autoreset_mode": AutoresetMode.NEXT_STEP}
    assert GPPSRL(seed=0).learn(env, episodes=4).num_timesteps == 24


def test_a_vector_that_cannot_reset_one_copy_is_refused():
    with pytest.raises(ValueError, match="cannot reset one copy"):
        GPPSRL(seed=0, horizon=5, reward=slider_reward).learn(VecMonitor(DummyVecEnv([Uneven] * 3)), episodes=20)


@pytest.mark.parametrize("holder", ["alone", "dummy"])
@pytest.mark.parametrize("make", [small, lambda: gym.wrappers.TimeLimit(Slider(), 6)])
def test_evaluating_on_the_training_environment_is_fine_between_episodes_only(make, holder):
    env = HOLDERS[holder](lambda: Monitor(make()))
    agent = GPPSRL(seed=0).learn(env, episodes=4, callback=EvalCallback(env, eval_freq=6, n_eval_episodes=1, verbose=0))
    assert [record["steps"] for record in agent.history] == [6] * 4 and np.abs(
        agent.posterior.inputs[-6:, 0]
    ).min() < 0.3
    with pytest.raises(ValueError, match="callback played in the training environment in the middle"):
        agent.learn(env, episodes=2, callback=lambda *_: evaluate_policy(agent, env, 1))
    assert "step" not in vars(env.unwrapped)


def test_evaluation_is_never_recorded_as_regret():
    env = Monitor(RecordRegret(small()))
    with pytest.raises(ValueError, match="RecordRegret took that for training"):
        GPPSRL(seed=0).learn(env, episodes=2, callback=EvalCallback(env, eval_freq=6, n_eval_episodes=1, verbose=0))


@pytest.mark.parametrize("kind", [np.bool_, int, torch.tensor])
def test_any_false_answer_stops_learning_and_none_does_not(kind):
    class Stop(BaseCallback):
        def _on_step(self):
            seen[:] = [(each["r"], each["l"]) for each in self.model.ep_info_buffer]
            return kind(self.num_timesteps < 14)

    seen = []
    agent = GPPSRL(seed=0).learn(small(), callback=[Stop(), lambda *_: None])
    assert agent.num_timesteps == 14 and seen == [(record["return"], 6) for record in agent.history] and len(seen) == 2
    assert GPPSRL(seed=0).learn(small(), callback=lambda *_: kind(False)).num_timesteps == 1


@pytest.mark.parametrize("holder", HOLDERS)
def test_an_environments_own_attributes_are_left_to_it(holder):
    class Nosy(Slider):
        def __init__(self):
            self.task, self.env, self.venv, self.envs, self.num_envs = (x for x in "reach"), self, self, [], 7
            self.horizon, self.mdp, self.call, self.step_wait, self.env_method = 2, None, 1, 1, 1

    env = HOLDERS[holder](Nosy)
    assert [record["steps"] for record in GPPSRL(seed=0, horizon=4).learn(env, episodes=2).history] == [4, 4]
    env.close()


@pytest.mark.parametrize(("algorithm", "planner"), [(GPPSRL, "grid"), (GPPSRL, "mpc"), (GPUCRL, "grid")])
def test_an_action_with_equal_bounds_is_no_obstacle(algorithm, planner):
    env = Slider()
    env.action_space = gym.spaces.Box(np.array([-1.0, 2.0]), np.array([1.0, 2.0]), dtype=np.float64)
    agent = algorithm(seed=0, horizon=10, reward=slider_reward, planner=planner).learn(env, episodes=3)
    assert agent.history[-1]["return"] > -2.6 and (agent.posterior.inputs[:, 2] == 2).all()


@pytest.mark.slow
def test_torchs_default_dtype_changes_nothing():
    def results():
        learners = [
            (GPPSRL(seed=0), gym.make("GPMDP-v0", horizon=3)),
            (GPUCRL(seed=0, posterior="sparse"), small(kernel="matern52")),
            (GPUCRL(seed=0, planner="mpc", sampler="botorch"), small()),
            (GPPSRL(seed=0), gym.make_vec("GPMDP-4D-v0", 2, horizon=3)),
            (GPTS(seed=0), gym.make("GPBandit-v0")),
            (GPPSRL(seed=0, horizon=8), Slider()),
        ]
        found = [agent.learn(env, episodes=2).history[-1]["return"] for agent, env in learners]
        found += [solve(env).value for env in (small(), gym.make("GPBandit-v0"), gym.make("GPMDP-4D-v0", horizon=2))]
        for name in ("sac", "tqc", "td3", "ppo"):
            model = BASELINES[name].make(small(), seed=0, **BASELINES[name].settings_for(small())).learn(24)
            found.append(model._n_updates)
        return found

    usual = results()
    torch.set_default_dtype(torch.float64)
    try:
        np.testing.assert_allclose(results(), usual, atol=1e-3)
    finally:
        torch.set_default_dtype(torch.float32)


def test_botorchs_draws_seed_no_cuda_generator(monkeypatch):
    monkeypatch.setattr(torch.cuda, "manual_seed_all", lambda seed: pytest.fail("the CUDA generators were seeded"))
    posterior = GPPSRL(sampler="botorch").setup(small()).posterior
    assert posterior.draw(np.random.default_rng(0))([0, 0]) == posterior.draw(np.random.default_rng(0))([0, 0])


@pytest.mark.parametrize("vector", [SyncVectorEnv, AsyncVectorEnv, DummyVecEnv])
@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"mdp_seed": 1}, "mdp_seed"),
        ({"kernel": "matern32"}, "prior"),
        ({"reward": lambda s, a: 0 * s[:, 0]}, "reward"),
    ],
)
def test_copies_that_are_different_problems_are_refused(vector, change, named):
    if vector is AsyncVectorEnv and named == "reward":
        change = {"reward": slider_reward}  # it must travel
    env = vector([small, lambda: small(**change)])
    with pytest.raises(ValueError, match=f"differ in their {named}"):
        GPPSRL().setup(env)
    env.close()


@pytest.mark.parametrize("event", ["_on_training_start", "_on_training_end"])
def test_a_callback_may_not_play_under_record_regret_before_or_after_training(event):
    env = RecordRegret(small())

    class Plays(BaseCallback):
        def _on_step(self):
            return True

    setattr(Plays, event, lambda self: evaluate_policy(self.model, env, 1, warn=False))
    with pytest.raises(ValueError, match="RecordRegret took that for training"):
        GPPSRL(seed=0).learn(env, episodes=1, callback=Plays())


LEAVES = st.sampled_from(
    [gym.spaces.Discrete(3, start=2), *(gym.spaces.Box(-1, 1, shape) for shape in [(), (2,), (2, 3)])]
)


def nested(parts):
    return st.lists(parts, min_size=1, max_size=3).map(gym.spaces.Tuple) | st.dictionaries(
        st.sampled_from("zab"), parts, min_size=1
    ).map(lambda named: gym.spaces.Dict(list(named.items())))


@given(nested(LEAVES | nested(LEAVES)))
def test_observations_are_flattened_in_gymnasiums_order(space):
    space.seed(0)
    samples, batch = [space.sample() for _ in range(2)], gym.vector.utils.create_empty_array(space, 2)
    expected = np.array([gym.spaces.flatten(space, each) for each in samples])
    np.testing.assert_array_equal(flattened(space, samples[0]), expected[0])
    np.testing.assert_array_equal(flattened(space, samples), expected)
    np.testing.assert_array_equal(flattened(space, gym.vector.utils.concatenate(space, samples, batch)), expected)
