"""Users' own algorithms."""

import gymnasium as gym
import numpy as np
import pytest
from own_model import LinearRegression
from systems import Slider, slider_log, slider_reward, small
from training import playing, reloaded

from psrl_agent import GPPSRL, GPTS, Agent, GPGreedy

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


class Sampler(Agent):
    def believe(self, posterior, rng, episode):
        return posterior.draw(rng)


class LateSampler(GPGreedy):
    def __init__(self, *, draws_from=1, **settings):
        super().__init__(**settings)
        self.own_settings["draws_from"] = draws_from

    def believe(self, posterior, rng, episode):
        drawn = episode >= self.own_settings["draws_from"]
        return posterior.draw(rng) if drawn else super().believe(posterior, rng, episode)


def test_a_subclass_is_the_algorithm_that_it_describes():
    def history(agent):
        return agent.learn(small(), episodes=3).history

    assert history(Sampler(seed=0)) == history(LateSampler(seed=0)) == history(GPPSRL(seed=0))
    assert history(reloaded(LateSampler(seed=0, draws_from=9))) == history(GPGreedy(seed=0))
    with pytest.raises(TypeError, match="believe"):
        Agent()


def test_a_file_is_loaded_only_by_its_own_line_of_classes():
    left, right = (type(name, (GPPSRL,), {}) for name in ("Left", "Right"))
    other = type("Other", (Agent,), {"believe": Sampler.believe})
    for saver, loader in ((Sampler, other), (Sampler, GPPSRL), (left, right)):
        with pytest.raises(ValueError, match=f"holds a {saver.__name__} agent"):
            reloaded(saver(), loader)
    assert type(reloaded(left(), GPPSRL)) is GPPSRL and type(reloaded(GPPSRL(), right)) is right


def test_policy_must_return_a_policy():
    with pytest.raises(TypeError, match="policy must return what plan gives"):
        playing(lambda agent, posterior, rng: posterior.draw(rng)).learn(small(), episodes=1)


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


def test_a_subclass_reads_all_transitions_so_far_and_cannot_spoil_them():
    class Reader(Agent):
        def believe(self, posterior, rng, episode):
            data = self.transitions
            shapes.append([column.shape for column in data])
            data.states[:] = np.nan
            return posterior.draw(rng)

    def note(names, _):
        steps.append(np.r_[names["actions"][0], names["new_obs"][0], names["rewards"][0]])

    shapes, steps = [], []
    agent = Reader(seed=0, horizon=5, reward=slider_reward, prior={"noise_std": 0.05})
    data = agent.learn(Slider(), episodes=3, callback=note).transitions
    assert shapes == [[(rows, 1)] * 3 + [(rows,)] * 3 for rows in (0, 5, 10)]
    np.testing.assert_allclose(np.c_[data.actions, data.next_states, data.rewards], steps, atol=1e-6)
    np.testing.assert_allclose(data.states + 0.25 * data.actions, data.next_states)
    assert not data.terminated.any()


def test_transitions_hold_a_log_with_its_outliers_and_outlive_a_file():
    states, actions, reached = slider_log(30)
    reached[3] = 500
    with pytest.warns(UserWarning, match="row 3 of"):
        agent = Sampler(horizon=5).setup(Slider()).observe(states, actions, reached)
    expected = states, actions, reached, np.full(30, np.nan), np.zeros(30, bool)
    for each in (agent, reloaded(agent)):
        np.testing.assert_equal(each.transitions[:5], expected)


def test_setup_names_the_posterior_methods_that_a_subclass_needs_and_a_model_lacks():
    class Cautious(Sampler):
        posterior_methods = ("draw", "std_function")

    with pytest.raises(TypeError, match=r"^Cautious needs a posterior with std_function\(\), but"):
        Cautious(model=LinearRegression).setup(small())
    assert Sampler(model=LinearRegression).learn(small(), episodes=1).history
    assert Cautious().learn(small(), episodes=1).history


def test_a_subclass_for_bandits_only_refuses_an_mdp():
    class Arms(Sampler):
        bandits_only = True

    with pytest.raises(ValueError, match=r"^Arms is for bandits"):
        Arms().setup(small())
    assert len(Arms(seed=0).learn(gym.make("GPBandit-v0"), episodes=2).history) == 2
