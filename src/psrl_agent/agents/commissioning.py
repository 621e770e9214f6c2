"""Which of an agent's models may act on its plant. The rule is `gp_control`'s."""

from typing import NamedTuple

from gp_control.model.verdict import Verdict, objection, suits_a_trial, verdict_on
from psrl_agent.agents.knowledge import Knowledge


class Commissioning(NamedTuple):
    latest: Knowledge
    """With all the data."""
    in_service: Knowledge | None
    """What service plans on: the latest, an earlier one, or none."""
    in_trials: Knowledge | None
    objection: str | None = None
    """To the latest, if there is enough to plan on."""

    @classmethod
    def of(cls, latest: Knowledge, present: Knowledge | None) -> "Commissioning":
        """Without a plant nothing is at stake, and any model is played."""
        belief = latest.belief
        if not (belief.settings.plant and belief.is_judged):
            return cls(latest, latest, latest) if belief.can_plan else cls(latest, None, None)
        if present is latest or not belief.can_plan:
            return cls(latest, present, present)
        verdict = verdict_of(latest)
        if against := objection(belief.model, verdict, present.belief.model if present else None):
            return cls(latest, present, latest if suits_a_trial(belief.plant, verdict) else present, against)
        return cls(latest, latest, latest)

    def planned_on(self, *, on_mean: bool) -> Knowledge | None:
        return self.in_service if on_mean else self.in_trials


def verdict_of(knowledge: Knowledge) -> Verdict:
    return verdict_on(knowledge.belief.model, knowledge.interface.names, knowledge.belief.known.reward)
