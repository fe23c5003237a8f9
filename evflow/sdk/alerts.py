"""What is said when a task or a run has ended, and the mail that `email_on_failure` and `email_on_retry` send."""

from typing import Any

from evflow.sdk import secrets
from evflow.sdk.context import Context

_ENDINGS = {"failed": "failed", "up_for_retry": "failed and will be retried", "success": "succeeded"}


def facts_of(context: Context) -> dict[str, Any]:
    """For a callback of a task or of a DAG."""
    run = context["dag_run"]
    instance: Any = context.get("ti")
    is_of_task = not context.is_of_run
    return {
        "dag_id": run.dag_id,
        "run_id": run.run_id,
        "task_id": instance.task_id if is_of_task else None,
        "map_index": instance.map_index if is_of_task else None,
        "try_number": instance.try_number if is_of_task else None,
        "state": str((instance if is_of_task else run).state),
        "reason": secrets.mask(str(context.get("reason") or "")),
        "log_url": instance.log_url if instance and instance.try_number else None,
    }


def headline(facts: dict[str, Any]) -> str:
    name = ".".join(filter(None, [facts["dag_id"], facts["task_id"]]))
    index = "" if facts["map_index"] in (None, -1) else f"[{facts['map_index']}]"
    return f"{name}{index} {_ENDINGS.get(facts['state'], 'is ' + facts['state'])}"


def alert_mail(context: Context) -> None:
    """In plain text, so that nothing in an error's message is markup."""
    from evflow.sdk import mail  # slow to import

    facts = facts_of(context)
    lines = {"Reason": "reason", "Run": "run_id", "Try": "try_number", "Log": "log_url"}
    body = f"{headline(facts)}.\n\n" + "".join(f"{label}: {facts[key]}\n" for label, key in lines.items() if facts[key])
    mail.send(mail.compose(context["task"].email, f"[evflow] {headline(facts)}", body, "plain"))
