"""An agent's belief beside the truth."""

from typing import TYPE_CHECKING, Any

import numpy as np

from gp_mdp_envs.envs.layers import truth_of
from gp_mdp_envs.functions.base import as_function
from psrl_agent.agents.agent import Agent
from psrl_agent.models.posterior import missing_methods

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot_belief(agent: Agent, env: Any) -> "Figure":
    """Three panels: the true f, the posterior mean, and the posterior's standard deviation under the data.

    They show the first two inputs, with the others at zero. Save the result with `savefig`.
    """
    from matplotlib.figure import Figure  # slow to import

    from gp_mdp_envs.envs import pictures

    if (mdp := truth_of(env)) is None:
        raise TypeError(f"env must be a gp_mdp_envs environment, as only those have a true f to show; got {env!r}")
    task, posterior, radius = mdp.task, agent.posterior, pictures.view_radius(mdp)
    if missing := missing_methods(posterior, "mean_function", "std_function"):
        raise TypeError(f"plot_belief needs a posterior with {' and '.join(missing)}")
    sizes = {"input_dim": task.input_dim, "output_dim": task.output_dim}
    mean, spread = (as_function(each, **sizes) for each in (posterior.mean_function(), posterior.std_function()))
    figure = Figure(figsize=(14, 4.3), layout="constrained")
    truth, belief, doubt = figure.subplots(1, 3)
    for axes, function, title in ((truth, mdp.dynamics, "true f"), (belief, mean, "posterior mean")):
        pictures.draw_function(axes, task, function, radius)
        axes.set_title(title)
    across, _, inputs = pictures.plane(task.input_dim, radius, 61)
    std, data = spread(inputs)[..., 0], getattr(posterior, "inputs", np.zeros((0, task.input_dim)))
    if task.input_dim == 1:
        doubt.plot(across[0], std[0])
        data = np.column_stack([data, np.zeros(len(data))])
    else:
        pictures.shade(doubt, std, radius, "standard deviation", cmap="Greys", vmin=0)
    doubt.plot(data[:, 0], data[:, 1], ".", color=pictures.PATH_COLOUR, markersize=2)
    names = [f"state {i + 1}" for i in range(task.state_dim)] + [f"action {i + 1}" for i in range(task.action_dim)]
    doubt.set(title=f"uncertainty, and the {len(data)} inputs seen", xlabel=names[0], ylabel="".join(names[1:2]))
    return figure
