"""Nested, labelled and unsupported spaces."""

import collections
import io

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from own_environment import Tank
from systems import Slider, mirrored_slider_log, slider_in_parts, slider_reward
from training import reloaded, slider_agent

from psrl_agent import GPPSRL, GPUCRL
from psrl_agent.agents.adapters.flattening import flattened

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.mark.parametrize(("algorithm", "planner"), [(GPPSRL, "grid"), (GPPSRL, "mpc"), (GPUCRL, "grid")])
def test_an_action_with_equal_bounds_is_no_obstacle(algorithm, planner):
    env = Slider()
    env.action_space = gym.spaces.Box(np.array([-1.0, 2.0]), np.array([1.0, 2.0]), dtype=np.float64)
    agent = algorithm(seed=0, horizon=10, reward=slider_reward, planner=planner).learn(env, episodes=3)
    assert agent.history[-1]["return"] > -2.6 and (agent.posterior.inputs[:, 2] == 2).all()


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


@pytest.mark.parametrize("copies", [1, 2])
def test_a_dict_is_learned_as_its_flattening_is(copies):
    makers = slider_in_parts, lambda: gym.wrappers.FlattenObservation(slider_in_parts())
    envs = [make() if copies == 1 else gym.vector.SyncVectorEnv([make] * 2) for make in makers]
    nested, flat = (slider_agent().learn(env, episodes=2) for env in envs)
    np.testing.assert_array_equal(nested.posterior.inputs, flat.posterior.inputs)
    nested.save(file := io.BytesIO())
    loaded = GPPSRL.load(io.BytesIO(file.getvalue()), reward=slider_reward).setup(slider_in_parts())
    assert loaded.predict(slider_in_parts().reset(seed=1)[0])[0] == flat.predict(makers[1]().reset(seed=1)[0])[0]


TWO = gym.spaces.Box(-9, 9, (2,), np.float64)


PARTS = gym.spaces.Dict(a=gym.spaces.Box(-9, 9, (1,)), b=gym.spaces.Box(-9, 9, ()))


Reading = collections.namedtuple("Reading", "b a")


FORMS = {
    "frame": lambda frame: frame,
    "records": lambda frame: frame.to_records(index=False),
    "series": lambda frame: [row for _, row in frame.iterrows()],
    "tuples": lambda frame: list(frame.itertuples(index=False)),
}


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize("space", [TWO, PARTS], ids=["box", "dict"])
@pytest.mark.parametrize("early", [False, True])
def test_labelled_readings_are_read_by_their_labels(space, form, early):
    states, actions, reached = mirrored_slider_log()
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
    agent.observe(states, actions, states).observe(states, actions.iloc[:, order], -states)
    np.testing.assert_array_equal(agent.posterior.inputs[:, 2:], np.tile(actions, (2, 1)))


def test_a_huge_dict_is_refused_without_being_flattened(monkeypatch):
    monkeypatch.delattr(gym.spaces, "flatten_space")
    with pytest.raises(ValueError, match="not supported"):
        GPPSRL(horizon=5).setup(observation_space=gym.spaces.Dict(id=gym.spaces.Discrete(10**9)), action_space=TWO)
