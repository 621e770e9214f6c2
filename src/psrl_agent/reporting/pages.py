"""Self-contained HTML pages. Whatever a template is given is escaped, so users' text stays text."""

import base64
from typing import Any

import jinja2

from psrl_agent.reporting.tables import number


def render(template: str, **values: Any) -> str:
    loader = jinja2.PackageLoader("psrl_agent.reporting")
    templates = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    templates.filters |= {"base64": lambda data: base64.b64encode(data).decode(), "number": number}
    return templates.get_template(template).render(values).lstrip()
