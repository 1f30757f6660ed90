"""`plan --cluster` reads Kueue's and Volcano's queues. The real Kueue judges the same cases."""

from __future__ import annotations

import re

import pytest
from kfp import dsl

from kfp_resources import Grow, Job, Role, job_op
from kfp_resources.plan.model import Object, Pod, Workers
from kfp_resources.plan.values import unknown
from tests.cluster.harness.cluster import has_condition, manifest, rule
from tests.cluster.harness.crds import schemaless
from tests.cluster.harness.job_systems import KUEUE, VOLCANO_JOB
from tests.cluster.harness.waiting import wait_until
from tests.cluster.test_plan_cluster import GPU, Namespace, affinity, job, spec

QUEUE = "kueue.x-k8s.io/queue-name"
VOLCANO_QUEUE = "scheduling.volcano.sh/v1beta1"
TAINT = {"key": "spot", "value": "yes", "effect": "NoSchedule"}
FLAVORS = {
    "small": {"nodeLabels": {"card": "l4"}},
    "large": {"nodeLabels": {"card": "h100"}},
    "spot": {"nodeLabels": {"card": "spot"}, "nodeTaints": [TAINT]},
}


def groups(resource="cpu", **flavors):
    """Each flavor's quota: a number, or its fields."""
    quotas = {k: v if isinstance(v, dict) else {"nominalQuota": v} for k, v in flavors.items()}
    listed = [{"name": k, "resources": [{"name": resource, **v}]} for k, v in quotas.items()]
    return {"resourceGroups": [{"coveredResources": [resource], "flavors": listed}]}


def workers(count, **fields):
    return job(spec({"cpu": "2"}, **fields), count)


def in_cohort(nominal, **limits):
    return {"cohortName": "-team", **groups(small={"nominalQuota": nominal, **limits})}


TWO = groups(small=4, large=8)
NOT_H100 = affinity([{"key": "card", "operator": "NotIn", "values": ["h100"]}])
PARTIAL = {"kueue.x-k8s.io/job-min-parallelism": "2"}
LENDER = ("ClusterQueue", "-other", in_cohort(6, lendingLimit=4))
TREE = [("Cohort", "-team", {"parentName": "-all"}), ("Cohort", "-all", groups(small=4))]
# A job, its ClusterQueue, other objects, and how the error ends if it is never admitted.
CASES = {
    "it just fits": (workers(2), groups(small=4), [], None),
    "too many": (workers(3), groups(small=4), [], "needs cpu of 6, and flavor 'small' has 4"),
    "the second flavor": (workers(4), TWO, [], None),
    "flavors do not add up": (workers(5), TWO, [], "cpu of 10, and flavor 'large' has 8"),
    "a selector": (workers(3, nodeSelector={"card": "l4", "a": "b"}), TWO, [], "'small' has 4"),
    "affinity": (workers(3, affinity=NOT_H100), TWO, [], "'small' has 4"),
    "a taint": (workers(1), groups(spot=4), [], "rule out every flavor (spot)"),
    "a toleration": (workers(1, tolerations=[TAINT]), groups(spot=4), [], None),
    "pods": (job(spec(), 3), groups("pods", small=2), [], "pods of 3, and flavor 'small' has 2"),
    "no quota for it": (job(spec(limits={GPU: "1"}), 1), TWO, [], "has no quota"),
    "fewer will do": (job(spec({"cpu": "2"}), 9, annotations=PARTIAL), groups(small=4), [], None),
    "borrowing": (workers(3), in_cohort(2), [LENDER], None),
    "more than is lent": (workers(4), in_cohort(2), [LENDER], "6 with all that it may borrow"),
    "a borrowing limit": (workers(3), in_cohort(2, borrowingLimit=2), [LENDER], "may borrow"),
    "a cohort's parent": (workers(3), in_cohort(2), TREE, None),
    "more than it has": (workers(4), in_cohort(2), TREE, "6 with all that it may borrow"),
    "other namespaces": (
        workers(1),
        TWO | {"namespaceSelector": {"matchLabels": {"a": "b"}}},
        [],
        "'",
    ),
}


def set_up(namespace, queue, others=()):
    """Makes the LocalQueue `team`. A name that starts with a hyphen follows the namespace's."""
    api, prefix = namespace.api, namespace.name
    for name, flavor in FLAVORS.items():
        api.ensure(manifest(KUEUE, "ResourceFlavor", name, spec=flavor))
    for kind, name, fields in [*others, ("ClusterQueue", "", {"namespaceSelector": {}, **queue})]:
        links = {key: prefix + fields[key] for key in fields.keys() & {"cohortName", "parentName"}}
        api.create(manifest(KUEUE, kind, prefix + name, spec=fields | links))
    api.create(manifest(KUEUE, "LocalQueue", "team", spec={"clusterQueue": prefix}), prefix)


def queued(made, queue="team"):
    made.manifest["metadata"]["labels"] = {QUEUE: queue}
    return made


def about_queues(lines):
    return [line for line in lines if "node could run" not in line and "no nodes" not in line]


@pytest.fixture(scope="module")
def with_queues(api):
    api.load_crds("kueue", "volcano", "jobset", "kubeflow-pytorchjob", "trainer-trainjob")
    api.define(schemaless(KUEUE, "Cohort", scope="Cluster"))
    return api


@pytest.fixture
def namespace(with_queues, monkeypatch):
    return Namespace(with_queues, monkeypatch)


class TestKueue:
    @pytest.mark.parametrize("case", CASES)
    def test_a_job_that_is_never_admitted_is_an_error(self, namespace, case):
        made, queue, others, ending = CASES[case]
        set_up(namespace, queue, others)

        lines = about_queues(namespace.check(queued(made)))

        assert len(lines) == bool(ending), lines
        assert all(line.startswith("error [train]") and line.endswith(ending) for line in lines)

    @pytest.mark.node
    def test_kueue_agrees(self, kueue, node, monkeypatch):
        namespaces, ours = {}, {}
        for case, (made, queue, others, _) in CASES.items():
            namespace = namespaces[case] = Namespace(node, monkeypatch)
            set_up(namespace, queue, others)
            ours[case] = not about_queues(namespace.check(queued(made)))
            template = made.manifest["spec"]["template"]["spec"] | {"schedulerName": "none"}
            fields = made.manifest["spec"] | {"template": {"spec": template}}
            if made.manifest["metadata"].get("annotations") == PARTIAL:
                del fields["completionMode"]
            node.create(made.manifest | {"spec": fields}, namespace.name)

        def verdicts():
            found = {case: node.list("Workload", each.name) for case, each in namespaces.items()}
            return {
                case: has_condition(each[0], "QuotaReserved")
                for case, each in found.items()
                if each and each[0].get("status", {}).get("conditions")
            }

        wait_until(lambda: verdicts() == ours, "Kueue", explain=lambda: f"{verdicts()}\n{ours}")
        assert ours == {case: not ending for case, (*_, ending) in CASES.items()}

    def test_each_role_may_take_another_flavor(self, namespace):
        set_up(namespace, TWO)
        fits, too_large = queued(workers(4)), queued(workers(3))
        fits.pods.append(Workers("other", 2, spec({"cpu": "2"})))
        too_large.pods.append(Workers("other", 3, spec({"cpu": "2"})))

        assert about_queues(namespace.check(fits)) == []
        assert "could never admit it" in namespace.check(too_large)[-1]

    def test_a_step_may_name_a_queue_too(self, namespace):
        set_up(namespace, groups(small=1))

        lines = namespace.check(Pod("train", spec({"cpu": "2"}), labels={QUEUE: "team"}))

        assert lines[-1].endswith("it needs cpu of 2, and flavor 'small' has 1")

    def test_a_flavors_tolerations_count_for_the_nodes(self, namespace):
        flavor = {"nodeLabels": {"card": "own"}, "tolerations": [TAINT]}
        namespace.api.create(manifest(KUEUE, "ResourceFlavor", "tolerant", spec=flavor))
        set_up(namespace, groups(tolerant=4))
        room = {"allocatable": {"cpu": "4"}}
        namespace.api.create(manifest("v1", "Node", "spot", spec={"taints": [TAINT]}, status=room))

        in_queue, outside = namespace.check(queued(workers(1))), namespace.check(workers(1))

        namespace.api.delete("Node", "spot")
        assert (in_queue, ["taints" in line for line in outside]) == ([], [True])

    def test_a_missing_queue(self, namespace):
        astray = manifest(KUEUE, "LocalQueue", "astray", spec={"clusterQueue": "gone"})
        namespace.api.create(astray, namespace.name)

        assert about_queues(namespace.check(queued(workers(1)), queued(workers(1), "astray"))) == [
            f"error [train] there is no LocalQueue 'team' in namespace '{namespace.name}'",
            "error [train] LocalQueue 'astray' leads to ClusterQueue 'gone', which is missing",
        ]

    def test_what_may_pass_is_a_warning(self, namespace):
        set_up(namespace, TWO | {"stopPolicy": "Hold"})
        made = job(spec({"cpu": "1", "ephemeral-storage": "1Gi"}), 1)

        held, uncovered = about_queues(namespace.check(queued(made)))

        assert held.startswith("warning") and held.endswith("its stopPolicy is Hold")
        assert uncovered.startswith("warning [train] it requests ephemeral-storage")

    def test_a_queue_that_is_not_yet_known(self, namespace):
        assert about_queues(namespace.check(queued(workers(1), unknown("queue")))) == [
            "warning [train] not yet known, and so not checked: queue"
        ]

    def test_a_queue_that_cannot_be_read_is_no_pass(self, namespace):
        set_up(namespace, groups(small=1))
        namespace.become(rule("kueue.x-k8s.io", "localqueues", "get"))

        assert namespace.check(queued(workers(1)))[-1] == (
            "warning [] the check of Kueue's queues was not made: you may not get clusterqueues"
        )


@pytest.mark.parametrize("backend", ["job", "jobset", "pytorchjob", "trainjob", "volcano"])
def test_a_loop_of_growing_jobs_is_reported_once(namespace, backend, tmp_path):
    set_up(namespace, groups("memory", small="3Gi"))
    capability = {"capability": {"memory": "3Gi"}}
    namespace.api.ensure(manifest(VOLCANO_QUEUE, "Queue", "team", spec=capability))

    @dsl.pipeline(name="sweep")
    def sweep():
        with dsl.ParallelFor([1, 2, 3]):
            role = Role("worker", image="app:1", command=["train"], replicas=2, memory="1Gi")
            grow = Grow(factor=2, up_to="2Gi")
            job_op(Job("train", [role], queue="team", on_oom=grow), backend=backend)

    (error,) = [line for line in namespace.plan(sweep, tmp_path) if line.startswith("error")]

    assert re.search(
        r"^error \[\S+\] item 1, retry 1: .* could never .* needs memory of 4Gi", error
    )


class TestVolcano:
    def check(self, namespace, queue, **fields):
        worker = spec({"cpu": "2"})
        tasks = [{"name": "worker", "replicas": 3, "template": {"spec": worker}}]
        made = manifest(VOLCANO_JOB, "Job", "job", spec={"queue": queue, "tasks": tasks, **fields})
        obj = Object("train", made, pods=[Workers("worker", 3, worker)])
        return about_queues(namespace.check(obj))

    @pytest.mark.parametrize(
        ("capability", "gang", "fits"),
        [
            ({"cpu": "6"}, 3, True),
            ({"cpu": "5"}, 3, False),
            ({"cpu": "4"}, 2, True),
            ({"cpu": "0", GPU: "0"}, 3, True),
        ],
    )
    def test_the_pods_that_start_together_must_fit(self, namespace, capability, gang, fits):
        name = namespace.name
        namespace.api.create(
            manifest(VOLCANO_QUEUE, "Queue", name, spec={"capability": capability})
        )
        never = "could never start it: it needs cpu of 6 at once, and the capability is 5"

        lines = self.check(namespace, name, minAvailable=gang)

        assert lines == ([] if fits else [f"error [train] Volcano queue '{name}' {never}"])

    def test_a_queue_that_is_missing_closed_or_unreadable(self, namespace):
        name = namespace.name
        assert self.check(namespace, name) == [f"error [train] there is no Volcano queue '{name}'"]

        namespace.api.create(manifest(VOLCANO_QUEUE, "Queue", name, spec={}))
        namespace.api.patch("Queue", f"{name}/status", {"status": {"state": "Closed"}})
        assert self.check(namespace, name)[0].endswith("is Closed, not Open")

        namespace.become()
        assert self.check(namespace, name)[-1].endswith("was not made: you may not get queues")
