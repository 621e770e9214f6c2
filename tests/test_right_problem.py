"""A result is of the problem that was asked about, or it is refused."""

import collections
import io
import json

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv
from systems import Slider, slider_log, slider_reward

from gp_control.data.dataset import Transitions
from gp_mdp_envs import RecordRegret, solve
from gp_mdp_envs.envs.catalog import CATALOG
from psrl_agent import GPPSRL, GPTS, GPGreedy, Plant
from psrl_agent.agents.endings import ended_by_state

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
HOLDERS = {
    "sync": lambda make: SyncVectorEnv([make] * 2, autoreset_mode=AutoresetMode.SAME_STEP),
    "async": lambda make: AsyncVectorEnv([make] * 2, autoreset_mode=AutoresetMode.SAME_STEP),
    "dummy": lambda make: DummyVecEnv([make] * 2),
    "subprocess": lambda make: SubprocVecEnv([make] * 2, start_method="fork"),
}


def small(**arguments):
    return gym.make("GPMDP-1D-v0", **{"horizon": 4} | arguments)


def reloaded(agent, **functions):
    agent.save(file := io.BytesIO())
    return type(agent).load(file, **functions)


def test_another_mdp_is_refused_however_it_comes():
    class Shifting(gym.Wrapper):
        def reset(self, *, seed=None, options=None):
            return self.env.reset(seed=seed, options={"mdp_seed": 3})

    agent = GPPSRL(seed=0).learn(small(), episodes=1)
    others = small(mdp_seed=3), gym.make_vec("GPMDP-1D-v0", 2, horizon=4, mdp_seed=3)
    for each in (agent, reloaded(agent)):
        for env in (*others, DummyVecEnv([lambda: small(mdp_seed=3)]), Shifting(small())):
            with pytest.raises(ValueError, match="mdp_seed was 0 and is now 3"):
                each.learn(env, episodes=1)
        assert len(each.learn(small(), episodes=1).posterior.inputs) == 6
    assert GPPSRL().setup(small()).learn(small(mdp_seed=3), episodes=1).history  # it had no data


@pytest.mark.parametrize("env_id", ["GPMDP-1D-v0", "GPMDP-Factored-v0", "GPBandit-v0"])
def test_reset_changes_the_mdp_or_refuses_the_option(env_id):
    env, wanted = gym.make(env_id), gym.make(env_id, mdp_seed=7)
    env.reset(options={"mdp_seed": 7})
    for bad, named in (
        ({"mdp_sed": 1}, "option of reset"),
        ({"mdp_seed": -1}, "mdp_seed"),
        ({"state": [0] * 9}, "state"),
    ):
        with pytest.raises(ValueError, match=named):
            env.reset(options=bad)
    np.testing.assert_equal(*([each.reset(seed=1), each.step(each.action_space.high)] for each in (env, wanted)))


def test_regret_follows_a_reset_to_another_mdp_or_start():
    env, other = RecordRegret(small()), solve(small(mdp_seed=7))
    for options in (None, {"mdp_seed": 7}, {"state": [1.2]}):
        state = env.reset(seed=0, options=options)[0]
        assert options != {"state": [1.2]} or state == 1.2
        for step in range(4):
            state = env.step(other.act(step, state))[0]
    assert env.regrets[0] > 0.1 and abs(env.regrets[1:]).max() < 1e-3
    env.reset(options={"state": [50.0]})
    with pytest.raises(ValueError, match="cannot be scored"):
        [env.step([0.0]) for _ in range(4)]


@pytest.mark.parametrize("env_id", CATALOG)
def test_a_stored_spec_makes_the_same_environment(env_id):
    env = RecordRegret(gym.make(env_id, mdp_seed=2))
    again = gym.make(gym.envs.registration.EnvSpec.from_json(env.spec.to_json()))
    assert isinstance(again, RecordRegret) and json.loads(again.spec.to_json()) == json.loads(env.spec.to_json())
    plays = ([each.reset(seed=1), each.step(each.action_space.high)] for each in (env.unwrapped, again.unwrapped))
    np.testing.assert_equal(*plays)


def test_a_native_vectors_time_limit_ends_episodes_and_is_planned_for():
    envs = gym.make_vec("GPMDP-1D-v0", 2, max_episode_steps=2)
    envs.reset(seed=0)
    ends = [np.array(envs.step(np.zeros((2, 1)))[2:4]).all(1).tolist() for _ in range(3)]
    assert ends == [[False, False], [False, True], [False, False]]
    assert solve(envs).value == solve(small(horizon=2)).value
    assert [record["steps"] for record in GPPSRL(seed=0).learn(envs, episodes=4).history] == [2] * 4


class Contrary(GPGreedy):
    def believe_reward(self, posterior, rng, episode):
        mean = posterior.mean_function()
        return lambda x: -mean.evaluate(x)


class Unchanged(GPPSRL):
    def believe_reward(self, posterior, rng, episode):
        return posterior.draw(rng)


def test_believe_reward_shapes_a_known_reward_too():
    def paying(sign):
        return lambda s, a: sign * np.tanh(s[:, 0])

    contrary = Contrary(seed=0).learn(small(reward=paying(1)), episodes=3)
    mirrored = GPGreedy(seed=0).learn(small(reward=paying(-1)), episodes=3)
    np.testing.assert_allclose(contrary.posterior.inputs, mirrored.posterior.inputs, atol=1e-6)
    assert Unchanged(seed=0).learn(small(), episodes=3).history == GPPSRL(seed=0).learn(small(), episodes=3).history
    paid = [kind(seed=0).learn(gym.make("GPBandit-v0"), episodes=12).history[-1]["return"] for kind in (Contrary, GPTS)]
    assert paid[0] < -0.3 and paid[1] > 0.3


def test_a_bandit_refuses_a_reward_that_it_would_ignore():
    with pytest.raises(ValueError, match="leave out reward="):
        GPTS(reward=lambda s, a: a[:, 0]).setup(gym.make("GPBandit-v0"))


def trajectories(*episodes):
    """Each is its positions, and whether it terminated."""
    rows = [
        ([path[i]], [0.0], [path[i + 1]], -path[i], ended and i == len(path) - 2)
        for path, ended in episodes
        for i in range(len(path) - 1)
    ]
    return Transitions(*map(np.array, zip(*rows, strict=True)))


@pytest.mark.parametrize(
    ("episodes", "horizon", "real"),
    [
        ([([0, 1, 2, 3], True)], 50, [3]),
        ([([0, 1, 2, 3], True)], 4, []),
        ([([0, 5, 1, 3], True)], 50, []),
        ([([0, 1, 2, 3], True), ([0, 2, 4, 6], True), ([0, 9], True)], 50, [9]),
        ([([0, 1, 2, 8], True), ([0, 2, 4, 5], True), ([0, 9], True)], 3, [8, 5, 9]),
        ([([0, 9, 1, 5], True), ([0, 9, 1, 5.1], True), ([0, 4.9], True)], 3, [5, 5.1, 4.9]),
        ([([0, 1, 2, 3], True), ([0, 1, 2, 3], True), ([0, 1, 1, 1, 1], False)], 50, [3, 3]),
    ],
)
def test_a_clock_is_told_from_a_terminal_state(episodes, horizon, real):
    data = trajectories(*episodes)
    assert data.next_states[ended_by_state(data, horizon), 0].tolist() == real
    if len(episodes) == 1:
        assert ended_by_state(data._replace(rewards=np.ones(data.size)), horizon).any()


@pytest.mark.parametrize("horizon", [12, 30])
def test_an_environments_own_clock_does_not_spoil_control(horizon):
    class Clocked(Slider):
        def step(self, action):
            position, reward, _, _, info = super().step(action)
            return position, reward, self.steps == 11, False, info

    history = GPPSRL(seed=0, horizon=horizon, reward=slider_reward).learn(Clocked(), episodes=4).history
    assert min(record["return"] for record in history[2:]) > -2.4  # full speed and then holding pays about -1.7


TWO = gym.spaces.Box(-9, 9, (2,), np.float64)
PARTS = gym.spaces.Dict(a=gym.spaces.Box(-9, 9, (1,)), b=gym.spaces.Box(-9, 9, ()))
Reading = collections.namedtuple("Reading", "b a")
FORMS = {
    "frame": lambda frame: frame,
    "records": lambda frame: frame.to_records(index=False),
    "series": lambda frame: [row for _, row in frame.iterrows()],
    "tuples": lambda frame: list(frame.itertuples(index=False)),
}


def two_log():
    states, actions, reached = slider_log(30)
    return np.c_[states, -2 * states], actions, np.c_[reached, -2 * reached]


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize("space", [TWO, PARTS], ids=["box", "dict"])
@pytest.mark.parametrize("early", [False, True])
def test_labelled_readings_are_read_by_their_labels(space, form, early):
    states, actions, reached = two_log()
    before, after = (pd.DataFrame(each, columns=["a", "b"]) for each in (states, reached))
    agent, spaces = (
        GPPSRL(horizon=5, reward=slider_reward),
        {"observation_space": space, "action_space": Slider.action_space},
    )
    if early:
        agent.observe(before, actions, after[["b", "a"]]).setup(**spaces)
    else:
        agent.setup(**spaces).observe(form(before), actions, form(after[["b", "a"]]))
    np.testing.assert_array_equal(agent.posterior.targets, reached)
    agent = reloaded(agent, reward=slider_reward)
    wanted = agent.predict(np.array([0.7, -1.4]), deterministic=True)[0]
    for reading in (pd.Series({"b": -1.4, "a": 0.7}), Reading(-1.4, 0.7)):
        assert agent.predict(reading, deterministic=True)[0] == wanted == agent.start_episode(True).act(reading)
    with pytest.raises(ValueError, match="labels"):
        agent.predict(pd.Series({"c": 0.0, "a": 0.0}))


@given(st.permutations(range(4)))
def test_labelled_actions_are_put_in_their_first_order(order):
    space, rng = gym.spaces.Box(-1, 1, (4,), np.float64), np.random.default_rng(0)
    agent = GPPSRL(horizon=5, reward=slider_reward).setup(observation_space=TWO, action_space=space)
    states, actions = rng.normal(size=(2, 2)), pd.DataFrame(rng.uniform(size=(2, 4)), columns=list("wxyz"))
    with pytest.raises(ValueError, match="row 0"):  # a log that is refused sets no order
        agent.observe(np.nan * states, actions.iloc[:, ::-1], states)
    agent.observe(states, actions, states).observe(states, actions.iloc[:, order], states)
    np.testing.assert_array_equal(agent.posterior.inputs[:, 2:], np.tile(actions, (2, 1)))


class Frugal(Slider):
    """It keeps one array for all its observations, and ends after three steps."""

    def __init__(self, terminates):
        self.buffer, self.terminates = np.zeros(1), terminates

    def reset(self, *, seed=None, options=None):
        self.buffer[:] = super().reset(seed=seed)[0]
        return self.buffer, {}

    def step(self, action):
        self.buffer[:], reward, *_ = super().step(action)
        return self.buffer, reward + 2, self.steps == 3 and self.terminates, self.steps == 3, {}


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize("terminates", [False, True])
def test_no_row_spans_a_reset_where_a_buffer_is_reused(holder, terminates):
    env, is_remote = HOLDERS[holder](lambda: Frugal(terminates)), holder in ("async", "subprocess")
    agent = GPPSRL(seed=0, horizon=9, reward=lambda s, a: slider_reward(s, a) + 2, prior={"noise_std": 0.05})
    if is_remote and terminates:
        with pytest.raises(ValueError, match="make step return a copy"):
            agent.learn(env, episodes=2)
    else:
        agent.learn(env, episodes=2)
    env.close()
    x = agent.posterior.inputs
    np.testing.assert_allclose(agent.posterior.targets[:, 0], x[:, 0] + 0.25 * x[:, 1], atol=1e-9)
    assert len(x) == (4 if is_remote else 6)


@pytest.mark.parametrize("holder", ["async", "subprocess"])
def test_lambdas_in_a_subprocess_are_no_obstacle(holder):
    makers = (
        lambda: gym.wrappers.TransformReward(gym.make("Pendulum-v1", max_episode_steps=4), lambda r: r / 10),
        lambda: small(reward=lambda s, a: np.tanh(s[:, 0])),
    )
    for make in makers:
        env = HOLDERS[holder](make)
        assert [record["steps"] for record in GPPSRL(seed=0).learn(env, episodes=2).history] == [4, 4]
        env.close()


def test_other_peoples_resets_get_32_bits_and_ours_keep_their_streams():
    class Noting(gym.Wrapper):
        def reset(self, *, seed=None, options=None):
            seeds.append(seed)
            return self.env.reset(seed=seed)

    seeds = []
    for env in (small(), gym.wrappers.TimeLimit(Slider(), 2)):
        GPPSRL(seed=0).learn(Noting(env), episodes=1)
    assert seeds[0] == OUR_FIRST_SEED and seeds[1] == OUR_FIRST_SEED % 2**32


OUR_FIRST_SEED = 5425477988520554042


@pytest.mark.slow
@pytest.mark.parametrize("env_id", ["GPMDP-v0", "GPMDP-Factored-v0"])
def test_play_that_refutes_the_oracle_ends_its_use(env_id):
    def reward(s, a):
        return 0.2 * np.exp(-(s[:, 0] ** 2)) + 0.1 * (np.abs(a - 0.3171).max(1) < 1e-5)

    sizes = {"state_dim": 1} if env_id == "GPMDP-v0" else {"blocks": 2, "block_states": 1, "block_actions": 2}
    env = RecordRegret(gym.make(env_id, horizon=1, reward=reward, **sizes))
    env.reset(seed=0), env.step(env.action_space.low), env.reset()
    solution = solve(env)
    for use in (
        lambda: env.step(np.full(env.action_space.shape, 0.3171)),
        lambda: env.regrets,
        lambda: solve(env),
        lambda: solution.v(0, np.zeros(env.observation_space.shape)),
    ):
        with pytest.raises(ValueError, match="refuted the oracle"):
            use()
    assert not solution.exact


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


@pytest.mark.parametrize("column", range(4))
@pytest.mark.parametrize("bad", [np.nan, np.inf, None, "1,5"])
def test_a_bad_entry_of_a_log_is_named_by_its_row(column, bad):
    log = [*slider_log(40), np.zeros(40)]
    agent, spoiled = GPPSRL(horizon=5).setup(Slider()), [each.astype(object) for each in log]
    spoiled[column][27] = bad
    with pytest.raises(ValueError, match=rf"^{['states', 'actions', 'next_states', 'rewards'][column]} .*row 27"):
        agent.observe(*spoiled)
    assert len(agent.observe(*log).posterior.inputs) == 40


class FourValues(Slider):
    def step(self, action):
        return *super().step(action)[:3], {}


class NoInfo(Slider):
    def reset(self, **arguments):
        return super().reset(**arguments)[0]


class NoSeed(Slider):
    def reset(self):
        return super().reset()


@pytest.mark.parametrize("env", [FourValues(), gym.wrappers.TimeLimit(FourValues(), 5), NoInfo(), NoSeed()])
def test_gyms_old_interface_is_named(env):
    agent = GPPSRL(seed=0, horizon=5)
    with pytest.raises(ValueError, match="Gym's old interface"):
        agent.learn(env, episodes=1)
    assert agent.learn(Slider(), episodes=1).num_timesteps == 5


def test_a_huge_dict_is_refused_without_being_flattened(monkeypatch):
    monkeypatch.delattr(gym.spaces, "flatten_space")
    with pytest.raises(ValueError, match="not supported"):
        GPPSRL(horizon=5).setup(observation_space=gym.spaces.Dict(id=gym.spaces.Discrete(10**9)), action_space=TWO)
