"""HTTP to an API server. It shares no code with the product, whose oracle it is."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlencode

import urllib3

Manifest = dict[str, Any]

_DISCOVERY = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"


class ApiError(Exception):
    """The API server refused a request."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"{status}: {message}")
        self.status = status
        self.message = message


class _Resource(NamedTuple):
    api_version: str
    plural: str
    namespaced: bool

    def path(self, namespace: str | None) -> str:
        root = "apis" if "/" in self.api_version else "api"
        scope = f"/namespaces/{namespace}" if self.namespaced and namespace else ""
        return f"/{root}/{self.api_version}{scope}/{self.plural}"


class Rest:
    """Sends requests, and knows the path of each kind."""

    def __init__(self, server: str, certificate: Path, token: str) -> None:
        self._server = server
        self._token = token
        self._pool = urllib3.PoolManager(
            ca_certs=str(certificate), retries=False, timeout=90, maxsize=8
        )
        self._resources: dict[str, _Resource] = {}

    def send(
        self, method: str, path: str, body: object = None, *, accept: str = "*/*", **query: object
    ) -> str:
        """Returns the text of a successful reply."""
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        reply = self._pool.request(
            method,
            f"{self._server}{path}?{urlencode(query)}",
            body=None if body is None else json.dumps(body),
            headers={
                "Accept": accept,
                "Authorization": f"Bearer {self._token}",
                "Content-Type": content_type,
            },
        )
        text = reply.data.decode(errors="replace")
        if reply.status >= 300:
            raise ApiError(reply.status, json.loads(text)["message"] if text[:1] == "{" else text)
        return text

    def serves(self, kind: str) -> bool:
        """Tells whether the server knows a kind."""
        if kind not in self._resources:
            self._discover()
        return kind in self._resources

    def path(self, kind: str, namespace: str | None) -> str:
        """Returns the collection of a kind, in its preferred version."""
        return self._resource(kind).path(namespace)

    def path_for(self, obj: Manifest, namespace: str) -> str:
        """Returns the collection that takes an object, in the object's own version."""
        group = obj["apiVersion"].rpartition("/")[0]
        resource = self._resource(f"{obj['kind']}.{group}")
        return resource._replace(api_version=obj["apiVersion"]).path(namespace)

    def _resource(self, kind: str) -> _Resource:
        if not self.serves(kind):
            raise ApiError(404, f"the server has no kind {kind}: is its CRD loaded?")
        return self._resources[kind]

    def _discover(self) -> None:
        # Groups and versions come in order of preference, so the first of each name is kept.
        for root in ("/api", "/apis"):
            for group in json.loads(self.send("GET", root, accept=_DISCOVERY))["items"]:
                name = group["metadata"].get("name", "")
                for version in group["versions"]:
                    api_version = f"{name}/{version['version']}".lstrip("/")
                    for entry in version.get("resources", []):
                        kind = entry["responseKind"]["kind"]
                        namespaced = entry["scope"] == "Namespaced"
                        resource = _Resource(api_version, entry["resource"], namespaced)
                        self._resources.setdefault(kind, resource)
                        self._resources.setdefault(f"{kind}.{name}", resource)
