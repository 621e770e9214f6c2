"""Users' agents in each style: their seeds, their evaluation, and the mistakes that are named before any run."""

import dataclasses

import gymnasium as gym
import numpy as np
import pytest
from benchmarking import (
    quickly,  # noqa: F401
    skip_figures,
)

from psrl_agent import GPPSRL, Agent
from psrl_agent.bench import EnvSpec, benchmark
from psrl_agent.bench.api import comparisons_of
from psrl_agent.bench.run.jobs import play_plainly, play_run, solve_mdp
from psrl_agent.bench.run.plan import plan_runs
from psrl_agent.bench.run.resuming import Work
from psrl_agent.bench.specs.spec import Extras
from psrl_agent.bench.store.folder import Store
from psrl_agent.cli import main

SMALL = EnvSpec("GPMDP-1D-v0", {"horizon": 6}, seeds=1, episodes=4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--suite cor", "unknown suite 'cor'; did you mean 'core'"),
        ("--suite core --episodes 3", "leave out episodes"),
        ("--suite core --tasks smooth,ruogh", "unknown task 'ruogh'; did you mean 'rough'"),
        ("--suite core --tasks ,", "tasks is empty"),
        ("--tasks smooth", "name the suite too"),
        ("--suite core --env GPMDP-v0", "leave out env"),
        ("--agents test_users_agents:Mute --evaluate-every 2", "needs an agent with predict"),
        ("--agents test_users_agents:train --evaluate-every 2", "needs an agent with predict"),
        ("--agents psrl --evaluate-every 0", "evaluate_every must be"),
        ("--agents psrl --evaluate-every 60", "has only 50 episodes"),
        ("--env Pendulum-v1 --agents random --evaluate-every 2", "has no oracle"),
        ("--agents test_users_agents:Faulty", "bonus must map"),
        ("--suite blind --tasks hidden-6 --agents test_users_agents:Faulty", "bonus must map"),
        ("--suite blind --tasks pendulum --agents test_users_agents:Faulty", "bonus must map"),
        ("--suite blind --first-seed 999995", "a task of blind-v1 has 1,000,000 MDPs"),
        ("--agents psrl --env-arg stated_prior=3", "stated_prior must be a table"),
    ],
)
def test_mistakes_are_named_before_any_run(options, message, tmp_path, capsys):
    assert main(["bench", *options.split(), "--out", str(tmp_path / "out")]) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "out").exists()


class Mute:
    def __init__(self, env):
        self.learn = print


class Faulty(Agent):
    def policy(self, posterior, rng, episode):
        return self.plan(posterior.draw(rng), rng, bonus=lambda x: x)


def train(env, seed, total_timesteps, action=0.5):
    envs = gym.vector.SyncVectorEnv([lambda: gym.wrappers.RecordEpisodeStatistics(env)])
    envs.reset(seed=seed)
    for _ in range(total_timesteps):
        envs.step(np.full((1, 1), action, np.float32))


class Steady:
    """It explores with one action and exploits with another, and its predictions draw on a global generator."""

    def __init__(self, env, action=0.5):
        self.env, self.action = env, action

    def learn(self, total_timesteps):
        for step in range(total_timesteps):
            if step % self.env.horizon == 0:
                self.env.reset()
            self.env.step([self.action + 1e-9 * np.random.rand()])  # noqa: NPY002

    def predict(self, observation, deterministic):
        return np.array([-1.0 + 0 * np.random.rand()]), None  # noqa: NPY002


def played(agents, env=SMALL, **extras):
    runs = plan_runs(comparisons_of(env, agents, None, None, Extras(**extras), episodes=None))
    solution = solve_mdp(runs[0].env, 0)
    return [play_run(run, solution, play_plainly) for run in runs]


class Told(GPPSRL):
    def __init__(self, seed):
        super().__init__(seed=seed)
        SEEDS_SEEN.append(seed)


def prepared(env, seed):
    SEEDS_SEEN.append(seed)
    return Steady(env)


def script(env, seed, total_timesteps):
    prepared(env, seed).learn(total_timesteps)


SEEDS_SEEN = []


@pytest.mark.parametrize(("agent", "extras"), [(Told, {}), (script, {}), (prepared, {"evaluate_every": 2})])
def test_a_users_agent_is_never_given_a_seed_that_names_an_mdp_in_use(agent, extras):
    SEEDS_SEEN.clear()
    (record,) = played([agent], **extras)
    assert SEEDS_SEEN[-1] == record["seed"] and 10**8 < min(SEEDS_SEEN) <= max(SEEDS_SEEN) < 2**31


def test_a_stored_run_keeps_its_seed_when_played_again_and_new_runs_do_not(tmp_path):
    def planned(seeds, **extras):
        return plan_runs(comparisons_of(SMALL, [prepared], None, None, Extras(**extras), episodes=None, seeds=seeds))

    (store := Store(tmp_path)).enrol(planned(1))
    store.put(planned(1)[0], {name: value for name, value in played([prepared])[0].items() if name != "seed"})
    with pytest.warns(UserWarning, match="played again"):
        again, new = Work(store, planned(2, trajectories=True)).missing
    assert again.agent_seed == 0 and new.agent_seed > 10**8


def test_a_script_with_a_vector_plays_its_whole_budget():
    script, steady = played([train, Steady])
    assert script["episodes"]["return"] == pytest.approx(steady["episodes"]["return"], abs=1e-6)
    assert script["all_settings"] == {"action": "0.5"}


@pytest.mark.slow
def test_evaluation_scores_the_deterministic_policy_and_changes_no_learning():
    env = dataclasses.replace(SMALL, arguments={"horizon": 6, "reward": lambda s, a: -(a[:, 0] ** 2)})
    agents = [Steady, "psrl-online", "random", "oracle", "sac"]
    plain, evaluated = played(agents, env), played(agents, env, evaluate_every=2)
    assert [each["episodes"]["return"] for each in plain] == [each["episodes"]["return"] for each in evaluated]
    assert evaluated[0]["columns"]["exploit_regret"] == pytest.approx([np.nan, 6, np.nan, 6], nan_ok=True, abs=0.01)
    assert evaluated[0]["episodes"]["regret"] == pytest.approx([1.5] * 4, abs=0.01)
    assert evaluated[3]["columns"]["exploit_regret"][-1] == pytest.approx(0, abs=0.01)


@pytest.mark.slow
@pytest.mark.real_figures
def test_evaluations_are_reported_resumed_and_never_lost(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        skip_figures(patch)
        first = benchmark(SMALL, "psrl", out=tmp_path, workers=1)
    with pytest.warns(UserWarning, match="played again"):
        frame = benchmark(SMALL, "psrl", out=tmp_path, workers=1, evaluate_every=2)
    assert frame["return"].equals(first["return"]) and frame["exploit_regret"].notna().tolist() == [False, True] * 2
    skip_figures(monkeypatch)
    assert benchmark(SMALL, "psrl", out=tmp_path, workers=1).equals(frame)
    assert "without exploring" in (tmp_path / "table.md").read_text() and any(tmp_path.glob("figures/*exploiting.pdf"))
    with pytest.raises(ValueError, match="evaluate_every 2"):
        benchmark(SMALL, "psrl", out=tmp_path, workers=1, evaluate_every=3)


class Drawing(Agent):
    def believe(self, posterior, rng, episode):
        return posterior.draw(rng)


@pytest.mark.filterwarnings("error")
def test_trying_an_agent_on_made_up_rows_warns_of_nothing():
    env = EnvSpec("GPMDP-Hidden-v0", {"depth": 2, "signal_std": 0.02, "noise_std": 0.01}, seeds=1)
    assert len(plan_runs(comparisons_of(env, Drawing, None, None, Extras()))) == 1
