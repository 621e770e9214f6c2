"""Describing a plant, identifying it from logs as users save them, and asking the model."""

import io
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from named_tank import AT_REST, FEED_GAIN, GAIN, NOISE, PI, POLE, described, fitted, loaded, play, tank_log, valves
from scipy.signal import lfilter

from gp_control import Input, Output

LOG, SECOND = tank_log(), tank_log(40, seed=1)
STAMPS = pd.Timestamp("2024-05-01 23:50") + pd.to_timedelta(LOG["Time"], unit="s")


def free_run(model):
    return model.simulate(SECOND[:5], SECOND[5:])[0]


def through_csv(frame, **options):
    return pd.read_csv(io.StringIO(frame.to_csv()), **options)


def with_value(name, value, row=50):
    log = LOG.astype(object)
    log.loc[row, name] = value
    return through_csv(log)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"step": "15 sek"}, 'step must be a duration such as "15s"'),
        ({"step": 0}, "step must be"),
        ({"inputs": {"valve": (-1, 1)}}, r"names to Input\(...\)"),
        ({"outputs": {"level": Output()}}, "no aim"),
        ({"outputs": {"level": Output(track="valve")}}, "must track a set-point"),
        ({"parameters": ["feed"]}, "'feed' is the name of two signals"),
        ({"disturbances": {"feed": Output()}}, "disturbances must be a list of names"),
        ({"risk": 5}, "risk must be a chance"),
        ({"history": "long"}, "history"),
        ({"fallback": lambda reading: {}}, r"fallback\(step, reading\)"),
        ({"cost": lambda v: v["Valve"]}, "did you mean 'valve'"),
        ({"constraints": lambda v: v["levle"]}, "did you mean 'level'"),
        ({"physics": lambda v: {"lvl": v["level"]}}, "did you mean 'level'"),
    ],
)
def test_a_bad_description_is_refused_at_once(changes, message):
    with pytest.raises(ValueError, match=message):
        described(**changes)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"cost": lambda v: max(v["level"], 0)}, "cost failed on v.*np.maximum"),
        ({"cost": lambda v: v["level"].sum()}, "cost must give one number for each"),
        ({"cost": lambda v: np.where(v["level"] > 0, 1, np.nan)}, "cost gave nan at level = "),
        ({"constraints": lambda v: v["level"] < 2}, "at or below 0"),
        ({"constraints": lambda v: [v["level"], 1.0]}, "constraints must give one number for each"),
        ({"physics": lambda v: v["level"]}, "^physics must return a dict"),
        ({"physics": lambda v: {"level": v["level"][:1]}}, "physics of 'level' must give one number for each"),
    ],
)
def test_a_bad_function_is_refused_before_any_action(changes, message):
    with pytest.raises(ValueError, match=message):
        described(**changes).start(explore=True).step(AT_REST)
    with pytest.raises(ValueError, match=message):
        fitted(**changes)


def test_a_function_may_fail_on_values_that_the_plant_never_has():
    described(cost=lambda v: np.array([{0.0: 1.0}[each] for each in v["feed"]])).start(explore=True).step(AT_REST)


def test_a_free_run_follows_the_transfer_function():
    mean, std = loaded().model.simulate(SECOND[:5], SECOND[5:])
    drive = (GAIN * SECOND["valve"] + FEED_GAIN * SECOND["feed"])[4:-1]
    expected = lfilter([1], [1, -POLE], drive, zi=[POLE * SECOND["level"][4]])[0]
    assert list(mean) == list(std) == ["level"] and mean.index.equals(SECOND.index[5:])
    np.testing.assert_allclose(mean["level"], expected, atol=0.02)
    assert NOISE / 2 < std["level"].min() <= std["level"].max() < 10 * NOISE


def test_a_free_run_reads_its_frames_as_logs_are_read():
    model, spaced = loaded().model, SECOND.rename(columns=" {} ".format)
    pd.testing.assert_frame_equal(model.simulate(spaced[:5], spaced[5:])[0], free_run(model))
    held = model.simulate(SECOND[:5], SECOND[5:].assign(feed=SECOND["feed"][4]))[0]
    pd.testing.assert_frame_equal(model.simulate(SECOND[:5], SECOND[5:][["valve"]])[0], held)
    with pytest.raises(ValueError, match="did you mean 'feed'"):
        model.simulate(SECOND[:5], SECOND[5:].rename(columns={"feed": "fed"}))
    with pytest.raises(ValueError, match="inputs must have a row for each step of 15 s, and has rows 30 s apart"):
        model.simulate(spaced[:5], spaced[5::2])
    with pytest.raises(ValueError, match="'level' is missing or not valid in its row 0"):
        model.simulate(SECOND[:5].assign(level=[99, 0, 0, 0, 0]), SECOND[5:])


@pytest.mark.slow
def test_a_check_finds_the_noise_and_learns_nothing():
    controller = loaded()
    for check in (controller.model.check(), controller.model.check(SECOND)):
        assert check.table.loc["level", "one_step"] == pytest.approx(NOISE, rel=0.35)
        assert check.table.loc["level", "coverage"] > 0.85 and not check.causes
    assert check.figure().axes[0].get_title() == "level" and "119 transitions" in repr(controller)


@pytest.mark.parametrize(
    ("frame", "time"),
    [
        (through_csv(LOG.assign(note="ok", Time=STAMPS).rename(columns=" {}".format).iloc[:, ::-1]), "Time"),
        (through_csv(LOG.drop(columns="Time").set_index(STAMPS), index_col=0), None),
        (through_csv(LOG.assign(Time=STAMPS.dt.tz_localize("Europe/Oslo"))).sample(frac=1, random_state=0), "Time"),
        (through_csv(LOG.assign(Time=pd.to_timedelta(LOG["Time"], unit="s"))), "Time"),
        (LOG.assign(Time=(STAMPS - pd.Timedelta("9h")).dt.strftime("%H:%M:%S")), "Time"),
        (LOG.astype(str), "Time"),
        (LOG, None),
    ],
    ids=["spaces", "index", "zone and order", "durations", "times of day", "text", "rows"],
)
def test_a_log_as_users_save_it_gives_the_model_of_the_clean_one(frame, time):
    with warnings.catch_warnings(action="error"):
        model = described().identify(frame, time=time)
    np.testing.assert_allclose(free_run(model), free_run(loaded().model), atol=1e-3)


@pytest.mark.parametrize("value", [None, " ", -999, "I/O Timeout"])
def test_a_blank_or_an_invalid_code_costs_its_two_transitions(value):
    with pytest.warns(UserWarning, match="117 transitions of the log were used"):
        model = described().identify(with_value("level", value), time="Time")
    np.testing.assert_allclose(free_run(model), free_run(loaded().model), atol=5e-3)


def test_an_error_code_that_was_not_declared_is_screened_out():
    with pytest.warns(UserWarning, match="gross outliers"):
        model = described(outputs={"level": Output("target")}).identify(with_value("level", -999), time="Time")
    assert model.outliers == [49, 50]
    np.testing.assert_allclose(free_run(model), free_run(loaded().model), atol=5e-3)


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (with_value("level", "−0.5"), "'level' has '−0.5' in row 50"),
        (with_value("valve", "0,5"), "decimal"),
        (pd.read_csv(io.StringIO(LOG.to_csv(sep=";"))), "sep="),
        (LOG.rename(columns={"valve": "Valve %"}), "lacks 'valve'; the nearest name in it is 'Valve %'"),
        (LOG.rename(columns={"Time": "times"}), "did you mean 'times'"),
        (LOG.assign(Time=STAMPS.dt.strftime("%d/%m/%Y %H:%M:%S")), "pd.to_datetime"),
        (LOG.assign(level=LOG["level"] + 273), "no value of 'level' within its valid"),
        (LOG.assign(Time=STAMPS[0] + 4 * (STAMPS - STAMPS[0])), "a row only every 60"),
        (pd.read_csv(io.StringIO("Export,,,,,\n" + LOG.to_csv())), "lacks 'level'; the header .* below a title"),
        (LOG[:0], "no rows"),
        ("log.csv", "pd.read_csv"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_bad_log_names_its_cause_and_takes_the_good_one_with_it(frame, message):
    controller = loaded()
    model = controller.model
    with pytest.raises((TypeError, ValueError), match=message):
        controller.identify(SECOND, frame, time="Time")
    assert controller.model is model and "119 transitions" in repr(controller)


@pytest.mark.parametrize(
    ("frame", "time", "message"),
    [
        (LOG.assign(Time=LOG["Time"] / 3), None, "pass time='Time'"),
        (LOG.assign(Time=LOG["Time"] / 60), "Time", "taken as seconds"),
        (LOG.assign(valve=100 * LOG["valve"]), "Time", "'valve' outside its range of -1 to 1"),
        (with_value("feed", -9999), "Time", "feed has the error code -9999"),
        (LOG[:4], "Time", "only 3 transitions"),
        (LOG.assign(valve=0), "Time", "valve never moves"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_doubtful_log_brings_a_warning(frame, time, message):
    controller = described()
    with warnings.catch_warnings(action="error"), pytest.raises(UserWarning, match=message):
        controller.identify(frame, time=time)
    assert controller.model is None


def test_a_log_that_is_given_twice_counts_once():
    controller = loaded()
    with pytest.warns(UserWarning, match="has them already"):
        assert "119 transitions" in repr(controller.identify(LOG, time="Time"))


def test_a_new_log_leaves_the_earlier_model_as_it_was():
    controller = loaded()
    old, before = controller.model, free_run(controller.model)
    assert controller.identify(tank_log(seed=2), time="Time") is controller.model is not old
    pd.testing.assert_frame_equal(free_run(old), before)


def test_a_fast_log_is_resampled_to_the_step():
    fine = LOG.loc[LOG.index.repeat(3)].assign(Time=pd.date_range("2024", periods=3 * len(LOG), freq="5s"))
    np.testing.assert_allclose(free_run(described().identify(fine, time="Time")), free_run(loaded().model), atol=1e-3)


def test_physics_carries_the_model_beyond_its_log():
    def level(v):
        return 0.8 * v["level"] + 0.5 * v["valve"] ** 3

    log = LOG[:40].assign(valve=0.3 * LOG["valve"], feed=0.0)
    log["level"] = lfilter([0, 0.5], [1, -0.8], log["valve"] ** 3) + 1e-4 * np.random.default_rng(0).normal(size=40)
    model = described(physics=lambda v: {"level": level(v)}).identify(log, time="Time")
    mean, _ = model.simulate(log[:1].assign(valve=0.8), log[1:2])
    assert mean["level"].item() == pytest.approx(0.5 * 0.8**3, abs=0.02)


def test_a_rehearsal_foretells_both_controllers_and_changes_neither():
    live = PI()
    controller = loaded(fallback=live)
    rehearsal = controller.rehearse(AT_REST | {"target": 1.0}, steps=10, runs=3)
    assert not live.steps and list(rehearsal.table.index) == ["mpc", "fallback"]
    runs = controller.start(), described(fallback=PI()).start()
    played = [play(run, 10, target=1.0) for run in runs]
    assert valves(played[0]) == valves(play(loaded(fallback=PI()).start(), 10, target=1.0))
    for returns, run in zip((rehearsal.returns, rehearsal.controller_returns), runs, strict=True):
        np.testing.assert_allclose(returns, -(run.log["level"] - 1).abs().sum(), rtol=0.1)
    errors = (rehearsal.logs["level"] - rehearsal.logs["target"]).abs()
    np.testing.assert_allclose(-errors.groupby("run").sum(), rehearsal.returns)


def test_a_rehearsal_moves_early_only_for_a_change_that_is_foreseen():
    preview = {"target": [0, 0, 0, 1.5, 1.5, 1.5]}
    for foreseen in (True, False):
        logs = loaded().rehearse(AT_REST, preview=preview, runs=2, foreseen=foreseen).logs.loc[0]
        assert logs["target"].tolist() == [0, 0, 0, 0, 1.5, 1.5] and (logs["valve"][3] > 0.5) == foreseen


def test_service_and_rehearsal_say_what_they_lack():
    with pytest.raises(ValueError, match="service needs a model or a fallback"):
        described().start()
    with pytest.raises(ValueError, match="rehearse needs a model"):
        described(fallback=PI()).rehearse(AT_REST)


def test_an_input_with_equal_bounds_is_held():
    controller = described(inputs={"valve": Input(-1, 1), "pump": Input(2, 2)})
    controller.identify(LOG.assign(pump=2), time="Time")
    assert controller.start().step(AT_REST | {"target": 2}).inputs == {"valve": pytest.approx(1, abs=0.01), "pump": 2}


@pytest.mark.slow
def test_control_loads_neither_torch_nor_gymnasium():
    code = """
import sys
from named_tank import AT_REST, fitted
assert fitted().start().step(AT_REST | {"target": 1}).inputs["valve"] > 0
print(sorted({"torch", "gymnasium", "gp_mdp_envs", "psrl_agent"} & set(sys.modules)))
"""
    code = f"import sys; sys.path.append({str(Path(__file__).parents[1])!r}){code}"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
