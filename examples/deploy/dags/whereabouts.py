"""Shows where tasks run: `evflow trigger whereabouts`."""

import socket

from evflow import dag, task


@dag
def whereabouts():
    @task
    def locate(number):
        return f"{number} ran on {socket.gethostname()}"

    @task(executor="local")
    def report(lines):
        print(*lines, sep="\n")
        return len(lines)

    report(locate.expand(number=[1, 2, 3]))


whereabouts()
