"""Admission webhooks of controllers that run beside the API server."""

from __future__ import annotations

import base64

from tests.cluster.harness.cluster import manifest
from tests.cluster.harness.node import Node
from tests.cluster.harness.rest import Manifest

# Adds the cluster's certificate to a folder, in a mount namespace that only one program sees.
_SHOW_CERTIFICATE = """
    top=/$1 below=$2 layer=$(mktemp -d -p /run)
    shift 2
    mkdir -p "$layer/$below" && cp tls.crt tls.key "$layer/$below"
    mount -t overlay -o "lowerdir=$layer:$top" overlay "$top"
    exec "$@"
"""


def with_certificate_in(folder: str) -> list[str]:
    """Returns a command prefix for a program that insists on finding its certificate there."""
    top, below = folder.lstrip("/").split("/", 1)
    return ["unshare", "--mount", "sh", "-ec", _SHOW_CERTIFICATE, "sh", top, below]


def register(node: Node, name: str, port: int, path: str, api_version: str, plural: str) -> None:
    """Sends a kind to a webhook on the node's loopback. Its path says whether it mutates."""
    group, version = api_version.split("/")
    mutates = "mutate" in path
    webhook = {
        "name": f"{plural}.{name}.test",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "timeoutSeconds": 30,
        "clientConfig": {
            "url": f"https://127.0.0.1:{port}{path}",
            "caBundle": base64.b64encode(node.certificate.read_bytes()).decode(),
        },
        "rules": [
            {
                "apiGroups": [group],
                "apiVersions": [version],
                "resources": [plural],
                "operations": ["CREATE"] if mutates else ["CREATE", "UPDATE"],
            }
        ],
    }
    kind = "MutatingWebhookConfiguration" if mutates else "ValidatingWebhookConfiguration"
    configuration = name + path.replace("/", "-")  # The name that Volcano looks its own up by.
    node.create(
        manifest("admissionregistration.k8s.io/v1", kind, configuration, webhooks=[webhook])
    )


def register_kind(
    node: Node, name: str, port: int, api_version: str, kind: str, *, mutating: bool = True
) -> None:
    """Registers a kind's webhooks at the paths that controller-runtime gives them."""
    suffix = f"{api_version}-{kind}".lower().replace(".", "-").replace("/", "-")
    for verb in ("mutate", "validate") if mutating else ("validate",):
        register(node, name, port, f"/{verb}-{suffix}", api_version, f"{kind.lower()}s")


def wait_for_refusal(node: Node, name: str, invalid: Manifest) -> None:
    """Waits until the webhook `name` is serving, which it shows by refusing an object."""
    node.sandbox.wait_until(
        lambda: f'.{name}.test" denied' in node.dry_run(invalid).message, f"{name}'s webhook"
    )
