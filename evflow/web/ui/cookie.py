"""The cookie in which a browser keeps its token."""

from aiohttp import web

from evflow.web.http import Problem

_LIFETIME_S = 30 * 24 * 3600
_PAGE_HEADER = "X-Evflow-Page"


def token_of(request: web.Request) -> str:
    """Empty if there is none.

    SameSite lets a page on another port of the same host send the cookie. But no other origin can add a header.
    """
    token = request.cookies.get(_name(request), "")
    if token and request.method not in ("GET", "HEAD") and _PAGE_HEADER not in request.headers:
        raise Problem(403, "The cookie lets only evflow's own pages change anything. Send the token as a header.")
    return token


def keep(request: web.Request, response: web.Response, token: str) -> None:
    is_secure = request.secure or request.headers.get("X-Forwarded-Proto") == "https"
    response.set_cookie(_name(request), token, max_age=_LIFETIME_S, httponly=True, samesite="Strict", secure=is_secure)


def forget(request: web.Request, response: web.Response) -> None:
    response.del_cookie(_name(request))


def _name(request: web.Request) -> str:
    """Browsers share cookies between ports, and one host may have several servers."""
    port = request.host.rpartition(":")[2]
    return f"evflow{port}" if port.isascii() and port.isdigit() else "evflow"
