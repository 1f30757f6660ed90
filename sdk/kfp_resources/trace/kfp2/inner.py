"""The arguments of an inner pipeline, where they end up as sizes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from kfp_resources.errors import blame
from kfp_resources.pod.sizing_step import CLAIM, FORMULAS_INPUT, TaskFormulas, as_text
from kfp_resources.sizes.formula import Formula, quantity
from kfp_resources.sizes.text import Ref, Text
from kfp_resources.trace.kfp2 import claims, private
from kfp_resources.trace.kfp2.channels import Channels
from kfp_resources.trace.kfp2.programs import FIELDS, INPUT_PREFIX, is_sizing_step
from kfp_resources.trace.kfp2.task import Task

_KEY_OF_INPUT = {INPUT_PREFIX + key: key for key in FIELDS}


def sized_f_strings(task: Task, channels: Channels) -> dict[str, Formula]:
    """Checks what is known of such arguments, and returns those that need a sizing step.

    These are the f-strings, which the driver would hand to the inner pipeline unfilled.
    """
    f_strings = {}
    given = {port: x for port, x in task.inputs.items() if not isinstance(x, Formula)}
    for port, value in given.items():
        for sized, operand in _uses(task.pipeline_spec, task.pipeline_spec.root, port):
            if isinstance(value, private.Channel):
                _check(sized, operand, channels.known_values(value, task))
            elif Text.of(value).refs:
                f_strings[port] = quantity(value)
            elif value != "":
                _check(sized, operand, [as_text(value)])
    return f_strings


def _uses(spec: Any, dag: Any, port: str) -> Iterator[tuple[TaskFormulas, str]]:
    """The sizes that an input of a DAG goes into, each with the name that it has there."""
    for step, task in sorted(dag.dag.tasks.items()):
        component = spec.components[task.component_ref.name]
        keys = {claims.SIZE_INPUT: CLAIM} if claims.is_claim(spec, component) else _KEY_OF_INPUT
        for name, source in task.inputs.parameters.items():
            if source.component_input_parameter != port:
                continue
            if selector := source.parameter_expression_selector:
                if ours := TaskFormulas.of_selector(selector):  # In a loaded package.
                    refs = (ref for each in ours[0].formulas.values() for ref in each.refs())
                    yield ours[0], next(refs).name
            elif is_sizing_step(step, component):
                formulas = task.inputs.parameters[FORMULAS_INPUT].runtime_value.constant
                yield TaskFormulas.parse(formulas.string_value), name
            elif name in keys:
                ref = Ref(port.removeprefix(private.CHANNEL_PREFIX))
                yield TaskFormulas(step, {keys[name]: quantity(Text((ref,)))}), ref.name
            else:
                yield from _uses(spec, component, name)


def _check(sized: TaskFormulas, operand: str, known: list[str]) -> None:
    with blame(step=sized.step):
        for size in filter(None, map(sized.size, sized.formulas)):
            size.check_known(lambda ref: known if ref.name == operand else [])
