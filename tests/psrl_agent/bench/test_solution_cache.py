"""Solutions are kept from one command to the next."""

import os

import gymnasium as gym
import numpy as np
import pytest

from gp_mdp_envs import solve
from psrl_agent.bench.run import solves

SMALL = {"horizon": 3, "noise_std": 0.3}


@pytest.fixture
def solved_afresh(tmp_path, monkeypatch):
    """The environments that have been solved, with an empty cache."""
    calls = []
    monkeypatch.setenv("PSRL_CACHE", str(tmp_path))
    monkeypatch.setattr(solves, "solve", lambda env: calls.append(env) or solve(env))
    return calls


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env_id", "arguments"),
    [
        ("GPMDP-1D-v0", {}),
        ("GPMDP-1D-v0", {"kernel": "matern12"}),
        ("GPMDP-Factored-v0", {"blocks": 2, "block_states": 1}),
    ],
)
def test_a_second_solve_is_read_and_scores_exactly_alike(solved_afresh, env_id, arguments):
    envs = [gym.make(env_id, **SMALL, **arguments) for _ in range(2)]
    first, second = map(solves.solved, envs)
    x = np.random.default_rng(0).uniform(-1, 1, (4, 3, envs[0].unwrapped.task.input_dim))
    assert len(solved_afresh) == 1 and repr(first) == repr(second) and first.value == second.value
    np.testing.assert_array_equal(first.episode_regrets(x), second.episode_regrets(x))


@pytest.mark.slow
def test_another_mdp_or_another_solver_is_solved_again(solved_afresh, monkeypatch):
    for change in ({}, {"mdp_seed": 1}, {"max_episode_steps": 2}, {"action_bound": 0.5}):
        solves.solved(gym.make("GPMDP-1D-v0", **SMALL | change))
    monkeypatch.setattr(solves, "_solver", lambda: "a later release")
    solves.solved(gym.make("GPMDP-1D-v0", **SMALL))
    assert len(solved_afresh) == 5


def test_an_mdp_with_a_users_code_is_never_kept(solved_afresh, tmp_path):
    solves.solved(gym.make("GPMDP-1D-v0", **SMALL, reward=lambda s, a: np.tanh(s[:, 0])))
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-50], lambda data: data[:3000] + b"\1" * 9 + data[3009:]]
)
def test_a_damaged_file_is_replaced(solved_afresh, tmp_path, damage):
    value = solves.solved(gym.make("GPMDP-1D-v0", **SMALL)).value
    (path,) = tmp_path.glob("*/*.npz")
    path.write_bytes(damage(path.read_bytes()))
    assert [solves.solved(gym.make("GPMDP-1D-v0", **SMALL)).value for _ in range(2)] == [value] * 2
    assert len(solved_afresh) == 2


def test_a_cache_that_cannot_be_written_costs_only_time(solved_afresh, tmp_path):
    (tmp_path / "solutions").write_text("not a folder")
    assert solves.solved(gym.make("GPMDP-1D-v0", **SMALL)).exact


def test_the_oldest_solutions_make_room(solved_afresh, tmp_path, monkeypatch):
    solves.solved(gym.make("GPMDP-1D-v0", **SMALL))
    (oldest,) = tmp_path.glob("*/*.npz")
    os.utime(oldest, (0, 0))
    monkeypatch.setattr(solves, "LARGEST_CACHE", 1.5 * oldest.stat().st_size)
    solves.solved(gym.make("GPMDP-1D-v0", **SMALL, mdp_seed=1))
    assert not oldest.exists() and len(list(tmp_path.glob("*/*.npz"))) == 1
