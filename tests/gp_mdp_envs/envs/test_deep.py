"""The continuous Deep Sea, and how benchmarks report successes."""

import json

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from benchmarking import quickly  # noqa: F401

from gp_mdp_envs import solve
from gp_mdp_envs.mdp import rollout
from psrl_agent import GridPlanner, plots
from psrl_agent.bench import benchmark

DEEP = "GPMDP-Deep-v0"


@pytest.mark.parametrize(("depth", "state_dim"), [(2, 1), (32, 1), (5, 2)])
def test_the_rewards_and_the_horizon_follow_the_depth(depth, state_dim):
    task = gym.make(DEEP, depth=depth, state_dim=state_dim).unwrapped.task
    places = np.outer([0, depth, depth + 0.5], np.eye(state_dim)[0])
    np.testing.assert_allclose(task.reward(places, np.zeros(1)), [0.05, 1, np.exp(-0.5)], atol=1e-3)
    assert task.horizon == 3 * depth + 4


def test_two_states_name_the_same_function_forever():
    core = gym.make(DEEP, state_dim=2).unwrapped
    np.testing.assert_allclose(core.dynamics([-0.7, 0.1], [0.9]), [-1.0177035971, 0.0723964658], atol=1e-8)


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({"depth": 65}, "depth.*64"),
        ({"depth": 1}, "depth"),
        ({"depth": 2.5}, "depth"),
        ({"depth": 9, "state_dim": 2}, "depth.*8"),
        ({"state_dim": 3}, "state_dim"),
    ],
)
def test_sizes_past_the_limits_are_refused(arguments, named):
    with pytest.raises((TypeError, ValueError), match=named):
        gym.make(DEEP, **arguments)


@pytest.mark.slow
def test_success_is_told_at_every_step_to_those_who_got_there():
    env, envs = gym.make(DEEP, depth=4), gym.make_vec(DEEP, 2, depth=4)
    best = solve(env)
    for start, is_success in ((4.0, True), (-30.0, False)):  # the reward is for the state before the move
        env.reset(seed=0, options={"state": [start]})
        infos = [env.step(np.zeros(1))[4] for _ in range(16)]
        assert infos == [{"is_success": is_success}] * 16
    states = envs.reset(seed=0, options={"state": [[0.0], [-30.0]]})[0]
    for step in range(16):
        states, *_, info = envs.step(best.act(step, states))
    assert info["is_success"].tolist() == [True, False]


@pytest.mark.slow
@pytest.mark.parametrize(("depth", "state_dim"), [(32, 1), (4, 2)])
def test_the_oracle_is_exact_and_finds_the_goal(depth, state_dim):
    env = gym.make(DEEP, depth=depth, state_dim=state_dim)
    best = solve(env)
    assert best.exact and best.value > 3 * 0.05 * env.unwrapped.task.horizon


@pytest.mark.parametrize("mdp_seed", [16, 19])
def test_the_planners_grid_is_fine_enough_for_a_narrow_passage(mdp_seed):
    """The optimal returns are near 60, and staying at home earns 5."""
    mdp, rng = gym.make(DEEP, depth=32, mdp_seed=mdp_seed).unwrapped.mdp, np.random.default_rng(0)
    assert rollout.returns(mdp, GridPlanner().plan(mdp, rng), rollout.start_states(mdp, 4, rng), rng).mean() > 45


@pytest.mark.slow
def test_random_play_succeeds_ever_more_rarely():
    def share(depth):
        envs = gym.make_vec(DEEP, 4000, depth=depth, mdp_seed=np.arange(4000) % 200)
        envs.reset(seed=0)
        envs.action_space.seed(0)
        return [envs.step(envs.action_space.sample())[4] for _ in range(3 * depth + 4)][-1]["is_success"].mean()

    assert share(2) > 2 * share(4) > 8 * share(8) > 0


@pytest.mark.slow
def test_sampling_gets_there_and_greed_does_not(tmp_path):
    (tmp_path / "deep.toml").write_text(
        f'seeds = 3\nepisodes = 24\nagents = ["psrl", "greedy"]\nenvs = [{{id = "{DEEP}", sweep = {{depth = [4, 6]}}}}]'
    )
    results = benchmark(config=tmp_path / "deep.toml", out=tmp_path / "out", workers=1)
    succeeded = results.groupby(["agent", "depth", "mdp_seed"])["success"].max()
    assert succeeded["psrl"].all() and succeeded["greedy"].mean() < 0.5
    assert (results["return"][results["success"] == 1] >= 0.5).all()
    summary = json.loads((tmp_path / "out" / "summary.json").read_text())["envs"][f"{DEEP} depth=4"]
    firsts = results.query("depth == 4 and agent == 'psrl' and success == 1").groupby("mdp_seed")["episode"].min()
    assert summary["agents"]["psrl"]["first_success"] == {str(seed): first for seed, first in firsts.items()}
    assert "first success" in (tmp_path / "out" / "report.html").read_text()
    assert pd.read_csv(tmp_path / "out" / "results.csv")["success"].tolist() == results["success"].tolist()


def test_the_figure_has_medians_and_counts_the_runs_that_never_succeed():
    firsts = {2: [1, 3, 8], 4: [2, 9, None], 8: [5, None, None]}
    frame = pd.DataFrame(
        {"env": f"{DEEP} depth={depth}", "agent": "psrl", "mdp_seed": seed, "episode": episode, "depth": depth}
        | {"success": float(episode == first), "return": 0.0, "regret": 0.0, "steps": 1, "seconds": 1.0}
        for depth, each in firsts.items()
        for seed, first in enumerate(each)
        for episode in range(1, 11)
    )
    axes = plots.plot_first_success(frame, "depth")
    np.testing.assert_array_equal(axes.lines[-1].get_ydata(), [3, 9, np.nan])
    assert [text.get_text() for text in axes.texts] == ["1", "2"]
    with pytest.raises(ValueError, match="is_success"):
        plots.plot_first_success(frame.assign(success=np.nan), "depth")
