"""Whether the stated risk is true: each loop is pressed against a limit, and the readings past it are counted."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
from hard_loops import controller_for, error_of, names_of
from hard_plants import five_zones, magnet, ph
from loop_plants import LOOPS, Loop
from loop_rivals import PID
from resumable import parser_for, results_of

PLANTS = LOOPS | {"magnet": magnet, "pH": ph, "five zones": five_zones}
LOGGED, SERVED = 600, 400  # steps
KICK_CHANCE, KICK_SIZE = 0.02, 12.0  # in a step; and in standard deviations of the noise
LIMIT = 0.7  # of the way from the start to the highest set-point


def kicked(loop: Loop, seed: int) -> Loop:
    """Now and then the first output jumps up. That fades in about twenty steps."""
    rng, sense, move = np.random.default_rng(seed), loop.sense, loop.move
    first = np.eye(loop.sensors)[0]

    def moved(state, action, step):
        jump = KICK_SIZE * loop.noise * (rng.random() < KICK_CHANCE)
        return np.append(move(state[:-1], action, step), 0.9 * state[-1] + jump)

    kicks = loop.kicks and [*loop.kicks, 0]
    return replace(
        loop, start=np.append(loop.start, 0), move=moved, sense=lambda s: sense(s[:-1]) + first * s[-1], kicks=kicks
    )


def run(name: str, has_kicks: bool, risk: float, seed: int) -> dict:
    """The log is of the timid PID with a dither. In service there is no fallback."""
    warnings.simplefilter("ignore", UserWarning)
    loop = replace(PLANTS[name](), limits={})
    loop = kicked(loop, seed) if has_kicks else loop
    logger, logs = controller_for(loop, PID(loop), seed), []
    while sum(map(len, logs)) < LOGGED:
        error_of(trial := logger.start(explore=True), loop, 100 * seed + len(logs) + 1)
        logs.append(trial.log)

    start, highest = loop.sense(np.array(loop.start))[0], max(list(loop.schedule(step)) for step in range(loop.horizon))
    limit = start + LIMIT * (highest[0] - start)
    pressed = replace(loop, limits={0: (None, limit)}, schedule=lambda step: highest, horizon=SERVED)
    controller = controller_for(pressed, None, seed, risk=risk)
    if not controller.identify(*logs).verdict.ok:
        return {"loop": name, "kicks": has_kicks, "risk": risk, "refused": 1}
    service, statuses, readings = controller.start(), [], names_of(pressed)[0]

    def act(step, observation):
        statuses.append(service.step(dict(zip(readings, observation, strict=True))))
        return list(statuses[-1].inputs.values())

    pressed.error_under(act, seed)
    room = limit - np.array(pressed.trials[-1]["seen"])[1:, 0]
    return {
        "loop": name,
        "kicks": has_kicks,
        "risk": risk,
        "refused": 0,
        "stated, %": 100 * np.mean([each.risk for each in statuses]),
        "crossed, %": 100 * (room < 0).mean(),
        "gap": np.median(room[SERVED // 2 :]) / loop.noise,
        "alarms, %": 100 * np.mean([bool(each.alarm) for each in statuses]),
    }


def main() -> None:
    parser = parser_for(__doc__, "risk", seeds=3)
    parser.add_argument("--loops", nargs="+", choices=PLANTS, default=list(PLANTS))
    parser.add_argument("--risks", nargs="+", type=float, default=[0.01])
    parser.add_argument("--first-seed", type=int, default=0, help="tune from 1000")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    cases = [(name, has_kicks, risk) for name in options.loops for has_kicks in (False, True) for risk in options.risks]
    rows = pd.DataFrame(results_of(run, [(*case, seed) for case in cases for seed in seeds], options))
    table = rows.groupby(["risk", "loop", "kicks"], sort=False).mean().unstack("kicks", sort=False)
    print(table.to_string(float_format="{:.3g}".format))


if __name__ == "__main__":
    main()
