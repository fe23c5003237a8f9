from evflow.sdk.context import Context
from evflow.sdk.operator import BaseOperator

__all__ = ["EmptyOperator"]


class EmptyOperator(BaseOperator):
    """Does nothing, and starts no process. It joins branches, or publishes its outlets."""

    def execute(self, context: Context) -> None:
        pass

    def _is_empty(self) -> bool:
        return type(self).execute is EmptyOperator.execute
