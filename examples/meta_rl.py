"""Meta-RL in the manner of RL²: train a recurrent policy on ever new MDPs, then put it on a task of the leaderboard.

Its weights are fixed in the test, so it adapts only through its memory.
"""

import functools
import json
from pathlib import Path

import gymnasium as gym
import torch
from torch import nn

from psrl_agent.bench import benchmark

META_TRAINING = 200_000_000  # mdp_seeds from here are in no suite
COPIES, TRIAL = 256, 2  # MDPs in a batch; episodes that one memory lasts


class Policy(nn.Module):
    def __init__(self, width=48):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(5, width), nn.Tanh())
        self.cell, self.head = nn.GRUCell(width, width), nn.Linear(width, 1)

    def forward(self, observation, action, reward, memory):
        """From the observation and the last step's action and reward, to the mean action and the new memory."""
        parts = (torch.as_tensor(each).float().reshape(len(action), -1) for each in (observation, action, reward))
        memory = self.cell(self.encoder(torch.cat([*parts], 1)), memory)
        return self.head(memory).tanh(), memory


def meta_train(batches, noise=0.5, discount=0.95):
    """REINFORCE, with the batch's mean return from each step as the baseline."""
    envs, policy = gym.make_vec("GPMDP-Pendulum-v0", COPIES, time_aware=True), Policy()
    optimiser = torch.optim.Adam(policy.parameters(), 1e-2)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, batches)
    envs.reset(seed=0)
    for first in range(META_TRAINING, META_TRAINING + batches * COPIES, COPIES):
        action, reward, memory, steps = torch.zeros(COPIES, 1), torch.zeros(COPIES), None, []
        for _ in range(TRIAL):
            observation, _ = envs.reset(options={"mdp_seed": range(first, first + COPIES)})
            for _ in range(envs.unwrapped.task.horizon):
                mean, memory = policy(observation, action, reward, memory)
                action = torch.normal(mean.detach(), noise)
                observation, reward, *_ = envs.step(action.numpy())
                steps.append(((action - mean)[:, 0].square(), torch.as_tensor(reward)))
        loss = returns = 0
        for squared_noise, reward in reversed(steps):
            loss += (squared_noise * (returns - torch.as_tensor(returns).double().mean())).mean()
            returns = reward + discount * returns  # an action is paid from the next state on
        optimiser.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(policy.parameters(), 1.0)
        optimiser.step()
        schedule.step()
    return policy


@torch.no_grad()
def play(env, total_timesteps, weights):
    policy = Policy()
    policy.load_state_dict({name: torch.tensor(values) for name, values in weights.items()})
    for episode in range(total_timesteps // (env.task.horizon + 1)):  # the budget has a step for each reset
        if episode % TRIAL == 0:
            action, reward, memory = torch.zeros(1, 1), 0.0, None
        observation, _ = env.reset()
        for _ in range(env.task.horizon):
            action, memory = policy(observation, action, reward, memory)
            observation, reward, *_ = env.step(action[0].numpy())


def main(batches=150, seeds=10, out="results/meta"):
    torch.manual_seed(0)
    weights = {name: values.numpy() for name, values in meta_train(batches).state_dict().items()}
    agent = functools.partial(play, weights=weights)
    benchmark(suite="blind", tasks="pendulum", agents={"meta": agent}, seeds=seeds, out=out)
    scores = json.loads(Path(out, "summary.json").read_text())["suite"]["scores"]
    for name, score in scores.items():
        print(f"{name:14} {score['pendulum']:.2f}")


if __name__ == "__main__":
    main()
