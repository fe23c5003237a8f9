import logging
from typing import Any

from evflow.sdk.connections import Connection

__all__ = ["BaseHook"]


class BaseHook:
    log = logging.getLogger("evflow.task")

    def __init__(self, logger_name: str | None = None) -> None:
        super().__init__()
        if logger_name:
            self.log = logging.getLogger(logger_name)

    @classmethod
    def get_connection(cls, conn_id: str) -> Connection:
        return Connection.get(conn_id)

    def get_conn(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must implement get_conn(self)")
