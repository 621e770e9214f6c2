"""Figures, tests and tables for a paper, from made-up runs."""

import json
import shutil
import subprocess

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from benchmarking import skip_figures
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.colors import rgb_to_hsv, to_rgb
from matplotlib.figure import Figure
from scipy import stats

from psrl_agent import GPPSRL, plot_belief, plots
from psrl_agent.bench import AgentSpec, EnvSpec, load_results
from psrl_agent.bench.specs.spec import Run
from psrl_agent.bench.store.folder import Store
from psrl_agent.cli import main
from psrl_agent.reporting import markup, paper
from psrl_agent.reporting.sweeps import draw_totals, sweep_figures
from psrl_agent.reporting.tables import Captioned

AWKWARD = r"σ $K=3$, $\input{x}$ & $5 or $6"
LEVELS = {"psrl": 1.0, "greedy": 1.01, "oracle": 0.1, "random": 9, "sac": 3, "td3": 5, AWKWARD: 7}


def write(folder, runs_and_levels):
    rng, store = np.random.default_rng(0), Store(folder)
    store.enrol([run for run, _ in runs_and_levels])
    for run, level in runs_and_levels:
        regret = (level * (1 + 0.1 * run.mdp_seed) * rng.uniform(0.8, 1.2, 12)).tolist()
        episodes = {"steps": [20] * 12, "return": regret, "regret": regret, "seconds": [level] * 12}
        store.put(
            run,
            {
                "episodes": episodes,
                "oracle": {"value": 9.0, "error": 0.0, "exact": True},
                "warnings": [],
                "versions": {},
            },
        )
    return folder


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    env = EnvSpec("GPMDP-v0", episodes=12, label="GPMDP-v0")
    runs = [(Run(env, AgentSpec(name, label=name), seed), level) for name, level in LEVELS.items() for seed in range(6)]
    folder = write(tmp_path_factory.mktemp("paper"), runs)
    with pytest.MonkeyPatch.context() as patch:
        skip_figures(patch)
        assert main(["report", str(folder), "--reference", "SAC", "--label", "psrl", "GP-PSRL"]) == 0
    return folder


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    runs = []
    for noise in (0.1, 0.2):
        env = EnvSpec(
            "GPMDP-v0", {"noise_std": noise}, episodes=12, label=f"GPMDP-v0 noise_std={noise}", _swept=("noise_std",)
        )
        agents = {"random": (AgentSpec("random", label="random"), 9)}
        for name, n in [(name, n) for name in ("psrl", "ucrl") for n in (8, 64, 512)]:
            spec = AgentSpec(name, {"features": n}, label=f"{name} features={n}", _swept=("features",))
            agents[spec.label] = spec, 10 * noise + len(name) / n + (name == "ucrl")
        runs += [(Run(env, spec, seed), level) for spec, level in agents.values() for seed in range(3)]
    return load_results(write(tmp_path_factory.mktemp("swept"), runs))


def looks(axes):
    return {
        line.get_label(): (line.get_color(), str(line._unscaled_dash_pattern), line.get_marker())
        for line in axes.lines
        if line.get_gid()
    }


def test_p_values_against_the_reference_are_holms(folder):
    totals = (
        load_results(folder)
        .pivot_table("regret", "mdp_seed", "agent", aggfunc="sum")
        .rename(columns={"psrl": "GP-PSRL"})
    )
    pairs = sorted(
        json.loads((folder / "summary.json").read_text())["envs"]["GPMDP-v0"]["against_reference"], key=lambda p: p["p"]
    )
    plain = np.array([stats.ttest_rel(totals[pair["first"]], totals["sac"]).pvalue for pair in pairs])
    np.testing.assert_allclose([pair["p_holm"] for pair in pairs], np.maximum.accumulate(plain * np.arange(6, 0, -1)))


def test_the_table_marks_the_best_learner_and_its_equals(folder):
    rows = [line for line in (folder / "table.tex").read_text().splitlines() if line.startswith("GPMDP-v0 &")]
    marks = [cell.strip().partition("{")[0] if "{" in cell else "" for row in rows for cell in row.split("&")[1:]]
    assert sorted(marks[:2]) == [r"\textbf", r"\underline"] and marks[2:] == [""] * 5


@pytest.mark.slow
def test_the_tables_and_a_figure_compile_and_fit_the_page(folder):
    assert main(["report", str(folder)]) == 0
    if not shutil.which("pdflatex"):
        pytest.skip("needs TeX")
    figure = next(folder.glob("figures/*cumulative.pdf")).relative_to(folder).as_posix()
    body = rf"\input{{table}}\input{{details}}\noindent\includegraphics{{{figure}}}"
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}\setlength{\textwidth}{6.75in}"
    (folder / "paper.tex").write_text(rf"{preamble}\begin{{document}}{body}\end{{document}}")
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "-no-shell-escape", "paper.tex"],
        cwd=folder,
        capture_output=True,
        stdin=subprocess.DEVNULL,
    )
    assert done.returncode == 0 and b"Overfull" not in done.stdout, done.stdout


def test_only_safe_formulas_are_mathematics():
    assert r"$\sigma$ $K=3$, \$\textbackslash{}input\{x\}\$ \& \$5 or \$6" in markup.latex(
        Captioned("", [[AWKWARD], ["1"]], [])
    )
    assert paper.typeset(AWKWARD) == r"σ $K=3$, \$\input{x}\$ & \$5 or \$6"


@given(
    st.lists(
        st.sampled_from(["$", "$", "\\", "^", "_", "{", "}", " ", "a", "5", r"\frac", r"\beta", r"\def"]), max_size=12
    ).map("".join)
)
def test_any_label_can_be_drawn(label):
    figure = Figure()
    assert np.isfinite(figure.text(0, 0, paper.typeset(label, 8)).get_window_extent().width)


@pytest.mark.parametrize(
    "name", sorted(set(plots.__all__) - {"plot_sweep", "plot_first_success", "plot_exploit_regret"})
)
def test_a_figure_is_a_column_wide_untitled_and_whole(folder, name):
    axes = getattr(plots, name)(load_results(folder))
    axes.figure.draw_without_rendering()
    drawn, (width, height) = axes.figure.get_tightbbox(), axes.figure.get_size_inches()
    assert width == 3.25 and not axes.get_title() and axes.get_position().width > 0.5
    assert min(drawn.min) >= 0 and drawn.x1 <= width and drawn.y1 <= height


def test_curves_are_the_means_and_agents_keep_their_looks(folder):
    frame = load_results(folder)
    whole, part = plots.plot_cumulative(frame), plots.plot_per_episode(frame[frame.agent != "greedy"][::-1])
    expected = frame[frame.agent == "psrl"].groupby("episode")["regret"].mean().cumsum()
    np.testing.assert_allclose(whole.lines[0].get_ydata(), expected)
    assert looks(part).items() < looks(whole).items()
    assert len({look[1:] for look in looks(whole).values()}) == len({look[0] for look in looks(whole).values()}) == 7
    assert looks(plots.plot_cumulative(pd.read_csv(folder / "results.csv")))["sac"] == looks(whole)["sac"]


def test_a_sweep_has_a_line_per_agent_on_a_log_axis(swept):
    rows = swept[swept.noise_std == 0.2]
    axes = plots.plot_sweep(rows, "features")
    assert axes.get_xscale() == "log" and list(looks(axes)) == ["random", "psrl", "ucrl"]
    expected = rows[rows.agent.str.startswith("ucrl")].groupby("features")["regret"].sum() / 3
    np.testing.assert_allclose(axes.get_legend_handles_labels()[0][2].get_xydata(), expected.reset_index())
    with pytest.raises(ValueError, match="noise_std, features"):
        plots.plot_sweep(rows, "feature")
    with pytest.raises(ValueError, match="choose one"):
        plots.plot_cumulative(swept)


def test_two_parameters_give_small_multiples(swept):
    titles = {name: [axes.get_title() for axes in figure.axes] for _, name, figure in sweep_figures(swept, draw_totals)}
    assert titles == {
        "noise_std": [f"features = {n}" for n in (8, 64, 512)],
        "features": ["noise_std = 0.1", "noise_std = 0.2"],
    }


def test_a_label_is_broken_within_a_word_only_if_that_is_far_too_long():
    assert paper.typeset("greedy prior.lengthscale=0.25", 20) == "greedy\nprior.lengthscale=0.25"
    assert paper.typeset("x" * 40, 20).split() == ["x" * 20] * 2


@given(st.sets(st.text(min_size=1), max_size=79))
def test_no_two_agents_share_a_colour(own):
    names = dict.fromkeys(own, "mine:agent") | {name: name for name in paper.NAMES}
    assert len({look["color"].lower() for look in paper.looks_of(names).values()}) == len(names)


@given(st.text(min_size=1).filter(lambda label: label not in paper.NAMES))
def test_a_users_own_agent_stands_out_most(label):
    looks = paper.looks_of({name: name for name in paper.NAMES} | {label: "mine:agent"})

    def strength(look):
        colour = to_rgb(look["color"])
        return rgb_to_hsv(colour)[1] * (1 - np.dot(colour, [0.21, 0.72, 0.07]))  # saturation times darkness

    own = looks.pop(label)
    assert strength(own) > max(map(strength, looks.values())) and own["linestyle"] == "-"


def test_the_arrows_of_a_belief_have_the_scale_of_the_truth():
    env = gym.make("GPMDP-Explore-v0")
    truth, belief = plot_belief(GPPSRL(seed=0).setup(env), env).axes[:2]
    assert belief.collections[0].scale == truth.collections[0].scale
