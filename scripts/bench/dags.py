"""The DAG files that evflow and Airflow share. Only their imports differ."""

SLOTS, CHAIN, FAN_OUT = 8, 100, 500
EVENT_URI, SINK_URI = "bench://event/in", "bench://sink/in"

# The whole body of every task, in every system.
STAMP = """\
import os, time

def stamp(name):
    now = time.time()
    fd = os.open(os.environ["STAMPS"], os.O_WRONLY | os.O_APPEND)
    os.write(fd, f"{name} {now:.6f}\\n".encode())
    os.close(fd)

"""

HELPERS = """
def dag(name, schedule=None, **options):
    return DAG(name, schedule=schedule, catchup=False, is_paused_upon_creation=False, **options)

def task(name, number=0, **options):
    return PythonOperator(task_id=f"t{number}", python_callable=stamp, op_args=[name], **options)

"""


def fan_out(size):
    return f"""
with dag("fan_out", max_active_tasks={size}):
    for number in range({size}):
        task("fan_out", number)
"""


SOURCES = {
    "hello": f"""
with dag("hello"):
    task("hello", outlets=[Dataset("{SINK_URI}")])
""",
    "consumer": f"""
with dag("consumer", [Dataset("{EVENT_URI}")]):
    task("consumer")
""",
    "chain": f"""
with dag("chain"):
    line = [task("chain", number) for number in range({CHAIN})]
    for before, after in zip(line, line[1:]):
        before >> after
""",
    "fan_out": fan_out(FAN_OUT),
}
