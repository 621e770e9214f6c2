"""Limits on states, constraints, and limits on the rate of actions."""

import numpy as np
import pytest
from scipy import stats
from systems import Slider, run_fed_tank, run_tank, steady
from training import acting, blank_fed_tank_agent, fed_tank_agent, predicting, serving, slider_agent, tank_agent

from gp_control.mpc.limits import Limits

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")


def test_plans_that_pass_as_safe_cross_no_more_often_than_the_risk_allows():
    """Each plan's one step is normal, with its own distance to the limit, which twelve draws must judge."""
    rng = np.random.default_rng(0)
    distances = rng.uniform(0, 10, 20_000)
    nominal, limits = (
        -distances[None, :, None],
        Limits(function=None, columns=None, state_dim=1, reads_action=None, seen=None, risk=0.01, steps=12),
    )
    passed = limits.risks(nominal, nominal[:, None] + rng.normal(size=(1, 12, 20_000, 1))).infeasibilities == 0
    assert stats.norm.sf(distances[passed]).mean() < 0.01 and passed[distances > 9].mean() > 0.95


def test_a_constraint_on_a_state_is_the_limit_that_says_the_same():
    as_limit, as_constraint = (
        run_fed_tank(serving(fed_tank_agent(**fields)), steady(30, 0.9))[0][:, 0]
        for fields in ({"limits": {0: (None, 0.6)}}, {"constraints": lambda s, a: 1000 * (s[:, 0] - 0.6)})
    )
    assert as_constraint.max() < 0.6 and as_constraint[-10:].mean() == pytest.approx(as_limit[-10:].mean(), abs=0.02)
    assert as_limit[-10:].mean() > 0.4


@pytest.mark.parametrize("rows", [True, False], ids=["in service", "in a first trial"])
def test_a_constraint_on_the_action_holds_from_the_first_step(rows):
    fields = {"constraints": lambda s, a: np.c_[a[:, 0] + 0.2 * s[:, 0] - 0.3, -a[:, 0] - 0.5]}
    episode = fed_tank_agent(**fields).start_episode(True) if rows else blank_fed_tank_agent(**fields).start_episode()
    seen, flows = run_fed_tank(lambda step, seen: episode.act(seen), steady(25, 2))
    assert (flows + 0.2 * seen[:, 0]).max() <= 0.3 and flows.min() >= -0.5
    assert not rows or seen[-1, 0] > 0.3


def test_a_limit_holds_against_the_reward_and_the_controller_plays_first():
    calls = []
    agent = slider_agent(limits={0: (None, 0.6)}, controller=lambda step, seen: calls.append(step) or [0.2])
    data = agent.learn(Slider(), episodes=4).posterior
    assert calls == [*range(8)] * 4
    assert 0 < np.abs(data.inputs[:8, 1] - 0.2).max() <= 0.15
    assert 0.55 < data.targets[-1, 0] <= data.targets.max() <= 0.6


@pytest.mark.slow
def test_a_limit_is_approached_by_degrees_where_there_are_no_data():
    def path(**fields):
        agent = slider_agent(horizon=16, controller=lambda step, seen: [0.05], **fields)
        return agent.learn(Slider(), episodes=2).posterior.targets[:, 0]

    wary, free = path(limits={0: (None, 1.5)}), path()
    ventures = [np.diff(np.maximum.accumulate(each))[15:].max() for each in (wary, free)]
    assert ventures[0] < 0.15 < ventures[1] and wary[-1] == pytest.approx(0.8, abs=0.05)


def test_actions_change_no_faster_than_their_limit():
    data = slider_agent(rate_limit=0.3).learn(Slider(), episodes=2).posterior
    assert np.abs(np.diff(data.inputs[:, 1].reshape(2, 8))).max() <= 0.3 + 1e-9
    assert data.targets[-1, 0] == pytest.approx(0.8, abs=0.1)


@pytest.mark.parametrize("side", [-1, 1])
@pytest.mark.parametrize("has_controller", [False, True])
def test_a_plant_beyond_its_limit_is_back_as_soon_as_full_flow_allows(side, has_controller):
    chasing = (lambda step, seen: 3 * (1.6 * side - seen)) if has_controller else None
    agent = tank_agent(target=1.6 * side, limits={0: (-1, 1)}, controller=chasing)
    quickest = run_tank(lambda *_: -side, 6, 1.6 * side)[0]
    for act in (acting(agent.start_episode(True)), predicting(agent)):
        assert (abs(run_tank(act, 6, 1.6 * side)[0]) > 1).sum() == (abs(quickest) > 1).sum() == 2


@pytest.mark.slow
def test_the_first_trials_dither_and_controller_are_checked_too():
    def levels_under(controller, start, seed):
        episode = tank_agent(
            has_log=False, seed=seed, horizon=60, limits={0: (None, 1)}, controller=controller
        ).start_episode()
        return run_tank(acting(episode), 60, start)[0]

    for seed in range(2):
        near = levels_under(lambda step, seen: 0.376 + 0.3 * (0.94 - seen), 0.94, seed)
        creeping = levels_under(lambda step, seen: [0.6 * (step > 40)], 0.0, seed)  # it would settle at 1.5
        assert near.max() < 1 and 0.75 < creeping.max() < 1


def test_the_rate_limit_holds_across_the_horizon():
    agent = tank_agent(horizon=3, rate_limit=0.1)
    for act in (acting(agent.start_episode(True)), predicting(agent)):
        assert 0.09 < abs(np.diff(run_tank(act, 8, -1.0)[1])).max() < 0.1001


@pytest.mark.parametrize("has_log", [False, True])
def test_the_rate_limit_holds_from_where_the_actuator_stands(has_log):
    agent = tank_agent(has_log=has_log, rate_limit=0.05, controller=lambda step, seen: [1.0])
    assert agent.start_episode(True).act([-1.0], applied=[-0.6])[0] == pytest.approx(-0.55)


def test_a_reading_that_continues_the_log_hands_over_from_its_last_action():
    agent = tank_agent(target=2.0, rate_limit=0.05).observe([-0.5], [-0.8], [-0.65])
    assert agent.start_episode(True).act([-0.65])[0] == pytest.approx(-0.75)


@pytest.mark.slow
def test_limits_count_in_a_first_trial_with_no_controller():
    for seed in range(5):
        levels = run_tank(
            acting(tank_agent(has_log=False, seed=seed, horizon=30, limits={0: (-0.7, 0.7)}).start_episode()), 30
        )[0]
        assert 0.1 < np.abs(levels).max() < 0.7
