"""Hiding values whose names look secret."""

import json
import re
from collections.abc import Iterable

from evflow.core.plain import Json

MASK = "***"
SHORTEST_SECRET = 4  # masking anything shorter would garble the text, and give the secret away by doing so

_SECRET_NAME = re.compile(
    r"passw|passphrase|pwd|secret|token|credential|authorization|service_account|connection_string|keyfile"
    r"|(?:api|access|private)key|(?<![a-z])(?:keys?|pass|dsn)(?![a-z])"
)


def looks_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower()))


def hide(text: str, secrets: Iterable[str]) -> str:
    """Also what is left of one beside a `...`, since a database's error quotes only part of a long statement."""
    longest_first = sorted(secrets, key=len, reverse=True)
    for secret in longest_first:
        text = text.replace(secret, MASK)
    parts = text.split("...")
    for secret in longest_first:
        parts[:-1] = [_hide_beginning(part, secret) for part in parts[:-1]]
        parts[1:] = [_hide_beginning(part[::-1], secret[::-1])[::-1] for part in parts[1:]]
    return "...".join(parts)


def _hide_beginning(text: str, secret: str) -> str:
    """If the text ends with the secret's beginning."""
    start = max(len(text) - len(secret), 0)
    while (start := text.find(secret[:SHORTEST_SECRET], start)) >= 0:
        if secret.startswith(text[start:]):
            return text[:start] + MASK
        start += 1
    return text


def mask_variable(key: str, value: str) -> str:
    """A value that is JSON may have secret members, whatever its own name."""
    return MASK if looks_secret(key) else _mask_members(value, otherwise=value)


def mask_extra(extra: str | None) -> str | None:
    """An extra that is not JSON has no names to go by, so all of it is hidden."""
    return extra and _mask_members(extra, otherwise=MASK)


def unmask_extra(extra: str | None, stored: str | None) -> str | None:
    """Puts the secrets back into an extra that was read masked and edited."""
    if extra == mask_extra(stored):
        return stored
    try:
        edited = json.loads(extra or "")
        restored = _unmasked(edited, json.loads(stored or ""))
    except (ValueError, RecursionError):
        return extra
    return extra if restored == edited else json.dumps(restored)


def _mask_members(text: str, otherwise: str) -> str:
    try:
        masked = _masked(value := json.loads(text))
    except (ValueError, RecursionError):
        return otherwise
    return text if masked == value else json.dumps(masked)


def _masked(value: Json) -> Json:
    if isinstance(value, dict):
        return {name: MASK if looks_secret(name) else _masked(each) for name, each in value.items()}
    return [_masked(each) for each in value] if isinstance(value, list) else value


def _unmasked(value: Json, stored: Json) -> Json:
    if isinstance(value, dict) and isinstance(stored, dict):
        return {name: _unmasked(each, stored.get(name, each)) for name, each in value.items()}
    if isinstance(value, list) and isinstance(stored, list):
        return [*map(_unmasked, value, stored), *value[len(stored) :]]
    return stored if value == MASK else value
