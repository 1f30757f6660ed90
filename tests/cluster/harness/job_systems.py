"""JobSet, Kueue, Volcano, Trainer and the training operator, with their admission webhooks.

All of them listen in the node's network, each on a port of its own.
"""

from __future__ import annotations

import secrets
from collections.abc import Mapping

from tests.cluster.harness import images, webhooks
from tests.cluster.harness.cluster import has_condition, manifest
from tests.cluster.harness.crds import schemaless
from tests.cluster.harness.node import Node
from tests.cluster.harness.programs import controller
from tests.cluster.harness.rest import Manifest
from tests.cluster.harness.sandbox import flags

JOBSET = "jobset.x-k8s.io/v1alpha2"
KUEUE = "kueue.x-k8s.io/v1beta2"
PYTORCH_JOB = "kubeflow.org/v1"
TRAINER = "trainer.kubeflow.org/v1alpha1"
VOLCANO_JOB = "batch.volcano.sh/v1alpha1"
VOLCANO_QUEUE = "scheduling.volcano.sh/v1beta1"

_TEMPLATE = {"spec": {"restartPolicy": "Never", "containers": [{"name": "main", "image": "none"}]}}

# The operator's own init container, but with ping: our busybox's nslookup fails on a short name.
_WAIT_FOR_MASTER = f"""
- name: init-pytorch
  image: {images.BUSYBOX}
  command: [sh, -c, "until ping -c 1 {{{{.MasterAddr}}}}; do sleep 1; done"]
  resources: {{requests: {{cpu: 50m, memory: 10Mi}}, limits: {{cpu: 100m, memory: 20Mi}}}}
"""


def _manager_config(node: Node, api_version: str, port: int) -> dict[str, object]:
    """Returns the settings that JobSet and Kueue have in common."""
    return {
        "apiVersion": f"config.{api_version}",
        "kind": "Configuration",
        "leaderElection": {"leaderElect": False},
        "health": {"healthProbeBindAddress": "0"},
        "metrics": {"bindAddress": "0"},
        "internalCertManagement": {"enable": False},
        "webhook": {"port": port, "certDir": node.certificate.parent},
    }


def start_jobset(node: Node) -> None:
    """Starts the JobSet controller."""
    port = 9441
    node.load_crds("jobset")
    webhooks.register_kind(node, "jobset", port, JOBSET, "JobSet")
    config = _manager_config(node, "jobset.x-k8s.io/v1alpha1", port)
    node.sandbox.start(
        controller("jobset"),
        *flags(config=node.sandbox.write("jobset.json", config), kubeconfig=node.inner_kubeconfig),
    )
    jobs = [{"name": "x" * 60, "template": {"spec": {"template": _TEMPLATE}}}]
    too_long = manifest(JOBSET, "JobSet", "probe", spec={"replicatedJobs": jobs})
    webhooks.wait_for_refusal(node, "jobset", too_long)


def start_training_operator(node: Node) -> None:
    """Starts the training operator, for PyTorchJob only."""
    port = 9442
    node.load_crds("kubeflow-pytorchjob")
    webhooks.register_kind(node, "training", port, PYTORCH_JOB, "PyTorchJob", mutating=False)
    # It will not start before it has written a certificate here. It then serves ours.
    node.create(manifest("v1", "Secret", "training-operator-webhook-cert"))
    node.sandbox.start(
        controller("training-operator"),
        *flags(
            kubeconfig=node.inner_kubeconfig,
            enable_scheme="pytorchjob",
            webhook_server_port=port,
            metrics_bind_address=0,
            health_probe_bind_address=0,
            pytorch_init_container_template_file=node.sandbox.write("init.yaml", _WAIT_FOR_MASTER),
        ),
        prefix=webhooks.with_certificate_in("/tmp/k8s-webhook-server/serving-certs"),
        MY_POD_NAMESPACE="default",
    )
    replicas = {"pytorchReplicaSpecs": {"Worker": {"template": _TEMPLATE}}}
    misnamed_container = manifest(PYTORCH_JOB, "PyTorchJob", "probe", spec=replicas)
    webhooks.wait_for_refusal(node, "training", misnamed_container)


def start_trainer(node: Node) -> None:
    """Starts Kubeflow Trainer, which needs JobSet, with the runtime ``torch-distributed``."""
    port = 9445
    node.load_crds("trainer")
    webhooks.register_kind(node, "trainer", port, TRAINER, "TrainJob")
    config = {
        "apiVersion": f"config.{TRAINER}",
        "kind": "Configuration",
        "leaderElection": {"leaderElect": False},
        "health": {"healthProbeBindAddress": "0"},
        "metrics": {"bindAddress": "0"},
        "certManagement": {"enable": False},
        "webhook": {"host": "127.0.0.1", "port": port},
    }
    node.sandbox.start(
        controller("trainer"),
        *flags(config=node.sandbox.write("trainer.json", config), kubeconfig=node.inner_kubeconfig),
        prefix=webhooks.with_certificate_in("/tmp/k8s-webhook-server/serving-certs"),
    )
    node.create(torch_runtime("ClusterTrainingRuntime", "torch-distributed"))
    no_runtime = manifest(TRAINER, "TrainJob", "probe", spec={"runtimeRef": {"name": "none"}})
    webhooks.wait_for_refusal(node, "trainer", no_runtime)


def torch_runtime(kind: str, name: str, **job_spec: object) -> Manifest:
    """Returns a runtime like the one that Trainer ships. `job_spec` goes into its Job."""
    pod = {"spec": {"containers": [{"name": "node", "image": images.TORCH}]}}
    labels = {"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"}
    job = {"metadata": {"labels": labels}, "spec": {"template": pod, **job_spec}}
    template = {"spec": {"replicatedJobs": [{"name": "node", "template": job}]}}
    spec = {"mlPolicy": {"numNodes": 1, "torch": {}}, "template": template}
    return manifest(TRAINER, kind, name, spec=spec)


def mpi_runtime(kind: str, name: str, resources: Manifest) -> Manifest:
    """Returns a runtime with the shape of Trainer's for DeepSpeed, whose nodes only wait."""

    def job(name: str, labels: dict[str, str], **container: object) -> Manifest:
        container |= {"name": "node", "image": images.BUSYBOX, "resources": resources}
        pod = {"spec": {"containers": [container], "terminationGracePeriodSeconds": 1}}
        template = {"metadata": {"labels": labels}, "spec": {"template": pod}}
        return {"name": name, "template": template}

    nodes = job("node", {}, command=["sleep", "600"])
    launcher = job("launcher", {"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"})
    launcher["dependsOn"] = [{"name": "node", "status": "Ready"}]
    success = {"operator": "All", "targetReplicatedJobs": ["launcher"]}
    template = {"spec": {"replicatedJobs": [nodes, launcher], "successPolicy": success}}
    mpi = {"numProcPerNode": 1, "sshAuthMountPath": "/ssh", "runLauncherAsNode": True}
    return manifest(TRAINER, kind, name, spec={"mlPolicy": {"mpi": mpi}, "template": template})


class Kueue:
    """Kueue, for Jobs (elastic ones too), JobSets, PyTorchJobs and TrainJobs that name a queue."""

    def __init__(self, node: Node) -> None:
        self.node = node

    def start(self) -> None:
        """Starts the controller, and adds the flavor that all queues use."""
        node, port = self.node, 9443
        node.load_crds("kueue", "jobset", "kubeflow-pytorchjob", "trainer")
        unused = "AdmissionCheck Cohort MultiKueueCluster MultiKueueConfig Topology"
        node.define(*(schemaless(KUEUE, kind, scope="Cluster") for kind in unused.split()))
        for api_version, kind in (
            *[("batch/v1", "Job"), (JOBSET, "JobSet"), (PYTORCH_JOB, "PyTorchJob")],
            (TRAINER, "TrainJob"),
            *[(KUEUE, "ClusterQueue"), (KUEUE, "ResourceFlavor"), (KUEUE, "Workload")],
        ):
            webhooks.register_kind(node, "kueue", port, api_version, kind)
        config = {
            **_manager_config(node, KUEUE, port),
            "integrations": {
                "frameworks": [
                    "batch/job",
                    "jobset.x-k8s.io/jobset",
                    "kubeflow.org/pytorchjob",
                    "trainer.kubeflow.org/trainjob",
                ]
            },
            # The visibility server would write its certificate to the host's root folder.
            "featureGates": {"ElasticJobsViaWorkloadSlices": True, "VisibilityOnDemand": False},
        }
        node.sandbox.start(
            controller("kueue"),
            f"--config={node.sandbox.write('kueue.json', config)}",
            f"--kubeconfig={node.inner_kubeconfig}",
            prefix=webhooks.with_certificate_in("/etc/kueue/metrics/certs"),
        )
        misnamed_queue = manifest("batch/v1", "Job", "probe", spec={"template": _TEMPLATE})
        misnamed_queue["metadata"]["labels"] = {"kueue.x-k8s.io/queue-name": "Not_Valid"}
        webhooks.wait_for_refusal(node, "kueue", misnamed_queue)
        node.create(manifest(KUEUE, "ResourceFlavor", "default"))

    def queue(self, namespace: str, quota: Mapping[str, str], **cluster_queue: object) -> str:
        """Creates a LocalQueue and a ClusterQueue of one name, and returns the name.

        A job is admitted only if `quota` covers every resource that it requests. Further
        arguments, such as `preemption`, go into the ClusterQueue's spec.
        """
        name = f"queue-{secrets.token_hex(4)}"
        spec = {"namespaceSelector": {}, **_resource_groups(quota), **cluster_queue}
        self.node.create(manifest(KUEUE, "ClusterQueue", name, spec=spec))
        self.node.create(
            manifest(KUEUE, "LocalQueue", name, spec={"clusterQueue": name}), namespace
        )
        self.node.sandbox.wait_until(
            lambda: has_condition(self.node.get("LocalQueue", name, namespace), "Active"), name
        )
        return name

    def set_quota(self, queue: str, quota: Mapping[str, str]) -> None:
        """Replaces a queue's quota."""
        self.node.patch("ClusterQueue", queue, {"spec": _resource_groups(quota)})


def _resource_groups(quota: Mapping[str, str]) -> dict[str, object]:
    resources = [{"name": name, "nominalQuota": amount} for name, amount in quota.items()]
    flavor = {"name": "default", "resources": resources}
    return {"resourceGroups": [{"coveredResources": list(quota), "flavors": [flavor]}]}


class Volcano:
    """Volcano's controllers, scheduler and webhooks. The queue `default` has no bounds."""

    PROGRAMS = ("vc-controller-manager", "vc-scheduler", "vc-webhook-manager")

    def __init__(self, node: Node) -> None:
        self.node = node

    def start(self) -> None:
        """Starts the three programs, and returns when the default queue is open."""
        node = self.node
        node.load_crds("volcano")
        node.define(
            schemaless("bus.volcano.sh/v1alpha1", "Command"),
            schemaless("nodeinfo.volcano.sh/v1alpha1", "Numatopology", scope="Cluster"),
            schemaless("shard.volcano.sh/v1alpha1", "NodeShard", scope="Cluster"),
            schemaless("topology.volcano.sh/v1alpha1", "HyperNode", scope="Cluster"),
        )
        self._start_webhooks()
        common = flags(kubeconfig=node.inner_kubeconfig, leader_elect="false")
        node.sandbox.start(
            controller("vc-controller-manager"),
            *common,
            "--controllers=gc-controller,job-controller,pg-controller,queue-controller",
        )
        config = node.sandbox.write("volcano/scheduler.conf", _SCHEDULER_CONFIG)
        node.sandbox.start(
            controller("vc-scheduler"),
            *common,
            *flags(scheduler_conf=config, cache_dumper="false"),
            DEBUG_SOCKET_DIR=config.parent.with_name("volcano-sockets"),
        )
        self._wait_until_open("default")

    def queue(self, quota: Mapping[str, str]) -> str:
        """Creates a queue whose jobs may together request `quota`, and returns its name."""
        name = f"queue-{secrets.token_hex(4)}"
        self.node.create(manifest(VOLCANO_QUEUE, "Queue", name, spec={"capability": quota}))
        self._wait_until_open(name)
        return name

    def set_quota(self, queue: str, quota: Mapping[str, str]) -> None:
        """Changes a queue's quota."""
        self.node.patch("Queue", queue, {"spec": {"capability": quota}})

    def _start_webhooks(self) -> None:
        node, name, port = self.node, "volcano-admission-service", 9444
        paths = []
        for api_version, plural in ((VOLCANO_JOB, "jobs"), (VOLCANO_QUEUE, "queues")):
            for path in (f"/{plural}/mutate", f"/{plural}/validate"):
                webhooks.register(node, name, port, path, api_version, plural)
                paths.append(path)
        node.sandbox.start(
            controller("vc-webhook-manager"),
            *flags(
                kubeconfig=node.inner_kubeconfig,
                enabled_admission=",".join(paths),
                listen_address="127.0.0.1",
                port=port,
                webhook_url=f"https://127.0.0.1:{port}",
                ca_cert_file=node.certificate,
                tls_cert_file=node.certificate,
                tls_private_key_file=node.certificate.with_suffix(".key"),
            ),
        )
        webhooks.wait_for_refusal(node, name, manifest(VOLCANO_JOB, "Job", "no-tasks", spec={}))

    def _wait_until_open(self, queue: str) -> None:
        def is_open() -> bool:
            return (self.node.find("Queue", queue) or {}).get("status", {}).get("state") == "Open"

        self.node.sandbox.wait_until(is_open, f"the queue {queue} to open")


_SCHEDULER_CONFIG = {
    "actions": "enqueue, allocate, backfill",
    "tiers": [
        {"plugins": [{"name": name} for name in tier.split()]}
        for tier in ("priority gang conformance", "overcommit drf predicates proportion nodeorder")
    ],
}
