"""A continuous Deep Sea: only an agent that explores on purpose gets from a small reward to a large one."""

from numpy.typing import ArrayLike

from gp_mdp_envs import checks
from gp_mdp_envs.envs.gpmdp import GPMDPEnv
from gp_mdp_envs.envs.vector import GPMDPVectorEnv
from gp_mdp_envs.functions.prior import KernelLike

HOME, WIDTH = 0.05, 0.5  # the small reward's height, and the width of both
REACHED = 0.5  # of the large reward's height
# By the number of states. The oracle's grid holds no greater depth.
DEEPEST = {1: 64, 2: 8}
# The action's is short, so that every state has many unrelated moves and hardly any draw has a wall.
LENGTHSCALES = {1: (0.5, 0.1), 2: (1.0, 1.0, 0.15)}


class DeepEnv(GPMDPEnv):
    """The large reward lies at (depth, 0, …). A step moves by a GP draw, and the horizon is 3 · depth + 4."""

    success_reward = REACHED

    def __init__(
        self,
        *,
        mdp_seed: int = 0,
        depth: int = 8,
        state_dim: int = 1,
        horizon: int | None = None,
        noise_std: float = 0.05,
        kernel: KernelLike = "rbf",
        lengthscale: ArrayLike | None = None,
        signal_std: float | None = None,
        time_aware: bool = False,
        render_mode: str | None = None,
    ) -> None:
        state_dim = checks.integer("state_dim", state_dim, most=max(DEEPEST))
        depth = checks.integer("depth", depth, least=2, most=DEEPEST[state_dim])
        home, goal = ([first, *[0.0] * (state_dim - 1)] for first in (0.0, float(depth)))
        super().__init__(
            mdp_seed=mdp_seed,
            state_dim=state_dim,
            action_dim=1,
            horizon=3 * depth + 4 if horizon is None else horizon,
            noise_std=noise_std,
            kernel=kernel,
            lengthscale=lengthscale,
            signal_std=signal_std,
            mean="state",
            time_aware=time_aware,
            render_mode=render_mode,
            _scales={"lengthscale": LENGTHSCALES[state_dim], "signal_std": 0.5},
            _bumps=[{"centre": home, "width": WIDTH, "height": HOME}, {"centre": goal, "width": WIDTH}],
        )


class DeepVectorEnv(GPMDPVectorEnv):
    single_class = DeepEnv
