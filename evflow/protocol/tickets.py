"""All that an engine carries to another machine, and how a process there acts on it."""

import json
import subprocess
import sys
from dataclasses import dataclass, field

from evflow.exceptions import EvflowError

RUNNER = ("python", "-P", "-m", "evflow.runner")  # runs the ticket that is in its environment


@dataclass(frozen=True)
class Ticket:
    """The right to claim one attempt. However often it is delivered, only one runner gets the attempt."""

    name: str  # unique among all homes, the same after a restart, and a valid DNS label
    server: str  # the URL at which the runner reaches the server
    token: str = field(repr=False)  # valid for this attempt alone

    @property
    def environment(self) -> dict[str, str]:
        return {"EVFLOW_TICKET": self.name, "EVFLOW_TICKET_SERVER": self.server, "EVFLOW_TICKET_TOKEN": self.token}


def run_ticket(name: str, server: str, token: str) -> None:
    """For an engine's worker to call. It blocks until the attempt is over, and the task dies if the caller does.

    How the task ended is between the runner and the server. This raises only if the runner could not do its part.
    """
    variables = json.dumps(Ticket(name, server, token).environment)
    command = [sys.executable, *RUNNER[1:], "--attached"]
    # The runner takes the end of its input for the caller's death. Ctrl-C is for the caller alone.
    with subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0, start_new_session=True) as runner:
        assert runner.stdin
        runner.stdin.write(f"{variables}\n".encode())
        if code := runner.wait():
            raise EvflowError(f"The runner of {name} exited with code {code}; the worker's output says why.")
