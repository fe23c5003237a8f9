"""DAGs with Airflow's defaults."""

from typing import NoReturn

from evflow.compat.absences import absence
from evflow.sdk import dag as own
from evflow.sdk import dialects


class DAG(own.DAG):
    _dialect = dialects.AIRFLOW_2

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(absence(f"airflow.DAG.{name}"))


class SdkDAG(DAG):
    _dialect = dialects.AIRFLOW_3


dag = own.dag_decorator(DAG)
sdk_dag = own.dag_decorator(SdkDAG)
