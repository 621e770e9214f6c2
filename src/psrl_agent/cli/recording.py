"""What `psrl train` leaves to look at: a learning curve, and a film of one episode."""

from pathlib import Path

import gymnasium as gym
import numpy as np

from gp_mdp_envs import RecordRegret, solve
from psrl_agent.agents.agent import Agent
from psrl_agent.files import write_atomically

MOST_FRAMES = 300


def write_curve(agent: Agent, env: gym.Env, title: str, out: Path) -> None:
    import pandas as pd  # these are slow to import
    from matplotlib.figure import Figure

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

    horizon = agent._ready()[0].horizon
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
