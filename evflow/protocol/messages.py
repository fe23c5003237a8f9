"""Messages between the server and a worker process: one line of JSON each."""

import json
from dataclasses import dataclass, field

from evflow.core import plain
from evflow.core.inputs import AttemptEnded
from evflow.core.records import Launch, XCom
from evflow.core.specs import DagSpec

# Orders from the server


@dataclass
class Fork:
    """Start a child that takes its orders from the socket sent along."""

    serial: int


@dataclass
class Preload:
    modules: list[str]


@dataclass
class Parse:
    """Import a DAG file, describe it, and end."""

    file: str


@dataclass
class Load:
    """Import a DAG file in order to run its tasks."""

    file: str


@dataclass
class Execute:
    """Run one attempt, report, and end."""

    launch: Launch
    log_path: str


@dataclass
class Reply:
    """The answer to a PullXComs or a Push."""

    xcoms: list[XCom] = field(default_factory=list)
    error: str | None = None


# From a worker


@dataclass
class Hello:
    pid: int


@dataclass
class ChildExited:
    serial: int
    exit_code: int  # negative for a signal


@dataclass
class Loaded:
    """The answer to Preload and Load."""

    can_fork: bool = False
    error: str | None = None


@dataclass
class Parsed:
    dags: list[DagSpec] = field(default_factory=list)
    error: str | None = None
    warnings: list[str] = field(default_factory=list)
    sources: dict[str, str | None] = field(default_factory=dict)  # the local files that it read, with their stamps
    libraries: list[str] = field(default_factory=list)  # the installed modules that it imported


@dataclass
class PullXComs:
    task_ids: list[str] | None
    key: str


@dataclass
class Push:
    key: str
    value: str


Order = Fork | Preload | Parse | Load | Execute | Reply
Request = PullXComs | Push
Message = Order | Request | Hello | ChildExited | Loaded | Parsed | AttemptEnded

_KINDS = {kind.__name__: kind for kind in Message.__args__}
for _kind in _KINDS.values():
    plain.builder(_kind)  # reading type hints is slow, so it is done once, before any fork


def encode(message: Message) -> bytes:
    return plain.dumps([type(message).__name__, message]).encode() + b"\n"


def decode(line: bytes | bytearray) -> Message:
    name, fields = json.loads(line)
    message: Message = plain.build(_KINDS[name], fields)
    return message


class Decoder:
    """Turns a stream of bytes into messages."""

    def __init__(self) -> None:
        self._partial = bytearray()

    def feed(self, data: bytes) -> list[Message]:
        self._partial += data
        if b"\n" not in data:
            return []
        *lines, self._partial = self._partial.split(b"\n")
        return [decode(line) for line in lines]
