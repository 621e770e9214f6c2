"""`psrl train`, and what it leaves to look at: a learning curve, and a film of one episode."""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import pandas as pd

from gp_control.files import write_atomically
from gp_mdp_envs import RecordRegret, solve
from gp_mdp_envs.envs.layers import truth_of
from psrl_agent.agents.agent import Agent
from psrl_agent.agents.algorithms import ALGORITHMS
from psrl_agent.bench.run.plan import default_episodes
from psrl_agent.bench.store.folder import slug
from psrl_agent.cli.terminal import Commands, key_values, signals_put_off
from psrl_agent.importing import import_named, import_object

MOST_FRAMES = 300


def add_train(commands: Commands) -> None:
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
    parser.set_defaults(run=run_train)


def run_train(options: argparse.Namespace) -> int:
    arguments = key_values("--env-arg", options.env_arg)
    paths = {"reward": options.reward, "terminal": options.terminal}
    functions: dict[str, Any] = {name: import_named(path) for name, path in paths.items() if path}
    if options.plant:
        functions["plant"] = import_object(options.plant)
    try:
        env = gym.make(options.env, **arguments)
        agent = ALGORITHMS[options.agent](
            seed=options.seed, **functions, **key_values("--agent-arg", options.agent_arg)
        )
        filmed = gym.make(options.env, render_mode="rgb_array", **arguments) if options.gif else None
    except (gym.error.Error, TypeError) as error:
        raise ValueError(str(error)) from error
    if filmed:
        require_rendering(filmed)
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
            with signals_put_off():
                agent.save(out / "agent.zip")
                write_curve(agent, env, options.env, out)
            print(f"Wrote agent.zip, history.csv and learning_curve.png to {out}")
    if agent.history:
        print(
            f"{len(agent.history)} episodes, {agent.num_timesteps} steps; last return {agent.history[-1]['return']:.4g}"
        )
    if filmed:
        write_gif(agent, filmed, out / "episode.gif", seed=options.seed)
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


def write_curve(agent: Agent, env: gym.Env, title: str, out: Path) -> None:
    from matplotlib.figure import Figure  # slow to import

    history = pd.DataFrame(agent.history, columns=["episode", "steps", "return"])
    figure = Figure(figsize=(6.4, 4), layout="constrained")
    axes = figure.add_subplot(xlabel="steps", ylabel="return of the episode")
    axes.set_title(f"{type(agent).__name__} on {title}", parse_math=False)
    axes.plot(history["steps"].cumsum(), history["return"], "o-", color="#0072B2", markersize=4)
    if isinstance(env, RecordRegret) and len(history):
        history["regret"] = env.regrets[: len(history)]
        label = "best mean return" if solve(env).exact else "the reference's mean return"
        axes.axhline(solve(env).value, color="black", linestyle=":", label=label)
        axes.legend(frameon=False)
    write_atomically(out / "history.csv", history.to_csv(index=False, lineterminator="\n"))
    figure.savefig(out / "learning_curve.png", dpi=130)


def write_gif(agent: Agent, env: gym.Env, path: Path, *, seed: int) -> None:
    from PIL import Image

    horizon = agent.task.horizon
    every = -(-horizon // MOST_FRAMES)
    observation, state = env.reset(seed=seed)[0], None
    frames = [Image.fromarray(np.asarray(env.render()))]
    for step in range(1, horizon + 1):
        action, state = agent.predict(observation, state, deterministic=True)
        observation, _, terminated, truncated, _ = env.step(action)
        if step % every == 0 or terminated or truncated:
            frames.append(Image.fromarray(np.asarray(env.render())))
        if terminated or truncated:
            break
    milliseconds = max(20, 1000 * every / env.metadata.get("render_fps", 30))
    frames[0].save(path, save_all=True, append_images=frames[1:], duration=milliseconds, loop=0)
    env.close()
    print(f"Wrote {path}")


def require_rendering(env: gym.Env) -> None:
    """Find out before training, not after."""
    try:
        env.reset()
        env.render()
    except Exception as error:
        raise ValueError(
            f"--gif needs rendering, which failed: {error}. Classic control needs the render extra, "
            "and MuJoCo without a screen needs MUJOCO_GL=egl or osmesa"
        ) from error
