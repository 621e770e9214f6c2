"""Logs as they come."""

import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from systems import heater_frame
from training import HEATER_NAMES, heater_agent, rows_of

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
    "spring, local": lambda f: local(f, SPRING),
    "autumn, local": lambda f: local(f, AUTUMN),
    "autumn, local and newest first": lambda f: local(f, AUTUMN)[::-1],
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
        ({"frame": heater_frame().assign(T=heater_frame()["T"][::9])}, "'T' is blank in 177.*ffill"),
        ({"step": -1}, "step must be"),
        ({"step": "soon"}, "step must be"),
        ({"step": 60, "time": None}, "step needs the rows' times"),
        ({"step": 60, "frame": heater_frame().replace({"Time": {5970: 1e12}})}, "is one of them wrong"),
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
    with pytest.raises(ValueError, match="a step of 60, and the earlier ones of 30"):
        agent.observe_frame(heater_frame(seed=1)[::2], **HEATER_NAMES, time="Time")
    with pytest.raises(ValueError, match="no transitions that are new"):
        agent.check(log=heater_frame()[:100])
