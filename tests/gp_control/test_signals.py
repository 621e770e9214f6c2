"""Names and readings: what is taken, and what a mistake is told."""

import collections
import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gp_control import Input, Output
from gp_control.signals import SampleTime, Signals

SIGNALS = Signals(
    {"level": Output(track="target", valid=(0, 100)), "heading": Output(period=360)},
    {"valve": Input(0, 1), "rudder": Input(-1, 1)},
    ["inflow"],
    ["price"],
    SampleTime.of("15s"),
)
READING = {"level": 50.0, "heading": 90.0, "target": 40.0, "price": 3.0, "inflow": 7.0}
PRESENT = np.array(list(READING.values()))
NUMBERS = st.floats(-1e6, 1e6)
SPACES = st.sampled_from(["", " ", "\t", "\xa0"])


@given(st.permutations(list(READING)), SPACES, SPACES, st.dictionaries(st.text(max_size=4) | st.integers(), st.text()))
def test_order_spaces_and_other_names_change_nothing(order, before, after, extras):
    reading = extras | {f"{before}{name}{after}": READING[name] for name in order}
    for form in (reading, pd.Series(reading), pd.DataFrame([reading])):
        assert SIGNALS.values(form).tolist() == list(READING.values())


def test_named_tuples_records_and_numbers_as_text_are_read():
    named = collections.namedtuple("Row", READING)(**READING)
    record = pd.DataFrame([READING]).to_records()[0]
    for form in (named, record, {name: str(value) for name, value in READING.items()}):
        assert SIGNALS.values(form).tolist() == list(READING.values())


@given(st.floats() | st.sampled_from([0.0, 100.0, -1e-9, 100.001]))
def test_a_value_counts_just_if_it_is_valid_in_a_reading_and_in_a_log(level):
    expected = level if 0 <= level <= 100 else math.nan
    np.testing.assert_equal(SIGNALS.values(READING | {"level": level})[0], expected)
    if not math.isinf(level):
        np.testing.assert_equal(SIGNALS.table(pd.DataFrame({"level": [1, level]}), "a log", ["level"])[1, 0], expected)


@pytest.mark.parametrize("blank", [None, pd.NA, np.nan, np.ma.masked, "", " ", np.inf])
def test_every_kind_of_blank_is_missing(blank):
    assert np.isnan(SIGNALS.values(READING | {"inflow": blank})).tolist() == [False] * 4 + [True]


@pytest.mark.parametrize("value", ["Bad", "1,5", [1, 2], 1j, 10**400, {}], ids=lambda value: str(value)[:8])
def test_a_value_that_is_no_number_is_refused_by_name(value):
    with pytest.raises(ValueError, match="one number for 'price'"):
        SIGNALS.values(READING | {"price": value})


@st.composite
def typos(draw, names):
    name = draw(st.sampled_from(names))
    i = draw(st.integers(0, len(name) - 1))
    slips = [name.upper(), name[:i] + name[i + 1 :], f"{name[:i]}_{name[i:]}", f"{name[:i]}X{name[i + 1 :]}"]
    return name, draw(st.sampled_from(slips))


@given(typos(list(READING)))
def test_a_typo_gets_the_right_name_in_a_reading_a_log_and_a_function(pair):
    name, typo = pair
    reading = {typo if each == name else each: value for each, value in READING.items()} | {"Time": 0}
    with pytest.raises(ValueError, match=f"lacks '{name}'; the nearest name in it is '{typo}'"):
        SIGNALS.values(reading)
    if typo == name.upper():  # a header's letter case does not count
        assert SIGNALS.table(pd.DataFrame([reading]), "a log", [name]).shape == (1, 1)
    else:
        with pytest.raises(ValueError, match=f"lacks '{name}'; the nearest name in it is '{typo}'"):
            SIGNALS.table(pd.DataFrame([reading]), "a log", SIGNALS.observed)
    with pytest.raises(KeyError, match=f"did you mean '{name}'"):
        SIGNALS.reading_of(PRESENT)[typo]


@given(typos(["target", "price", "inflow"]), st.sampled_from([dict, pd.DataFrame]))
def test_a_typo_in_a_preview_is_not_taken_for_a_signal_that_holds(pair, form):
    with pytest.raises(ValueError, match=f"did you mean '{pair[0]}'"):
        SIGNALS.preview(form({pair[1]: [1.0]}), PRESENT)


def test_another_signal_is_never_offered_for_one_that_is_lacking():
    signals = Signals({"T1": Output("SP"), "T2": Output()}, {"Q": Input(0, 1)}, [], [], SampleTime.of(1))
    with pytest.raises(ValueError, match=r"lacks 'T1'; it has \['T2', 'SP', 'Time'\]"):
        signals.values({"T2": 1, "SP": 1, "Time": 0})


def test_a_name_that_occurs_twice_is_refused_only_if_it_is_read():
    assert SIGNALS.values(pd.concat([pd.Series(READING), pd.Series([1, 2], ["note", "note"])]))[0] == 50
    with pytest.raises(ValueError, match="'level' twice"):
        SIGNALS.values(READING | {" level": 1})


@given(st.dictionaries(st.sampled_from(["target", "price", "inflow"]), st.lists(NUMBERS, max_size=4)))
def test_in_a_preview_the_last_value_holds(preview):
    expected = pd.DataFrame({name: pd.Series(preview.get(name) or [READING[name]]) for name in SIGNALS.exogenous})
    np.testing.assert_array_equal(SIGNALS.preview(preview, PRESENT), expected.ffill())


def test_a_preview_whose_times_show_another_step_is_refused():
    def forecast(step):
        return pd.DataFrame({"price": [1, 2, 3], "note": "x"}, pd.date_range("2024-05-01", periods=3, freq=step))

    assert SIGNALS.preview(forecast("15s"), PRESENT)[:, 1].tolist() == [1, 2, 3]
    with pytest.raises(ValueError, match="each step of 15 s, and has rows 60 s apart"):
        SIGNALS.preview(forecast("1min"), PRESENT)
    with pytest.raises(ValueError, match="'price' at each step, got nan in row 1"):
        SIGNALS.preview({"price": [1, None]}, PRESENT)


def test_inputs_may_be_left_out_only_where_there_are_others_to_take():
    assert SIGNALS.action({"rudder": 0.5}, "applied", np.array([0.1, 0.2])).tolist() == [0.1, 0.5]
    with pytest.raises(ValueError, match="applied lacks 'valve'"):
        SIGNALS.action({"rudder": 0.5}, "applied")
    with pytest.raises(ValueError, match="did you mean 'valve'"):
        SIGNALS.action({"rudder": 0.5, "V": 1}, "applied", np.zeros(2))


def test_a_set_of_names_has_one_order_in_every_process():
    signals = Signals({"y": Output()}, {"u": Input(0, 1)}, set("hgfedcba"), [], SampleTime.of(1))
    assert signals.disturbances == tuple("abcdefgh")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Output(track=50), "track must be a signal's name"),
        (lambda: Output(weight=-1), "weight"),
        (lambda: Output(limits=60), r"limits must be \(lowest, highest\)"),
        (lambda: Output(valid=(5, 1)), "valid must have its lowest value below"),
        (lambda: Output(limits=(np.nan, 1)), "limits"),
        (lambda: Output(period=0), "period"),
        (lambda: Input(1, 0), "low must not be above"),
        (lambda: Input(0, np.inf), "high must be a finite number"),
        (lambda: Input(0, 1, rate=0), "rate"),
        (lambda: Input(0, 1, move_cost="1"), "move_cost"),
    ],
)
def test_a_bad_signal_names_its_argument(make, message):
    with pytest.raises(ValueError, match=message):
        make()
