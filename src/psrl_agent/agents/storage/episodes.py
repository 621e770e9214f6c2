"""An episode in service, as a file that is small enough to write at every step."""

from dataclasses import dataclass

import msgspec
import numpy as np

from gp_mdp_envs.checks import Array
from psrl_agent.agents.estimate import Load, StateEstimate
from psrl_agent.agents.storage.archive import File, Format, damaged, read_archive, write_archive
from psrl_agent.planning.mpc.search import Plans

EPISODE = Format("psrl-episode", 1, "a saved episode")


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
        estimate, load = self.estimate, vars(self.estimate.load)
        arrays = {name: getattr(estimate, name) for name in ("observations", "actions", "extremes")}
        arrays |= {f"load/{name}": np.full(estimate.extremes.shape[1], value, float) for name, value in load.items()}
        arrays |= {"action": self.action} | dict(
            zip(("inputs", "targets"), map(np.array, zip(*self.moves, strict=True)), strict=False)
        )
        arrays |= {f"plan/{name}": part for name, part in (self.plan._asdict() if self.plan else {}).items()}
        write_archive(file, EPISODE, msgspec.structs.asdict(self.header), arrays)

    @classmethod
    def read(cls, file: File, *, size: int, actions: int) -> "SavedEpisode":
        """`size` and `actions` are the agent's numbers of observed coordinates and of actions."""
        fields, arrays = read_archive(file, EPISODE)
        try:
            header = msgspec.convert(fields, Header)
            load = Load(**{name: arrays[f"load/{name}"].reshape(-1) for name in Load.__dataclass_fields__})
            rows = arrays["observations"], arrays["actions"], arrays["extremes"]
            plan = Plans(*(arrays[f"plan/{name}"] for name in Plans._fields)) if "plan/x" in arrays else None
            moves = list(zip(arrays.get("inputs", ()), arrays.get("targets", ()), strict=True))
            sizes = (
                [each.shape[1:] for each in rows],
                arrays["action"].shape,
                {each.shape for each in vars(load).values()},
            )
            if min(header.index, header.step - 1, len(rows[0]) - 1) < 0 or not all(
                np.isfinite(each).all() for each in arrays.values()
            ):
                raise ValueError("its numbers are out of range")
        except (KeyError, TypeError, ValueError) as error:
            raise damaged(file, EPISODE, error) from error
        if sizes != ([(size,), (actions,), (size,)], (actions,), {(size,)}):
            raise ValueError(
                f"{file} is of another plant than this agent's, which has {size} readings and {actions} actions"
            )
        return cls(
            header, StateEstimate(*rows, header.trusted, load, header.disagreement), arrays["action"], moves, plan
        )
