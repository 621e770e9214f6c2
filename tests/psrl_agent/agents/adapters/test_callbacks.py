"""Stable-Baselines3's callbacks, evaluation and logger."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3.common import callbacks
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv
from systems import Slider, quiet, small
from training import HOLDERS

from gp_mdp_envs import RecordRegret
from psrl_agent import GPPSRL

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.mark.slow
@pytest.mark.parametrize("holder", ["alone", "dummy"])
@pytest.mark.parametrize("make", [small, lambda: gym.wrappers.TimeLimit(Slider(), 6)])
def test_evaluating_on_the_training_environment_is_fine_between_episodes_only(make, holder):
    env = HOLDERS[holder](lambda: Monitor(make()))
    agent = GPPSRL(seed=0).learn(env, episodes=4, callback=EvalCallback(env, eval_freq=6, n_eval_episodes=1, verbose=0))
    assert [record["steps"] for record in agent.history] == [6] * 4 and np.abs(
        agent.posterior.inputs[-6:, 0]
    ).min() < 0.3
    with pytest.raises(ValueError, match="callback played in the training environment in the middle"):
        agent.learn(env, episodes=2, callback=lambda *_: evaluate_policy(agent, env, 1))
    assert "step" not in vars(env.unwrapped)


def test_evaluation_is_never_recorded_as_regret():
    env = Monitor(RecordRegret(small()))
    with pytest.raises(ValueError, match="RecordRegret took that for training"):
        GPPSRL(seed=0).learn(env, episodes=2, callback=EvalCallback(env, eval_freq=6, n_eval_episodes=1, verbose=0))


@pytest.mark.parametrize("kind", [np.bool_, int, torch.tensor])
def test_any_false_answer_stops_learning_and_none_does_not(kind):
    class Stop(BaseCallback):
        def _on_step(self):
            seen[:] = [(each["r"], each["l"]) for each in self.model.ep_info_buffer]
            return kind(self.num_timesteps < 14)

    seen = []
    agent = GPPSRL(seed=0).learn(small(), callback=[Stop(), lambda *_: None])
    assert agent.num_timesteps == 14 and seen == [(record["return"], 6) for record in agent.history] and len(seen) == 2
    assert GPPSRL(seed=0).learn(small(), callback=lambda *_: kind(False)).num_timesteps == 1


@pytest.mark.parametrize("event", ["_on_training_start", "_on_training_end"])
def test_a_callback_may_not_play_under_record_regret_before_or_after_training(event):
    env = RecordRegret(small())

    class Plays(BaseCallback):
        def _on_step(self):
            return True

    setattr(Plays, event, lambda self: evaluate_policy(self.model, env, 1, warn=False))
    with pytest.raises(ValueError, match="RecordRegret took that for training"):
        GPPSRL(seed=0).learn(env, episodes=1, callback=Plays())


def test_evaluation_and_checkpoints_work_and_do_not_change_learning(tmp_path):
    evaluation = callbacks.EvalCallback(
        Monitor(quiet()), eval_freq=10, n_eval_episodes=2, best_model_save_path=tmp_path, log_path=tmp_path, verbose=0
    )
    checkpoints = callbacks.CheckpointCallback(10, str(tmp_path), save_vecnormalize=True, save_replay_buffer=True)
    env = Monitor(quiet())
    agent = GPPSRL(seed=0).learn(env, 30, callback=[evaluation, checkpoints])
    assert agent.history == GPPSRL(seed=0).learn(quiet(), 30).history
    assert env.get_episode_rewards() == pytest.approx([record["return"] for record in agent.history])
    assert np.load(tmp_path / "evaluations.npz")["timesteps"].tolist() == [10, 20, 30]
    assert GPPSRL.load(tmp_path / "rl_model_20_steps.zip").learn(quiet(), 10).history == agent.history
    assert GPPSRL.load(tmp_path / "best_model.zip").num_timesteps in (10, 20, 30)
    assert (
        evaluate_policy(agent, DummyVecEnv([lambda: Monitor(quiet())] * 3), return_episode_rewards=True)[1] == [5] * 10
    )


def test_callbacks_can_stop_learning():
    assert len(GPPSRL().learn(quiet(), callback=callbacks.StopTrainingOnMaxEpisodes(2)).history) == 2
    assert GPPSRL().learn(quiet(), callback=lambda names, _: names["self"].num_timesteps < 7).num_timesteps == 7


def test_tensorboard_gets_each_return_and_the_bar_counts_episodes(tmp_path, capsys):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    agent = GPPSRL(seed=0, tensorboard_log=tmp_path).learn(quiet(), episodes=3, progress_bar=True)
    logged = events.EventAccumulator(str(tmp_path / "GPPSRL_1")).Reload().Scalars("rollout/return")
    assert [event.step for event in logged] == [5, 10, 15]
    assert [event.value for event in logged] == pytest.approx([record["return"] for record in agent.history], abs=1e-6)
    assert "3/3" in capsys.readouterr().err


def test_a_callback_that_evaluates_too_early_sees_the_actuator_at_rest():
    played = []
    watched = gym.wrappers.TransformAction(Slider(), lambda action: played.append(action[0]) or action, None)
    env = Monitor(gym.wrappers.TimeLimit(watched, 4))
    callback = EvalCallback(env, eval_freq=2, n_eval_episodes=1, verbose=0)
    agent = GPPSRL(seed=0, horizon=8).learn(Slider(), 3, callback=callback)
    assert played == [0.0] * 4
    with pytest.raises(ValueError, match="nothing to plan on"):
        agent.predict([0.0], deterministic=True)
