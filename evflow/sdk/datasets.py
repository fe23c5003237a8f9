"""Datasets, the conditions made from them, and how their events become runs."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from evflow.core import globs, specs
from evflow.core.instants import SECOND
from evflow.core.names import normalise_uri
from evflow.exceptions import DagError
from evflow.protocol.documents import check_document
from evflow.sdk import arguments, dialects


class Condition:
    """Datasets combined with `&` and `|`."""

    def __and__(self, other: Condition) -> Condition:
        return Combination("all", [self, other])

    def __or__(self, other: Condition) -> Condition:
        return Combination("any", [self, other])

    def __bool__(self) -> bool:
        """`a and b` is just `b`, and the DAG would not wait for `a`."""
        if dialects.assumed().is_airflow:
            return True
        raise DagError("A dataset is neither true nor false. Combine datasets with & and |, not with `and` and `or`.")

    def _datasets(self) -> Iterator[Dataset]:
        raise NotImplementedError

    def _condition(self) -> specs.Condition:
        raise NotImplementedError

    def _needs_several(self) -> bool:
        return False


class Combination(Condition):
    def __init__(self, joiner: str, parts: list[Any]) -> None:
        self._joiner = joiner
        self._parts: list[Condition] = []
        for part in parts:
            if not isinstance(part, Condition):
                hint = f" Write Dataset({part!r})." if isinstance(part, str) else ""
                raise DagError(f"Only datasets can be combined into a schedule, not {part!r}.{hint}")
            self._parts += part._parts if isinstance(part, Combination) and part._joiner == joiner else [part]

    def _datasets(self) -> Iterator[Dataset]:
        for part in self._parts:
            yield from part._datasets()

    def _condition(self) -> specs.Condition:
        return {self._joiner: [part._condition() for part in self._parts]}

    def _needs_several(self) -> bool:
        return (self._joiner == "all" and len(self._parts) > 1) or any(part._needs_several() for part in self._parts)


class Dataset(Condition):
    """Data that tasks update and DAGs wait for. It is its URI; evflow never opens what that names."""

    def __init__(self, uri: str, extra: dict[str, Any] | None = None, **unknown: Any) -> None:
        arguments.refuse_unknown("Dataset", unknown, ["uri", "extra"])
        self.extra = {} if extra is None else extra
        try:
            self.uri = self.name = normalise_uri(uri)
            check_document("a dataset's extra", self.extra)
        except ValueError as error:
            raise DagError(f"Bad dataset: {error}.") from None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Dataset) and self.uri == other.uri

    def __hash__(self) -> int:
        return hash(self.uri)

    def __repr__(self) -> str:
        return f"Dataset({self.uri!r})"

    def __fspath__(self) -> str:
        return self.uri

    def _datasets(self) -> Iterator[Dataset]:
        yield self

    def _condition(self) -> specs.Condition:
        return self.uri

    def _spec(self) -> specs.DatasetSpec:
        return specs.DatasetSpec(self.uri, self.extra)


class DatasetAlias(Dataset):
    """A name for datasets that a task chooses only as it runs. A DAG scheduled on it gets the events of all of them."""

    def __init__(self, name: str) -> None:
        super().__init__(f"{specs.ALIAS_PREFIX}{arguments.text('name', name)}")
        self.name = name

    def __repr__(self) -> str:
        return f"DatasetAlias({self.name!r})"


class Files(Dataset):
    """A dataset that gets an event for each finished version of a file that matches the glob.

    A file is finished once it has not changed for `settle`, and its `marker`, if one is named, exists beside it.
    With `existing=False`, a DAG is not handed the files that were there before it subscribed.
    """

    def __init__(
        self,
        glob: str | os.PathLike[str],
        settle: float | timedelta = 1.0,
        marker: str | None = None,
        existing: bool = True,
        **unknown: Any,
    ) -> None:
        arguments.refuse_unknown("Files", unknown, ["glob", "settle", "marker", "existing"])
        self._feed = feed = specs.FileFeed(
            _clean_glob(glob),
            arguments.duration("settle", settle),
            _marker(marker),
            arguments.flag("existing", existing),
        )
        # The options are part of the URI, so that two DAGs can watch the same files in different ways.
        options = [
            *([f"settle={feed.settle / SECOND}"] if feed.settle != SECOND else []),
            *([f"marker={marker}"] if marker else []),
            *([] if existing else ["existing=false"]),
        ]
        super().__init__(f"files://{feed.glob}{'?' if options else ''}{'&'.join(options)}")

    def _spec(self) -> specs.DatasetSpec:
        return specs.DatasetSpec(self.uri, files=self._feed)


def _clean_glob(glob: object) -> str:
    if not isinstance(glob, str | os.PathLike) or not str(glob).strip():
        raise DagError(f'Files needs a glob such as "inbox/*.csv", not {glob!r}.')
    text = os.path.expanduser(glob)
    if "://" in text:
        raise DagError(f"Files watches local folders only, not {text!r}. Post an event to a Dataset instead.")
    if text.endswith("/") or os.path.isdir(text):
        raise DagError(f"{text!r} names a folder. For the files in it, write {posixpath.join(text, '*')!r}.")
    if any("**" in part and part != "**" for part in text.split("/")):
        raise DagError(f'In {text!r}, ** must stand alone between slashes, as in "inbox/**/*.csv".')
    if globs.is_hidden_or_temporary(posixpath.basename(text)):
        raise DagError(f"{text!r} would match nothing, as hidden and temporary names are ignored.")
    return posixpath.normpath(text)


def _marker(template: str | None) -> str | None:
    if template is None:
        return None
    try:
        if globs.marker_name(template, "a.csv") not in ("", "a.csv") and "/" not in template:
            return template
    except (AttributeError, LookupError, ValueError):
        pass
    raise DagError(
        f'marker must name a file beside the data, such as "{{name}}.ok" or "{{stem}}.done", not {template!r}.'
    )


class On:
    """How events become runs. With `batch`, a run takes at most that many, oldest first."""

    def __init__(self, condition: Condition | list[Condition], *, batch: int | None = None, **unknown: Any) -> None:
        arguments.refuse_unknown("On", unknown, ["condition", "batch"])
        parts = list(condition) if isinstance(condition, list | tuple) else [condition]
        if not parts:
            raise DagError("On needs at least one dataset.")
        combined = Combination("all", parts)
        self._condition = parts[0] if len(parts) == 1 else combined
        self._batch = None if batch is None else arguments.whole_number("batch", batch, 1)
        if batch is not None and self._condition._needs_several():
            raise DagError(
                "batch= cannot go with & or a list, as a batch might lack one of the inputs. Use | or leave batch out."
            )

    def _subscription(self) -> specs.Subscription:
        return specs.Subscription(self._condition._condition(), self._batch)
