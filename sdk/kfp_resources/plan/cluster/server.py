"""The questions that we put to the API server: lists, and dry runs."""

from __future__ import annotations

from functools import cache

from kfp_resources.errors import ApiError, Forbidden, NotFound, Unreachable
from kfp_resources.kube.api import Api, Data, Resource
from kfp_resources.plan.settings import Json

NODES = Resource("v1", "Node", "nodes", is_namespaced=False)
LIMIT_RANGES = Resource("v1", "LimitRange", "limitranges")
QUOTAS = Resource("v1", "ResourceQuota", "resourcequotas")
_NAMESPACES = Resource("v1", "Namespace", "namespaces", is_namespaced=False)
# The server marks these failures only by its words.
_NO_VERDICT = ("does not support dry run", "status unknown for quota")


class Server:
    """Asks each question once, and raises `Unreachable` if the cluster stops answering.

    Attributes:
        not_made: For each check that could not be made, the reason.
    """

    def __init__(self, api: Api) -> None:
        self._api = api
        self.not_made: dict[str, str] = {}
        self.items = cache(self._items)
        self._kinds = cache(api.discover)

    def lacks_namespace(self) -> bool:
        """Whether the namespace is known to be missing. Few users have the right to find out."""
        try:
            self._api.call("get", _NAMESPACES, self._api.namespace)
        except Unreachable:
            raise
        except ApiError as error:
            return isinstance(error, NotFound)
        return False

    def dry_run(self, manifest: Json, namespace: str) -> Data | ApiError | None:
        """The object as the server would store it, or its refusal; None if it gives no verdict."""
        api_version, kind = str(manifest.get("apiVersion")), str(manifest.get("kind"))
        check, resource = f"the dry run of each {kind}", None
        if kind == "List":  # kubectl takes one apart; the server has no such kind.
            self.not_made.setdefault(check, "its items are not checked one by one")
            return None
        try:
            if (resource := self._kinds(api_version).get(kind)) is None:
                problem = f"the cluster has no kind {kind} in {api_version}"
                return NotFound(f"{problem}. Install its CustomResourceDefinition")
            api = self._api.in_namespace(namespace)
            return api.call(
                "create", resource, "", manifest, dryRun="All", fieldValidation="Strict"
            )
        except ApiError as error:
            is_excuse = error.is_transient or any(each in error.message for each in _NO_VERDICT)
            if resource and not is_excuse and not isinstance(error, Forbidden | Unreachable):
                return error
            action = _action("create", resource, namespace) if resource else f"read {api_version}"
            self._excuse(check, error, action)
            return None

    def _items(self, resource: Resource, namespace: str) -> list[Data] | None:
        """All objects of a kind, or None if they cannot be had."""
        try:
            return self._api.in_namespace(namespace).items(resource)
        except ApiError as error:
            check = f"the {'node' if resource is NODES else resource.kind} check"
            self._excuse(check, error, _action("list", resource, namespace))
            return None

    def _excuse(self, check: str, error: ApiError, action: str) -> None:
        if isinstance(error, Unreachable):
            raise error
        reason = f"you may not {action}" if isinstance(error, Forbidden) else error.message
        self.not_made.setdefault(check, reason)


def _action(verb: str, resource: Resource, namespace: str) -> str:
    where = f" in namespace {namespace!r}" if resource.is_namespaced else ""
    return f"{verb} {resource.plural}{where}"
