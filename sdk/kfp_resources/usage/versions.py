"""A pipeline that was uploaded to KFP: its versions, and the recurring runs that start it."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

from kfp_resources.errors import NotFound, ResourceError, Unreachable, WrongCall, quote
from kfp_resources.kube.api import Data
from kfp_resources.package.ir_graph import at
from kfp_resources.sizes.learnt import plain_name
from kfp_resources.usage.server import V1, V2, KfpServer
from kfp_resources.usage.workflows import name_in, parse_time

_VERSION_IDS = ("pipeline_id", "pipeline_version_id")


class Version(NamedTuple):
    id: str
    name: str
    description: str
    created: datetime | None


class RecurringRun(NamedTuple):
    """`version` is the id of the one that it is pinned to, or None if it follows the latest."""

    name: str
    version: str | None
    is_enabled: bool


class Uploaded:
    """One pipeline in KFP's list, in either version of the API."""

    def __init__(self, server: KfpServer, row: Data) -> None:
        self._server, self._is_v2 = server, server.version == V2
        self.id: str = row.get("pipeline_id") or row["id"]
        self.name = _name_of(row)
        self._names = {self.name, row.get("name") or self.name}

    @classmethod
    def all(cls, server: KfpServer, scope: Data) -> list[Uploaded]:
        """Those of a namespace or, with none, the shared ones."""
        return [cls(server, row) for row in server.items("pipelines", "pipelines", **scope)]

    @classmethod
    def like(cls, server: KfpServer, name: str) -> list[Uploaded]:
        """Those of a name, or else of another spelling of it. The user's own come first."""
        found = _visible(server).values()
        exact = [each for each in found if name in each._names]
        if exact or not (plain := plain_name(name)):
            return exact
        return [each for each in found if plain in map(plain_name, each._names)]

    @classmethod
    def named(cls, server: KfpServer, name: str) -> Uploaded:
        """The user's own pipeline of a name, or else the shared one."""
        alike = cls.like(server, name)
        if len(alike) == 1 or (alike and name in alike[0]._names):
            return alike[0]
        cls.all(server, server.scope)  # Raises the true cause, if that is a missing right.
        names = ", ".join(quote(each.name) for each in alike)
        remedy = f"Name one of {names}" if alike else "Give its name as KFP's UI lists it"
        raise WrongCall(f"KFP has no pipeline {quote(name)}", remedy)

    def versions(self) -> list[Version]:
        """The latest first."""
        query = {"sort_by": "created_at desc"}
        if self._is_v2:
            rows = self._server.items(f"pipelines/{self.id}/versions", "pipeline_versions", **query)
        else:
            query |= {"resource_key.type": "PIPELINE", "resource_key.id": self.id}
            rows = self._server.items("pipeline_versions", "versions", **query)
        return [_version(row) for row in rows]

    def package(self, version: Version) -> str:
        if self._is_v2:
            return _package_of_version(self._server, self.id, version.id)
        return str(self._server.get(f"pipeline_versions/{version.id}/templates").get("template"))

    def upload(self, name: str, description: str, package: str) -> Version:
        """Adds a version, which is then the latest."""
        query = {"pipelineid": self.id, "name": name, "description": description}
        return _version(self._server.upload("pipelines/upload_version", package, **query))

    def recurring_runs(self, versions: list[Version]) -> Iterator[RecurringRun]:
        """Those that start one of its versions. One with a package of its own is none of them."""
        path, key = ("recurringruns", "recurringRuns") if self._is_v2 else ("jobs", "jobs")
        ids = {each.id for each in versions}
        for row in self._server.items(path, key, **self._server.scope):
            if sources := _sources_of(row) & {self.id, *ids}:
                version = at(row, "pipeline_version_reference").get("pipeline_version_id") or None
                if not self._is_v2:  # KFP 1.8 copies the workflow, so none follows the latest.
                    version = next(iter(sources & ids), "")
                is_enabled = row.get("status") == "ENABLED" or bool(row.get("enabled"))
                yield RecurringRun(_name_of(row), version, is_enabled)


@lru_cache(maxsize=16)
def _visible(server: KfpServer) -> dict[str, Uploaded]:
    """By their ids, the user's own pipelines and then the shared ones."""
    found: dict[str, Uploaded] = {}
    for scope in [server.scope, {}] if server.scope else [{}]:
        with if_allowed():
            found |= {each.id: each for each in Uploaded.all(server, scope)}
    return found


@contextmanager
def if_allowed() -> Iterator[None]:
    """Passes over what is gone, or what the user may not read, but not over an outage."""
    try:
        yield
    except Unreachable:
        raise
    except ResourceError:
        pass


def uploaded_name(server: KfpServer, row: Data) -> str:
    """The name of the uploaded pipeline behind a run, a schedule or a version; empty if none."""
    keys = [at(each, "key") for each in row.get("resource_references") or ()]
    owners = {key.get("type"): key.get("id") for key in keys}
    named = at(row, "pipeline_version_reference") or at(row, "pipeline_spec")
    if identifier := named.get("pipeline_id") or owners.get("PIPELINE"):
        pipeline = _visible(server).get(identifier)
        return pipeline.name if pipeline else ""
    # On KFP 1.8 a run names only its version or, if it is a recurring one, only its schedule.
    for kind, route in (("PIPELINE_VERSION", "pipeline_versions"), ("JOB", "jobs")):
        if kind in owners:
            return _uploaded_name_at(server, f"{route}/{owners[kind]}")
    return ""


@lru_cache(maxsize=10_000)
def _uploaded_name_at(server: KfpServer, path: str) -> str:
    with if_allowed():
        return uploaded_name(server, server.get(path, V1))
    return ""


def _sources_of(row: Data) -> set[str]:
    """The ids of the pipeline and the version, among others, that a schedule names."""
    owners = [at(each, "key").get("id") for each in row.get("resource_references") or ()]
    version = at(row, "pipeline_version_reference").values()
    return set(filter(None, [*owners, *version, at(row, "pipeline_spec").get("pipeline_id")]))


def package_of(server: KfpServer, run: Data) -> str:
    """The package that a run was made from; empty if KFP no longer has it."""
    if version := at(run, "pipeline_version_reference"):
        return _package_of_version(server, *map(version.get, _VERSION_IDS))
    return _text(at(run, "pipeline_spec"))


def listed_name(server: KfpServer, run: Data) -> str:
    """The name of a run's package, if its row in the list tells that."""
    if version := at(run, "pipeline_version_reference"):
        return _name_in_version(server, *map(version.get, _VERSION_IDS))
    kinds = [at(each, "key").get("type") for each in run.get("resource_references") or ()]
    return name_in(package_of(server, run), "recurring_run_id" in run or "JOB" in kinds)


@lru_cache(maxsize=10_000)
def _name_in_version(server: KfpServer, pipeline: str, version: str) -> str:
    return name_in(_package_of_version(server, pipeline, version))


def _package_of_version(server: KfpServer, pipeline: object, version: object) -> str:
    try:
        return _text(at(server.get(f"pipelines/{pipeline}/versions/{version}"), "pipeline_spec"))
    except NotFound:
        return ""


def _text(spec: Data) -> str:
    """The package in a ``pipeline_spec``, in either version of the API."""
    if "pipeline_spec" in spec:
        parts = filter(None, [spec["pipeline_spec"], spec.get("platform_spec")])
        return "\n---\n".join(map(json.dumps, parts))
    if "pipelineInfo" in spec or "spec" in spec:
        return json.dumps(spec)
    return str(spec.get("pipeline_manifest") or spec.get("workflow_manifest") or "")


def _name_of(row: Data) -> str:
    return str(row.get("display_name") or row.get("name", ""))


def _version(row: Data) -> Version:
    identifier = row.get("pipeline_version_id") or row["id"]
    created = parse_time(row.get("created_at"))
    return Version(identifier, _name_of(row), row.get("description", ""), created)
