"""What the server needs from an executor, and what it offers in return."""

from typing import Protocol

from evflow.core.inputs import AttemptEnded
from evflow.core.records import Launch
from evflow.protocol.messages import Reply, Request


class AttemptLink(Protocol):
    """The server's side of one attempt."""

    log_path: str

    def began(self, pid: int) -> None: ...

    async def answer(self, request: Request) -> Reply: ...


class Executor(Protocol):
    def expect(self, launch: Launch) -> None:
        """The launch is being committed. Get ready for it, but start nothing of the task: the commit may fail."""

    async def run(self, launch: Launch, link: AttemptLink) -> AttemptEnded:
        """Returns only once nothing of the attempt is left running."""

    def kill(self, attempt_id: int) -> None:
        """Make `run` return soon."""
