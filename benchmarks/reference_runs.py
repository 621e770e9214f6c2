"""Play a suite's reference runs and pack them into the package. The same command resumes.

`suite_tables.py` then brings the manual up to date.
"""

import argparse
from pathlib import Path

import numpy as np

from gp_mdp_envs.mdp import rollout
from psrl_agent.bench import AgentSpec
from psrl_agent.bench.run.agents import make_agent
from psrl_agent.bench.run.plan import plan_runs
from psrl_agent.bench.run.runner import completed
from psrl_agent.bench.run.sealed_env import make_env, sealed_env
from psrl_agent.bench.specs.spec import Run
from psrl_agent.bench.specs.suites import BLIND, CORE, SUITES, Suite
from psrl_agent.bench.store.index import keys_of
from psrl_agent.bench.store.reference_runs import ReferenceRuns, file_of, packed

MDPS = {  # of each task, by agent
    CORE.id: {
        **dict.fromkeys(("psrl-online", "psrl", "bonus", "greedy-online", "greedy", "noisy-greedy"), 20),
        **dict.fromkeys(("oracle", "random", "shaped", "nearest"), 20),
        **dict.fromkeys(("bonus-online", "best-draw", "ucrl", "pets", "sac", "ppo"), 10),
    },
    BLIND.id: {  # the top rows have five more, as a check of their order
        **dict.fromkeys(("psrl-online", "bonus-online", "greedy-online", "random"), 15),
        **dict.fromkeys(("psrl", "shaped", "nearest", "oracle", "constant"), 10),
        **dict.fromkeys(("pets-online", "pets-mean-online", "sac", "sac-bonus"), 10),
    },
}
MODEL_FREE = "oracle", "random", "constant", "nearest", "sac", "sac-bonus", "ppo"
QUICKEST = {CORE.id: "depth-4", BLIND.id: "hidden-6"}


def runs(suite: Suite) -> list[Run]:
    """MDP by MDP, so that a folder that is half done has all tasks."""
    counts = MDPS[suite.id]
    every = plan_runs(suite.comparisons([*map(AgentSpec, counts)], range(max(counts.values()))))
    numbered = sorted(((run.mdp_seed - run.env.first_seed, run) for run in every), key=lambda pair: pair[0])
    return [run for number, run in numbered if number < counts[run.agent.name]]


def probed(suite: Suite) -> list[tuple[str, str, int]]:
    """Every agent with a model on the quickest task, and psrl-online on all."""
    quickest = QUICKEST[suite.id]
    pairs = [(quickest, agent) for agent in MDPS[suite.id] if agent not in MODEL_FREE]
    pairs += [(task, "psrl-online") for task in suite.tasks if task != quickest]
    return [(task, agent, suite.tasks[task].offset) for task, agent in pairs]


def probe(run: Run) -> dict[str, list]:
    """What the run's agent makes of a fixed log, and then of a fixed episode: its plans' values, and its actions.

    It is stored with the run, to show later whether the agent has changed. The run itself cannot show that on another
    processor, since rounding decides between actions that tie, and play feeds that back.
    """
    env, rng = make_env(run.env, run.mdp_seed), np.random.default_rng(0)
    agent = make_agent(run.agent, sealed_env(env, run.env, run.mdp_seed), seed=run.agent_seed, truth=env).agent
    mdp = env.unwrapped.mdp
    states, actions = rng.normal(size=(60, mdp.task.state_dim)), rng.uniform(-1, 1, (60, mdp.task.action_dim))
    rewards = None if agent.task.reward else mdp.reward(states, actions)
    episode = agent.observe(states, actions, rollout.move(mdp, states, actions, rng), rewards).start_episode()
    found, state, applied = {"values": [], "actions": []}, 0 * states[0], None
    for action in actions[:7]:
        found["actions"].append(episode.act(state, applied=applied).astype(float).round(3).tolist())
        found["values"].append(round(max(plan.value for plan in episode.plans), 3))
        state, applied = rollout.move(mdp, state[None], action[None], rng)[0], action
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("--agents", nargs="+", help="the others' runs stay; default: all")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--out", type=Path, default=Path("results", "reference"))
    options = parser.parse_args()
    suite = SUITES[options.suite]
    agents = options.agents or list(MDPS[suite.id])
    if unknown := set(agents) - set(MDPS[suite.id]):
        parser.error(f"{suite.id} has no row for {', '.join(unknown)}")
    index, records = {}, {}
    if options.agents:
        shipped = ReferenceRuns(suite)
        index, records = shipped.index(), {key: shipped.get(key) for key in keys_of(shipped.index())}
    played = [run for run in runs(suite) if run.agent.name in agents]
    with completed(played, options.out / suite.id, workers=options.workers, scheduler=None, progress_bar=True) as work:
        for task, entry in work.store.index().items():
            index.setdefault(task, entry)["agents"] |= {agent: entry["agents"][agent] for agent in agents}
        for run in played:
            records[run.key] = work.store.get(run.key, episodes=run.episodes)
            if run.key in probed(suite):
                records[run.key]["probe"] = probe(run)
    file_of(suite).write_bytes(packed(index, records))


if __name__ == "__main__":
    main()
