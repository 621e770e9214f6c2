"""Scoring whoever plays, in one environment or in many copies at once."""

import math
import warnings
from collections import defaultdict
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from gp_mdp_envs.checks import Array
from gp_mdp_envs.envs.base import TaskEnv
from gp_mdp_envs.envs.layers import core_of, shortened, time_limit, truth_of
from gp_mdp_envs.envs.vector import GPMDPVectorEnv
from gp_mdp_envs.oracle.solutions import Solution
from gp_mdp_envs.oracle.solving import solve

UNSCORED = (
    "episodes are being reset before RecordRegret sees them end, so they are not scored. If a time limit is outside "
    "it, put that inside: RecordRegret(gym.make(..., max_episode_steps=N))"
)

MOST_WARM = 4  # solutions that keep their caches, of up to 256 MB each
EPISODES_AT_ONCE = 1024

Info = dict[str, object]


class RecordRegret(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Records the regret of each finished episode in `regrets`, and in `info["regret"]`, which is NaN until then.

    The regret is Σ_h V*_h(s_h) − Q*_h(s_h, a_h), never clipped at zero. Where the solution is not exact, it is its
    value minus the episode's return.

    Args:
        env: One of this package's environments. Regret is of the unwrapped one, so wrappers that rescale states or
            actions may go on either side. A time limit must go inside.
        solution: What `solve` gave for the same MDP, which saves solving again.
    """

    def __init__(self, env: gym.Env, solution: Solution | None = None) -> None:
        core = core_of(env)
        if not isinstance(core, TaskEnv) or (mdp := truth_of(env)) is None:
            hint = "; for a vector use VectorRecordRegret" if isinstance(env, gym.vector.VectorEnv) else ""
            raise TypeError(f"env must be a single gp_mdp_envs environment such as GPMDP-v0, got {env!r}{hint}")
        if solution is not None:
            if not isinstance(solution, Solution):
                raise TypeError(f"solution must be what solve(env) returns, got {solution!r}")
            if difference := solution.difference_from(mdp):
                raise ValueError(f"solution solves another MDP than this environment's: {difference}; leave it out")
            solution.warn_of_doubt()
        gym.utils.RecordConstructorArgs.__init__(self)
        gym.Wrapper.__init__(self, env)
        self._core, self._solution, self._horizon = core, solution, mdp.task.horizon
        self._regrets: list[float] = []
        self._steps = self._abandoned = 0
        self._has_warned = False
        self._mdp_seed = core.mdp_seed

    @property
    def regrets(self) -> Array:
        """[episodes], in the reward's units."""
        if self._solution:
            self._solution.require_unrefuted()
        if self._abandoned and not self._regrets:
            self._warn_once(UNSCORED)
        return np.array(self._regrets)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self._steps, self._abandoned = 0, self._abandoned + (self._steps > 0)
        if self._abandoned > 1:  # one is usual, when a budget of steps runs out
            self._warn_once(UNSCORED)
        observation, info = self.env.reset(seed=seed, options=options)
        return observation, {**info, "regret": math.nan}

    def step(self, action: ArrayLike) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        before = self._core.gp_mdp_receipt
        observation, reward, terminated, truncated, info = self.env.step(action)
        receipt, info = self._core.gp_mdp_receipt, {**info, "regret": math.nan}
        if receipt is None or receipt is before:  # as when a wrapper spends the step on a reset
            return observation, reward, terminated, truncated, info
        expected, (self._steps, _, paid, _) = self._steps + 1, receipt
        if self._steps > expected or not math.isclose(reward, paid, rel_tol=1e-5, abs_tol=1e-30):
            changed = "what one step is" if self._steps > expected else "the rewards"
            self._warn_once(f"a wrapper inside RecordRegret changes {changed}; regret is still of the unwrapped MDP")
        if terminated or truncated:
            steps, self._steps, self._abandoned = self._steps, 0, 0
            if steps != self._horizon:
                raise ValueError(
                    f"a wrapper ended the episode after {steps} of the MDP's {self._horizon} steps, so its regret is "
                    "not defined; for shorter episodes, pass horizon= or max_episode_steps= to gym.make"
                )
            if self._solution is None or self._mdp_seed != self._core.mdp_seed:  # a reset can change the MDP
                self._solution, self._mdp_seed = solve(self.env), self._core.mdp_seed
            inputs = self._core.episode_inputs()
            self._regrets.append(self._solution.episode_regret(inputs, given_start=self._core.start_was_given))
            info["regret"] = self._regrets[-1]
        return observation, reward, terminated, truncated, info

    def _warn_once(self, message: str) -> None:
        if not self._has_warned:
            warnings.warn(message, stacklevel=3)
        self._has_warned = True


class VectorRecordRegret(gym.vector.VectorWrapper):
    """`RecordRegret` for many copies. `info["regret"]` has the regrets of the episodes that a step ends, or NaN.

    An MDP is solved when it is first needed, once for all its copies.

    Args:
        env: A native vector, or a `SyncVectorEnv`, of this package's environments.
    """

    def __init__(self, env: gym.vector.VectorEnv) -> None:
        core = env.unwrapped if isinstance(env, gym.vector.VectorEnv) else None
        self._copies = core.envs if isinstance(core, gym.vector.SyncVectorEnv) else []
        # One native vector, or the single environments of a SyncVectorEnv.
        cores = [core_of(each) for each in self._copies] if self._copies else [core_of(core)]
        self._cores = [each for each in cores if each is not None]
        if len(self._cores) < len(cores):
            raise TypeError(
                f"env must be a vector of gp_mdp_envs environments in this process, as from gym.make_vec, got {env!r}. "
                "In subprocesses, give each copy a RecordRegret"
            )
        super().__init__(env)
        self._regrets: list[list[float]] = [[] for _ in range(env.num_envs)]
        self._inputs: dict[int, list[Array]] = defaultdict(list)  # by copy; those of a native vector are all under 0
        self._solutions: dict[tuple[int, int | None], Solution] = {}  # by that number and the mdp_seed

    @property
    def regrets(self) -> Array:
        """[episodes, copies], of as many episodes as every copy has finished."""
        for solution in self._solutions.values():
            solution.require_unrefuted()
        count = min(map(len, self._regrets))
        return np.array([each[:count] for each in self._regrets]).T

    @property
    def solutions(self) -> list[Solution]:
        """Of each copy's present MDP."""
        return [self._solution_of(copy) for copy in range(self.num_envs)]

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Array, Any]:
        observations, info = self.env.reset(seed=seed, options=options)
        return observations, _with_regrets(info, np.full(self.num_envs, np.nan))

    def step(self, actions: ArrayLike) -> tuple[Array, Array, Array, Array, Any]:
        before = [(core.gp_mdp_receipt, core.start_was_given) for core in self._cores]
        observations, rewards, terminated, truncated, info = self.env.step(actions)
        ended, regrets = np.logical_or(terminated, truncated), np.full(self.num_envs, np.nan)
        for i, (core, (earlier, given_start)) in enumerate(zip(self._cores, before, strict=True)):
            if core.gp_mdp_receipt is None or core.gp_mdp_receipt is earlier:  # the step was spent on a reset
                continue
            step, x, *_ = core.gp_mdp_receipt
            self._inputs[i][step - 1 :] = [x]
            if ended[i]:
                copies = np.array([i]) if self._copies else np.arange(self.num_envs)
                inputs = np.stack(self._inputs[i], -2).reshape(len(copies), -1, x.shape[-1])
                regrets[copies] = self._scored(copies, inputs, given_start)
        for copy in np.flatnonzero(ended):
            self._regrets[copy].append(float(regrets[copy]))
        return observations, rewards, terminated, truncated, _with_regrets(info, regrets)

    def _scored(self, copies: Array, inputs: Array, given_start: bool) -> Array:
        rows_of: dict[Solution, list[int]] = defaultdict(list)
        for row, copy in enumerate(copies.tolist()):
            rows_of[self._solution_of(copy)].append(row)
        regrets = np.zeros(len(copies))
        for solution, rows in rows_of.items():
            if inputs.shape[1] != (horizon := solution._task.horizon):
                raise ValueError(
                    f"a wrapper has made an episode of {inputs.shape[1]} steps where the MDP has {horizon}, so its "
                    "regret is not defined; for shorter episodes, pass horizon= or max_episode_steps= to gym.make_vec"
                )
            for some in np.array_split(rows, len(rows) // EPISODES_AT_ONCE + 1):
                regrets[some] = solution.episode_regrets(inputs[some], given_start=given_start)
            if len(self._solutions) > MOST_WARM:
                solution.free_memory()
        return regrets

    def _solution_of(self, copy: int) -> Solution:
        core = self._cores[copy if self._copies else 0]
        if isinstance(core, GPMDPVectorEnv):
            seed = core.mdp_seeds[copy]
            if (0, seed) not in self._solutions:
                self._solutions[0, seed] = solve(shortened(core.mdp_of(seed), time_limit(core)))
                self._solutions[0, seed].free_memory()
            return self._solutions[0, seed]
        if (key := (copy, core.mdp_seed)) not in self._solutions:
            mdp = shortened(core.mdp, time_limit(self._copies[copy]))
            alike = {each for (_, seed), each in self._solutions.items() if seed == core.mdp_seed}
            self._solutions[key] = next((each for each in alike if not each.difference_from(mdp)), None) or solve(mdp)
            self._solutions[key].free_memory()
        return self._solutions[key]


def _with_regrets(info: Info | list[Info], regrets: Array) -> Info | list[Info]:
    if isinstance(info, list):  # from DictInfoToList
        return [{**each, "regret": regret} for each, regret in zip(info, regrets.tolist(), strict=True)]
    return {**info, "regret": regrets, "_regret": ~np.isnan(regrets)}
