"""The closed-loop planner, beside exact solutions and autograd."""

import io
import itertools
import json

import gymnasium as gym
import numpy as np
import pytest
import torch
from benchmarking import quickly  # noqa: F401
from hypothesis import given
from hypothesis import strategies as st

from gp_mdp_envs import MDP, Task, solve
from gp_mdp_envs.mdp import rollout
from gp_mdp_envs.oracle import solving
from gp_mdp_envs.planners.value import waves
from gp_mdp_envs.planners.value.planner import schedule
from gp_mdp_envs.planners.value.policy import Deeper
from psrl_agent import GPPSRL, GPUCRL, ValuePlanner
from psrl_agent.bench import EnvSpec, benchmark, load_results
from psrl_agent.cli import main

SMALL = ValuePlanner(samples=64, waves=32)


def share_of_optimum(env, policy, solution=None):
    mdp, solution, rng = env.unwrapped.mdp, solution or solve(env), np.random.default_rng(0)
    steps = rollout.play(mdp, policy, rollout.start_states(mdp, 8, rng), rng)
    return 1 - sum((solution.v(h, s) - solution.q(h, s, a)).mean() for h, s, a in steps) / solution.value


def plan(env, planner=None):
    return (planner or ValuePlanner()).plan(env.unwrapped.mdp, np.random.default_rng(0))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env_id", "arguments", "least"),
    [
        ("GPMDP-v0", {}, 0.94),
        ("GPMDP-Navigate-v0", {}, 0.85),
        ("GPMDP-Factored-v0", {}, 0.9),
        ("GPMDP-1D-v0", {"horizon": 100}, 0.9),
        ("GPMDP-1D-v0", {"reward": lambda s, a: (np.exp(-((s[:, 0] - 1) ** 2)) + 1 - a[:, 0] ** 2) / 2}, 0.98),
    ],
)
def test_it_earns_most_of_the_optimal_value(env_id, arguments, least, solved):
    env = gym.make(env_id, **arguments)
    assert share_of_optimum(env, plan(env), None if arguments else solved(env_id)) > least


@pytest.mark.slow
def test_a_second_step_makes_up_for_a_poor_fit():
    env = gym.make("GPMDP-Factored-v0", blocks=2, horizon=8)
    planner, rng = ValuePlanner(samples=32, waves=8), np.random.default_rng(0)
    policies = [planner.plan(env.unwrapped.mdp, rng) for _ in range(4)]  # any one fit can be good by luck
    assert np.mean([share_of_optimum(env, Deeper(each)) - share_of_optimum(env, each) for each in policies]) > 0.02


@pytest.mark.slow
def test_it_finds_the_gains_of_a_linear_quadratic_regulator():
    def reward(s, a):
        return -(s**2).sum(1) - (a**2).sum(1)

    task = Task(state_dim=1, horizon=6, action_low=[-2], action_high=[2], noise_std=0.3, reward=reward)
    like = gym.make("GPMDP-1D-v0").unwrapped.mdp.scales
    policy, cost = ValuePlanner().plan(MDP(task, lambda x: x.sum(1, True), like), np.random.default_rng(0)), 0.0
    for step in reversed(range(6)):
        gain = cost / (1 + cost)
        np.testing.assert_allclose(policy.act(step, np.c_[[-1.0, 0.5]])[:, 0], [gain, -gain / 2], atol=0.07)
        cost = 1 + gain


@given(seed=st.integers(0, 99), dim=st.integers(1, 5))
def test_the_fits_gradients_are_autograds(seed, dim):
    rng = np.random.default_rng(seed)
    shapes = (dim, 7), (7,), (7,), (9, dim), (9,), (9, dim)
    frequencies, phases, amplitudes, x, values, slopes = (torch.tensor(rng.normal(size=each)) for each in shapes)
    found = waves.gradients(waves.Waves(frequencies, phases, amplitudes), x, values, slopes)
    *parameters, x = (each.requires_grad_() for each in (frequencies, phases, amplitudes, x))
    fit = (x @ frequencies + phases).sin() @ amplitudes
    (fit_slopes,) = torch.autograd.grad(fit.sum(), x, create_graph=True)
    loss = ((fit - values).square().sum() + waves.SLOPE_WEIGHT * (fit_slopes - slopes).square().sum()) / 2
    torch.testing.assert_close(found, torch.autograd.grad(loss, parameters))


def test_blurred_waves_are_the_mean_under_noise():
    rng, std = np.random.default_rng(0), torch.tensor([0.2, 0.7], dtype=torch.float64)
    some = waves.Waves(*(torch.tensor(rng.normal(size=shape)) for shape in ((2, 5), 5, 5)))
    sampled = some(0.3 + std * torch.tensor(rng.normal(size=(100_000, 2)))).mean()
    assert float(some.blurred(std)(std.new_full((1, 2), 0.3))) == pytest.approx(float(sampled), abs=0.01)


@given(steps=st.integers(0, 99_999), rounds=st.integers(4, 1000))
def test_the_schedule_reaches_the_first_step_within_its_rounds(steps, rounds):
    ends = [0, *schedule(steps, rounds)]
    assert ends[-1] == steps and len(ends) <= rounds + 1 and all(a < b for a, b in itertools.pairwise(ends))


@pytest.mark.parametrize("horizon", [1, 2, 3])
@pytest.mark.parametrize("algorithm", [GPPSRL, GPUCRL])
def test_the_shortest_episodes_and_extra_controls_work(horizon, algorithm):
    agent = algorithm(seed=0, planner=SMALL).learn(gym.make("GPMDP-4D-v0", horizon=horizon), episodes=2)
    assert [record["steps"] for record in agent.history] == [horizon] * 2


@pytest.mark.slow
def test_a_saved_agent_keeps_its_last_fit_and_predicting_does_not_change_it():
    env, file = gym.make("GPMDP-Factored-v0", blocks=2, horizon=5), io.BytesIO()
    whole, half = (GPPSRL(seed=0, planner=SMALL).learn(env, episodes=count) for count in (4, 2))
    half.predict(np.zeros(4))
    half.save(file)
    assert GPPSRL.load(file).learn(env, episodes=2).history == whole.history
    half._warm_start = {}
    assert half.learn(env, episodes=2).history != whole.history


def test_sizes_and_broken_dynamics_are_refused():
    env = gym.make("GPMDP-8D-v0")
    with pytest.raises(ValueError, match="memory"):
        plan(env, ValuePlanner(samples=10**9))
    with pytest.raises(ValueError, match="NaN"):
        SMALL.plan(MDP(env.unwrapped.task, lambda x: x[:, :8].log()), np.random.default_rng(0))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*weaker reference")
def test_a_folder_of_gaps_to_the_sampling_planner_opens_but_is_not_extended(tmp_path, monkeypatch):
    monkeypatch.setattr(solving, "ValuePlanner", lambda **sizes: SMALL)  # the reference's strength plays no part

    def run(seeds, agents):
        return benchmark(
            EnvSpec("GPMDP-4D-v0", {"horizon": 2}, episodes=2, seeds=seeds), agents, out=tmp_path, workers=1
        )

    frame = run(1, ["random"])
    (path,) = tmp_path.glob("runs/*.json")
    record = json.loads(path.read_text())
    assert record["oracle"].pop("reference") == "value planner"
    path.write_text(json.dumps(record))
    for more in ((2, ["random"]), (1, ["random", "oracle"])):
        with pytest.raises(ValueError, match="weaker reference"):
            run(*more)
    assert run(1, ["random"]).equals(frame) and load_results(tmp_path).equals(frame)
    assert main(["report", str(tmp_path)]) == 0
    assert "weaker reference" in (tmp_path / "report.html").read_text(encoding="utf-8")
