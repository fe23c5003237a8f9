"""The secrets that this process has been given, so that they can be kept out of what it reports."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from urllib.parse import quote, quote_plus

from evflow.connections.masking import SHORTEST_SECRET, hide, looks_secret

_known: set[str] = set()
_listeners: list[Callable[[set[str]], None]] = []


def note(value: object, name: str = "secret") -> None:
    """The value if its name looks secret, and whatever has such a name inside it, also as JSON."""
    if new := {form for secret in _secrets_in(value, looks_secret(name)) for form in _forms(secret)} - _known:
        for listener in _listeners:
            listener(new)
        _known.update(new)


def mask(text: str) -> str:
    return hide(text, tuple(_known))


def within(value: object) -> list[str]:
    """The secrets that occur anywhere in plain data."""
    text = json.dumps(value, default=str) if _known else ""
    return sorted(secret for secret in tuple(_known) if json.dumps(secret)[1:-1] in text)


@contextmanager
def reporting_to(listener: Callable[[set[str]], None]) -> Iterator[None]:
    """It gets those that are known already, and then each new one before the code that asked for it does."""
    _listeners.append(listener)
    try:
        if _known:
            listener(set(_known))
        yield
    finally:
        _listeners.remove(listener)


def _secrets_in(value: object, is_secret: bool) -> Iterator[str]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _secrets_in(item, is_secret or looks_secret(str(key)))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _secrets_in(item, is_secret)
    elif isinstance(value, str):
        if is_secret and len(value.strip()) >= SHORTEST_SECRET:
            yield value.strip()
        if value.lstrip().startswith(("{", "[", '"')):
            with suppress(ValueError, RecursionError):
                yield from _secrets_in(json.loads(value), is_secret)


def _forms(secret: str) -> set[str]:
    """As it looks in a printed dict, as printed bytes, in JSON and in a URL."""
    data = secret.encode(errors="backslashreplace")
    printed = {data.decode(), repr(secret)[1:-1], repr(data)[2:-1]}
    return printed | {json.dumps(secret)[1:-1], quote(data, safe=""), quote_plus(data)}
