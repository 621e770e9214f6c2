"""Logs as they come."""

import io
import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from systems import heater_frame
from training import HEATER_NAMES, heater_agent, rows_of

from gp_control.data.columns import numbers_in
from gp_control.data.frames import Layout, read_frame
from psrl_agent import GPPSRL

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def expected(frame, every=1):
    warmth, count = frame["T"].to_numpy()[::every], (len(frame) - 1) // every
    return np.c_[warmth[:-1], frame["Q"].to_numpy()[: count * every].reshape(count, every).mean(1), warmth[1:]]


def dated(frame, start="2026-06-01", zone=None):
    return frame.assign(Time=pd.Timestamp(start, tz=zone) + pd.to_timedelta(frame["Time"], unit="s"))


def local(frame, start):
    aware = dated(frame, start, "Europe/Berlin")
    return aware.assign(Time=aware["Time"].dt.tz_localize(None))


def as_csv(frame):
    return pd.read_csv(io.StringIO(frame.to_csv(index=False)))


def written(frame, form):
    return frame.assign(Time=dated(frame, "2025-03-12 23:30")["Time"].dt.strftime(form))


SPRING, AUTUMN = "2026-03-29 01:20", "2026-10-25 01:50"


FORMS = {
    "as it is": lambda f: f,
    "epoch seconds": lambda f: f.assign(Time=f["Time"] + 1.8e9),
    "jitter": lambda f: f.assign(Time=f["Time"] + np.random.default_rng(0).uniform(-7, 7, len(f))),
    "newest first": lambda f: f[::-1],
    "shuffled": lambda f: f.sample(frac=1, random_state=0),
    "halves swapped": lambda f: pd.concat([f[100:], f[:100]]),
    "every row twice": lambda f: f.loc[f.index.repeat(2)],
    "exports that overlap": lambda f: pd.concat([f[:120], f[80:]]),
    "a row sent again, corrected": lambda f: pd.concat([f[:51].assign(T=f["T"].where(f.index < 50, 99)), f[50:]]),
    "dates": dated,
    "dates as text": lambda f: as_csv(dated(f)),
    "durations": lambda f: f.assign(Time=pd.to_timedelta(f["Time"], unit="s")),
    "an index": lambda f: f.set_index("Time"),
    "spring, with offsets as text": lambda f: as_csv(dated(f, SPRING, "Europe/Berlin")),
    "autumn, with a zone": lambda f: dated(f, AUTUMN, "Europe/Berlin"),
    "dates spelled out": lambda f: written(f, "%d %b %Y %H:%M:%S"),
    "dates of a historian": lambda f: written(f, "%d-%b-%y %H:%M:%S"),
    "day first": lambda f: written(f, "%d.%m.%Y %H:%M:%S"),
    "month first": lambda f: written(f, "%m/%d/%Y %I:%M:%S %p"),
    "times of day": lambda f: written(f, "%H:%M:%S"),
    "another letter case": lambda f: f.rename(columns=str.swapcase),
    "the header again": lambda f: as_csv(pd.concat([f[:9], pd.DataFrame([f.columns], columns=f.columns), f[9:]])),
    "spaces in the header": lambda f: f.rename(columns=lambda name: f" {name}"),
    "nullable": lambda f: f.convert_dtypes(),
    "objects": lambda f: f.astype(object),
    "an empty last line": lambda f: f.reindex(range(len(f) + 1)),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("every", [None, 1, 5])
def test_each_form_gives_the_rows_of_the_clean_log(form, every):
    assert rows_of(FORMS[form](heater_frame()), step=every and 30 * every) == pytest.approx(
        expected(heater_frame(), every or 1), rel=1e-14
    )


def test_without_a_time_column_the_index_or_the_order_tells():
    frame = heater_frame()
    for other in (
        frame,
        frame.set_index("Time")[::-1],
        dated(frame).set_index("Time").rename_axis(None),
        frame.set_axis([0] * 200),
    ):
        assert np.array_equal(rows_of(other, time=None), expected(frame))
    assert len(rows_of(frame.drop(index=[50, 51]), time=None)) == 196
    assert np.array_equal(rows_of(dated(frame), step="1min"), rows_of(frame, step=60))


@given(
    st.sets(st.integers(1, 198), max_size=12),
    st.sets(st.integers(0, 199), max_size=9),
    st.sets(st.integers(0, 199), max_size=9),
    st.sampled_from([None, 30]),
)
def test_gaps_and_missing_values_cost_only_the_transitions_that_they_touch(dropped, unread, unplayed, step):
    frame = heater_frame()
    frame.loc[list(unread), "T"], frame.loc[list(unplayed), "Q"] = np.nan, np.nan
    lost = dropped | unread | unplayed | {row - 1 for row in dropped | unread}
    assert np.array_equal(
        rows_of(frame.drop(index=list(dropped)), step=step),
        expected(heater_frame())[[i not in lost for i in range(199)]],
    )


def true_steps(rows, *frames):
    """Which steps of these clean logs the rows are. A false transition is a KeyError."""
    known = {tuple(row): (run, i) for run, frame in enumerate(frames) for i, row in enumerate(expected(frame))}
    return [known[tuple(row)] for row in rows]


@given(data=st.data(), runs=st.integers(1, 4), length=st.integers(12, 40), step=st.sampled_from([None, 30]))
def test_no_mix_of_gaps_copies_restarts_and_orders_makes_a_false_transition(data, runs, length, step):
    clean, parts, wanted = [heater_frame(length, seed) for seed in range(runs)], [], set()
    for run, frame in enumerate(clean):
        dropped, twice = (data.draw(st.sets(st.integers(0, length - 1), max_size=length // 4)) for _ in range(2))
        wanted |= {(run, i) for i in range(length - 1) if not {i, i + 1} & dropped}
        parts.append(frame.loc[sorted([*frame.index, *twice])].drop(index=list(dropped)))
    log = pd.concat(parts, ignore_index=True)
    orders = [log, log[::-1], *([log.iloc[data.draw(st.permutations(range(len(log))))]] if runs == 1 else [])]
    log = orders[data.draw(st.integers(0, len(orders) - 1))]
    read = read_frame(log, Layout(["T"], ["Q"]), "Time", step)
    steps = true_steps(np.hstack(read[:3]), *clean)
    assert sorted(steps) == sorted(wanted)
    assert list(read.follows[1:]) == [(run, i + 1) == after for (run, i), after in itertools.pairwise(steps)]


@pytest.mark.parametrize("step", [None, 30])
@pytest.mark.parametrize(("start", "order"), list(itertools.product([SPRING, AUTUMN], [1, -1])))
def test_a_change_of_the_clocks_is_one_break(start, order, step):
    assert len(set(true_steps(rows_of(local(heater_frame(), start)[::order], step=step), heater_frame()))) == 198


@pytest.mark.parametrize("step", [None, 30])
@pytest.mark.parametrize("jitter", [0, 2])
def test_the_hour_that_a_sort_has_interleaved_is_left_out_and_said(jitter, step):
    clean = heater_frame(600)
    log = local(clean.assign(Time=clean["Time"] + np.random.default_rng(0).uniform(0, jitter, 600)), AUTUMN)
    read = read_frame(log.sort_values("Time"), Layout(["T"], ["Q"]), "Time", step)
    assert len(true_steps(np.hstack(read[:3]), clean)) == 358 and "240 rows share their times" in read.warnings[0]


@pytest.mark.parametrize("step", [None, 30])
@pytest.mark.parametrize("share", [0.25, 0.45, 0.7])
def test_a_log_that_has_lost_most_rows_keeps_its_step(share, step):
    clean = heater_frame(600)
    log = clean.assign(Time=clean["Time"] + np.random.default_rng(0).uniform(-2, 2, 600))
    log = log.sample(frac=share, random_state=0).sort_index()
    assert len(true_steps(rows_of(log, step=step), clean)) == (np.diff(log.index) == 1).sum()


def test_times_that_are_not_named_still_order_and_break_the_rows():
    first, second = heater_frame(), heater_frame(seed=1)
    cut = dated(first).assign(Time=dated(first)["Time"].dt.floor("2min"))
    for log in (first, dated(first), written(first, "%d/%m/%y %H:%M:%S"), cut):
        assert np.array_equal(rows_of(log[::-1].reset_index(drop=True), time=None), expected(first))
    holed = first.drop(index=[50, 51])
    for logs in (
        pd.concat([holed, second], ignore_index=True),
        pd.concat([holed, second]).drop(columns="Time"),
        pd.concat({"a": holed, "b": second}).drop(columns="Time"),
        pd.concat({"a": dated(holed).set_index("Time"), "b": dated(second).set_index("Time")}).sort_index(level=1),
    ):
        assert len(true_steps(rows_of(logs, time=None), first, second)) == 196 + 199


@pytest.mark.parametrize("text", ["Bad", "I/O Timeout", "#DIV/0!", "[-11059] No Good Data", "-", "Error 502"])
def test_a_word_among_numbers_is_missing(text):
    assert np.isnan(numbers_in(pd.Series(["1.5", text, 2]))).tolist() == [False, True, False]


@pytest.mark.parametrize("text", ["3,5", "−3.5", "1 234", "20.1 °C", "<0.1", "(3)", "50%", "inf"])
def test_text_with_the_look_of_a_number_is_refused(text):
    with pytest.raises(ValueError, match="in row 1"):
        numbers_in(pd.Series(["1.5", text, "Bad"]))


@pytest.mark.parametrize("step", [None, 30, 60])
def test_a_slow_signal_keeps_its_rows_and_one_that_stops_does_not(step):
    frame, layout = heater_frame(), Layout(["T", "lab"], ["Q"], may_be_slow=True)
    frame["lab"], every = frame["T"][4::8], (step or 30) // 30
    read = read_frame(frame, layout, "Time", step)
    np.testing.assert_array_equal(read.states["lab"], frame["lab"][::every][:-1])
    assert read.follows[1:].all() and not read.warnings
    frame.loc[60:140, "lab"] = np.nan
    assert "Missing values of 'lab'" in read_frame(frame, layout, "Time", step).warnings[0]


def test_rows_off_the_beat_make_no_false_transition():
    clean = heater_frame()
    fine = clean.set_index("Time").reindex(np.arange(0.0, 5971, 10)).reset_index()
    fine = fine.assign(T=fine["T"].interpolate(), Q=fine["Q"].ffill())
    faster = fine[(fine["Time"] % 30 == 0) | fine["Time"].between(600, 780)]
    assert rows_of(faster, step=30) == pytest.approx(expected(clean))
    merged = pd.concat([clean, pd.DataFrame({"Time": clean["Time"][5::20] + 7, "lab": clean["T"][5::20]})])
    read = read_frame(merged.sort_values("Time"), Layout(["T", "lab"], ["Q"], may_be_slow=True), "Time", 30)
    assert len(read.states) == 199 and read.states["lab"].dropna().equals(clean["T"][5::20].rename("lab"))


def test_a_repeated_hour_that_is_no_multiple_of_the_step_does_not_bend_the_others():
    clean = heater_frame()
    log = local(clean.assign(Time=14 * clean["Time"]), "2026-10-25").sort_values("Time")
    assert len(true_steps(rows_of(log, step="7min"), clean)) == 180


def test_a_long_pause_is_a_break_that_takes_no_memory():
    frame = heater_frame(200)
    frame.loc[100:, "Time"] += 1e12
    assert np.allclose(rows_of(frame, step=60), np.r_[expected(frame[:100], 2), expected(frame[100:], 2)])


def test_an_hour_that_is_really_missing_is_a_gap_and_two_runs_stay_apart():
    frame, other = heater_frame(400), heater_frame(400, seed=1)
    assert len(rows_of(dated(frame).drop(index=range(120, 240)))) == 399 - 121
    assert np.array_equal(rows_of(pd.concat([frame, other])), np.r_[expected(frame), expected(other)])


def test_resampling_bridges_a_short_hole_and_takes_uneven_rows():
    frame = heater_frame(201)
    holed = frame.assign(T=frame["T"].where(frame.index != 43), Q=frame["Q"].where(frame.index != 43))
    assert len(rows_of(holed, step=600)) == 10 and len(rows_of(frame.drop(index=range(43, 53)), step=600)) == 9
    times = np.cumsum(np.random.default_rng(0).exponential(1, 3000))
    rows = rows_of(pd.DataFrame({"Time": times, "T": 2 * times, "Q": times}), step=50)
    assert rows[:, 2] - rows[:, 0] == pytest.approx(100) and rows[:, 1] == pytest.approx(rows[:, 0] / 2 + 24, abs=0.8)
    wrapping = pd.DataFrame({"Time": range(40), "T": np.tile([3.0, -3.0], 20), "Q": 1})
    assert set(rows_of(wrapping, step=2.5, stepwise=[0])[:, 0]) == {3, -3}


def test_the_agent_says_how_much_it_used_and_keeps_the_names():
    agent, file = heater_agent(), io.BytesIO()
    with pytest.warns(UserWarning, match="195 transitions of the log were used, from 197 rows.* cost 4"):
        agent.observe_frame(heater_frame().drop(index=[7, 8, 9]), **HEATER_NAMES, time="Time")
    agent.save(file)
    agent = GPPSRL.load(io.BytesIO(file.getvalue()), reward=agent.settings.reward)
    assert list(agent.check().table.index) == ["T"] and agent.check().figure().axes[0].get_title() == "T"
    with pytest.warns(UserWarning, match="^T is 300 here"):
        agent.start_episode().act([300.0])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"observations": ["Temp"], "frame": heater_frame().rename(columns={"T": "temp 1"})},
            "'Temp'.* did you mean 'temp 1'",
        ),
        (
            {"frame": heater_frame().astype({"Q": object}).replace({"Q": {heater_frame()["Q"][5]: "3,5"}})},
            "'Q' has '3,5' in row 5.*decimal",
        ),
        ({"frame": heater_frame().replace({"T": {heater_frame()["T"][9]: np.inf}})}, "'T' has inf in row 9"),
        ({"frame": heater_frame().assign(Time="01.02.2026 10:00")}, "'Time' has '01.02.2026 10:00' in row 0"),
        ({"frame": heater_frame().rename(columns={"Q": "T"})}, "2 such columns"),
        ({"frame": heater_frame().to_numpy()}, "frame must be a pandas DataFrame"),
        ({"frame": heater_frame()[:1]}, "no transition"),
        ({"frame": heater_frame()[:0]}, "no transition"),
        ({"frame": heater_frame().assign(T=np.nan)}, "no transition"),
        ({"observations": ["T", "Time"]}, "observations must name 1 columns"),
        ({"step": 10}, "step is 10, but the log has a row only every 30"),
        ({"frame": heater_frame().assign(Time=heater_frame()["Time"] // 120)}, "as if it had been rounded"),
        ({"frame": heater_frame().assign(Q=np.nan)}, "'Q' is blank in 200.*ffill"),
        ({"step": -1}, "step must be"),
        ({"step": "soon"}, "step must be"),
        ({"step": 60, "time": None}, "step needs the rows' times"),
        ({"step": 120, "frame": heater_frame().assign(Time=heater_frame()["Time"] // 120 * 120)}, "rounded"),
        ({"frame": heater_frame().assign(Time=np.random.default_rng(0).exponential(1, 200).cumsum())}, "too uneven"),
        ({"frame": written(heater_frame(), "%d/%m/%y %H:%M:%S")}, "not a date with only one reading"),
        ({"frame": heater_frame().sample(frac=1, random_state=0), "time": None}, "row numbers are in no order"),
        ({"frame": heater_frame().rename(columns={"Time": "t/min"}), "time": "t/min", "step": "1h"}, "plain numbers"),
        ({"frame": heater_frame().drop(columns="T").rename(columns={"Time": "t"}), "time": "t"}, "'T', which the"),
        ({"frame": pd.read_csv(io.StringIO("Rig 4\n" + heater_frame().to_csv()))}, "below a title"),
        ({"frame": heater_frame().assign(Q="on")}, "'Q' has 'on' in row 0"),
    ],
)
def test_a_bad_log_is_named_and_changes_nothing(change, message):
    agent = heater_agent()
    with pytest.raises((TypeError, ValueError), match=message):
        agent.observe_frame(**{"frame": heater_frame(), "time": "Time"} | HEATER_NAMES | change)
    assert "0 transitions" in repr(agent) and not agent.knowledge.interface.labels.known


def test_a_log_that_overlaps_counts_once_and_one_with_another_step_is_refused():
    agent = heater_agent().observe_frame(heater_frame()[:80], **HEATER_NAMES, time="Time")
    for rows, repeated in ((120, 79), (120, 119)):
        with pytest.warns(UserWarning, match=f"{repeated} transitions of the log are left out"):
            agent.observe_frame(heater_frame()[:rows], **HEATER_NAMES, time="Time")
    assert np.array_equal(np.c_[agent.posterior.inputs, agent.posterior.targets], expected(heater_frame()[:120]))
    assert agent.transitions.follows[1:].all()
    with pytest.raises(ValueError, match="a step of 60, and the earlier ones of 30"):
        agent.observe_frame(heater_frame(seed=1)[::2], **HEATER_NAMES, time="Time")
    with pytest.raises(ValueError, match="no transitions that are new"):
        agent.check(log=heater_frame()[:100])


def test_segments_reach_the_agent_also_before_setup():
    frame = heater_frame(30).drop(index=[10, 11])
    frame.loc[12, "T"] = frame.loc[9, "T"]  # so equal readings would hide the gap
    ready = heater_agent()
    early = GPPSRL(horizon=10, reward=ready.settings.reward)
    for agent in (ready, early):
        with pytest.warns(UserWarning, match="cost 3"):
            agent.observe_frame(frame, **HEATER_NAMES, time="Time")
    spaces = ready.knowledge.interface
    early.setup(observation_space=spaces.observation_space, action_space=spaces.action_space)
    for agent in (ready, early):
        assert np.flatnonzero(~agent.transitions.follows).tolist() == [0, 9]
