"""The pipeline step that runs a job."""

from __future__ import annotations

from typing import Any

import kfp
from kfp import dsl
from kubernetes import client as k8s

from kfp_resources.errors import ResourceError
from kfp_resources.jobs.step import LauncherStep
from kfp_resources.sizes.options import Options
from kfp_resources.sizes.text import Ref
from kfp_resources.trace.kfp1 import private
from kfp_resources.trace.kfp1.scope import LOCK, require_our_compiler
from kfp_resources.trace.kfp1.tree import Tree
from kfp_resources.trace.kfp1.values import PLACEHOLDER, ValueSource
from kfp_resources.trace.patches import swapped

_UI_METADATA = "mlpipeline-ui-metadata"


def job_op(step: LauncherStep) -> Any:
    """The op for a job's launcher."""
    if kfp.COMPILING_FOR_V2:
        require_our_compiler("job_op in v2-compatible mode", step.name)
    paths = {name: f"/tmp/outputs/{name}/data" for name in step.outputs}
    inputs = {ref: ref.name if ref.origin is None else ref.origin for ref in step.inputs}
    # A component would have its long command repeated in an annotation. In v2-compatible mode it
    # would also run under KFP's launcher, which does not pass on the signal to stop.
    with LOCK, swapped([(*private.BARE_OP_WARNING, True)]):
        op = dsl.ContainerOp(
            name=step.name,
            image=step.image,
            command=step.command,
            arguments=step.args(inputs, paths, dsl.RUN_ID_PLACEHOLDER, "{{pod.name}}"),
            file_outputs={name: paths[name] for name in ("name", "state")},
        )
    for output in op.outputs.values():
        output.param_type = "String"
    if "ui-metadata" in paths:
        op.output_artifact_paths[_UI_METADATA] = paths["ui-metadata"]
    # Argo 3.4.17 to 3.6.7 give a wrong {{pod.name}} under default retries.
    own_name = k8s.V1EnvVarSource(field_ref=k8s.V1ObjectFieldSelector(field_path="metadata.name"))
    op.container.add_env_variable(k8s.V1EnvVar("KFP_POD_NAME", value_from=own_name))
    op.set_caching_options(False)
    op.execution_options.caching_strategy.max_cache_staleness = "P0D"
    op.launcher_step = step
    return op


def prepare_job(op: Any, tree: Tree, options: Options, key: str) -> None:
    """Gives a job step the options, and checks it against defaults, loops' items and scopes."""
    step: LauncherStep | None = vars(op).get("launcher_step")

    def known(ref: Ref) -> list[str]:
        if not PLACEHOLDER.fullmatch(ref.name):
            return []
        tree.check_size(op, ValueSource.of(ref.name))
        return tree.known_values(op, ValueSource.of(ref.name))

    try:
        if step:
            step.prepare(op.container, options, key).check_known(known)
    except ResourceError as error:
        error.step = op.name  # KFP numbers the steps of jobs that share a name.
        raise
