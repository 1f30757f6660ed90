"""The arguments of an inner pipeline, where they end up as sizes."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

from kfp_resources.kfp2 import claims, private
from kfp_resources.kfp2.channels import Channels, as_operand
from kfp_resources.kfp2.programs import INPUT_PREFIX, is_sizing_step
from kfp_resources.kfp2.sizer import ARGUMENT, CLAIM, FIELDS, NAMES, ORDER, Order, as_text
from kfp_resources.sizing.errors import blame
from kfp_resources.sizing.formula import Formula, quantity
from kfp_resources.sizing.size import Size
from kfp_resources.sizing.text import Ref, Text


def sized_arguments(task: Any, channels: Channels) -> dict[str, Formula]:
    """Checks what is known of such arguments, and returns those that need a sizing step.

    These are the f-strings, which the driver would hand to the inner pipeline unfilled.
    """
    f_strings = {}
    for port, value in list(task.inputs.items()):
        uses = list(_uses(task.pipeline_spec, task.pipeline_spec.root, port))
        if not uses:
            continue
        text, known = Text.of(as_operand(value)), []
        if isinstance(value, private.Channel):
            known = channels.known_values(value, task)
        elif text.refs:
            f_strings[ARGUMENT + port] = quantity(text)
        elif value != "":
            known = [as_text(value)]
        for order, operand in uses:
            _check(order, partial(_known_if, operand, known))
    return f_strings


def _uses(spec: Any, dag: Any, port: str) -> Iterator[tuple[Order, str]]:
    """The sizes that an input of a DAG goes into, each with the name that it has there."""
    for step, task in sorted(dag.dag.tasks.items()):
        component = spec.components[task.component_ref.name]
        for name, source in task.inputs.parameters.items():
            if source.component_input_parameter != port or source.parameter_expression_selector:
                continue
            is_claim_size = name == claims.SIZE_INPUT and claims.is_claim(spec, component)
            field = CLAIM if is_claim_size else name.removeprefix(INPUT_PREFIX)
            if is_sizing_step(step, component):
                order = task.inputs.parameters[ORDER].runtime_value.constant.string_value
                yield Order.parse(order), name
            elif field != name and field in (*FIELDS, CLAIM):
                operand = port.removeprefix("pipelinechannel--")
                yield Order(step, {field: quantity(Text((Ref(operand),)))}), operand
            else:
                yield from _uses(spec, component, name)


def _known_if(operand: str, known: list[str], ref: Ref) -> list[str]:
    return known if ref.name == operand else []


def _check(order: Order, known: Any) -> None:
    with blame(step=order.step):
        for key, formula in order.formulas.items():
            if key not in NAMES and not key.startswith(ARGUMENT):
                Size(formula, order.field(key)).check_known(known)
