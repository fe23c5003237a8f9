"""Encrypting one value. A plain one is stored as text and an encrypted one as a blob, so they cannot be confused.

The keys are the whole process's, which lets every reader and writer of a table go through here without knowing.
"""

from contextlib import suppress
from functools import cache
from typing import Any

from evflow.connections import credentials
from evflow.connections.credentials import ENCRYPTION_KEY
from evflow.connections.drivers import driver
from evflow.exceptions import EvflowError


def keys() -> list[Any]:
    """Fernet keys. The first encrypts, and each decrypts."""
    return _parsed(credentials.read(ENCRYPTION_KEY))


@cache
def _parsed(text: str) -> list[Any]:
    url_safe = text.replace("+", "-").replace("/", "_")  # Fernet takes only that alphabet, and openssl writes the other
    try:
        return [_fernet().Fernet(key.strip("\ufeff\"'")) for key in url_safe.replace(",", " ").split()]
    except ValueError:
        raise EvflowError(
            f"{ENCRYPTION_KEY} must be 32 bytes in base64, or several such keys with commas between. "
            "Make one with: openssl rand -base64 32"
        ) from None


def _fernet() -> Any:
    return driver("cryptography.fernet", "cryptography")


def encrypt(text: str) -> str | bytes:
    return keys()[0].encrypt(text.encode()) if keys() else text


def decrypt(stored: str | bytes) -> str:
    if isinstance(stored, str):
        return stored
    for key in keys():
        if (text := decrypt_with(key, stored)) is not None:
            return text
    if not keys():
        raise EvflowError(f"The home's secrets are encrypted. Set {ENCRYPTION_KEY} to their key")
    raise EvflowError(
        f"{ENCRYPTION_KEY} is not the key that the home's secrets are encrypted with. "
        "To change the key, set it to the new one, a comma and the old one"
    )


def decrypt_with(key: Any, stored: bytes) -> str | None:
    with suppress(_fernet().InvalidToken):
        return bytes(key.decrypt(stored)).decode()
    return None
