"""What a command has to play in a folder that holds runs already. Any refusal comes before anything is written."""

import dataclasses
import warnings
from collections.abc import Collection, Sequence

from psrl_agent.bench.specs.spec import AgentSpec, EnvSpec, Extras, Run, may_be_equal
from psrl_agent.bench.store.code import CodeAtHand, warn_of_uncompared
from psrl_agent.bench.store.folder import Store
from psrl_agent.bench.store.index import Conflict, entries_of, keys_of, require_agreement
from psrl_agent.bench.store.results import EnvResults, read_results
from psrl_agent.bench.store.schema import AgentSettings, Index, Key, Record, is_outdated
from psrl_agent.reporting.frames import EXPLOIT

TRAJECTORIES = "its trajectories"


class Work:
    """A command's runs in a folder. Those with more episodes than it holds wait apart until all are finished."""

    def __init__(self, store: Store, runs: Sequence[Run]) -> None:
        self.store = store
        index = store.binding()
        self._runs = _with_stored_settings(runs, index)
        self._code = CodeAtHand(self._runs)
        self._lengths = {run.env.label: run.episodes for run in runs}
        self._longer = {
            label: store.longer(label, episodes)
            for label, episodes in self._lengths.items()
            if label in index and episodes > index[label]["episodes"]
        }
        indices = {store: index} | {longer: longer.binding() for longer in self._longer.values()}
        self._refuse_other_settings(index)
        for place, listed in indices.items():
            self._refuse_changed_code(place, listed)
        self.missing = [wanted for run in self._runs if (wanted := self._to_play(run, indices))]
        self.setbacks: list[str] = []
        """The failures that the folder's report will not show, because it keeps what it had."""
        self._refuse_unlike_runs(index)
        for place, listed in indices.items() if runs else ():
            place.enrol([run for run in self._runs if self._place_of(run) is place], listed)
        warn_of_uncompared(self._code.uncompared)
        if replays := sum("failure" not in store.stored(run.key) for run in self.missing):
            warnings.warn(
                f"{replays} stored runs lack episodes, columns or trajectories that are asked for. A run keeps no "
                "agent to go on from, so each is played again from its start",
                stacklevel=1,
            )

    def put(self, run: Run, result: Record) -> None:
        if "failure" not in result and (code := self._code.of(run)):
            result = {**result, "code": code}
        place = self._place_of(run)
        is_stored = place.put(run, result)
        if "failure" in result and not (is_stored and place is self.store):
            where = f"{run.env.label}, {run.agent.label}, mdp_seed {run.mdp_seed}"
            self.setbacks.append(f"{where} failed, so the folder keeps what it had: {result['failure']}")

    def finish(self) -> None:
        for label, longer in list(self._longer.items()):
            runs = (run for run in self._runs if run.env.label == label)
            if not any("failure" in longer.get(run.key, episodes=run.episodes) for run in runs):
                self.store.grow(label, self._lengths[label])
                del self._longer[label]

    def results(self) -> list[EnvResults]:
        """Of the runs that were asked for."""
        places: dict[Store, set[Key]] = {place: set() for place in (self.store, *self._longer.values())}
        for run in self._runs:
            places[self._place_of(run)].add(run.key)
        return [env for place, keys in places.items() for env in read_results(place, only=keys)]

    def _place_of(self, run: Run) -> Store:
        return self._longer.get(run.env.label, self.store)

    def _to_play(self, run: Run, indices: dict[Store, Index]) -> Run | None:
        """The run as it must be played, or None if it is there."""
        place = self._place_of(run)
        record = place.get(run.key, episodes=run.episodes, index=indices[place])
        is_finished = False
        if "failure" not in record and _extras_of(run) <= _extras_in(record):
            if record.get("trajectories") and place.trajectories(run.key, record) is None:
                run = dataclasses.replace(run, extras=run.extras | Extras(trajectories=True))
            else:
                is_finished = True
        if is_finished and place is self.store:
            return None
        if lost := _extras_in(self.store.stored(run.key)) - _extras_of(run):
            raise ValueError(
                f"{self.store.folder} holds {' and '.join(sorted(lost))} for {run.agent.label}, which playing its runs "
                "again would lose; ask for that too"
            )
        if is_finished:
            return None
        if "failure" in record:
            return run
        # It is played again only for its extras, so its results must stay. A run that names no seed had its mdp_seed.
        return dataclasses.replace(run, stored_seed=record.get("seed", run.mdp_seed))

    def _refuse_other_settings(self, index: Index) -> None:
        for run in {run.key[:2]: run for run in self._runs}.values():
            try:
                require_agreement(index, run.key, *entries_of(run))
            except Conflict as conflict:
                raise self.store.refusal(conflict) from None

    def _refuse_changed_code(self, place: Store, index: Index) -> None:
        for record in map(place.stored, keys_of(index) if self._code else ()):
            if "failure" not in record and (name := self._code.changed_since(record)):
                raise ValueError(
                    f"the code of the {name} has changed since {place.folder} stored runs with it, so they cannot be "
                    f"mixed or stand for it. Give it another {'name' if name.startswith('column') else 'label'}, or "
                    "use another folder; psrl report and load_results still read this one"
                )

    def _refuse_unlike_runs(self, index: Index) -> None:
        """New runs must be comparable with those that stay."""
        folder = self.store.folder
        played = {run.key for run in self.missing}
        played |= {run.key for run in self._runs if run.env.label in self._longer}
        for label in index.keys() & {key[0] for key in played}:
            for key in (key for key in keys_of({label: index[label]}) if key not in played):
                if "failure" in (record := self.store.stored(key)):
                    continue
                if is_outdated(record):
                    raise ValueError(
                        f"{folder} holds gaps on {label} to a weaker reference planner, which new runs could not be "
                        "compared with; use another folder. psrl report still reads this one"
                    )
                if label in self._longer:
                    raise ValueError(
                        f"{folder} holds other settings: {label} has {index[label]['episodes']} episodes there. To "
                        f"have {self._lengths[label]}, ask for all of its agents and seeds, such as {key[1]} on "
                        f"mdp_seed {key[2]}"
                    )
                break


def _extras_of(run: Run) -> set[str]:
    return _named_extras(run.extras.columns, run.extras.trajectories, run.extras.evaluate_every)


def _extras_in(record: Record) -> set[str]:
    if "failure" in record:
        return set()
    return _named_extras(record.get("columns", {}), record.get("trajectories", False), record.get("evaluate_every"))


def _named_extras(columns: Collection[str], trajectories: bool, evaluate_every: int | None) -> set[str]:
    names = set(columns)
    if trajectories:
        names.add(TRAJECTORIES)
    if evaluate_every:
        names.discard(EXPLOIT)
        names.add(f"{EXPLOIT} with evaluate_every {evaluate_every}")
    return names


def _with_stored_settings(runs: Sequence[Run], index: Index) -> list[Run]:
    """What the user has left to our defaults goes on as the folder began, so that its runs stay comparable."""
    specs: dict[tuple[str, str], tuple[EnvSpec, AgentSpec]] = {}
    for pair, run in {run.key[:2]: run for run in runs}.items():
        env, agent = run.env, run.agent
        if stored := index.get(env.label):
            if stored.get("seed_bits", env._seed_bits) != env._seed_bits:
                env = dataclasses.replace(env, _seed_bits=stored["seed_bits"])
            if agent.label in stored["agents"]:
                agent = _with_stored_defaults(agent, stored["agents"][agent.label])
        specs[pair] = env, agent
    return [dataclasses.replace(run, env=specs[run.key[:2]][0], agent=specs[run.key[:2]][1]) for run in runs]


def _with_stored_defaults(agent: AgentSpec, stored: AgentSettings) -> AgentSpec:
    if agent._given is None or stored["name"] != agent.name or may_be_equal(stored["settings"], agent._stored):
        return agent
    if not set(stored.get("given", ())) <= set(agent._given):
        return agent
    given = {name: agent.settings[name] for name in agent._given}
    agent = dataclasses.replace(agent, settings=stored["settings"] | given)
    if may_be_equal(stored["settings"], agent._stored):
        warnings.warn(f"the runs of {agent.label} keep this folder's settings, not today's defaults", stacklevel=1)
    return agent
