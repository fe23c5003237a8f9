"""Whether a task runs, given how many of its direct upstream tasks are in each state."""

from collections import Counter
from enum import StrEnum

from evflow.core.states import TaskState


class TriggerRule(StrEnum):
    ALL_SUCCESS = "all_success"
    ALL_FAILED = "all_failed"
    ALL_DONE = "all_done"
    ALL_DONE_SETUP_SUCCESS = "all_done_setup_success"  # a teardown's; its setups are judged in readiness.py
    ALL_DONE_MIN_ONE_SUCCESS = "all_done_min_one_success"
    ALL_SKIPPED = "all_skipped"
    ONE_SUCCESS = "one_success"
    ONE_FAILED = "one_failed"
    ONE_DONE = "one_done"
    NONE_FAILED = "none_failed"
    NONE_FAILED_MIN_ONE_SUCCESS = NONE_FAILED_OR_SKIPPED = "none_failed_min_one_success"
    NONE_SKIPPED = "none_skipped"
    ALWAYS = DUMMY = "always"

    @classmethod
    def _missing_(cls, value: object) -> "TriggerRule | None":
        older = {"dummy": cls.ALWAYS, "none_failed_or_skipped": cls.NONE_FAILED_MIN_ONE_SUCCESS}
        return older.get(str(value))


def decide(rule: TriggerRule, upstream: Counter[TaskState]) -> TaskState:
    """SCHEDULED, SKIPPED, UPSTREAM_FAILED, or NONE to go on waiting. A removed task is no longer upstream."""
    run, skip, block = TaskState.SCHEDULED, TaskState.SKIPPED, TaskState.UPSTREAM_FAILED
    succeeded, skipped = upstream[TaskState.SUCCESS], upstream[TaskState.SKIPPED]
    failed = upstream[TaskState.FAILED] + upstream[TaskState.UPSTREAM_FAILED]
    total = upstream.total() - upstream[TaskState.REMOVED]
    if total == 0 or rule is TriggerRule.ALWAYS:
        return run

    early: dict[TaskState, int]  # decisions that need not wait for the rest; the first with a count wins
    match rule:
        case TriggerRule.ALL_SUCCESS:
            early, at_end = {block: failed, skip: skipped}, run
        case TriggerRule.ALL_FAILED:
            early, at_end = {skip: succeeded + skipped}, run
        case TriggerRule.ALL_DONE | TriggerRule.ALL_DONE_SETUP_SUCCESS:
            early, at_end = {}, run
        case TriggerRule.ALL_DONE_MIN_ONE_SUCCESS:
            early, at_end = {skip: skipped}, run if succeeded else block
        case TriggerRule.ALL_SKIPPED:
            early, at_end = {skip: succeeded + failed}, run
        case TriggerRule.ONE_SUCCESS:
            early, at_end = {run: succeeded}, block if failed else skip
        case TriggerRule.ONE_FAILED:
            early, at_end = {run: failed}, skip
        case TriggerRule.ONE_DONE:
            early, at_end = {run: succeeded + upstream[TaskState.FAILED]}, skip
        case TriggerRule.NONE_FAILED:
            early, at_end = {block: failed}, run
        case TriggerRule.NONE_FAILED_MIN_ONE_SUCCESS:
            early, at_end = {block: failed}, run if succeeded else skip
        case TriggerRule.NONE_SKIPPED:
            early, at_end = {skip: skipped}, run
    otherwise = at_end if succeeded + skipped + failed == total else TaskState.NONE
    return next((decision for decision, count in early.items() if count), otherwise)
