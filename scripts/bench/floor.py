"""The floor: the least that any durable, process-isolated orchestrator on these libraries must pay.

No scheduling logic at all: HTTP in, one fsynced group commit, a pre-forked child runs a no-op, one more commit.
It is run as a script, with the parts to measure (event, chain, fanout, ingest), and prints JSON.
"""

import json
import os
import socket
import statistics
import sys
import tempfile
import time

HELD = []


def host(sock, reuse):
    """Keeps one forked child waiting for work. Each child runs one task, unless `reuse`."""
    import gc
    import logging  # noqa: F401 (what a real worker holds)

    import jinja2  # noqa: F401
    import pendulum  # noqa: F401

    gc.freeze()
    while True:
        if os.fork() == 0:
            while sock.recv(64):
                sock.send(repr(time.time()).encode())
                if not reuse:
                    os._exit(0)
            os._exit(1)
        if os.wait()[1]:
            os._exit(0)


def spawn_hosts(count, reuse):
    ours = []
    for _ in range(count):
        near, far = socket.socketpair()
        if os.fork() == 0:
            for each in (near, *ours, *HELD):
                each.close()
            host(far, reuse)
        far.close()
        near.setblocking(False)
        ours.append(near)
    HELD.extend(ours)
    return ours


FORKED, REUSED = spawn_hosts(8, False), spawn_hosts(8, True)

# Only now, so that the hosts do not hold them.
import asyncio  # noqa: E402

import aiosqlite  # noqa: E402
from aiohttp import web  # noqa: E402

CLIENT = r"""
import asyncio, sys, time
port, conns, secs = int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3])
body = b'{"dataset_uri":"a://b"}'
req = b"POST /e HTTP/1.1\r\nHost: x\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n" % len(body) + body
async def one():
    r, w = await asyncio.open_connection("127.0.0.1", port); n = 0; end = time.time() + secs
    while time.time() < end:
        w.write(req); await r.readuntil(b"}"); n += 1
    return n
async def main(): print(sum(await asyncio.gather(*[one() for _ in range(conns)])) / secs)
asyncio.run(main())
"""


class Writer:
    def __init__(self, db):
        self.db, self.pending, self.wake = db, [], asyncio.Event()

    async def run(self):
        while True:
            await self.wake.wait()
            self.wake.clear()
            batch, self.pending = self.pending, []
            await self.db.executemany("insert into e(v) values(?)", [(value,) for value, _ in batch])
            await self.db.commit()
            for _, future in batch:
                future.set_result(None)

    async def commit(self, value):
        self.pending.append((value, future := asyncio.get_running_loop().create_future()))
        self.wake.set()
        await future


async def task(commit, sock):
    loop = asyncio.get_running_loop()
    await loop.sock_sendall(sock, b"go")
    began = float(await loop.sock_recv(sock, 64))
    await commit("done")
    return began


async def event(commit):
    latencies = []
    for _ in range(30):
        await asyncio.sleep(0.05)
        began = time.time()
        await commit("event")
        latencies.append(await task(commit, FORKED[0]) - began)
    return {"event_ms": statistics.median(latencies) * 1e3}


async def chain(commit):
    out = {}
    for name, socks in (("fork", FORKED), ("reuse", REUSED)):
        began = time.perf_counter()
        for index in range(300):
            await task(commit, socks[index % 8])
        out[f"chain_{name}_ms"] = (time.perf_counter() - began) / 300 * 1e3
    return out


async def fanout(commit):
    async def lane(sock):
        for _ in range(200):
            await task(commit, sock)

    out = {}
    for name, socks in (("fork", FORKED), ("reuse", REUSED)):
        began = time.perf_counter()
        await asyncio.gather(*map(lane, socks))
        out[f"fanout_{name}_per_s"] = 1600 / (time.perf_counter() - began)
    return out


async def ingest(commit):
    async def post(request):
        await commit((await request.json())["dataset_uri"])
        return web.json_response({"ok": 1})

    app = web.Application()
    app.router.add_post("/e", post)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    port = str(runner.addresses[0][1])
    client = await asyncio.create_subprocess_exec(sys.executable, "-c", CLIENT, port, "32", "4", stdout=-1)
    rate = float((await client.communicate())[0])
    await runner.cleanup()
    return {"ingest_per_s": rate}


async def main():
    with tempfile.TemporaryDirectory() as folder:
        db = await aiosqlite.connect(f"{folder}/s.db")
        await db.executescript(
            "pragma journal_mode=wal; pragma synchronous=full; create table e(id integer primary key, v text)"
        )
        writer = Writer(db)
        writing = asyncio.create_task(writer.run())
        await asyncio.sleep(2)
        began = time.perf_counter()
        for _ in range(300):
            await writer.commit("x")
        out = {"commit_ms": (time.perf_counter() - began) / 300 * 1e3}
        for part in sys.argv[1:]:
            out |= await {"event": event, "chain": chain, "fanout": fanout, "ingest": ingest}[part](writer.commit)
        writing.cancel()
        await db.close()
    print(json.dumps(out))


asyncio.run(main())
