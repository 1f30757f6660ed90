"""Definitions with no schema, for kinds that a controller only needs to exist."""

from __future__ import annotations

from tests.cluster.harness.cluster import manifest
from tests.cluster.harness.rest import Manifest


def schemaless(
    api_version: str, kind: str, *, scope: str = "Namespaced", status: bool = True
) -> Manifest:
    """Returns a CustomResourceDefinition. `status` makes the status a subresource."""
    group, version = api_version.split("/")
    singular = kind.lower()
    plural = f"{singular[:-1]}ies" if singular.endswith("y") else f"{singular}s"
    served = {
        "name": version,
        "served": True,
        "storage": True,
        "schema": {
            "openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        },
        "subresources": {"status": {}} if status else {},
    }
    spec = {
        "group": group,
        "names": {"kind": kind, "plural": plural},
        "scope": scope,
        "versions": [served],
    }
    return manifest(
        "apiextensions.k8s.io/v1", "CustomResourceDefinition", f"{plural}.{group}", spec=spec
    )
