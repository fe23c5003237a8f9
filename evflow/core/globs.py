"""Which file names a `Files` glob means, and how a file's state is noted."""

import re
from fnmatch import translate
from typing import Protocol

_WILDCARD = re.compile(r"[*?[]")
# What editors, office programs, browsers and transfer tools call a file that is not finished.
_TEMPORARY = re.compile(
    r"\..*|~\$.*|#.*#|.*~|.*\.(tmp|temp|part|partial|filepart|crdownload|download|swp)", re.IGNORECASE | re.DOTALL
)


class Stat(Protocol):
    @property
    def st_size(self) -> int: ...
    @property
    def st_mtime_ns(self) -> int: ...
    @property
    def st_ctime_ns(self) -> int: ...


def stamp(stat: Stat) -> str:
    """Changes whenever the file may have. The ctime catches a copy that keeps both size and mtime."""
    return f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"


def is_hidden_or_temporary(name: str) -> bool:
    return _TEMPORARY.fullmatch(name) is not None


def marker_name(template: str, name: str) -> str:
    return template.format(name=name, stem=name.rpartition(".")[0] or name)


class Glob:
    """A glob, split into the fixed `folder` and the names below it, which match in any letter case."""

    def __init__(self, text: str) -> None:
        *folders, name = text.split("/")
        fixed = next((index for index, part in enumerate(folders) if _WILDCARD.search(part)), len(folders))
        self.folder = "".join(f"{part}/" for part in folders[:fixed])
        parts = [*folders[fixed:], *(["**", "*"] if name == "**" else [name])]
        self.depth = None if "**" in parts else len(parts)
        self._parts = [None if part == "**" else re.compile(translate(part), re.IGNORECASE) for part in parts]

    def matches(self, names: list[str]) -> bool:
        """`names` lead from the folder to a file."""
        return not any(map(is_hidden_or_temporary, names)) and _match(self._parts, names)


def _match(parts: list[re.Pattern[str] | None], names: list[str]) -> bool:
    if not parts or not names:
        return not parts and not names
    if parts[0] is None:
        return _match(parts[1:], names) or _match(parts, names[1:])
    return parts[0].match(names[0]) is not None and _match(parts[1:], names[1:])
