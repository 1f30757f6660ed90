"""Gives a job step its run-time values, once the whole pipeline is known."""

from __future__ import annotations

import json
from typing import Any

from kfp_resources.jobs.step import LauncherStep
from kfp_resources.kfp2.channels import Channels, give, item_of
from kfp_resources.kfp2.programs import parameter


def input_names(step: LauncherStep) -> dict[Any, str]:
    return {ref: f"value_{number}" for number, ref in enumerate(step.inputs)}


def wire_job(task: Any, step: LauncherStep, channels: Channels) -> None:
    found = {ref: channels.find(ref, task) for ref in step.inputs}
    step.check_known(lambda ref: channels.known_values(found[ref], task) if ref in found else [])
    arguments = task.container_spec.args
    for ref, name in input_names(step).items():
        channel, declared = found[ref], task.component_spec.inputs[name]
        give(task, name, channel)
        if item_of(channel) is None:
            declared.type = channel.channel_type
        if channels.may_be_unset(channel):  # The launcher reads an empty value as none.
            declared.optional = True
            choice = {"InputName": name, "Then": [parameter(name)], "Else": [""]}
            arguments[arguments.index(parameter(name))] = json.dumps({"IfPresent": choice})
