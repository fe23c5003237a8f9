"""`airflow.configuration.conf`."""

import os


class AirflowConfigParser:
    def get(self, section: str, key: str) -> str:
        return os.environ[f"AIRFLOW__{section.upper()}__{key.upper()}"]


conf = AirflowConfigParser()
