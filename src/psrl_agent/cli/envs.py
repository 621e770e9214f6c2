"""`psrl envs`."""

import argparse
from typing import Any

import gymnasium as gym

from gp_mdp_envs.envs.catalog import CATALOG
from psrl_agent.cli.text import print_table


def add_to(commands: Any) -> None:
    summary = "list the registered environments"
    commands.add_parser("envs", help=summary, description=summary).set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    rows = [["id", "question", "kernel", "states", "actions", "horizon"]]
    for env_id, entry in CATALOG.items():
        task = gym.make(env_id).get_wrapper_attr("task")
        rows.append(
            [env_id, entry.question, task.prior.kernel, *map(str, (task.state_dim, task.action_dim, task.horizon))]
        )
    print_table("Environments", rows, text_columns=3)
    return 0
