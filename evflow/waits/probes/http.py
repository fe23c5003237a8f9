"""Waiting for an HTTP server's answer. All waits share one session, and no server gets more than a part of it."""

import asyncio
import socket
from http.client import responses
from urllib.parse import urlsplit
from weakref import WeakValueDictionary

import aiohttp
from aiohttp.abc import ResolveResult

from evflow.connections.http import Call, Request, make_request
from evflow.connections.http_client import Response, Unreachable, open_session, send
from evflow.core.effects import StartWait
from evflow.core.states import Outcome
from evflow.core.wait_specs import Answer
from evflow.exceptions import EvflowError
from evflow.waits.probe import BaseProbe, Surroundings

_AT_ONCE = 256
_AT_ONCE_PER_SERVER = 16
_TIMEOUT_S = 30
_LARGEST_BODY = 4 * 2**20
_MAY_PASS = ("408", "425", "429", "5")  # as a status begins


class _Resolver(aiohttp.ThreadedResolver):
    """It uses the loop's few threads, so look-ups that hang must not take them all."""

    def __init__(self) -> None:
        super().__init__()
        self._turns = asyncio.Semaphore(2)

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        async with self._turns:
            return await super().resolve(host, port, family)


class Probe(BaseProbe):
    def __init__(self, surroundings: Surroundings) -> None:
        super().__init__(surroundings)
        self._session = open_session(aiohttp.TCPConnector(limit=0, resolver=_Resolver()))
        # Not the connector's limits, where the wait for a turn would count towards the timeout.
        self._turns = asyncio.Semaphore(_AT_ONCE)
        self._turns_by_server: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    async def check(self, order: StartWait) -> Answer:
        arguments = order.wait.arguments
        call, wants_body = Call(**arguments["call"]), arguments["wants_body"]
        try:
            request = make_request(call, await self.surroundings.find_connection(call.conn_id))
            response = await self._send(request, _LARGEST_BODY if wants_body else 0)
        except Unreachable as error:
            return Answer(str(error))
        except EvflowError as error:
            return Answer(str(error), Outcome.FAILED)
        status = f"{response.status_code} {responses.get(response.status_code, '')}".strip()
        text = f"the server answered {status}"
        if response.ok or not request.check_response:
            return Answer(text, Outcome.SUCCESS, response._to_plain() if wants_body else None)
        if status.startswith((*_MAY_PASS, *arguments["not_yet"])):
            return Answer(text)
        if response.status_code in (401, 403):
            text += f". Check the login and the password, or the key, of the connection {call.conn_id!r}"
        return Answer(text, Outcome.FAILED)

    async def close(self) -> None:
        await self._session.close()

    async def _send(self, request: Request, largest_body: int) -> Response:
        own_turns = self._turns_by_server.setdefault(
            urlsplit(request.url).netloc, asyncio.Semaphore(_AT_ONCE_PER_SERVER)
        )
        seconds = request.timeout or _TIMEOUT_S
        try:
            async with own_turns, self._turns, asyncio.timeout(seconds):
                return await send(self._session, request, largest_body)
        except TimeoutError:
            raise Unreachable(f"the server did not answer within {seconds:g} s") from None
