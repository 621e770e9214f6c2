"""The recursions over a plan's steps. With x = (state, action), feedback acts on (state, previous action)."""

import math

import numpy as np

from gp_control.checks import Array
from gp_control.model.compiled import advance, compiled

LARGEST_CURVATURE = 1e6


@compiled
def steer(
    x: Array, t: int, reference: Array, gains: Array, parents: Array, offsets: Array, shocks: Array, bounds: Array,
    wraps: Array, actuators: Array,
) -> None:  # fmt: skip
    """Complete step t of x [steps + 1, members, plans, inputs]: add the shocks to its states, and choose its actions.

    Plan n plays its parent's reference action, plus its offset, plus the parent's feedback if `parents[n, 1]`.
    The rows of `actuators` are the fields of `Actuators`.
    """
    ds, da, steps = len(wraps), offsets.shape[2], len(offsets)
    gap = np.zeros(ds + da)
    for m in range(x.shape[1]):
        for n in range(x.shape[2]):
            parent, has_feedback = parents[n, 0], t > 0 and parents[n, 1]
            for i in range(ds if t else 0):
                x[t, m, n, i] = min(max(x[t, m, n, i] + shocks[t - 1, m, i], bounds[0, i]), bounds[1, i])
                gap[i] = x[t, m, n, i] - reference[t, parent, i]
                if wraps[i]:
                    gap[i] = (gap[i] + math.pi) % math.tau - math.pi
            for a in range(ds, ds + da if t else 0):
                gap[a] = x[t - 1, m, n, a] - reference[t - 1, parent, a]
            for a in range(da):
                action = before = x[t - 1, m, n, ds + a] if t else actuators[0, a]
                if t < steps:
                    action = reference[t, parent, ds + a] + offsets[t, n, a]
                    for i in range(ds + da if has_feedback else 0):
                        action += gains[t, parent, a, i] * gap[i]
                if t == 0 and not math.isnan(actuators[2, a]):
                    action = actuators[2, a]
                if not math.isnan(before):
                    action = min(max(action, before - actuators[1, a]), before + actuators[1, a])
                if actuators[4, a] > 1 and not math.isnan(before):
                    held = 0
                    while held < min(t, actuators[4, a]) and x[t - 1 - held, m, n, ds + a] == before:
                        held += 1
                    earlier = actuators[5, a] if held == t and before == actuators[0, a] else 0.0
                    if held + earlier < actuators[4, a]:
                        action = before
                action = min(max(action, bounds[0, ds + a]), bounds[1, ds + a])
                x[t, m, n, ds + a] = np.rint(action) if actuators[3, a] else action


@compiled
def roll(
    x: Array, reference: Array, gains: Array, parents: Array, offsets: Array, shocks: Array, bounds: Array,
    wraps: Array, actuators: Array, table: Array, sources: Array, modelled: Array, ranges: Array, units: Array,
    points: Array, boundaries: Array, mode_weights: Array, weights: Array, linear: Array, fourier: Array,
) -> None:  # fmt: skip
    """`steer` and the learned model's `advance` in turns, with no return to Python between the steps."""
    for t in range(len(x)):
        if t:
            advance(
                x[t - 1], x[t - 1], x[t], table, sources, modelled, ranges, units, points, boundaries, mode_weights,
                weights, linear, fourier,
            )  # fmt: skip
        steer(x, t, reference, gains, parents, offsets, shocks, bounds, wraps, actuators)


@compiled
def sensitivities(jacobians: Array, actions: Array) -> Array:
    """[steps + 1, inputs, n]: the changes of x that n changes of the actions [steps + 1, da, n] make."""
    steps, ds, dx = jacobians.shape
    changes = np.zeros((steps + 1, dx, actions.shape[2]))
    for t in range(steps + 1):
        for a in range(dx - ds):
            for n in range(actions.shape[2]):
                changes[t, ds + a, n] = actions[t, a, n]
        for i in range(ds if t else 0):
            for j in range(dx):
                entry = jacobians[t - 1, i, j]
                if entry != 0:  # most of a history only shifts
                    for n in range(actions.shape[2]):
                        changes[t, i, n] += entry * changes[t - 1, j, n]
    return changes


@compiled
def upper_deviations(
    jacobians: Array, gains: Array, normals: Array, start: Array, shocks: Array, outputs: Array, room: Array,
    moves: Array, rates: Array,
) -> Array:  # fmt: skip
    """[steps + 1, limits]: the root of twice the mean square of each violation's rise, over runs about a plan.

    Runs start `start` [ds, runs] from it, and get `shocks` [steps, outputs, runs]. After the first step their actions
    differ by feedback, within the `room` [2, steps, da] that the plan leaves, and the `rates` that its `moves` do.
    That is not held against a limit, since each later action will be chosen within its constraints.
    """
    (steps, _, runs), (_, ds, dx) = shocks.shape, jacobians.shape
    x, reached, total = np.zeros((dx, runs)), np.zeros((dx, runs)), np.zeros(runs)
    stds = np.zeros((steps + 1, normals.shape[1]))
    for i in range(ds):
        for n in range(runs):
            x[i, n] = start[i, n]
    for t in range(steps + 1):
        for k in range(normals.shape[1]):
            _combine(normals[t, k], x, ds, total)
            squares = 0.0
            for n in range(runs):
                squares += max(total[n], 0.0) ** 2
            stds[t, k] = math.sqrt(2 * squares / runs)
        if t == steps:
            break
        for a in range(dx - ds if t else 0):
            _combine(gains[t, a], x, ds, total)
            for n in range(runs):
                still = reached[ds + a, n] - moves[t, a]
                wanted = min(max(total[n], still - rates[a]), still + rates[a])
                x[ds + a, n] = min(max(wanted, room[0, t, a]), room[1, t, a])
        for i in range(ds):
            _combine(jacobians[t, i], x, dx, reached[i])
        for o in range(len(outputs)):
            for n in range(runs):
                reached[outputs[o], n] += shocks[t, o, n]
        x, reached = reached, x
    return stds


@compiled
def _combine(weights: Array, rows: Array, count: int, total: Array) -> None:
    """Write the weighted sum of the first `count` rows to `total`."""
    for n in range(len(total)):
        total[n] = 0.0
    for i in range(count):
        if weights[i] != 0:
            for n in range(len(total)):
                total[n] += weights[i] * rows[i, n]


@compiled
def riccati(
    jacobians: Array, g: Array, G: Array, bounds: Array, damping: Array, discount: float
) -> tuple[Array, Array]:
    """The backward pass of iterative LQR: steps k [steps, plans, da] and gains K [steps, plans, da, ds + da].

    z = (state, previous action, action), and F = ∂(next state, action)/∂z has `jacobians` in its first rows. A step's
    reward has the gradient g and the Hessian −G in z, and the value has v and −V. Then q = g + γ Fᵀv and
    Q = G + γ FᵀVF; k maximises qᵤᵀk − ½ kᵀQᵤᵤk within `bounds`; and K = −Qᵤᵤ⁻¹ Qᵤₛ, for the actions not at a bound.
    """
    steps, plans, ds, dx = jacobians.shape
    da, dz = dx - ds, 2 * dx - ds
    ks, Ks = np.zeros((steps, plans, da)), np.zeros((steps, plans, da, dx))
    F, FV = np.zeros((dx, dz)), np.zeros((dz, dx))
    q, Q = np.zeros(dz), np.zeros((dz, dz))
    v, V = np.zeros(dx), np.zeros((dx, dx))
    work, sides, column = np.zeros((da, da + dx)), np.zeros((da, dx)), np.zeros(dz)
    for n in range(plans):
        for t in range(steps, -1, -1):
            q[:], Q[:], FV[:] = g[t, n], G[t, n], 0.0
            for i in range(dx if t < steps else 0):
                for j in range(dx):
                    F[i, j + da * (j >= ds)] = jacobians[t, n, i, j] if i < ds else 1.0 * (i == j)
                for j in range(dz):
                    entry = discount * F[i, j]
                    if entry != 0:  # most of a history only shifts
                        q[j] += entry * v[i]
                        for c in range(dx):
                            FV[j, c] += entry * V[i, c]
            for i in range(dx if t < steps else 0):
                column[:] = FV[:, i]
                for j in range(dz):
                    entry = F[i, j]
                    if entry != 0:
                        for c in range(dz):
                            Q[j, c] += entry * column[c]
            for i in range(dz):
                Q[i, i] += damping[n, int(i >= dx)]
            for i in range(dx):
                v[i] = q[i]
                for j in range(dx):
                    V[i, j] = Q[i, j]
            if t == steps:
                continue
            k, K = ks[t, n], Ks[t, n]
            for _ in range(1 if da == 1 else 20):  # coordinate ascent
                for a in range(da):
                    pull = q[dx + a]
                    for b in range(da):
                        pull -= Q[dx + a, dx + b] * k[b]
                    k[a] = min(max(k[a] + pull / Q[dx + a, dx + a], bounds[0, t, n, a]), bounds[1, t, n, a])
            for a in range(da):
                is_free = (bounds[0, t, n, a] < k[a]) & (k[a] < bounds[1, t, n, a])
                for b in range(da):
                    work[a, b] = Q[dx + a, dx + b] * (is_free | (a == b))
                for j in range(dx):
                    work[a, da + j] = -Q[dx + a, j] * is_free
            for a in range(da):  # Gauss–Jordan elimination
                for b in range(da):
                    share = work[b, a] / work[a, a] * (a != b)
                    for j in range(da + dx):
                        work[b, j] -= share * work[a, j]
            for a in range(da):
                pull = q[dx + a]
                for b in range(da):
                    pull -= Q[dx + a, dx + b] * k[b]
                for i in range(dx):
                    K[a, i], sides[a, i] = work[a, da + i] / work[a, a], Q[dx + a, i]
                    v[i] += K[a, i] * pull - sides[a, i] * k[a]
            largest = LARGEST_CURVATURE
            for i in range(dx):
                for a in range(da):
                    for j in range(dx):
                        V[i, j] += 0.5 * (sides[a, i] * K[a, j] + sides[a, j] * K[a, i])
                largest = max(largest, abs(V[i, i]))
            # Along a plan that cannot be held, the curvature would grow until it overflowed.
            for i in range(dx):
                v[i] *= LARGEST_CURVATURE / largest
                for j in range(i + 1):
                    V[i, j] = V[j, i] = 0.5 * (V[i, j] + V[j, i]) * (LARGEST_CURVATURE / largest)
    return ks, Ks
