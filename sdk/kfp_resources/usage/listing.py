"""Chooses runs from KFP's list of them, fetching no run that is not wanted."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from itertools import islice
from operator import attrgetter
from typing import NamedTuple

from kfp_resources.kube.api import Data
from kfp_resources.sizes.learnt import plain_name
from kfp_resources.usage.history import Attempt, in_utc
from kfp_resources.usage.server import V2, KfpServer
from kfp_resources.usage.sites import fetch_run
from kfp_resources.usage.versions import Uploaded, if_allowed, listed_name, uploaded_name
from kfp_resources.usage.workflows import parse_time

_UNFINISHED = ("", "pending", "running", "terminating", "canceling", "paused", "unknown")
_LOOK_BACK = timedelta(days=30)  # From the newest run in a history, for those that it lacks.
_AFTER_LAST_STEP = timedelta(minutes=5)  # A run that ends later than this has been retried.
_MOST_MISSES = 30  # Of runs in a row whose pipeline the list does not tell.


@dataclass(frozen=True)
class Wanted:
    """Which runs to read. With no `ids`, they are all the finished runs that the rest allows.

    Attributes:
        pipeline: The name in its package, or the one that it was uploaded under.
        is_uploaded_name: Leaves out other uploaded pipelines, whatever their packages are called.
        since: The earliest time at which a run was created.
        last: At most this many, the newest.
        stored: A history. Without `last`, only the runs that have ended since its own are wanted.
    """

    ids: Sequence[str] = ()
    pipeline: str | None = None
    since: datetime | None = None
    last: int | None = None
    stored: Sequence[Attempt] = ()
    is_uploaded_name: bool = False


class _Row(NamedTuple):
    """A run as the list has it, in either version of the API."""

    id: str
    created: datetime | None
    finished: datetime | None
    data: Data


class Listing:
    """Finds the wanted runs.

    Attributes:
        ids: The last few newest first, and any others oldest first.
        shortfall: Why there may be more of them than were found.
    """

    def __init__(self, server: KfpServer, wanted: Wanted) -> None:
        self._server, self._wanted = server, wanted
        self._seen: set[str] = set()
        self._misses = 0
        self.shortfall = ""
        rows = self._rows("created_at", wanted.since)
        if wanted.last:
            self.ids = [row.id for row in islice(rows, wanted.last)]
        else:
            self.ids = [row.id for row in self._not_stored(rows)][::-1]

    def _not_stored(self, rows: Iterator[_Row]) -> Iterator[_Row]:
        """Goes back to each pipeline's last run that was read in its turn, or else to its first."""
        stored: dict[str, list[Attempt]] = {}
        firsts: dict[str, str] = {}  # Each pipeline's oldest run.
        for each in sorted(self._wanted.stored, key=attrgetter("started")):
            if each.run:
                stored.setdefault(each.run, []).append(each)
                firsts.setdefault(each.uploaded_as or each.pipeline, each.run)
        newest: datetime | None = None
        reached: dict[str, datetime | None] = {}  # When each one's run to go back to was created.
        for row in rows:
            if newest and row.created and row.created < newest - _LOOK_BACK:
                break
            if row.id in stored:
                newest, attempt = newest or row.created, stored[row.id][0]
                pipeline = attempt.uploaded_as or attempt.pipeline
                if not attempt.picked or row.id == firsts[pipeline]:
                    reached.setdefault(pipeline, row.created)
                if _was_retried(row, stored[row.id]):
                    yield row
            elif not reached or self._name_of(row) not in reached:
                yield row
            if reached and (self._wanted.pipeline or reached.keys() == firsts.keys()):
                break
        # An older run may have been going when these were stored.
        if began := min(filter(None, reached.values()), default=newest):
            is_v2 = self._server.version == V2  # KFP 1.8 cannot filter by the time of the end.
            query = ("finished_at", began) if is_v2 else ("created_at", began - _LOOK_BACK)
            for row in self._rows(*query, ended_since=began):
                if row.id not in stored or _was_retried(row, stored[row.id]):
                    yield row

    def _rows(
        self, key: str, earliest: datetime | None, ended_since: datetime | None = None
    ) -> Iterator[_Row]:
        """The finished runs of the pipeline, newest first, each only once."""
        server, since = self._server, self._wanted.since
        query = {"sort_by": "created_at desc", **server.scope}
        if earliest:
            operation = {"operation" if server.version == V2 else "op": "GREATER_THAN_EQUALS"}
            predicate = {"key": key, "timestamp_value": in_utc(str(earliest)), **operation}
            query["filter"] = json.dumps({"predicates": [predicate]})
        for data in server.items("runs", "runs", **query):
            times = parse_time(data.get("created_at")), parse_time(data.get("finished_at"))
            row = _Row(data.get("run_id") or data["id"], *times, data)
            if self.shortfall or (since and row.created and row.created < since):
                return
            is_old = ended_since and not (row.finished and row.finished >= ended_since)
            state = str(data.get("state") or data.get("status") or "").lower()
            if state not in _UNFINISHED and not is_old and row.id not in self._seen:
                self._seen.add(row.id)
                if not self._wanted.pipeline or self._is_of(plain_name(self._wanted.pipeline), row):
                    yield row

    def _name_of(self, row: _Row) -> str:
        return uploaded_name(self._server, row.data) or listed_name(self._server, row.data)

    def _is_of(self, pipeline: str, row: _Row) -> bool:
        upload = uploaded_name(self._server, row.data)
        if upload and (upload in self._uploads or self._wanted.is_uploaded_name):
            return upload in self._uploads
        if name := listed_name(self._server, row.data):
            return name == pipeline
        with if_allowed():
            name = fetch_run(self._server, row.id).pipeline
        if "pipeline_version_reference" not in row.data:  # Else only its version was deleted.
            self._misses = 0 if name == pipeline else self._misses + 1
        if self._misses == _MOST_MISSES:
            self.shortfall = (
                f"KFP's list does not tell the pipeline of a run, and {_MOST_MISSES} in a row were"
                " of others. Older runs were not searched; give their ids"
            )
        return bool(name) and name == pipeline

    @cached_property
    def _uploads(self) -> set[str]:
        """The wanted name, as KFP's list of pipelines spells it."""
        return {each.name for each in Uploaded.like(self._server, self._wanted.pipeline or "")}


def _was_retried(row: _Row, stored: list[Attempt]) -> bool:
    """Whether a run has ended well after the last of its stored attempts."""
    ends = []
    for each in stored:
        if began := parse_time(each.started):
            ends.append(began + timedelta(seconds=each.seconds or 0))
    return bool(ends and row.finished and row.finished > max(ends) + _AFTER_LAST_STEP)
