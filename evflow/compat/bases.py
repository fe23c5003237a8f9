"""Airflow's base classes that evflow itself has no use for."""

import logging
from functools import cached_property


class LoggingMixin:
    def __init__(self, context: object = None) -> None:
        super().__init__()

    @classmethod
    def logger(cls) -> logging.Logger:
        return logging.getLogger(f"{cls.__module__}.{cls.__name__}")

    @cached_property
    def log(self) -> logging.Logger:
        return self.logger()
