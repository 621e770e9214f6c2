"""An environment's frames: the reward, the flow of f, and the trajectory so far."""

from typing import Any

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from gp_mdp_envs.checks import Array
from gp_mdp_envs.envs import pictures
from gp_mdp_envs.mdp.process import MDP

SIZE = (5.6, 4.8)


class Renderer:
    def __init__(self, mdp: MDP, *, window: bool) -> None:
        self._mdp, self._window = mdp, window
        if window:
            from matplotlib import pyplot  # only a window needs its global state

            self._figure = pyplot.figure(figsize=SIZE, dpi=100, layout="constrained")
        else:
            self._figure = Figure(figsize=SIZE, dpi=100, layout="constrained")
            self._canvas = FigureCanvasAgg(self._figure)
        axes, self._joined = self._figure.add_subplot(), mdp.task.state_dim > 1
        pictures.draw_function(axes, mdp.task, mdp.dynamics, pictures.view_radius(mdp))
        style: dict[str, Any] = {"color": pictures.PATH_COLOUR, "scalex": False, "scaley": False}
        (self._path,) = axes.plot([], [], "o-" if self._joined else "o", markersize=3, linewidth=1, **style)
        (self._head,) = axes.plot([], [], "o", markersize=9, markeredgecolor="white", **style)
        self._figure.draw_without_rendering()
        self._figure.set_layout_engine("none")  # or the axes would shift from frame to frame

    def frame(self, points: Array, *, seconds: float) -> Array | None:
        across, up = pictures.path_coordinates(self._mdp.task, self._mdp.dynamics, points)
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
