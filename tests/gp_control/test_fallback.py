"""The plant's present controller: when it acts, and who gets a copy of it."""

import functools
import threading

import numpy as np
import pytest
from systems import Slider, run_tank
from training import acting, predicting, slider_agent, tank_agent

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def test_service_without_data_plays_the_controller_as_it_is():
    def proportional(step, seen):
        return 0.5 * (0.8 - seen)

    agent = tank_agent(has_log=False, limits={0: (-1, 1)}, controller=proportional)
    for act in (acting(agent.start_episode(True)), predicting(agent)):
        np.testing.assert_allclose(run_tank(act, 9)[1], run_tank(proportional, 9)[1], atol=1e-6)
    np.testing.assert_allclose(agent.predict([[0.0], [0.4]], deterministic=True)[0], [[0.4], [0.2]])


class Integrator:
    def __call__(self, step, seen):
        self.terms = [*(self.terms if step else []), 0.05 * (1 - seen[0])]
        return [sum(self.terms)]


def with_a_list(step, seen, terms):
    terms[:] = [*(terms if step else []), 0.05 * (1 - seen[0])]
    return [sum(terms)]


def closure():
    terms = []
    return lambda step, seen: with_a_list(step, seen, terms)


TERMS = []


def with_a_global(step, seen):
    return with_a_list(step, seen, TERMS)


CONTROLLERS = {
    "object": Integrator,
    "method": lambda: Integrator().__call__,
    "closure": closure,
    "partial": lambda: functools.partial(with_a_list, terms=[]),
    "global": lambda: with_a_global,
}


@pytest.mark.parametrize("make", CONTROLLERS.values(), ids=CONTROLLERS)
def test_predict_and_a_trial_each_have_a_controller_of_their_own(make):
    wanted = run_tank(Integrator(), 8)[1]
    agent = tank_agent(has_log=False, controller=make())
    episode, beside = agent.start_episode(True), []

    def act(step, seen):
        beside.append(run_tank(predicting(agent), 8)[1])
        return episode.act(seen)

    np.testing.assert_allclose([run_tank(act, 8)[1], *beside], [wanted] * 9, atol=1e-6)


def test_predict_leaves_out_a_controller_that_cannot_be_copied():
    lock = threading.Lock()

    def guarded(step, seen):
        with lock:
            return [0.0]

    assert tank_agent(controller=guarded).predict([-1.0], deterministic=True)[0] > 0.9
    with pytest.raises(ValueError, match="cannot be copied"):
        tank_agent(has_log=False, controller=guarded).predict([0.0], deterministic=True)


def test_the_data_outlive_a_controller_that_fails():
    agent = slider_agent(controller=lambda step, seen: [np.nan if step == 5 else 0.1])
    with pytest.raises(ValueError, match=r"controller.*step 5"):
        agent.learn(Slider(), episodes=1)
    assert len(agent.posterior.inputs) == 5
