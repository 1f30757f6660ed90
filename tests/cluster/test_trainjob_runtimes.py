"""What a TrainJob makes of the runtime that the API server holds."""

from __future__ import annotations

import pytest

from kfp_resources.errors import ResourceError
from kfp_resources.files.policy import read_policy
from kfp_resources.jobs import Job
from kfp_resources.kube.api import Api
from kfp_resources.kube.transports import Kubeconfig
from tests.cluster.harness.job_systems import mpi_runtime
from tests.cluster.job_support import Proxy, shell
from tests.jobs import support

POLICY = read_policy({"ceiling": {"memory": "4Gi", "rdma/hca": 1}})


@pytest.fixture
def submit(api):
    api.load_crds("trainer")

    def submit(limits, is_a_worker=True, **role):
        namespace = api.namespace()
        runtime = mpi_runtime("TrainingRuntime", "ours", {"limits": limits})
        runtime["spec"]["mlPolicy"]["mpi"]["runLauncherAsNode"] = is_a_worker
        api.create(runtime, namespace)
        job = Job("j", [shell("true", **{"replicas": 2} | role)], runtime="TrainingRuntime/ours")
        cluster = Api(Kubeconfig(str(api.kubeconfig)), namespace)
        return support.submit(cluster, job, "trainjob", policy=POLICY).manifest()["spec"]["trainer"]

    return submit


def test_the_runtimes_gpus_are_dropped_and_its_other_sizes_are_under_the_ceiling(submit):
    trainer = submit({"amd.com/gpu": "8", "memory": "1Ti", "cpu": "64"}, gpu=2)

    limits = {"nvidia.com/gpu": "2", "amd.com/gpu": "0", "memory": "4Gi"}
    assert (trainer["resourcesPerNode"]["limits"], trainer["numProcPerNode"]) == (limits, 2)


def test_a_role_on_amd_gets_no_nvidia_gpus_from_a_runtime_that_may_not_be_read(api):
    api.load_crds("trainer")
    cluster = Api(Proxy(api), api.namespace())
    cluster.transport.fault = lambda method, path: "trainingruntimes" in path and 403
    job = Job("j", [shell("true", gpu=2, gpu_vendor="amd")])

    trainer = support.submit(cluster, job, "trainjob").manifest()["spec"]["trainer"]

    limits = {"amd.com/gpu": "2", "nvidia.com/gpu": "0"}
    assert (trainer["resourcesPerNode"]["limits"], trainer["numProcPerNode"]) == (limits, 2)


@pytest.mark.parametrize(
    ("limits", "settings", "words"),
    [
        ({"rdma/hca": "2"}, {}, "runtime 'ours', rdma/hca limit: '2' is above the policy's"),
        ({}, {"replicas": 1}, "replicas: .* would start a second worker"),
        ({}, {"is_a_worker": False}, "runtime: .* Set runLauncherAsNode"),
    ],
)
def test_a_runtime_that_would_give_other_pods_than_the_plans(submit, limits, settings, words):
    with pytest.raises(ResourceError, match=words):
        submit(limits, **settings)
