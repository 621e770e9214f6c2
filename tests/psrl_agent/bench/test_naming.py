"""How a benchmark is told its agents and environments."""

import pytest
from benchmarking import quickly  # noqa: F401
from own_environment import Tank
from stable_baselines3 import SAC

from psrl_agent import GPPSRL
from psrl_agent.bench import AgentSpec, EnvSpec, benchmark, load_results
from psrl_agent.cli import main

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (lambda: benchmark("GPMDP-1D-v0", [SAC]), "a function that makes the agent"),
        (lambda: benchmark("GPMDP-1D-v0", "mine.Mine"), "with a colon"),
        (lambda: benchmark(Tank), "gym.register"),
        (lambda: benchmark(Tank()), "gym.register"),
        (lambda: AgentSpec(SAC), "factory="),
    ],
)
def test_a_benchmark_says_how_to_name_what_it_was_given(call, advice):
    with pytest.raises(ValueError, match=advice):
        call()


@pytest.mark.slow
def test_repeated_flags_add_up_and_a_class_stands_for_its_name(tmp_path):
    flags = "--env GPMDP-1D-v0 --env GPBandit-v0 --agents psrl --agents random --seeds 1 --episodes 1 --workers 1"
    assert main(["bench", *flags.split(), "--out", str(tmp_path)]) == 0
    stored = load_results(tmp_path).set_index(["env", "agent"])["regret"]
    assert set(stored.index) == {(env, agent) for env in ("GPMDP-1D-v0", "GPBandit-v0") for agent in ("psrl", "random")}
    again = benchmark("GPBandit-v0", [GPPSRL], seeds=1, episodes=1, out=tmp_path)
    assert again[["agent", "regret"]].to_numpy().tolist() == [["psrl", stored["GPBandit-v0", "psrl"]]]


@pytest.mark.slow
def test_a_benchmark_brings_its_own_baselines(tmp_path):
    env = EnvSpec("CartPole-v1", {"max_episode_steps": 8}, episodes=2, seeds=1)
    with pytest.warns(UserWarning, match="no update"):
        frame = benchmark(env, out=tmp_path, workers=1)
    assert set(frame.agent) == {"psrl", "random", "dqn", "ppo"}
