import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode
from own_environment import Tank
from stable_baselines3.common import callbacks
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

from psrl_agent import GPPSRL


def make(**arguments):
    return gym.make("gp_mdp_envs:GPMDP-1D-v0", horizon=5, noise_std=0.01, **arguments)


def sync(mode, factory=make):
    return gym.vector.SyncVectorEnv([factory] * 2, autoreset_mode=mode)


VECTORS = {
    "native": lambda: gym.make_vec("GPMDP-1D-v0", 2, horizon=5, noise_std=0.01),
    **{mode.name: lambda mode=mode: sync(mode) for mode in AutoresetMode},
    "async": lambda: gym.vector.AsyncVectorEnv([make] * 2),
    "dummy": lambda: DummyVecEnv([lambda: Monitor(make())] * 2),
    "subprocess": lambda: SubprocVecEnv([make] * 2, start_method="fork"),
}


@pytest.mark.parametrize("kind", VECTORS)
def test_vectors_are_learned_from_and_no_transition_crosses_a_reset(kind):
    envs = VECTORS[kind]()
    agent = GPPSRL(seed=0).learn(envs, episodes=6)
    envs.close()
    x, reached = agent.posterior.inputs, agent.posterior.targets
    assert x.shape == (6 * 4, 2) and agent.num_timesteps == 30
    np.testing.assert_allclose(reached, make().unwrapped.dynamics(x[:, :1], x[:, 1:]), atol=0.05)


@pytest.mark.parametrize("mode", [*AutoresetMode, "sb3"])
def test_the_last_transition_of_a_truncated_episode_is_the_real_one(mode):
    def tank():
        return gym.wrappers.TimeLimit(Tank(), 3)

    envs = DummyVecEnv([tank] * 2) if mode == "sb3" else sync(mode, tank)
    posterior = GPPSRL(seed=0, horizon=50).learn(envs, episodes=4).posterior
    level, rate = posterior.inputs.T
    assert len(level) == 12
    np.testing.assert_allclose(posterior.targets[:, 0], level + 0.3 * rate - 0.15 * np.sqrt(level), atol=0.02)


def test_evaluation_and_checkpoints_work_and_do_not_change_learning(tmp_path):
    evaluation = callbacks.EvalCallback(
        Monitor(make()), eval_freq=10, n_eval_episodes=2, best_model_save_path=tmp_path, log_path=tmp_path, verbose=0
    )
    checkpoints = callbacks.CheckpointCallback(10, str(tmp_path), save_vecnormalize=True, save_replay_buffer=True)
    env = Monitor(make())
    agent = GPPSRL(seed=0).learn(env, 30, callback=[evaluation, checkpoints])
    assert agent.history == GPPSRL(seed=0).learn(make(), 30).history
    assert env.get_episode_rewards() == pytest.approx([record["return"] for record in agent.history])
    assert np.load(tmp_path / "evaluations.npz")["timesteps"].tolist() == [10, 20, 30]
    assert GPPSRL.load(tmp_path / "rl_model_20_steps.zip").learn(make(), 10).history == agent.history
    assert GPPSRL.load(tmp_path / "best_model.zip").num_timesteps in (10, 20, 30)
    assert (
        evaluate_policy(agent, DummyVecEnv([lambda: Monitor(make())] * 3), return_episode_rewards=True)[1] == [5] * 10
    )


def test_callbacks_can_stop_learning():
    assert len(GPPSRL().learn(make(), callback=callbacks.StopTrainingOnMaxEpisodes(2)).history) == 2
    assert GPPSRL().learn(make(), callback=lambda names, _: names["self"].num_timesteps < 7).num_timesteps == 7


def test_tensorboard_gets_each_return_and_the_bar_counts_episodes(tmp_path, capsys):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    agent = GPPSRL(seed=0, tensorboard_log=tmp_path).learn(make(), episodes=3, progress_bar=True)
    logged = events.EventAccumulator(str(tmp_path / "GPPSRL_1")).Reload().Scalars("rollout/return")
    assert [event.step for event in logged] == [5, 10, 15]
    assert [event.value for event in logged] == pytest.approx([record["return"] for record in agent.history], abs=1e-6)
    assert "3/3" in capsys.readouterr().err
