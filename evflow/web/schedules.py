"""A DAG's schedule, in words and in Airflow's form."""

import json
from datetime import timedelta
from typing import TypedDict

from evflow.core.conditions import in_words
from evflow.core.instants import period_in_words
from evflow.core.plain import Json
from evflow.core.specs import ALIAS_PREFIX, PATTERN_PREFIX, Condition, DagSpec, Subscription, TimetableSpec
from evflow.web.http import TimeDelta, time_delta

_DURATIONS = ("debounce", "max_wait", "expire")


class RulesView(TypedDict):
    batch: int | None
    debounce: TimeDelta | None
    max_wait: TimeDelta | None
    by_partition: bool
    expire: TimeDelta | None
    where: dict[str, list[Json]]
    at: str | None
    while_paused: str


def rules_view(rules: Subscription) -> RulesView:
    return {
        "batch": rules.batch,
        "debounce": time_delta(rules.debounce),
        "max_wait": time_delta(rules.max_wait),
        "by_partition": rules.by_partition,
        "expire": time_delta(rules.expire),
        "where": rules.where,
        "at": rules.at,
        "while_paused": rules.while_paused,
    }


def _rules_in_words(rules: Subscription) -> str:
    """Those that differ from the default."""
    defaults, words = vars(Subscription(rules.condition)), []
    for name, value in vars(rules).items():
        if value != defaults[name]:
            text = period_in_words(value) if name in _DURATIONS else json.dumps(value, ensure_ascii=False)
            words.append(name if value is True else f"{name}={text}")
    return f" ({', '.join(words)})" if words else ""


def schedule_in_words(spec: DagSpec) -> str:
    parts = []
    if (timetable := spec.timetable) and timetable.kind == "cron":
        parts.append(f"{timetable.cron} ({timetable.timezone or spec.timezone})")
    elif timetable:
        parts.append(f"every {_summary(timetable)}" if timetable.kind == "delta" else _summary(timetable))
    if spec.subscription:
        parts.append(f"on {in_words(spec.subscription.condition)}{_rules_in_words(spec.subscription)}")
    return ", or ".join(parts) or "manual"


def schedule_interval(spec: DagSpec) -> dict[str, Json] | None:
    """Airflow calls whatever is not a length of time a cron expression."""
    timetable = spec.timetable
    if timetable and timetable.kind == "delta" and not spec.subscription:
        return _delta_view(timetable)
    parts = (["Dataset"] if spec.subscription else []) + ([_summary(timetable)] if timetable else [])
    return {"__type": "CronExpression", "value": " or ".join(parts)} if parts else None


def dataset_expression(condition: Condition) -> Json:
    if isinstance(condition, str) and condition.startswith(PATTERN_PREFIX):
        return {"pattern": condition.removeprefix(PATTERN_PREFIX)}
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
