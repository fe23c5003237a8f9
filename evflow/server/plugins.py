"""What in Airflow's plugins has no effect. It is read off their source, since importing one can take seconds."""

import ast
from functools import lru_cache
from pathlib import Path

from evflow.core.globs import stamp
from evflow.protocol.plugins import MARK, plugin_modules
from evflow.server.settings import Settings

_WORKING = ("name", "macros", "timetables")


def plugin_warnings(settings: Settings) -> list[str]:
    """It blocks."""
    warnings = []
    for path in plugin_modules(settings.dags, settings.airflowignore_syntax):
        try:
            warnings += _warnings_in(path, stamp(path.stat()))
        except (OSError, SyntaxError, ValueError, RecursionError) as error:
            warnings.append(f"{path} has no effect, as it cannot be read: {error}.")
    return warnings


@lru_cache(2**12)
def _warnings_in(path: Path, _version: str) -> list[str]:
    if MARK.encode() not in (source := path.read_bytes()):
        return []
    classes = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.ClassDef)]
    return [
        f"{path}, line {line.lineno}: {plugin.name}.{name} has no effect in evflow: only macros and timetables do."
        for plugin in classes
        if any(ast.unparse(base).endswith(MARK) for base in plugin.bases)
        for line in plugin.body
        for name in _lists_set_by(line)
        if name not in _WORKING and not name.startswith("_")
    ]


def _lists_set_by(line: ast.stmt) -> list[str]:
    if not isinstance(line, ast.Assign | ast.AnnAssign) or isinstance(line.value, ast.Constant | None):
        return []
    targets = line.targets if isinstance(line, ast.Assign) else [line.target]
    names = [node.id for target in targets for node in ast.walk(target) if isinstance(node, ast.Name)]
    return [] if ast.unparse(line.value) in ("[]", "()") else names
