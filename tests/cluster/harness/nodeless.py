"""Argo's controller with no node. A test writes each pod's status itself."""

from tests.cluster.harness.argo import define_workflows
from tests.cluster.harness.cluster import manifest
from tests.cluster.harness.programs import controller
from tests.cluster.harness.sandbox import flags

KFP_DEFAULTS = {"retryStrategy": {"limit": "2", "retryPolicy": "OnError"}}


def status(phase, state, **others):
    containers = [{"name": name, "state": state, "image": "x"} for name in ("wait", "main")]
    return {"status": {"phase": phase, "containerStatuses": containers, **others}}


SUCCEEDED = status("Succeeded", {"terminated": {"exitCode": 0}})
INIT_FAILED = status(
    "Failed",
    {"waiting": {"reason": "PodInitializing"}},
    initContainerStatuses=[{"name": "init", "state": {"terminated": {"exitCode": 1}}}],
)


def start_controller(api):
    """Returns the only namespace that it serves."""
    program, space = controller("workflow-controller"), api.namespace()
    define_workflows(api)
    api.ensure(manifest("v1", "ServiceAccount", "pipeline-runner"), space)
    settings = {"config": "{metricsConfig: {enabled: false}}"}
    api.create(manifest("v1", "ConfigMap", "workflow-controller-configmap", data=settings), space)
    config = api.write_kubeconfig(server=api.server, token=api.token, namespace=space)
    options = [*flags(kubeconfig=config, executor_image="x.invalid/x"), "--namespaced"]
    api.sandbox.start(program, *options, LEADER_ELECTION_DISABLE="true", DEFAULT_REQUEUE_TIME="1s")
    return space
