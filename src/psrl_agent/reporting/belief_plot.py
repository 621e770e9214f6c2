"""An agent's belief, beside the truth where there is one."""

from typing import TYPE_CHECKING

import gymnasium as gym
import numpy as np

from gp_control.data.rows import spread as rows_spread
from gp_control.plant import Names
from gp_mdp_envs.checks import Array
from gp_mdp_envs.envs.layers import truth_of
from gp_mdp_envs.functions.base import Function
from gp_mdp_envs.mdp.process import MDP
from psrl_agent.agents.agent import Agent
from psrl_agent.agents.belief import Belief

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_ROWS, MOST_COLUMNS = 8, 10


def plot_belief(agent: Agent, env: gym.Env | None = None) -> "Figure":
    """A Matplotlib figure of what an agent believes.

    Args:
        agent: One that has been set up.
        env: Given one of ours, it shows the true f, the posterior mean and its standard deviation, over the first
            two inputs. Otherwise it shows how each coordinate is believed to change as one input varies, from the
            most central transition.
    """
    interface, belief, problem = agent.knowledge
    if missing := belief.lacks("mean_function", "std_function"):
        raise TypeError(f"plot_belief needs a posterior with {missing}")
    truth = None if env is None else truth_of(env)
    if truth is None and not (belief.has_model and belief.dataset.size):
        raise ValueError("plot_belief needs more transitions; play an episode first")
    mean, spread = map(problem.function, (belief.posterior.mean_function(), belief.posterior.std_function()))
    if truth and truth.task.input_dim == problem.task.input_dim:
        return _beside_truth(truth, mean, spread, belief.data.x)
    return _slices(belief, mean, spread, interface.names)


def _slices(belief: Belief, mean: Function, spread: Function, given: Names) -> "Figure":
    from matplotlib.figure import Figure  # slow to import

    task, seen = belief.known, belief.dataset.kept().inputs
    lags = belief.lags
    names = [name.replace("$", r"\$") for name in (*given.observations, *given.actions)]
    rows, columns = range(min(task.output_dim, MOST_ROWS)), range(task.input_dim)[-MOST_COLUMNS:]
    figure = Figure(figsize=(1 + 2.2 * len(columns), 0.8 + 1.8 * len(rows)), layout="constrained")
    panels = figure.subplots(len(rows), len(columns), sharex="col", sharey="row", squeeze=False)
    usual = seen[np.abs((seen - np.median(seen, 0)) / rows_spread(seen, 1.0)).sum(1).argmin()]
    for column, stack in zip(columns, panels.T, strict=True):
        line = np.tile(usual, (61, 1))
        line[:, column] = np.linspace(seen[:, column].min(), seen[:, column].max(), len(line))
        observations, actions = np.split(line, [task.state_dim], axis=1)
        x = np.c_[lags.at_rest(observations, actions), actions]
        changes, widths = mean(x) - (0 if task.is_bandit else x[:, : mean.output_dim]), 2 * spread(x)
        for row, axes in zip(rows, stack, strict=True):
            axes.plot(line[:, column], changes[:, row])
            axes.fill_between(line[:, column], *(changes[:, row] + np.outer([-1, 1], widths[:, row])), alpha=0.25)
            axes.set(xlabel=names[column], ylabel="reward" if task.is_bandit else f"change in {names[row]}")
            axes.label_outer()
    figure.suptitle(f"Mean ± 2 std, from {len(seen)} transitions")
    return figure


def _beside_truth(mdp: MDP, mean: Function, spread: Function, data: Array) -> "Figure":
    from matplotlib.figure import Figure  # slow to import

    from gp_mdp_envs.envs import pictures

    task, radius = mdp.task, pictures.view_radius(mdp)
    figure = Figure(figsize=(14, 4.3), layout="constrained")
    truth, belief, doubt = figure.subplots(1, 3)
    for axes, function, title in ((truth, mdp.dynamics, "true f"), (belief, mean, "posterior mean")):
        pictures.draw_function(axes, task, function, radius, like=mdp.dynamics)
        axes.set_title(title)
    across, _, inputs = pictures.plane(task.input_dim, radius, 61)
    std = spread(inputs)[..., 0]
    if task.input_dim == 1:
        doubt.plot(across[0], std[0])
        data = np.column_stack([data, np.zeros(len(data))])
    else:
        pictures.shade(doubt, std, radius, "standard deviation", cmap="Greys", vmin=0)
    doubt.plot(data[:, 0], data[:, 1], ".", color=pictures.PATH_COLOUR, markersize=2)
    names = [f"state {i + 1}" for i in range(task.state_dim)] + [f"action {i + 1}" for i in range(task.action_dim)]
    doubt.set(title=f"uncertainty, and the {len(data)} inputs seen", xlabel=names[0], ylabel="".join(names[1:2]))
    return figure
