"""Files of controllers and of runs."""

import io
import json
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from named_tank import AT_REST, PI, described, fitted, loaded, play, saved, tank_log, valves

from gp_control import Controller, Input, Output
from gp_control.model import posterior
from gp_control.strategy import compile_inner_loops

FIXTURES = Path(__file__).parents[1] / "fixtures"
FIXTURE = FIXTURES / "controller-v1.zip"
FUNCTIONS = {"cost": lambda v: 0.01 * v["price"] * v["valve"] ** 2, "fallback": lambda step, reading: {"valve": 0}}


def members(file):
    with zipfile.ZipFile(file) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def with_member(name, contents):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for each, old in members(FIXTURE).items():
            archive.writestr(each, contents if each == name else old)
    return file


def with_field(path, value):
    header = part = json.loads(members(FIXTURE)["header.json"])
    *parents, last = path.split(".")
    for parent in parents:
        part = part[parent]
    part[last] = value
    return with_member("header.json", json.dumps(header))


def as_version_3(header):
    for each in header["signals"]["inputs"].values():
        each.update(integer=False, hold=1)
    return header | {"version": 3}


def test_a_version_2_file_keeps_its_earlier_model_in_service(monkeypatch):
    monkeypatch.setattr(posterior, "select", None)
    controller = Controller.load(FIXTURES / "controller-v2.zip", fallback=FUNCTIONS["fallback"])
    expected = json.loads((FIXTURES / "controller-v2.json").read_text())
    assert controller.model.gains().iloc[0, 0] == pytest.approx(expected["gain"], rel=1e-6)
    old, new = members(FIXTURES / "controller-v2.zip"), members(saved(controller))
    assert json.loads(new.pop("header.json")) == as_version_3(json.loads(old.pop("header.json"))) and old == new


def test_a_version_3_file_and_its_run_of_version_2_keep_a_relay_a_batch_and_a_tuned_limit():
    expected = json.loads((FIXTURES / "controller-v3.json").read_text())
    controller = Controller.load(FIXTURES / "controller-v3.zip", final_cost=lambda v: -v["level"])
    assert members(saved(controller)) == members(FIXTURES / "controller-v3.zip")
    run = controller.resume(FIXTURES / "episode-v2.zip")
    assert members(saved(run)) == members(FIXTURES / "episode-v2.zip")
    status = run.step(expected["reading"])
    assert status.inputs == pytest.approx(expected["inputs"], abs=0.02) and len(status.predicted) == 30 - 11
    assert 0.75 < status.predicted["level"].iloc[-1] < 0.8


def test_a_version_1_file_opens_whole_on_its_stored_fit(monkeypatch):
    compile_inner_loops()  # which fits a toy plant
    monkeypatch.setattr(posterior, "REFIT_GROWTH", 1.0)
    monkeypatch.setattr(posterior, "select", None)
    controller, log = Controller.load(FIXTURE, **FUNCTIONS), tank_log(10, seed=5).assign(price=1)
    expected = json.loads((FIXTURES / "controller-v1.json").read_text())
    np.testing.assert_allclose(controller.model.simulate(log[:4], log[4:])[0]["level"], expected["run"], atol=1e-6)
    assert controller.model.outliers == [19, 20]

    old, new = members(FIXTURE), members(saved(controller))
    header = json.loads(old.pop("header.json"))
    assert (header["format"], header["version"]) == ("gp-control-controller", 1)
    written = json.loads(new.pop("header.json"))
    assert written.pop("in_service")["fits"] == {"posterior": header["fit"]}
    assert written == as_version_3(header) and old.items() < new.items()
    status = controller.start().step(AT_REST | {"target": 1, "price": 1}, applied={"valve": 0})
    assert status.inputs["valve"] == pytest.approx(0.5, abs=0.01)  # its rate limit


@pytest.mark.slow
def test_a_loaded_controller_goes_on_as_the_saved_one(tmp_path):
    outputs = {"level": Output("target", weight=2, limits=(-1, 0.9))}
    original = described(outputs=outputs, inputs={"valve": Input(-1, 1, 0.5, 0.1)}, history="auto", seed=None)
    original.identify(tank_log(60), tank_log(8, seed=1), time="Time")
    original.start()
    original.save(tmp_path / "new folder" / "tank")
    played = []
    for controller in (original, Controller.load(tmp_path / "new folder" / "tank")):
        trial = controller.start(explore=True)
        play(trial, 16, target=1.0)
        controller.identify(trial.log)
        played.append([*trial.log["valve"], *valves(play(controller.start(), 5, target=-0.5))])
    np.testing.assert_allclose(*played, atol=1e-4)


@pytest.mark.parametrize("step", ["250ms", 0.1])
def test_a_controller_with_no_data_keeps_its_seed_and_its_step(step):
    original = described(step=step, seed=None)
    runs = [each.start(explore=True) for each in (original, Controller.load(saved(original)))]
    assert valves(play(runs[0], 5)) == valves(play(runs[1], 5))
    pd.testing.assert_frame_equal(runs[0].log, runs[1].log)


def test_load_asks_for_each_function_again():
    with pytest.raises(ValueError, match="pass the controller's cost= and fallback="):
        Controller.load(FIXTURE)
    with pytest.raises(TypeError, match="did you mean 'cost'"):
        Controller.load(FIXTURE, costs=None)
    with pytest.raises(ValueError, match="cost must give one number"):
        Controller.load(FIXTURE, cost=lambda v: 0, fallback=None)
    assert Controller.load(FIXTURE, cost=None, fallback=None).model
    with pytest.warns(UserWarning, match="other physics"):
        loaded(physics=lambda v: {"level": 0.7 * v["level"]})


@pytest.mark.parametrize(
    "outputs",
    [{"height": Output("target")}, {"level": Output("target", period=360)}, {"level": Output("feed")}],
)
def test_load_refuses_signals_that_its_data_are_not_of(outputs):
    with pytest.raises(ValueError, match="load must keep"):
        loaded(outputs=outputs)


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("format", "psrl-agent"),
        ("version", "1"),
        ("risk", 7),
        ("history", -1),
        ("entropy", "x"),
        ("outliers", [10**6]),
        ("functions", ["other"]),
        ("signals.step", 1e300),
        ("signals.parameters", []),
        ("signals.inputs.valve.low", 5),
        ("fit.rows", 10**6),
        ("fit.history", [30, 30]),
        ("fit.units", [[0.0]] * 4),
    ],
)
def test_a_field_that_is_out_of_range_is_damage(path, value):
    with pytest.raises(ValueError, match="damaged"):
        Controller.load(with_field(path, value), **FUNCTIONS)


@given(st.floats(0, 1, exclude_max=True), st.booleans())
def test_a_flipped_byte_or_a_cut_is_noticed_or_harmless(place, cut):
    contents = bytearray(FIXTURE.read_bytes())
    index = int(place * len(contents))
    contents[index] ^= 0xFF
    try:
        controller = Controller.load(io.BytesIO(contents[:index] if cut else contents), **FUNCTIONS)
    except ValueError as error:
        assert "damaged" in str(error)
    else:
        assert members(saved(controller)) == members(saved(Controller.load(FIXTURE, **FUNCTIONS)))


def test_newer_files_and_pickles_are_refused():
    with pytest.raises(ValueError, match="version 4, newer than 3; upgrade"):
        Controller.load(with_field("version", 4), **FUNCTIONS)
    np.save(pickled := io.BytesIO(), np.array([{}], dtype=object))
    with pytest.raises(ValueError, match="not numbers"):
        Controller.load(with_member("states.npy", pickled.getvalue()), **FUNCTIONS)


@pytest.mark.slow
def test_a_run_goes_on_in_a_new_process(tmp_path):
    controller = fitted(outputs={"level": Output("target", limits=(None, 1.1))})
    run = controller.start()
    play(run, 6, target=1.0)
    controller.save(tmp_path / "controller.zip")
    run.save(tmp_path / "run.zip")
    code = f"""
import sys; sys.path.append({str(Path(__file__).parents[1])!r})
from named_tank import Controller, play, valves
run = Controller.load({str(tmp_path / "controller.zip")!r}).resume({str(tmp_path / "run.zip")!r})
print(run.log.size, *valves(play(run, 4, level=1.0, target=0.9)), run.log.index[0].total_seconds())
"""
    printed = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    expected = [0, *valves(play(run, 4, level=1.0, target=0.9)), 6 * 15]
    np.testing.assert_allclose(np.array(printed, float), expected, atol=1e-4)


def test_a_run_is_resumed_under_a_new_limit_and_its_fallback_counts_on():
    run, present = loaded().start(), PI()
    play(run, 5, target=1.0)
    resumed = loaded(outputs={"level": Output("target", limits=(None, 0.8))}, fallback=present).resume(saved(run))
    play(resumed, 6, level=1.0, target=1.0)
    assert 0.7 < resumed.log["level"].iloc[-1] < 0.8 and present.steps == list(range(5, 11))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"outputs": {"height": Output("target")}}, "readings"),
        ({"outputs": {"level": Output("target", period=360)}}, "periods"),
        ({"inputs": {"valve": Input(0, 100)}}, "inputs"),
        ({"step": "1min"}, "step 15.0, not 60.0"),
    ],
)
def test_the_run_of_another_loop_is_refused(changes, message):
    run = described(fallback=PI()).start()
    play(run, 2)
    with pytest.raises(ValueError, match=f"is of a controller with the {message}"):
        described(fallback=PI(), **changes).resume(saved(run))


def test_only_a_run_in_service_is_saved_and_the_two_files_are_told_apart():
    controller = described(fallback=PI())
    trial, service = controller.start(explore=True), controller.start()
    play(trial, 2)
    for run in (trial, service):
        with pytest.raises(ValueError, match="in service, after its first step"):
            saved(run)
    play(service, 2)
    with pytest.raises(ValueError, match="not a saved controller"):
        Controller.load(saved(service))
    with pytest.raises(ValueError, match="its format is 'gp-control-controller'"):
        controller.resume(saved(controller))
