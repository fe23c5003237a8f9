"""What to say about a name that evflow does not have."""

import re

_OF_DATABASE = re.compile(
    r"airflow\.(models(?!\.baseoperator)|api\b|jobs|orm|utils\.(db|session|sqlalchemy)|settings\.(Session|engine|SQL_)"
    r"|DAG\.(clear|create_dagrun|get_active_runs|get_task_instances|set_task_instance_state|sync_to_db))"
)
_PAGE = "docs/airflow.md lists what is absent."


def absence(path: str) -> str:
    if _OF_DATABASE.match(path):
        return f"evflow does not have {path}. Airflow's database and its ORM are absent; use the REST API instead."
    if path.startswith("airflow.providers.") and not path.startswith("airflow.providers.standard"):
        return (
            f"evflow does not have {path}, and cannot use installed providers. It has its own HTTP, SQL, SMTP and S3 "
            "parts at their paths; for anything else, call the system's own library in a task."
        )
    return f"evflow does not have {path}. {_PAGE}"
