"""Progress bars, TensorBoard logs and Stable-Baselines3's callbacks during `learn`."""

from typing import Any

import numpy as np

from gp_mdp_envs.checks import Array
from psrl_agent.agents.copies import Outcome
from psrl_agent.progress import progress


class Reporter:
    """A callback sees an episode as what Stable-Baselines3 calls a rollout."""

    def __init__(
        self, agent: Any, callback: Any, *, progress_bar: bool | None, total: int, unit: str, most_steps: int
    ) -> None:
        self._agent, self._unit = agent, unit
        self._callback = None if callback is None else _as_callback(callback)
        self._logs = callback is not None or agent.settings.tensorboard_log is not None
        self._locals = {"self": agent, "total_timesteps": agent.num_timesteps + most_steps}
        self._bar = progress(progress_bar, total=total, unit=unit)

    def __enter__(self) -> "Reporter":
        if self._logs:
            _ = self._agent.logger  # so that a missing TensorBoard is reported before any trial is spent
        if self._callback:
            self._callback.init_callback(self._agent)
            self._callback.on_training_start(self._locals, {})
            self._callback.on_rollout_start()
        return self

    def __exit__(self, error: type[BaseException] | None, *details: Any) -> None:
        self._bar.close()
        if self._callback and error is None:
            self._callback.on_training_end()

    def stepped(self, actions: Array, outcomes: list[Outcome], *, steps: int, dones: Array) -> bool:
        """Whether to go on."""
        self._bar.update(steps if self._unit == "step" else int(dones.sum()))
        if dones.any():
            self._bar.set_postfix({"return": self._agent.history[-1]["return"]}, refresh=False)
            if self._logs:
                self._agent.dump_logs()
        if not self._callback:
            return True
        observations, rewards, _, _, infos = zip(*outcomes, strict=True)
        seen = {"new_obs": np.array(observations), "rewards": np.array(rewards), "infos": list(infos)}
        self._callback.update_locals(seen | {"actions": actions, "dones": dones})
        go_on = self._callback.on_step() is not False
        if dones.any():
            self._callback.on_rollout_end()
            self._callback.on_rollout_start()
        return go_on


def _as_callback(callback: Any) -> Any:
    from stable_baselines3.common.callbacks import BaseCallback, CallbackList, ConvertCallback  # slow to import

    if isinstance(callback, list | tuple):
        return CallbackList([_as_callback(each) for each in callback])
    if isinstance(callback, BaseCallback):
        return callback
    if callable(callback):
        return ConvertCallback(lambda names, others: callback(names, others) is not False)
    raise TypeError(f"callback must be a BaseCallback, a list of them or a function(locals, globals), got {callback!r}")
