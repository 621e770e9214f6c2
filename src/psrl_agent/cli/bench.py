"""`psrl bench`."""

import argparse
import sys
from pathlib import Path
from typing import Any

from psrl_agent.cli.text import key_values, print_table


def add_to(commands: Any) -> None:
    summary = "compare agents on the same MDPs; the same command resumes"
    parser = commands.add_parser("bench", help=summary, description=summary)
    parser.add_argument("--env", metavar="ID", default="GPMDP-v0", help="default: GPMDP-v0")
    parser.add_argument("--env-arg", metavar="KEY=VALUE", action="append", default=[], help="for gym.make; repeatable")
    parser.add_argument(
        "--agents",
        metavar="A,B",
        help="of psrl, greedy, ucrl, ucb, ts, oracle, random, sac, td3, ppo and module:factory; "
        "default: those that suit the environment",
    )
    parser.add_argument("--seeds", metavar="N", type=int, default=5, help="run mdp_seed 0 to N-1; default: 5")
    parser.add_argument("--first-seed", metavar="N", type=int, default=0, help="start there instead; tune from 1000")
    parser.add_argument("--episodes", metavar="N", type=int, help="default: 50 on our ids, otherwise 10")
    parser.add_argument("--workers", metavar="N", type=int, help="processes; default: one per core")
    parser.add_argument("--out", metavar="DIR", type=Path, help="default: a folder in results/ named for the settings")
    parser.set_defaults(run=run, after_interrupt="Finished runs are stored; the same command resumes.")


def run(options: argparse.Namespace) -> int:
    from psrl_agent.bench.benchmark import run_benchmark
    from psrl_agent.bench.spec import AgentSpec, EnvSpec, default_episodes, digest
    from psrl_agent.bench.store import slug

    arguments = key_values("--env-arg", options.env_arg)
    episodes = default_episodes(options.env) if options.episodes is None else options.episodes
    env = EnvSpec(options.env, arguments, episodes, options.seeds, options.first_seed)
    names = [] if options.agents is None else [name.strip() for name in options.agents.split(",")]
    agents = [AgentSpec(name if ":" in name else name.lower()) for name in names]
    suffix = f"-{digest(env.arguments, 6)}" if env.arguments else ""
    out = options.out or Path("results", f"{slug(env.id)}-{env.episodes}{suffix}")
    return show(run_benchmark([env], agents, out, workers=options.workers, progress_bar=True), out)


def show(summaries: dict[str, Any], folder: Path) -> int:
    """Print the tables, and return the exit status: 1 if any run is missing."""
    from psrl_agent.bench.tables import agent_table, notices

    for label, summary in summaries.items():
        print_table(f"{label}, {summary['episodes']} episodes, means with 95% intervals", agent_table(summary))
        for notice in notices(label, summary):
            print(f"warning: {notice}", file=sys.stderr)
    print(f"Wrote results.csv, summary.json and regret.png to {folder}")
    return int(any(agent["failures"] for summary in summaries.values() for agent in summary["agents"].values()))
