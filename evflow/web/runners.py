"""The routes of remote runners, as protocol/remote.py describes them. A ticket's token opens its own, and no others."""

import json
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from aiohttp import web

from evflow.core import plain
from evflow.core.names import clean_label
from evflow.core.states import Outcome
from evflow.exceptions import EvflowError
from evflow.protocol import messages
from evflow.protocol.remote import PREFIX, RUNNER_HEADER, Claim, Ending, Heartbeat
from evflow.protocol.requests import Request
from evflow.server.bundles import Bundles
from evflow.server.leases import Gone, Lease
from evflow.web.http import BACKEND, Problem
from evflow.web.reading import read_integer

PATH = f"{PREFIX}/{{ticket}}/{{verb:claim|code|heartbeat|log|request|end}}"

_MAX_BODY_BYTES = 256 * 2**20  # a task's results, escaped once more
_UNREADABLE = "The server cannot read this message. Do the worker and the server have the same evflow?"


async def handle(request: web.Request) -> web.StreamResponse:
    router, name = request.app[BACKEND].router, request.match_info["ticket"]
    if not router or not router.is_token(name, request.headers.get("Authorization", "").removeprefix("Bearer ")):
        raise Problem(401, "The token is not this ticket's.")
    body = await _read(request)
    try:
        result = await _perform(request, router.lease(name), router.bundles, body)
    except Gone as gone:
        raise Problem(410, str(gone)) from None
    return web.Response(body=result if isinstance(result, bytes) else plain.dumps(result).encode())


async def _perform(request: web.Request, lease: Lease, bundles: Bundles, body: bytes) -> object:
    verb, runner = request.match_info["verb"], _label("The runner's id", request.headers.get(RUNNER_HEADER))
    if verb == "claim":
        claim = _decode(Claim, body)
        return await lease.claim(runner, Claim(_label("The host", claim.host), _label("The version", claim.version)))
    lease.check(runner)
    if verb == "heartbeat":
        return await lease.heartbeat(_checked_beat(_decode(Heartbeat, body)))
    if verb == "end":
        return await lease.end(_checked_ending(_decode(Ending, body)))
    if verb == "code":
        return await _code(bundles, lease, body)
    number = read_integer("The number", request.query.get("number", ""))
    if verb == "log":
        return await lease.append_log(number, body)
    return await lease.answer(number, _decode(None, body))


async def _code(bundles: Bundles, lease: Lease, cached_digest: bytes) -> bytes:
    """Nothing if the runner has it already."""
    try:
        bundle = await bundles.current()
    except EvflowError as error:
        lease.revoke(Outcome.FAILED, str(error))
        raise Gone(str(error)) from None
    return b"" if bundle.digest.encode() == cached_digest else bundle.data


async def _read(request: web.Request) -> bytes:
    body = bytearray()
    async for piece in request.content.iter_any():
        body += piece
        if len(body) > _MAX_BODY_BYTES:
            raise Problem(413, f"A runner's message may take at most {_MAX_BODY_BYTES:,} bytes.")
    return bytes(body)


def _decode(kind: type | None, body: bytes) -> Any:
    """With no kind, any Request."""
    try:
        message = plain.build(kind, json.loads(body)) if kind else messages.decode(body)
    except (AttributeError, ValueError, TypeError, KeyError, RecursionError):
        message = None
    if not isinstance(message, kind or Request):
        raise Problem(400, _UNREADABLE)
    return message


def _checked_beat(beat: Heartbeat) -> Heartbeat:
    _check_storable([beat.pid, beat.running_for], [beat.rendered and beat.rendered.map_label])
    return beat


def _checked_ending(ending: Ending) -> Ending:
    report = ending.report
    if not isinstance(report.xcoms, dict):
        raise Problem(400, _UNREADABLE)
    # It may quote a file name from the worker's machine, which need not be UTF-8.
    reason = None if report.reason is None else str(report.reason).encode(errors="backslashreplace").decode()
    texts = [*report.xcoms, *report.xcoms.values(), ending.rendered and ending.rendered.map_label]
    texts += [label for each in report.outlets.values() for label in (each.partition, each.fingerprint)]
    texts += [uri for each in report.alias_events for uri in (each.uri, *each.aliases)]
    _check_storable([ending.ago, report.pid, report.length], texts)
    return replace(ending, report=replace(report, reason=reason))


def _check_storable(numbers: Iterable[object], texts: Iterable[object]) -> None:
    """A report is submitted until it is stored, so one that SQLite cannot take would fail commits for ever."""
    fits = all(each is None or (isinstance(each, int) and abs(each) < 2**53) for each in numbers)
    if not fits or not all(each is None or (isinstance(each, str) and _is_utf8(each)) for each in texts):
        raise Problem(400, _UNREADABLE)


def _is_utf8(text: str) -> bool:
    return text.isascii() or text.encode(errors="replace").decode() == text


def _label(what: str, text: object) -> str:
    try:
        return clean_label(what, text)
    except ValueError as error:
        raise Problem(400, f"{error}.") from None
