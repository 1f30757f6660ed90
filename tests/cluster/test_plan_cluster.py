"""`plan --cluster` against a real API server, which is also the oracle for our own rules."""

from __future__ import annotations

import copy
import itertools
import json
import socket

import pytest
from kfp import dsl

from kfp_resources import Compiler, Grow, set_resources
from kfp_resources.kube import api as kube_api
from kfp_resources.plan.cluster import check_cluster, quotas
from kfp_resources.plan.model import Object, Plan, Pod, Workers
from kfp_resources.plan.values import containers, join, unknown
from tests.cluster.harness.cluster import Cluster, manifest, rule
from tests.cluster.harness.waiting import wait_until
from tests.sizing.test_rules import PODS, cpu
from tests.support import cli, producer, train

GPU = "nvidia.com/gpu"
NODES = {
    "cores": ({"pool": "cpu", "generation": "5"}, {"cpu": "64", "memory": "64Gi"}, []),
    "memory": ({"pool": "cpu"}, {"cpu": "8", "memory": "512Gi"}, []),
    "gpus": (
        {"pool": "gpu"},
        {"cpu": "8", "memory": "64Gi", GPU: "4"},
        [
            {"key": "gpu", "value": "yes", "effect": "NoSchedule"},
            {"key": "spot", "effect": "PreferNoSchedule"},
            {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"},
        ],
    ),
}


def spec(requests=None, limits=None, **fields):
    resources = {"requests": requests or {}, "limits": limits or {}}
    main = {"name": "main", "image": "busybox:1.36", "resources": resources}
    return {"containers": [main], "restartPolicy": "Never", **fields}


def job(worker, replicas, **metadata):
    fields = {"parallelism": replicas, "completions": replicas, "completionMode": "Indexed"}
    made = manifest("batch/v1", "Job", "job", spec={**fields, "template": {"spec": worker}})
    made["metadata"].update(metadata)
    return Object("train", made, pods=[Workers("worker", replicas, worker)])


class Namespace:
    """A namespace to set rules in and to check plans against."""

    def __init__(self, api: Cluster, monkeypatch):
        self.api, self.name, self._monkeypatch = api, api.namespace(), monkeypatch
        monkeypatch.setenv("KUBECONFIG", str(api.kubeconfig))

    def become(self, *rules):
        self._monkeypatch.setenv("KUBECONFIG", str(self.api.kubeconfig_for(self.name, rules)))

    def limit_range(self, *rules):
        self.api.create(manifest("v1", "LimitRange", "bounds", spec={"limits": rules}), self.name)

    def quota(self, hard, **fields):
        self.api.quota("team", self.name, hard=hard, **fields)

    def occupy(self, pod_spec):
        self.api.create(manifest("v1", "Pod", "other", spec=pod_spec), self.name)

    def dry_run(self, pod_spec):
        return self.api.dry_run(manifest("v1", "Pod", "probe", spec=pod_spec), self.name)

    def check(self, *parts):
        """Checks PodSpecs (of a step named train), pods and objects; returns lines of text."""
        parts = [Pod("train", part) if isinstance(part, dict) else part for part in parts]
        plan = Plan(
            pods=[part for part in parts if isinstance(part, Pod)],
            objects=[part for part in parts if isinstance(part, Object)],
        )
        problems = check_cluster(plan, context=None, namespace=self.name)
        return [f"{each.severity} [{each.step}] {each.message}" for each in problems]

    def plan(self, pipeline, folder):
        """The same lines for a pipeline, from the command."""
        package = folder / "pipeline.yaml"
        Compiler().compile(pipeline, str(package))
        self.api.ensure(manifest("v1", "ServiceAccount", "pipeline-runner"), self.name)
        result = cli("plan", package, "--format", "json", "--cluster", "--namespace", self.name)
        problems = json.loads(result.stdout)["problems"]
        return ["{severity} [{step}] {message}".format(**each) for each in problems]


@pytest.fixture(scope="module")
def with_nodes(api: Cluster):
    for name, (labels, allocatable, taints) in NODES.items():
        node = manifest("v1", "Node", name, spec={"taints": taints})
        node["metadata"]["labels"] = labels
        api.create({**node, "status": {"allocatable": allocatable}})
    yield api
    for name in NODES:
        api.delete("Node", name)


@pytest.fixture
def namespace(with_nodes, monkeypatch):
    return Namespace(with_nodes, monkeypatch)


class TestDryRun:
    def test_a_plan_that_fits_has_no_problems_and_creates_nothing(self, namespace):
        namespace.quota({"cpu": "8", "pods": "3"})

        assert namespace.check(spec({"cpu": "2"}), job(spec({"cpu": "3"}), 2)) == []
        assert namespace.api.list("Pod", namespace.name) == []
        assert namespace.api.list("Job", namespace.name) == []
        assert namespace.api.get("ResourceQuota", "team", namespace.name)["status"]["used"] == {
            "cpu": "0",
            "pods": "0",
        }

    def test_the_servers_refusal_is_passed_on(self, namespace):
        assert namespace.check(spec(priorityClassName="urgent")) == [
            "error [train] the cluster refuses it: no PriorityClass with name urgent was found"
        ]

    def test_a_missing_service_account_is_named_once_and_hides_nothing(self, namespace):
        broken = spec(serviceAccountName="robot", nodeselector={})
        pods = [Pod(step, spec(serviceAccountName="robot", priorityClassName="x")) for step in "ab"]

        missing, *refusals = namespace.check(*pods, broken)

        assert missing == (
            f"error [] service account 'robot' does not exist in namespace '{namespace.name}'"
        )
        assert ["PriorityClass" in line for line in refusals] == [True, True, False]
        assert 'unknown field "spec.nodeselector"' in refusals[2]

    def test_kfps_own_service_account_is_only_a_warning(self, namespace):
        (line,) = namespace.check(spec(serviceAccountName="pipeline-runner"))

        assert line.startswith("warning [] service account 'pipeline-runner' does not exist")

    def test_a_missing_namespace_is_named(self, namespace):
        namespace.name = "absent"

        assert namespace.check(spec()) == ["error [] namespace 'absent' does not exist"]

    def test_so_is_the_missing_namespace_of_an_object(self, namespace):
        assert namespace.check(job(spec(), 1, namespace="absent")) == [
            "error [] namespace 'absent' does not exist"
        ]

    def test_malformed_labels_are_the_servers_to_refuse(self, namespace):
        (line,) = namespace.check(job(spec(), 1, labels=["a"]))

        assert line.startswith("error [train] the cluster refuses it")

    def test_a_missing_kind_is_named(self, namespace):
        (line,) = namespace.check(Object("make", manifest("example.invalid/v1", "Widget", "w")))

        assert line.startswith("error [make]")
        assert "no kind Widget in example.invalid/v1" in line

    @pytest.mark.parametrize(("action", "problems"), [("create", 1), ("apply", 0), ("delete", 0)])
    def test_only_create_minds_that_the_object_exists(self, namespace, action, problems):
        settings = manifest("v1", "ConfigMap", "settings")
        namespace.api.create(settings, namespace.name)

        assert len(namespace.check(Object("make", settings, action=action))) == problems

    def test_a_webhook_that_is_down_is_not_the_pods_fault(self, namespace):
        with socket.socket() as closed:
            closed.bind(("127.0.0.1", 0))
            hook = {
                "name": "down.example.invalid",
                "admissionReviewVersions": ["v1"],
                "sideEffects": "None",
                "clientConfig": {"url": f"https://127.0.0.1:{closed.getsockname()[1]}"},
                "namespaceSelector": {
                    "matchLabels": {"kubernetes.io/metadata.name": namespace.name}
                },
                "rules": [
                    {
                        "apiGroups": [""],
                        "apiVersions": ["v1"],
                        "resources": ["pods"],
                        "operations": ["CREATE"],
                    }
                ],
            }
            kind = ("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration")
            namespace.api.create(manifest(*kind, namespace.name, webhooks=[hook]))

            (line,) = wait_until(lambda: namespace.check(spec()), "the webhook to be called")

        assert line.startswith("warning [] the dry run of each Pod was not made: Internal error")


class TestWhichPods:
    def test_a_loop_is_checked_once_for_each_size(self, namespace, tmp_path):
        namespace.limit_range({"type": "Container", "max": {"cpu": "2"}})

        def pipeline():
            with dsl.ParallelFor([{"n": n, "cpu": n % 4 + 1} for n in range(40)]) as item:
                set_resources(train(item.n), cpu=item.cpu)

        assert namespace.plan(pipeline, tmp_path) == [
            f"error [train] item { {'n': n - 1, 'cpu': n} }: the cpu limit is {n}, "
            "above the maximum of 2 in LimitRange 'bounds'"
            for n in (3, 4)
        ]

    def test_of_several_attempts_the_largest_is_checked(self, namespace, tmp_path):
        namespace.limit_range({"type": "Container", "max": {"memory": "1Gi"}})

        def pipeline():
            set_resources(train(), memory="1Gi", on_oom=Grow(factor=2, up_to="4Gi", retries=3))

        assert namespace.plan(pipeline, tmp_path) == [
            "error [train] retry 2: the memory limit is 4Gi, above the maximum of 1Gi "
            "in LimitRange 'bounds'"
        ]


class TestLimitRange:
    @pytest.mark.parametrize(
        ("bounds", "pod_spec", "fault"),
        [
            (
                {"min": {"cpu": "500m"}},
                spec({"cpu": "100m"}),
                "the cpu request is 100m, below the minimum of 500m",
            ),
            (
                {"maxLimitRequestRatio": {"cpu": "2"}},
                spec({"cpu": "1"}, {"cpu": "3"}),
                "the cpu limit is 3 times its request, above the maximum ratio of 2",
            ),
            (
                {"default": {"memory": "1Gi"}},
                spec({"memory": "2Gi"}),
                "the memory request is 2Gi with no limit, above the default limit of 1Gi",
            ),
            (
                {"type": "Pod", "max": {"cpu": "1"}},
                spec(limits={"cpu": "2"}),
                "the pod's total cpu limit is 2, above the maximum of 1",
            ),
        ],
    )
    def test_the_bound_is_named(self, namespace, bounds, pod_spec, fault):
        namespace.limit_range({"type": "Container", **bounds})

        assert namespace.check(pod_spec) == [f"error [train] {fault} in LimitRange 'bounds'"]

    def test_our_defaults_and_verdicts_are_the_servers(self, namespace):
        namespace.limit_range(
            {
                "type": "Container",
                "min": {"cpu": "200m"},
                "max": {"cpu": "4"},
                "default": {"cpu": "1"},
                "defaultRequest": {"cpu": "500m"},
                "maxLimitRequestRatio": {"cpu": "4"},
            },
            {"type": "Pod", "max": {"cpu": "4500m"}},
        )
        ranges = namespace.api.list("LimitRange", namespace.name)
        amounts = [{}, *({"cpu": cpu} for cpu in ("100m", "200m", "1", "2", "4", "5"))]
        sidecars = [[], [{"name": "side", "image": "busybox:1.36"}]]
        for (low, request), (high, limit) in itertools.product(enumerate(amounts), repeat=2):
            for sidecar in sidecars if low <= high or not limit else []:
                pod_spec = spec(request, limit)
                pod_spec["containers"] += sidecar

                verdict = namespace.dry_run(pod_spec)

                faults = list(quotas.check_limits(pod_spec, ranges, unknown=()))
                assert verdict.accepted == (not faults), (pod_spec, verdict.message)
                if verdict.accepted:
                    ours = quotas.with_defaults(pod_spec, ranges)
                    assert quotas.sizes(ours) == quotas.sizes(verdict.object["spec"])


class TestQuota:
    NEVER = "error [train] it needs cpu of 5, but ResourceQuota 'team' allows 4 in all"
    NOT_NOW = (
        "warning [train] it needs cpu of 2, but ResourceQuota 'team' has 3 of its 4 "
        "in use right now"
    )

    @pytest.mark.parametrize(("cpu", "expected"), [("1", []), ("2", [NOT_NOW]), ("5", [NEVER])])
    def test_never_is_an_error_and_not_now_a_warning(self, namespace, cpu, expected):
        namespace.quota({"cpu": "4"})
        namespace.occupy(spec({"cpu": "3"}))

        assert namespace.check(spec({"cpu": cpu})) == expected

        namespace.become(rule("", "pods", "create"))  # Then only the refusal tells.
        assert [
            line for line in namespace.check(spec({"cpu": cpu})) if "[train]" in line
        ] == expected

    def test_a_default_counts(self, namespace):
        namespace.limit_range({"type": "Container", "default": {"cpu": "5"}})
        namespace.quota({"cpu": "4"})

        assert namespace.check(spec()) == [self.NEVER]

    def test_a_size_that_the_quota_requires_is_named(self, namespace):
        namespace.quota({"limits.memory": "4Gi"})

        assert namespace.check(spec({"memory": "1Gi"})) == [
            "error [train] ResourceQuota 'team' requires a memory limit, "
            "and there is none on container main"
        ]

    def test_a_job_counts_all_its_workers_and_its_step(self, namespace):
        namespace.quota({f"requests.{GPU}": "4", "pods": "3"})
        worker = spec(limits={GPU: "2"}, tolerations=[{"operator": "Exists"}])

        assert namespace.check(spec(), job(worker, 3)) == [
            "error [train] it needs 4 pods, but ResourceQuota 'team' allows 3 in all",
            f"error [train] its 4 pods need requests.{GPU} of 6, "
            "but ResourceQuota 'team' allows 4 in all",
        ]

    @pytest.mark.parametrize("name", PODS)
    def test_a_pod_counts_for_what_the_server_says(self, namespace, name):
        fields, request, _ = PODS[name]
        pod_spec = copy.deepcopy({"containers": [cpu(1, 2)], **fields})
        for number, container in enumerate(containers(pod_spec)):
            container.update(name=f"c{number}", image="busybox:1.36")
        if overhead := pod_spec.pop("overhead", None):
            pod_spec["runtimeClassName"] = "heavy"
            runtime = {"handler": "heavy", "overhead": {"podFixed": overhead}}
            namespace.api.ensure(manifest("node.k8s.io/v1", "RuntimeClass", "heavy", **runtime))
        if "resources" not in pod_spec:  # The quota requires a request of each container.
            namespace.limit_range({"type": "Container", "defaultRequest": {"cpu": "0"}})
        namespace.quota({"cpu": "500m"})

        assert f"requested: cpu={request}," in namespace.dry_run(pod_spec).message
        assert namespace.check(pod_spec) == [
            f"error [train] it needs cpu of {request}, but ResourceQuota 'team' allows 500m in all"
        ]

    def test_a_claim_meets_the_storage_quota(self, namespace):
        namespace.quota({"requests.storage": "1Gi"})
        wanted = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "2Gi"}}}

        assert namespace.check(
            Object("disk", manifest("v1", "PersistentVolumeClaim", "disk", spec=wanted))
        ) == [
            "error [disk] it needs requests.storage of 2Gi, "
            "but ResourceQuota 'team' allows 1Gi in all"
        ]

    @pytest.mark.parametrize(
        "scope",
        [
            *({"scopeName": name, "operator": "Exists"} for name in ("Terminating", "BestEffort")),
            {"scopeName": "NotTerminating", "operator": "Exists"},
            {"scopeName": "NotBestEffort", "operator": "Exists"},
            {"scopeName": "PriorityClass", "operator": "In", "values": ["high"]},
            {"scopeName": "PriorityClass", "operator": "NotIn", "values": ["high"]},
        ],
        ids=lambda scope: scope["scopeName"] + scope["operator"],
    )
    def test_scopes_cover_the_pods_that_the_server_says(self, namespace, scope):
        namespace.api.ensure(manifest("scheduling.k8s.io/v1", "PriorityClass", "high", value=9))
        namespace.quota({"pods": "0"}, scopeSelector={"matchExpressions": [scope]})
        wait_until(
            lambda: (
                "no PriorityClass" not in namespace.dry_run(spec(priorityClassName="high")).message
            ),
            "the priority class",
        )
        pods = [spec(), spec({"cpu": "1"}, activeDeadlineSeconds=9, priorityClassName="high")]
        namespace.become(rule("", "resourcequotas", "list"))  # So that no dry run helps us.

        ours = [not any(line.startswith("error") for line in namespace.check(pod)) for pod in pods]

        assert ours == [namespace.dry_run(pod).accepted for pod in pods]
        assert set(ours) == {True, False}


def affinity(*terms):
    required = {"nodeSelectorTerms": [{"matchExpressions": term} for term in terms]}
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}


class TestNodes:
    @pytest.mark.parametrize(
        ("pod_spec", "reason"),
        [
            (spec({"cpu": "65"}), "it requests cpu of 65, and the most on a node it may use is 64"),
            (
                spec({"cpu": "9"}, nodeSelector={"pool": "gpu"}),
                "it requests cpu of 9, and the most on a node it may use is 8",
            ),
            (
                spec({"cpu": "32", "memory": "128Gi"}),
                "none it may use has cpu of 32 and memory of 128Gi together",
            ),
            (spec(nodeSelector={"pool": "tpu"}), "none has the labels pool=tpu"),
            (
                spec(affinity=affinity([{"key": "generation", "operator": "Gt", "values": ["5"]}])),
                "none meets its required node affinity",
            ),
            (
                spec(limits={GPU: "1"}, tolerations=[{"key": "gpu", "value": "no"}]),
                "those that fit have taints that it does not tolerate (gpu=yes:NoSchedule)",
            ),
        ],
    )
    def test_the_rule_that_leaves_no_node_is_named(self, namespace, pod_spec, reason):
        assert namespace.check(pod_spec) == [f"warning [train] no node could run it: {reason}"]

    @pytest.mark.parametrize(
        "pod_spec",
        [
            spec({"cpu": "8", "memory": "512Gi"}, {"cpu": "100"}),
            spec(limits={GPU: "4"}, tolerations=[{"key": "gpu", "value": "yes"}]),
            spec(
                affinity=affinity(
                    [{"key": "pool", "operator": "In", "values": ["tpu"]}],
                    [{"key": "generation", "operator": "Lt", "values": ["6"]}],
                )
            ),
        ],
    )
    def test_one_node_on_any_page_is_enough(self, namespace, pod_spec, monkeypatch):
        monkeypatch.setattr(kube_api, "_PAGE", 1)

        assert namespace.check(pod_spec) == []


class TestNotYetKnown:
    def test_the_rest_is_still_checked(self, namespace, tmp_path):
        namespace.limit_range({"type": "Container", "max": {"cpu": "2", "memory": "8Gi"}})
        namespace.quota({"memory": "1Gi"})  # Less than the default that fills the gap.

        def pipeline():
            size = producer({"size": "1Gi"})().set_memory_limit("1Gi").output
            train().set_cpu_limit("3").set_memory_limit(size)

        of_argo, *lines = namespace.plan(pipeline, tmp_path)

        assert of_argo.startswith("warning [measure] it needs memory of 9Gi")  # With Argo's wait.
        assert lines == [
            "error [train] the cpu limit is 3, above the maximum of 2 in LimitRange 'bounds'",
            "warning [train] not yet known, and so not checked: memory limit",
            "warning [] only the known part of the peak was held against ResourceQuota 'team'",
        ]

    def test_a_gap_is_never_the_pods_fault(self, namespace):
        namespace.quota({"limits.memory": "1Gi"})
        later = unknown("later")
        pod_spec = spec(
            {GPU: "1"},
            {"memory": later, GPU: later},
            nodeSelector={"pool": later},
            tolerations=[{"key": later, "operator": "Exists"}],
            activeDeadlineSeconds=later,
            volumes=[
                {"name": "data", "persistentVolumeClaim": {"claimName": later}},
                {"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": later}},
            ],
        )
        pod_spec["containers"][0].update(image=later, args=[join(["--size=", later])])

        lines = namespace.check(pod_spec)

        assert all(line.startswith("warning") for line in lines), lines
        assert lines[-1] == (
            f"warning [train] not yet known, and so not checked: memory limit, {GPU} limit, "
            "nodeSelector pool, tolerations, activeDeadlineSeconds, sizeLimit"
        )

    @pytest.mark.parametrize("kind", [unknown("kind"), "List"])
    def test_an_object_that_cannot_be_tried_is_no_pass(self, namespace, kind):
        (line,) = namespace.check(Object("make", manifest("v1", kind, "thing")))

        assert line.startswith("warning")

    def test_a_job_of_unknown_size_counts_as_one_worker(self, namespace):
        namespace.quota({"cpu": "4"})

        lines = namespace.check(
            job(spec({"cpu": "5"}), unknown("n"), name=join(["j-", unknown("run")]))
        )

        assert [line for line in lines if line.startswith("error")] == [TestQuota.NEVER]
        assert lines[-1].endswith("parallelism, completions, number of pods in role worker")


class TestRights:
    def test_a_forbidden_check_is_reported_as_not_made(self, namespace):
        namespace.become()
        here = f"in namespace '{namespace.name}'"

        assert namespace.check(spec(), job(spec(), 2)) == [
            f"warning [] the dry run of each Pod was not made: you may not create pods {here}",
            f"warning [] the LimitRange check was not made: you may not list limitranges {here}",
            "warning [] the node check was not made: you may not list nodes",
            "warning [] the ResourceQuota check was not made: "
            f"you may not list resourcequotas {here}",
            f"warning [] the dry run of each Job was not made: you may not create jobs {here}",
        ]

    @pytest.mark.parametrize("right", [("limitranges", "list"), ("pods", "create")])
    def test_either_right_finds_a_broken_bound(self, namespace, right):
        namespace.limit_range({"type": "Container", "max": {"cpu": "2"}})
        namespace.become(rule("", *right))

        (error,) = [line for line in namespace.check(spec(limits={"cpu": "3"})) if "error" in line]

        assert "maximum" in error

    def test_an_unseen_default_is_not_held_against_the_pod(self, namespace):
        namespace.limit_range({"type": "Container", "default": {"cpu": "1"}})
        namespace.quota({"cpu": "4"})
        namespace.become(rule("", "resourcequotas", "list"))

        assert [line for line in namespace.check(spec()) if "[train]" in line] == []
