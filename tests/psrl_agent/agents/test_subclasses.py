"""Users' own algorithms."""

import gymnasium as gym
import numpy as np
import pytest
from systems import small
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
