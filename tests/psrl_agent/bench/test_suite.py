"""The suite, its reference runs and scores, evaluation, and agents in other styles."""

import dataclasses
import json
import re

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.colors import rgb_to_hsv, to_rgb
from reference_runs import MODEL_FREE, PROBED, probe
from reference_runs import runs as reference_runs

from psrl_agent import GPPSRL, Agent, plot_belief
from psrl_agent.bench import AgentSpec, EnvSpec, benchmark, load_results
from psrl_agent.bench.api import comparisons_of
from psrl_agent.bench.report.leaderboard import leaderboard
from psrl_agent.bench.run.jobs import play_plainly, play_run, record_of, solve_mdp
from psrl_agent.bench.run.plan import plan_runs
from psrl_agent.bench.run.resuming import Work
from psrl_agent.bench.run.sealed_env import make_env, sealed_env
from psrl_agent.bench.specs.digests import digest
from psrl_agent.bench.specs.spec import Extras
from psrl_agent.bench.specs.suites import CORE
from psrl_agent.bench.store.folder import Store
from psrl_agent.bench.store.index import entries_of, keys_of
from psrl_agent.bench.store.reference_runs import ReferenceRuns, file_of, with_reference_runs
from psrl_agent.bench.store.results import read_results
from psrl_agent.cli import main
from psrl_agent.reporting import paper

SMALL = EnvSpec("GPMDP-1D-v0", {"horizon": 6}, seeds=1, episodes=4)
SHIPPED = ReferenceRuns(CORE)
RESULTS = read_results(SHIPPED)
AGENTS = [agent.label for agent in RESULTS[0].agents]


def test_a_version_of_the_suite_never_changes():
    tasks = [(label, task.id, task.arguments, task.episodes) for label, task in CORE.tasks.items()]
    assert (CORE.id, CORE.seeds, digest(tasks, 8)) == ("core-v1", 20, "10815c44")


@pytest.fixture(scope="module")
def planned():
    return {run.key: run for run in reference_runs()}


def test_the_reference_runs_are_those_that_todays_command_would_play(planned):
    assert set(keys_of(SHIPPED.index())) == set(planned) and len(file_of(CORE).read_bytes()) < 10**6
    for (env, agent, _), run in planned.items():
        assert entries_of(run)[1]["settings"] == SHIPPED.index()[env]["agents"][agent]["settings"]


STALE = "the reference runs are stale: python benchmarks/reference_runs.py makes them again"


def first_episodes(run, count):
    run = dataclasses.replace(run, env=dataclasses.replace(run.env, episodes=count))
    return record_of(run, make_env(run.env, run.mdp_seed), None)[0]


@pytest.mark.slow
@pytest.mark.parametrize("agent", MODEL_FREE)
def test_the_reference_runs_of_agents_with_no_model_replay(planned, agent):
    """Rounding can tip a near tie, after which a run parts from its record. A changed agent parts on every MDP."""
    for seed in range(10):
        record, stored = first_episodes(planned["depth-4", agent, seed], 5), SHIPPED.get(("depth-4", agent, seed))
        assert record["all_settings"] == stored["all_settings"]
        if record["episodes"]["return"] == pytest.approx(stored["episodes"]["return"][:5], abs=5e-3):
            return
    pytest.fail(STALE)


@pytest.mark.slow
@pytest.mark.parametrize("key", PROBED, ids=lambda key: "-".join(key[:2]))
def test_the_other_reference_runs_are_of_todays_agents(planned, key):
    """Between instruction sets a grid's values move by under 0.001, and the value planner's by up to 0.1."""
    found, stored = probe(planned[key]), SHIPPED.get(key)
    value_slack, action_slack = (0.3, 0.15) if key[0] == "eight-states" else (0.01, 0.01)
    assert found["values"] == pytest.approx(stored["probe"]["values"], abs=value_slack), STALE
    assert np.median(np.abs(np.subtract(found["actions"], stored["probe"]["actions"]))) < action_slack, STALE
    assert key[0] != "depth-4" or first_episodes(planned[key], 1)["all_settings"] == stored["all_settings"], STALE


def test_scores_are_one_less_the_share_of_random_plays_regret():
    board = leaderboard(CORE, RESULTS, AGENTS, "psrl")
    totals = {
        (env, agent, seed): sum(SHIPPED.get((env, agent, seed))["episodes"]["regret"])
        for env, agent, seed in keys_of(SHIPPED.index())
    }
    totals, rng = pd.Series(totals).unstack(1), np.random.default_rng(0)

    def scores(agent, seeds):
        sums = totals.loc[[(task, seed) for task in CORE.tasks for seed in seeds]].groupby(level=0).sum()
        return 1 - sums[agent] / sums["random"]

    for agent, count in (("psrl", 20), ("sac", 10), ("random", 20)):
        expected = scores(agent, range(count))
        assert board["scores"][agent] == pytest.approx({"overall": expected.mean(), **expected})
    gap = next(pair for pair in board["against_reference"]["overall"] if pair["first"] == "sac")
    assert gap["pairs"] == 10 and gap["mean"] == pytest.approx(
        (scores("sac", range(10)) - scores("psrl", range(10))).mean()
    )
    resampled, interval = (
        [scores("psrl", rng.integers(20, size=20)).mean() for _ in range(150)],
        board["intervals"]["psrl"],
    )
    unseen = 0.2 * np.linalg.norm(1 - scores("psrl", range(20))) / len(CORE.tasks)
    half = interval["overall"]["high"] - interval["overall"]["mean"]
    assert half == pytest.approx(np.hypot(2.2 * np.std(resampled), unseen), rel=0.1)


@given(st.sampled_from(sorted(set(AGENTS) - {"random"})), st.integers(0, len(CORE.tasks) - 1), st.booleans())
def test_losing_its_worst_run_or_a_whole_task_lowers_an_agents_score(label, task, whole):
    env = RESULTS[task]
    agent = next(each for each in env.agents if each.label == label)
    worst = int(agent.measures["regret"].sum(1).argmax())
    lacking = dataclasses.replace(
        agent,
        seeds=[seed for seed in agent.seeds if seed != worst],
        measures={name: np.delete(values, worst, 0) for name, values in agent.measures.items()},
    )
    agents = [each for each in env.agents if each is not agent] + [lacking] * (not whole)
    changed = [dataclasses.replace(each, agents=agents) if each is env else each for each in RESULTS]
    before, after = (leaderboard(CORE, each, [label], None) for each in (RESULTS, changed))
    assert after["lacking_runs"][label] == (len(agent.seeds) if whole else 1)
    assert all(after["scores"][label][name] < before["scores"][label][name] for name in ("overall", env.label))


def idle(env, seed):
    """Never called: its runs are copied from the reference."""


def folder_with(path, agent, like, seeds=2):
    runs = plan_runs(
        [
            dataclasses.replace(each, env=dataclasses.replace(each.env, seeds=seeds))
            for each in CORE.comparisons([agent])
        ]
    )
    (store := Store(path)).enrol(runs)
    for run in runs:
        store.put(run, SHIPPED.get((run.env.label, like, run.mdp_seed)))
    return store


@pytest.mark.slow
def test_a_suites_report_opens_with_the_leaderboard(tmp_path):
    folder_with(tmp_path, AgentSpec("mine:idle", label="<mine>", factory=idle), like="psrl")
    hidden = [agent for agent in AGENTS if agent not in ("psrl", "psrl-online", "greedy", "sac", "oracle")]
    assert main(["report", str(tmp_path), "--order", "sac,oracle", "greedy", "PSRL", "--hide", *hidden]) == 0
    board, page = json.loads((tmp_path / "summary.json").read_text())["suite"], (tmp_path / "report.html").read_text()
    assert board["scores"]["<mine>"] == board["scores"]["psrl"] and board["mdps"]["psrl"] == 2
    assert "random" not in board["scores"] and "random" in set(pd.read_csv(tmp_path / "results.csv")["agent"])
    assert re.findall("<h2.*?>(.*?)<", page)[:2] == ["Leaderboard", "smooth"] and "<mine>" not in page
    assert "exploration=1.0" in page and "buffer_size=1000000" in page
    assert (tmp_path / "figures" / "leaderboard.pdf").exists() and "psrl-online" in (
        tmp_path / "leaderboard.tex"
    ).read_text()
    assert re.findall(r"setting & (.*) \\\\", (tmp_path / "table.tex").read_text()) == [
        r"sac & oracle & greedy & \textless{}mine\textgreater{}",
        "psrl & psrl-online",
    ]
    assert set(load_results(tmp_path)["agent"]) == {"<mine>", *AGENTS}


@pytest.mark.slow
def test_some_tasks_stand_beside_their_reference_runs_with_no_overall_score(tmp_path):
    command = "bench --suite core --tasks Depth-4 --agents nearest --seeds 2 --workers 1 --out"
    assert main([*command.split(), str(tmp_path)]) == 0
    scores, frame = json.loads((tmp_path / "summary.json").read_text())["suite"]["scores"], load_results(tmp_path)
    totals = frame.groupby("agent")["regret"].sum()
    assert set(frame["env"]) == {"depth-4"} and set(frame["mdp_seed"]) == {0, 1}
    assert scores == {agent: {"depth-4": pytest.approx(1 - totals[agent] / totals["random"])} for agent in AGENTS}


def test_a_reference_gives_way_only_to_the_same_agent(tmp_path):
    for name, settings, expected in (("same", {}, []), ("other", {"exploration": 0.1}, ["psrl (reference)"])):
        results = with_reference_runs(read_results(folder_with(tmp_path / name, AgentSpec("psrl", settings), "psrl")))
        assert sorted(agent.label for agent in results[0].agents) == sorted([*AGENTS, *expected])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--suite cor", "unknown suite 'cor'; did you mean 'core'"),
        ("--suite core --episodes 3", "leave out episodes"),
        ("--suite core --tasks smooth,ruogh", "unknown task 'ruogh'; did you mean 'rough'"),
        ("--suite core --tasks ,", "tasks is empty"),
        ("--tasks smooth", "name the suite too"),
        ("--suite core --env GPMDP-v0", "leave out env"),
        ("--agents test_suite:Mute --evaluate-every 2", "needs an agent with predict"),
        ("--agents test_suite:train --evaluate-every 2", "needs an agent with predict"),
        ("--agents psrl --evaluate-every 0", "evaluate_every must be"),
        ("--agents psrl --evaluate-every 60", "has only 50 episodes"),
        ("--env Pendulum-v1 --agents random --evaluate-every 2", "has no oracle"),
        ("--agents test_suite:Faulty", "bonus must map"),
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


def test_evaluation_scores_the_deterministic_policy_and_changes_no_learning():
    env = dataclasses.replace(SMALL, arguments={"horizon": 6, "reward": lambda s, a: -(a[:, 0] ** 2)})
    agents = [Steady, "psrl-online", "random", "oracle", "sac"]
    plain, evaluated = played(agents, env), played(agents, env, evaluate_every=2)
    assert [each["episodes"]["return"] for each in plain] == [each["episodes"]["return"] for each in evaluated]
    assert evaluated[0]["columns"]["exploit_regret"] == pytest.approx([np.nan, 6, np.nan, 6], nan_ok=True, abs=0.01)
    assert evaluated[0]["episodes"]["regret"] == pytest.approx([1.5] * 4, abs=0.01)
    assert evaluated[3]["columns"]["exploit_regret"][-1] == pytest.approx(0, abs=0.01)


@pytest.mark.slow
def test_evaluations_are_reported_resumed_and_never_lost(tmp_path):
    first = benchmark(SMALL, "psrl", out=tmp_path, workers=1)
    with pytest.warns(UserWarning, match="played again"):
        frame = benchmark(SMALL, "psrl", out=tmp_path, workers=1, evaluate_every=2)
    assert frame["return"].equals(first["return"]) and frame["exploit_regret"].notna().tolist() == [False, True] * 2
    assert benchmark(SMALL, "psrl", out=tmp_path, workers=1).equals(frame)
    assert "without exploring" in (tmp_path / "table.md").read_text() and any(tmp_path.glob("figures/*exploiting.pdf"))
    with pytest.raises(ValueError, match="evaluate_every 2"):
        benchmark(SMALL, "psrl", out=tmp_path, workers=1, evaluate_every=3)


def test_a_stated_prior_misleads_the_agent_and_leaves_the_mdp():
    spec = CORE.comparisons([])[-1].env
    env, x = make_env(spec, 3), np.ones(4)
    assert np.array_equal(env.unwrapped.mdp.dynamics(x), gym.make("GPMDP-v0", mdp_seed=3).unwrapped.mdp.dynamics(x))
    told = GPPSRL().setup(sealed_env(env, spec, 3)).observe(x[:2], x[2:], np.ones(2)).posterior
    assert told.mean(x + [2, 0, 0, 0]) == pytest.approx(np.exp(-0.5) / 1.01 * np.ones(2))  # noqa: RUF005


@given(st.sets(st.text(min_size=1), max_size=79))
def test_no_two_agents_share_a_colour(own):
    names = dict.fromkeys(own, "mine:agent") | {name: name for name in paper.NAMES}
    assert len({look["color"].lower() for look in paper.looks_of(names).values()}) == len(names)


@given(st.text(min_size=1).filter(lambda label: label not in paper.NAMES))
def test_a_users_own_agent_stands_out_most(label):
    looks = paper.looks_of({name: name for name in paper.NAMES} | {label: "mine:agent"})

    def strength(look):
        colour = to_rgb(look["color"])
        return rgb_to_hsv(colour)[1] * (1 - np.dot(colour, [0.21, 0.72, 0.07]))  # saturation times darkness

    own = looks.pop(label)
    assert strength(own) > max(map(strength, looks.values())) and own["linestyle"] == "-"


def test_the_arrows_of_a_belief_have_the_scale_of_the_truth():
    env = gym.make("GPMDP-Explore-v0")
    truth, belief = plot_belief(GPPSRL(seed=0).setup(env), env).axes[:2]
    assert belief.collections[0].scale == truth.collections[0].scale
