"""Makes `import airflow...` work, from the table in `names.py`. It comes first, so an installed Airflow is not used."""

import pkgutil
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from evflow.compat.names import MODULES

_PACKAGES = {".".join(path.split(".")[:length]) for path in MODULES for length in range(1, path.count(".") + 2)}


class _Module(ModuleType):
    def __getattr__(self, name: str) -> Any:
        path = f"{self.__name__}.{name}"
        if target := MODULES.get(self.__name__, {}).get(name):
            return pkgutil.resolve_name(target)
        if path in _PACKAGES:  # `import airflow` alone reaches every module
            return import_module(path)
        if name == "__all__":
            return list(MODULES.get(self.__name__, ()))
        raise AttributeError(_absence(path))


class _Finder(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name.partition(".")[0] != "airflow":
            return None
        if name not in _PACKAGES:
            # `from x import y` tries this for any y that x lacks, and would hide a ModuleNotFoundError with y's name.
            raise ModuleNotFoundError(_absence(name))
        return ModuleSpec(name, self, is_package=True)

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _Module(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass


def _absence(path: str) -> str:
    return f"evflow does not have {path}. Its docs/airflow.md lists what is absent, and what to use instead."


def install() -> None:
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder())
