"""Fixed sets of tasks with one score. A version never changes: any change to a task needs a new one."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from psrl_agent.bench.specs.spec import AgentSpec, Comparison, EnvSpec
from psrl_agent.bench.specs.spelling import known_name


@dataclass(frozen=True)
class SuiteTask:
    question: str
    id: str
    episodes: int
    arguments: dict[str, object] = field(default_factory=dict)
    tuned: Mapping[str, dict[str, object]] = field(default_factory=dict)
    """By a built-in agent's name: settings that were found for this task alone."""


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

    def comparisons(self, agents: Sequence[AgentSpec]) -> list[Comparison]:
        def tuned(agent: AgentSpec, task: SuiteTask) -> AgentSpec:
            name, given = agent.name.lower(), {key.lower() for key in agent.settings}
            best = self.tuned.get(name, {}) | task.tuned.get(name, {})
            best = {key: value for key, value in best.items() if key not in given and not agent._has_factory}
            return dataclasses.replace(agent, settings=best | agent.settings)

        return [
            Comparison(
                EnvSpec(task.id, task.arguments, episodes=task.episodes, seeds=self.seeds, label=label),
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
SUITES = {"core": CORE, CORE.id: CORE}
"""A name without a version stands for the latest."""


def chosen_suite(name: str | None, tasks: str | Sequence[str] | None) -> Suite | None:
    if name is None:
        if tasks is not None:
            raise ValueError(f"tasks are those of a suite, so name the suite too: one of {', '.join(SUITES)}")
        return None
    suite = SUITES[known_name("suite", str(name), SUITES)]
    return suite if tasks is None else suite.part(tasks)
