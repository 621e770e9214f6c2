"""`psrl bench`, `report`, `merge`, `theory` and `envs`."""

import argparse
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import gymnasium as gym

from gp_mdp_envs.envs.catalog import CATALOG
from psrl_agent.bench.api import comparisons_of
from psrl_agent.bench.report.looks import changed
from psrl_agent.bench.run.agents import NAMES
from psrl_agent.bench.run.plan import plan_runs
from psrl_agent.bench.run.runner import completed
from psrl_agent.bench.specs.digests import digest, without_scheme
from psrl_agent.bench.specs.spec import EnvSpec, Extras, with_digests
from psrl_agent.bench.specs.suites import Suite, chosen_suite
from psrl_agent.bench.store.folder import Store, slug
from psrl_agent.bench.store.merging import merge_folders
from psrl_agent.bench.store.reference_runs import with_reference_runs
from psrl_agent.bench.store.results import read_results
from psrl_agent.cli.terminal import Commands, key_values, print_table
from psrl_agent.theory.api import check_claims, default_folder

AFTER_A_STOP = "Finished runs are stored; the same command resumes."


def add_bench(commands: Commands) -> None:
    summary = "compare agents on the same MDPs; the same command resumes"
    parser = commands.add_parser("bench", help=summary, description=summary)
    parser.add_argument("--env", metavar="ID", action="append", help="default: GPMDP-v0; repeatable")
    parser.add_argument("--env-arg", metavar="KEY=VALUE", action="append", default=[], help="for gym.make; repeatable")
    parser.add_argument("--config", metavar="FILE", type=Path, help="environments and agents in TOML, instead of --env")
    parser.add_argument("--suite", metavar="NAME", help="blind or core: fixed tasks, scored beside our runs")
    parser.add_argument("--tasks", metavar="A,B", action="append", help="some of the suite's tasks; default: all")
    parser.add_argument(
        "--agents",
        metavar="A,B",
        action="append",
        help=f"of {', '.join(NAMES)} and module:factory; default: those that suit the environment",
    )
    parser.add_argument("--seeds", metavar="N", type=int, help="the number of MDPs; default: 4, or the suite's")
    parser.add_argument("--first-seed", metavar="N", type=int, help="the first MDP's number, or 0; tune from 1000")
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
    parser.set_defaults(run=run_bench)


def add_worker_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--workers", metavar="N", type=int, help="processes; default: one per core")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster instead; needs the dask extra")
    parser.set_defaults(after_a_stop=AFTER_A_STOP)


def run_bench(options: argparse.Namespace) -> int:
    arguments = key_values("--env-arg", options.env_arg)
    given = [EnvSpec(each, arguments) for each in options.env or ["GPMDP-v0"]] if options.env or arguments else None
    agents = options.agents and ",".join(options.agents)
    sizes = {"seeds": options.seeds, "first_seed": options.first_seed, "episodes": options.episodes}
    extras = Extras(options.trajectories, key_values("--column", options.column), options.evaluate_every)
    suite = chosen_suite(options.suite, options.tasks)
    runs = plan_runs(comparisons_of(given, agents, options.config, suite, extras, **sizes))
    out = options.out or Path("results", _folder_name(options, suite, runs[0].env))
    with completed(runs, out, workers=options.workers, scheduler=options.scheduler, progress_bar=True) as work:
        status = show_report(work.store)
    for line in work.setbacks:
        print(f"psrl: error: {line}", file=sys.stderr)
    return 1 if work.setbacks else status


def _folder_name(options: argparse.Namespace, suite: Suite | None, env: EnvSpec) -> str:
    """The same command has the same name in every release, so that it resumes."""
    if suite:
        parts = [suite.id]
        if options.tasks:
            parts.append("+".join(suite.tasks))
        if options.first_seed:
            parts.append(f"from-{options.first_seed}")
    elif options.config:
        parts = [options.config.stem]
        if options.episodes:
            parts.append(str(options.episodes))
    else:
        parts = [slug(env.id), str(env.episodes)]
        if env.arguments:
            parts.append(digest(with_digests(env._stored, without_scheme), 6))
    return "-".join(parts)


def add_report(commands: Commands) -> None:
    summary = "rebuild a benchmark's report from its stored runs, even while it is running"
    parser = commands.add_parser("report", help=summary, description=summary)
    parser.add_argument("folder", metavar="DIR", type=Path)
    parser.add_argument(
        "--label", metavar=("AGENT", "TEXT"), nargs=2, action="append", default=[], help="show it so; repeatable"
    )
    parser.add_argument("--reference", metavar="AGENT", help="what paired differences are from; default: the first")
    parser.add_argument("--width", type=str.lower, choices=("column", "page"), help="of the figures; default: column")
    parser.add_argument("--order", metavar="AGENT", nargs="*", help="show these first, in this order")
    parser.add_argument("--hide", metavar="AGENT", nargs="*", help="from tables and figures; with none, show all again")
    parser.epilog = "The folder remembers these options."
    parser.set_defaults(run=run_report)


def run_report(options: argparse.Namespace) -> int:
    return show_report(
        Store(options.folder),
        labels=dict(options.label) or None,
        reference=options.reference,
        width=options.width,
        order=options.order,
        hidden=options.hide,
    )


def show_report(
    store: Store,
    *,
    labels: Mapping[str, str] | None = None,
    reference: str | None = None,
    width: str | None = None,
    order: Sequence[str] | None = None,
    hidden: Sequence[str] | None = None,
) -> int:
    """Write the report and print its tables. The exit status is 1 if any run is missing."""
    from psrl_agent.bench.report.files import write_report  # Matplotlib is slow to import

    results = with_reference_runs(read_results(store))
    look = changed(store.look(), results, labels=labels, reference=reference, width=width, order=order, hidden=hidden)
    if any(change is not None for change in (labels, reference, width, order, hidden)):
        store.remember(look)
    for table in write_report(store.folder, results, look):
        print_table(table.caption, table.rows)
        for note in table.notes:
            print(f"psrl: warning: {note}", file=sys.stderr)
    print(f"Wrote report.html, results.csv, summary.json, regret.png, tables and figures to {store.folder}")
    return int(any(env.has_failures for env in results))


def add_merge(commands: Commands) -> None:
    summary = "join benchmark folders, as from several machines, into a new one with its report"
    parser = commands.add_parser("merge", help=summary, description=summary)
    parser.add_argument("folders", metavar="DIR", type=Path, nargs="+")
    parser.add_argument("--out", metavar="DIR", type=Path, required=True, help="it must be new or empty")
    parser.set_defaults(run=run_merge)


def run_merge(options: argparse.Namespace) -> int:
    return show_report(merge_folders([Store(folder) for folder in options.folders], options.out))


def add_theory(commands: Commands) -> None:
    summary = "put the claims of the regret analysis beside data; the same command resumes"
    parser = commands.add_parser("theory", help=summary, description=summary)
    parser.add_argument("claims", metavar="CLAIM", nargs="*", help="a number from 1 to 8, or a name; default: all")
    parser.add_argument(
        "--quick", action="store_true", help="minutes instead of hours, with shorter runs on fewer MDPs"
    )
    parser.add_argument("--out", metavar="DIR", type=Path, help="default: results/theory or results/theory-quick")
    add_worker_options(parser)
    parser.set_defaults(run=run_theory)


def run_theory(options: argparse.Namespace) -> int:
    """The exit status is 1 if a run failed. A claim that the data disagree with is a result, not an error."""
    from psrl_agent.theory.report import check_table  # Matplotlib is slow to import

    out = options.out or default_folder(options.quick)
    claims = [claim for typed in options.claims for claim in typed.split(",")] or "all"
    findings = check_claims(
        claims, quick=options.quick, out=out, workers=options.workers, scheduler=options.scheduler, progress_bar=True
    )
    for finding in findings:
        print_table(f"{finding.number}. {finding.name}: {finding.verdict}", check_table(finding.checks))
        for notice in finding.notices:
            print(f"psrl: warning: {notice}", file=sys.stderr)
    print(f"Wrote report.html, summary.json and figures to {out}")
    return int(not all(finding.checks for finding in findings))


def add_envs(commands: Commands) -> None:
    summary = "list the registered environments"
    commands.add_parser("envs", help=summary, description=summary).set_defaults(run=run_envs)


def run_envs(options: argparse.Namespace) -> int:
    rows = [["id", "question", "kernel", "states", "actions", "horizon"]]
    for env_id, entry in CATALOG.items():
        task = gym.make(env_id).get_wrapper_attr("task")
        kernel = task.prior.kernel if task.prior else "not told"
        rows.append([env_id, entry.question, kernel, *map(str, (task.state_dim, task.action_dim, task.horizon))])
    print_table("Environments", rows, text_columns=3)
    return 0
