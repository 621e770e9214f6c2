"""A saved agent. Loading conditions on its data again, in the same batches. docs/formats.md describes the file."""

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec

from gp_control.archive import File, Format, damaged, read_archive, write_archive
from gp_control.data.dataset import Dataset
from gp_control.model.fit import Fit
from gp_control.seeding import entropy_of
from gp_control.storage import StoredFit, StoredService, arrays_of, dataset_from
from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions.prior import Prior
from psrl_agent.agents.adapters.callbacks import EpisodeRecord
from psrl_agent.agents.adapters.interface import EnvInterface
from psrl_agent.agents.knowledge import screened
from psrl_agent.agents.plant import FUNCTIONS, Plant, as_plant
from psrl_agent.agents.schemas import USERS_OWN, StoredAgent, StoredWorld, decode, encode
from psrl_agent.agents.settings import Settings
from psrl_agent.importing import is_ours

AGENT = Format("psrl-agent", 4, "a saved agent")
WARM_START = "warm_start/"
Arguments = dict[str, Any]
"""A user's, by name."""


class Lineage(NamedTuple):
    algorithm: str
    """The nearest class of ours."""
    subclasses: list[str]
    """A user's, from that one down."""

    @classmethod
    def of(cls, agent: type) -> "Lineage":
        ours = next(base for base in agent.__mro__ if is_ours(base.__module__))
        return cls(ours.__name__, [base.__name__ for base in agent.__mro__[::-1] if issubclass(base, ours)][1:])

    def is_akin(self, other: "Lineage") -> bool:
        """Whether one extends the other."""
        shared = min(len(self.subclasses), len(other.subclasses))
        return self.algorithm == other.algorithm and self.subclasses[:shared] == other.subclasses[:shared]


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    lineage: Lineage
    settings: Arguments
    interface: EnvInterface | None
    entropy: int
    episodes_started: int
    timesteps: int
    history: list[EpisodeRecord]
    dataset: Dataset
    fits: dict[str, Fit]
    in_service: tuple[Dataset, dict[str, Fit]] | None
    """The data and the fits of the model that acts on a plant."""
    warm_start: dict[str, Array]

    def write(self, file: File) -> None:
        settings = {"plant": Plant() if self.settings["plant"] else None} | _functions_apart(self.settings)
        if self.interface and isinstance(settings["prior"], Prior):  # a GPyTorch kernel becomes plain numbers
            settings["prior"] = settings["prior"].frozen(self.interface.task.input_dim)
        header = StoredAgent(
            algorithm=self.lineage.algorithm,
            subclasses=self.lineage.subclasses,
            settings={name: encode(value) for name, value in settings.items()},
            world=StoredWorld.of(self.interface) if self.interface else None,
            entropy=str(self.entropy),
            episodes_started=self.episodes_started,
            timesteps=self.timesteps,
            history=[dict(record) for record in self.history],
            outliers=self.dataset.outliers,
            fits={name: StoredFit.of(fit) for name, fit in self.fits.items()},
            in_service=StoredService.of(*self.in_service) if self.in_service else None,
        )
        arrays = arrays_of(self.dataset) | {WARM_START + name: array for name, array in self.warm_start.items()}
        write_archive(file, AGENT, msgspec.to_builtins(header), arrays)

    @classmethod
    def read(cls, file: File, reader: Lineage, *, given: Arguments, at_hand: Arguments) -> "Snapshot":
        """`given` settings replace the saved ones. Those `at_hand` stand in only for code, which no file holds."""
        fields, arrays = read_archive(file, AGENT)
        try:
            header = msgspec.convert(_migrated(fields), StoredAgent)
            saved = _decoded(header, arrays)
        except (KeyError, TypeError, ValueError, AttributeError, IndexError) as error:
            raise damaged(file, AGENT, error) from error
        if not saved.lineage.is_akin(reader):
            name = [saved.lineage.algorithm, *saved.lineage.subclasses][-1]
            raise ValueError(f"{file} holds a {name} agent; load it with {name}.load")
        given, at_hand = _functions_apart(given), _functions_apart(at_hand)
        code = [name for name, value in header.settings.items() if value == USERS_OWN and name not in given]
        given = given | {name: at_hand[name] for name in code if encode(at_hand.get(name)) == USERS_OWN}
        if missing := [f"{name}=" for name in code if name not in given]:
            raise ValueError(f"{file} holds no code, so pass the agent's {' and '.join(missing)} to load again")
        was_screened = header.outliers is not None and saved.settings.get("screen_outliers", True)
        return saved._with(given)._screened(was_screened=was_screened)

    def _with(self, given: Arguments) -> "Snapshot":
        entropy, interface = self.entropy, self.interface
        if given.get("seed", self.settings["seed"]) != self.settings["seed"]:
            entropy = entropy_of(Settings(seed=given["seed"]).seed)
        if interface and "horizon" in given:
            interface = interface.with_horizon(given["horizon"])
        if "plant" in given and self.settings.get("plant"):
            _require_limits_kept(self.settings["plant"], given["plant"] or Plant())
        settings = _functions_together(self.settings | given)
        return dataclasses.replace(self, settings=settings, entropy=entropy, interface=interface)

    def _screened(self, *, was_screened: bool) -> "Snapshot":
        """As its settings now ask. Other outliers need another fit."""
        outliers = self.dataset.outliers
        if not self.settings.get("screen_outliers", True):
            outliers = ()
        elif self.interface and self.dataset.size and not was_screened:
            task, whole = self.interface.task, Dataset().extended(self.dataset.data)
            plant = (self.settings.get("plant") or Plant()).spec(task)
            outliers = screened(whole, self.interface, plant, is_log=bool(self.interface.stated)).outliers
        if outliers == self.dataset.outliers:
            return self
        return dataclasses.replace(self, dataset=self.dataset.with_outliers(set(outliers)), fits={}, in_service=None)


def _migrated(header: dict[str, Any]) -> dict[str, Any]:
    """As it came from a file, of any version."""
    if header["version"] == 1:  # its data have not been screened for outliers
        if (world := header["world"]) and world["task"]:
            world = world | {"task": world["task"] | {"horizon": world["horizon"]}}
        header = header | {"version": 2, "subclasses": [], "outliers": None, "world": world}
    if header["version"] == 2:  # its fits were of another model, so its data are fitted again
        header = header | {"version": 3, "fits": {}}
    if header["version"] == 3:  # its model is judged before it next acts
        header = header | {"version": 4, "in_service": None}
    if header["version"] != AGENT.version:
        raise ValueError(f"there was no version {header['version']}")
    return header


def _decoded(header: StoredAgent, arrays: dict[str, Array]) -> Snapshot:
    interface = header.world.restored() if header.world else None
    size, actions = (interface.task.state_dim, interface.task.action_dim) if interface else (0, 0)
    dataset = dataset_from(arrays, header.outliers or (), size=size, actions=actions)
    if any(fit.rows > dataset.size for fit in header.fits.values()) or not header.fits.keys() <= {
        "posterior",
        "rewards",
    }:
        raise ValueError("its fits are not of its data")
    return Snapshot(
        lineage=Lineage(header.algorithm, header.subclasses),
        settings={name: decode(value) for name, value in header.settings.items()},
        interface=interface,
        entropy=int(header.entropy),
        episodes_started=header.episodes_started,
        timesteps=header.timesteps,
        history=header.history,  # type: ignore[arg-type]  # a user may have added to the records
        dataset=dataset,
        fits={name: fit.restored() for name, fit in header.fits.items()},
        in_service=header.in_service.restored(dataset) if header.in_service else None,
        warm_start={
            name.removeprefix(WARM_START): array for name, array in arrays.items() if name.startswith(WARM_START)
        },
    )


def _require_limits_kept(saved: Plant, given: Plant) -> None:
    """Whoever restates a plant to change one field easily forgets another."""
    lost = {i: ends for i, ends in saved.limits.items() if i not in given.limits and ends != (None, None)}
    if lost:
        raise ValueError(f"load would lose the limits {lost}. State them again; to lift one, give it as (None, None)")
    if saved.rate_limit and not given.rate_limit:
        raise ValueError(f"load would lose the rate_limit {saved.rate_limit}. State it again, or give a very wide one")


def _functions_apart(settings: Arguments) -> Arguments:
    """In a file, a plant's functions stand beside the other settings, so they are asked for again as `reward` is."""
    plant = as_plant(settings.get("plant"))
    if plant is None:
        return settings
    functions = {name: function for name in FUNCTIONS if (function := vars(plant)[name]) is not None}
    data = dataclasses.replace(plant, physics=None, constraints=None, controller=None)
    others = {name: value for name, value in settings.items() if name != "plant"}
    # One that holds only functions is their carrier, and does not wipe out the saved limits.
    return functions | others | ({} if functions and data == Plant() else {"plant": data})


def _functions_together(settings: Arguments) -> Arguments:
    functions = {name: settings[name] for name in FUNCTIONS if settings.get(name) is not None}
    others = {name: value for name, value in settings.items() if name not in FUNCTIONS}
    if not functions:
        return others
    return others | {"plant": dataclasses.replace(settings.get("plant") or Plant(), **functions)}


class classmethod_with_instance:
    """A class method that is also told which instance it was called on, if any."""

    def __init__(self, method: Callable[..., object]) -> None:
        self._method = method

    def __get__(self, instance: object, owner: type) -> Callable[..., Any]:
        bound = functools.partial(self._method, owner, instance)
        bound.__doc__ = self._method.__doc__
        return bound
