"""What a DAG or a loop hands on from the tasks inside it."""

from __future__ import annotations

import json
from typing import Any

from kfp_resources.kfp2.plan.values import TYPES, Inputs, Scope, Typed
from kfp_resources.plan.model import is_unknown


def unknown_outputs(step: str, component: Any) -> dict[str, Typed]:
    declared = component.output_definitions
    outputs = {port: Typed("artifact", f"{step}.{port}") for port in declared.artifacts}
    for port, each in declared.parameters.items():
        is_text = each.parameter_type == TYPES.STRING
        outputs[port] = Typed("output", f"{step}.{port}", is_text=is_text)
    return outputs


def dag_outputs(component: Any, scope: Scope, ran: set[str]) -> dict[str, Typed]:
    """The outputs that are sure to come from one task; `ran` has those that may have run."""
    selectors = {
        port: [(s.producer_subtask, s.output_artifact_key) for s in each.artifact_selectors]
        for port, each in component.dag.outputs.artifacts.items()
    }
    for port, each in component.dag.outputs.parameters.items():
        choices = each.value_from_oneof.parameter_selectors or [each.value_from_parameter]
        selectors[port] = [(s.producer_subtask, s.output_parameter_key) for s in choices]
    live = {port: [s for s in each if s[0] in ran] for port, each in selectors.items()}
    return {port: scope.output(*each[0]) for port, each in live.items() if len(each) == 1}


def collected(name: str, rounds: list[Inputs], port: str) -> Typed:
    """The list that ``dsl.Collected`` makes of one output of each round."""

    def gather(needed: bool) -> str | None:
        items = [each[port].data(needed) for each in rounds if port in each]
        return None if is_unknown(items) else json.dumps(items)

    return Typed("output", name, gather(False), produce=lambda: gather(True), is_text=False)
