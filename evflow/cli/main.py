"""The command line: its arguments, and how errors become messages and exit codes."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from evflow import __version__
from evflow.exceptions import EvflowError


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    module, _, function = arguments.handler.partition(".")
    try:
        code: int | None = getattr(import_module(f"evflow.cli.{module}"), function)(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # as in `evflow logs | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (EvflowError, OSError) as error:
        print(f"evflow: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return code or 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="evflow", description="Run data pipelines when their data changes.")
    parser.add_argument("--version", action="version", version=f"evflow {__version__}")
    _add_home(parser)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    add = _command(commands, "serve", "serve.serve", "run the server", json=False)
    add("--dags", metavar="DIR", help="the DAG folder (default: ./dags)")
    add("--host", metavar="HOST", help="the address to listen on (default: 127.0.0.1)")
    add("--port", metavar="N", help="the port to listen on; 0 takes a free one (default: 8080)")
    add("--parallelism", metavar="N", help="how many tasks may run at once (default: 32)")
    add("--executor", metavar="NAME", help="local, or sequential for one task at a time (default: local)")
    add("--parse-timeout", metavar="SECONDS", help="how long a DAG file may take to import (default: 30)")
    add("--paused", action="store_true", default=None, help="start every new DAG paused")
    add("--no-auth", action="store_true", default=None, help="ask for no token; works on loopback only")

    add = _command(commands, "init", "project.init", "write the demo project into a folder", json=False)
    add("folder", nargs="?", default=".", help="(default: the current one)")
    _command(commands, "token", "project.token", "print the admin token", json=False)

    add = _command(commands, "emit", "events.emit", "announce that a dataset has changed")
    add("uri", metavar="URI")
    add("--extra", metavar="JSON", help="an object that the consumers get with the event")
    add("--partition", metavar="KEY")
    add("--fingerprint", metavar="TEXT")
    add("--idempotency-key", metavar="KEY", help="makes it safe to repeat the command")

    add = _command(commands, "events", "events.list_events", "list the latest events and what became of them")
    add("uri", nargs="?", metavar="URI", help="only this dataset's")
    add("--limit", type=_count, default=25, metavar="N", help="(default: 25)")

    _add_dag_commands(commands)

    add = _command(commands, "runs", "runs.list_runs", "list the latest runs, or the tasks of one")
    add("dag_id", nargs="?", metavar="DAG")
    add("run_id", nargs="?", metavar="RUN", help="a run id, or `latest`")
    add("--state", help="only runs that are queued, running, success or failed")
    add("--limit", type=_count, default=25, metavar="N", help="(default: 25)")

    add = _command(commands, "logs", "logs.show_logs", "print the logs of a run's tasks")
    add("dag_id", metavar="DAG")
    add("run_id", nargs="?", default="latest", metavar="RUN", help="a run id (default: latest)")
    add("task_id", nargs="?", metavar="TASK", help="(default: all)")
    add("--try", dest="try_number", type=_count, metavar="N", help="(default: the last)")
    add("-f", "--follow", action="store_true", help="go on until the task or the run ends; exit with 1 if it failed")
    return parser


def _add_dag_commands(commands: Any) -> None:
    group = commands.add_parser("dags", help="list, trigger, pause and unpause DAGs")
    _add_home(group)
    dags = group.add_subparsers(title="commands", metavar="COMMAND", required=True)
    _command(dags, "list", "dags.list_dags", "list the DAGs, and the files that fail to import")

    add = _command(dags, "trigger", "dags.trigger", "start a run")
    add("dag_id", metavar="DAG")
    add("--conf", metavar="JSON", help="an object that the tasks get as dag_run.conf")
    add("--run-id", metavar="ID")
    add("--logical-date", metavar="DATE", help="such as 2026-01-31 or 2026-01-31T06:00+01:00 (default: now)")

    for name, summary in [("pause", "start no more runs or tasks; events are held"), ("unpause", "go ahead")]:
        add = _command(dags, name, f"dags.{name}", summary)
        add("dag_ids", nargs="*", metavar="DAG")
        add("--all", action="store_true", help="every DAG")


def _command(commands: Any, name: str, handler: str, summary: str, *, json: bool = True) -> Any:
    """Returns the command's `add_argument`."""
    parser = commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
    parser.set_defaults(handler=handler)
    _add_home(parser)
    if json:
        parser.add_argument("--json", action="store_true", help="print JSON, for scripts")
    return parser.add_argument


def _add_home(parser: argparse.ArgumentParser) -> None:
    # Suppressed, so that a command's default does not erase a --home given before the command.
    parser.add_argument(
        "--home", default=argparse.SUPPRESS, metavar="DIR", help="the folder with the state (default: ./.evflow)"
    )


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number of at least 1, not {text!r}")
    return int(text)
