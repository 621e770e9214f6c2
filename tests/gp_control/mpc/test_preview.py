"""Previews of set-points and measured disturbances."""

import known_to_engineers
import numpy as np
import pandas as pd
import pytest
from systems import LEVEL_NOISE, fed_tank_log, run_fed_tank, steady
from training import fed_tank_agent, serving

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")


@pytest.mark.slow
def test_a_preview_of_a_set_point_is_met_on_time():
    outside, agent = (
        np.r_[steady(10, 0), steady(10, 0.2), np.c_[0.2 + 0.05 * np.arange(20), np.zeros(20)]],
        fed_tank_agent(),
    )
    late, on_time = (run_fed_tank(serving(agent, ahead), outside)[0] @ [1, 0, -1] for ahead in (None, outside))
    assert late[10] == pytest.approx(-0.2, abs=0.04) and late[25:].mean() == pytest.approx(-0.05, abs=0.015)
    assert np.abs(on_time).max() < 4 * LEVEL_NOISE


def test_a_disturbance_is_fed_forward_and_a_preview_prepares_for_one_that_is_too_strong():
    agent, weak = fed_tank_agent(), np.r_[steady(10, 0), steady(10, 0) + np.array([0, 0.8])]
    assert np.abs(run_fed_tank(serving(agent), weak)[0][:, 0]).max() < 4 * LEVEL_NOISE
    surge = np.r_[steady(10, 0), steady(1, 0) + np.array([0, 3]), steady(9, 0)]
    unready, ready = (np.square(run_fed_tank(serving(agent, ahead), surge)[0][:, 0]).sum() for ahead in (None, surge))
    assert ready < 0.95 * unready
    mean = agent.simulate([[0, 0, 0]], np.zeros((3, 1)), preview=[[7, 1]])[0]
    assert mean == pytest.approx(np.array([[0, 1, 7], [0.2, 1, 7], [0.38, 1, 7]]), abs=0.02)


def test_a_labelled_preview_is_read_by_its_names():
    frame = pd.DataFrame({"inflow": [0.5], "Time": 3, "target": 0.1})
    row = fed_tank_log().iloc[0]
    first = fed_tank_agent().start_episode(True).act(row[::-1], preview=frame)
    assert first == fed_tank_agent().start_episode(True).act(row.to_numpy()[:3], preview=[[0.1, 0.5]])


@pytest.mark.slow
def test_with_a_preview_tclab_is_followed_as_well_as_by_linear_mpc():
    errors = known_to_engineers.preview(0)
    assert errors["with"] < min(1.1 * errors["linear MPC with"], 0.5 * errors["without"])
