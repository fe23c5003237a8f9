"""Reading what runners send. Whatever cannot be used is a 400."""

import json
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from evflow.core import plain
from evflow.core.names import clean_label, storable
from evflow.protocol import messages
from evflow.protocol.remote import Claim, Ending, Heartbeat
from evflow.protocol.requests import Request
from evflow.web.http import Problem

_UNREADABLE = "The server cannot read this message. Do the worker and the server have the same evflow?"


def read_claim(body: bytes) -> Claim:
    claim = _decode(Claim, body)
    return Claim(read_label("The host", claim.host), read_label("The version", claim.version))


def read_request(body: bytes) -> Request:
    request: Request = _decode(None, body)
    return request


def read_heartbeat(body: bytes) -> Heartbeat:
    beat: Heartbeat = _decode(Heartbeat, body)
    _check_storable([beat.pid, beat.running_for], [beat.rendered and beat.rendered.map_label])
    return beat


def read_ending(body: bytes) -> Ending:
    ending: Ending = _decode(Ending, body)
    report = ending.report
    if not isinstance(report.xcoms, dict):
        raise Problem(400, _UNREADABLE)
    reason = None if report.reason is None else storable(str(report.reason))
    texts = [*report.xcoms, *report.xcoms.values(), ending.rendered and ending.rendered.map_label]
    texts += [label for each in report.outlets.values() for label in (each.partition, each.fingerprint)]
    texts += [uri for each in report.alias_events for uri in (each.uri, *each.aliases)]
    _check_storable([ending.ago, report.pid, report.length], texts)
    return replace(ending, report=replace(report, reason=reason))


def read_label(what: str, text: object) -> str:
    try:
        return clean_label(what, text)
    except ValueError as error:
        raise Problem(400, f"{error}.") from None


def _decode(kind: type | None, body: bytes) -> Any:
    """With no kind, any Request."""
    try:
        message = plain.build(kind, json.loads(body)) if kind else messages.decode(body)
    except (AttributeError, ValueError, TypeError, KeyError, RecursionError):
        message = None
    if not isinstance(message, kind or Request):
        raise Problem(400, _UNREADABLE)
    return message


def _check_storable(numbers: Iterable[object], texts: Iterable[object]) -> None:
    """A report is submitted until it is stored, so one that SQLite cannot take would fail commits for ever."""
    fits = all(each is None or (isinstance(each, int) and abs(each) < 2**53) for each in numbers)
    if not fits or not all(each is None or (isinstance(each, str) and storable(each) == each) for each in texts):
        raise Problem(400, _UNREADABLE)
