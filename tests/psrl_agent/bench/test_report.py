import base64
import json
import shutil
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from benchmarking import (
    FIXTURES,
    quickly,  # noqa: F401
)
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from psrl_agent.bench import AgentSpec, EnvSpec, load_results
from psrl_agent.bench.report.tables import notices
from psrl_agent.bench.specs.spec import Run
from psrl_agent.bench.store.folder import Store
from psrl_agent.bench.store.results import AgentResults, EnvResults
from psrl_agent.cli import main
from psrl_agent.reporting import tables

FIXTURE = FIXTURES / "benchmark-v1"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(FIXTURE, tmp_path / "out", ignore=shutil.ignore_patterns("*.csv"))


def with_todays_columns(path):
    return path.read_text().replace("\n", ",,regret\n").replace("seconds,,regret", "seconds,success,measure")


@pytest.mark.slow
@pytest.mark.real_figures
def test_a_version_1_folder_opens_whole_and_gives_a_self_contained_report(folder):
    assert main(["report", str(folder)]) == 0
    assert (folder / "results.csv").read_text() == with_todays_columns(FIXTURE / "results.csv")
    page = Page(folder / "report.html")
    assert len(page.sources) == 5
    assert all(b"<svg" in base64.b64decode(each.removeprefix("data:image/svg+xml;base64,")) for each in page.sources)
    assert [path.read_bytes()[:5] for path in (folder / "figures").iterdir()] == [b"%PDF-"] * 5

    totals = pd.read_csv(FIXTURE / "results.csv").pivot_table("regret", "mdp_seed", "agent", aggfunc="sum")
    (pair,) = json.loads((folder / "summary.json").read_text())["envs"]["GPMDP-1D-v0"]["differences"]
    expected = (totals.psrl - totals.random).mean(), stats.ttest_rel(totals.psrl, totals.random).pvalue
    assert (pair["mean"], pair["p"]) == pytest.approx(expected) and pair["low"] is None  # two MDPs are too few
    assert tables.with_interval(pair) in page.text and "horizon=4" in page.text


def test_a_report_can_show_other_labels_and_leaves_the_runs_theirs(folder):
    assert main(["report", str(folder), "--label", "psrl", "GP-PSRL"]) == 0
    wanted = with_todays_columns(FIXTURE / "results.csv").replace(",psrl,", ",GP-PSRL,")
    assert (folder / "results.csv").read_text() == wanted and "& GP-PSRL &" in (folder / "table.tex").read_text()
    assert main(["report", str(folder)]) == 0 and (folder / "results.csv").read_text() == wanted
    assert set(load_results(folder)["agent"]) == {"psrl", "random"}
    for pair in (["psrl", "random"], ["psrl", "two\nlines"], ["sac", "SAC"]):
        assert main(["report", str(folder), "--label", *pair]) == 2


@pytest.mark.slow
@pytest.mark.real_figures
def test_labels_stay_text_everywhere(tmp_path):
    label = "=<script>1</script> $a_b$ & 5% | ../\\input"
    run = Run(EnvSpec("GPMDP-v0", episodes=5, label=label), AgentSpec("random", label=label), 0)
    record = Store(FIXTURE).get(("GPMDP-1D-v0", "random", 0), episodes=5)
    store = Store(tmp_path / "out")
    store.enrol([run])
    store.put(run, {key: record[key] for key in ("episodes", "oracle", "warnings", "versions")})
    assert main(["report", str(store.folder)]) == 0
    page = Page(store.folder / "report.html")
    assert "script" not in page.tags and label in page.text
    assert set(pd.read_csv(store.folder / "results.csv").agent) == {f"'{label}"}
    assert set(load_results(store.folder).agent) == {label}
    assert r"$a_b$ \& 5\% \textbar{} ../\textbackslash{}input &" in (store.folder / "table.tex").read_text()
    assert r"\$a\_b\$ \& 5% \| ../\\input |" in (store.folder / "table.md").read_text()
    assert list(tmp_path.iterdir()) == [store.folder] and len(list(store.folder.glob("figures/*.pdf"))) == 4


@given(
    key=st.sampled_from(["episodes", "oracle", "warnings", "versions", "format"]),
    value=st.sampled_from([1, [1], {"steps": [1]}, {"a": 1}]),
)
def test_a_damaged_run_is_named_and_never_averaged(key, value, tmp_path_factory):
    folder = shutil.copytree(FIXTURE, tmp_path_factory.mktemp("damaged") / "out")
    (path,) = folder.glob("runs/*psrl_1_*")
    path.write_text(json.dumps(json.loads(path.read_text()) | {key: value}))
    with pytest.warns(UserWarning, match="psrl: the means leave out mdp_seed 1: .* is damaged"):
        assert len(load_results(folder)) == 3 * 5


@pytest.mark.real_figures
def test_a_folder_with_no_finished_run_still_gets_a_report(folder, capsys):
    shutil.rmtree(folder / "runs")
    assert main(["report", str(folder)]) == 1
    assert "0 of 2" in capsys.readouterr().out and "has not been run yet" in Page(folder / "report.html").text


@pytest.mark.parametrize("text", [None, "", '{"format": "psrl-benchmark", "version": 1, "envs": {"a": []}}', "\0" * 99])
def test_a_damaged_or_lost_index_is_made_again_from_the_runs(text, folder, capsys):
    (folder / "benchmark.json").unlink() if text is None else (folder / "benchmark.json").write_text(text)
    with pytest.warns(UserWarning, match="made again from those that are stored"):
        found = load_results(folder).sort_values(["agent", "mdp_seed", "episode"], ignore_index=True)
    pd.testing.assert_frame_equal(found, load_results(FIXTURE))
    stored = {path: path.read_bytes() for path in folder.glob("runs/*")}
    command = f"bench --env GPMDP-1D-v0 --episodes 5 --seeds 2 --agents psrl,random --out {folder} --env-arg horizon="
    assert main(f"{command}9".split()) == 2 and "other settings" in capsys.readouterr().err
    assert main(f"{command}4".split()) == 0 and all(path.read_bytes() == data for path, data in stored.items())
    assert Store(folder).index() == Store(FIXTURE).index()


def test_a_newer_folder_is_refused(folder, capsys):
    (folder / "benchmark.json").write_text(json.dumps({"format": "psrl-benchmark", "version": 2}))
    assert main(["report", str(folder)]) == 2 and "upgrade" in capsys.readouterr().err


@pytest.mark.parametrize(("floor", "is_met"), [(0.19, False), (0.21, True)])
def test_a_curve_that_ends_below_five_times_the_oracle_agents_is_named(floor, is_met):
    agents = [
        AgentResults(name, {"name": name}, [0], {"regret": np.array([regrets])})
        for name, regrets in (("psrl", [9.0] * 5 + [1.0] * 10), ("oracle", [floor] * 15))
    ]
    lines = notices(EnvResults("task", {}, agents, {0: {"exact": True}}))
    assert ["task, psrl: the curve has met its floor" in line for line in lines] == ([True] if is_met else [])


def test_runs_scored_against_different_optima_are_named(folder):
    (path,) = folder.glob("runs/*psrl_1_*")
    record = json.loads(path.read_text())
    path.write_text(json.dumps(record | {"oracle": record["oracle"] | {"value": record["oracle"]["value"] + 1}}))
    with pytest.warns(UserWarning, match="mdp_seed 1 disagree on the optimal value"):
        load_results(folder)


@pytest.mark.parametrize(
    ("mean", "half", "text"),
    [(76.31, 25.04, "76.3 ± 25.0"), (-1146.2, 65.3, "−1146 ± 65"), (-1e-5, 0.02, "0.000 ± 0.020")],
)
def test_a_mean_and_its_interval_have_the_same_decimals(mean, half, text):
    assert tables.with_interval({"mean": mean, "high": mean + half}) == text
