"""What outside programs build on: models, algorithms, functions, planners and kernels of their own."""

import io
import pkgutil

import gymnasium as gym
import numpy as np
import pytest
import reference
import torch
from own_model import LinearRegression
from systems import Slider, slider_reward

from gp_mdp_envs import MDP, Function, Task
from gp_mdp_envs.functions.base import Affine, Sum
from gp_mdp_envs.functions.kernels import STATIONARY
from gp_mdp_envs.functions.kernels.family import Family
from gp_mdp_envs.functions.kernels.matern import Matern
from gp_mdp_envs.mdp import rollout
from psrl_agent import GPPSRL, GPUCRL, Agent, GPGreedy, GridPlanner, Posterior, SamplingPlanner, plot_belief
from psrl_agent.models.draws.optimism import OptimisticDynamics


def small(**arguments):
    return gym.make("GPMDP-1D-v0", **{"horizon": 5} | arguments)


def reloaded(agent, cls=None, **settings):
    file = io.BytesIO()
    agent.save(file)
    file.seek(0)
    return (cls or type(agent)).load(file, **settings)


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


def test_the_entry_points_that_stored_specs_hold_lead_to_the_environments():
    for name, env in (
        ("env:GPMDPEnv", gym.make("GPMDP-v0")),
        ("bandit:GPBanditEnv", gym.make("GPBandit-v0")),
        ("vector:GPMDPVectorEnv", gym.make_vec("GPMDP-v0", 2)),
    ):
        assert pkgutil.resolve_name(f"gp_mdp_envs.{name}") is type(env.unwrapped)


def assert_gradients_match_differences(function, x):
    points = torch.tensor(x, requires_grad=True)
    values = function.evaluate(points)
    np.testing.assert_allclose(values.detach(), function.evaluate(points.detach()), atol=1e-7)
    (slopes,) = torch.autograd.grad(values.sum(), points)
    for i, nudge in enumerate(1e-6 * torch.eye(x.shape[1], dtype=torch.float64)):
        rise = function.evaluate(points.detach() + nudge) - function.evaluate(points.detach() - nudge)
        np.testing.assert_allclose(slopes[:, i], rise.reshape(len(x), -1).sum(1) / 2e-6, rtol=2e-3, atol=2e-3)
    single = torch.tensor(x, dtype=torch.float32, requires_grad=True)
    assert function.evaluate(single).dtype == torch.float32
    assert torch.autograd.grad(function.evaluate(single).sum(), single)[0].isfinite().all()


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        *((family, {}) for family in reference.FAMILIES),
        ("rbf", {"posterior": "sparse"}),
        ("rbf", {"sampler": "botorch"}),
    ],
)
def test_truth_draws_means_and_widths_carry_gradients(family, settings):
    env, rng = gym.make("GPMDP-v0", kernel=family, mean="state"), np.random.default_rng(0)
    posterior = GPPSRL(**settings).setup(env).observe(*reference.transitions(env, 150)).posterior
    draw, mean, std = posterior.draw(rng), posterior.mean_function(), posterior.std_function()
    GridPlanner(state_points=9).plan(MDP(env.unwrapped.task, draw))  # what it caches must not get in the way
    for function in (env.unwrapped.mdp.dynamics, draw, mean, std):
        assert_gradients_match_differences(function, rng.uniform(-1, 1, (300, 4)))
    optimistic = OptimisticDynamics(mean, std, beta=1, region="ball")
    assert_gradients_match_differences(optimistic, np.tile(rng.uniform(-0.5, 0.5, 6), (3, 1)))
    at_data = torch.tensor(posterior.inputs[:5], requires_grad=True)
    assert torch.autograd.grad(draw.evaluate(at_data).sum(), at_data)[0].isfinite().all()


def test_fitted_models_and_all_rewards_carry_gradients():
    class Spy:
        def plan(self, mdp, rng):
            seen.append(mdp)

    seen, x = [], np.random.default_rng(0).uniform(-0.5, 0.5, (9, 4))
    agent = GPPSRL(seed=0, horizon=20, planner=Spy()).learn(Slider(), episodes=1)
    agent.start_episode()
    for function in (
        seen[0].dynamics,
        seen[0].reward,
        small(reward=lambda s, a: np.sin(s * a)[:, 0]).unwrapped.task.reward,
    ):
        assert_gradients_match_differences(function, x[:, :2])
    assert_gradients_match_differences(gym.make("GPMDP-Navigate-v0").unwrapped.task.reward, x + 1)


def test_a_sum_leaves_what_its_terms_returned_alone():
    class Stored(Function):
        input_dim, output_dim, table = 2, 1, torch.ones(1, 3, 1, dtype=torch.float64)

        def evaluate(self, x):
            return self.table[0]

        def tabulate(self, states, actions):
            return self.table

    total, x = Sum([Stored(), Affine(np.ones((2, 1)))]), torch.ones(3, 2, dtype=torch.float64)
    for _ in range(2):
        assert total.evaluate(x).eq(3).all() and total.tabulate(x[:, :1], x[:1, 1:]).eq(3).all()


def walled():
    """A push of at most 0.5 a step, a wall at 1, and an ending below −0.6 that pays nothing more."""
    task = Task(
        state_dim=1,
        horizon=8,
        action_low=[-1],
        action_high=[1],
        noise_std=0.3,
        reward=lambda s, a: 1 + s[:, 0] - 0.2 * a[:, 0] ** 2,
        terminal=lambda s: s[:, 0] < -0.6,
        state_bounds=([-2], [1]),
        discount=0.9,
    )
    return MDP(task, lambda x: x[:, :1] + 0.5 * x[:, 1:] - 0.3)


def test_a_step_applies_noise_bounds_and_endings():
    states, controls, normals = torch.tensor([[0.0, 1.0, 1.0, 0.0], [1, 1, 1, -1], [1, 1, -1, 0]])[..., None]
    reached, continuation = walled().step(states, controls, normals)
    np.testing.assert_allclose(reached[:, 0], [0.5, 1, 0.7, -0.8], atol=1e-6)
    np.testing.assert_allclose(continuation, [0.9, 0.9, 0.9, 0])


def test_the_grid_integrates_the_rule_that_rollouts_sample_and_both_planners_follow_it():
    mdp, rng = walled(), np.random.default_rng(0)
    policy, starts = GridPlanner(state_points=201).plan(mdp, rng), np.zeros((3000, 1))
    value, returns = policy.v(0, starts[:1]).item(), rollout.returns(mdp, policy, starts, rng)
    assert returns.mean() == pytest.approx(value, abs=3 * returns.std() / np.sqrt(3000) + 0.02)
    assert rollout.returns(mdp, SamplingPlanner().plan(mdp, rng), starts[:150], rng).mean() > 0.9 * value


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
