"""For hardware, where you own the loop: start from a log, ask for actions, and report what happened."""

import gymnasium as gym
import numpy as np

from psrl_agent import GPPSRL

HORIZON = 30


def heater(temperature: np.ndarray, power: np.ndarray) -> np.ndarray:
    """Stands in for the rig: apply the power, wait, and read the sensor."""
    return temperature + 8 * power**2 - 0.1 * (temperature - 20)


def reward(states: np.ndarray, actions: np.ndarray) -> np.ndarray:
    return -np.abs(states[:, 0] - 60)


def main(trials: int = 3) -> None:
    agent = GPPSRL(seed=0, horizon=HORIZON, reward=reward)
    agent.setup(observation_space=gym.spaces.Box(0.0, 120.0, (1,)), action_space=gym.spaces.Box(0.0, 1.0, (1,)))

    temperatures, powers = np.random.default_rng(0).uniform([20, 0], [40, 1], (15, 2)).T[..., None]
    agent.observe(temperatures, powers, heater(temperatures, powers))  # an old log

    for trial in range(1, trials + 1):
        episode = agent.start_episode()  # draws and plans: do this before the rig starts
        temperature, log = np.array([20.0]), []
        for _ in range(HORIZON):
            power = episode.act(temperature)
            reached = heater(temperature, power)
            log.append((temperature, power, reached))
            temperature = reached
        agent.observe(*zip(*log, strict=True))
        agent.save("heater.zip")
        print(f"trial {trial}: ended at {temperature[0]:.1f} degrees, aiming for 60")


if __name__ == "__main__":
    main()
