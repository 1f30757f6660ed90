"""Pods on the test node behave as on a real one."""

from __future__ import annotations

import pytest

from tests.cluster.harness import images
from tests.cluster.harness.cluster import manifest, rule
from tests.cluster.harness.node import Node

pytestmark = pytest.mark.node


def spec(image, *command, limits=None, **fields):
    main = {"name": "main", "image": image, "command": command, "resources": {"limits": limits}}
    return {"containers": [main], **fields}


def output(node: Node, pod_spec, namespace=None):
    namespace = namespace or node.namespace()
    pod = node.run_pod(pod_spec, namespace)
    printed = node.logs(pod["metadata"]["name"], namespace)
    assert pod["status"]["phase"] == "Succeeded", printed
    return printed


def test_a_pod_larger_than_the_machine_runs_within_its_limits(node: Node):
    limits = {"cpu": "24", "memory": "200Gi", "nvidia.com/gpu": "8", "amd.com/gpu": "1"}
    files = ["/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "/sys/fs/cgroup/memory/memory.limit_in_bytes"]

    printed = output(node, spec(images.BUSYBOX, "cat", *files, limits=limits))

    assert printed.split() == ["2400000", str(200 * 2**30)]


def test_a_pod_over_its_memory_limit_is_killed(node: Node):
    greedy = spec(images.PYTHON, "python3", "-c", "b'x' * 2**28", limits={"memory": "64Mi"})

    pod = node.run_pod(greedy, node.namespace())

    ended = pod["status"]["containerStatuses"][0]["state"]["terminated"]
    assert (ended["reason"], ended["exitCode"]) == ("OOMKilled", 137)


def test_a_pod_calls_the_api_server_as_its_service_account(node: Node):
    namespace = node.namespace()
    node.service_account("reader", namespace, [rule("", "pods", "list")])
    script = """if True:
        import json, os, ssl, urllib.request
        account = "/var/run/secrets/kubernetes.io/serviceaccount/"
        url = "https://{KUBERNETES_SERVICE_HOST}:{KUBERNETES_SERVICE_PORT}".format(**os.environ)
        url += f"/api/v1/namespaces/{open(account + 'namespace').read()}/pods"
        headers = {"Authorization": "Bearer " + open(account + "token").read()}
        trust = ssl.create_default_context(cafile=account + "ca.crt")
        reply = urllib.request.urlopen(urllib.request.Request(url, headers=headers), context=trust)
        print(len(json.load(reply)["items"]))
    """
    caller = spec("python:3.7", "python", "-c", script, serviceAccountName="reader")

    assert output(node, caller, namespace) == "1\n"


def test_pods_reach_each_other_by_name(node: Node):
    namespace = node.namespace()
    service = {"clusterIP": "None", "selector": {"app": "web"}, "publishNotReadyAddresses": True}
    node.create(manifest("v1", "Service", "ring", spec=service), namespace)
    serving = spec(images.BUSYBOX, "httpd", "-f", "-h", "/etc", hostname="web", subdomain="ring")
    server = manifest("v1", "Pod", "web", spec=serving)
    server["metadata"]["labels"] = {"app": "web"}
    node.create(server, namespace)
    fetch = "until wget -qO- http://web.ring/hostname 2>/dev/null; do sleep 0.2; done"

    assert output(node, spec(images.BUSYBOX, "sh", "-c", fetch), namespace) == "web\n"


def test_torchrun_runs(node: Node):
    worker = "python -c 'import torch; print(torch.ones(3).sum().item())'"

    printed = output(node, spec(images.TORCH, "bash", "-c", f"torchrun --no-python {worker}"))

    assert "3.0" in printed.splitlines()


def test_a_test_adds_an_image_and_a_volume(node: Node):
    namespace = node.namespace()
    image = images.python_image().with_files({"/save.py": "open('/data/kept', 'w').write('yes')"})
    node.add_image(image, "added.invalid/saver:1")
    folder = node.add_volume()
    claim = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}
    node.create(manifest("v1", "PersistentVolumeClaim", "data", spec=claim), namespace)
    saver = spec("added.invalid/saver:1", "python", "/save.py")
    saver["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    saver["containers"][0]["volumeMounts"] = [{"name": "data", "mountPath": "/data"}]

    output(node, saver, namespace)

    assert (folder / "kept").read_text() == "yes"
