"""A report's figures, as files."""

import math
from collections.abc import Callable, Iterator
from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gp_control.files import write_atomically
from psrl_agent.bench.specs.digests import digest
from psrl_agent.bench.store.folder import slug
from psrl_agent.bench.store.results import EnvResults
from psrl_agent.reporting import charts, curves, paper
from psrl_agent.reporting.paper import score_map
from psrl_agent.reporting.statistics import FEWEST_SAMPLES
from psrl_agent.reporting.sweeps import draw_first_success, draw_totals, has_successes, sweep_figures

MOST_PANELS = 24  # in regret.png
Picture = tuple[str, bytes]
"""A caption, and SVG."""
PLOTS: dict[str, tuple[str, Callable[..., Axes]]] = {
    "cumulative": ("Cumulative {}", curves.plot_cumulative),
    "per-episode": ("{} per episode", curves.plot_per_episode),
    "exploiting": ("{} of one more episode, without exploring", curves.plot_exploit_regret),
    "wall-time": ("{} against wall time, scoring aside", curves.plot_wall_time),
    "spread": ("Spread of the {} over runs, with quartiles and range", curves.plot_spread),
    "differences": ("Paired differences in {}", curves.plot_differences),
}


def of_env(
    folder: Path, env: EnvResults, rows: pd.DataFrame, *, reference: str | None, width: str
) -> Iterator[Picture]:
    stem = slug(env.label) if env.label == env.spec["id"] else f"{slug(env.label)}-{digest(env.label, 6)}"
    for name, (caption, plot) in PLOTS.items():
        if not _can_draw(name, env):
            continue
        with paper.style(width):
            axes = plot(rows, reference=reference) if name == "differences" else plot(rows)
            svg = _saved(paper.figure_of(axes), folder / "figures" / f"{stem}_{name}.pdf")
        yield caption.format(env.measure_name).capitalize(), svg


def _can_draw(name: str, env: EnvResults) -> bool:
    if name == "exploiting":
        return any(agent.evaluations.size for agent in env.agents)
    return len(env.finished) >= (2 if name == "differences" else 1)


def of_scores(folder: Path, scores: dict[str, dict[str, float]], width: str) -> list[Picture]:
    if not scores:
        return []
    with paper.style(width):
        return [("Scores by task", _saved(score_map(scores), folder / "figures" / "leaderboard.pdf"))]


def of_sweeps(folder: Path, frame: pd.DataFrame, width: str) -> list[Picture]:
    pictures, stems = [], set()
    told = frame[frame["success"].isin([0, 1])] if has_successes(frame) else frame[:0]
    with paper.style(width):
        for rows, draw, what in ((frame, draw_totals, ""), (told, draw_first_success, "first success ")):
            for env, parameter, figure in sweep_figures(rows, draw) if len(rows) else ():
                stem = f"{slug(env)}_{what.replace(' ', '_')}against_{slug(parameter)}"
                if stem.lower() in stems:
                    stem += f"-{digest([env, parameter], 6)}"
                stems.add(stem.lower())
                caption = f"{env}, {what}against {parameter}"
                pictures.append((caption, _saved(figure, folder / "figures" / f"{stem}.pdf")))
    return pictures


def overview(frames: dict[str, pd.DataFrame]) -> bytes:
    """PNG, with a panel for each environment."""
    shown = dict(list(frames.items())[:MOST_PANELS])
    columns = max(1, min(len(shown), 3))
    rows = max(1, math.ceil(len(shown) / columns))
    most_agents = max((frame["agent"].nunique() for frame in shown.values()), default=0)
    with paper.style():
        figure = paper.new_figure(height=rows * (2.9 + 0.07 * most_agents))
        figure.set_figwidth(4.6 * columns)
        panels = figure.subfigures(rows, columns, squeeze=False).ravel()
        for panel, (label, frame) in zip(panels, shown.items(), strict=False):
            runs = frame["mdp_seed"].nunique()
            has_regret = frame["regret"].notna().all()
            (curves.plot_cumulative if has_regret else curves.plot_per_episode)(frame, panel.add_subplot())
            count = f"{runs} {'MDP' if has_regret else 'seed'}{'s' if runs > 1 else ''}"
            count += ", 95% intervals" if has_regret and runs >= FEWEST_SAMPLES else ""
            panel.suptitle(paper.typeset(f"{label}, {count}", 64), fontsize=paper.FONT)
        return charts.encode(figure, "png", dpi=180 if len(shown) == 1 else 110)


def _saved(figure: Figure, path: Path) -> bytes:
    write_atomically(path, charts.encode(figure, "pdf"))
    return charts.encode(figure, "svg")
