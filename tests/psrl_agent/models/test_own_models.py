"""Models and kernels that users write."""

import numpy as np
import pytest
import reference
import torch
from own_model import LinearRegression
from systems import Slider, slider_reward, small
from training import reloaded

from gp_mdp_envs import Task
from gp_mdp_envs.functions.kernel_families import STATIONARY, Family, Matern
from psrl_agent import GPPSRL, GPUCRL, GPGreedy, Posterior, plot_belief


class Complete(LinearRegression, Posterior):
    def mean_function(self):
        return lambda x: x @ torch.from_numpy(np.linalg.solve(self.precision, self.shift))  # in float64 only

    def std_function(self):
        covariance = torch.from_numpy(np.linalg.inv(self.precision))
        return lambda x: ((x @ covariance) * x).sum(1, keepdim=True).sqrt().expand(-1, self.shift.shape[1])


def test_a_model_is_given_each_transition_once_and_is_the_agents_posterior():
    env = small(kernel="linear")
    ours, theirs = GPPSRL(seed=0, prior={"lengthscale": 1.0}).setup(env), GPPSRL(seed=0, model=Complete).setup(env)
    for seed in range(3):
        for agent in (ours, theirs):
            agent.observe(*reference.transitions(env, 7, seed))
    x = np.random.default_rng(0).normal(size=(3, 4, 2))
    assert type(theirs.posterior) is Complete
    np.testing.assert_allclose(theirs.posterior.mean(x), ours.posterior.mean(x), atol=1e-9)
    np.testing.assert_allclose(theirs.posterior.std(x), ours.posterior.std(x), atol=1e-9)
    assert plot_belief(theirs, env).axes[1].get_title() == "posterior mean"


@pytest.mark.parametrize(("algorithm", "planner"), [(GPPSRL, "mpc"), (GPGreedy, "grid"), (GPUCRL, "grid")])
def test_an_agent_with_a_model_of_its_own_resumes_exactly(algorithm, planner):
    agent = algorithm(seed=0, model=Complete, planner=planner).learn(small(), episodes=2, callback=lambda *_: True)
    with pytest.raises(ValueError, match="model="):
        reloaded(agent)
    assert (
        reloaded(agent, model=Complete).learn(small(), episodes=2).history == agent.learn(small(), episodes=2).history
    )


@pytest.mark.parametrize("reward", [slider_reward, None])
def test_a_model_learns_an_environment_that_states_no_task(reward):
    def model(task):
        assert task.prior is None and task.state_bounds[1] == 3
        return LinearRegression(Task(**vars(task) | {"noise_std": 0.01}))

    agent = GPPSRL(seed=0, horizon=12, model=model, reward=reward).learn(Slider(), episodes=5)
    assert (
        np.median([each["return"] for each in agent.history[2:]]) > -2.6
    )  # the best is about -1.7, and standing still gives -9.6
    assert agent.predict([0.0], deterministic=True)[0] > 0.9


def test_what_a_model_lacks_is_named():
    class Bare(LinearRegression, Posterior):
        pass

    for model in (LinearRegression, Bare):
        with pytest.raises(TypeError, match=r"GPGreedy needs a posterior with mean_function\(\),"):
            GPGreedy(model=model).setup(small())
        with pytest.raises(TypeError, match=r"mean_function\(\) and std_function\(\)"):
            GPUCRL(model=model).setup(small())
    for change, message in (
        ({"draw": lambda *_: lambda x: x}, r"must return shape \(n, 1\)"),
        ({"draw": lambda *_: lambda x: x[:, :1] * np.nan}, "NaN"),
        ({"draw": lambda *_: 3}, "expected a Function"),
        ({"conditioned": lambda *_: None}, "must return the new posterior"),
    ):
        with pytest.raises((TypeError, ValueError), match=message):
            GPPSRL(model=type("Broken", (LinearRegression,), change)).learn(small(), episodes=1)


def test_a_kernel_family_is_one_class_and_one_line(monkeypatch):
    class Plain(Family):
        smoothness, frequency_radius = 1.5, Matern(1.5).frequency_radius

        def correlation(self, squared):
            u = (3 * squared.clamp(min=1e-20)).sqrt()
            return (1 + u) * (-u).exp()

    monkeypatch.setitem(STATIONARY, "plain", Plain())
    new, old = (GPPSRL(seed=0).learn(small(kernel=name), episodes=3) for name in ("plain", "matern32"))
    np.testing.assert_allclose(new.posterior.targets, old.posterior.targets, atol=0.02)
    assert reloaded(new).history == new.history


@pytest.mark.parametrize("noise_std", [torch.tensor([0.01], requires_grad=True), lambda: 0.01, [0.1, 0.1], -1.0])
def test_a_models_noise_is_read_from_a_tensor_or_named_if_unusable(noise_std):
    class Noisy:
        def __init__(self, task):
            self.noise_std = noise_std

        def conditioned(self, inputs, targets):
            return self

        def draw(self, rng):
            return lambda x: x[:, :1] + 0.25 * x[:, 1:]

    agent = GPPSRL(seed=0, horizon=8, reward=slider_reward, model=Noisy)
    if isinstance(noise_std, torch.Tensor):
        assert agent.learn(Slider(), episodes=1).history[0]["return"] > -2.5
    else:
        with pytest.raises(ValueError, match="model's noise_std"):
            agent.learn(Slider(), episodes=1)
