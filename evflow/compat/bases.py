"""Airflow's base classes that evflow itself has no use for."""

import copy
import logging
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from evflow.sdk.context import Context
from evflow.sdk.templates import Renderer, template_fields_of


class LoggingMixin:
    def __init__(self, context: object = None) -> None:
        super().__init__()

    @classmethod
    def logger(cls) -> logging.Logger:
        return logging.getLogger(f"{cls.__module__}.{cls.__name__}")

    @cached_property
    def log(self) -> logging.Logger:
        return self.logger()


class BaseNotifier(LoggingMixin):
    """A callback whose `template_fields` are rendered before `notify` is called."""

    template_fields: Sequence[str] = ()
    template_ext: Sequence[str] = ()

    def notify(self, context: Context) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must implement notify(self, context)")

    def __call__(self, context: Context) -> Any:
        notifier = copy.copy(self)  # one may serve as several callbacks of a task
        context = Context(context, **{name: getattr(self, name) for name in template_fields_of(self)})
        Renderer(context.get("dag"), context, self.template_ext).render_fields(notifier)
        return notifier.notify(context)
