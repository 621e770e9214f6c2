"""Which of an agent's models may act on its plant. The rule is `gp_control`'s."""

from typing import NamedTuple

from gp_control.model.verdict import Verdict, objection, verdict_on
from psrl_agent.agents.knowledge import Knowledge


class Commissioning(NamedTuple):
    latest: Knowledge
    """With all the data."""
    in_service: Knowledge | None
    """What plans are made on: the latest, an earlier one, or none."""
    objection: str | None = None
    """To the latest, if there is enough to plan on."""

    @classmethod
    def of(cls, latest: Knowledge, present: Knowledge | None) -> "Commissioning":
        """Without a plant nothing is at stake, and any model is played."""
        belief = latest.belief
        if not (belief.settings.plant and belief.is_judged):
            return cls(latest, latest if belief.can_plan else None)
        if present is latest or not belief.can_plan:
            return cls(latest, present)
        against = objection(belief.model, verdict_of(latest), present.belief.model if present else None)
        return cls(latest, present if against else latest, against)


def verdict_of(knowledge: Knowledge) -> Verdict:
    return verdict_on(knowledge.belief.model, knowledge.interface.names, knowledge.belief.known.reward)
