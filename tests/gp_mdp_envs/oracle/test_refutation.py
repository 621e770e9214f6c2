"""Play that beats the oracle."""

import gymnasium as gym
import numpy as np
import pytest

from gp_mdp_envs import RecordRegret, solve

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.mark.slow
@pytest.mark.parametrize("env_id", ["GPMDP-v0", "GPMDP-Factored-v0"])
def test_play_that_refutes_the_oracle_ends_its_use(env_id):
    def reward(s, a):
        return 0.2 * np.exp(-(s[:, 0] ** 2)) + 0.1 * (np.abs(a - 0.3171).max(1) < 1e-5)

    sizes = {"state_dim": 1} if env_id == "GPMDP-v0" else {"blocks": 2, "block_states": 1, "block_actions": 2}
    env = RecordRegret(gym.make(env_id, horizon=1, reward=reward, **sizes))
    env.reset(seed=0), env.step(env.action_space.low), env.reset()
    solution = solve(env)
    for use in (
        lambda: env.step(np.full(env.action_space.shape, 0.3171)),
        lambda: env.regrets,
        lambda: solve(env),
        lambda: solution.v(0, np.zeros(env.observation_space.shape)),
    ):
        with pytest.raises(ValueError, match="refuted the oracle"):
            use()
    assert not solution.exact
