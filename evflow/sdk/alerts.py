"""What a callback has to tell, and the mail that `email_on_failure` and `email_on_retry` send."""

from typing import Any

from evflow.core.callbacks import CALLBACK_FOR
from evflow.core.records import NOT_MAPPED
from evflow.sdk import secrets
from evflow.sdk.context import Context

_STATES = {name: str(state) for state, name in CALLBACK_FOR.items()} | {"on_recover": "recovered"}
_ENDINGS = {
    "failed": "failed",
    "up_for_retry": "failed and will be retried",
    "success": "succeeded",
    "recovered": "has recovered",
}


def facts_of(context: Context) -> dict[str, Any]:
    """For any callback. What is late has the state "late", and perhaps no run."""
    launch, run = context._callback, context["dag_run"]
    instance: Any = context.get("ti")
    is_of_task = launch is None or bool(launch.task_id and not launch.alert)
    # Not the task's state as it is now: its retry may be under way already.
    state = _STATES.get(str(launch.callback), "late") if launch else str(instance.state)
    return {
        "dag_id": context["dag"].dag_id,
        "run_id": run.run_id if run else None,
        "task_id": instance.task_id if is_of_task else None,
        "map_index": instance.map_index if is_of_task else None,
        "try_number": instance.try_number if is_of_task else None,
        "dataset": getattr(context.get("dataset"), "uri", None),
        "state": state,
        "reason": secrets.mask(str(context.get("reason") or "")),
        "log_url": instance.log_url if instance and instance.try_number else None,
    }


def headline(facts: dict[str, Any]) -> str:
    name = facts["dataset"] or ".".join(filter(None, [facts["dag_id"], facts["task_id"]]))
    index = "" if facts["map_index"] in (None, NOT_MAPPED) else f"[{facts['map_index']}]"
    return f"{name}{index} {_ENDINGS.get(facts['state'], 'is ' + facts['state'])}"


def alert_mail(context: Context) -> None:
    """In plain text, so that nothing in an error's message is markup."""
    from evflow.sdk import mail  # slow to import

    facts = facts_of(context)
    lines = {"Reason": "reason", "Run": "run_id", "Try": "try_number", "Log": "log_url"}
    body = f"{headline(facts)}.\n\n" + "".join(f"{label}: {facts[key]}\n" for label, key in lines.items() if facts[key])
    mail.send(mail.compose(context["task"].email, f"[evflow] {headline(facts)}", body, "plain"))
