"""What KFP 2's driver is given besides a container's resources."""

from typing import Optional

import pytest
from kfp import dsl, kubernetes

from kfp_resources import quantity, set_resources
from tests.cluster.backend.steps import MI, step
from tests.cluster.harness import images

pytestmark = pytest.mark.node


def test_a_claim_an_image_and_exposed_variables(kfp):
    repository, _, tag = images.BUSYBOX.rpartition(":")

    @dsl.pipeline(name="settings")
    def pipeline(shards: int = 3, team: str = "vision", tag: str = tag, cpu: Optional[str] = None):  # noqa: UP045
        size = quantity(shards) * "2 GB"
        kubernetes.CreatePVC(pvc_name=f"{team}-data", size=size, access_modes=["ReadWriteOnce"])
        train = step("train", "env").set_container_image(f"{repository}:{tag}")
        set_resources(train, cpu=cpu, memory=quantity(shards) * "100Mi", expose=True)
        kubernetes.empty_dir_mount(train, "scratch", "/scratch", size_limit="5GB")

    run = kfp.submit(pipeline)

    assert run.wait().state == "SUCCEEDED", run.describe()
    [claim] = kfp.node.list("PersistentVolumeClaim", kfp.namespace)
    assert claim["metadata"]["name"] == "vision-data"
    assert claim["spec"]["resources"]["requests"] == {"storage": "6G"}
    [pod] = run.pods("train")
    assert {"name": "scratch", "emptyDir": {"sizeLimit": "5G"}} in pod["spec"]["volumes"]
    lines = run.logs("train").splitlines()
    ours = [line for line in lines if line.startswith(("KFP_RESOURCES_", "OMP_"))]
    exposed = [line for line in ours if not line.startswith("KFP_RESOURCES_MARK=")]
    assert exposed == [f"KFP_RESOURCES_MEMORY={300 * MI}"]
