"""Whether an episode of exploration can pay back in those that are left."""

import numpy as np

from gp_mdp_envs.mdp import rollout
from psrl_agent.planning.plan import Plan

# A draw must promise this many times what is at stake. Most promises are not kept, and a greedy episode learns too.
PAYBACK = 4.0
EPISODES, LONGEST = 16, 200  # of random play, and its steps


def exploring_pays(drawn: Plan, greedy: Plan, episodes_left: float) -> bool:
    """Each later episode may gain what the draw's value exceeds the mean's by. At stake is what the greedy plan earns
    above random play, so neither the unit nor the zero of the reward matters.
    """
    stake = max(0.0, greedy.value - _return_at_random(greedy))
    return episodes_left * (drawn.value - greedy.value) > PAYBACK * stake


def _return_at_random(plan: Plan) -> float:
    """On its MDP, over the steps that are left."""
    mdp, rng = plan.mdp, np.random.default_rng(0)
    states, left, paid = np.resize(plan.starts(), (EPISODES, mdp.task.state_dim)), mdp.task.horizon - plan.step, []
    for _ in range(min(left, LONGEST)):
        actions = rng.uniform(*mdp.control_box, (EPISODES, mdp.task.action_dim))
        paid.append(mdp.reward(states, actions).mean())
        states = rollout.move(mdp, states, actions, rng)
    return left * float(np.mean(paid))
