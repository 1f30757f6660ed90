"""A small client for Kubernetes' API that outlasts outages and explains refusals."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

from kfp_resources.sizing.errors import ResourceError

Transport = Callable[[str, str, bytes | None, dict[str, str], float], tuple[int, Iterator[bytes]]]
"""Takes a method, path, body, headers and timeout; returns the status and the body's pieces.

It raises `OSError` for any failure of the connection, at once or from the iterator.
"""

_TIMEOUT = 20
_LONGEST_PAUSE = 10
_METHODS = {"create": "POST", "patch": "PATCH", "delete": "DELETE"}


class Resource(NamedTuple):
    """A kind of object. `provider` is what installs its CRD, if it is not built in."""

    api_version: str
    kind: str
    plural: str
    provider: str = ""
    is_namespaced: bool = True

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def full_name(self) -> str:
        return f"{self.plural}.{self.group}".rstrip(".")

    def manifest(self, metadata: dict[str, Any]) -> dict[str, Any]:
        return {"apiVersion": self.api_version, "kind": self.kind, "metadata": metadata}


PODS = Resource("v1", "Pod", "pods")
LOGS = Resource("v1", "Pod", "pods/log")
EVENTS = Resource("v1", "Event", "events")


class ApiError(ResourceError):
    """A request that failed. `status` is HTTP's, or 0 if there was no answer."""

    status = 0

    @property
    def is_transient(self) -> bool:
        return self.status in (0, 408, 429) or self.status >= 500


class NotFound(ApiError):
    """The object is not there."""


class NotInstalled(ApiError):
    """The cluster does not have that kind of object."""


class Forbidden(ApiError):
    """The caller lacks a permission."""


@dataclass(frozen=True)
class Api:
    """One namespace of one cluster.

    Attributes:
        patience: For how many seconds `call` repeats a request that fails for a passing reason.
        on_retry: Told of the first such failure of each request.
    """

    transport: Transport
    namespace: str
    patience: float = 10
    on_retry: Callable[[str], None] = lambda message: None

    def call(
        self, verb: str, resource: Resource, name: str = "", body: Any = None, **query: Any
    ) -> Any:
        """Returns the answer as data. The verb is as a Role has it; a patch is a JSON patch."""
        return json.loads(self.read(verb, resource, name, body, **query))

    def read(
        self, verb: str, resource: Resource, name: str = "", body: Any = None, **query: Any
    ) -> bytes:
        deadline, pause = time.monotonic() + self.patience, 0.25
        while True:
            try:
                return b"".join(self.stream(verb, resource, name, body, **query))
            except ApiError as error:
                if not error.is_transient or time.monotonic() + pause > deadline:
                    raise
                if pause == 0.25:
                    self.on_retry(f"{error.problem}; trying again")
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    def stream(
        self,
        verb: str,
        resource: Resource,
        name: str = "",
        body: Any = None,
        timeout: float = _TIMEOUT,
        **query: Any,
    ) -> Iterator[bytes]:
        """Makes one attempt, and yields the answer as it arrives."""
        path = self._path(resource, name) + (f"?{urlencode(query)}" if query else "")
        data = None if body is None else json.dumps(body).encode()
        patch = "-patch+json" if verb == "patch" else ""
        headers = {"Content-Type": f"application/json{patch}"}
        try:
            status, pieces = self.transport(_METHODS.get(verb, "GET"), path, data, headers, timeout)
            if status >= 300:
                error = self._refusal(status, b"".join(pieces), verb, resource)
                error.status = status
                raise error
            yield from pieces
        except OSError as error:
            raise ApiError(f"the API server did not answer: {error}") from None

    def items(self, resource: Resource, **query: Any) -> list[dict[str, Any]]:
        return self.call("list", resource, **query)["items"] or []

    def _path(self, resource: Resource, name: str) -> str:
        plural, _, part = resource.plural.partition("/")
        namespace = ["namespaces", self.namespace] if resource.is_namespaced else []
        steps = [quote(step, safe="") for step in (*namespace, plural, name, part) if step]
        return "/".join(["/apis" if resource.group else "/api", resource.api_version, *steps])

    def _refusal(self, status: int, body: bytes, verb: str, resource: Resource) -> ApiError:
        try:
            answer = json.loads(body)
            message, details = answer["message"], answer.get("details")
        except (ValueError, KeyError, TypeError):
            message, details = " ".join(body.decode(errors="replace").split())[:200], None
        if status == 404 and not details and resource.provider:
            return NotInstalled(
                f"the cluster has no CRD {resource.full_name} ({resource.api_version})",
                f"Install {resource.provider}",
            )
        if status == 404:
            return NotFound(message)
        if status == 403 and f"cannot {verb} resource" in message:
            return Forbidden(
                f"the permission to {verb} {resource.full_name} is missing: {message}",
                "Grant the Role that `kfp-resources job rbac` prints",
            )
        return ApiError(f"the API server would not {verb} {resource.full_name}: {status} {message}")
