"""The UI's files, which hold no data and need no token, and signing in and out."""

import hmac
import secrets
import time
from collections.abc import Callable
from pathlib import Path

from aiohttp import web

from evflow.web.http import Problem
from evflow.web.reading import TEXT, read_body, required
from evflow.web.ui import cookie

LINK_LIFETIME_S = 3600

_STATIC = Path(__file__).with_name("static")
_VIEWS = ("/", "/{section:dags|datasets|events|admin}{rest:(/.*)?}")
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
_HEADERS = {"Content-Security-Policy": _POLICY, "X-Content-Type-Options": "nosniff", "Referrer-Policy": "no-referrer"}


class Link:
    """Stands for a token in the link that the server prints, for a while, so that no log holds a lasting secret."""

    def __init__(self, token: str) -> None:
        self.code = secrets.token_urlsafe(18)
        self._token = token
        self._expiry = time.monotonic() + LINK_LIFETIME_S

    def resolve(self, given: str) -> str:
        is_code = hmac.compare_digest(given.encode(errors="replace"), self.code.encode())
        return self._token if is_code and time.monotonic() < self._expiry else given


def add_to(app: web.Application, link: Link | None, may_read: Callable[[str], bool]) -> list[web.AbstractRoute]:
    """`may_read` judges a token. Returns the routes, all of which are public."""

    async def page(request: web.Request) -> web.StreamResponse:
        if "token" not in request.query:
            return web.FileResponse(_STATIC / "index.html")
        response = web.Response(status=303, headers={"Location": str(request.rel_url.without_query_params("token"))})
        if link and may_read(token := link.resolve(request.query["token"].strip())):
            cookie.keep(request, response, token)
        return response

    async def sign_in(request: web.Request) -> web.Response:
        if request.content_type != "application/json":  # which no other site's page can send
            raise Problem(400, "Send the token as application/json.")
        token, response = (await read_body(request, {"token": required(TEXT)}))["token"].strip(), web.Response()
        if not may_read(token):
            raise Problem(401, "That token is wrong, or may not read. `evflow token` prints the admin token.")
        cookie.keep(request, response, token)
        return response

    async def sign_out(request: web.Request) -> web.Response:
        cookie.forget(request, response := web.Response())
        return response

    before = set(app.router.routes())
    app.add_routes(web.get(path, page) for path in _VIEWS)
    app.add_routes([web.post("/ui/session", sign_in), web.delete("/ui/session", sign_out)])
    app.router.add_static("/ui/static", _STATIC)
    app.on_response_prepare.append(_add_headers)
    return [route for route in app.router.routes() if route not in before]


async def _add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
    response.headers.setdefault("Cache-Control", "no-cache" if isinstance(response, web.FileResponse) else "no-store")
