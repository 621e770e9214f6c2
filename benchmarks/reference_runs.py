"""Play the suite's reference runs, pack them into the package and draw the README's figure. It can be resumed."""

import argparse
from pathlib import Path

import numpy as np

from gp_mdp_envs.mdp import rollout
from psrl_agent.bench import AgentSpec, load_results
from psrl_agent.bench.run.agents import make_agent
from psrl_agent.bench.run.plan import plan_runs
from psrl_agent.bench.run.runner import completed
from psrl_agent.bench.run.sealed_env import make_env, sealed_env
from psrl_agent.bench.specs.spec import Run
from psrl_agent.bench.specs.suites import CORE
from psrl_agent.bench.store.index import keys_of
from psrl_agent.bench.store.reference_runs import ReferenceRuns, file_of, packed
from psrl_agent.cli.commands import show_report
from psrl_agent.plots import plot_cumulative

QUICK = (
    *("psrl-online", "psrl", "bonus", "greedy-online", "greedy", "noisy-greedy", "oracle", "random"),
    *("shaped", "nearest"),
)
SLOW, FEWER_SEEDS = ("bonus-online", "best-draw", "ucrl", "pets", "sac", "ppo"), 10
MODEL_FREE = "oracle", "random", "nearest", "sac", "ppo"
PROBED = [
    *(("depth-4", agent, 0) for agent in QUICK + SLOW if agent not in MODEL_FREE),
    *((task, "psrl-online", 0) for task in CORE.tasks if task != "depth-4"),
]
FIGURE = Path(__file__).parents[1] / "docs" / "images" / "regret.png"
SHOWN = "psrl-online", "psrl", "shaped", "greedy", "sac"


def runs() -> list[Run]:
    every = plan_runs(CORE.comparisons([*map(AgentSpec, QUICK + SLOW)]))
    return [run for run in every if run.agent.name in QUICK or run.mdp_seed < FEWER_SEEDS]


def probe(run: Run) -> dict[str, list]:
    """What the run's agent makes of a fixed log, and then of a fixed episode: its plans' values, and its actions.

    It is stored with the run, to show later whether the agent has changed. The run itself cannot show that on another
    processor, since rounding decides between actions that tie, and play feeds that back.
    """
    env, rng = make_env(run.env, run.mdp_seed), np.random.default_rng(0)
    agent = make_agent(run.agent, sealed_env(env, run.env, run.mdp_seed), seed=run.agent_seed, truth=env).agent
    mdp = env.unwrapped.mdp
    states, actions = rng.normal(size=(60, mdp.task.state_dim)), rng.uniform(-1, 1, (60, mdp.task.action_dim))
    episode = agent.observe(states, actions, rollout.move(mdp, states, actions, rng)).start_episode()
    found, state, applied = {"values": [], "actions": []}, 0 * states[0], None
    for action in actions[:7]:
        found["actions"].append(episode.act(state, applied=applied).astype(float).round(3).tolist())
        found["values"].append(round(max(plan.value for plan in episode.plans), 3))
        state, applied = rollout.move(mdp, state[None], action[None], rng)[0], action
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", nargs="+", choices=QUICK + SLOW, default=QUICK + SLOW, help="the others' runs stay")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--out", type=Path, default=Path("results", "reference"))
    options = parser.parse_args()
    shipped = ReferenceRuns(CORE)
    index, records = shipped.index(), {key: shipped.get(key) for key in keys_of(shipped.index())}
    played = [run for run in runs() if run.agent.name in options.agents]
    with completed(played, options.out, workers=options.workers, scheduler=None, progress_bar=True) as work:
        for task, entry in work.store.index().items():
            index[task]["agents"] |= {agent: entry["agents"][agent] for agent in options.agents}
        for run in played:
            records[run.key] = work.store.get(run.key, episodes=run.episodes)
            if run.key in PROBED:
                records[run.key]["probe"] = probe(run)
        file_of(CORE).write_bytes(packed(index, records))
        show_report(work.store)
    frame = load_results(options.out)
    plot_cumulative(frame[(frame["env"] == "distractor") & frame["agent"].isin(SHOWN)]).figure.savefig(FIGURE, dpi=200)


if __name__ == "__main__":
    main()
