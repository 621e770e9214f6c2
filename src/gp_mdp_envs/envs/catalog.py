"""The registered ids. An id and an mdp_seed name one MDP forever: a change here needs a new version."""

from dataclasses import dataclass, field

import gymnasium as gym


@dataclass(frozen=True)
class Entry:
    question: str
    arguments: dict[str, object] = field(default_factory=dict)
    """Plain data, so that a spec can be stored as JSON."""
    single: str = "gp_mdp_envs.env:GPMDPEnv"
    vector: str | None = "gp_mdp_envs.vector:GPMDPVectorEnv"
    """Entry points. Users' stored specs hold them, so they never change."""

    @property
    def bandit(self) -> bool:
        return self.vector is None


CATALOG = {
    "GPMDP-v0": Entry("How fast does an agent learn smooth dynamics?"),
    "GPMDP-1D-v0": Entry(
        "What does regret do in long runs, where they are cheap?",
        {
            "state_dim": 1,
            "action_dim": 1,
            "_bumps": [{"centre": [1.5], "width": 0.3}],
            "_scales": {"lengthscale": (0.5, 1.0)},
        },
    ),
    # With two actions a rough f reaches almost anywhere in one step, and myopic play is nearly optimal.
    "GPMDP-Matern12-v0": Entry("What if the dynamics have no derivative?", {"kernel": "matern12", "action_dim": 1}),
    "GPMDP-Matern32-v0": Entry("What if they have one?", {"kernel": "matern32", "action_dim": 1}),
    "GPMDP-Matern52-v0": Entry("What if they have two?", {"kernel": "matern52", "action_dim": 1}),
    "GPMDP-Linear-v0": Entry(
        "What if the kernel is unbounded, and one action must steer two states?",
        {
            "kernel": "linear",
            "action_dim": 1,
            "_bumps": [{"centre": [1.0, 1.0], "width": 0.35}],
            "_scales": {"lengthscale": (2.5, 2.5, 0.7)},
        },
    ),
    "GPMDP-Navigate-v0": Entry(
        "Can an agent plan a long way round a penalty?",
        {
            "mean": "state",
            "_bumps": [{"centre": [2.5, 0.0], "width": 0.6}, {"centre": [1.25, 0.0], "width": 0.4, "height": -1.0}],
            "_scales": {"lengthscale": (2.0, 2.0, 0.7, 0.7), "signal_std": 0.35},
        },
    ),
    "GPMDP-Explore-v0": Entry(
        "Does an agent leave a small reward to look for a large one?",
        {
            "mean": "state",
            "_bumps": [{"centre": [0.0, 0.0], "width": 0.5, "height": 0.25}, {"centre": [3.0, 3.0], "width": 0.6}],
            "_scales": {"lengthscale": (1.0, 1.0, 0.7, 0.7), "signal_std": 0.45},
        },
    ),
    "GPMDP-Deep-v0": Entry(
        "How does the search for a far reward grow with its distance?",
        single="gp_mdp_envs.envs.deep:DeepEnv",
        vector="gp_mdp_envs.envs.deep:DeepVectorEnv",
    ),
    "GPMDP-Hidden-v0": Entry(
        "Does an agent look for a reward that it has not been told of?",
        {"tell": ("prior",)},
        single="gp_mdp_envs.envs.deep:HiddenEnv",
        vector="gp_mdp_envs.envs.deep:HiddenVectorEnv",
    ),
    "GPMDP-Reward-v0": Entry(
        "What if the reward is a draw too?",
        {"tell": ("prior",)},
        single="gp_mdp_envs.envs.drawn_reward:RewardEnv",
        vector="gp_mdp_envs.envs.drawn_reward:RewardVectorEnv",
    ),
    "GPMDP-4D-v0": Entry(
        "What happens where no grid fits?",
        {
            "state_dim": 4,
            "_bumps": [{"centre": [1.0, 1.0, 1.0, 1.0], "width": 0.8}],
            "_scales": {"lengthscale": (1.5,) * 4 + (1.0,) * 2},
        },
    ),
    "GPMDP-8D-v0": Entry(
        "And with four more states, which matter only through the dynamics?",
        {
            "state_dim": 8,
            "_bumps": [{"centre": [1.0, 1.0, 1.0, 1.0], "width": 0.65}],
            "_scales": {"lengthscale": (2.5,) * 8 + (1.0,) * 2},
        },
    ),
    "GPMDP-Factored-v0": Entry(
        "What is the true regret in many dimensions?",
        single="gp_mdp_envs.envs.factored:FactoredEnv",
        vector="gp_mdp_envs.envs.factored:FactoredVectorEnv",
    ),
    "GPMDP-Mixed-v0": Entry(
        "And if every state depends on every other?",
        {"blocks": 2, "tell": ("reward",)},
        single="gp_mdp_envs.envs.factored:MixedEnv",
        vector="gp_mdp_envs.envs.factored:MixedVectorEnv",
    ),
    "GPMDP-Pendulum-v0": Entry(
        "What if the dynamics are no GP draw?",
        single="gp_mdp_envs.envs.pendulum:PendulumEnv",
        vector="gp_mdp_envs.envs.pendulum:PendulumVectorEnv",
    ),
    "GPBandit-v0": Entry("What is left without states?", single="gp_mdp_envs.bandit:GPBanditEnv", vector=None),
}


def register() -> None:
    for env_id, entry in CATALOG.items():
        gym.register(env_id, entry_point=entry.single, vector_entry_point=entry.vector, kwargs=dict(entry.arguments))
