"""Previews, disturbances, constraints, settled moves, rehearsals, and an episode's status and file."""

import functools
import io
import zipfile
from pathlib import Path

import gymnasium as gym
import known_to_engineers
import numpy as np
import pandas as pd
import pytest

from psrl_agent import GPPSRL, Plant

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
NOISE = 0.01


def reward(states, actions):
    return -abs(states[:, 0] - states[:, 2])


def run(act, outside, level=0.0, gain=lambda step: 0.25, sensor=lambda step: 0.0, seed=1):
    """A tank that reads its level, an inflow and a set-point. `outside` has a set-point and an inflow for each step."""
    rng, seen, flows = np.random.default_rng(seed), [], []
    for step, (target, inflow) in enumerate(outside):
        seen.append([level + NOISE * rng.normal(), inflow, target])
        flows.append(np.ravel(act(step, np.add(seen[-1], [sensor(step), 0, 0])))[0])
        level = 0.9 * level + gain(step) * flows[-1] + 0.2 * inflow
    return np.array(seen), np.array(flows)


def steady(steps, target=0.5):
    return np.tile([target, 0.0], (steps, 1))


def timid(step, seen):
    return [0.4 * seen[2]]


def new_agent(**fields):
    agent = GPPSRL(seed=0, horizon=20, reward=reward, plant=Plant(**{"setpoints": [2], "disturbances": [1]} | fields))
    return agent.setup(
        observation_space=gym.spaces.Box(-np.inf, np.inf, (3,)), action_space=gym.spaces.Box(-1, 1, (1,))
    )


@functools.cache
def log():
    rng = np.random.default_rng(0)
    seen, flows = run(lambda *_: rng.uniform(-1, 1), rng.uniform(-1, 1, (12, 2)).repeat(10, 0), seed=2)
    return pd.DataFrame(np.c_[seen, flows], columns=["level", "inflow", "target", "flow"])


def trained(**fields):
    return new_agent(**fields).observe_frame(log(), ["level", "inflow", "target"], ["flow"])


def serving(agent, ahead=None, statuses=None):
    episode = agent.start_episode(deterministic=True)

    def act(step, seen):
        action = episode.act(seen, preview=None if ahead is None else ahead[min(step + 1, len(ahead) - 1) :])
        if statuses is not None:
            statuses.append(episode.status)
        return action

    return act


def test_a_preview_of_a_set_point_is_met_on_time():
    outside, agent = np.r_[steady(10, 0), steady(10, 0.2), np.c_[0.2 + 0.05 * np.arange(20), np.zeros(20)]], trained()
    late, on_time = (run(serving(agent, ahead), outside)[0] @ [1, 0, -1] for ahead in (None, outside))
    assert late[10] == pytest.approx(-0.2, abs=0.04) and late[25:].mean() == pytest.approx(-0.05, abs=0.015)
    assert np.abs(on_time).max() < 4 * NOISE


def test_a_disturbance_is_fed_forward_and_a_preview_prepares_for_one_that_is_too_strong():
    agent, weak = trained(), np.r_[steady(10, 0), steady(10, 0) + np.array([0, 0.8])]
    assert np.abs(run(serving(agent), weak)[0][:, 0]).max() < 4 * NOISE
    surge = np.r_[steady(10, 0), steady(1, 0) + np.array([0, 3]), steady(9, 0)]
    unready, ready = (np.square(run(serving(agent, ahead), surge)[0][:, 0]).sum() for ahead in (None, surge))
    assert ready < 0.95 * unready
    mean = agent.simulate([[0, 0, 0]], np.zeros((3, 1)), preview=[[7, 1]])[0]
    assert mean == pytest.approx(np.array([[0, 1, 7], [0.2, 1, 7], [0.38, 1, 7]]), abs=0.02)


def test_check_tells_a_disturbance_from_a_set_point():
    first, second = trained(setpoints=[], disturbances=[]).check().causes
    assert first.startswith("inflow") and "disturbances=[1]" in first and "setpoints=[2]" in second
    assert trained().check().table["many_steps"].to_dict() == {"level": pytest.approx(NOISE, rel=0.5)}


def test_a_constraint_on_a_state_is_the_limit_that_says_the_same():
    as_limit, as_constraint = (
        run(serving(trained(**fields)), steady(30, 0.9))[0][:, 0]
        for fields in ({"limits": {0: (None, 0.6)}}, {"constraints": lambda s, a: 1000 * (s[:, 0] - 0.6)})
    )
    assert as_constraint.max() < 0.6 and as_constraint[-10:].mean() == pytest.approx(as_limit[-10:].mean(), abs=0.02)
    assert as_limit[-10:].mean() > 0.4


@pytest.mark.parametrize("rows", [True, False], ids=["in service", "in a first trial"])
def test_a_constraint_on_the_action_holds_from_the_first_step(rows):
    fields = {"constraints": lambda s, a: np.c_[a[:, 0] + 0.2 * s[:, 0] - 0.3, -a[:, 0] - 0.5]}
    episode = trained(**fields).start_episode(True) if rows else new_agent(**fields).start_episode()
    seen, flows = run(lambda step, seen: episode.act(seen), steady(25, 2))
    assert (flows + 0.2 * seen[:, 0]).max() <= 0.3 and flows.min() >= -0.5
    assert not rows or seen[-1, 0] > 0.3


def test_a_settled_plant_answers_a_new_set_point_at_once():
    assert run(serving(trained()), np.r_[steady(20), steady(2, 1.5)])[1][20] == 1


def test_a_settled_plant_is_left_alone_and_an_explicit_cost_stays_as_it_is():
    (calm, quiet), (lively, busy) = (run(serving(trained(move_cost=cost)), steady(80)) for cost in (None, 0))
    assert np.abs(np.diff(quiet[30:])).mean() < 0.3 * np.abs(np.diff(busy[30:])).mean()
    assert reward(calm, None).mean() > 1.05 * reward(lively, None).mean()


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda: Plant(setpoints=[1], disturbances=[1]), "both setpoints and disturbances"),
        (lambda: Plant(disturbances=[1], limits={1: (0, 1)}), "among disturbances"),
        (lambda: new_agent(disturbances=[3]), "disturbances has coordinate 3"),
        (lambda: Plant(constraints=lambda s: s), r"constraints\(states, actions\)"),
        (lambda: trained(constraints=lambda s, a: np.where(s[:, 0] > 0, np.nan, 0)), "constraints returned NaN"),
        (lambda: trained(constraints=lambda s, a: s[:, 0] < 1), "constraints must return numbers"),
        (lambda: new_agent(constraints=lambda s, a: s[0]).start_episode().act([0, 0, 0]), "constraints must return"),
        *(
            (lambda rows=rows: new_agent().start_episode().act([0, 0, 0], preview=rows), "^preview must")
            for rows in ([1, 2], np.zeros((4, 3)), np.zeros((0, 2)), [[0, np.nan]], "soon", np.zeros((2, 2, 2)))
        ),
        (lambda: new_agent(setpoints=[], disturbances=[]).start_episode().act([0, 0, 0], preview=[[1]]), "has neither"),
        (lambda: trained().start_episode().act([0, 0, 0], preview=log()[["target"]]), "lacks .'inflow'"),
        (lambda: trained().start_episode().act([0, 0, 0], preview=pd.DataFrame({"a": [0], "b": 0})), "lacks"),
        (lambda: new_agent().rehearse([0, 0, 0]), "rehearse needs a model"),
        (lambda: trained().rehearse([0, 0, 0], steps=10**5, runs=10**4), "runs × steps × inputs"),
        (lambda: trained().start_episode(True).save(io.BytesIO()), "after its first action"),
    ],
)
def test_bad_input_is_named_before_any_action(act, message):
    with pytest.raises(ValueError, match=message):
        act()


def test_a_labelled_preview_is_read_by_its_names():
    frame = pd.DataFrame({"inflow": [0.5], "Time": 3, "target": 0.1})
    row = log().iloc[0]
    first = trained().start_episode(True).act(row[::-1], preview=frame)
    assert first == trained().start_episode(True).act(row.to_numpy()[:3], preview=[[0.1, 0.5]])


def test_the_status_tells_who_acted_and_what_is_predicted():
    statuses, agent = [], trained(limits={0: (None, 1.0)}, controller=timid)
    seen, _ = run(
        serving(agent, statuses=statuses), steady(12), level=1.7, sensor=lambda step: np.nan if step == 9 else 0
    )
    assert [each.source for each in statuses[:4]] == ["recovery", "plan", "plan", "plan"]
    assert statuses[0].risk > 0.5 and all(0 <= each.risk <= 0.01 and each.seconds > 0 for each in statuses[1:])
    assert [each.reading_used for each in statuses[8:11]] == [True, False, True]
    assert statuses[1].predicted[:8] == pytest.approx(seen[2:10], abs=0.06)
    episode = new_agent(limits={0: (None, 1.0)}, controller=timid).start_episode()
    assert episode.status is None and episode.act([0, 0, 0.5]) is not None
    assert (
        episode.status.source == "controller"
        and np.isnan(episode.status.risk)
        and episode.status.predicted.shape == (0, 3)
    )


def test_a_grids_status_predicts_too():
    env = gym.make("GPMDP-1D-v0", noise_std=0.02)
    episode = GPPSRL(seed=0).learn(env, episodes=8).start_episode(deterministic=True)
    reached = env.step(episode.act(env.reset(seed=0)[0]))[0]
    assert episode.status.predicted.shape == (20, 1) and episode.status.predicted[0] == pytest.approx(reached, abs=0.1)


def test_an_outage_hands_over_until_the_sensor_is_back():
    statuses = []
    run(
        serving(trained(controller=timid), statuses=statuses), steady(30), sensor=lambda k: np.nan if 5 <= k < 20 else 0
    )
    assert [step for step, each in enumerate(statuses) if each.source == "controller"] == list(range(14, 20))
    assert "15 readings in a row" in statuses[19].alarm and statuses[20].alarm is None


@pytest.mark.parametrize("frozen", [0.4, -3.0])
def test_a_stuck_sensor_is_noticed_before_the_plant_is_driven_over_its_limit(frozen):
    statuses = []
    act = serving(trained(limits={0: (None, 1.2)}), statuses=statuses)
    seen, _ = run(lambda step, seen: act(step, [frozen, *seen[1:]] if step > 14 else seen), steady(40))
    assert "stuck" in statuses[-1].alarm and not statuses[-1].reading_used and seen[:, 0].max() < 1.2


def test_a_coarse_sensor_that_rests_under_a_load_is_not_stuck():
    statuses, agent, rounded = [], new_agent(), log().assign(level=(log()["level"] / 0.1).round() * 0.1)
    act = serving(agent.observe_frame(rounded, ["level", "inflow", "target"], ["flow"]), statuses=statuses)
    seen, _ = run(lambda step, seen: act(step, [0.1 * round(seen[0] / 0.1), 0, 0.5]), steady(150) + np.array([0, 0.4]))
    assert all(each.reading_used for each in statuses) and seen[-50:, 0].mean() == pytest.approx(0.5, abs=0.05)


def test_an_unsafe_controller_is_not_handed_the_plant():
    statuses, agent = [], trained(limits={0: (None, 0.8)}, controller=lambda *_: [1.0])
    seen, _ = run(serving(agent, statuses=statuses), steady(30), sensor=lambda step: np.nan if step > 4 else 0)
    assert statuses[-1].alarm and seen[:, 0].max() < 0.8


@pytest.mark.parametrize(("gain", "is_wrong"), [(-0.25, True), (0.2, False), (0.3, False)])
def test_a_model_that_no_longer_agrees_hands_over_for_good(gain, is_wrong):
    statuses, outside = [], np.r_[steady(40), steady(40, -0.5)]
    run(serving(trained(controller=timid), statuses=statuses), outside, gain=lambda step: gain if step > 9 else 0.25)
    assert {(each.source, bool(each.alarm)) for each in statuses[-25:]} == {
        ("controller" if is_wrong else "plan", is_wrong)
    }


def restarted(agent, episode):
    files = io.BytesIO(), io.BytesIO()
    agent.save(files[0])
    episode.save(files[1])
    functions = {name: getattr(agent.settings.plant, name) for name in ("constraints", "controller")}
    agent = GPPSRL.load(io.BytesIO(files[0].getvalue()), reward=reward, **functions)
    return agent.resume_episode(io.BytesIO(files[1].getvalue()))


def test_service_goes_on_after_a_restart_as_if_there_had_been_none():
    class Counting:
        def __call__(self, step, seen):
            steps.append(step)
            return [0.0]

    def flows_with(restarts):
        agent = trained(constraints=lambda s, a: s[:, 0] - 3, controller=Counting(), rate_limit=0.3)
        episodes = [agent.start_episode(deterministic=True)]

        def act(step, seen):
            episodes.extend([restarted(agent, episodes[-1])] if step in restarts else [])
            return episodes[-1].act(seen)

        return run(act, steady(30, 1.5), gain=lambda step: 0.2)[1]

    steps = []
    assert flows_with({4, 20}) == pytest.approx(flows_with(()), abs=1e-9)
    assert steps[:6] == [0, 1, 2, 3, 0, 1]


def test_the_first_version_of_a_saved_episode_opens_and_others_are_refused(tmp_path):
    path, agent = Path(__file__).parent / "fixtures" / "episode-v1.zip", trained()
    episode = agent.resume_episode(path)
    assert episode.step == 40 and episode.act([0.5, 0, 0.5]) == pytest.approx(0.25, abs=0.02)  # for a gain of 0.2
    agent.save(tmp_path / "agent.zip")
    with zipfile.ZipFile(path) as whole, zipfile.ZipFile(tmp_path / "cut.zip", "w") as cut:
        for name in set(whole.namelist()) - {"action.npy"}:
            cut.writestr(name, whole.read(name))
    for name in ("agent.zip", "cut.zip"):
        with pytest.raises(ValueError, match="is not a saved episode"):
            agent.resume_episode(tmp_path / name)
    with pytest.raises(ValueError, match="another plant"):
        GPPSRL().setup(gym.make("GPMDP-1D-v0")).resume_episode(path)


@pytest.mark.slow
def test_a_rehearsal_brackets_the_real_runs_and_changes_nothing():
    outside = np.r_[steady(8), steady(13, 0.9)]
    agent, twin = (trained(limits={0: (None, 0.6)}, controller=timid) for _ in range(2))
    rehearsal = agent.rehearse([0, 0, 0.5], preview=outside[1:])
    ours, theirs = (run(act, outside[:20]) for act in (serving(agent, outside), timid))
    assert np.array_equal(ours[1], run(serving(twin, outside), outside[:20])[1])
    for player, (seen, _) in (("agent", ours), ("controller", theirs)):
        low, high = rehearsal.table.loc[player, ["low", "high"]]
        assert 1.4 * (real := reward(seen, None).sum()) < low < real < high < 0.6 * real
    assert rehearsal.returns.shape == rehearsal.controller_returns.shape == (20,) and not rehearsal.crossed.any()
    assert rehearsal.table.loc["controller", "crossed"] > 0.9 and theirs[0][:, 0].max() > 0.6
    assert [axes.get_ylabel() for axes in rehearsal.figure().axes] == ["level", "inflow", "target", "flow"]


@pytest.mark.slow
def test_with_a_preview_tclab_is_followed_as_well_as_by_linear_mpc():
    errors = known_to_engineers.preview(0)
    assert errors["with"] < min(1.1 * errors["linear MPC with"], 0.5 * errors["without"])
