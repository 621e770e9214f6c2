import contextlib
import json
import re
from pathlib import Path

import pytest
from benchmarking import quickly  # noqa: F401
from hypothesis import given
from hypothesis import strategies as st

from psrl_agent.bench import benchmark
from psrl_agent.bench.run.plan import plan_runs
from psrl_agent.bench.specs.config import parse_config, read_config
from psrl_agent.bench.specs.spec import Run
from psrl_agent.bench.store.index import entries_of
from psrl_agent.cli import main

ROOT = Path(__file__).parents[3]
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


def agents_of(table):
    return [
        run.agent
        for run in plan_runs(parse_config(f'envs = ["GPMDP-1D-v0"]\nseeds = 1\n[[agents]]\nname = "psrl"\n{table}'))
    ]


@pytest.mark.parametrize("key", ['"prior.lengthscale"', "prior.lengthscale", '"Prior.LengthScale"'])
def test_a_dotted_key_changes_one_value_of_a_table(key):
    agents = agents_of(f"settings = {{ prior = {{ signal_std = 2 }} }}\nsweep = {{ {key} = [0.5, 2] }}")
    assert [agent.settings for agent in agents] == [{"prior": {"signal_std": 2, "lengthscale": x}} for x in (0.5, 2)]
    assert agents[0].label == "psrl prior.lengthscale=0.5"


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ('settings = { prior = { lengthscale = 1 } }\nsweep = { "prior.lengthscale" = [2] }', "in both"),
        ('settings = { prior = "fit" }\nsweep = { "prior.lengthscale" = [2] }', "in both"),
        ('sweep = { "prior.lenghtscale" = [2] }', "did you mean 'lengthscale'"),
        ('sweep = { "planner.lookahead" = [2] }', "name 'grid' or 'mpc'"),
        ('sweep = { "planner.state_points" = [0] }', "state_points"),
        ('sweep = { "features.x" = [2] }', "features"),
        ("sweep = { prior = {} }", "list of values"),
    ],
)
def test_a_sweep_that_cannot_work_is_refused(table, message):
    with pytest.raises(ValueError, match=message):
        agents_of(table)


@given(
    st.lists(
        st.lists(st.sampled_from("abC"), min_size=1, max_size=3).map(".".join), min_size=1, max_size=3, unique=True
    )
)
def test_any_dotted_keys_come_back_with_their_values_or_clash(keys):
    sweep = ", ".join(f'"{key}" = [{i}]' for i, key in enumerate(keys))
    text = f'envs = ["a"]\nagents = [{{ name = "m:f", sweep = {{ {sweep} }} }}]'
    if any(other.startswith(f"{key}.") for key in keys for other in keys):
        with pytest.raises(ValueError, match="in both"):
            parse_config(text)
    else:
        ((comparison),) = parse_config(text)
        run = Run(comparison.env, comparison.agents[0], 0)
        assert entries_of(run)[1]["swept"] == {key: i for i, key in enumerate(keys)}


@pytest.mark.slow
def test_swept_values_are_columns_after_the_released_ones(tmp_path):
    (tmp_path / "study.toml").write_text(
        """seeds = 1
        episodes = 2
        envs = [{ id = "GPMDP-1D-v0", sweep = { Horizon = [3, 4] } }]
        [[agents]]
        name = "random"
        [[agents]]
        name = "psrl"
        settings = { planner = "mpc" }
        sweep = { planner.population = [20, 30] }"""
    )
    frame = benchmark(config=tmp_path / "study.toml", out=tmp_path / "out")
    header, *lines = (tmp_path / "out" / "results.csv").read_text().splitlines()
    assert header == "env,mdp_seed,agent,episode,steps,return,regret,seconds,horizon,planner.population,success,measure"
    assert [line.split(",")[-4:-2] for line in lines[::2]] == [[h, n] for h in "34" for n in ("", "20", "30")]
    assert (frame["horizon"] == frame["steps"]).all() and frame.groupby("agent")["return"].sum().nunique() == 3
