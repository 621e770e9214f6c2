"""Every speed ratio. Both sides of each run in this process, in turns, on one thread, and are timed in CPU seconds.

The returns of the planners and the regrets of the posteriors take a quarter of an hour, and are kept in --out.
"""

import argparse
import copy
import functools
import itertools
import resource
import time
import tracemalloc
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace

import against_mppi
import gymnasium as gym
import numpy as np
import pandas as pd
import sparse_accuracy
import torch
from resumable import parser_for
from scipy.signal import lfilter
from threadpoolctl import threadpool_limits

from gp_control.data.dataset import Dataset, Transitions
from gp_control.data.frames import Layout, read_frame
from gp_control.data.screening import screened
from gp_control.plant import PlantSpec
from gp_mdp_envs.functions.base import product
from gp_mdp_envs.mdp.process import MDP
from psrl_agent import GPPSRL, Agent, OnlinePSRL
from psrl_agent.bench.baselines.model_free import SAC
from psrl_agent.bench.specs.suites import CORE
from psrl_agent.models.draws.expansion import KernelSum
from psrl_agent.models.draws.paths import Path
from psrl_agent.reporting.statistics import estimate

Work = Callable[[], object]
MDPS = 5
WARM_UP, TIMED = 3, 15


def seconds(work: Work, repeats: int = 1) -> float:
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return float(np.median(times))


def faster(work: str, ours: float, theirs: float) -> str:
    return f"{work}: {1e3 * ours:,.4g} ms and {1e3 * theirs:,.5g} ms, {theirs / ours:.3g} times faster"


def slower(work: str, ours: float, theirs: float) -> str:
    return f"{work}: {1e3 * ours:,.4g} ms and {1e3 * theirs:,.4g} ms, {ours / theirs:.2f} times the time"


def agent_with_data(env: gym.Env, count: int, batches: int = 1, **settings) -> GPPSRL:
    """With transitions spread over all the states that the prior reaches, and its grid built."""
    rng, agent, task = np.random.default_rng(0), GPPSRL(seed=0, **settings).setup(env), env.unwrapped.task
    states, actions = rng.standard_normal((count, task.state_dim)), rng.uniform(-1, 1, (count, task.action_dim))
    next_states = task.arrive(env.unwrapped.dynamics(states, actions), rng.standard_normal(states.shape))
    for rows in np.array_split(np.arange(count), batches):
        agent.observe(states[rows], actions[rows], next_states[rows])
    agent.start_episode()
    return agent


def episode_of(agent: GPPSRL, env: gym.Env) -> Work:
    """Draw, plan, act and update, each time from the same data and with a new draw."""

    def play() -> None:
        agent._episodes_started += 1
        twin = copy.copy(agent)
        twin.history = []
        twin.learn(env, episodes=1, progress_bar=False)

    return play


def against_botorch(kernel: str) -> Iterator[str]:
    times = []
    for mdp_seed in range(MDPS):
        env = gym.make("GPMDP-v0", kernel=kernel, mdp_seed=mdp_seed)
        ours, theirs = (episode_of(agent_with_data(env, 1000, sampler=name), env) for name in ("auto", "botorch"))
        times.append((seconds(ours, 15), seconds(theirs)))
    yield faster(f'{kernel} episode at 1,000 transitions, beside sampler="botorch"', *np.mean(times, 0))


class Interpolating(GPPSRL):
    def believe(self, posterior, rng, episode):
        return Path([posterior.draw(rng)], posterior.gp.kernels, tolerance=posterior.gp.tolerance)


def against_interpolated_botorch() -> Iterator[str]:
    """How much of the lead comes from asking for fewer points, which would help any sampler."""
    env = gym.make("GPMDP-v0")
    ours, theirs = agent_with_data(env, 1000), agent_with_data(env, 1000, sampler="botorch")
    theirs.__class__ = Interpolating
    times = (seconds(episode_of(agent, env), 15) for agent in (ours, theirs))
    yield faster("rbf episode, beside BoTorch's paths under our interpolation", *times)


def against_sac() -> Iterator[str]:
    env = gym.make("GPMDP-v0", time_aware=True)
    sac = SAC.make(env, seed=0, **SAC.settings_for(env))
    plain = SAC.make(env, seed=0, **SAC.settings_for(env) | {"gradient_steps": 1})
    ours = seconds(lambda: GPPSRL(seed=0).learn(env, episodes=100, progress_bar=False))
    yield faster("100 episodes, beside tuned SAC", ours, seconds(lambda: sac.learn(2000)))
    yield faster("100 episodes, beside SAC with one gradient step per step", ours, seconds(lambda: plain.learn(2000)))


def against_pytorch_mppi(options: argparse.Namespace) -> Iterator[str]:
    env, rng, tuning = gym.make(against_mppi.ENV), np.random.default_rng(0), against_mppi.Tuning()
    our_mdp, their_mdp = (
        MDP(env.unwrapped.task, agent_with_data(env, 1000, sampler=name).posterior.draw(rng))
        for name in ("auto", "botorch")
    )
    planners = against_mppi.ours(our_mdp, rng), against_mppi.mppi(their_mdp, tuning)
    states = rng.standard_normal((15, 4))
    times = [[seconds(lambda act=act, state=state: act(0, state)) for act in planners] for state in states]
    yield faster("4-D action at 1,000 transitions, beside pytorch-mppi on BoTorch's paths", *np.median(times, 0))
    ours, theirs = against_mppi.returns_of([tuning], range(options.seeds), options).T
    _, low, high = estimate(ours - theirs, scale=0)
    yield f"  returns on the true f: {ours.mean():.2f} and {theirs.mean():.2f}; paired, {low:.2f} to {high:.2f} more"


def value_planner() -> Iterator[str]:
    for env_id in ("GPMDP-Factored-v0", "GPMDP-8D-v0"):
        env = gym.make(env_id)
        agents = [agent_with_data(env, 1000, planner=name) for name in ("value", "mpc")]
        policies, state = [agent.start_episode().policy for agent in agents], np.full((1, 8), 0.5)
        actions = [[seconds(lambda each=each, x=state: each.act(0, x)) for each in policies] for _ in range(15)]
        yield faster(f"{env_id} action at 1,000 transitions, beside the sampling planner", *np.median(actions, 0))
        episodes = [[seconds(episode_of(agent, env)) for agent in agents] for _ in range(5)]
        yield slower("  an episode, with its plan", *np.median(episodes, 0))


def much_data(env_id: str, kernel: str, counts: tuple[int, ...]) -> Iterator[str]:
    """The agents go on learning, as the local posterior does some of its work only every few episodes."""
    env, times = gym.make(env_id, kernel=kernel), {}
    with warnings.catch_warnings(action="ignore"):
        agents = {count: agent_with_data(env, count) for count in (5000 - 19 * (WARM_UP + TIMED), *counts)}
    for _ in range(WARM_UP + TIMED):
        for count, agent in agents.items():
            times.setdefault(count, []).append(seconds(lambda a=agent: a.learn(env, episodes=1, progress_bar=False)))
    exact, *others = (np.mean(each[WARM_UP:]) for each in times.values())
    for count, mean in zip(counts, others, strict=True):
        yield slower(f"{env_id}, {kernel}: episode at {count:,} transitions, beside 5,000", mean, exact)
    yield f"  peak memory of the process so far: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GB"


def many_batches() -> Iterator[str]:
    """A log that comes in parts has the posterior chosen again and again."""
    for mdp_seed in range(3):
        env, start = gym.make("GPMDP-v0", mdp_seed=mdp_seed), time.process_time()
        much = agent_with_data(env, 100_000, batches=100)
        kind = type(much.posterior).__name__
        yield f"100 batches of 1,000 take {time.process_time() - start:.0f} s, and end with a {kind}"
        episodes = [episode_of(agent, env) for agent in (much, agent_with_data(env, 2000))]
        times = np.median([list(map(seconds, episodes)) for _ in range(15)], 0)
        yield slower("  an episode then, beside one at 2,000 transitions", *times)


def reading_logs() -> Iterator[str]:
    """Reading, the search for repeats and screening, with no model."""
    plant = PlantSpec(observation_dim=1, action_low=-np.ones(1), action_high=np.ones(1))

    def log_of(count: int) -> pd.DataFrame:
        rng = np.random.default_rng(0)
        u = rng.uniform(-1, 1, count)
        y = lfilter([0, 0.3], [1, -0.9], u) + 0.01 * rng.normal(size=count)
        y[500::1000] = -9999
        return pd.DataFrame({"y": y, "u": u}, pd.date_range("2025", periods=count, freq="15s"))

    def add(dataset: Dataset, batch: Transitions) -> Dataset:
        return screened(dataset.extended(dataset.without_repeats(batch)[0]), plant)[0]

    def at_once(frame: pd.DataFrame) -> None:
        log = read_frame(frame, Layout(["y"], ["u"]), None, "15s")
        add(Dataset(), Transitions.of(*map(np.array, log[:3]), log.follows))

    def one_by_one(frame: pd.DataFrame) -> None:
        y, u = frame.to_numpy().T[:, :, None, None]
        functools.reduce(add, map(Transitions.of, y[:-1], u[:-1], y[1:]), Dataset())

    for way, work, few, many in (("a frame", at_once, 10**5, 10**6), ("one at a time", one_by_one, 1000, 8000)):
        times = [seconds(functools.partial(work, log_of(count)), 3) for count in (many, few)]
        yield slower(f"{way}, {many:,} rows beside {few:,}", *times)


def single_step() -> Iterator[str]:
    def per_step(env: gym.Env) -> float:
        env.reset()
        action = 0.3 * env.action_space.high
        return seconds(lambda: [env.step(action) for _ in range(20)]) / 20

    envs = gym.make("GPMDP-v0"), gym.make("Pendulum-v1")
    times = np.median([list(map(per_step, envs)) for _ in range(1000)], 0)
    yield slower("GPMDP-v0 step, beside Pendulum-v1's", *times)


def vector_step() -> Iterator[str]:
    both = [gym.make_vec("GPMDP-v0", 1024, vectorization_mode=mode) for mode in ("vector_entry_point", "sync")]
    actions = np.zeros((1024, 2), np.float32)
    for envs in both:
        envs.reset(seed=0)
    times = np.median([[seconds(lambda envs=envs: envs.step(actions)) for envs in both] for _ in range(19)], 0)
    yield faster("step of 1,024 native copies, beside SyncVectorEnv", *times)


def many_mdps() -> Iterator[str]:
    """A turn is a whole episode, since either side's coefficients push the other's out of the processor's cache."""
    tracemalloc.start()
    native = gym.make_vec("GPMDP-v0", 1024, mdp_seed=range(1024))
    native.reset(seed=0)
    native.step(actions := np.zeros((1024, 2), np.float32))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    sync = gym.vector.SyncVectorEnv([functools.partial(gym.make, "GPMDP-v0", mdp_seed=seed) for seed in range(1024)])

    def per_step(envs: gym.vector.VectorEnv) -> float:
        envs.reset(seed=0)
        return seconds(lambda: envs.step(actions), 19)

    times = np.median([[per_step(native), per_step(sync)] for _ in range(7)], 0)
    yield faster("step of 1,024 different MDPs, beside SyncVectorEnv", *times)
    yield f"  peak memory of making and stepping them: {peak / 1e6:.0f} MB"


class Curious(Agent):
    def policy(self, posterior, rng, episode):
        std = posterior.std_function()
        return self.plan(posterior.mean_function(), rng, bonus=lambda x: std.evaluate(x).norm(dim=1))


def exploring() -> Iterator[str]:
    """Whole runs of the suite's tasks on two MDPs, and a longer one, without the oracle."""
    tasks = {label: task for label, task in CORE.tasks.items() if label != "wrong-prior"}
    OnlinePSRL(seed=0).learn(gym.make("GPMDP-v0"), episodes=1)
    for label, task in (tasks | {"smooth, 100 episodes": replace(tasks["smooth"], episodes=100)}).items():
        times = np.zeros(3)
        for seed, (i, kind) in itertools.product(range(2), enumerate((GPPSRL, OnlinePSRL, Curious))):
            env = gym.make(task.id, mdp_seed=seed, **task.arguments)
            times[i] += seconds(functools.partial(kind(seed=seed).learn, env, episodes=task.episodes)) / 2
        online, bonus = times[1:] / times[0]
        yield f"{label}: GP-PSRL {times[0]:.2f} s; online {online:.1f} times that, and with a bonus {bonus:.1f}"


def hidden_reward() -> Iterator[str]:
    """Runs of 60 episodes on three MDPs, without the oracle."""
    OnlinePSRL(seed=0).learn(gym.make("GPMDP-Hidden-v0"), episodes=2)
    tells, times = (("prior",), ("prior", "reward"), (), ("reward",)), np.zeros(4)
    for seed, (i, tell) in itertools.product(range(3), enumerate(tells)):
        env = gym.make("GPMDP-Hidden-v0", mdp_seed=seed, tell=tell)
        times[i] += seconds(functools.partial(OnlinePSRL(seed=seed).learn, env, episodes=60)) / 180
    yield slower("an episode with the reward hidden and told, given the prior", *times[:2])
    yield slower("the same with no prior", *times[2:])


def share_of_peak() -> Iterator[str]:
    """Only the products that make the table count as work done. Its cosines and exponentials count as time."""
    square = torch.randn(1024, 1024, generator=torch.Generator().manual_seed(0))
    peak = 2 * 1024**3 / min(seconds(lambda: square @ square) for _ in range(10))
    yield f"float32 matrix product: {peak / 1e9:.0f} GFLOP/s"
    states, actions = product([torch.linspace(-3.5, 3.5, 47)] * 2), product([torch.linspace(-1, 1, 13)] * 2)
    for kernel in ("rbf", "matern52"):
        draw = agent_with_data(gym.make("GPMDP-v0", kernel=kernel), 1000).posterior.draw(np.random.default_rng(0))
        terms = sum(term.size * (len(term.mixture) if isinstance(term, KernelSum) else 2) for term in draw.terms)
        operations = 2 * terms * draw.output_dim * len(states) * len(actions)
        rate = operations / seconds(lambda draw=draw: draw.tabulate(states, actions), 9)
        yield f"  tabulating a {kernel} draw at all 47² × 13² pairs: {rate / peak:.0%} of that"


def main() -> None:
    measures = {
        "scale": lambda: much_data("GPMDP-v0", "rbf", (100_000, 1_000_000)),
        "batches": many_batches,
        "logs": reading_logs,
        "scale-12-1": lambda: much_data("GPMDP-1D-v0", "matern12", (100_000,)),
        "scale-12-2": lambda: much_data("GPMDP-Matern12-v0", "matern12", (100_000,)),
        "scale-32-1": lambda: much_data("GPMDP-1D-v0", "matern32", (100_000,)),
        "scale-32-2": lambda: much_data("GPMDP-Matern32-v0", "matern32", (100_000,)),
        "rbf": lambda: against_botorch("rbf"),
        "matern52": lambda: against_botorch("matern52"),
        "matern32": lambda: against_botorch("matern32"),
        "matern12": lambda: against_botorch("matern12"),
        "interpolated": against_interpolated_botorch,
        "exploring": exploring,
        "hidden": hidden_reward,
        "value": value_planner,
        "sac": against_sac,
        "step": single_step,
        "vector": vector_step,
        "many": many_mdps,
        "peak": share_of_peak,
        "mppi": lambda: against_pytorch_mppi(options),
        "sparse": lambda: sparse_accuracy.lines(options),
    }
    parser = parser_for(__doc__, "speed", seeds=20)
    parser.add_argument("--only", nargs="+", choices=measures, default=list(measures))
    options = parser.parse_args()
    torch.set_num_threads(1)
    threadpool_limits(1)
    for name in options.only:
        print(*measures[name](), sep="\n", flush=True)


if __name__ == "__main__":
    main()
