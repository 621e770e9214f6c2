"""Excitation starts small where there are limits, and grows as its effect is seen."""

import numpy as np
import pytest

from gp_control import Controller, Input, Output


def trials(seed, steps, *, delay, noise, held=0.0, count=1):
    """The last one's log. A P controller holds any level but 0, between limits of ±1."""
    rest, rng = held * 0.05 / 0.3, np.random.default_rng(seed)
    controller = Controller(
        step=1,
        outputs={"level": Output("target", limits=(-1, 1))},
        inputs={"valve": Input(-1, 1)},
        fallback=(lambda step, reading: {"valve": rest + 0.3 / (1 + delay) * (held - reading["level"])})
        if held
        else None,
        seed=seed,
    )
    for trial in range(count):
        run, level, pipe = controller.start(explore=True), held, [rest] * delay
        for _ in range(steps):
            pipe.append(run.step({"level": level, "target": held}).inputs["valve"])
            level = 0.95 * level + 0.3 * pipe.pop(0) + noise * rng.normal()
        if trial + 1 < count:
            controller.identify(run.log)
    return run.log


@pytest.mark.slow
@pytest.mark.parametrize("delay", [0, 3, 6])
def test_it_grows_tenfold_and_keeps_to_the_limits_behind_a_dead_time(delay):
    for seed in range(3):
        log = trials(seed, 40, delay=delay, noise=0.003).abs()
        assert log["level"].max() < 1 and log["valve"][:4].max() < 0.021 and log["valve"].max() > 0.1


@pytest.mark.parametrize(("held", "delay", "noise"), [(0.97, 0, 0.003), (-0.9, 4, 0.001)])
def test_it_stays_small_beside_a_limit(held, delay, noise):
    assert all(trials(seed, 12, delay=delay, noise=noise, held=held)["level"].abs().max() < 1 for seed in range(5))


@pytest.mark.filterwarnings("ignore:the new model")
def test_short_trials_go_on_from_the_amplitude_that_the_last_one_reached():
    first, third = (trials(0, 4, delay=0, noise=0.001, count=count)["valve"].abs().max() for count in (1, 3))
    assert third > 2 * first


def test_a_first_trials_model_that_expects_a_crossing_anyway_leaves_the_plant_to_the_fallback():
    controller = Controller(
        step=1,
        outputs={"level": Output("target", limits=(None, 1))},
        inputs={"valve": Input(-1, 1)},
        fallback=lambda step, reading: {"valve": -0.3 * reading["level"]},
        seed=0,
    )
    run, level, rng = controller.start(explore=True), 0.0, np.random.default_rng(0)
    for step in range(80):
        if step == 79:
            run.tune(limits={"level": (None, -1)})
        status = run.step({"level": level, "target": 0.0})
        level = 0.95 * level + 0.3 * status.inputs["valve"] + 0.005 * rng.normal()
    assert (status.source, status.risk) == ("fallback", 1)
