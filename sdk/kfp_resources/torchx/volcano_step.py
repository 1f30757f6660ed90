"""A TorchX app as a resource step that creates a Volcano job."""

from __future__ import annotations

import warnings
from typing import Any

from torchx import specs

from kfp_resources.errors import ResourceError
from kfp_resources.jobs.backends import backend_named
from kfp_resources.jobs.backends.base import JOB_LABEL, RECORD_ANNOTATION
from kfp_resources.jobs.backends.workers import annotation
from kfp_resources.jobs.outline import role_name
from kfp_resources.kube.api import Data
from kfp_resources.sizes.formula import Formula, quantity
from kfp_resources.torchx import counts
from kfp_resources.torchx.apps import checking, job_from_app
from kfp_resources.torchx.deferred import Deferred
from kfp_resources.torchx.torchrun import nodes_of, uses_torchrun
from kfp_resources.trace.kfp1.manifests import CountAsText, DataResourceOp
from kfp_resources.trace.kfp1.scope import require_our_compiler
from kfp_resources.trace.kfp1.values import is_run_time, leaves

_NAME_VARIABLE = "VOLCANO_JOB_NAME"
_RESTARTS = {"APPLICATION": "RestartJob", "ROLE": "RestartTask", "REPLICA": "RestartPod"}


def volcano_step(app: specs.AppDef, **settings: Any) -> DataResourceOp:
    """See `kfp_resources.torchx.resource_from_app`. `settings` are `Job`'s."""
    with checking(app):
        deferred = Deferred(job_from_app(app, elastic=None, **settings))
        (rendered,) = backend_named("volcano").render(deferred.blueprint, f"$({_NAME_VARIABLE})")
        manifest = deferred.restore(rendered)
        _let_the_server_name(manifest, deferred.blueprint.unique_name("").rpartition("-")[0])
        roles = {role_name(role.name): role for role in app.roles}
        _set_minimums(manifest["spec"], roles)
        _set_policies(manifest["spec"], roles)
        _check_compiler(manifest)
    op = DataResourceOp(
        name=deferred.step,
        k8s_resource=manifest,
        action="create",
        success_condition="status.state.phase = Completed",
        failure_condition="status.state.phase in (Failed,Terminated,Aborted)",
        set_owner_reference=True,
    )
    # KFP's cache key leaves the manifest out, so one job would pass for any other.
    op.add_pod_annotation("pipelines.kubeflow.org/max_cache_staleness", "P0D")
    return op


def _let_the_server_name(manifest: Data, stem: str) -> None:
    """Each run, retry and loop item then gets a new name, which the pods learn from Volcano."""
    metadata = manifest["metadata"]
    del metadata["name"], metadata["labels"][JOB_LABEL], metadata["annotations"][RECORD_ANNOTATION]
    metadata["generateName"] = f"{stem}-"
    for task in manifest["spec"]["tasks"]:
        del task["template"]["metadata"]["labels"][JOB_LABEL]
        env = task["template"]["spec"]["containers"][0]["env"]
        env.insert(0, {"name": _NAME_VARIABLE, "valueFrom": annotation("volcano.sh/job-name")})


def _set_minimums(spec: Data, roles: dict[str, specs.Role]) -> None:
    """Lets the job start with each role's ``min_replicas``."""
    minimums = [(task, nodes_of(roles[task["name"]]).fewest) for task in spec["tasks"]]
    if all(fewest is None for _, fewest in minimums):
        return
    for task, fewest in minimums:
        if fewest is not None:
            task["minAvailable"] = fewest
    needed = [task["minAvailable"] for task in spec["tasks"]]
    if is_run_time(needed):
        first, *others = (quantity(count).round_up(1) for count in needed)
        spec["minAvailable"] = sum(others, first)
    else:
        spec["minAvailable"] = sum(needed)
    # A node that starts after the others have ended would wait for them in vain.
    if len(roles) == 1 and all(map(uses_torchrun, roles.values())):
        spec["minSuccess"] = spec["minAvailable"]


def _set_policies(spec: Data, roles: dict[str, specs.Role]) -> None:
    """Gives each role its own answer to a lost pod, unless the job's suits them all."""
    actions = [_action(roles[task["name"]]) for task in spec["tasks"]]
    if set(actions) == {spec["policies"][0]["action"]}:
        return
    policies = spec.pop("policies")
    for task, action in zip(spec["tasks"], actions, strict=True):
        if action:
            task["policies"] = [policy | {"action": action} for policy in policies]


def _action(role: specs.Role) -> str | None:
    if counts.literal(role.max_retries, "max_retries") != 0:
        return _RESTARTS[role.retry_policy]
    # A role with workers to spare goes on without the one that it lost.
    return "TerminateJob" if nodes_of(role).fewest is None else None


def _check_compiler(manifest: Data) -> None:
    if any(isinstance(leaf, Formula | CountAsText) for leaf in leaves(manifest)):
        require_our_compiler("a run-time size or count")
    elif is_run_time(manifest):
        try:  # The stock compiler does fill in text, as it did for TorchX's adapter.
            require_our_compiler("Escaping run-time text in a manifest")
        except ResourceError as error:
            warnings.warn(str(error), stacklevel=4)
