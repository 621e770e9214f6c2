"""In a file, a plant's functions stand beside the other settings, so they are asked for again as `reward` is."""

import dataclasses
from typing import Any

from psrl_agent.agents.plant import FUNCTIONS, Plant, as_plant


def apart(settings: dict[str, Any]) -> dict[str, Any]:
    if (plant := as_plant(settings.get("plant"))) is None:
        return settings
    functions = {name: getattr(plant, name) for name in FUNCTIONS if getattr(plant, name) is not None}
    data = dataclasses.replace(plant, physics=None, constraints=None, controller=None)
    others = {name: value for name, value in settings.items() if name != "plant"}
    # One that holds only functions is their carrier, and does not wipe out the saved limits.
    return functions | others | ({} if functions and data == Plant() else {"plant": data})


def together(settings: dict[str, Any]) -> dict[str, Any]:
    functions = {name: settings[name] for name in FUNCTIONS if settings.get(name) is not None}
    others = {name: value for name, value in settings.items() if name not in FUNCTIONS}
    return (
        others | {"plant": dataclasses.replace(settings.get("plant") or Plant(), **functions)} if functions else others
    )
