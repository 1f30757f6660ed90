"""A small client for Kubernetes' API that outlasts outages and explains refusals."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple
from urllib.parse import quote, urlencode

from kfp_resources.errors import ApiError, Forbidden, NotFound, NotInstalled, Unreachable
from kfp_resources.kube.transports import Transport

Data = dict[str, Any]
"""A JSON object, such as a manifest."""
Verb = Literal["get", "list", "watch", "create", "patch", "delete"]

REPLY_SECONDS = 35  # An admission webhook may take 30.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 10
_PAGE = 250
_WRITES = {"create": "POST", "patch": "PATCH", "delete": "DELETE"}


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
        return f"{self.plural}.{self.group}".strip(".")

    def path(self, namespace: str, name: str) -> str:
        root = (
            ["apis" if self.group else "api", quote(self.api_version)] if self.api_version else []
        )
        scope = ["namespaces", namespace] if self.is_namespaced else []
        plural, _, subresource = self.plural.partition("/")
        steps = [quote(step, safe="") for step in (*scope, plural, name, subresource) if step]
        return "/".join(["", *root, *steps])

    def manifest(self, metadata: Data) -> Data:
        return {"apiVersion": self.api_version, "kind": self.kind, "metadata": metadata}


PODS = Resource("v1", "Pod", "pods")
LOGS = Resource("v1", "Pod", "pods/log")
EVENTS = Resource("v1", "Event", "events")
_ACCESS_REVIEWS = Resource("authorization.k8s.io/v1", "", "selfsubjectaccessreviews", "", False)
VERSION = Resource("", "", "version", is_namespaced=False)


@dataclass(frozen=True)
class Api:
    """One namespace of one cluster. A request that fails raises an `ApiError`.

    Attributes:
        patience: For how many seconds `call` repeats a request after a transient failure.
        on_retry: Told of the first such failure of each request.
    """

    transport: Transport
    namespace: str
    patience: float = 10
    on_retry: Callable[[str], None] = lambda message: None

    def in_namespace(self, namespace: str | None) -> Api:
        """The same client for another namespace, if one is named."""
        return replace(self, namespace=namespace or self.namespace)

    def call(
        self, verb: Verb, resource: Resource, name: str = "", body: object = None, **query: object
    ) -> Data:
        """Returns the answer as data. The body of a patch is a JSON patch."""
        deadline, pause = time.monotonic() + self.patience, _FIRST_PAUSE
        while True:
            try:
                if reply := decode(self.stream(verb, resource, name, body, REPLY_SECONDS, **query)):
                    return reply
                raise Unreachable(f"the answer from {self.transport.host} is not a JSON object")
            except ApiError as error:
                if not error.is_transient or time.monotonic() + pause > deadline:
                    raise
                if pause == _FIRST_PAUSE:
                    self.on_retry(f"{error.problem}; trying again")
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    def items(self, resource: Resource, **selectors: str) -> list[Data]:
        """The objects of a kind, from every page of the list."""
        items: list[Data] = []
        while True:
            page = self.call("list", resource, limit=_PAGE, **selectors)
            items += page.get("items") or []
            selectors["continue"] = page.get("metadata", {}).get("continue")
            if not selectors["continue"]:
                return items

    def discover(self, api_version: str) -> dict[str, Resource]:
        """The kinds that the cluster serves in an API version, by name."""
        try:
            listed = self.call("get", Resource(api_version, "", "", is_namespaced=False))
        except NotFound:
            return {}
        return {
            each["kind"]: Resource(api_version, each["kind"], each["name"], "", each["namespaced"])
            for each in listed.get("resources", [])
            if "/" not in each["name"]  # A subresource, such as pods/log.
        }

    def stream(
        self,
        verb: Verb,
        resource: Resource,
        name: str = "",
        body: object = None,
        timeout: float = REPLY_SECONDS,
        **query: object,
    ) -> Iterator[bytes]:
        """Makes one attempt, and yields the answer as it arrives."""
        path = resource.path(self.namespace, name) + (f"?{urlencode(query)}" if query else "")
        data = None if body is None else json.dumps(body).encode()
        kind = "application/json-patch+json" if verb == "patch" else "application/json"
        method, headers = _WRITES.get(verb, "GET"), {"Content-Type": kind}
        try:
            with self.transport.send(method, path, data, headers, timeout) as (status, pieces):
                if status < 300:
                    yield from pieces
                    return
                answer = decode(pieces)
        except self.transport.errors as failure:
            raise Unreachable(
                f"cannot reach the cluster at {self.transport.host}: {self._cause(failure)}",
                "Check the network and the kubeconfig, or choose another --context",
            ) from None
        answer["message"] = answer.get("message") or f"the server answered with status {status}"
        error = self._refusal(status, answer, verb, resource, name)
        error.status, error.message, error.details = (
            status,
            answer["message"],
            answer.get("details"),
        )
        raise error

    def _refusal(
        self, status: int, answer: Data, verb: Verb, resource: Resource, name: str
    ) -> ApiError:
        action, message = f"{verb} {resource.full_name}", answer["message"]
        if status == 401:
            host = self.transport.host
            return Unreachable(f"the cluster at {host} refuses your credentials", "Log in again")
        if status == 404 and not answer.get("details") and resource.provider:
            return NotInstalled(
                f"the cluster has no CRD {resource.full_name} ({resource.api_version})",
                f"Install {resource.provider}",
            )
        if status == 404:
            return NotFound(message)
        # Admission refuses a write, such as one over quota, with the same status.
        may_be_admission = verb in _WRITES and resource != _ACCESS_REVIEWS
        if status == 403 and not (may_be_admission and self._is_allowed(verb, resource, name)):
            return Forbidden(
                f"the permission to {action} is missing: {message}",
                "Grant the Role that `kfp-resources job rbac` prints",
            )
        return ApiError(f"the API server would not {action}: {status} {message}")

    def _is_allowed(self, verb: Verb, resource: Resource, name: str) -> bool:
        """Asks what ``kubectl auth can-i`` asks. Every user may."""
        action = {"verb": verb, "group": resource.group, "resource": resource.plural, "name": name}
        action["namespace"] = self.namespace if resource.is_namespaced else ""
        review = {"spec": {"resourceAttributes": action}}
        with suppress(ApiError):
            verdict = self.call("create", _ACCESS_REVIEWS, body=review, dryRun="All")
            return bool(verdict.get("status", {}).get("allowed"))
        return False

    def _cause(self, error: BaseException) -> str:
        """The innermost reason, without urllib3's pools and object addresses around it."""
        while isinstance(inner := error.__cause__ or error.__context__, self.transport.errors):
            error = inner
        reason = getattr(error, "verify_message", None) or getattr(error, "strerror", None)
        return str(reason or str(error) or repr(error)).rstrip(".")


def decode(pieces: Iterator[bytes]) -> Data:
    """The JSON object in a body. One from a proxy may hold none."""
    try:
        body = json.loads(b"".join(pieces))
    except (json.JSONDecodeError, UnicodeDecodeError):
        return {}
    return body if isinstance(body, dict) else {}
