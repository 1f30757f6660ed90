"""Gathers attempts from a server and from a history, and keeps the history up to date."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import date, datetime, timedelta, timezone
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from kfp_resources.errors import ResourceError, WrongCall, printable, quote
from kfp_resources.files.policy import PolicySource, read_policy
from kfp_resources.sizes.learnt import plain_name
from kfp_resources.sizes.policy import Policy
from kfp_resources.usage import page
from kfp_resources.usage.history import Attempt, add_to_history, distinct, in_utc, read_history
from kfp_resources.usage.listing import Wanted
from kfp_resources.usage.reading import Gap, Progress, Reading, gap_lines, read_runs
from kfp_resources.usage.report import Report
from kfp_resources.usage.server import KfpServer
from kfp_resources.usage.sites import Site
from kfp_resources.usage.wording import count

DEFAULT_LAST = 10
_UNITS = {"h": "hours", "d": "days", "w": "weeks"}


class UsageReport(Report):
    """A report that prints as the table, and shows in a notebook. `usage_of` makes one."""

    def to_html(self) -> str:
        """The page that ``usage --html`` writes."""
        return page.as_html(self)

    def __repr__(self) -> str:
        gaps = [printable(f"Not read: {line}") for line in gap_lines(self.gaps)]
        return "\n".join([self.to_text(), *gaps])

    def _repr_html_(self) -> str:
        return page.as_fragment(self)


def usage_of(
    runs: str | Iterable[str] = (),
    *,
    history: str | os.PathLike[str] | None = None,
    client: Any = None,
    pipeline: str | None = None,
    since: str | date | timedelta | None = None,
    policy: PolicySource = None,
) -> UsageReport:
    """What the steps of finished runs requested, used and wasted, as ``kfp-resources usage`` says.

    Example::

        print(usage_of(client=kfp.Client(), pipeline="train", since="7d", policy="site.yaml"))

    Args:
        runs: KFP's ids. With none, the last ten runs are read, or all that the rest asks for.
        history: A CSV file. Alone, it is what is reported on. With `runs`, they are added to it.
            With a `client`, it is brought up to date and then reported on.
        client: A ``kfp.Client``. If a server is needed and none is given, KFP finds one.
        pipeline: Take only this pipeline's runs.
        since: Take only what started from then on, such as ``"2027-01-01"`` or ``"7d"``.
        policy: The prices and GPU types, as a file or a dict.

    Raises:
        ResourceError: If there is nothing to report on, or the history or server cannot be read.
    """
    ids = [runs] if isinstance(runs, str) or not isinstance(runs, Iterable) else list(runs)
    if not all(isinstance(each, str) for each in ids):
        raise WrongCall(f"{quote(runs)} is not a run's id", "Give its run_id", field="runs")
    if ids and pipeline:
        raise WrongCall("runs does not go with pipeline", "Give one of the two")
    site = read_policy(policy)
    wanted = Wanted(ids, pipeline, None if since is None else start_of(since))
    server = KfpServer(client) if ids or client is not None or history is None else None
    with History(None if history is None else Path(history)) as file:
        found = collect(server, wanted, file, site)
    return report_on(found, wanted, site, reasons=3)


def report_on(found: Reading, wanted: Wanted, policy: Policy, reasons: int = 0) -> UsageReport:
    """Having no attempt is an error, with so many `reasons`, unless no step of the runs ran."""
    if not found.attempts and (found.gaps or not found.runs):
        which = f" of the pipeline {quote(wanted.pipeline)}" if wanted.pipeline else ""
        when = f" since {in_utc(str(wanted.since))}" if wanted.since else ""
        lines = islice(gap_lines(found.gaps), reasons)
        raise ResourceError("; ".join([f"there is no attempt{which}{when} to report on", *lines]))
    return UsageReport(found.attempts, policy, found.gaps)


def start_of(since: str | date | timedelta) -> datetime:
    """A time, or one so long ago. With no zone it is in UTC.

    >>> str(start_of("2027-01-01"))
    '2027-01-01 00:00:00+00:00'
    """
    if match := re.fullmatch("([0-9]{1,4}) ?([hdw])", str(since).strip().lower()):
        since = timedelta(**{_UNITS[match[2]]: int(match[1])})
    if isinstance(since, timedelta):
        return datetime.now(timezone.utc) - since
    if time := in_utc(str(since)):
        return datetime.fromisoformat(time.replace("Z", "+00:00"))
    remedy = "Write a date such as 2027-01-01, or an age such as 12h, 7d or 4w"
    raise WrongCall(f"{quote(since)} is not a time", remedy, field="since")


class History:
    """A history file, or none, for a ``with`` block. It is read once and written at the end.

    Logs expire, so that is also done after an error or Ctrl-C.

    Attributes:
        new: The attempts to add, and `added` how many of them the file lacked.
    """

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self.new: list[Attempt] = []
        self.added = 0

    @cached_property
    def stored(self) -> list[Attempt]:
        path = self.path
        return read_history(path) if path and path.exists() and path.stat().st_size else []

    def __enter__(self) -> History:
        return self

    def __exit__(self, *_: object) -> None:
        if self.path and self.new:
            self.added = add_to_history(self.path, self.new)


def collect(
    site: Site | None,
    wanted: Wanted,
    history: History,
    policy: Policy,
    progress: Progress | None = None,
) -> Reading:
    """Reads a site's runs, and adds them to the history.

    If no run is named or counted, the history is brought up to date and its own attempts are given
    too. With no site, they are all that is given.
    """
    is_open, since, found = not (wanted.ids or wanted.last), wanted.since, Reading()
    if site:
        stored = history.stored if is_open else []
    elif history.path and history.path.exists():
        stored = read_history(history.path)
    else:
        raise WrongCall(f"there is no file {history.path}", "To start one, also name a run")
    own = _of_pipeline(stored, wanted)
    if site:
        if stored and not own:  # It may be the uploaded name, where rows have only the package's.
            for latest in read_runs(site, replace(wanted, since=None, last=1), policy):
                own += _of_pipeline(stored, wanted, latest.attempts) if latest.attempts else []
        # Skipping runs between the last stored and `since` would leave a hole for good.
        wanted = replace(wanted, stored=stored, since=None if own else since)
        if is_open and not history.path and not since:
            wanted = replace(wanted, last=DEFAULT_LAST)
        for reading in read_runs(site, wanted, policy, progress):
            found.add(reading)
            history.new += [x if is_open else replace(x, picked="yes") for x in reading.attempts]
    found.attempts = distinct([*own, *found.attempts]) if found.attempts else own
    if not since or not (own or wanted.ids):  # The server has chosen them.
        return found
    earliest = in_utc(str(since))
    if undated := sum(not each.started for each in found.attempts):
        reason = f"left out, with no `started` such as {earliest}: {count(undated, 'attempt')}"
        found.gaps.append(Gap("", "", reason))
    return Reading([each for each in found.attempts if each.started >= earliest], found.gaps)


def _of_pipeline(
    attempts: list[Attempt], wanted: Wanted, known: Sequence[Attempt] = ()
) -> list[Attempt]:
    """A row that names no upload goes by its package's name. `known` are of the pipeline too."""
    if not (name := wanted.pipeline):
        return attempts
    uploads = {name, *(each.uploaded_as for each in known)} - {""}
    known = [*known, *(each for each in attempts if each.uploaded_as in uploads)]
    packages = {plain_name(name), *(plain_name(each.pipeline) for each in known)}

    def is_own(attempt: Attempt) -> bool:
        package = plain_name(attempt.pipeline)
        if not attempt.uploaded_as:
            return package in packages
        is_named = not wanted.is_uploaded_name and package == plain_name(name)
        return is_named or attempt.uploaded_as in uploads

    return list(filter(is_own, attempts))
