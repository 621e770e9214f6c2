"""An episode in service, as a file that is small enough to write at every step."""

from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from gp_mdp_envs.checks import Array
from psrl_agent.agents.estimate import Load, Repeats, StateEstimate
from psrl_agent.agents.storage.archive import File, Format, damaged, read_archive, write_archive
from psrl_agent.planning.mpc.search import Plans

EPISODE = Format("psrl-episode", 1, "a saved episode")
ROWS = "observations", "actions", "extremes"
FILTERS: dict[str, Any] = {"load": Load, "repeats": Repeats}


class Header(msgspec.Struct):
    index: int
    """Among the agent's episodes, which decides its random numbers."""
    step: int
    transitions: int
    """That the agent had when the episode began."""
    trusted: int
    disagreement: float


@dataclass(frozen=True)
class SavedEpisode:
    header: Header
    estimate: StateEstimate
    action: Array
    moves: list[tuple[Array, Array]]
    """What the model has learned from in the episode."""
    plan: Plans | None

    def write(self, file: File) -> None:
        estimate, size = self.estimate, self.estimate.extremes.shape[1]
        arrays = {"action": self.action} | {name: getattr(estimate, name) for name in ROWS}
        for part in FILTERS:
            fields = vars(getattr(estimate, part)).items()
            arrays |= {f"{part}/{name}": np.full(size, value, float) for name, value in fields}
        if self.moves:
            arrays["inputs"], arrays["targets"] = map(np.array, zip(*self.moves, strict=True))
        if self.plan:
            arrays |= {f"plan/{name}": part for name, part in self.plan._asdict().items()}
        write_archive(file, EPISODE, msgspec.structs.asdict(self.header), arrays)

    @classmethod
    def read(cls, file: File, *, size: int, actions: int) -> "SavedEpisode":
        """`size` and `actions` are the agent's numbers of observed coordinates and of actions."""
        fields, arrays = read_archive(file, EPISODE)
        try:
            saved = cls._decoded(msgspec.convert(fields, Header), arrays)
        except (KeyError, TypeError, ValueError, IndexError) as error:
            raise damaged(file, EPISODE, error) from error
        if (saved.estimate.extremes.shape[1], len(saved.action)) != (size, actions):
            raise ValueError(
                f"{file} is of another plant than this agent's, with {size} readings and {actions} actions"
            )
        return saved

    @classmethod
    def _decoded(cls, header: Header, arrays: dict[str, Array]) -> "SavedEpisode":
        if min(header.index, header.step) < 0 or not all(np.isfinite(each).all() for each in arrays.values()):
            raise ValueError("its numbers are out of range")
        size, action = len(arrays["observations"][0]), arrays["action"].ravel()
        rows: dict[str, Any] = {
            name: arrays[name].reshape(-1, len(action) if name == "actions" else size) for name in ROWS
        }
        filters = {
            part: kind(**{name: arrays[f"{part}/{name}"].reshape(size) for name in kind.__dataclass_fields__})
            for part, kind in FILTERS.items()
        }
        estimate = StateEstimate(**rows, **filters, trusted=header.trusted, disagreement=header.disagreement)
        plan = Plans(*(arrays[f"plan/{name}"] for name in Plans._fields)) if "plan/x" in arrays else None
        moves = list(zip(arrays.get("inputs", ()), arrays.get("targets", ()), strict=True))
        return cls(header, estimate, action, moves, plan)
