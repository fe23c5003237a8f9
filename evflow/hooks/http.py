import asyncio
import threading
from collections.abc import Mapping
from concurrent.futures import Future
from dataclasses import replace
from typing import Any, ClassVar

from evflow.connections.drivers import driver
from evflow.connections.http import DEFAULT_CONN_ID, Request, join, make_call, make_request, url_of
from evflow.connections.http_client import HttpError, Response, open_session, send
from evflow.core import records
from evflow.exceptions import EvflowError, NotFoundError
from evflow.hooks.base import BaseHook
from evflow.sdk import secrets

__all__ = ["HttpError", "HttpHook", "Response"]

_LARGEST_BODY = 2**30
_LONGEST_LOGGED = 1000


class HttpHook(BaseHook):
    """Calls the server that a connection names.

    The library requests is needed only for what is its own: `get_conn`, `auth_type`, `adapter`, and arguments of `run`
    other than `params` and `json`. Where any of those is used or overridden, requests makes the call.
    """

    conn_type = "http"
    conn_name_attr = "http_conn_id"
    default_conn_name = DEFAULT_CONN_ID
    default_headers: ClassVar[Mapping[str, str]] = {}

    def __init__(
        self,
        method: str = "POST",
        http_conn_id: str = DEFAULT_CONN_ID,
        auth_type: Any = None,
        tcp_keep_alive: bool = True,
        tcp_keep_alive_idle: int = 120,
        tcp_keep_alive_count: int = 20,
        tcp_keep_alive_interval: int = 30,
        adapter: Any = None,
    ) -> None:
        super().__init__()
        self.method, self.http_conn_id = method.upper(), http_conn_id
        self.auth_type, self.adapter = auth_type, adapter
        self.base_url = ""

    def run(
        self,
        endpoint: str | None = None,
        data: Any = None,
        headers: Mapping[str, Any] | None = None,
        extra_options: Mapping[str, Any] | None = None,
        **request_kwargs: Any,
    ) -> Any:
        """The response. `data` is the query of a GET, and else the body."""
        is_custom = self.auth_type or self.adapter or type(self).get_conn is not HttpHook.get_conn
        if is_custom or request_kwargs.keys() - {"params", "json"} or hasattr(data, "read"):
            request = self._request(endpoint, None, headers, extra_options)
            response = self._run_with_requests(request, endpoint, data, headers, request_kwargs)
        else:
            request = self._request(endpoint, data, headers, extra_options, **request_kwargs)
            response = _fetch(request)
        if request.check_response:
            self.check_response(response)
        return response

    def run_with_advanced_retry(self, _retry_args: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
        """`run`, repeated as the arguments of `tenacity.Retrying` say."""
        return driver("tenacity").Retrying(**_retry_args)(self.run, *args, **kwargs)

    def check_response(self, response: Any) -> None:
        if not response.ok:
            text = secrets.mask(response.text)[:_LONGEST_LOGGED]  # or the cut might leave half a secret
            self.log.error("The server answered %s: %s", response.status_code, text)
            raise HttpError(response)

    def get_conn(self, headers: Mapping[str, Any] | None = None, extra_options: Mapping[str, Any] | None = None) -> Any:
        """A `requests.Session` with the connection's login and headers. It sets `base_url`."""
        session, connection = driver("requests").Session(), self._connection()
        self.base_url = url_of(self.http_conn_id, connection) if connection and connection.host else ""
        request = self._request(None if self.base_url else "http://", None, headers, extra_options)
        session.headers.update(request.headers)
        vars(session).update(_transport(request))
        if self.auth_type:
            login = (connection.login, connection.password) if connection and connection.login else ()
            session.headers.pop("Authorization", None)
            session.auth = self.auth_type(*login)
        for prefix in ("http://", "https://") if self.adapter else ():
            session.mount(prefix, self.adapter)
        return session

    def url_from_endpoint(self, endpoint: str | None) -> str:
        if self.base_url:
            return join(self.base_url, endpoint or "")
        return url_of(self.http_conn_id, self._connection(), endpoint or "")

    def test_connection(self) -> tuple[bool, str]:
        """Many servers have nothing at their root, so a 404 passes."""
        try:
            response = _fetch(make_request(make_call(self.http_conn_id, "GET", ""), self._connection()), 0, 30)
        except EvflowError as error:
            return False, str(error)
        works = response.ok or response.status_code in (404, 405)
        return works, f"The server answered {response.status_code} {response.reason}."

    def _connection(self) -> records.Connection | None:
        try:
            return self.get_connection(self.http_conn_id)._record()
        except NotFoundError:
            return None

    def _request(self, endpoint: str | None, data: Any, headers: Any, options: Any, **more: Any) -> Request:
        headers = {**self.default_headers, **(headers or {})}
        call = make_call(self.http_conn_id, self.method, endpoint, data, headers, options, **more)
        return make_request(call, self._connection())

    def _run_with_requests(
        self, request: Request, endpoint: str | None, data: Any, headers: Any, more: dict[str, Any]
    ) -> Any:
        session = self.get_conn(headers)
        options = {"timeout": request.timeout, "allow_redirects": request.max_redirects > 0, **_transport(request)}
        options["params" if self.method in ("GET", "HEAD") else "data"] = data
        return session.request(self.method, self.url_from_endpoint(endpoint), **options | more)


def _transport(request: Request) -> dict[str, Any]:
    """What is not the default, by the names that requests has for it."""
    options: dict[str, Any] = {} if request.verify is True else {"verify": request.verify}
    if request.cert:
        options["cert"] = request.cert[0], request.cert[-1]
    if request.proxy:
        options["proxies"] = {"http": request.proxy, "https": request.proxy}
    return options


def _fetch(request: Request, largest_body: int = _LARGEST_BODY, timeout: float | None = None) -> Response:
    """On a thread, since the caller may be running a loop of its own."""
    result: Future[Response] = Future()
    request = replace(request, timeout=request.timeout or timeout)

    async def fetch() -> None:
        try:
            async with open_session() as session:
                response = await send(session, request, largest_body)
            result.set_result(response)
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=asyncio.run, args=[fetch()], daemon=True).start()
    return result.result()
