"""How a call and a connection become an HTTP request. Hooks and waits share this, and so mean the same."""

import base64
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlencode, urlsplit

from evflow.connections.forms import extra_of
from evflow.core.records import Connection
from evflow.exceptions import EvflowError, NotFoundError

DEFAULT_CONN_ID = "http_default"

# In a connection's extra these are options, and all else is a header.
_OPTIONS = {"timeout", "verify", "cert", "proxies", "allow_redirects", "max_redirects", "check_response"}
_SYNONYMS = {"verify_ssl": "verify", "proxy": "proxies"}
_WITHOUT_EFFECT = {"stream", "trust_env", "srv_lookup"}
_FALSE = ("false", "no", "off", "0")


@dataclass(frozen=True)
class Call:
    """What the DAG asks for, as plain data."""

    conn_id: str
    method: str
    endpoint: str
    query: str = ""
    body: str = ""  # in base64
    headers: dict[str, str] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Request:
    method: str
    url: str
    body: bytes
    headers: dict[str, str]
    timeout: float | None
    verify: bool | str  # or the file of the authorities to trust
    cert: tuple[str, ...]  # the client's certificate, and perhaps its key
    proxy: str | None
    max_redirects: int
    check_response: bool


def make_call(
    conn_id: str,
    method: str,
    endpoint: object,
    data: Any = None,
    headers: Mapping[str, Any] | None = None,
    options: Mapping[str, Any] | None = None,
    **more: Any,
) -> Call:
    """`data` is the query of a GET or a HEAD, and else the body. `more` may have `params` and `json`."""
    for name in more.keys() - {"params", "json"}:
        raise EvflowError(f"This request cannot take {name!r}, only params and json.")
    is_query, body, kind = method.upper() in ("GET", "HEAD"), b"", None
    if data and not is_query:
        body = data if isinstance(data, bytes) else _encoded(data).encode()
        kind = None if isinstance(data, str | bytes) else "application/x-www-form-urlencoded"
    elif more.get("json") is not None:
        body, kind = json.dumps(more["json"]).encode(), "application/json"
    query = "&".join(_encoded(each) for each in (is_query and data, more.get("params")) if each)
    given = _headers({"Content-Type": kind}) | _headers(headers or {})
    text = base64.b64encode(body).decode()
    return Call(conn_id, method.upper(), str(endpoint or "").strip(), query, text, given, dict(options or {}))


def make_request(call: Call, connection: Connection | None) -> Request:
    extra = extra_of(connection.extra) if connection else {}
    options = {_SYNONYMS.get(name, name): value for name, value in (extra | call.options).items() if value is not None}
    headers = _headers({k: v for k, v in extra.items() if k not in {*_OPTIONS, *_SYNONYMS, *_WITHOUT_EFFECT}})
    if connection and connection.login:
        login = base64.b64encode(f"{connection.login}:{connection.password or ''}".encode())
        headers["Authorization"] = f"Basic {login.decode()}"
    url = url_of(call.conn_id, connection, call.endpoint)
    if call.query:
        url += ("&" if "?" in url else "?") + call.query
    verify, cert, proxies = options.get("verify", True), options.get("cert", ()), options.get("proxies")
    is_flag = str(verify).lower() in (*_FALSE, "true", "yes", "on", "1")
    return Request(
        call.method,
        url,
        base64.b64decode(call.body),
        headers | call.headers,
        timeout=_number("timeout", options.get("timeout", 0)) or None,
        verify=_is_on(verify) if is_flag else str(verify),
        cert=(cert,) if isinstance(cert, str) else tuple(cert),
        proxy=proxies.get(url.partition(":")[0]) if isinstance(proxies, dict) else proxies,
        max_redirects=int(_number("max_redirects", options.get("max_redirects", 30)))
        * _is_on(options.get("allow_redirects", True)),
        check_response=_is_on(options.get("check_response", True)),
    )


def url_of(conn_id: str, connection: Connection | None, endpoint: str = "") -> str:
    """A whole URL needs no connection. With one that has a host, no endpoint can lead its password elsewhere."""
    is_whole = endpoint.lower().startswith(("http://", "https://"))
    if connection is None and not (is_whole and conn_id == DEFAULT_CONN_ID):
        command = f"evflow connections add {conn_id} --conn-type http --conn-host https://HOST"
        raise NotFoundError(f"There is no connection {conn_id!r}. Add it with: {command}")
    if connection is None or not (host := (connection.host or "").strip()):
        if not is_whole:
            raise EvflowError(f"The connection {conn_id!r} has no host, so the endpoint must be a whole URL.")
        return endpoint
    # The schema is the protocol, unless the connection was written as a URL with a path.
    schema = (connection.schema or "").strip()
    names_protocol = schema.lower() in ("http", "https")
    protocol = schema.lower() if names_protocol else "https" if connection.conn_type == "https" else "http"
    try:
        parts = urlsplit(host if "://" in host else f"{protocol}://{host}")
        port = f":{connection.port}" if connection.port and not parts.port else ""
    except ValueError:
        raise EvflowError(f"The host of the connection {conn_id!r} is neither a host's name nor a URL.") from None
    base = parts._replace(netloc=parts.netloc + port).geturl()
    return join(base if names_protocol or "://" in host else join(base, schema), endpoint)


def join(base: str, endpoint: str) -> str:
    if not base or not endpoint or endpoint.startswith("?"):
        return base + endpoint
    return f"{base.removesuffix('/')}/{endpoint.removeprefix('/')}"


def _encoded(data: Any) -> str:
    if isinstance(data, str):
        return data
    pairs = data.items() if isinstance(data, Mapping) else data
    return urlencode([(name, value) for name, value in pairs if value is not None], doseq=True)


def _headers(given: Mapping[str, Any]) -> dict[str, str]:
    """In one letter case, so that a later one replaces an earlier."""
    headers = {str(name).title(): str(value).strip() for name, value in given.items() if value is not None}
    for name, value in headers.items():
        if not (name + value).isprintable() or ":" in name:
            raise EvflowError(f"The header {name!r} cannot be sent, as it has a line break or the like in it.")
    return headers


def _is_on(value: object) -> bool:
    return str(value).lower() not in _FALSE


def _number(name: str, value: Any) -> float:
    """Of a pair, which is how requests takes two timeouts, the greater."""
    try:
        number = max(map(float, filter(None, value if isinstance(value, list | tuple) else [value])), default=0)
    except (TypeError, ValueError):
        number = -1
    if not 0 <= number < math.inf:
        raise EvflowError(f"The HTTP option {name} must be a number, not {value!r}.")
    return number
