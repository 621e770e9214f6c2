"""Drawing a task, a function and an episode with Matplotlib. Coordinates that do not fit are held at zero."""

import functools
from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from gp_mdp_envs.checks import Array
from gp_mdp_envs.mdp.process import MDP, Embedded
from gp_mdp_envs.mdp.scales import scales_of
from gp_mdp_envs.mdp.task import Task
from gp_mdp_envs.planners.extent import is_sized_by_prior, sized

ArrayFunction = Callable[[Array], Array]
PATH_COLOUR = "#D55E00"
FRAME_SIZE = (5.6, 4.8)


def view_radius(mdp: MDP) -> float:
    if isinstance(mdp, Embedded):
        return view_radius(mdp.latent)
    task = mdp.task
    if task.is_bandit:
        return task.action_bound
    # A linear kernel's grid allows for draws of high gain, which would make a usual one's picture small.
    deviations = 3.0 if np.isfinite(mdp.scales.lengthscales).any() else 1.8
    box = (scales_of(task, deviations=deviations) if is_sized_by_prior(task) else sized(mdp).scales).box
    assert box is not None
    return float(np.abs(box).max())


def plane(input_dim: int, radius: float, points: int) -> tuple[Array, Array, Array]:
    """A mesh over the first two inputs, and the full inputs at its points."""
    across, up = np.meshgrid(*[np.linspace(-radius, radius, points)] * 2)
    inputs = np.zeros((points, points, max(2, input_dim)))
    inputs[..., 0], inputs[..., 1] = across, up
    return across, up, inputs[..., :input_dim]


def draw_function(
    axes: Axes, task: Task, function: ArrayFunction, radius: float, *, like: ArrayFunction | None = None
) -> None:
    """The picture that suits the task: a reward surface, next-state curves, or a flow over the reward.

    Arrows and shades have the scale that they would have for `like`.
    """
    if task.is_bandit:
        _draw_payoff(axes, task, function, radius, like or function)
    elif task.state_dim == 1:
        _draw_curves(axes, task, function, radius)
    else:
        _draw_flow(axes, task, function, radius, like or function)


def _draw_payoff(axes: Axes, task: Task, function: ArrayFunction, radius: float, like: ArrayFunction) -> None:
    across, _, inputs = plane(task.input_dim, radius, 61)
    values = function(inputs)[..., 0]
    if task.action_dim == 1:
        axes.plot(across[0], values[0], color="#0072B2")
        axes.set(xlabel="action", ylabel="mean reward", xlim=(-radius, radius))
    else:
        shade(axes, values, radius, "mean reward", cmap="cividis", vmin=like(inputs).min(), vmax=like(inputs).max())
        axes.set(xlabel="action 1", ylabel="action 2")


def _draw_curves(axes: Axes, task: Task, function: ArrayFunction, radius: float) -> None:
    states = np.linspace(-radius, radius, 201)[:, None]
    if task.reward is not None:
        _shade_reward(axes, np.tile(task.reward(states, np.zeros(task.action_dim))[:, None], 2), radius)
    for share, colour in ((-1, "#56B4E9"), (0, "#000000"), (1, "#009E73")):
        actions = np.full((len(states), task.action_dim), share * task.action_bound)
        axes.plot(states, function(np.hstack([states, actions])), color=colour, label=f"action {actions[0, 0]:g}")
    axes.legend(loc="lower left", fontsize="x-small")
    axes.set(xlabel="state", ylabel="mean next state", xlim=(-radius, radius), ylim=(-radius, radius))


def _draw_flow(axes: Axes, task: Task, function: ArrayFunction, radius: float, like: ArrayFunction) -> None:
    if task.reward is not None:
        inputs = plane(task.input_dim, radius, 101)[2]
        _shade_reward(axes, task.reward(inputs[..., : task.state_dim], inputs[..., task.state_dim :]), radius)
    across, up, inputs = plane(task.input_dim, 0.93 * radius, 15)
    moves, usual = (each(inputs)[..., :2] - inputs[..., :2] for each in (function, like))
    # Arrows are shortened alike, so that a long one spans about one cell.
    scale = max(np.quantile(np.linalg.norm(usual, axis=-1), 0.9) / (radius / 7), 1e-9)
    axes.quiver(across, up, *moves.transpose(2, 0, 1), angles="xy", scale_units="xy", scale=scale, color="0.35")
    axes.set(xlabel="state 1 (arrows: the move at action 0)", ylabel="state 2")


def _shade_reward(axes: Axes, rewards: Array, radius: float) -> None:
    largest = max(np.abs(rewards).max(), 1e-9)
    shade(axes, rewards, radius, "reward", cmap="RdBu", vmin=-largest, vmax=largest)


def shade(
    axes: Axes, values: Array, radius: float, label: str, *, cmap: str, vmin: float, vmax: float | None = None
) -> None:
    extent = (-radius, radius, -radius, radius)
    image = axes.imshow(
        values, origin="lower", extent=extent, interpolation="bilinear", cmap=cmap, vmin=vmin, vmax=vmax
    )
    axes.figure.colorbar(image, ax=axes, label=label, shrink=0.8)
    axes.set(xlim=(-radius, radius), ylim=(-radius, radius))


def path_coordinates(task: Task, function: ArrayFunction, points: Array) -> tuple[Array, Array]:
    """Where an episode's states, or a bandit's actions, lie in `draw_function`'s picture."""
    if task.is_bandit and task.action_dim == 1:
        return points[:, 0], function(points)[:, 0]
    if task.state_dim == 1:
        return points[:-1, 0], points[1:, 0]
    return points[:, 0], points[:, 1]


class Renderer:
    """An environment's frames: the reward, the flow of f, and the trajectory so far."""

    def __init__(self, mdp: MDP, *, window: bool) -> None:
        self._projection = None
        if isinstance(mdp, Embedded) and mdp.latent.task.state_dim < mdp.task.state_dim:  # the nuisance is left out
            self._projection, mdp = mdp.projection, mdp.latent
        self._mdp, self._window = mdp, window
        if window:
            from matplotlib import pyplot  # only a window needs its global state

            self._figure = pyplot.figure(figsize=FRAME_SIZE, dpi=100, layout="constrained")
        else:
            self._figure = Figure(figsize=FRAME_SIZE, dpi=100, layout="constrained")
            self._canvas = FigureCanvasAgg(self._figure)
        axes, self._joined = self._figure.add_subplot(), mdp.task.state_dim > 1
        draw_function(axes, mdp.task, mdp.dynamics, view_radius(mdp))
        plot = functools.partial(axes.plot, color=PATH_COLOUR, scalex=False, scaley=False)
        (self._path,) = plot([], [], "o-" if self._joined else "o", markersize=3, linewidth=1)
        (self._head,) = plot([], [], "o", markersize=9, markeredgecolor="white")
        self._figure.draw_without_rendering()
        self._figure.set_layout_engine("none")  # or the axes would shift from frame to frame

    def frame(self, points: Array, *, seconds: float) -> Array | None:
        if self._projection is not None:
            points = points @ self._projection
        across, up = path_coordinates(self._mdp.task, self._mdp.dynamics, points)
        self._path.set_data(across, up)
        self._head.set_data(across[-1:], up[-1:])
        if self._window:
            from matplotlib import pyplot

            pyplot.pause(seconds)
            return None
        self._canvas.draw()
        return np.array(self._canvas.buffer_rgba())[..., :3].copy()

    def close(self) -> None:
        if self._window:
            from matplotlib import pyplot

            pyplot.close(self._figure)
