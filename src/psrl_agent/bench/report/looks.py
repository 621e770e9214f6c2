"""Changes to how a folder's report is shown, checked against its agents."""

from collections.abc import Mapping, Sequence

from psrl_agent.bench.specs.spec import check_text
from psrl_agent.bench.specs.spelling import known_keys, known_name
from psrl_agent.bench.store.results import EnvResults, relabelled
from psrl_agent.bench.store.schema import Look
from psrl_agent.reporting.frames import shown_label, unswept


def changed(
    look: Look, results: Sequence[EnvResults], labels: Mapping[str, str], reference: str | None, width: str | None
) -> Look:
    """An agent goes by its stored label, or the one that it is shown with."""
    agents = [agent for env in results for agent in env.agents]
    stored = [label for agent in agents for label in (agent.label, unswept(agent.label, agent.spec.get("swept", ())))]
    known = {shown_label(label, look.labels): label for label in stored} | {label: label for label in stored}
    labels = {known[old]: new for old, new in known_keys("agent", labels, known).items()}
    for label in labels.values():
        check_text("label", label)
    merged = {old: new for old, new in (look.labels | labels).items() if old != new}
    for env in relabelled(results, merged):
        if len({agent.label for agent in env.agents}) < len(env.agents):
            if not labels:  # an agent that has joined since bears one that is remembered for another
                return changed(Look({}, look.reference, look.width), results, {}, reference, width)
            raise ValueError(f"these labels would give two agents on {env.label} the same one")
    if reference is not None:
        whole = {shown_label(agent.label, merged): agent.label for agent in agents} | {a.label: a.label for a in agents}
        reference = whole[known_name("reference", reference, whole)]
    return Look(merged, reference or look.reference, "page" if (width or look.width) == "page" else "column")
