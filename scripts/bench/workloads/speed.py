"""How fast events and tasks go through."""

import asyncio
import json
import time
from contextlib import ExitStack

from bench import dags, methods
from bench.rivals import peer_rows
from bench.systems.evflow import Evflow, measure
from bench.systems.system import HOST
from bench.table import Figure, Row, latency

_REST_S, _RESTING_SERVERS = 60, 5
_CONNECTIONS, _INGEST_S = 32, 4
_AHEAD = ("under", 1)


def event(rivals):
    """From a POST to the consumer's first line.

    See `methods.event_latency`. The floor has no HTTP hop, and neither has DBOS.
    """
    work, figure = "POST to the consumer's first line", measure(methods.event_latency)
    yield Row(work, figure, ("at most", 4), "floor", rivals.floor("event_ms", "ms"))
    yield from peer_rows(work, figure, rivals.measure(methods.event_latency), DBOS=_AHEAD)


def after_rest(rivals):
    """The same after a minute of idleness, with pandas imported by the DAG file.

    Five servers each run the consumer once, and rest side by side. Then each gets one event, a second after the last.
    """
    with ExitStack() as stack:
        servers = [stack.enter_context(Evflow()) for _ in range(_RESTING_SERVERS)]
        for server in servers:
            server.write("consumer", "import pandas\n" + dags.SOURCES["consumer"])
            server.start()
            methods.time_to_task(server, server.send_event, "consumer")
        time.sleep(_REST_S)
        samples = []
        for server in servers:
            time.sleep(1)
            server.take_stall()
            samples.append((methods.time_to_task(server, server.send_event, "consumer"), server.take_stall()))
    figure = latency(took for took, _ in samples)
    figure.stall = max(samples)[1]
    floor = rivals.floor("event_ms", "ms")
    yield Row("the same after a minute of idleness, with pandas", figure, ("at most", 30), "floor", floor)


def chain(rivals):
    """100 tasks in a line, with a fresh process each and with the warm executor.

    The time from the first stamp to the last, per hop; the median of three runs.
    """

    def per_hop(system):
        def once():
            _, stamps = methods.run(system, "chain", dags.CHAIN)
            return 1000 * (stamps[-1] - stamps[0]) / (dags.CHAIN - 1)

        return methods.median_of_three(once, "ms")

    yield Row("chain, per hop", measure(per_hop), ("at most", 2.5), "floor", rivals.floor("chain_fork_ms", "ms"))
    work, warm = "chain, per hop, warm", measure(per_hop, "warm")
    yield Row(work, warm, None, "floor, process reused", rivals.floor("chain_reuse_ms", "ms"))
    yield from peer_rows(work, warm, rivals.measure(per_hop), DBOS=_AHEAD)


def fan_out(rivals):
    """500 independent tasks, with a fresh process each and with the warm executor.

    The time from the trigger to the last stamp; the median of three runs. DBOS counts with the better of its two ways,
    concurrent steps and a queue.
    """

    def rate(system):
        def by(name):
            def once():
                began, stamps = methods.run(system, name, dags.FAN_OUT)
                return dags.FAN_OUT / (stamps[-1] - began)

            return methods.median_of_three(once, "tasks/s")

        return max(map(by, system.fan_outs), key=lambda figure: figure.value)

    yield Row("fan-out", measure(rate), ("at least", 0.5), "floor", rivals.floor("fanout_fork_per_s", "tasks/s"))
    work, warm = "fan-out, warm", measure(rate, "warm")
    yield Row(work, warm, None, "floor, process reused", rivals.floor("fanout_reuse_per_s", "tasks/s"))
    peers = rivals.measure(rate)
    best = max(peers, key=lambda name: peers[name].value, default="the best peer")
    yield from peer_rows(work, warm, peers, **{best: ("at least", 5)})


def ingest(rivals):
    """Events accepted over HTTP, each durable.

    32 connections post in a closed loop for 4 s, to a dataset with no consumer. The client shares the cores. Every
    event that was accepted must then be listed. DBOS has no such endpoint.
    """

    def rate(system):
        if not system.event_request:
            return None
        before, began = system.stored_events(), time.monotonic()
        waits = asyncio.run(_post_on_all(system))
        figure = Figure(len(waits) / (time.monotonic() - began), "events/s", f"ms to a reply: {latency(waits).note}")
        if (stored := system.stored_events() - before) != len(waits):
            raise RuntimeError(f"{system.name} accepted {len(waits)} events, and lists {stored}.")
        return figure

    work, figure = "events accepted over HTTP", measure(rate)
    yield Row(work, figure, ("at least", 0.5), "floor", rivals.floor("ingest_per_s", "events/s"))
    yield from peer_rows(work, figure, {name: each for name, each in rivals.measure(rate).items() if each})


async def _post_on_all(system):
    """On raw sockets, so that the client takes little of the processor. Gives how long each reply took."""
    path, body = system.event_request(dags.SINK_URI)
    headers = {"Host": f"{HOST}:{system.port}", "Content-Length": len(json.dumps(body)), **system.headers}
    lines = [f"POST {path} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items()), "", json.dumps(body)]
    request, end, waits = "\r\n".join(lines).encode(), time.monotonic() + _INGEST_S, []

    async def post():
        reader, writer = await asyncio.open_connection(HOST, system.port)
        while (began := time.monotonic()) < end:
            writer.write(request)
            head = (await reader.readuntil(b"\r\n\r\n")).lower()
            await reader.readexactly(int(head.partition(b"content-length:")[2].partition(b"\r")[0]))
            if head.startswith(b"http/1.1 2"):
                waits.append(time.monotonic() - began)
        writer.close()

    async with asyncio.timeout(_INGEST_S + 60):
        await asyncio.gather(*(post() for _ in range(_CONNECTIONS)))
    return waits
