"""Filling in a task's arguments just before it runs."""

import shlex
from typing import Any

from jinja2 import StrictUndefined
from jinja2.sandbox import SandboxedEnvironment

from evflow.sdk.context import Context
from evflow.sdk.wiring import TaskOutput

_jinja = SandboxedEnvironment(undefined=StrictUndefined, keep_trailing_newline=True)
_jinja.filters["quote"] = lambda value: shlex.quote(str(value))


def render(value: Any, context: Context) -> Any:
    """One pass, so that text which comes from an event or another task is never taken for a template."""
    if isinstance(value, TaskOutput):
        return value._resolve(context)
    if isinstance(value, str):
        return _jinja.from_string(value).render(context) if "{{" in value or "{%" in value else value
    if not isinstance(value, dict | list | tuple | set):
        return value
    items = list(value.values() if isinstance(value, dict) else value)
    rendered = [render(item, context) for item in items]
    if all(after is before for after, before in zip(rendered, items, strict=True)):
        return value
    if isinstance(value, dict):
        return dict(zip(value, rendered, strict=True))
    return getattr(value, "_make", type(value))(rendered)  # _make builds a named tuple
