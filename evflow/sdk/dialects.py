"""Whose DAG it is: evflow's own, or one written for Airflow, which must go on meaning what it meant there."""

import sys
from dataclasses import dataclass
from datetime import timedelta

from evflow.sdk import arguments


@dataclass(frozen=True)
class Dialect:
    is_airflow: bool  # lets pass what evflow's own DAGs refuse; docs/airflow.md lists the rest
    owner: str
    catchup: bool = True
    schedule: timedelta | None = None  # of a DAG that names none
    runs_cover_intervals: bool = True  # if not, a cron string or a timedelta dates each run at its tick

    def flag(self, what: str, value: object) -> bool:
        return bool(value) if self.is_airflow else arguments.flag(what, value)

    def whole_number(self, what: str, value: object, least: int) -> int:
        if self.is_airflow and str(value).removesuffix(".0").strip().isdecimal():
            value = int(float(str(value)))
        return arguments.whole_number(what, value, least)


EVFLOW = Dialect(is_airflow=False, owner="evflow")
AIRFLOW_2 = Dialect(is_airflow=True, owner="airflow", schedule=timedelta(days=1))
AIRFLOW_3 = Dialect(is_airflow=True, owner="airflow", catchup=False, runs_cover_intervals=False)


def assumed() -> Dialect:
    """For what belongs to no DAG yet."""
    return AIRFLOW_2 if "airflow" in sys.modules else EVFLOW
