"""The control plane gives the verdicts that other tests rely on."""

from __future__ import annotations

import kubernetes
import pytest

from tests.cluster.harness.cluster import Cluster, manifest, rule


def pod(**resources):
    container = {"name": "main", "image": "busybox:1.36", "resources": resources}
    return manifest("v1", "Pod", "probe", spec={"containers": [container]})


def test_dry_run_returns_the_stored_form_and_creates_nothing(api: Cluster):
    namespace = api.namespace()

    verdict = api.dry_run(pod(limits={"memory": "1.5Gi"}), namespace)

    assert verdict.object["spec"]["containers"][0]["resources"]["requests"] == {"memory": "1536Mi"}
    assert api.list("Pod", namespace) == []


def test_dry_run_refuses_an_unknown_field(api: Cluster):
    verdict = api.dry_run(pod(limit={"memory": "1Gi"}), api.namespace())

    assert (verdict.accepted, verdict.status) == (False, 400)
    assert "resources.limit" in verdict.message


def test_quota_is_enforced(api: Cluster):
    namespace = api.namespace()
    api.quota("small", namespace, hard={"cpu": "1"})

    assert "exceeded quota: small" in api.dry_run(pod(limits={"cpu": "2"}), namespace).message


def test_restricted_user_has_only_the_given_rights(api: Cluster):
    namespace = api.namespace()
    kubeconfig = api.kubeconfig_for(namespace, [rule("", "pods", "list")])
    core = kubernetes.client.CoreV1Api(kubernetes.config.new_client_from_config(str(kubeconfig)))

    assert core.list_namespaced_pod(namespace).items == []
    with pytest.raises(kubernetes.client.ApiException, match="Forbidden"):
        core.list_node()


def test_kinds_of_one_name_are_told_apart_by_group(api: Cluster):
    api.load_crds("volcano")
    namespace = api.namespace()

    api.create(manifest("batch.volcano.sh/v1alpha1", "Job", "gang"), namespace)

    assert api.find("Job.batch.volcano.sh", "gang", namespace)
    assert api.find("Job", "gang", namespace) is None
