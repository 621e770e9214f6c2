"""`psrl bench`."""

import argparse
import sys
from pathlib import Path
from typing import Any

from psrl_agent.bench.api import comparisons_of
from psrl_agent.bench.run.agents import NAMES
from psrl_agent.bench.run.plan import plan_runs
from psrl_agent.bench.run.runner import completed
from psrl_agent.bench.specs.fingerprints import digest
from psrl_agent.bench.specs.spec import EnvSpec, Extras
from psrl_agent.bench.specs.suites import chosen_suite
from psrl_agent.bench.store.folder import slug
from psrl_agent.cli import report
from psrl_agent.cli.text import key_values

AFTER_A_STOP = "Finished runs are stored; the same command resumes."


def add_to(commands: Any) -> None:
    summary = "compare agents on the same MDPs; the same command resumes"
    parser = commands.add_parser("bench", help=summary, description=summary)
    parser.add_argument("--env", metavar="ID", action="append", help="default: GPMDP-v0; repeatable")
    parser.add_argument("--env-arg", metavar="KEY=VALUE", action="append", default=[], help="for gym.make; repeatable")
    parser.add_argument("--config", metavar="FILE", type=Path, help="environments and agents in TOML, instead of --env")
    parser.add_argument("--suite", metavar="NAME", help="core: fixed tasks with one score, reported beside our runs")
    parser.add_argument("--tasks", metavar="A,B", action="append", help="some of the suite's tasks; default: all")
    parser.add_argument(
        "--agents",
        metavar="A,B",
        action="append",
        help=f"of {', '.join(NAMES)} and module:factory; default: those that suit the environment",
    )
    parser.add_argument("--seeds", metavar="N", type=int, help="run mdp_seed 0 to N-1; default: 4, or a suite's 20")
    parser.add_argument("--first-seed", metavar="N", type=int, help="start there instead; tune from 1000")
    parser.add_argument("--episodes", metavar="N", type=int, help="default: 50 on our ids, otherwise 10")
    parser.add_argument("--out", metavar="DIR", type=Path, help="default: a folder in results/ named for the settings")
    parser.add_argument("--trajectories", action="store_true", help="keep each run's observations, actions and rewards")
    parser.add_argument(
        "--column",
        metavar="NAME=MODULE:FUNCTION",
        action="append",
        default=[],
        help="a number from each episode; repeatable",
    )
    parser.add_argument(
        "--evaluate-every", metavar="N", type=int, help="after every N episodes, score one more without exploring"
    )
    add_worker_options(parser)
    parser.set_defaults(run=run)


def add_worker_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--workers", metavar="N", type=int, help="processes; default: one per core")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster instead; needs the dask extra")
    parser.set_defaults(after_a_stop=AFTER_A_STOP)


def run(options: argparse.Namespace) -> int:
    arguments = key_values("--env-arg", options.env_arg)
    given = [EnvSpec(each, arguments) for each in options.env or ["GPMDP-v0"]] if options.env or arguments else None
    agents = options.agents and ",".join(options.agents)
    sizes = {name: getattr(options, name) for name in ("seeds", "first_seed", "episodes")}
    extras = Extras(options.trajectories, key_values("--column", options.column), options.evaluate_every)
    suite = chosen_suite(options.suite, options.tasks)
    runs = plan_runs(comparisons_of(given, agents, options.config, suite, extras, **sizes))
    env = runs[0].env
    if suite:
        name = suite.id + (f"-{'+'.join(suite.tasks)}" if options.tasks else "")
        name += f"-from-{options.first_seed}" if options.first_seed else ""
    elif options.config:
        name = options.config.stem + (f"-{options.episodes}" if options.episodes else "")
    else:
        name = f"{slug(env.id)}-{env.episodes}" + (f"-{digest(env._stored, 6)}" if env.arguments else "")
    out = options.out or Path("results", name)
    with completed(runs, out, workers=options.workers, scheduler=options.scheduler, progress_bar=True) as work:
        status = report.show(work.store)
    for line in work.setbacks:
        print(f"psrl: error: {line}", file=sys.stderr)
    return 1 if work.setbacks else status
