"""GP-PSRL beside SAC or DQN on stock control tasks: the mean return of 20 fresh episodes after the same few trials."""

import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
from resumable import parser_for, results_of

sys.path.append(str(Path(__file__).parents[1] / "examples"))

EVALUATION_EPISODES = 20
AGENTS = ["psrl", "model-free", "plant", "pets", "pets-ts"]  # "plant" is GP-PSRL with an empty Plant()
# name: environment, functions given to GP-PSRL, steps, episodes, the return to reach
TASKS = {
    "Pendulum, reward given": ("Pendulum-v1", {"reward": "pendulum_reward"}, 600, None, -200),
    "Pendulum, reward learned": ("Pendulum-v1", {}, 1000, None, -200),
    "MountainCar": (
        "MountainCarContinuous-v0",
        {"reward": "mountain_car_reward", "terminal": "mountain_car_terminal"},
        None,
        3,
        90,
    ),
    "InvertedPendulum": ("InvertedPendulum-v5", {"terminal": "inverted_pendulum_terminal"}, 1000, None, 950),
    "Reacher": ("Reacher-v5", {}, 500, None, np.nan),
    "CartPole": ("CartPole-v1", {}, None, 15, 475),
    "Acrobot": ("Acrobot-v1", {}, None, 10, -100),
    "MountainCar, discrete": ("MountainCar-v0", {}, None, 5, -110),
}
MOST_SEEDS = {"Reacher": 5, "Acrobot": 5}
# RL Zoo's settings. For MuJoCo it has the library's defaults and a wait of 10,000 steps before learning, which is
# longer than these runs, so there the default wait of 100 stands.
ZOO_SAC = {
    "Pendulum-v1": {"learning_rate": 1e-3},
    "MountainCarContinuous-v0": {
        **{"learning_rate": 3e-4, "buffer_size": 50_000, "batch_size": 512, "ent_coef": 0.1, "train_freq": 32},
        **{"gradient_steps": 32, "gamma": 0.9999, "tau": 0.01, "learning_starts": 0, "use_sde": True},
        "policy_kwargs": {"log_std_init": -3.67, "net_arch": [64, 64]},
    },
}


def evaluate(agent, env_id: str, seed: int) -> float:
    """Episodes run side by side, and each leaves the batch when it ends."""
    envs = [gym.make(env_id) for _ in range(EVALUATION_EPISODES)]
    observations = np.array([env.reset(seed=10**6 + 100 * seed + i)[0] for i, env in enumerate(envs)])
    total, state = 0.0, None
    while envs:
        actions, state = agent.predict(observations, state, deterministic=True)
        steps = [env.step(action) for env, action in zip(envs, actions, strict=True)]
        total += sum(float(step[1]) for step in steps)
        going = [i for i, step in enumerate(steps) if not (step[2] or step[3])]
        envs, observations = [envs[i] for i in going], np.array([steps[i][0] for i in going])
        state = state and tuple(part[going] for part in state)
    return total / EVALUATION_EPISODES


def run(task: str, name: str, seed: int) -> dict:
    import known_rewards
    from stable_baselines3 import SAC
    from stable_baselines3.common.callbacks import StopTrainingOnMaxEpisodes

    from psrl_agent import GPPSRL, Plant
    from psrl_agent.bench.baselines import BASELINES
    from psrl_agent.bench.baselines.model_free import DQN

    env_id, given, steps, episodes, target = TASKS[task]
    env, start = gym.make(env_id), time.process_time()
    if name != "model-free":
        functions = {key: getattr(known_rewards, function) for key, function in given.items()}
        if name.startswith("pets"):
            agent = BASELINES[name].make(env, seed=seed, **functions)
        else:
            agent = GPPSRL(seed=seed, plant=Plant() if name == "plant" else None, **functions)
        agent.learn(env, steps, episodes=episodes, progress_bar=False)
    else:
        if isinstance(env.action_space, gym.spaces.Discrete):
            agent = DQN.make(env, seed=seed, **DQN.general)
        else:
            agent = SAC("MlpPolicy", env, seed=seed, device="cpu", **ZOO_SAC.get(env_id, {}))
        most_steps = steps or episodes * env.spec.max_episode_steps
        agent.learn(most_steps, callback=StopTrainingOnMaxEpisodes(episodes) if episodes else None)
    seconds, score = time.process_time() - start, evaluate(agent, env_id, seed)
    row = {"task": task, "agent": name, "steps": agent.num_timesteps, "seconds": seconds}
    return row | {"return": score, "reached": bool(score >= target)}


def main() -> None:
    parser = parser_for(__doc__, "stock_tasks", seeds=10)
    parser.add_argument("--agents", nargs="+", default=AGENTS[:2], choices=AGENTS)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    options = parser.parse_args()
    calls = [
        (task, name, seed)
        for task in options.tasks
        for name in options.agents
        for seed in range(min(options.seeds, MOST_SEEDS.get(task, options.seeds)))
    ]
    runs = pd.DataFrame(results_of(run, calls, options)).groupby(["task", "agent"], sort=False)
    table = runs.agg(
        seeds=("return", "size"),
        reached=("reached", "sum"),
        mean=("return", "mean"),
        worst=("return", "min"),
        best=("return", "max"),
        steps=("steps", "mean"),
        most_seconds=("seconds", "max"),
    )
    print(table.round(1).to_string())


if __name__ == "__main__":
    main()
