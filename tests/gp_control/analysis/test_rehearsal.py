"""Free runs and closed loops on the model."""

import named_tank
import numpy as np
import pytest
from systems import level_reward, linear_log, run_fed_tank, steady
from training import agent_after, fed_tank_agent, serving, timid

from gp_control.analysis.support import Support

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")


@pytest.mark.slow
def test_a_rehearsal_brackets_the_real_runs_and_changes_nothing():
    outside = np.r_[steady(8), steady(13, 0.9)]
    agent, twin = (fed_tank_agent(limits={0: (None, 0.6)}, controller=timid) for _ in range(2))
    rehearsal = agent.rehearse([0, 0, 0.5], preview=outside[1:])
    ours, theirs = (run_fed_tank(act, outside[:20]) for act in (serving(agent, outside), timid))
    assert np.array_equal(ours[1], run_fed_tank(serving(twin, outside), outside[:20])[1])
    for player, (seen, _) in (("agent", ours), ("controller", theirs)):
        low, high = rehearsal.table.loc[player, ["low", "high"]]
        assert 1.4 * (real := level_reward(seen, None).sum()) < low < real < high < 0.6 * real
    assert rehearsal.returns.shape == rehearsal.controller_returns.shape == (20,) and not rehearsal.crossed.any()
    assert rehearsal.table.loc["controller", "crossed"] > 0.9 and theirs[0][:, 0].max() > 0.6
    assert [axes.get_ylabel() for axes in rehearsal.figure().axes] == ["level", "inflow", "target", "flow"]


@pytest.mark.parametrize(
    ("observations", "actions", "message"),
    [((3, 1), (2, 1), "k − 1 \\+ n actions"), ((0, 1), (5, 1), "k at least 1"), ((1, 2), (5, 1), "observations must")],
)
def test_simulate_names_what_does_not_line_up(observations, actions, message):
    seen, played, _ = linear_log("first order", 20, 0)
    with pytest.raises(ValueError, match=message):
        agent_after(seen[:-1], played[:-1], seen[1:]).simulate(np.zeros(observations), np.zeros(actions))
    with pytest.raises(ValueError, match="needs a model"):
        agent_after(seen[:2], played[:2], seen[1:3]).simulate(seen[:1], played)


def test_a_rehearsal_leaves_the_plants_controller_as_it_was():
    class Integrator:
        def __init__(self):
            self.total = 0.2

        def __call__(self, step, seen):
            self.total += 0.1 * (seen[2] - seen[0])
            return [self.total]

    controller = Integrator()
    rehearsal = fed_tank_agent(controller=controller).rehearse([0, 0, 0.5], steps=8, runs=3)
    assert vars(controller) == {"total": 0.2}
    seen, _ = run_fed_tank(controller, steady(8))  # each run began with a copy of it as it was
    assert rehearsal.controller_returns == pytest.approx([level_reward(seen, None).sum()] * 3, abs=0.2)


@pytest.mark.parametrize(("target", "is_outside"), [(0.2, False), (4.0, True)])
def test_a_rehearsal_says_when_it_leaves_the_data(target, is_outside):
    rehearsal = named_tank.loaded().rehearse(
        named_tank.AT_REST | {"target": target, "feed": target / 4}, steps=16, runs=2
    )
    assert rehearsal.outside_data > 0.5 if is_outside else rehearsal.outside_data == 0
    assert ("outside the data" in repr(rehearsal)) == is_outside


def test_signals_that_were_never_so_combined_are_outside_too():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (60, 1))
    u = x + 0.05 * rng.normal(size=x.shape)
    support = Support.of(agent_after(x, u, 0.5 * x + u, history=0).knowledge.belief.model)
    assert support.are_outside(np.array([[0.5, 0.5], [0.5, -0.5], [1.5, 1.5]])).tolist() == [False, True, True]
