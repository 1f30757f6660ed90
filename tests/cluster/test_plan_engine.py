"""`plan --cluster` on what Argo and KFP 2 add to a run: their containers, and growth's right."""

from __future__ import annotations

import json

import pytest

from kfp_resources.plan.cluster import check_cluster
from kfp_resources.plan.model import Plan, Pod
from kfp_resources.pod import growth
from tests.cluster.harness.cluster import manifest, rule
from tests.cluster.test_plan_cluster import Namespace, spec

SIZED = spec({"cpu": "1", "memory": "256Mi"})


@pytest.fixture
def namespace(api, monkeypatch):
    return Namespace(api, monkeypatch)


def check(namespace, engine, pod_spec=SIZED):
    plan = Plan(pods=[Pod(step, pod_spec) for step in "ab"], engine=engine)
    problems = check_cluster(plan, context=None, namespace=namespace.name)
    return [f"{p.severity} [{p.step}] {p.message}" for p in problems if "node" not in p.message]


def configure_argo(namespace, layout="executor", **requests):
    executor = {"resources": {"requests": requests}}
    data = {layout: json.dumps(executor if layout == "executor" else {"executor": executor})}
    settings = manifest("v1", "ConfigMap", "workflow-controller-configmap", data=data)
    namespace.api.create(settings, namespace.name)


@pytest.mark.parametrize("engine", ["argo", "kfp2"])
def test_a_quota_that_wants_sizes_refuses_argos_own_containers(namespace, engine):
    namespace.quota({"cpu": "8"})
    fault = "every run: ResourceQuota 'team' requires a cpu request, and there is none on container"

    (assumed,) = check(namespace, engine)
    configure_argo(namespace)

    assert assumed.startswith(f"warning [] {fault} wait, init. This counts Argo's init and wait")
    assert check(namespace, engine) == [f"error [] {fault} wait, init"]


def test_a_default_mends_that(namespace):
    namespace.quota({"cpu": "8"})
    namespace.limit_range({"type": "Container", "defaultRequest": {"cpu": "100m"}})

    assert check(namespace, "argo") == []


@pytest.mark.parametrize("layout", ["executor", "config"])
def test_argos_own_sizes_count_towards_each_pod(namespace, layout):
    namespace.quota({"cpu": "1"})
    configure_argo(namespace, layout, cpu="100m")

    assert check(namespace, "argo")[:2] == [
        f"error [{step}] it needs cpu of 1100m, but ResourceQuota 'team' allows 1 in all"
        for step in "ab"
    ]


def test_a_limit_range_that_refuses_kfps_driver_and_launcher(namespace):
    namespace.limit_range({"type": "Container", "min": {"cpu": "200m"}})

    assert check(namespace, "argo") == []
    assert check(namespace, "kfp2") == [
        f"error [] every run: the cpu request of container {name} is 100m, below the minimum of"
        " 200m in LimitRange 'bounds'"
        for name in ("driver", "kfp-launcher")
    ]


def growing(need):
    pod_spec = spec()
    pod_spec["containers"][0]["env"] = [{"name": growth.NEED_VARIABLE, "value": need}]
    return pod_spec


@pytest.mark.parametrize(
    ("need", "severity"), [(growth.REQUIRED, "error"), ("optional", "warning")]
)
def test_growth_needs_the_right_to_patch_the_workflow(namespace, need, severity):
    def grant(verbs):
        rules = [rule("argoproj.io", "workflows", verbs)]
        namespace.api.service_account("default-editor", namespace.name, rules)

    grant("get")
    (line,) = check(namespace, "kfp2", growing(need))
    grant("patch")

    assert line.startswith(
        f"{severity} [] service account 'default-editor' may not patch workflows"
    )
    assert check(namespace, "kfp2", growing(need)) == []


def test_a_right_that_cannot_be_asked_about_is_no_pass(namespace):
    namespace.api.service_account("pipeline-runner", namespace.name)
    namespace.become(rule("", "serviceaccounts", "list"))

    lines = check(namespace, "kfp2", growing(growth.REQUIRED))

    assert "patch its Workflow was not made: you may not create localsubject" in "".join(lines)
