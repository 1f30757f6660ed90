"""The clusters that tests share. Each test works in a namespace of its own."""

from __future__ import annotations

from collections.abc import Iterator

import pytest

from tests.cluster.harness import argo as argo_harness
from tests.cluster.harness import job_systems, kfp_servers
from tests.cluster.harness.cluster import Cluster
from tests.cluster.harness.control_plane import running_api
from tests.cluster.harness.kfp_runs import Kfp
from tests.cluster.harness.node import Node, running_node
from tests.cluster.harness.programs import controller


@pytest.fixture(scope="session")
def api() -> Iterator[Cluster]:
    """A control plane on loopback, with no node. It needs no root."""
    with running_api() as cluster:
        yield cluster


@pytest.fixture(scope="session")
def node() -> Iterator[Node]:
    """A cluster that runs pods. Mark tests that use it, or anything below, with `node`."""
    with running_node() as cluster:
        yield cluster


def node_for(request: pytest.FixtureRequest, *programs: str) -> Node:
    """Returns the node, without starting it for a test that a missing controller would skip."""
    for name in programs:
        controller(name)
    return request.getfixturevalue("node")


@pytest.fixture(scope="session")
def argo(request: pytest.FixtureRequest) -> argo_harness.Argo:
    """Argo Workflows on the node, with an artifact store."""
    argo = argo_harness.Argo(node_for(request, *argo_harness.PROGRAMS))
    argo.start()
    return argo


@pytest.fixture(scope="session")
def launcher_image(argo: argo_harness.Argo) -> str:
    """The image to give the compiler as `launcher_image` in v2-compatible mode."""
    return argo_harness.add_launcher_image(argo.node)


@pytest.fixture(scope="session")
def kfp() -> Iterator[Kfp]:
    """KFP's backend. It has a node of its own, because it needs Argo with other settings."""
    kfp_servers.require_programs()
    with running_node() as cluster:
        yield Kfp(kfp_servers.start_backend(cluster))


@pytest.fixture(scope="session")
def jobset(request: pytest.FixtureRequest) -> None:
    """The JobSet controller on the node."""
    job_systems.start_jobset(node_for(request, "jobset"))


@pytest.fixture(scope="session")
def trainer(request: pytest.FixtureRequest) -> None:
    """Kubeflow Trainer on the node, with JobSet."""
    node = node_for(request, "trainer", "jobset")
    request.getfixturevalue("jobset")
    job_systems.start_trainer(node)


@pytest.fixture(scope="session")
def training_operator(request: pytest.FixtureRequest) -> None:
    """The PyTorchJob controller on the node."""
    job_systems.start_training_operator(node_for(request, "training-operator"))


@pytest.fixture(scope="session")
def kueue(request: pytest.FixtureRequest) -> job_systems.Kueue:
    """Kueue on the node."""
    kueue = job_systems.Kueue(node_for(request, "kueue"))
    kueue.start()
    return kueue


@pytest.fixture(scope="session")
def volcano(request: pytest.FixtureRequest) -> job_systems.Volcano:
    """Volcano on the node."""
    volcano = job_systems.Volcano(node_for(request, *job_systems.Volcano.PROGRAMS))
    volcano.start()
    return volcano
