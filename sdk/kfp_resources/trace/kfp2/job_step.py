"""The pipeline step that runs a job."""

from __future__ import annotations

import json
from typing import Any

from kfp import dsl

from kfp_resources.jobs.step import LauncherStep
from kfp_resources.sizes.text import Ref
from kfp_resources.trace.kfp2 import programs
from kfp_resources.trace.kfp2.channels import Channels, give, item_of
from kfp_resources.trace.kfp2.programs import parameter
from kfp_resources.trace.kfp2.task import Task

_UI_METADATA = "mlpipeline_ui_metadata"  # KFP's UI draws the artifact of this name.


def add_job_step(step: LauncherStep) -> Any:
    """Adds the task. `wire_job` gives it its run-time values, once the whole pipeline is known."""
    outputs = {"name": "String", "state": "String"}
    paths = {name: programs.output_file(name) for name in outputs}
    if "ui-metadata" in step.outputs:
        outputs[_UI_METADATA] = "Artifact"
        paths["ui-metadata"] = programs.artifact_path("outputs", _UI_METADATA)
    names = _input_names(step)
    values = {ref: parameter(name) for ref, name in names.items()}
    args = step.args(values, paths, parameter("run"))

    # The driver fills in the run's ID only where it is an argument. `wire_job` sets the others.
    arguments = {"run": dsl.PIPELINE_JOB_ID_PLACEHOLDER, **dict.fromkeys(names.values(), "")}
    inputs = dict.fromkeys(arguments, "String")
    component = programs.component(
        step.name, step.image, step.command, args, inputs=inputs, outputs=outputs
    )
    task = component(**arguments).set_caching_options(False)
    task.launcher_step = step
    return task


def wire_job(task: Task, step: LauncherStep, channels: Channels) -> None:
    found = {ref: channels.find(ref, task) for ref in step.inputs}
    step.check_known(lambda ref: channels.known_values(found[ref], task) if ref in found else [])
    arguments = task.container_spec.args
    for ref, name in _input_names(step).items():
        channel, declared = found[ref], task.component_spec.inputs[name]
        give(task, name, channel)
        if item_of(channel) is None:
            declared.type = channel.channel_type
        if channels.may_be_unset(channel):  # The launcher reads an empty value as none.
            declared.optional = True
            choice = {"InputName": name, "Then": [parameter(name)], "Else": [""]}
            arguments[arguments.index(parameter(name))] = json.dumps({"IfPresent": choice})


def _input_names(step: LauncherStep) -> dict[Ref, str]:
    return {ref: f"value_{number}" for number, ref in enumerate(step.inputs)}
