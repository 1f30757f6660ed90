"""Chooses runs from KFP's list of them, fetching no run that is not wanted."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from functools import cache, cached_property
from itertools import islice
from typing import NamedTuple
from urllib.parse import quote

from kfp_resources.errors import NotFound, ResourceError, Unreachable
from kfp_resources.files.documents import parse_documents
from kfp_resources.kube.api import Data
from kfp_resources.package.ir_graph import at
from kfp_resources.sizes.learnt import plain_name
from kfp_resources.usage.history import Attempt
from kfp_resources.usage.server import V2, KfpServer
from kfp_resources.usage.workflows import parse_time, pipeline_name

_PAGE = 100
_UNFINISHED = ("", "pending", "running", "terminating", "canceling", "paused", "unknown")
_LONGEST_RUN = timedelta(days=30)  # For KFP 1.8, which cannot filter by the time of the end.
_AFTER_LAST_STEP = timedelta(minutes=5)  # A run that ends later than this has been retried.
_MOST_MISSES = 30  # Of runs in a row whose pipeline the list does not tell.


@dataclass(frozen=True)
class Wanted:
    """Which runs to read. With no `ids`, they are all the finished runs that the rest allows.

    Attributes:
        pipeline: The name in its package, or the one that it was uploaded under.
        since: The earliest time at which a run was created.
        last: At most this many, the newest.
        stored: A history. Without `last`, only the runs that have ended since its own are wanted.
    """

    ids: Sequence[str] = ()
    pipeline: str | None = None
    since: datetime | None = None
    last: int | None = None
    stored: Sequence[Attempt] = ()


class _Row(NamedTuple):
    """A run as the list has it, in either version of the API."""

    id: str
    created: datetime | None
    finished: datetime | None
    data: Data


class Listing:
    """Finds the ids of the wanted runs.

    Args:
        pipeline_of: Fetches a run to tell its pipeline, for a row that does not.

    Attributes:
        shortfall: Why there may be more of them than were found.
    """

    def __init__(self, server: KfpServer, wanted: Wanted, pipeline_of: Callable[[str], str]):
        self._server, self._wanted, self._pipeline_of = server, wanted, pipeline_of
        self._version_name = cache(lambda *ids: _name_in(version_spec(server, *ids), False))
        self._seen: set[str] = set()
        self._misses = 0
        self.shortfall = ""

    def ids(self) -> list[str]:
        """The last few newest first, and any others oldest first."""
        wanted = self._wanted
        if wanted.ids:
            return list(dict.fromkeys(wanted.ids))
        rows = self._rows("created_at", wanted.since)
        if wanted.last:
            return [row.id for row in islice(rows, wanted.last)]
        return [row.id for row in self._not_stored(rows)][::-1]

    def _not_stored(self, rows: Iterable[_Row]) -> Iterator[_Row]:
        ends = _ends_by_run(self._wanted.stored)

        def is_new(row: _Row) -> bool:
            end = ends.get(row.id)
            was_retried = end and row.finished and row.finished > end + _AFTER_LAST_STEP
            return row.id not in ends or bool(was_retried)

        for row in rows:
            if is_new(row):
                yield row
            if row.id in ends:
                break
        else:
            return
        if began := row.created:  # An older run may have been going when this one was stored.
            is_v2 = self._server.version == V2
            query = ("finished_at", began) if is_v2 else ("created_at", began - _LONGEST_RUN)
            yield from filter(is_new, self._rows(*query, ended_since=began))

    def _rows(
        self, key: str, earliest: datetime | None, ended_since: datetime | None = None
    ) -> Iterator[_Row]:
        """The finished runs of the pipeline, newest first, each only once."""
        server, since = self._server, self._wanted.since
        query = {"sort_by": "created_at desc", "page_size": _PAGE, **server.in_namespace()}
        if earliest:
            time = earliest.astimezone(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")
            query |= server.where(key, "GREATER_THAN_EQUALS", timestamp_value=time)
        for data in server.items("runs", "runs", **query):
            times = parse_time(data.get("created_at")), parse_time(data.get("finished_at"))
            row = _Row(data.get("run_id") or data["id"], *times, data)
            if self.shortfall or (since and row.created and row.created < since):
                return
            is_old = ended_since and not (row.finished and row.finished >= ended_since)
            state = str(data.get("state") or data.get("status") or "").lower()
            if state not in _UNFINISHED and not is_old and row.id not in self._seen:
                self._seen.add(row.id)
                if self._is_of_pipeline(row):
                    yield row

    def _is_of_pipeline(self, row: _Row) -> bool:
        if not self._wanted.pipeline:
            return True
        name, spec = plain_name(self._wanted.pipeline), at(row.data, "pipeline_spec")
        version = at(row.data, "pipeline_version_reference")
        owners = {each["key"].get("type"): each["key"].get("id") for each in _references(row.data)}
        sources = {version.get("pipeline_id"), spec.get("pipeline_id")}
        sources |= {owners.get("PIPELINE"), owners.get("PIPELINE_VERSION")}
        if sources != {None} and sources & self._uploads:
            return True
        if version:
            found = self._version_name(version["pipeline_id"], version["pipeline_version_id"])
        else:
            found = _name_in(spec, "JOB" in owners or "recurring_run_id" in row.data)
        return found == name if found else self._is_by_its_workflow(row, name)

    def _is_by_its_workflow(self, row: _Row, name: str) -> bool:
        try:
            if self._pipeline_of(row.id) == name:
                self._misses = 0
                return True
        except Unreachable:
            raise
        except ResourceError:
            pass
        self._misses += 1
        if self._misses == _MOST_MISSES and "pipeline_version_reference" not in row.data:
            self.shortfall = (
                f"KFP's list does not tell the pipeline of a run, and {_MOST_MISSES} in a row were"
                " of others. Older runs were not searched; give their ids"
            )
        return False

    @cached_property
    def _uploads(self) -> set[str]:
        """The ids of the pipelines of that name and, on KFP 1.8, of their versions."""
        server = self._server
        pipelines = uploaded(server, self._wanted.pipeline or "")
        if server.version == V2:
            return {each["pipeline_id"] for each in pipelines}
        ids = {each["id"] for each in pipelines}
        for pipeline in list(ids):
            key = {"resource_key.type": "PIPELINE", "resource_key.id": pipeline}
            ids |= {each["id"] for each in server.items("pipeline_versions", "versions", **key)}
        return ids


def uploaded(server: KfpServer, name: str) -> list[Data]:
    """The pipelines that are listed under a name: the user's own, and then the shared ones."""
    found: list[Data] = []
    for scope in [server.in_namespace(), {}] if server.namespace else [{}]:
        try:
            rows = list(server.items("pipelines", "pipelines", **scope))
        except Unreachable:
            raise
        except ResourceError:  # The user may have no right to list them.
            continue
        for row in rows:
            names = (plain_name(row.get(key, "")) for key in ("name", "display_name"))
            if plain_name(name) in filter(None, names) and row not in found:
                found.append(row)
    return found


def version_spec(server: KfpServer, pipeline: str, version: str) -> Data:
    """The package of an uploaded version, as v2beta1 gives it; empty if it has been deleted."""
    try:
        path = f"pipelines/{quote(pipeline, safe='')}/versions/{quote(version, safe='')}"
        return at(server.get(path), "pipeline_spec")
    except NotFound:
        return {}


def package_text(spec: Data) -> str:
    """The package in a run's ``pipeline_spec``, in either version of the API."""
    if "pipeline_spec" in spec:
        parts = filter(None, [spec["pipeline_spec"], spec.get("platform_spec")])
        return "\n---\n".join(map(json.dumps, parts))
    if "pipelineInfo" in spec or "spec" in spec:
        return json.dumps(spec)
    return str(spec.get("pipeline_manifest") or spec.get("workflow_manifest") or "")


def _name_in(spec: Data, is_recurring: bool) -> str:
    package = at(spec, "pipeline_spec") or spec
    if not package.keys() & {"pipelineInfo", "spec"}:
        package = {}
        with suppress(ResourceError, LookupError):
            package = parse_documents(package_text(spec), "the package")[0] or {}
    return str(at(package, "pipelineInfo").get("name") or pipeline_name(package, is_recurring))


def _references(run: Data) -> list[Data]:
    return [each for each in run.get("resource_references") or () if "key" in each]


def _ends_by_run(attempts: Iterable[Attempt]) -> dict[str, datetime | None]:
    """When the last stored attempt of each run ended, where that is known."""
    ends: dict[str, list[datetime]] = {}
    for each in attempts:
        times = ends.setdefault(each.run, [])
        if began := parse_time(each.started):
            times.append(began + timedelta(seconds=each.seconds or 0))
    return {run: max(times, default=None) for run, times in ends.items()}
