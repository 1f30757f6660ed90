"""The questions that we put to the API server: reads, and dry runs of what is known so far."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from typing import Any

from kfp_resources.errors import ApiError, Forbidden, NotFound, Unreachable
from kfp_resources.kube.api import Api, Data, Resource
from kfp_resources.plan.values import Json, dig, is_unknown

NODES = Resource("v1", "Node", "nodes", is_namespaced=False)
LIMIT_RANGES = Resource("v1", "LimitRange", "limitranges")
QUOTAS = Resource("v1", "ResourceQuota", "resourcequotas")
NAMESPACES = Resource("v1", "Namespace", "namespaces", is_namespaced=False)
RUNTIME_CLASSES = Resource("node.k8s.io/v1", "RuntimeClass", "runtimeclasses", is_namespaced=False)
_REVIEWS = Resource(
    "authorization.k8s.io/v1", "LocalSubjectAccessReview", "localsubjectaccessreviews"
)
# The server marks these failures only by its words.
_NO_VERDICT = ("does not support dry run", "status unknown for quota")

_STAND_IN = "not-yet-known"
# Free text and names: one valid value gets the same verdict as another.
_ANY_TEXT_WILL_DO = {
    *("annotations", "args", "claimName", "command", "env", "generateName", "hostname", "image"),
    *("labels", "matchLabels", "mountPath", "name", "path", "secretName", "selector", "subPath"),
    *("subdomain", "workingDir"),
}


class Unreadable(Exception):
    """A check cannot be made, for the reason given."""


class Server:
    """Asks each question once, and raises `Unreachable` if the cluster stops answering.

    `kind`, `get` and `list` raise `Unreadable` if they get no answer: call them in `attempting`.

    Attributes:
        not_made: For each check that could not be made, the reason.
    """

    def __init__(self, api: Api) -> None:
        self._api = api
        self._failing: set[str] = set()
        self.not_made: dict[str, str] = {}
        self.get = cache(self._get)
        self.list = cache(self._list)
        self.items = cache(self._items)
        self._kinds = cache(self._discover)

    @contextmanager
    def attempting(self, check: str) -> Iterator[None]:
        """Ends a check at the first thing that it cannot read, and notes why."""
        try:
            yield
        except Unreadable as reason:
            self.not_made.setdefault(check, str(reason))

    def lacks_namespace(self) -> bool:
        """Whether the namespace is known to be missing. Few users have the right to find out."""
        with suppress(Unreadable):  # The dry runs find it too.
            return self.get(NAMESPACES, self._api.namespace, "") is None
        return False

    def kind(self, name: str, api_versions: Sequence[str]) -> Resource | None:
        """A kind, in the first of these versions that the cluster serves it in."""
        return next(filter(None, (self._kinds(each).get(name) for each in api_versions)), None)

    def dry_run(self, manifest: Json, namespace: str) -> Data | ApiError | None:
        """The object as the server would store it, or its refusal; None if it gives no verdict."""
        api_version, kind = str(manifest.get("apiVersion")), str(manifest.get("kind"))
        with self.attempting(f"the dry run of each {kind}"):
            if kind == "List":  # kubectl takes one apart; the server has no such kind.
                raise Unreadable("its items are not checked one by one")
            if (resource := self.kind(kind, [api_version])) is None:
                problem = f"the cluster has no kind {kind} in {api_version}"
                return NotFound(f"{problem}. Install its CustomResourceDefinition")
            with self._asking(_action("create", resource, namespace), namespace) as api:
                try:
                    return api.call(
                        "create", resource, "", manifest, dryRun="All", fieldValidation="Strict"
                    )
                except ApiError as error:
                    is_excuse = error.is_transient or isinstance(error, Forbidden | Unreachable)
                    if is_excuse or any(words in error.message for words in _NO_VERDICT):
                        raise
                    return error
        return None

    def may(self, account: str, verb: str, resource: Resource, namespace: str) -> bool:
        """Whether a service account has a right in its namespace. Asking stores nothing."""
        groups = ["serviceaccounts", f"serviceaccounts:{namespace}", "authenticated"]
        action = {"verb": verb, "group": resource.group, "resource": resource.plural}
        review = _REVIEWS.manifest({"namespace": namespace})
        review["spec"] = {
            "user": f"system:serviceaccount:{namespace}:{account}",
            "groups": [f"system:{each}" for each in groups],
            "resourceAttributes": action | {"namespace": namespace},
        }
        with self._asking(_action("create", _REVIEWS, namespace), namespace) as api:
            return bool(dig(api.call("create", _REVIEWS, "", review), "status", "allowed"))

    def _discover(self, api_version: str) -> dict[str, Resource]:
        with self._asking(f"read {api_version}", "") as api:
            return api.discover(api_version)

    def _get(self, resource: Resource, name: str, namespace: str) -> Data | None:
        """An object, or None if there is none of that name."""
        with self._asking(_action("get", resource, namespace), namespace) as api:
            try:
                return api.call("get", resource, name)
            except NotFound:
                return None

    def _list(self, resource: Resource, namespace: str) -> Sequence[Data]:
        with self._asking(_action("list", resource, namespace), namespace) as api:
            return api.items(resource)

    def _items(self, resource: Resource, namespace: str) -> Sequence[Data] | None:
        """For the check that is named after a kind: its objects, or None if they cannot be had."""
        with self.attempting(f"the {'node' if resource is NODES else resource.kind} check"):
            return self.list(resource, namespace)
        return None

    @contextmanager
    def _asking(self, action: str, namespace: str) -> Iterator[Api]:
        api = self._api.in_namespace(namespace)
        if action in self._failing:  # Waiting as long again for each pod could take hours.
            api = replace(api, patience=0, patience_when_busy=0)
        try:
            yield api
        except Unreachable:
            raise
        except Forbidden:
            raise Unreadable(f"you may not {action}") from None
        except ApiError as error:
            self._failing.add(action)
            raise Unreadable(error.message or error.problem) from None


def _action(verb: str, resource: Resource, namespace: str) -> str:
    where = f" in namespace {namespace!r}" if resource.is_namespaced else ""
    return f"{verb} {resource.plural}{where}"


class Draft:
    """A copy of a PodSpec or manifest without its unknown values, which is fit for a dry run.

    Attributes:
        value: The copy.
        omitted: What was left out, as a user would name it.
        unknown_sizes: The sizes among those, spelt as in a quota: ``limits.memory``.
    """

    def __init__(self, original: Json) -> None:
        self.omitted: list[str] = []
        self.unknown_sizes: set[str] = set()
        self._words: set[str] = set()
        self.value = self._mapping(original, any_text=False)

    def may_explain(self, refusal: str) -> bool:
        """Whether a refusal names something that was left out, and so may be our own doing."""
        return any(re.search(rf"(?<![\w-]){re.escape(w)}(?![\w-])", refusal) for w in self._words)

    def _omit(self, word: str, description: str = "") -> None:
        self._words.add(word)
        if (description or word) not in self.omitted:
            self.omitted.append(description or word)

    def _copy(self, value: Any, any_text: bool) -> Any:
        if not is_unknown(value):
            return value
        if isinstance(value, Mapping):
            return self._mapping(value, any_text)
        if isinstance(value, list):
            return [self._copy(item, any_text) for item in value]
        return _STAND_IN

    def _mapping(self, mapping: Json, any_text: bool) -> dict[str, Any]:
        copy = {}
        for key, value in mapping.items():
            is_text = any_text or key in _ANY_TEXT_WILL_DO
            if not is_unknown((key, value)):
                copy[key] = value
            elif key == "resources" and _has_requests_and_limits(value):
                copy[key] = self._resources(value)
            elif key == "nodeSelector" and isinstance(value, Mapping):
                copy[key] = dict(pair for pair in value.items() if not is_unknown(pair))
                for label in value.keys() - copy[key].keys():
                    self._omit(key, f"{key} {label}")
            elif key == "tolerations":
                self._omit(key)
                copy[key] = [{"operator": "Exists"}]  # So that no taint is held against the pod.
            elif key == "affinity" or is_unknown(key) or (isinstance(value, str) and not is_text):
                self._omit(key)
            else:
                copy[key] = self._copy(value, is_text)
        return copy

    def _resources(self, resources: Json) -> dict[str, Any]:
        known: dict[str, dict[str, Any]] = {"requests": {}, "limits": {}}
        for section, amounts in known.items():
            for name, amount in (resources.get(section) or {}).items():
                if is_unknown((name, amount)):
                    self._omit(name, f"{name} {section.removesuffix('s')}")
                    self.unknown_sizes.add(f"{section}.{name}")
                else:
                    amounts[name] = amount
        for name in (resources.get("limits") or {}).keys() - known["limits"].keys():
            if name in known["requests"]:
                known["limits"][name] = known["requests"][name]  # The least that it can be.
            else:
                self.unknown_sizes.add(f"requests.{name}")  # A request follows its limit.
        return {section: amounts for section, amounts in known.items() if amounts}


def _has_requests_and_limits(value: object) -> bool:
    """Whether a field named ``resources`` is a container's or a claim's, and no custom kind's."""
    return isinstance(value, Mapping) and all(
        section in ("requests", "limits") and isinstance(amounts or {}, Mapping)
        for section, amounts in value.items()
    )
