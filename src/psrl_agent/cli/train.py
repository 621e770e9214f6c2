"""`psrl train`."""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import gymnasium as gym

from gp_mdp_envs import RecordRegret
from gp_mdp_envs.envs.layers import truth_of
from psrl_agent.agents.algorithms import ALGORITHMS
from psrl_agent.bench.run.plan import default_episodes
from psrl_agent.bench.store.folder import slug
from psrl_agent.cli import recording, signals
from psrl_agent.cli.text import key_values
from psrl_agent.importing import import_named, import_object


def add_to(commands: Any) -> None:
    summary = "train one agent on an environment; leave a learning curve and the agent"
    parser = commands.add_parser("train", help=summary, description=summary)
    parser.add_argument("env", metavar="ID")
    parser.add_argument("--env-arg", metavar="KEY=VALUE", action="append", default=[], help="for gym.make; repeatable")
    parser.add_argument("--agent", choices=ALGORITHMS, default="psrl")
    parser.add_argument("--agent-arg", metavar="KEY=VALUE", action="append", default=[], help="repeatable")
    parser.add_argument("--reward", metavar="MODULE:FUNCTION", help="reward(states, actions); default: learned")
    parser.add_argument("--terminal", metavar="MODULE:FUNCTION", help="terminal(states); default: learned")
    parser.add_argument("--plant", metavar="MODULE:NAME", help="a Plant: what is known of the system")
    budget = parser.add_mutually_exclusive_group()
    budget.add_argument("--episodes", metavar="N", type=int, help="default: 50 on our ids, otherwise 10")
    budget.add_argument("--steps", metavar="N", type=int)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--gif", action="store_true", help="also record an episode of the trained agent")
    parser.add_argument("--out", metavar="DIR", type=Path, help="default: a new folder in results/")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    arguments = key_values("--env-arg", options.env_arg)
    functions: dict[str, Any] = {
        name: import_named(path) for name in ("reward", "terminal") if (path := getattr(options, name))
    }
    functions |= {"plant": import_object(options.plant)} if options.plant else {}
    try:
        env = gym.make(options.env, **arguments)
        agent = ALGORITHMS[options.agent](
            seed=options.seed, **functions, **key_values("--agent-arg", options.agent_arg)
        )
        filmed = gym.make(options.env, render_mode="rgb_array", **arguments) if options.gif else None
    except (gym.error.Error, TypeError) as error:
        raise ValueError(str(error)) from error
    if filmed:
        recording.require_rendering(filmed)
    env = RecordRegret(env) if truth_of(env) else env
    episodes = default_episodes(options.env) if options.episodes is None and options.steps is None else options.episodes
    out = options.out or _new_folder(f"train-{slug(options.env)}")
    if (out / "agent.zip").exists():
        raise ValueError(f"{out} already holds a trained agent; use another --out")
    agent.setup(env)
    _require_writable(out)
    try:
        agent.learn(env, options.steps, episodes=episodes, progress_bar=True)
    finally:  # an interrupted or failed run keeps its trials
        if agent.num_timesteps:
            with signals.put_off():
                agent.save(out / "agent.zip")
                recording.write_curve(agent, env, options.env, out)
            print(f"Wrote agent.zip, history.csv and learning_curve.png to {out}")
    if agent.history:
        print(
            f"{len(agent.history)} episodes, {agent.num_timesteps} steps; last return {agent.history[-1]['return']:.4g}"
        )
    if filmed:
        recording.write_gif(agent, filmed, out / "episode.gif", seed=options.seed)
    return 0


def _require_writable(out: Path) -> None:
    try:
        out.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=out, buffering=0) as file:
            file.write(b"room")
    except OSError as error:
        raise ValueError(
            f"cannot write to {out} ({error.strerror}), so nothing was trained; use another --out"
        ) from error


def _new_folder(name: str) -> Path:
    candidates = (Path("results", f"{name}-{number}") for number in range(1, 10**6))
    return next(folder for folder in candidates if not folder.exists())
