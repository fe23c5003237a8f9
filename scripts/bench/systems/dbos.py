"""DBOS on SQLite.

It is a library: steps run in the application's process, with no isolation. It has no HTTP endpoint, so runs and events
are enqueued by a DBOSClient in a second process, which counts in neither memory nor CPU.
"""

import subprocess

from bench.dags import CHAIN, FAN_OUT, SLOTS, STAMP
from bench.systems.system import Peer, System

_POLL_S = 0.01  # any positive interval is allowed, but 0.001 measured slower on every workload

_APP = f"""
import asyncio, sqlite3, sys
from dbos import DBOS

db = sqlite3.connect(sys.argv[1])
db.execute("PRAGMA journal_mode=WAL")  # it persists; DBOS itself leaves the rollback journal on
db.close()

DBOS(config=dict(name="bench", system_database_url="sqlite:///" + sys.argv[1], enable_otlp=False))

@DBOS.step()
def step(name):
    stamp(name)

@DBOS.step()
async def async_step(name):
    stamp(name)

@DBOS.workflow(name="hello")
def hello():
    step("hello")

@DBOS.workflow(name="consumer")
def consumer():
    step("consumer")

@DBOS.workflow(name="chain")
def chain():
    for _ in range({CHAIN}):
        step("chain")

@DBOS.workflow(name="fan_out")
async def fan_out():  # a batch at a time, so that the steps start in a fixed order
    for done in range(0, {FAN_OUT}, {SLOTS}):
        await asyncio.gather(*[async_step("fan_out") for _ in range(min({SLOTS}, {FAN_OUT} - done))])

@DBOS.workflow(name="fan_out_by_queue")
def fan_out_by_queue():
    for handle in [tasks.enqueue(step, "fan_out_by_queue") for _ in range({FAN_OUT})]:
        handle.get_result()

DBOS.launch()
tasks = DBOS.register_queue("tasks", worker_concurrency={SLOTS}, polling_interval_sec={_POLL_S})
DBOS.register_queue("runs", polling_interval_sec={_POLL_S})
stamp("ready")
time.sleep(86400)
"""
_CLIENT = """
import sys
from dbos import DBOSClient

client = None
for line in sys.stdin:
    client = client or DBOSClient(system_database_url="sqlite:///" + sys.argv[1])
    client.enqueue({"workflow_name": line.strip(), "queue_name": "runs"})
"""


class Dbos(Peer, System):
    name, package, requirement = "DBOS", "dbos", "dbos"
    settings = f"SQLite in WAL mode, polling_interval_sec={_POLL_S}, steps in the application's own process"
    fan_outs = ("fan_out", "fan_out_by_queue")

    def __init__(self):
        super().__init__()
        (self.code / "app.py").write_text(STAMP + _APP)
        (self.code / "client.py").write_text(_CLIENT)
        self.unmeasured.add("client")

    def launch(self):
        python, database = self.program("python"), self.folder / "dbos.sqlite"
        self.spawn("app", python, self.code / "app.py", database)
        self._orders = self.spawn("client", python, self.code / "client.py", database, stdin=subprocess.PIPE).stdin
        self.until(lambda: self.stamps("ready"))

    def trigger(self, name):
        self._orders.write(f"{name}\n".encode())
        self._orders.flush()

    def send_event(self):
        self.trigger("consumer")
