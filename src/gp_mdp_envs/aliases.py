"""Names that released programs and stored files hold, and what they stand for now."""

import importlib
import sys
from typing import Any

# The first three are entry points. Theory folders name the agents that played their runs by the last.
MOVED = {
    "gp_mdp_envs.env": "gp_mdp_envs.envs.gpmdp",
    "gp_mdp_envs.bandit": "gp_mdp_envs.envs.bandit",
    "gp_mdp_envs.vector": "gp_mdp_envs.envs.vector",
    "psrl_agent.theory.watched": "psrl_agent.theory.variants",
}


def install(package: str) -> None:
    """Make the old names of a package's modules importable. The package calls this as it is imported."""
    for old, new in MOVED.items():
        parent, _, name = old.rpartition(".")
        if parent == package:
            sys.modules[old] = importlib.import_module(new)
            setattr(sys.modules[package], name, sys.modules[old])


class RenamedMembers:
    """For `Agent`, whose subclasses may define or call `_believe` for `believe`, and use `_own_settings`."""

    own_settings: dict[str, Any]

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name, other in (("believe", "_believe"), ("_believe", "believe")):
            if name in vars(cls) and other not in vars(cls):
                setattr(cls, other, vars(cls)[name])

    @property
    def _own_settings(self) -> dict[str, Any]:
        return self.own_settings

    @_own_settings.setter
    def _own_settings(self, settings: dict[str, Any]) -> None:
        self.own_settings = settings
