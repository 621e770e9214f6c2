"""Progress bars, TensorBoard logs and Stable-Baselines3's callbacks during `learn`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Protocol, TypedDict

import numpy as np

from gp_mdp_envs import RecordRegret
from gp_mdp_envs.checks import Array
from psrl_agent.agents.adapters.base import Adapter, Outcome
from psrl_agent.agents.settings import Settings
from psrl_agent.progress import progress

if TYPE_CHECKING:
    from stable_baselines3.common.logger import Logger

EpisodeRecord = TypedDict("EpisodeRecord", {"episode": int, "steps": int, "return": float})


class SB3Model(Protocol):
    """What is read here of an agent. Its users' callbacks may read more."""

    settings: Settings
    history: list[EpisodeRecord]
    num_timesteps: int

    @property
    def logger(self) -> "Logger": ...

    def dump_logs(self) -> None: ...


def make_logger(tensorboard_log: str | None, name: str) -> "Logger":
    from stable_baselines3.common.logger import Logger  # slow to import
    from stable_baselines3.common.utils import configure_logger

    return Logger(None, []) if tensorboard_log is None else configure_logger(0, tensorboard_log, name)


def record_episodes(logger: "Logger", history: list[EpisodeRecord]) -> None:
    if history:
        logger.record("rollout/ep_rew_mean", np.mean([record["return"] for record in history[-100:]]))
        logger.record("rollout/ep_len_mean", np.mean([record["steps"] for record in history[-100:]]))
        logger.record("rollout/return", history[-1]["return"])
    logger.record("time/episodes", len(history))


class Reporter:
    """A callback sees an episode as what Stable-Baselines3 calls a rollout."""

    def __init__(
        self, agent: SB3Model, env: Adapter, callback: Any, *, bar: bool | None, total: int, unit: str, most_steps: int
    ) -> None:
        self._agent, self._env, self._unit = agent, env, unit
        self._callbacks = [] if callback is None else list(_as_callbacks(callback))
        self._logs = callback is not None or agent.settings.tensorboard_log is not None
        self._locals = {"self": agent, "total_timesteps": agent.num_timesteps + most_steps}
        self._bar = progress(bar, total=total, unit=unit)

    def __enter__(self) -> "Reporter":
        if self._logs:
            _ = self._agent.logger  # so that a missing TensorBoard is reported before any trial is spent
        with self._env.watched() as uses:
            self._tell("init_callback", self._agent)
            self._tell("on_training_start", self._locals, {})
            self._tell("on_rollout_start")
        self._refuse_harm(uses)
        return self

    def __exit__(self, error: type[BaseException] | None, *details: object) -> None:
        self._bar.close()
        if error is None:
            with self._env.watched() as uses:
                self._tell("on_training_end")
            self._refuse_harm(uses)

    def stepped(
        self, actions: Array, outcomes: list[Outcome], *, steps: int, ended: dict[int, EpisodeRecord], last: bool
    ) -> bool:
        """Whether to go on. `ended` has the record in `history` of each copy whose episode is over."""
        self._bar.update(steps if self._unit == "step" else len(ended))
        if ended:
            self._bar.set_postfix({"return": self._agent.history[-1]["return"]}, refresh=False)
            if self._logs:
                self._agent.dump_logs()
        if not self._callbacks:
            return True
        self._tell("update_locals", _step_locals(outcomes, ended) | {"actions": actions})
        with self._env.watched() as uses:
            go_on = all(answer is None or answer for answer in self._tell("on_step"))
            if ended:
                self._tell("on_rollout_end")
                self._tell("on_rollout_start")
        if uses:
            self._refuse_harm(uses, cuts_episodes=len(ended) < steps and go_on and not last)
            self._env.restart(np.ones(self._env.count, dtype=bool), everyone=True)
        return go_on

    def _refuse_harm(self, uses: list[str], *, cuts_episodes: bool = False) -> None:
        scored = set(uses) - {"reset"} and any(isinstance(layer, RecordRegret) for layer in self._env.layers())
        if cuts_episodes or scored:
            harm = "in the middle of an episode" if cuts_episodes else "and RecordRegret took that for training"
            raise ValueError(
                f"a callback played in the training environment {harm}; give it an environment of its own, "
                "as in EvalCallback(gym.make(...))"
            )

    def _tell(self, event: str, *arguments: object) -> list[Any]:
        return [getattr(callback, event)(*arguments) for callback in self._callbacks]


def _step_locals(outcomes: list[Outcome], ended: dict[int, EpisodeRecord]) -> dict[str, Any]:
    infos = [dict(outcome.info) for outcome in outcomes]
    for copy, record in ended.items():  # what Stable-Baselines3's own wrappers would have added
        outcome = outcomes[copy]
        infos[copy].setdefault("episode", {"r": record["return"], "l": record["steps"]})
        infos[copy] |= {"terminal_observation": outcome.observation, "TimeLimit.truncated": not outcome.terminated}
    return {
        "new_obs": np.array([outcome.observation for outcome in outcomes]),
        "rewards": np.array([outcome.reward for outcome in outcomes]),
        "dones": np.array([copy in ended for copy in range(len(outcomes))]),
        "infos": infos,
    }


def _as_callbacks(callback: Any) -> Iterator[Any]:
    from stable_baselines3.common.callbacks import BaseCallback, ConvertCallback  # slow to import

    if isinstance(callback, list | tuple):
        for each in callback:
            yield from _as_callbacks(each)
    elif isinstance(callback, BaseCallback) or callable(callback):
        yield callback if isinstance(callback, BaseCallback) else ConvertCallback(callback)
    else:
        raise TypeError(
            f"callback must be a BaseCallback, a list of them or a function(locals, globals), got {callback!r}"
        )
