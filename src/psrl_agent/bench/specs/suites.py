"""Fixed sets of tasks with one score. A version never changes: any change to a task needs a new one."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from psrl_agent.bench.specs.spec import AgentSpec, Comparison, EnvSpec
from psrl_agent.bench.specs.spelling import known_name

SPACING = 1_000_000  # between the offsets of tasks that have their own MDPs


@dataclass(frozen=True)
class SuiteTask:
    question: str
    id: str
    episodes: int
    arguments: dict[str, object] = field(default_factory=dict)
    tuned: Mapping[str, dict[str, object]] = field(default_factory=dict)
    """By a built-in agent's name: settings that were found for this task alone."""
    offset: int = 0
    """The `mdp_seed` of its MDP number 0. A suite's seeds are those numbers."""


@dataclass(frozen=True)
class Suite:
    name: str
    version: int
    seeds: int
    tasks: Mapping[str, SuiteTask]
    tuned: Mapping[str, dict[str, object]] = field(default_factory=dict)
    """By a built-in agent's name: the settings that do better here than its defaults."""

    @property
    def id(self) -> str:
        return f"{self.name}-v{self.version}"

    def part(self, tasks: str | Sequence[str]) -> "Suite":
        """With only those tasks, given as a list or joined by commas."""
        typed = [
            part.strip() for each in ([tasks] if isinstance(tasks, str) else tasks) for part in str(each).split(",")
        ]
        wanted = {known_name("task", each, self.tasks) for each in typed if each}
        if not wanted:
            raise ValueError(f"tasks is empty; name some of {', '.join(self.tasks)}, or leave it out for all")
        return dataclasses.replace(self, tasks={label: task for label, task in self.tasks.items() if label in wanted})

    def comparisons(self, agents: Sequence[AgentSpec], numbers: range | None = None) -> list[Comparison]:
        """On the MDPs with those numbers; by default on the suite's own."""
        numbers = numbers or range(self.seeds)
        if numbers.stop > SPACING and any(task.offset for task in self.tasks.values()):
            raise ValueError(f"a task of {self.id} has {SPACING:,} MDPs; first_seed + seeds is {numbers.stop:,}")

        def tuned(agent: AgentSpec, task: SuiteTask) -> AgentSpec:
            name, given = agent.name.lower(), {key.lower() for key in agent.settings}
            best = self.tuned.get(name, {}) | task.tuned.get(name, {})
            best = {key: value for key, value in best.items() if key not in given and not agent._has_factory}
            return dataclasses.replace(agent, settings=best | agent.settings)

        return [
            Comparison(
                EnvSpec(
                    task.id,
                    task.arguments,
                    episodes=task.episodes,
                    seeds=len(numbers),
                    first_seed=task.offset + numbers.start,
                    label=label,
                ),
                [tuned(agent, task) for agent in agents],
            )
            for label, task in self.tasks.items()
        ]


CORE = Suite(
    "core",
    version=1,
    seeds=20,
    tasks={
        "smooth": SuiteTask("How fast does it learn smooth dynamics?", "GPMDP-v0", 20),
        "rough": SuiteTask("And dynamics with only one derivative?", "GPMDP-Matern32-v0", 30),
        "distractor": SuiteTask("Does it leave a small reward to look for a large one?", "GPMDP-Explore-v0", 25),
        "depth-4": SuiteTask("Does it find a reward a few steps away?", "GPMDP-Deep-v0", 20, {"depth": 4}),
        "depth-12": SuiteTask("And one that random play never reaches?", "GPMDP-Deep-v0", 30, {"depth": 12}),
        "eight-states": SuiteTask(
            "Does it work where no grid fits?",
            "GPMDP-Factored-v0",
            10,
            tuned={"sac": {"ent_coef": 0.008, "gamma": 0.8}},
        ),
        "wrong-prior": SuiteTask(
            "What if it is told twice the true lengthscale?", "GPMDP-v0", 20, {"stated_prior": {"lengthscale": 2.0}}
        ),
    },
    tuned={"ucrl": {"beta": 0.7}},
)

REWARD_TOLD: dict[str, object] = {"tell": ["reward"]}
NOTHING_TOLD: dict[str, object] = {"tell": []}
_BLIND_TASKS = {
    "smooth": SuiteTask("How fast does it learn smooth dynamics?", "GPMDP-v0", 15, REWARD_TOLD),
    "rough": SuiteTask("And dynamics with only one derivative?", "GPMDP-Matern32-v0", 15, REWARD_TOLD),
    "hidden-6": SuiteTask(
        "Does it look for a reward that it is not told of?", "GPMDP-Hidden-v0", 15, NOTHING_TOLD | {"depth": 6}
    ),
    "hidden-12": SuiteTask("And one that is twice as far away?", "GPMDP-Hidden-v0", 20, NOTHING_TOLD | {"depth": 12}),
    "blocks": SuiteTask("Does it find the blocks among eight states?", "GPMDP-Factored-v0", 8, REWARD_TOLD),
    "nuisance": SuiteTask(
        "Does it ignore six states that do not matter?", "GPMDP-v0", 10, REWARD_TOLD | {"nuisance": 6}
    ),
    "mixed": SuiteTask("What if each of four states depends on all?", "GPMDP-Mixed-v0", 8, REWARD_TOLD),
    "pendulum": SuiteTask("What if the dynamics are no GP draw?", "GPMDP-Pendulum-v0", 8, REWARD_TOLD),
}
_BLIND_PETS: dict[str, object] = {"width": 64, "weight_decay": 0.01}
_BLIND_SAC: dict[str, object] = {"learning_starts": 20, "ent_coef": 0.008, "gamma": 0.8}
BLIND = Suite(
    "blind",
    version=1,
    seeds=10,
    tasks={
        label: dataclasses.replace(task, offset=number * SPACING)
        for number, (label, task) in enumerate(_BLIND_TASKS.items(), start=101)
    },
    tuned={  # by benchmarks/tune_blind.py. psrl-online's defaults won
        "bonus-online": {"weight": 1.0, "decay": 0.5},
        "shaped": {"weight": 0.01},
        "nearest": {"radius": 0.4, "epsilon": 2.0},
        "constant": {"level": -1.0},
        "pets-online": _BLIND_PETS,
        "pets-mean-online": _BLIND_PETS,
        "sac": _BLIND_SAC,
        "sac-bonus": _BLIND_SAC | {"weight": 0.3},
    },
)
SUITES = {"blind": BLIND, BLIND.id: BLIND, "core": CORE, CORE.id: CORE}
"""A name without a version stands for the latest."""


def chosen_suite(name: str | None, tasks: str | Sequence[str] | None) -> Suite | None:
    if name is None:
        if tasks is not None:
            raise ValueError(f"tasks are those of a suite, so name the suite too: one of {', '.join(SUITES)}")
        return None
    suite = SUITES[known_name("suite", str(name), SUITES)]
    return suite if tasks is None else suite.part(tasks)
