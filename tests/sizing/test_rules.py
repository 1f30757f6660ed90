"""What a pod counts for. tests/cluster/test_plan_cluster.py asks the API server the same."""

from __future__ import annotations

import pytest

from kfp_resources.sizes.kubernetes import pod_totals


def cpu(request=None, limit=None, **fields):
    sizes = {"requests": request, "limits": limit}
    return {"resources": {key: {"cpu": n} for key, n in sizes.items() if n}, **fields}


def sidecar(*sizes):
    return cpu(*sizes, restartPolicy="Always")


PODS = {
    "containers add up": ({"containers": [cpu(1, 2), cpu(None, 3)]}, 4, 5),
    "a larger init container": ({"initContainers": [cpu(5, 6), cpu(2, 2)]}, 5, 6),
    "a sidecar adds": ({"initContainers": [sidecar(3, 4)]}, 4, 6),
    "an init container after a sidecar": ({"initContainers": [sidecar(3, 3), cpu(5, 5)]}, 8, 8),
    "an init container before one": ({"initContainers": [cpu(5, 5), sidecar(3, 3)]}, 5, 5),
    "overhead": ({"overhead": {"cpu": 3}}, 4, 5),
    "overhead with no limit": ({"containers": [cpu(1)], "overhead": {"cpu": 3}}, 4, None),
    "overhead alone": ({"containers": [{}], "overhead": {"cpu": 3}}, 3, None),
    "the pod's own sizes": (cpu(6, 7), 6, 7),
    "the pod's own limit": (cpu(None, 7), 1, 7),
    "the pod's own limit alone": (cpu(None, 7, containers=[{}]), 7, 7),
    "the pod's own sizes and overhead": (cpu(6, 7, overhead={"cpu": 3}), 9, 10),
}


@pytest.mark.parametrize("name", PODS)
def test_pod_totals(name):
    fields, request, limit = PODS[name]
    spec = {"containers": [cpu(1, 2)], **fields}

    assert (pod_totals(spec)["cpu"], pod_totals(spec, "limits").get("cpu")) == (request, limit)
