"""The two recursions over a plan's steps. With x = (state, action), feedback acts on (state, previous action)."""

import math

import numpy as np

from gp_control.checks import Array
from gp_control.model.compiled import compiled

LARGEST_CURVATURE = 1e6


@compiled
def steer(
    x: Array, t: int, reference: Array, gains: Array, parents: Array, offsets: Array, shocks: Array, bounds: Array,
    wraps: Array, actuators: Array,
) -> None:  # fmt: skip
    """Complete step t of x [steps + 1, members, plans, inputs]: add the shocks to its states, and choose its actions.

    Plan n plays its parent's reference action, plus its offset, plus the parent's feedback if `parents[n, 1]`.
    `actuators` has rows for the previous action, the largest change, a fixed first action, and whether to round.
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
                action = min(max(action, bounds[0, ds + a]), bounds[1, ds + a])
                x[t, m, n, ds + a] = np.rint(action) if actuators[3, a] else action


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
