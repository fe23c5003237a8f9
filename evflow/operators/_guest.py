"""Calls one function for ExternalPythonOperator. Another Python runs this, perhaps an old one, and without evflow."""

import __future__

import datetime
import importlib
import json
import os
import sys
import traceback
import types
from typing import Any


def _with_pendulum(value: Any) -> Any:
    try:
        return importlib.import_module("pendulum").instance(value) if isinstance(value, datetime.datetime) else value
    except ImportError:
        return value


def _call(folder: str) -> None:
    with open(os.path.join(folder, "order.json")) as file:
        order = json.load(file)
    serializer = importlib.import_module(order["serializer"])
    module = sys.modules[order["module"]] = types.ModuleType(order["module"])
    vars(module)["virtualenv_string_args"] = order["string_args"]
    exec(compile(order["source"], order["file"], "exec", __future__.annotations.compiler_flag), vars(module))
    with open(os.path.join(folder, "arguments"), "rb") as arguments:
        args, kwargs, context = serializer.load(arguments)
    context = {key: _with_pendulum(value) for key, value in context.items()}
    result = getattr(module, order["name"])(*args, **context, **kwargs)
    if isinstance(result, types.CoroutineType):
        result = importlib.import_module("asyncio").run(result)
    with open(os.path.join(folder, "result"), "wb") as output:
        serializer.dump(result, output, protocol=4)


if __name__ == "__main__":
    try:
        _call(os.path.dirname(__file__))
    except Exception as error:
        traceback.print_exc()
        with open(os.path.join(os.path.dirname(__file__), "error"), "wb") as summary:
            summary.write(f"{type(error).__name__}: {error}".encode(errors="replace"))
        sys.exit(1)
