"""True regret on a user's own MDP, and known physics as a prior's mean."""

import dataclasses

import gymnasium as gym
import numpy as np
import pytest
from benchmarking import quickly  # noqa: F401
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3.common.env_checker import check_env as check_for_sb3

from gp_mdp_envs import MDP, MDPEnv, Prior, RecordRegret, Task, solve
from psrl_agent import GPPSRL
from psrl_agent.bench import benchmark

CONTROL_COST = 0.1


@dataclasses.dataclass
class Regulator:
    """Linear dynamics with quadratic costs, and a bound on the action that good play never meets."""

    a: object
    b: object
    horizon: int = 10
    noise_std: float = 0.1
    start_mean: object = 0.0
    start_std: float = 1.0
    action_bound: float = 10.0

    def __post_init__(self):
        self.a, self.b = np.atleast_2d(self.a), np.atleast_2d(self.b)

    def move(self, states, actions):
        return states @ self.a.T + actions @ self.b.T

    def mdp(self, **changes):
        keywords = {
            "state_dim": len(self.a),
            "action_low": [-self.action_bound],
            "action_high": [self.action_bound],
            "reward": quadratic,
            **{name: getattr(self, name) for name in ("horizon", "noise_std", "start_mean", "start_std")},
        }
        return MDP(Task(**keywords | changes), self.move)

    def riccati(self):
        """The optimal value, and the gain of each step."""
        size = len(self.a)
        cost, constant, gains = np.zeros((size, size)), 0.0, []
        for _ in range(self.horizon):
            gains.insert(0, np.linalg.solve(CONTROL_COST + self.b.T @ cost @ self.b, self.b.T @ cost @ self.a))
            constant += self.noise_std**2 * np.trace(cost)
            cost = np.eye(size) + self.a.T @ cost @ (self.a - self.b @ gains[0])
        mean = np.broadcast_to(self.start_mean, size)
        return -(mean @ cost @ mean + self.start_std**2 * np.trace(cost) + constant), gains


def quadratic(states, actions):
    return -(states**2).sum(1) - CONTROL_COST * (actions**2).sum(1)


STABLE = Regulator(0.9, 0.5)
REGULATORS = {
    "stable": STABLE,
    "unstable": Regulator(1.3, 1.0, horizon=15, action_bound=20.0),
    "far from the origin": Regulator(1.1, 1.0, noise_std=0.05, start_mean=50.0, start_std=0.5, action_bound=100.0),
    "without noise": Regulator(1.2, 1.0, noise_std=0.0, start_mean=1.0, start_std=0.0, action_bound=5.0),
    "two states": Regulator([[1, 0.2], [0, 1]], [[0], [0.3]], 10, 0.05, [1.0, 0.0], 0.3, 20.0),
}


@pytest.fixture(scope="module")
def solution():
    return solve(STABLE.mdp())


@pytest.mark.slow
@pytest.mark.parametrize("name", REGULATORS)
def test_the_value_is_riccatis(name, solution):
    best = solution if name == "stable" else solve(REGULATORS[name].mdp())
    value, _ = REGULATORS[name].riccati()
    assert best.exact and abs(best.value - value) <= best.error + 1e-6 and best.error < 0.05 * abs(value)


@pytest.mark.slow
@given(st.lists(st.tuples(st.integers(0, 9), st.floats(-2, 2)), min_size=1, max_size=5))
def test_actions_are_riccatis_at_a_step_for_each_state(solution, pairs):
    steps, states = np.array([step for step, _ in pairs]), np.array([[state] for _, state in pairs])
    actions = -np.array(STABLE.riccati()[1])[steps, 0] * states
    np.testing.assert_allclose(solution.act(steps, states), actions, atol=0.1)
    np.testing.assert_allclose(solution.q(steps, states, actions), solution.v(steps, states), atol=0.02)
    np.testing.assert_allclose(solution.v(steps, states), [solution.v(step, [state]) for step, state in pairs], 1e-5)


@pytest.mark.slow
def test_the_regret_of_doing_nothing_is_what_algebra_gives(solution):
    env, variance, cost = RecordRegret(MDPEnv(STABLE.mdp()), solution), 1.0, 0.0
    for _ in range(10):
        cost, variance = cost + variance, 0.81 * variance + 0.01
    for seed in range(400):
        env.reset(seed=seed)
        for _ in range(10):
            env.step(np.zeros(1))
    assert abs(np.mean(env.regrets) - (cost + STABLE.riccati()[0])) < 3 * np.std(env.regrets) / 20


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*(infinity|symmetric and normalized|not having a spec)")
def test_the_environment_passes_both_checkers_and_renders():
    check_env(MDPEnv(STABLE.mdp()))
    check_for_sb3(MDPEnv(STABLE.mdp()))
    env = MDPEnv(REGULATORS["two states"].mdp(), render_mode="rgb_array")
    env.reset(seed=0)
    before = env.render()
    env.step(np.full(1, 10.0))
    assert before.dtype == np.uint8 and (env.render() != before).any()


def test_starts_have_the_tasks_mean_and_spread():
    env = MDPEnv(REGULATORS["two states"].mdp(start_mean=[3, -1], start_std=[0.5, 0]))
    starts = np.array([env.reset(seed=seed)[0] for seed in range(500)])
    np.testing.assert_allclose([starts.mean(0), starts.std(0)], [[3, -1], [0.5, 0]], atol=0.06)


@pytest.mark.slow
def test_state_bounds_hold_in_play_and_in_the_value():
    """Each step moves by 1 at most, and pays the state: 0 + 1 + 2 + 2.5 + 2.5."""
    box = {"action_low": [-1], "action_high": [1], "state_bounds": ([-1], [2.5])}
    task = Task(state_dim=1, horizon=5, reward=lambda states, _: states[:, 0], noise_std=0, **box)
    env = MDPEnv(MDP(task, lambda states, actions: states + actions))
    env.reset(seed=0)
    assert sum(env.step(np.ones(1))[1] for _ in range(5)) == 8 == pytest.approx(solve(env).value, abs=0.05)


@pytest.mark.parametrize("use", [MDPEnv, solve])
@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"terminal": lambda states: states[:, 0] > 1}, "terminal"),
        ({"discount": 0.9}, "discount"),
        ({"reward": None}, "reward"),
        ({"noise_std": None}, "noise_std"),
        ({"start_mean": [0, 0]}, "start_mean"),
        ({"start_std": -1}, "start_std"),
        ({"start_mean": np.nan}, "start_mean"),
    ],
)
def test_a_task_that_cannot_be_scored_is_refused_by_name(use, changes, named):
    with pytest.raises(ValueError, match=named):
        use(STABLE.mdp(**changes))


@pytest.mark.parametrize("use", [MDPEnv, solve])
@pytest.mark.parametrize(
    ("dynamics", "named"), [(lambda s, a: s * np.nan, "NaN"), (lambda s, a: np.hstack([s, a]), "shape")]
)
def test_mistaken_dynamics_are_named(use, dynamics, named):
    with pytest.raises(ValueError, match=f"dynamics.*{named}"):
        use(MDP(STABLE.mdp().task, dynamics))


def test_dynamics_that_fail_only_somewhere_are_named_with_the_place():
    mdp = MDP(STABLE.mdp().task, lambda states, actions: np.where(states > 0.5, np.nan, states + actions))
    env = MDPEnv(mdp)
    env.reset(options={"state": [0.75]})
    with pytest.raises(ValueError, match=r"NaN.*0\.75"):
        env.step(np.zeros(1))
    with pytest.raises(ValueError, match="NaN"):
        solve(mdp)


@pytest.mark.slow
@pytest.mark.real_workers
def test_a_benchmark_scores_it_like_an_id(tmp_path):
    gym.register("Regulator-v0", MDPEnv, kwargs={"mdp": STABLE.mdp()})
    try:
        results = benchmark("Regulator-v0", ["psrl", "oracle", "random"], seeds=1, episodes=8, workers=1, out=tmp_path)
    finally:
        del gym.registry["Regulator-v0"]
    late = results[results["episode"] > 4].groupby("agent")["regret"].mean()
    assert set(results["measure"]) == {"regret"} and abs(late["oracle"]) < 0.05 < 50 < late["random"]
    assert late["psrl"] < 0.5


def spring(states, actions):
    return states @ np.array([[0.9, -0.4], [0.4, 0.9]]) + 0.5 * actions


def test_a_mean_function_is_added_to_the_same_draw():
    states, actions = np.random.default_rng(0).uniform(-1, 1, (2, 7, 2))
    bare, physical = (gym.make("GPMDP-v0", mdp_seed=3, mean=mean).unwrapped for mean in ("zero", spring))
    expected = spring(states, actions) + bare.dynamics(states, actions)
    np.testing.assert_allclose(physical.dynamics(states, actions), expected, atol=1e-9)


@pytest.mark.slow
def test_a_mean_function_that_jumps_is_valued_at_what_play_earns():
    arguments = {"mean": lambda states, actions: 0.8 * states + 1.3 * actions.round(), "signal_std": 0.05}
    best, envs = solve(gym.make("GPMDP-1D-v0", **arguments)), gym.make_vec("GPMDP-1D-v0", 500, **arguments)
    states, returns = envs.reset(seed=0)[0], 0
    for step in range(20):
        states, rewards, *_ = envs.step(best.act(step, states))
        returns += rewards
    assert best.exact and best.value == pytest.approx(returns.mean(), abs=0.15)


def test_the_posterior_returns_to_the_mean_function_far_from_data():
    agent = GPPSRL(seed=0, prior=Prior(mean=spring, signal_std=0.1, noise_std=0.01))
    agent.setup(gym.make("GPMDP-v0"))
    states, actions = np.zeros((20, 2)), np.zeros((20, 2))
    agent.observe(states, actions, states + 0.1)
    far = np.array([[30.0, -20.0, 1.0, 0.0]])
    np.testing.assert_allclose(agent.posterior.mean(far), spring(far[:, :2], far[:, 2:]), atol=1e-6)
    np.testing.assert_allclose(agent.posterior.mean(np.zeros((1, 4))), 0.1, atol=1e-3)


@pytest.mark.slow
def test_known_physics_leave_little_to_learn_and_survive_saving(tmp_path):
    env = RecordRegret(gym.make("GPMDP-v0", mean=spring, signal_std=0.1, horizon=8))
    agent = GPPSRL(seed=0).learn(env, episodes=6)
    assert solve(env).exact and np.mean(env.regrets[3:]) < 0.1 * solve(env).value
    agent.save(tmp_path / "agent")
    loaded, x = GPPSRL.load(tmp_path / "agent"), np.random.default_rng(0).normal(size=(5, 4))
    loaded.setup(env)
    np.testing.assert_allclose(loaded.posterior.mean(x), agent.posterior.mean(x), atol=1e-6)
