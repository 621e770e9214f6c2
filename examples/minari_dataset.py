"""An offline dataset for Minari: random play, with the optimal action of every step as a label."""

import gymnasium as gym
import minari
import numpy as np
from minari.data_collector import EpisodeBuffer

from gp_mdp_envs import solve

NAME = "gp_mdp/random-with-labels-v0"


def play(env: gym.Env, seed: int) -> EpisodeBuffer:
    env.action_space.seed(seed)
    horizon, first = env.unwrapped.task.horizon, env.reset(seed=seed)[0]
    actions = np.array([env.action_space.sample() for _ in range(horizon)])
    reached, rewards, terminations, truncations, _ = zip(*map(env.step, actions), strict=True)
    states = np.array([first, *reached])
    best = solve(env).act(np.arange(horizon), states[:-1])
    return EpisodeBuffer(
        seed=seed,
        observations=states,
        actions=actions,
        rewards=list(rewards),
        terminations=list(terminations),
        truncations=list(truncations),
        infos={"optimal_action": np.vstack([best, np.full_like(best[:1], np.nan)])},  # an info for each observation
    )


def main(episodes: int = 100) -> None:
    env = gym.make("GPMDP-v0", mdp_seed=7)
    minari.create_dataset_from_buffers(
        NAME,
        [play(env, seed) for seed in range(episodes)],
        env=env,
        eval_env=env,
        algorithm_name="uniform random play",
        description="infos['optimal_action'] has the optimal action for each observation, and NaN for the last.",
    )

    dataset = minari.load_dataset(NAME)
    best = solve(dataset.recover_environment())  # the same MDP, from the stored id and mdp_seed
    losses = []
    for episode in dataset.iterate_episodes():
        steps, states = np.arange(len(episode)), episode.observations[:-1]
        choices = episode.actions, episode.infos["optimal_action"][:-1]
        losses.append([(best.v(steps, states) - best.q(steps, states, actions)).sum() for actions in choices])
    played, labels = np.mean(losses, 0)
    print(f"regret per episode: {played:.2f} for the actions played, and {labels:.2f} for the labels")


if __name__ == "__main__":
    main()
