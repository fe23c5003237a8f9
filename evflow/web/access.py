"""Who may call."""

import base64
import hmac
import ipaddress
from contextlib import suppress
from urllib.parse import urlsplit

from aiohttp import web

from evflow.web.http import Problem
from evflow.web.ui import cookie


def is_loopback(host: str | None) -> bool:
    with suppress(ValueError):
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    return False


def check_token(request: web.Request, token: str) -> None:
    if not is_token(given := _given_token(request), token):
        problem = "The token is wrong" if given else "This route needs a token"
        raise Problem(401, f'{problem}. Send the header "Authorization: Bearer $(evflow token)".')


def is_token(given: str, token: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), token.encode())


def _given_token(request: web.Request) -> str:
    if "Authorization" not in request.headers:
        return cookie.token_of(request)
    scheme, _, credentials = request.headers["Authorization"].strip().partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return base64.b64decode(credentials).partition(b":")[2].decode(errors="replace")
    return credentials.strip() if scheme.lower() == "bearer" else ""


def check_local(request: web.Request) -> None:
    """With no token to stop them, pages from other sites could use the visitor's browser to reach the server."""
    host = request.headers.get("Host", "localhost")
    with suppress(ValueError):
        if is_loopback(urlsplit(f"//{host}").hostname) and request.headers.get("Origin") in (None, f"http://{host}"):
            return
    raise Problem(403, "With --no-auth, only requests to localhost are taken, and none from other sites' pages.")
