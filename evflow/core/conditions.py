"""Reading a subscription's condition."""

from collections.abc import Container

from evflow.core.specs import PATTERN_PREFIX, Condition


def uris_in(condition: Condition) -> list[str]:
    if isinstance(condition, str):
        return [condition]
    (parts,) = condition.values()
    return list(dict.fromkeys(uri for part in parts for uri in uris_in(part)))


def unmet(condition: Condition, present: Container[str]) -> Condition | None:
    """What is left of the condition once the `present` datasets count; None if it holds."""
    if isinstance(condition, str):
        return None if condition in present else condition
    ((joiner, parts),) = condition.items()
    left = [rest for part in parts if (rest := unmet(part, present)) is not None]
    if not left or (joiner == "any" and len(left) < len(parts)):
        return None
    return left[0] if len(left) == 1 else {joiner: left}


def in_words(condition: Condition) -> str:
    if isinstance(condition, str):
        return condition.removeprefix(PATTERN_PREFIX)
    ((joiner, parts),) = condition.items()
    words = (in_words(part) if isinstance(part, str) else f"({in_words(part)})" for part in parts)
    return (" and " if joiner == "all" else " or ").join(words)
