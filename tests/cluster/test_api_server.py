"""Planned pods and our rules for resources, against the verdicts of a real API server."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kfp_resources.errors import ResourceError
from kfp_resources.plan.local import LocalRunner
from kfp_resources.sizes.kubernetes import parse_quantity, resource_errors, resource_field
from kfp_resources.sizes.size import Size
from tests.cases import CASES
from tests.cluster.harness.cluster import manifest
from tests.support import (
    ROOT,
    SAMPLES,
    both_modes,
    cli,
    compiled,
    load_sample,
    plan_workflow,
    planned,
    train,
)

RESOURCES = ["cpu", "memory", "ephemeral-storage", "nvidia.com/gpu", "hugepages-2Mi", "rdma/hca"]
BAD_NAMES = ["nvidia", "storage", "requests.a.io/b", "A.io/b", "a.io/", "a/b/c", "hugepages-x"]

numbers = st.from_regex(r"[-+]?[0-9]{0,4}(\.[0-9]{0,5})?", fullmatch=True)
suffixes = st.sampled_from(
    [
        "_",
        "_",
        "_",
        "m",
        "u",
        "k",
        "K",
        "M",
        "Mi",
        "Mi",
        "Gi",
        "gi",
        "GB",
        "e3",
        "E-2",
        "e",
        "_Gi",
        "Ei",
    ]
)
quantities = st.tuples(numbers, suffixes).map(lambda pair: "".join(pair).replace("_", " "))
sections = st.dictionaries(
    st.sampled_from(RESOURCES * 6 + BAD_NAMES),
    st.sampled_from(["0", "1", "2", "500m", "2Mi", "3Mi", "0.9999"]) | quantities,
    max_size=2,
)


@pytest.fixture(scope="module")
def dry_run(api):
    namespace = api.namespace()
    api.service_account("pipeline-runner", namespace, [])
    return lambda spec: api.dry_run(manifest("v1", "Pod", "step", spec=spec), namespace)


def pod_with(resources):
    return {"containers": [{"name": "main", "image": "busybox:1.36", "resources": resources}]}


def assert_accepted(plan, dry_run):
    assert not plan.failed, plan.problems
    for pod in plan.pods:
        verdict = dry_run(pod.spec)
        assert verdict.status == 201, f"{pod.step}: {verdict.message}"


@both_modes
def test_the_pods_of_every_case_pass_a_strict_dry_run(dry_run, mode):
    for case in (case for case in CASES.values() if mode in case.modes):
        assert_accepted(planned(case.pipeline, mode, case.parameters, case.outputs), dry_run)


@both_modes
@pytest.mark.parametrize("sample", SAMPLES)
@pytest.mark.filterwarnings("ignore:.*on_oom")
def test_the_pods_of_every_sample_do(dry_run, sample, mode, tmp_path):
    workflow = compiled(load_sample(sample), mode)

    assert_accepted(plan_workflow(workflow, {}, {}, LocalRunner(tmp_path, 120, print)), dry_run)


@settings(max_examples=400)
@given(requests=sections, limits=sections)
def test_our_rules_refuse_what_the_server_refuses(dry_run, requests, limits):
    resources = {"requests": requests, "limits": limits}

    verdict = dry_run(pod_with(resources))

    errors = [str(error) for error in resource_errors(resources)]
    assert (verdict.status == 201) == (not errors), (verdict.message, errors)
    if not errors:
        stored = verdict.object["spec"]["containers"][0]["resources"].get("limits", {})
        assert {k: parse_quantity(v) for k, v in limits.items()} == {
            k: parse_quantity(v) for k, v in stored.items()
        }


@given(typed=quantities, resource=st.sampled_from(RESOURCES[:4]))
def test_what_our_grammar_accepts_means_the_same_to_the_server(dry_run, typed, resource):
    try:
        size = Size(typed, resource_field(resource, "limits"))
    except ResourceError:
        return

    verdict = dry_run(pod_with({"limits": {resource: size.resolve()}}))

    assert verdict.status == 201, verdict.message
    stored = verdict.object["spec"]["containers"][0]["resources"]["limits"][resource]
    assert parse_quantity(stored) * size.field.steps_per_unit == size.amount()


def test_plan_cluster_checks_the_largest_attempt(api, monkeypatch):
    namespace = api.namespace()
    bounds = {"limits": [{"type": "Container", "max": {"memory": "600Mi"}}]}
    api.create(manifest("v1", "LimitRange", "bounds", spec=bounds), namespace)
    monkeypatch.setenv("KUBECONFIG", str(api.kubeconfig))

    result = cli(
        "plan", ROOT / "samples/grow_on_oom.py", "--cluster", "-n", namespace, "--format=json"
    )

    errors = [p for p in json.loads(result.stdout)["problems"] if p["severity"] == "error"]
    assert (result.exit_code, [error["step"] for error in errors]) == (1, ["load"])
    assert "768Mi" in errors[0]["message"] and "600Mi" in errors[0]["message"]


@pytest.mark.node
def test_a_planned_pod_runs_with_the_planned_cgroup_limits(node):
    def pipeline(cpu: str = "1", mebibytes: int = 64, gpus: int = 1):
        task = train().set_cpu_limit(cpu).set_memory_limit(f"{mebibytes}Mi").set_gpu_limit(gpus)
        task.command = ["cat", "/sys/fs/cgroup/cpu/cpu.cfs_quota_us"]
        task.arguments = ["/sys/fs/cgroup/memory/memory.limit_in_bytes"]

    [planned_pod] = planned(pipeline, parameters={"cpu": "0.5", "mebibytes": "200"}).pods
    namespace = node.namespace()
    node.service_account("pipeline-runner", namespace, [])

    pod = node.run_pod(planned_pod.spec, namespace)

    assert node.logs(pod["metadata"]["name"], namespace).split() == ["50000", str(200 * 2**20)]
