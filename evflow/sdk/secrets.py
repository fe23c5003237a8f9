"""The secrets that this process has been given, so that they can be kept out of what it reports."""

import re
from collections.abc import Mapping

_SECRET_NAME = re.compile(r"pass(word|wd|phrase)|secret|token|authorization|credential|(api|access|private).?key|_key$")
_SHORTEST = 4  # masking anything shorter would garble the text, and give the secret away by doing so

_known: set[str] = set()


def note(value: object, name: str = "secret") -> None:
    """The value if its name looks secret, and whatever has such a name inside it."""
    is_secret = _SECRET_NAME.search(name.lower()) is not None
    if isinstance(value, Mapping):
        for key, item in value.items():
            note(item, name if is_secret else str(key))
    elif isinstance(value, list):
        for item in value:
            note(item, name)
    elif is_secret and isinstance(value, str) and len(value) >= _SHORTEST:
        _known.add(value)


def mask(text: str) -> str:
    for secret in sorted(_known, key=len, reverse=True):
        text = text.replace(secret, "***")
    return text
