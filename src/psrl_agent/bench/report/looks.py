"""How a folder's report is shown: changes to that, checked against its agents, and their effect."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from msgspec import structs

from psrl_agent.bench.specs.spec import check_text
from psrl_agent.bench.specs.spelling import known_keys, known_name
from psrl_agent.bench.store.results import AgentResults, EnvResults, relabelled
from psrl_agent.bench.store.schema import Look
from psrl_agent.reporting.frames import shown_label, unswept


def changed(
    look: Look,
    results: Sequence[EnvResults],
    *,
    labels: Mapping[str, str] | None = None,
    reference: str | None = None,
    width: str | None = None,
    order: Sequence[str] | None = None,
    hidden: Sequence[str] | None = None,
) -> Look:
    """An agent goes by its stored label, or the one that it is shown with. None leaves a setting as it is."""
    agents = [agent for env in results for agent in env.agents]
    stored = [label for agent in agents for label in _labels_of(agent)]

    def known(shown: Mapping[str, str]) -> dict[str, str]:
        return {shown_label(label, shown): label for label in stored} | {label: label for label in stored}

    before = known(look.labels)
    labels = {before[old]: new for old, new in known_keys("agent", labels or {}, before).items()}
    for label in labels.values():
        check_text("label", label)
    merged = {old: new for old, new in (look.labels | labels).items() if old != new}
    for env in relabelled(results, merged):
        if len({agent.label for agent in env.agents}) < len(env.agents):
            if labels:
                raise ValueError(f"these labels would give two agents on {env.label} the same one")
            merged = {}  # an agent that has joined since bears one that is remembered for another
    look = structs.replace(look, labels=merged, width=width or look.width)
    now = known(merged)
    if reference is not None:
        whole = {shown_label(agent.label, merged): agent.label for agent in agents} | {a.label: a.label for a in agents}
        look.reference = whole[known_name("reference", reference, whole)]
    if order is not None:
        look.order = _stored_labels(order, now)
    if hidden is not None:
        look.hidden = _stored_labels(hidden, now)
    if not arranged(results, look):
        if hidden:
            raise ValueError("that would hide every agent")
        look.hidden = []
    return look


def _stored_labels(given: Sequence[str], known: Mapping[str, str]) -> list[str]:
    """Of agents as they were typed, one by one or joined by commas."""
    typed = [part.strip() for each in given for part in ([each] if each in known else each.split(","))]
    return [known[known_name("agent", each, known)] for each in typed if each]


def arranged(results: Sequence[EnvResults], look: Look) -> list[EnvResults]:
    """Without the hidden agents, and with those that have been ordered first."""

    def place(agent: AgentResults) -> int:
        return next((look.order.index(each) for each in _labels_of(agent) if each in look.order), len(look.order))

    envs = [
        replace(env, agents=sorted((a for a in env.agents if not set(_labels_of(a)) & set(look.hidden)), key=place))
        for env in results
    ]
    return [env for env in envs if env.agents]


def _labels_of(agent: AgentResults) -> tuple[str, str]:
    """Its own, and that of the sweep that made it."""
    return agent.label, unswept(agent.label, agent.spec.get("swept", ()))
