"""What a test does with a running API server. Objects are plain dicts throughout."""

from __future__ import annotations

import json
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import kubernetes
import urllib3
import yaml

from tests.cluster.harness.programs import crd_files
from tests.cluster.harness.rest import ApiError, Manifest, Rest
from tests.cluster.harness.sandbox import Sandbox

Rules = Sequence[Mapping[str, Any]]


@dataclass(frozen=True)
class Verdict:
    """The API server's answer to a dry run: the object as it would be stored, or a refusal."""

    status: int
    message: str = ""
    object: Manifest | None = None

    @property
    def accepted(self) -> bool:
        return self.object is not None


def manifest(api_version: str, kind: str, name: str, **fields: Any) -> Manifest:
    """Returns an object with the given top-level fields."""
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}


def rule(group: str, resources: str, verbs: str) -> Manifest:
    """Returns an RBAC rule: `rule("", "pods pods/log", "get list")`."""
    return {"apiGroups": [group], "resources": resources.split(), "verbs": verbs.split()}


def has_condition(obj: Manifest, condition_type: str) -> bool:
    """Tells whether an object's status has this condition, and it is true."""
    conditions = obj.get("status", {}).get("conditions") or []
    return any(each["type"] == condition_type and each["status"] == "True" for each in conditions)


class Cluster:
    """An API server, seen as its administrator.

    A `kind` is spelt as in a manifest. Where two groups have it, Kubernetes' own wins and the
    other is named in full, as `Job.batch.volcano.sh`. A refusal raises `ApiError`.

    Attributes:
        kubeconfig: The administrator's kubeconfig, for `KUBECONFIG`.
        sandbox: Where the cluster's programs run and log.
    """

    def __init__(self, sandbox: Sandbox, server: str, certificate: Path, token: str) -> None:
        self.sandbox = sandbox
        self.server = server
        self.certificate = certificate
        self.token = token
        self.kubeconfig = self.write_kubeconfig(server=server, token=token)
        self._rest = Rest(server, certificate, token)

    @cached_property
    def client(self) -> kubernetes.client.ApiClient:
        """The administrator's client of the `kubernetes` package."""
        return kubernetes.config.new_client_from_config(str(self.kubeconfig))

    def is_ready(self) -> bool:
        """Tells whether the API server is up and says that it is ready."""
        try:
            return self._rest.send("GET", "/readyz") == "ok"
        except (ApiError, urllib3.exceptions.HTTPError):
            return False

    def create(self, obj: Manifest, namespace: str | None = None, **query: str) -> Manifest:
        """Creates an object, refusing unknown fields, and returns it as stored."""
        namespace = namespace or obj.get("metadata", {}).get("namespace", "default")
        path = self._rest.path_for(obj, namespace)
        return json.loads(self._rest.send("POST", path, obj, fieldValidation="Strict", **query))

    def ensure(self, obj: Manifest, namespace: str | None = None) -> None:
        """Creates an object unless one of that name is there."""
        try:
            self.create(obj, namespace)
        except ApiError as error:
            if error.status != 409:
                raise

    def dry_run(self, obj: Manifest, namespace: str | None = None) -> Verdict:
        """Asks whether the server would create an object, with strict field validation."""
        try:
            return Verdict(201, object=self.create(obj, namespace, dryRun="All"))
        except ApiError as error:
            return Verdict(error.status, error.message)

    def get(self, kind: str, name: str, namespace: str | None = None) -> Manifest:
        """Returns an object."""
        return json.loads(self._rest.send("GET", f"{self._rest.path(kind, namespace)}/{name}"))

    def find(self, kind: str, name: str, namespace: str | None = None) -> Manifest | None:
        """Returns an object, or None if there is none."""
        found = self.list(kind, namespace, fields=f"metadata.name={name}")
        return found[0] if found else None

    def list(
        self, kind: str, namespace: str | None = None, *, labels: str = "", fields: str = ""
    ) -> list[Manifest]:
        """Returns the objects that match a label selector and a field selector."""
        path = self._rest.path(kind, namespace)
        reply = self._rest.send("GET", path, labelSelector=labels, fieldSelector=fields)
        return json.loads(reply)["items"]

    def patch(self, kind: str, name: str, changes: Manifest, namespace: str | None = None) -> None:
        """Applies a merge patch. `name` may end in a subresource, as in `node1/status`."""
        self._rest.send("PATCH", f"{self._rest.path(kind, namespace)}/{name}", changes)

    def delete(self, kind: str, name: str, namespace: str | None = None, **query: object) -> None:
        """Starts the deletion of an object and of all that it owns."""
        path = f"{self._rest.path(kind, namespace)}/{name}"
        self._rest.send("DELETE", path, propagationPolicy="Background", **query)

    def logs(self, pod: str, namespace: str, container: str = "") -> str:
        """Returns what a pod's container has printed."""
        path = f"{self._rest.path('Pod', namespace)}/{pod}/log"
        return self._rest.send("GET", path, container=container)

    def events(self, namespace: str) -> str:
        """Returns a namespace's warnings as text, to explain why something did not happen."""
        warnings = self.list("Event", namespace, fields="type=Warning")
        return "\n".join(
            f"{each['involvedObject']['name']}: {each.get('message')}" for each in warnings
        )

    def namespace(self, name: str = "") -> str:
        """Creates a namespace that is ready for pods, and returns its name."""
        name = name or f"test-{secrets.token_hex(4)}"
        self.create(manifest("v1", "Namespace", name))
        self.ensure(manifest("v1", "ServiceAccount", "default"), name)
        self.sandbox.wait_until(
            lambda: self.find("ConfigMap", "kube-root-ca.crt", name), "the controller manager"
        )
        return name

    def quota(self, name: str, namespace: str, **spec: Any) -> None:
        """Creates a ResourceQuota, and returns once the server enforces it."""
        self.create(manifest("v1", "ResourceQuota", name, spec=spec), namespace)
        self.sandbox.wait_until(
            lambda: self.get("ResourceQuota", name, namespace)["status"], "the quota's status"
        )
        # Admission reads quotas from a cache that lags, but keeps their order. So when a later
        # quota refuses something, this one is in force too.
        elsewhere, probe = self.namespace(), manifest("v1", "Secret", "probe")
        later = manifest("v1", "ResourceQuota", "later", spec={"hard": {"secrets": "0"}})
        self.create(later, elsewhere)
        self.sandbox.wait_until(
            lambda: "quota: later" in self.dry_run(probe, elsewhere).message, "quotas to hold"
        )

    def service_account(
        self, name: str, namespace: str, rules: Rules = (), cluster_rules: Rules = ()
    ) -> None:
        """Creates a ServiceAccount with `rules` in its namespace and `cluster_rules` everywhere."""
        self.ensure(manifest("v1", "ServiceAccount", name), namespace)
        subject = {"kind": "ServiceAccount", "name": name, "namespace": namespace}
        rbac = "rbac.authorization.k8s.io"
        for kind, granted in (("Role", rules), ("ClusterRole", cluster_rules)):
            if granted:
                role = f"{name}-{secrets.token_hex(4)}"
                reference = {"apiGroup": rbac, "kind": kind, "name": role}
                binding = {"roleRef": reference, "subjects": [subject]}
                self.create(manifest(f"{rbac}/v1", kind, role, rules=granted), namespace)
                self.create(manifest(f"{rbac}/v1", f"{kind}Binding", role, **binding), namespace)
                self._wait_for_access(name, namespace, granted[0])

    def _wait_for_access(self, account: str, namespace: str, granted: Mapping[str, Any]) -> None:
        resource, _, subresource = granted["resources"][0].partition("/")
        attributes = {
            "namespace": namespace,
            "group": granted["apiGroups"][0],
            "resource": resource,
            "subresource": subresource,
            "verb": granted["verbs"][0],
            "name": granted.get("resourceNames", [""])[0],
        }
        user = f"system:serviceaccount:{namespace}:{account}"
        spec = {"user": user, "resourceAttributes": attributes}
        review = manifest("authorization.k8s.io/v1", "SubjectAccessReview", "", spec=spec)
        self.sandbox.wait_until(lambda: self.create(review)["status"]["allowed"], "a new role")

    def kubeconfig_for(self, namespace: str, rules: Rules = (), cluster_rules: Rules = ()) -> Path:
        """Returns the kubeconfig of a new user in `namespace` who has only the given rights."""
        name = f"user-{secrets.token_hex(4)}"
        self.service_account(name, namespace, rules, cluster_rules)
        path = f"{self._rest.path('ServiceAccount', namespace)}/{name}/token"
        token = json.loads(self._rest.send("POST", path, {"spec": {}}))["status"]["token"]
        return self.write_kubeconfig(server=self.server, token=token, namespace=namespace)

    def write_kubeconfig(self, *, server: str, token: str, namespace: str = "default") -> Path:
        """Writes a kubeconfig whose one context is named `test`."""
        cluster = {"server": server, "certificate-authority": self.certificate}
        context = {"cluster": "test", "user": "test", "namespace": namespace}
        content = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": context}],
            "current-context": "test",
        }
        return self.sandbox.write(f"kubeconfig-{secrets.token_hex(4)}", content)

    def load_crds(self, *prefixes: str) -> None:
        """Loads the files in KFP_RESOURCES_TEST_CRDS that start with a prefix, or all of them."""
        files = [file for prefix in prefixes or [""] for file in crd_files(prefix)]
        self.define(*(yaml.load(file.read_text(), yaml.CSafeLoader) for file in files))

    def define(self, *crds: Manifest) -> None:
        """Creates any of these CustomResourceDefinitions that is missing, and waits for all."""
        for crd in crds:
            self.ensure(crd)
        kinds = [f"{crd['spec']['names']['kind']}.{crd['spec']['group']}" for crd in crds]
        self.sandbox.wait_until(lambda: all(map(self._rest.serves, kinds)), f"{kinds} to be served")
