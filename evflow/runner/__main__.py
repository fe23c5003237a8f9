"""Claims the ticket in the environment, and runs its attempt. The exit code is 0 whenever nothing is left to do.

With --attached the ticket comes on the input instead, and the input's end means that the engine's worker has died.
"""

import asyncio
import json
import os
import signal
import socket
import sys
from contextlib import suppress
from typing import NoReturn

from evflow import __version__
from evflow.core import plain
from evflow.exceptions import EvflowError
from evflow.protocol.remote import Claim, Grant
from evflow.protocol.tickets import Ticket
from evflow.runner import code
from evflow.runner.attempt import RemoteAttempt
from evflow.runner.client import Client, Gone, Unanswered
from evflow.runner.link import as_body

_CLAIM_PATIENCE_S = 60


def main() -> None:
    is_attached = "--attached" in sys.argv
    if is_attached:
        os.environ.update(json.loads(sys.stdin.readline()))
    try:
        # They are taken out, so that no task inherits them.
        ticket = Ticket(*map(os.environ.pop, Ticket("", "", "").environment))
    except KeyError as missing:
        sys.exit(f"evflow's executors start this program, with a ticket. {missing} is not set.")
    asyncio.run(_run_and_exit(Client(ticket), is_attached))


async def _run_and_exit(client: Client, is_attached: bool) -> NoReturn:
    """At once, since a thread may still wait for the server."""
    try:
        with suppress(Gone):
            await _run(client, is_attached)
    except (EvflowError, OSError) as error:
        client.say(str(error))
        os._exit(1)
    os._exit(0)


async def _run(client: Client, is_attached: bool) -> None:
    loop, host = asyncio.get_running_loop(), socket.gethostname()
    # Before the claim, so that a worker which cannot work leaves the attempt to others.
    await asyncio.to_thread(code.sweep)
    with code.scratch_folder() as scratch:
        grant, claimed_at = await _claim(client, host)
        attempt = RemoteAttempt(client, grant, scratch)

        def orphaned() -> None:
            loop.remove_reader(sys.stdin)
            attempt.abandon(f"its worker on {host} died")

        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, attempt.abandon, f"its worker on {host} was told to stop")
        if is_attached:
            loop.add_reader(sys.stdin, orphaned)
        await attempt.run(claimed_at)


async def _claim(client: Client, host: str) -> tuple[Grant, float]:
    """Also when it was sent, from which the lease counts."""
    clock = asyncio.get_running_loop().time
    give_up = clock() + _CLAIM_PATIENCE_S
    while (sent := clock()) < give_up:
        with suppress(Unanswered):
            reply = await client.call_once("claim", as_body(Claim(host, __version__)))
            grant: Grant = plain.build(Grant, json.loads(reply))
            if clock() < sent + grant.lease_s / 2:  # or it waited for a server that was starting
                return grant, sent
    raise EvflowError(f"cannot reach the server at {client.ticket.server}; check its server_url: {client.problem}")


main()
