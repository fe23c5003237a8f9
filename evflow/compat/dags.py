"""DAGs with Airflow's defaults."""

from evflow.sdk import dag as own
from evflow.sdk import dialects


class DAG(own.DAG):
    _dialect = dialects.AIRFLOW_2


class SdkDAG(DAG):
    _dialect = dialects.AIRFLOW_3


dag = own.dag_decorator(DAG)
sdk_dag = own.dag_decorator(SdkDAG)
