"""What an agent is told, and the mistakes that are named before its first step."""

import dataclasses
import inspect

import gymnasium as gym
import numpy as np
import pytest
import reference
from own_environment import Tank
from own_loop import reward
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from systems import HEATER_SPACES, ONE_STATE, Slider, heater_log, slider_reward, small
from training import reloaded, slider_agent

from psrl_agent import GPPSRL, GPTS, GPUCB, GPUCRL, Plant, Prior
from psrl_agent.agents.settings import Settings

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.mark.parametrize("prior", [{"lengthscale": 0.3, "signal_std": 2}, Prior(lengthscale=0.3, signal_std=2)])
def test_a_wrong_prior_is_the_one_used(prior):
    env = gym.make("GPMDP-v0")
    posterior, x = GPPSRL(prior=prior).setup(env).observe(*reference.transitions(env, 30)).posterior, np.zeros((1, 4))
    expected = reference.posterior("rbf", posterior.inputs, posterior.targets, x, 0.1, lengthscale=0.3, signal_std=2)
    np.testing.assert_allclose(posterior.mean(x), expected[0], atol=1e-9)


def test_the_task_is_what_the_agent_has_been_told():
    env = gym.make(ONE_STATE)
    told, wrong, fitting = (GPPSRL(prior=each).setup(env).task for each in (None, {"signal_std": 3}, "fit"))
    assert told.prior == env.unwrapped.task.prior and told.reward([1.5], [0]) == 1
    assert wrong.prior != told.prior and fitting.prior is None
    bare = GPPSRL().setup(gym.make("Pendulum-v1")).task
    assert (bare.horizon, bare.prior, bare.reward, bare.noise_std) == (200, None, None, None)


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
        GPTS().learn(gym.make(ONE_STATE))
    with pytest.raises(ValueError, match="another environment"):
        GPPSRL().learn(gym.make(ONE_STATE), 3).learn(gym.make("GPMDP-v0"), 3)
    with pytest.raises(ValueError, match="supports one RBF or Matérn kernel, got linear"):
        GPPSRL(sampler="botorch").learn(gym.make("GPMDP-Linear-v0"))
    with pytest.raises(ValueError, match="VecNormalize"):
        GPPSRL().learn(VecNormalize(DummyVecEnv([lambda: gym.make(ONE_STATE)])))
    with pytest.raises(RuntimeError, match="setup"):
        GPPSRL().predict([0.0])


@pytest.mark.parametrize("algorithm", [GPPSRL, GPUCRL, GPUCB])
def test_an_environment_given_to_the_constructor_is_sent_to_learn(algorithm):
    for arguments, keywords in ((("MlpPolicy", Tank()), {}), ((), {"env": Tank()})):
        with pytest.raises(TypeError, match=r"\.learn\(env\)"):
            algorithm(*arguments, **keywords)
    assert all(field.name in inspect.getdoc(algorithm.__init__) for field in dataclasses.fields(Settings))


@pytest.mark.filterwarnings("error::UserWarning")
def test_only_an_agent_that_cannot_know_the_reward_warns_that_it_acts_at_random():
    GPPSRL(horizon=5).setup(**HEATER_SPACES).start_episode()
    GPPSRL(horizon=5).setup(**HEATER_SPACES).observe(*heater_log(), reward(*heater_log()[:2])).start_episode()
    with pytest.warns(UserWarning, match="acts at random"):
        GPPSRL(horizon=5).setup(**HEATER_SPACES).observe(*heater_log()).start_episode()


def test_a_given_prior_keeps_the_observation_bounds():
    states, actions = np.random.default_rng(0).uniform([2, -1], [3, 1], (80, 2)).T[..., None]
    agent = GPPSRL(horizon=5, reward=slider_reward, prior={"noise_std": 0.003, "lengthscale": 5.0}).setup(Slider())
    agent.observe(states, actions, (states + 0.25 * actions).clip(-3, 3))
    np.testing.assert_allclose(
        agent.posterior.mean([[2.9, 1], [2.7, 1], [2.9, 0.2]])[:, 0], [3, 2.95, 2.95], atol=0.005
    )


def test_a_random_reward_is_refused():
    rng = np.random.default_rng(0)
    with pytest.raises(ValueError, match="draws random numbers"):
        GPPSRL(horizon=10, reward=lambda s, a: rng.normal(size=len(s))).learn(Slider(), episodes=1)


def test_another_mdp_is_refused_however_it_comes():
    class Shifting(gym.Wrapper):
        def reset(self, *, seed=None, options=None):
            return self.env.reset(seed=seed, options={"mdp_seed": 3})

    agent = GPPSRL(seed=0).learn(small(), episodes=1)
    others = small(mdp_seed=3), gym.make_vec("GPMDP-1D-v0", 2, horizon=6, mdp_seed=3)
    for each in (agent, reloaded(agent)):
        for env in (*others, DummyVecEnv([lambda: small(mdp_seed=3)]), Shifting(small())):
            with pytest.raises(ValueError, match="mdp_seed was 0 and is now 3"):
                each.learn(env, episodes=1)
        assert len(each.learn(small(), episodes=1).posterior.inputs) == 10
    assert GPPSRL().setup(small()).learn(small(mdp_seed=3), episodes=1).history  # it had no data


def test_a_bandit_refuses_a_reward_that_it_would_ignore():
    with pytest.raises(ValueError, match="leave out reward="):
        GPTS(reward=lambda s, a: a[:, 0]).setup(gym.make("GPBandit-v0"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"reward": lambda s, a, reached: s[:, 0]}, r"called as reward\(states, actions\)"),
        ({"reward": lambda s, a: -(s**2)}, "one number per row"),
        ({"reward": lambda s, a: float(s[0]) + s[7]}, "reward is given batches"),
        ({"reward": lambda s, a: np.nan * s[:, 0]}, "reward returned NaN"),
        ({"terminal": lambda s: s > 1}, "terminal must be batched"),
        ({"terminal": lambda s, a: s[:, 0] > 1}, r"called as terminal\(states\)"),
        ({"plant": {"physics": lambda x: x}}, r"called as physics\(states, actions\)"),
        ({"plant": {"controller": lambda seen: seen}}, r"called as controller\(step, observation\)"),
        ({"plant": Plant(history=1), "reward": lambda s, a: -(s**2)}, "one number per row"),
    ],
)
def test_a_mistake_in_a_function_is_named_before_any_step(settings, message):
    with pytest.raises(ValueError, match=message):
        GPPSRL(seed=0, horizon=5, **settings).learn(type("Untouched", (Slider,), {"step": None})(), episodes=1)


@pytest.mark.parametrize(
    ("field", "value"),
    [
        *[(name, value) for name in ("angles", "setpoints") for value in ([1], [-1], 0, [0.5], "0")],
        *[("history", value) for value in (-1, 1.5, 1000)],
        *[("limits", {0: value}) for value in (1.0, (1, 0), (np.nan, 1), ("a", 1))],
        *[("risk", value) for value in (0, 1, np.nan)],
        *[("rate_limit", value) for value in (0, [1, 1])],
        *[("controller", value) for value in (3, lambda t, s: [1, 2], lambda t, s: [np.nan], lambda t, s: None)],
        *[("physics", value) for value in (3, lambda s, a: s[:, 0], lambda s, a: s * np.nan, lambda s, a: s[:1])],
        *[("move_cost", value) for value in (-1, np.nan, [1, 1], "a")],
        ("history", "long"),
        ("limits", {1: (0, 1)}),
    ],
)
def test_a_bad_field_is_named_before_any_step(field, value):
    with pytest.raises(ValueError, match=field):
        slider_agent(**{field: value}).learn(type("Untouched", (Slider,), {"step": None})(), episodes=1)


def test_optimism_refuses_a_plant():
    with pytest.raises(ValueError, match="plant"):
        slider_agent(algorithm=GPUCRL).setup(Slider())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        *[
            ({"planner": {"name": "mpc", key: value}}, key)
            for key, value in [("discount", 1.5), ("lookahead", 1), ("rest", -1)]
        ],
        ({"planner": {"population": 20}, "plant": Plant(limits={0: (0, 1)})}, "limits"),
        ({"planner": "grid", "plant": Plant(move_cost=1)}, "move_cost"),
        *[({key: value}, key) for key in ("draws", "update_every") for value in (0, 1.5, True)],
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        GPPSRL(**settings)
