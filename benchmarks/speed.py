"""Speed as ratios: both sides of each run in this process, on one thread, and are timed in CPU seconds."""

import argparse
import copy
import resource
import time
import warnings
from collections.abc import Callable

import gymnasium as gym
import numpy as np
import torch
from threadpoolctl import threadpool_limits

from psrl_agent import GPPSRL

Row = tuple[str, float, float]


def seconds(work: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return float(np.median(times))


def agent_with_data(env: gym.Env, count: int, **settings) -> GPPSRL:
    """With transitions spread over all the states that the prior reaches, and its grid built."""
    rng, agent = np.random.default_rng(0), GPPSRL(seed=0, **settings).setup(env)
    states, actions = rng.standard_normal((count, 2)), rng.uniform(-1, 1, (count, 2))
    next_states = env.unwrapped.dynamics(states, actions) + 0.1 * rng.standard_normal((count, 2))
    agent.observe(states, actions, next_states).start_episode()
    return agent


def episode_seconds(agent: GPPSRL, env: gym.Env, repeats: int) -> float:
    """Draw, plan, act and update, each time from the same data and with a new draw."""
    copies = [copy.deepcopy(agent) for _ in range(repeats)]
    for index, each in enumerate(copies):
        each._episodes_started += index
    return seconds(lambda: copies.pop().learn(env, episodes=1, progress_bar=False), repeats)


def against_botorch(kernel: str) -> Row:
    env = gym.make("GPMDP-v0", kernel=kernel)
    ours = episode_seconds(agent_with_data(env, 1000), env, 15)
    theirs = episode_seconds(agent_with_data(env, 1000, sampler="botorch"), env, 3)
    return f'{kernel} episode at 1,000 transitions, beside sampler="botorch"', ours, theirs


def much_data() -> Row:
    env = gym.make("GPMDP-v0")
    with warnings.catch_warnings(action="ignore"):
        large, small = (episode_seconds(agent_with_data(env, count), env, 7) for count in (100_000, 2000))
    return "episode at 100,000 transitions, beside 2,000", large, small


def single_step() -> Row:
    def per_step(env_id: str) -> float:
        env, times = gym.make(env_id), []
        action = 0.3 * env.action_space.high
        for _ in range(300):
            env.reset()
            times.append(seconds(lambda: [env.step(action) for _ in range(20)], 1) / 20)
        return float(np.median(times))

    return "GPMDP-v0 step, beside Pendulum-v1's", per_step("GPMDP-v0"), per_step("Pendulum-v1")


def vector_step() -> Row:
    def per_step(mode: str) -> float:
        envs, actions = gym.make_vec("GPMDP-v0", 1024, vectorization_mode=mode), np.zeros((1024, 2), np.float32)
        envs.reset(seed=0)
        return seconds(lambda: envs.step(actions), 15)

    return "step of 1,024 native copies, beside SyncVectorEnv", per_step("vector_entry_point"), per_step("sync")


MEASURES = {
    "scale": much_data,
    "rbf": lambda: against_botorch("rbf"),
    "matern52": lambda: against_botorch("matern52"),
    "step": single_step,
    "vector": vector_step,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=MEASURES, default=list(MEASURES))
    torch.set_num_threads(1)
    threadpool_limits(1)
    for name in parser.parse_args().only:
        work, ours, theirs = MEASURES[name]()
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(f"{work}: {1e3 * ours:.3g} ms and {1e3 * theirs:.4g} ms, ratio {theirs / ours:.3g}; peak {peak:.1f} GB")


if __name__ == "__main__":
    main()
