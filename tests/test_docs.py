"""The manual's samples run, its commands parse and its links lead somewhere."""

import importlib
import inspect
import pkgutil
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from benchmarking import quickly  # noqa: F401
from suite_tables import MARKED, TABLES, with_tables

from psrl_agent.bench.run.plan import plan_runs
from psrl_agent.bench.specs.config import parse_config, read_config
from psrl_agent.cli import make_parser

ROOT = Path(__file__).parents[1]
PAGES = {
    path: path.read_text(encoding="utf-8") for path in (*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md")))
}


def samples(language):
    """One that needs a cluster has more than its language after the fence, and is left out. A tutorial's are one."""
    found = {path: re.findall(rf"(?ms)^```{language}\n(.*?)^```", text) for path, text in PAGES.items()}
    return [
        pytest.param(code, id=f"{path.stem}-{number}")
        for path, parts in found.items()
        for number, code in enumerate(["".join(parts)] if parts and path.stem.startswith("tutorial") else parts)
    ]


@pytest.mark.slow
@pytest.mark.parametrize("code", samples("python"))
def test_python_samples_print_what_they_say(code, tmp_path, monkeypatch, capsys):
    """Each `print` ends in a comment with the number to expect, as "about 3.1", "above 5" or "below 0.2"."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    Path("sample.py").write_text(code, encoding="utf-8")
    if "suite=" in code:  # once, a script's own agent goes to real workers
        printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    else:
        runpy.run_path("sample.py", run_name="__main__")
        printed = capsys.readouterr().out
    claims = re.findall(r"(?m)^print\(.*# .*?(about|above|below) (-?[\d.]+\d|-?\d)", code)
    for (relation, number), line in zip(claims, printed.splitlines(), strict=True):
        value, bound = float(line), float(number)
        assert {"about": value == pytest.approx(bound, rel=0.1), "above": value > bound, "below": value < bound}[
            relation
        ]
    assert claims


@pytest.mark.parametrize("code", samples("toml"))
def test_configs_are_valid(code):
    assert plan_runs(parse_config(code))


@pytest.mark.slow
def test_the_suites_tables_are_those_of_the_reference_runs():
    assert {name for text in PAGES.values() for name in MARKED.findall(text)} == set(TABLES)
    for path, text in PAGES.items():
        assert with_tables(text) == text, f"{path.name} is stale: python benchmarks/suite_tables.py rewrites it"


def test_the_demo_is_valid():
    (command,) = re.findall(r"psrl (bench .*)", (ROOT / "Makefile").read_text())
    assert plan_runs(read_config(ROOT / make_parser().parse_args(command.split()).config))


def test_commands_parse_and_name_files_that_exist():
    commands = [line for text in PAGES.values() for line in re.findall(r"(?m)(?:^|`)psrl ([^`#\n]*--[^`#\n]*)", text)]
    assert len(commands) > 5
    for command in commands:
        config = getattr(make_parser().parse_args(shlex.split(command)), "config", None)
        assert config is None or (ROOT / config).exists()
    assert all((ROOT / name).exists() for text in PAGES.values() for name in re.findall(r"python (\S+\.py)", text))


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.stem)
def test_links_lead_to_files_and_headings(path):
    for target, anchor in re.findall(r'(?:\]\(|src=")(?!https?:)([^)"#]*)#?([^)"]*)', PAGES[path]):
        file = (path.parent / target).resolve() if target else path
        headings = re.findall(r"(?m)^#+ (.*)", PAGES.get(file, ""))
        assert file.exists(), target
        assert not anchor or anchor in (re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings)


def test_the_reference_has_every_public_name_and_describes_its_arguments():
    listed = re.findall(r"(?m)^- `([\w.]+)`(.*)", PAGES[ROOT / "docs" / "reference.md"])
    found = {name: pkgutil.resolve_name(name) for name, _ in listed}
    for package in map(importlib.import_module, {name.rpartition(".")[0] for name in found}):
        assert all(getattr(package, name) in found.values() for name in getattr(package, "__all__", ()))
    members = [getattr(found[name], member) for name, rest in listed for member in re.findall(r"`(\w+)`", rest)]
    for each in (*found.values(), *members):
        is_made_by_users = inspect.isfunction(each) or "Args:" in each.__doc__
        for name in set(inspect.signature(each).parameters if is_made_by_users else ()) - {
            "self",
            "misplaced",
            "unknown",
        }:
            assert name.startswith("_") or f"{name}: " in each.__doc__, (each, name)
