import contextlib
import json
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from psrl_agent.bench.run.plan import plan_runs
from psrl_agent.bench.specs.config import parse_config, read_config
from psrl_agent.cli import main

ROOT = Path(__file__).parents[1]
SWEEP = (ROOT / "examples" / "sweep.toml").read_text()
PLAIN = """
seeds = 2  # true
[[envs]]
id = "GPMDP-1D-v0"
arguments = { kernel = "matern52", time_aware = true }
sweep = { mean = ["zero", "state"] }
[[agents]]
name = "ucrl"
settings = { region = "box", prior = { kernel = "rbf" } }
[[agents]]
name = "sac"
sweep = { ent_coef = ["auto", 0.1] }
"""


def test_a_sweep_gives_every_combination_with_its_own_label():
    runs = plan_runs(parse_config(SWEEP))
    assert len(runs) == 2 * 3 * 4 + 3 * 2
    run = next(run for run in runs if run.key == ("GPMDP-1D-v0 noise_std=0.2", "ucrl beta=0.5", 2))
    assert run.env.arguments == {"kernel": "matern52", "horizon": 10, "noise_std": 0.2}
    assert (run.agent.settings, run.episodes) == ({"beta": 0.5}, 20)
    assert (runs[-1].key, runs[-1].episodes) == (("GPBandit-v0", "ucb", 2), 50)


@pytest.mark.parametrize(
    "data",
    [
        PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
        PLAIN.replace("\n", "\r\n").encode("utf-16"),
        PLAIN.upper().encode(),
        PLAIN.lower().encode(),
        PLAIN.title().encode(),
    ],
    ids=["windows", "utf-16", "upper", "lower", "title"],
)
def test_the_way_a_file_was_saved_or_cased_makes_no_difference(data, tmp_path):
    (tmp_path / "sweep.toml").write_bytes(data)
    assert plan_runs(read_config(tmp_path / "sweep.toml")) == plan_runs(parse_config(PLAIN))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seeds = 2", "seed = 2", "did you mean 'seeds'"),
        ("[[envs]]", "[[env]]", "did you mean 'envs'"),
        ("arguments", "argument", "did you mean 'arguments'"),
        ("time_aware", "timeaware", "did you mean 'time_aware'"),
        ("mean = ", "meen = ", "did you mean 'mean'"),
        ("region", "regoin", "did you mean 'region'"),
        ("prior = { kernel", "prior = { kernal", "did you mean 'kernel'"),
        ("ent_coef", "entropy_coef", "did you mean 'ent_coef'"),
        ("seeds = 2", "seeds = 2\nSeeds = 3", "twice"),
        ("seeds = 2", 'seeds = "2"', "seeds must be an integer"),
        ("seeds = 2", "seeds = ", "line 2"),
        ('name = "ucrl"', "", "needs the key 'name'"),
        ('["zero", "state"]', '"zero"', "list of values"),
        ('["zero", "state"]', '["zero", "zero"]', "listed twice"),
        ("sweep = { mean", "sweep = { kernel", "in both"),
        ('"matern52"', "2026-01-01", "kernel must be"),
    ],
)
def test_a_mistake_is_named_and_nothing_runs(old, new, message, tmp_path, capsys):
    (tmp_path / "sweep.toml").write_text(PLAIN.replace(old, new))
    assert main(["bench", "--config", str(tmp_path / "sweep.toml"), "--out", str(tmp_path / "out")]) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "out").exists()


@given(st.text(st.characters(categories=["L", "N", "P"], max_codepoint=0xFFFF), min_size=1, max_size=20))
def test_labels_are_kept_as_typed(text):
    label = f"{text}\N{NO-BREAK SPACE}\N{ZERO WIDTH JOINER}TRUE # False"
    config = f'envs = "GPMDP-v0"\nagents = {{ name = "psrl", label = {json.dumps(label)} }}'
    assert parse_config(config)[0].agents[0].label == label


@given(
    st.integers(0, 100), st.sampled_from(["1", "1.5", '""', "[]", "[[]]", "{}", "[{}]", "true", "{ a = [] }", "nan"])
)
def test_a_value_of_any_type_is_read_or_refused_by_name(position, value):
    spans = [match.span() for match in re.finditer(r"(?m)(?<== ).*$", SWEEP)]
    start, stop = spans[position % len(spans)]
    with contextlib.suppress(ValueError):  # any other error would reach the user as a traceback
        assert plan_runs(parse_config(SWEEP[:start] + value + SWEEP[stop:]))


@pytest.mark.parametrize("path", sorted(ROOT.glob("benchmarks/*.toml")), ids=lambda path: path.name)
def test_the_published_configs_report_on_seeds_from_zero(path):
    assert {run.env.first_seed for run in plan_runs(read_config(path))} == {0}
