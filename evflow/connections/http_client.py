"""Sending an HTTP request. No error repeats the URL, whose path or query may be a secret."""

import asyncio
import base64
import json
import os
import ssl
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from typing import Any, Self

import aiohttp
from aiohttp import ClientHandlerType, ClientRequest, ClientResponse
from multidict import CIMultiDict

from evflow.connections.http import Request
from evflow.connections.twins import twin
from evflow.exceptions import EvflowError

_CONNECT_S = 30


class Unreachable(EvflowError, ConnectionError):
    """No whole answer came. The next try may get one."""


class HttpError(EvflowError):
    """The answer's status is 400 or more."""

    def __init__(self, response: "Response") -> None:
        super().__init__(f"{response.status_code}:{response.reason}")
        self.response = response


class Response:
    """Has the commonly used part of the interface of `requests.Response`."""

    def __init__(
        self, status_code: int, reason: str, url: str, headers: Iterable[Any], encoding: str | None, content: bytes
    ) -> None:
        self.status_code, self.reason, self.url = status_code, reason, url
        self.headers: CIMultiDict[str] = CIMultiDict([(name, value) for name, value in headers])
        self.encoding, self.content = encoding, content

    def __repr__(self) -> str:
        return f"<Response [{self.status_code}]>"

    def __bool__(self) -> bool:
        return self.ok

    @property
    def ok(self) -> bool:
        return self.status_code < 400

    @property
    def text(self) -> str:
        with suppress(LookupError):
            return self.content.decode(self.encoding or "utf-8-sig", "replace")
        return self.content.decode(errors="replace")

    def json(self, **options: Any) -> Any:
        try:
            return json.loads(self.text.removeprefix("\ufeff") if self.encoding else self.content, **options)
        except json.JSONDecodeError as error:
            raise _as_in_requests("JSONDecodeError", error) from None

    def raise_for_status(self) -> None:
        if not self.ok:
            raise _as_in_requests("HTTPError", HttpError(self))

    def _to_plain(self) -> dict[str, Any]:
        return vars(self) | {"headers": list(self.headers.items()), "content": base64.b64encode(self.content).decode()}

    @classmethod
    def _from_plain(cls, plain: dict[str, Any]) -> Self:
        fields: dict[str, Any] = plain | {"content": base64.b64decode(plain["content"])}
        return cls(**fields)


def open_session(connector: aiohttp.BaseConnector | None = None) -> aiohttp.ClientSession:
    """It keeps no cookies, as requests for different connections may share it."""
    return aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar(), trust_env=True)


async def send(session: aiohttp.ClientSession, request: Request, largest_body: int) -> Response:
    """With a `largest_body` of 0, the body is not read."""
    origins = []

    async def add_headers(hop: ClientRequest, proceed: ClientHandlerType) -> ClientResponse:
        """Any of them may be a key, so a redirect to another server gets none."""
        origins.append((hop.url.scheme, hop.url.host, hop.url.port))
        if origins[-1] == origins[0] or (origins[0][2] == 80 and origins[-1] == ("https", origins[0][1], 443)):
            hop.headers.update(request.headers)
        return await proceed(hop)

    is_usual = request.verify is True and not request.cert
    try:
        async with session.request(
            request.method,
            request.url,
            data=request.body or None,
            headers={name: value for name, value in request.headers.items() if name in ("Content-Type", "Accept")},
            skip_auto_headers=["Content-Type"],
            middlewares=[add_headers],
            allow_redirects=request.max_redirects > 0,
            max_redirects=request.max_redirects + 1,
            proxy=request.proxy,
            ssl=is_usual or await asyncio.to_thread(_tls, request.verify, request.cert),
            timeout=aiohttp.ClientTimeout(sock_connect=request.timeout or _CONNECT_S, sock_read=request.timeout),
        ) as reply:
            body = await _read(reply, largest_body) if largest_body else b""
            return Response(
                reply.status, reply.reason or "", str(reply.url), reply.headers.items(), reply.charset, body
            )
    except aiohttp.ClientConnectorCertificateError as error:
        cause = getattr(error.certificate_error, "verify_message", error.certificate_error)
        text = (
            f"The certificate of {error.host} is not trusted: {cause}. To trust its authority, put "
            '{"verify": "/path/to/authority.pem"} into the extra of the connection.'
        )
        raise _as_in_requests("SSLError", EvflowError(text)) from None
    except aiohttp.TooManyRedirects:
        text = f"The server redirected more than {request.max_redirects} times."
        raise _as_in_requests("TooManyRedirects", EvflowError(text)) from None
    except (aiohttp.InvalidURL, aiohttp.NonHttpUrlClientError):
        text = "The connection's host, the endpoint or a redirect is no valid HTTP URL."
        raise _as_in_requests("InvalidURL", EvflowError(text)) from None
    except aiohttp.ClientConnectorError as error:
        text = f"{error.host}:{error.port} cannot be reached: {_cause(error.os_error)}"
        raise _as_in_requests("ConnectionError", Unreachable(text)) from None
    except TimeoutError as error:
        text = f"the server did not answer within {request.timeout or _CONNECT_S:g} s"
        name = "ConnectTimeout" if isinstance(error, aiohttp.ConnectionTimeoutError) else "ReadTimeout"
        raise _as_in_requests(name, Unreachable(text)) from None
    except aiohttp.ClientError as error:
        text = f"the server's answer broke off or is not HTTP ({type(error).__name__})"
        name = "ChunkedEncodingError" if isinstance(error, aiohttp.ClientPayloadError) else "ConnectionError"
        raise _as_in_requests(name, Unreachable(text)) from None


def _as_in_requests(name: str, error: Exception) -> Exception:
    return twin(error, "requests.exceptions", name, request=None, response=None)


async def _read(reply: ClientResponse, limit: int) -> bytes:
    body = bytearray()
    async for chunk in reply.content.iter_chunked(2**16):
        body += chunk
        if len(body) > limit:
            raise EvflowError(f"The answer's body is larger than the limit of {limit >> 20} MiB.")
    return bytes(body)


def _cause(error: OSError) -> str:
    return os.strerror(error.errno) if isinstance(error, ConnectionError) and error.errno else str(error)


def _tls(verify: bool | str, cert: tuple[str, ...]) -> ssl.SSLContext:
    files = [each for each in (verify, *cert) if isinstance(each, str)]
    try:
        return _tls_context(verify, cert, tuple(map(os.path.getmtime, files)))
    except OSError as error:
        raise EvflowError(f"The certificates in {' and '.join(files)} cannot be read: {error.strerror}.") from None


@lru_cache
def _tls_context(verify: bool | str, cert: tuple[str, ...], _versions: object) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=verify if isinstance(verify, str) else None)
    if not verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if cert:
        context.load_cert_chain(cert[0], cert[-1], password="")  # or a locked key would prompt at the terminal
    return context
