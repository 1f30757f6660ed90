"""A small client for Kubernetes' API that outlasts outages and explains refusals."""

from __future__ import annotations

import json
import math
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from email.utils import parsedate_to_datetime
from typing import Any, Literal, NamedTuple
from urllib.parse import quote, urlencode

from kfp_resources.errors import ApiError, Forbidden, NotFound, NotInstalled, Unreachable
from kfp_resources.kube.transports import Reply, Transport

Data = dict[str, Any]
"""A JSON object, such as a manifest."""
Verb = Literal["get", "list", "watch", "create", "patch", "delete"]

REPLY_SECONDS = 35  # An admission webhook may take 30.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 10
_PAGE = 250
# An answer with none of these keys has come from something else.
_KEYS_OF_KUBERNETES = {"kind", "metadata", "resources", "gitVersion"}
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
        root = []  # For /version.
        if self.api_version:
            root = ["apis" if self.group else "api", quote(self.api_version)]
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
        patience_when_busy: The same, if it is longer, while the server says when to come back.
    """

    transport: Transport
    namespace: str
    patience: float = 10
    on_retry: Callable[[str], None] = lambda message: None
    patience_when_busy: float = 60

    def in_namespace(self, namespace: str | None) -> Api:
        """The same client for another namespace, if one is named."""
        return replace(self, namespace=namespace or self.namespace)

    def call(
        self, verb: Verb, resource: Resource, name: str = "", body: object = None, **query: object
    ) -> Data:
        """Returns the answer as data. The body of a patch is a JSON patch."""
        expected_keys = {"items"} if verb == "list" else _KEYS_OF_KUBERNETES
        wait = self._waiter()
        while True:
            try:
                reply = decode(self._attempt(verb, resource, name, body, REPLY_SECONDS, query))
                if reply.keys() & expected_keys:
                    return reply
                raise self.foreign_reply(200)
            except ApiError as error:
                wait(error)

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
        """Yields the answer as it arrives. It asks again only if the server says when to."""
        wait = self._waiter()
        while True:
            try:
                yield from self._attempt(verb, resource, name, body, timeout, query)
                return
            except ApiError as error:
                if not asked_wait(error):
                    raise
                wait(error)

    def foreign_reply(self, status: int) -> ApiError:
        """The error for an answer from something else, such as a proxy's sign-in page."""
        return ApiError(
            f"{self.transport.host} does not answer like a Kubernetes API server (status {status})",
            "Check the kubeconfig and any proxy, or choose another --context",
        )

    def _waiter(self) -> Callable[[ApiError], None]:
        """For one request, a function that sleeps until its next attempt or raises its error."""
        started, pause = time.monotonic(), _FIRST_PAUSE

        def wait(error: ApiError) -> None:
            nonlocal pause
            asked = asked_wait(error)
            seconds = asked or pause
            patience = max(self.patience, self.patience_when_busy if asked else 0)
            if not error.is_transient or time.monotonic() + seconds > started + patience:
                raise error
            if pause == _FIRST_PAUSE:
                self.on_retry(f"{error.problem}; trying again")
            time.sleep(seconds)
            pause = min(2 * pause, _LONGEST_PAUSE)

        return wait

    def _attempt(
        self, verb: Verb, resource: Resource, name: str, body: object, timeout: float, query: Data
    ) -> Iterator[bytes]:
        path = resource.path(self.namespace, name) + (f"?{urlencode(query)}" if query else "")
        data = None if body is None else json.dumps(body).encode()
        kind = "application/json-patch+json" if verb == "patch" else "application/json"
        method, headers = _WRITES.get(verb, "GET"), {"Content-Type": kind}
        try:
            with self.transport.send(method, path, data, headers, timeout) as reply:
                if reply.status >= 300:
                    answer = self._read_failure(reply)
                elif reply.is_web_page:
                    raise self.foreign_reply(reply.status)
                else:
                    yield from reply.pieces
                    return
        except self.transport.errors as failure:
            raise Unreachable(
                f"cannot reach the cluster at {self.transport.host}: {self._cause(failure)}",
                "Check the network and the kubeconfig, or choose another --context",
            ) from None
        error = self._refusal(reply.status, answer, verb, resource, name)
        error.status, error.message = reply.status, answer["message"]
        error.details = answer["details"]
        raise error

    def _read_failure(self, reply: Reply) -> Data:
        """The ``message`` and ``details`` of a failure, whoever has sent it."""
        status, answer = reply.status, decode(reply.pieces)
        message, details = answer.get("message"), answer.get("details")
        details = details if isinstance(details, dict) else {}
        is_transient = status in (408, 429) or status >= 500
        if not (message and isinstance(message, str)):
            # The API server itself answers in plain text for a group that it does not have.
            if not (is_transient or status == 401 or (status == 404 and not reply.is_web_page)):
                raise self.foreign_reply(status)
            message = f"the server answered with status {status}"
        if is_transient and (seconds := _seconds(reply.headers.get("Retry-After", ""))):
            details["retryAfterSeconds"] = seconds
            message = f"{message.rstrip('.')} (it asks for a wait of {seconds} s)"
        return {"message": message, "details": details or None}

    def _refusal(
        self, status: int, answer: Data, verb: Verb, resource: Resource, name: str
    ) -> ApiError:
        action, message = f"{verb} {resource.full_name}", answer["message"]
        host = self.transport.host
        if status == 401:
            if not host.lower().startswith("https:"):
                remedy = "Give the kubeconfig the server's https address"
                return Unreachable(f"the cluster at {host} wants a login", remedy)
            return Unreachable(f"the cluster at {host} refuses your credentials", "Log in again")
        if status == 404 and not answer.get("details") and resource.provider:
            return NotInstalled(
                f"the cluster has no CRD {resource.full_name} ({resource.api_version})",
                f"Install {resource.provider}",
            )
        if status == 404:
            return NotFound(message)
        if status == 403 and '"system:anonymous"' in message:
            return Forbidden(
                f"you are not logged in to the cluster at {host}, and so may not {action}",
                "Give the kubeconfig's context a user with credentials",
            )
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


def asked_wait(error: ApiError) -> int:
    """For how many seconds the server has asked to be left alone; 0 if it has not said."""
    seconds = (error.details or {}).get("retryAfterSeconds")
    return seconds if isinstance(seconds, int) and seconds > 0 else 0


def _seconds(retry_after: str) -> int:
    """Retry-After holds a number of seconds or a date."""
    with suppress(ValueError, OverflowError):
        return max(0, math.ceil(float(retry_after)))
    with suppress(ValueError, OverflowError):
        return max(0, math.ceil(parsedate_to_datetime(retry_after).timestamp() - time.time()))
    return 0


def decode(pieces: Iterable[bytes]) -> Data:
    """The JSON object in a body. One from a proxy may hold none."""
    try:
        body = json.loads(b"".join(pieces))
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError):
        return {}
    return body if isinstance(body, dict) else {}
