"""All that a saved agent holds. Loading conditions on its data again, in the same batches."""

import dataclasses
import itertools
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
import numpy as np

from gp_mdp_envs.checks import Array
from gp_mdp_envs.functions.prior import Prior
from psrl_agent.agents.adapters.interface import EnvInterface
from psrl_agent.agents.experience import Experience, Transitions
from psrl_agent.agents.outliers import screened
from psrl_agent.agents.plant import Plant
from psrl_agent.agents.storage import plants
from psrl_agent.agents.storage.archive import AGENT, File, damaged, read_archive, write_archive
from psrl_agent.agents.storage.migrations import MIGRATIONS
from psrl_agent.agents.storage.plain_data import USERS_OWN, decode, decode_interface, encode, encode_interface
from psrl_agent.models.learned.model import Fit

WARM = "warm_start/"


class Lineage(NamedTuple):
    algorithm: str
    """The nearest class of ours."""
    subclasses: list[str]
    """A user's, from that one down."""

    @classmethod
    def of(cls, agent: type) -> "Lineage":
        ours = next(base for base in agent.__mro__ if base.__module__.startswith("psrl_agent."))
        return cls(ours.__name__, [base.__name__ for base in agent.__mro__[::-1] if issubclass(base, ours)][1:])

    def is_akin(self, other: "Lineage") -> bool:
        """Whether one extends the other."""
        shared = min(len(self.subclasses), len(other.subclasses))
        return self.algorithm == other.algorithm and self.subclasses[:shared] == other.subclasses[:shared]


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    lineage: Lineage
    settings: dict[str, Any]
    interface: EnvInterface | None
    entropy: Any
    episodes_started: int
    timesteps: int
    history: list[dict[str, Any]]
    experience: Experience
    fits: dict[str, Fit]
    warm_start: dict[str, Array]

    def write(self, file: File) -> None:
        settings, experience = (
            {"plant": self.settings["plant"] and Plant()} | plants.apart(self.settings),
            self.experience,
        )
        if self.interface and isinstance(settings["prior"], Prior):  # a GPyTorch kernel becomes plain numbers
            settings["prior"] = settings["prior"].frozen(self.interface.task.input_dim)
        header = self.lineage._asdict() | {
            "settings": {name: encode(value) for name, value in settings.items()},
            "world": self.interface and encode_interface(self.interface),
            "entropy": str(self.entropy),
            "episodes_started": self.episodes_started,
            "timesteps": self.timesteps,
            "history": self.history,
            "outliers": experience.outliers,
            "fits": msgspec.to_builtins(self.fits, enc_hook=np.ndarray.tolist),
        }
        arrays = experience.data._asdict() if experience.size else {}
        arrays |= {WARM + name: array for name, array in self.warm_start.items()}
        write_archive(file, AGENT, header, arrays | {"batch_sizes": np.diff(experience.starts).astype(np.int64)})

    @classmethod
    def read(cls, file: File, reader: Lineage, *, given: dict[str, Any], at_hand: dict[str, Any]) -> "Snapshot":
        """`given` settings replace the saved ones. Those `at_hand` stand in only for code, which no file holds."""
        header, arrays = read_archive(file, AGENT)
        try:
            while header["version"] != AGENT.version:
                header = MIGRATIONS[header["version"]](header)
            saved = _decoded(header, arrays)
        except (KeyError, TypeError, ValueError, AttributeError, IndexError) as error:
            raise damaged(file, AGENT, error) from error
        if not saved.lineage.is_akin(reader):
            name = [saved.lineage.algorithm, *saved.lineage.subclasses][-1]
            raise ValueError(f"{file} holds a {name} agent; load it with {name}.load")
        given, at_hand = plants.apart(given), plants.apart(at_hand)
        code = [name for name, value in header["settings"].items() if value == USERS_OWN and name not in given]
        given = given | {name: at_hand[name] for name in code if encode(at_hand.get(name)) == USERS_OWN}
        if missing := [f"{name}=" for name in code if name not in given]:
            raise ValueError(f"{file} holds no code, so pass the agent's {' and '.join(missing)} to load again")
        return saved._with(given, is_screened=header["outliers"] is not None)

    def _with(self, given: dict[str, Any], *, is_screened: bool) -> "Snapshot":
        changes: dict[str, Any] = {"settings": plants.together(self.settings | given)}
        if given.get("seed", self.settings["seed"]) != self.settings["seed"]:
            changes["entropy"] = np.random.SeedSequence(given["seed"]).entropy
        if self.interface and "horizon" in given:
            changes["interface"] = self.interface.with_horizon(given["horizon"])
        experience, screens = self.experience, changes["settings"].get("screen_outliers", True)
        if not screens:
            experience = dataclasses.replace(experience, outliers=())
        elif self.interface and experience.size and not (is_screened and self.settings.get("screen_outliers", True)):
            whole = screened(
                Experience().extended(experience.data),
                self.interface.task,
                changes["settings"].get("plant"),
                is_log=bool(self.interface.stated),
            )
            experience = dataclasses.replace(experience, outliers=whole.outliers)
        if experience.outliers != self.experience.outliers:
            changes |= {"experience": experience, "fits": {}}
        return dataclasses.replace(self, **changes)


def _decoded(header: dict[str, Any], arrays: dict[str, Array]) -> Snapshot:
    interface = header["world"] and decode_interface(header["world"])
    experience = _experience(arrays, interface, msgspec.convert(header["outliers"] or (), tuple[int, ...]))
    fits = msgspec.convert(header["fits"], dict[str, Fit], dec_hook=lambda kind, value: np.array(value, dtype=float))
    if not fits.keys() <= {"posterior", "rewards"} or any(fit.rows > experience.size for fit in fits.values()):
        raise ValueError("its fits are not of its data")
    return Snapshot(
        lineage=msgspec.convert([header["algorithm"], header["subclasses"]], Lineage),
        settings={name: decode(value) for name, value in header["settings"].items()},
        interface=interface,
        entropy=int(header["entropy"]),
        episodes_started=int(header["episodes_started"]),
        timesteps=int(header["timesteps"]),
        history=list(header["history"]),
        experience=experience,
        fits=fits,
        warm_start={name.removeprefix(WARM): array for name, array in arrays.items() if name.startswith(WARM)},
    )


def _experience(arrays: dict[str, Array], interface: Any, outliers: tuple[int, ...]) -> Experience:
    sizes = arrays["batch_sizes"]
    if not len(sizes):
        return Experience()
    data, count = Transitions(*(arrays[name] for name in Transitions._fields)), int(sizes.sum())
    states, actions = (count, interface.task.state_dim), (count, interface.task.action_dim)
    if [column.shape for column in data] != [states, actions, states, (count,), (count,)] or sizes.min() < 1:
        raise ValueError("its arrays have the wrong shapes")
    if not all(np.isfinite(column).all() for column in data[:3]):
        raise ValueError("its transitions are not finite")
    starts = tuple(itertools.accumulate(sizes.tolist(), initial=0))
    batches = map(Transitions, *(np.split(column, starts[1:-1]) for column in data))
    return Experience(tuple(batches), starts, outliers)
