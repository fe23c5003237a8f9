"""A DAG's schedule, in words and in Airflow's form."""

from datetime import timedelta

from evflow.core.conditions import in_words
from evflow.core.plain import Json
from evflow.core.specs import ALIAS_PREFIX, Condition, DagSpec, TimetableSpec
from evflow.web.http import time_delta


def schedule_in_words(spec: DagSpec) -> str:
    parts = []
    if (timetable := spec.timetable) and timetable.kind == "cron":
        parts.append(f"{timetable.cron} ({timetable.timezone or spec.timezone})")
    elif timetable:
        parts.append(f"every {_summary(timetable)}" if timetable.kind == "delta" else _summary(timetable))
    if spec.subscription:
        parts.append(f"on {in_words(spec.subscription.condition)}")
    return ", or ".join(parts) or "manual"


def schedule_interval(spec: DagSpec) -> dict[str, Json] | None:
    """Airflow calls whatever is not a length of time a cron expression."""
    timetable = spec.timetable
    if timetable and timetable.kind == "delta" and not spec.subscription:
        return _delta_view(timetable)
    parts = (["Dataset"] if spec.subscription else []) + ([_summary(timetable)] if timetable else [])
    return {"__type": "CronExpression", "value": " or ".join(parts)} if parts else None


def dataset_expression(condition: Condition) -> Json:
    if isinstance(condition, str):
        return {"alias": condition.removeprefix(ALIAS_PREFIX)} if condition.startswith(ALIAS_PREFIX) else condition
    return {joiner: [dataset_expression(part) for part in parts] for joiner, parts in condition.items()}


def _summary(timetable: TimetableSpec) -> str:
    match timetable.kind:
        case "cron":
            return timetable.cron
        case "delta":
            months = [f"{timetable.months} month{'s' * (timetable.months != 1)}"] if timetable.months else []
            return " and ".join(months + ([str(timedelta(microseconds=timetable.delta))] if timetable.delta else []))
        case "once" | "continuous":
            return f"@{timetable.kind}"
        case "events":
            return timetable.summary or f"{len(timetable.dates)} listed dates"
        case _:
            return timetable.summary or "its own timetable"


def _delta_view(timetable: TimetableSpec) -> dict[str, Json]:
    view: dict[str, Json] = dict(time_delta(timetable.delta) or {})
    if not timetable.months:
        return view
    (years, months), (minutes, seconds) = divmod(timetable.months, 12), divmod(view["seconds"], 60)
    lengths = {"years": years, "months": months, "hours": minutes // 60, "minutes": minutes % 60, "seconds": seconds}
    # Airflow's clients demand a number for each of these, although a schedule sets none.
    unused = dict.fromkeys(["leapdays", "year", "month", "day", "hour", "minute", "second", "microsecond"], 0)
    return view | {"__type": "RelativeDelta"} | lengths | unused
