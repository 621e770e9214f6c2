"""One backward pass of iterative LQR, for several plans at once. Slopes come from differences, so any model will do."""

import functools

import numpy as np
import torch

from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions.base import Function
from psrl_agent.planning.receding.objective import DISCOUNT, REST, Objective, changes

MODEL_NUDGE, REWARD_NUDGE = 0.03, 0.05  # in scales: wide enough to round off a kink, such as that of |error|
MOST_CROSS_TERMS = 16  # of the reward's inputs; with more, only its curvature along each is found
# In units of the reward's largest slope: the pull towards the plan where the reward is flat, and that of a limit.
TRACKING, LIMIT_STIFFNESS = 0.002, 30.0
LARGEST_SLOPE, LARGEST_CURVATURE = 100.0, 1e5


def improvements(
    objective: Objective,
    model: Function,
    states: Array,
    units: Array,
    margins: Array,
    *,
    previous: Array | None,
    damping: Array,
) -> tuple[Array, Array]:
    """Steps k [H, n, da] and gains K [H, n, da, ds], for the policy u = units + k + K · (s − states).

    With z = (s, u) in scales, F = ∂s′/∂z, a reward of slope g and curvature −G, and a value of v and −V likewise:
    q = g + γ Fᵀv, Q = G + γ FᵀVF, k = Q_uu⁻¹ q_u and K = −Q_uu⁻¹ Q_us. An action held at its bound gets neither.
    """
    ds, identity = states.shape[-1], np.eye(units.shape[-1])
    slopes = _model_slopes(objective, model, states[:-1], units)
    g, G = _local_reward(objective, states, units, slopes, margins, previous)
    steps, gains = np.zeros(units.shape), np.zeros((*units.shape, ds))
    v, V = g[-1, :, :ds], G[-1, :, :ds, :ds]
    for t in reversed(range(len(units))):
        F, u = slopes[t], units[t, :, :, None]
        q, Q = g[t] + DISCOUNT * F.mT @ v, G[t] + DISCOUNT * F.mT @ V @ F
        q_u, Q_uu, Q_us = q[:, ds:], Q[:, ds:, ds:] + damping[:, None, None] * identity, Q[:, ds:, :ds]
        free = (np.abs(u) < 0.999) | (q_u * u <= 0)
        both = np.linalg.solve(Q_uu * (free & free.mT) + identity * ~free, np.concatenate([q_u, -Q_us], -1) * free)
        k, K = both[..., :1].clip(-1 - u, 1 - u), both[..., 1:]
        v, V = q[:, :ds] + K.mT @ (q_u - Q_uu @ k) - Q_us.mT @ k, Q[:, :ds, :ds] + Q_us.mT @ K
        # Along a plan that cannot be held, the curvature would grow until it overflowed.
        excess = np.maximum(1, np.abs(V).max((1, 2), keepdims=True) / LARGEST_CURVATURE)
        v, V, steps[t], gains[t] = v / excess, (V + V.mT) / (2 * excess), k[..., 0], K
    return steps.astype(np.float32), (gains / objective.scales).astype(np.float32)


def _model_slopes(objective: Objective, model: Function, states: Array, units: Array) -> Array:
    ds, axes = states.shape[-1], np.eye(states.shape[-1] + units.shape[-1], dtype=np.float32)
    nudges = MODEL_NUDGE * np.concatenate([axes, -axes])
    nudged = (
        states[:, :, None] + nudges[:, :ds] * objective.scales,
        objective.actions(units[:, :, None] + nudges[:, ds:]),
    )
    x = torch.from_numpy(np.concatenate(nudged, -1))
    up, down = np.split(model.evaluate(x.flatten(0, -2)).numpy().reshape(*x.shape[:-1], ds), 2, axis=2)
    slopes = objective.gap(up, down) / objective.scales / (2 * MODEL_NUDGE)
    return slopes.mT.astype(float).clip(-LARGEST_SLOPE, LARGEST_SLOPE)


def _local_reward(
    objective: Objective, states: Array, units: Array, slopes: Array, margins: Array, previous: Array | None
) -> tuple[Array, Array]:
    """g [H + 1, n, z, 1] and G [H + 1, n, z, z] of the whole objective."""
    ds, size = states.shape[-1], slopes.shape[-1]
    rewards, g, G = _reward_terms(objective, states, np.concatenate([units, units[-1:]]))
    g[:-1, :, ds:] += 2 * objective.change_cost * np.diff(changes(units, previous), axis=0, append=0)[..., None]
    G[:-1, :, ds:, ds:] += 4 * objective.change_cost * np.eye(size - ds)
    unit = (np.abs(g).max((0, 2, 3)) + 0.1 * np.abs(G).max((0, 2, 3)) + 1e-30)[:, None, None]

    moves, stakes = objective.unrest(states, rewards)
    weights = (2 * REST * DISCOUNT * stakes / np.square(1 + REST * np.square(moves).sum(-1)))[..., None, None]
    moving = (slopes - np.eye(ds, size))[:, :, : objective.observed] / np.sqrt(objective.observed)
    g[:-1] -= weights * moving.mT @ moves[..., None]
    G[:-1] += weights * moving.mT @ moving

    g, G = g / unit, G / unit
    G[:, :, :ds, :ds] += TRACKING * np.eye(ds)
    depths = objective.overshoots(states[1:]) + margins + REWARD_NUDGE
    for (i, sign, _), depth in zip(objective.limits, np.moveaxis(depths, -1, 0), strict=True):
        g[1:, :, i, 0] -= LIMIT_STIFFNESS * sign * np.maximum(depth, 0)
        G[1:, :, i, i] += LIMIT_STIFFNESS * (depth > 0)
    return g, G


def _reward_terms(objective: Objective, states: Array, units: Array) -> tuple[Array, Array, Array]:
    """The reward, its slope, and its curvature with every eigenvalue's sign made that of a peak."""
    ds, size = states.shape[-1], states.shape[-1] + units.shape[-1]
    read = np.r_[: objective.observed, ds:size]
    stencil, pairs = _stencil(len(read))
    nudges = REWARD_NUDGE * stencil @ np.eye(size, dtype=np.float32)[read]
    values = objective.rewards(
        states[:, :, None] + nudges[:, :ds] * objective.scales, units[:, :, None] + nudges[:, ds:]
    )
    here, (up, down) = values[..., :1], np.split(values[..., 1:].astype(float), 2, axis=-1)
    along, with_other, against_other = np.split(up + down - 2 * here, [len(read), len(read) + len(pairs[0])], axis=-1)
    curvature = along[..., None] * np.eye(len(read))
    curvature[:, :, pairs[0], pairs[1]] = (with_other - against_other) / 4
    roots, axes = np.linalg.eigh(curvature / REWARD_NUDGE**2, UPLO="U")
    g, G = np.zeros((*states.shape[:2], size, 1)), np.zeros((*states.shape[:2], size, size))
    g[:, :, read, 0] = (up - down)[..., : len(read)] / (2 * REWARD_NUDGE)
    G[:, :, read[:, None], read] = (axes * np.abs(roots)[..., None, :]) @ axes.mT
    return here[..., 0], g, G


@functools.cache
def _stencil(dim: int) -> tuple[Array, tuple[Array, ...]]:
    axes, pairs = np.eye(dim, dtype=np.float32), np.triu_indices(dim, 1 if dim <= MOST_CROSS_TERMS else dim)
    half = np.concatenate([axes, axes[pairs[0]] + axes[pairs[1]], axes[pairs[0]] - axes[pairs[1]]])
    return np.concatenate([0 * axes[:1], half, -half]), pairs
