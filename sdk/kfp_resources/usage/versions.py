"""A pipeline that was uploaded to KFP: its versions, and the recurring runs that start it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from kfp_resources.errors import WrongCall, quote
from kfp_resources.kube.api import Data
from kfp_resources.package.ir_graph import at
from kfp_resources.usage.listing import package_text, uploaded, version_spec
from kfp_resources.usage.server import V2, KfpServer


class Version(NamedTuple):
    id: str
    name: str
    description: str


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

    @classmethod
    def named(cls, server: KfpServer, name: str) -> Uploaded:
        """The user's own pipeline of a name, or else the shared one."""
        rows = uploaded(server, name)
        exact = [row for row in rows if name in (row.get("name"), row.get("display_name"))]
        if not exact and len(rows) != 1:
            alike = ", ".join(quote(_name_of(row)) for row in rows)
            remedy = f"Name one of {alike}" if alike else "Give its name as KFP's UI lists it"
            raise WrongCall(f"KFP has no pipeline {quote(name)}", remedy)
        return cls(server, (exact or rows)[0])

    @classmethod
    def all(cls, server: KfpServer) -> list[Uploaded]:
        """Those of the user's namespace or, with none, the shared ones."""
        rows = server.items("pipelines", "pipelines", **server.in_namespace())
        return [cls(server, row) for row in rows]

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
            return package_text(version_spec(self._server, self.id, version.id))
        return str(self._server.get(f"pipeline_versions/{version.id}/templates").get("template"))

    def upload(self, name: str, description: str, package: str) -> Version:
        """Adds a version, which is then the latest."""
        query = {"pipelineid": self.id, "name": name, "description": description}
        file = "pipeline.yaml", package.encode()
        return _version(self._server.post("pipelines/upload_version", None, file, **query))

    def recurring_runs(self, versions: list[Version]) -> Iterator[RecurringRun]:
        """Those that start one of its versions. One with a package of its own is none of them."""
        server, ids = self._server, {each.id for each in versions}
        if self._is_v2:
            for row in server.items("recurringruns", "recurringRuns", **server.in_namespace()):
                source = at(row, "pipeline_version_reference")
                version = source.get("pipeline_version_id") or None
                if source.get("pipeline_id") == self.id or version in ids:
                    yield RecurringRun(_name_of(row), version, row.get("status") == "ENABLED")
            return
        # KFP 1.8 copies the workflow into the schedule, so none of them follows the latest.
        for row in server.items("jobs", "jobs", **server.in_namespace()):
            owners = {at(each, "key").get("id") for each in row.get("resource_references") or ()}
            if owners & ids or self.id in (*owners, at(row, "pipeline_spec").get("pipeline_id")):
                version = next(iter(owners & ids), "")
                yield RecurringRun(_name_of(row), version, bool(row.get("enabled")))


def _name_of(row: Data) -> str:
    return str(row.get("display_name") or row.get("name", ""))


def _version(row: Data) -> Version:
    identifier = row.get("pipeline_version_id") or row["id"]
    return Version(identifier, _name_of(row), row.get("description", ""))
