"""Walking a folder as `.airflowignore` files say. The server does so for DAGs, and workers for plugins."""

import json
import os
import re
from collections.abc import Callable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

IGNORE_FILE = ".airflowignore"


class _Rule(NamedTuple):
    matches: Callable[[str, bool], object]  # given a relative path, and whether it is a folder
    ignores: bool = True


class IgnoreRules:
    """With no `syntax`, each line is a regular expression as in Airflow 2, or a glob if it cannot be one."""

    def __init__(self, syntax: str | None) -> None:
        self._syntax = syntax
        self.mistakes: list[str] = []

    def read(self, path: Path, folder: str) -> list[_Rule]:
        """`folder` is where the file is, from the top of the walk: empty, or with a slash at its end."""
        data = path.read_bytes()
        lines = (
            line.partition("#")[0].strip() for line in data.decode(json.detect_encoding(data), "replace").splitlines()
        )
        rules = []
        for number, line in enumerate(lines, 1):
            try:
                rules += [self._rule(line, folder)] if line else []
            except re.error as error:
                self.mistakes.append(
                    f"{path}, line {number}: {line!r} is no regular expression ({error}), so it ignores nothing. "
                    'For globs, set airflowignore_syntax = "glob".'
                )
        return rules

    def _rule(self, line: str, folder: str) -> _Rule:
        if self._syntax != "glob":
            try:
                pattern = re.compile(line)
                return _Rule(lambda path, _: pattern.search(path))
            except re.error:
                if self._syntax:
                    raise
        return _glob_rule(line, folder)


def _glob_rule(line: str, folder: str) -> _Rule:
    """As in .gitignore."""
    glob = line.removeprefix("!")
    parts = glob.strip("/").split("/") if "/" in glob.rstrip("/") else ["**", glob.rstrip("/")]
    parts += ["*"] if parts[-1] == "**" else []

    def matches(path: str, is_folder: bool) -> bool:
        return (is_folder or not glob.endswith("/")) and _match(parts, path.removeprefix(folder).split("/"))

    return _Rule(matches, ignores=glob == line)


def _match(parts: list[str], names: list[str]) -> bool:
    if not parts or not names:
        return not parts and not names
    if parts[0] == "**":
        return _match(parts[1:], names) or _match(parts, names[1:])
    return fnmatchcase(names[0], parts[0]) and _match(parts[1:], names[1:])


def walk(top: Path, ignore: IgnoreRules) -> list[str] | None:
    """Relative paths, without hidden names and virtual environments. None if that cannot be told just now."""
    files, errors = [], list[OSError]()
    rules_above: dict[str, list[_Rule]] = {}
    for parent, children, names in os.walk(top, onerror=errors.append, followlinks=True):
        folder = "" if parent == str(top) else f"{os.path.relpath(parent, top)}/"
        rules = rules_above.get(parent, [])
        if IGNORE_FILE in names:
            try:
                rules = rules + ignore.read(Path(parent, IGNORE_FILE), folder)
            except OSError as error:
                ignore.mistakes.append(f"Nothing more is loaded from {top} until this can be read: {error}.")
                return None
        real = os.path.realpath(parent)
        children[:] = [
            name for name in children if _is_kept(folder, name, True, rules) and _is_source(Path(parent, name), real)
        ]
        rules_above |= {os.path.join(parent, name): rules for name in children}
        files += [folder + name for name in names if _is_kept(folder, name, False, rules)]
    return None if any(error.filename == str(top) for error in errors) else files


def _is_kept(folder: str, name: str, is_folder: bool, rules: list[_Rule]) -> bool:
    """The last rule that matches decides. A name that is not text could be neither stored nor shown."""
    is_ignored = next((rule.ignores for rule in reversed(rules) if rule.matches(folder + name, is_folder)), False)
    return not (is_ignored or name.startswith(".")) and name.isprintable()


def _is_source(folder: Path, real_parent: str) -> bool:
    is_loop = os.path.islink(folder) and Path(real_parent).is_relative_to(os.path.realpath(folder))
    return not (folder.name == "__pycache__" or is_loop or os.path.exists(folder / "pyvenv.cfg"))
