"""From the log of a timid PI loop to a better controller, on a heated block whose sensor lags behind its heater."""

import gymnasium as gym
import numpy as np

from psrl_agent import GPPSRL, Plant

HORIZON, HOTTEST = 40, 75.0


class Block:
    """Stands in for the rig. It reads the temperature and its set-point; the heater's own warmth is hidden."""

    def __init__(self, seed: int) -> None:
        self.rng, self.heater, self.temperature, self.steps = np.random.default_rng(seed), 0.0, 20.0, 0

    def read(self) -> np.ndarray:
        return np.array([self.temperature + 0.05 * self.rng.normal(), 70.0 if self.steps < 20 else 50.0])

    def apply(self, power: np.ndarray) -> None:
        self.heater += 0.4 * (power[0] - self.heater)
        self.temperature += 14 * self.heater - 0.15 * (self.temperature - 20)
        self.steps += 1


class PI:
    def __call__(self, step: int, observation: np.ndarray) -> np.ndarray:
        error = observation[1] - observation[0]
        self.integral = error + (self.integral if step else 0.0)
        return np.clip([0.008 * error + 0.001 * self.integral], 0, 1)


def reward(states: np.ndarray, actions: np.ndarray) -> np.ndarray:
    return -np.abs(states[:, 0] - states[:, 1])


def trial(act, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    block = Block(seed)
    readings, powers = [block.read()], []
    for step in range(HORIZON):
        powers.append(act(step, readings[-1]))
        block.apply(powers[-1])
        readings.append(block.read())
    return np.array(readings[:-1]), np.array(powers), np.array(readings[1:])


def main(trials: int = 2) -> None:
    plant = Plant(setpoints=[1], limits={0: (None, HOTTEST)}, controller=PI())
    agent = GPPSRL(seed=0, horizon=HORIZON, reward=reward, plant=plant)
    agent.setup(observation_space=gym.spaces.Box(-np.inf, np.inf, (2,)), action_space=gym.spaces.Box(0.0, 1.0, (1,)))

    log = trial(PI(), seed=0)  # what the old loop recorded
    agent.observe(*log)
    for number in range(1, trials + 1):
        episode = agent.start_episode(deterministic=number == trials)  # the last trial explores nothing
        states, powers, reached = trial(lambda step, reading, episode=episode: episode.act(reading), seed=number)
        agent.observe(states, powers, reached)
    print(agent.check())
    agent.save("block.zip")
    before, after = reward(*log[:2]).sum(), agent.history[-1]["return"]
    print(f"return {before:.0f} under PI and {after:.0f} now, at {reached[:, 0].max():.1f} degrees at most")


if __name__ == "__main__":
    main()
