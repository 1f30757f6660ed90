"""The questions that we put to the API server: lists, and dry runs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from kfp_resources.connection import Connection, Reply

Json = dict[str, Any]

_PAGE = 250


class Server:
    """Asks each question once.

    Attributes:
        not_made: For each check that could not be made, the reason.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._replies: dict[str, Reply] = {}
        self.not_made: dict[str, str] = {}

    def lacks_namespace(self, namespace: str) -> bool:
        """Whether a namespace is known to be missing. Few users may read one, so it may be not."""
        return self._get(f"/api/v1/namespaces/{quote(namespace, safe='')}").status == 404

    def items(self, plural: str, namespace: str | None, *, check: str) -> list[Json] | None:
        """All objects of a core kind, or None if they cannot be had for `check`."""
        path = f"/api/v1{_scope(namespace)}/{plural}"
        items: list[Json] = []
        token = ""
        while (page := self._get(path, limit=_PAGE, **{"continue": token})).ok:
            items += page.body.get("items") or []
            if not (token := page.body.get("metadata", {}).get("continue")):
                return items
        self.excuse(check, page, f"list {plural}", namespace)
        return None

    def dry_run(self, manifest: Mapping[str, Any], namespace: str) -> Reply | None:
        """The verdict on creating an object, or None if the server gives none."""
        api_version, kind = str(manifest.get("apiVersion")), manifest.get("kind")
        root = f"/{'apis' if '/' in api_version else 'api'}/{quote(api_version)}"
        check = f"the dry run of each {kind}"
        if kind == "List":  # kubectl takes one apart; the server has no such kind.
            self.not_made.setdefault(check, "its items are not checked one by one")
            return None
        discovery = self._get(root)
        if not discovery.ok and discovery.status != 404:
            self.excuse(check, discovery, f"read {root}", None)
            return None
        kinds = {r["kind"]: r for r in discovery.body.get("resources", []) if "/" not in r["name"]}
        if kind not in kinds:
            lack = f"the cluster has no kind {kind} in {api_version}"
            return Reply(404, {"message": f"{lack}. Install its CustomResourceDefinition"})
        plural = kinds[kind]["name"]
        scope = namespace if kinds[kind]["namespaced"] else None
        query = {"dryRun": "All", "fieldValidation": "Strict"}
        reply = self._connection.request("POST", f"{root}{_scope(scope)}/{plural}", manifest, query)
        if _is_no_verdict(reply):
            self.excuse(check, reply, f"create {plural}", scope)
            return None
        return reply

    def excuse(self, check: str, reply: Reply, action: str, namespace: str | None) -> None:
        """Notes why a check was not made."""
        where = f" in namespace {namespace!r}" if namespace else ""
        reason = f"you may not {action}{where}" if _is_forbidden(reply) else reply.message
        self.not_made.setdefault(check, reason)

    def _get(self, path: str, **query: object) -> Reply:
        key = f"{path} {query}"
        if key not in self._replies:
            self._replies[key] = self._connection.request("GET", path, query=query)
        return self._replies[key]


def _scope(namespace: str | None) -> str:
    return f"/namespaces/{quote(namespace, safe='')}" if namespace else ""


def _is_forbidden(reply: Reply) -> bool:
    """Whether the user was refused. Admission refuses an object with the same status."""
    return reply.status == 403 and ('" cannot ' in reply.message or "message" not in reply.body)


def _is_no_verdict(reply: Reply) -> bool:
    excuses = ("does not support dry run", "status unknown for quota")
    busy = reply.status == 429 or reply.status >= 500
    return busy or _is_forbidden(reply) or any(excuse in reply.message for excuse in excuses)
