"""Draw, plan, act, update: what is kept, and when the agent draws again."""

import itertools
import random

import gymnasium as gym
import numpy as np
import pytest
import torch
from systems import ONE_STATE, Awkward, Slider, small

from psrl_agent import GPPSRL, GPGreedy, OnlinePSRL
from psrl_agent.models.gp.exact import ExactPosterior

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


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


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, {"planner": "mpc"}, {"sampler": "botorch"}])
def test_a_seed_reproduces_whatever_is_predicted_in_between_and_no_global_generator_moves(settings):
    def global_states():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()  # noqa: NPY002

    before, env = global_states(), gym.make(ONE_STATE, horizon=5)
    straight = GPPSRL(seed=1, **settings).learn(env, episodes=4)
    halves = GPPSRL(seed=1, **settings).learn(env, episodes=2)
    halves.predict([0.0]), halves.predict([0.0], deterministic=True)
    assert halves.learn(env, 10).history == straight.history != GPPSRL(seed=2, **settings).learn(env, 20).history
    assert global_states() == before


def test_total_timesteps_stops_mid_episode_and_keeps_the_data():
    agent = GPPSRL(seed=0).learn(gym.make(ONE_STATE), 27)
    assert (agent.num_timesteps, len(agent.history), len(agent.posterior.inputs)) == (27, 1, 19 + 7)


def test_bare_learn_plays_fifty_episodes():
    assert len(GPGreedy().learn(gym.make(ONE_STATE, horizon=2)).history) == 50


def test_learning_on_keeps_the_planners_grid():
    env = gym.make(ONE_STATE)
    agent = GPPSRL(seed=0).learn(env, episodes=1)
    layout = agent.start_episode().policy.layout
    assert agent.learn(env, episodes=1).start_episode().policy.layout is layout


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*Box")
def test_nan_from_the_environment_stops_learning_and_loses_nothing():
    agent = GPPSRL(seed=0, horizon=12)
    with pytest.raises(ValueError, match="observation after step 5 must be finite"):
        agent.learn(Awkward(fails_after=17), episodes=3)
    assert len(agent.history) == 1 and len(agent.posterior.inputs) == 16
    assert len(agent.learn(Awkward(), episodes=1).history) == 2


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


def test_one_draw_lasts_an_episode_unless_it_is_told_to_follow_the_data():
    class Spy:
        def plan(self, mdp, rng):
            values.append(mdp.dynamics([[3.5, 0.9], [1.0, 0.0]])[:, 0])
            return self

        def act(self, step, states):
            return np.zeros((1, 1))

    for settings, plans in (({}, 1), ({"update_every": 2}, 3)):
        values, env = [], gym.make("GPMDP-1D-v0", horizon=6, lengthscale=0.3)
        episode = GPPSRL(seed=0, planner=Spy(), **settings).setup(env).start_episode()
        for _ in range(6):
            episode.act([1.0])  # as if it stayed there
        assert len(values) == plans
    assert np.ptp(np.array(values)[:, 0]) < 1e-6 and abs(values[-1][1] - 1) < 0.15 < abs(values[0][1] - 1)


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


@pytest.mark.parametrize("where", ["step", "update"])
def test_ctrl_c_keeps_the_finished_episodes_and_learning_goes_on_as_if_uninterrupted(where, monkeypatch):
    env, agent = small(), GPPSRL(seed=0)
    owner, name = (type(env.unwrapped), "step") if where == "step" else (ExactPosterior, "conditioned")
    original = getattr(owner, name)

    def interrupted(*arguments):
        if agent.num_timesteps == (15 if where == "step" else 12):
            raise KeyboardInterrupt
        return original(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(owner, name, interrupted)
        agent.learn(env, episodes=4)
    assert len(agent.history) == 2 and len(agent.posterior.inputs) == 10
    assert agent.learn(env, episodes=2).history == GPPSRL(seed=0).learn(env, episodes=4).history


@pytest.mark.parametrize("copies", [0, 2])
@pytest.mark.parametrize("stop", [2, 4, 9, 11])
def test_no_seed_is_played_again_on_top_of_its_own_data(stop, copies):
    def interrupt(names, _):
        if next(calls) == stop:
            raise KeyboardInterrupt

    env = gym.vector.SyncVectorEnv([small] * copies) if copies else small()
    agent, calls = GPPSRL(seed=0, redraw_every=2), itertools.count()
    with pytest.raises(KeyboardInterrupt):
        agent.learn(env, episodes=9, callback=interrupt)
    states = agent.learn(env, episodes=2).posterior.inputs[:, 0]
    assert len(set(states)) == len(states)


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
