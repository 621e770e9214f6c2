"""Planning on an MDP that falls into independent blocks, one block at a time.

States that cannot affect the reward are in no block. The optimal values of the blocks add up to the whole one's.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions.factors import Factored
from gp_mdp_envs.functions.lattices import axes_of, tabulating
from gp_mdp_envs.mdp.planning import Solved
from gp_mdp_envs.mdp.process import MDP
from gp_mdp_envs.mdp.rewards import Reward, WithBonus
from gp_mdp_envs.mdp.task import Task
from gp_mdp_envs.planners.value.policy import ValuePolicy
from psrl_agent.planning.interactions import Terms

QUICK_STATES, QUICK_INPUTS = 2, 4  # of a block whose grid takes a few hundredths of a second


class Block(NamedTuple):
    states: tuple[int, ...]
    actions: tuple[int, ...]
    """As columns of x. There may be none."""

    @property
    def is_quick(self) -> bool:
        return len(self.states) <= QUICK_STATES and len(self.states) + len(self.actions) <= QUICK_INPUTS


def blocks_of(dependence: Array, terms: Terms) -> list[Block]:
    """From whether each next state depends on each input, [states, inputs]."""
    states, size = dependence.shape
    matters, links = np.zeros(size, dtype=bool), np.zeros((size, size), dtype=bool)
    for term in terms:
        matters[[*term]] = links[term[0], [*term]] = True
    for _ in range(states):
        matters |= dependence[matters[:states]].any(0)
    links[:states] |= dependence & matters[:states, None]
    labels = connected_components(links, directed=False)[1]
    groups = [np.flatnonzero(matters & (labels == label)).tolist() for label in dict.fromkeys(labels[matters].tolist())]
    # A planner needs a state, so actions that only cost something join the first block.
    with_states = [group for group in groups if group[0] < states] or [[0]]
    with_states[0] = sorted(with_states[0] + [i for group in groups if group[0] >= states for i in group])
    return [Block(tuple(i for i in each if i < states), tuple(i for i in each if i >= states)) for each in with_states]


def affordable_blocks(drawn: Array, firm: Array, chances: Array, terms: Terms) -> list[Block]:
    """Those of the `firm` dependence, with as much of the `drawn` one as makes no block slow, likeliest first.

    All three are [states, inputs]. While the data are few, some doubtful link nearly always joins all the blocks.
    """
    dependence = firm & drawn
    blocks, links = blocks_of(dependence, terms), np.argwhere(drawn & ~firm)
    for state, column in links[np.argsort(-chances[drawn & ~firm], kind="stable")]:
        dependence[state, column] = True
        joined, slow = blocks_of(dependence, terms), {block.states for block in blocks if not block.is_quick}
        if all(block.is_quick or block.states in slow for block in joined):
            blocks = joined
        else:
            dependence[state, column] = False
    return blocks


class BlockReward(Reward):
    """A reward of some `columns`, with all others held at a `reference` row, less `level`."""

    def __init__(self, whole: Reward, columns: list[int], reference: Array, level: float) -> None:
        self.state_dim = sum(i < whole.state_dim for i in columns)
        self.action_dim, self.ignores_actions = len(columns) - self.state_dim, whole.ignores_actions
        self._whole, self._columns, self._reference, self._level = whole, columns, reference, level

    def evaluate(self, x: Tensor) -> Tensor:
        return self._whole.evaluate(self.filled(x)) - self._level

    def filled(self, x: Tensor) -> Tensor:
        rows = x.new_tensor(self._reference).repeat(len(x), 1)
        rows[:, self._columns] = x
        return rows

    def bonus_of(self, whole: WithBonus, x: Tensor) -> Tensor:
        """A lattice stays one, with a single point on each axis that is held."""
        rows = self.filled(x)
        if (axes := axes_of(x)) is None:
            return whole.bonus(rows)
        free = dict(zip(self._columns, axes, strict=True))
        with tabulating(rows, [free.get(i, rows[:1, i]) for i in range(rows.shape[1])]):
            return whole.bonus(rows)


def block_mdps(mdp: MDP, blocks: Sequence[Block], reference: Array) -> list[MDP]:
    """Whatever a block's dynamics or a bonus read of other blocks is held at the row `reference`."""
    task, dynamics, scales = mdp.task, mdp.dynamics, mdp.scales
    assert isinstance(dynamics, Factored)
    plain = mdp.reward.plain if isinstance(mdp.reward, WithBonus) else mdp.reward
    # Each block's reward has all the others' at the reference in it, which must count once in their sum.
    level = plain.at_point(reference) * (1 - 1 / len(blocks)) if len(blocks) > 1 else 0.0
    (mean, std), noise = task.start, np.broadcast_to(task.noise_std, task.state_dim)

    def mdp_of(block: Block) -> MDP:
        states, actions = [*block.states], [*block.actions] or [task.state_dim]  # a planner needs one, if only held
        low, high = (np.r_[mean, bound] if block.actions else reference for bound in mdp.control_box)
        reward = BlockReward(plain, states + actions, reference, level)
        own = Task(
            state_dim=len(states),
            horizon=task.horizon,
            action_low=low[actions],
            action_high=high[actions],
            noise_std=noise[states],
            start_mean=mean[states],
            start_std=std[states],
            reward=reward,
        )
        if isinstance(mdp.reward, WithBonus):
            own = replace(own, reward=WithBonus(own, functools.partial(reward.bonus_of, mdp.reward)))
        box = scales.box and (scales.box[0][states], scales.box[1][states])
        own_scales = replace(scales, box=box, lengthscales=scales.lengthscales[states + actions])
        return MDP(own, dynamics.part(states + actions, states, reference), own_scales)

    return [mdp_of(block) for block in blocks]


@dataclass(frozen=True)
class BlockPolicy(Solved):
    """An action that is in no block is played at random, which costs nothing and shows whether that is right."""

    mdp: MDP
    blocks: Sequence[Block]
    policies: Sequence[Solved]
    reference: Array
    seed: int

    def act(self, step: int, states: Array) -> Array:
        task = self.mdp.task
        at_random = np.random.default_rng([self.seed, step]).uniform(task.action_low, task.action_high)
        x = np.hstack([states, np.tile(at_random, (len(states), 1))])
        for block, policy in zip(self.blocks, self.policies, strict=True):
            if block.actions:
                x[:, block.actions] = policy.act(step, states[:, block.states])
        return x[:, task.state_dim :]

    def expected_returns(self, step: int, states: Array) -> Array:
        parts = zip(self.blocks, self.policies, strict=True)
        return np.sum([policy.expected_returns(step, states[:, block.states]) for block, policy in parts], 0)

    def revised(self, mdp: MDP) -> "BlockPolicy":
        parts = zip(self.policies, block_mdps(mdp, self.blocks, self.reference), strict=True)
        return replace(self, mdp=mdp, policies=[policy.revised(each) for policy, each in parts])

    @property
    def warm_start(self) -> dict[str, Array]:
        return next((each.warm_start for each in self.policies if isinstance(each, ValuePolicy)), {})
