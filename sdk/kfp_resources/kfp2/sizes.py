"""Checks a task's sizes, and decides how each run-time one gets into the IR."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from typing import Any

from kfp_resources.documents import is_misread_by_go
from kfp_resources.kfp2 import private
from kfp_resources.kfp2.channels import Channels, as_operand, give, groups_around
from kfp_resources.kfp2.programs import parameter
from kfp_resources.kfp2.sizer import (
    ARGUMENT,
    COUNT,
    NAMES,
    ORDER,
    TOLD,
    TYPE,
    VENDOR,
    Order,
    device_name,
)
from kfp_resources.sizing.errors import ResourceError, blame
from kfp_resources.sizing.formula import VALUE, Formula, quantity
from kfp_resources.sizing.names import GPU_VENDORS
from kfp_resources.sizing.size import Size
from kfp_resources.sizing.text import Ref, Text
from kfp_resources.sizing.threads import THREAD_VARIABLES

FIELDS = ("cpu_request", "cpu_limit", "memory_request", "memory_limit", COUNT, TYPE)
INPUT_PREFIX = "resources--"  # No argument of a component can have such a name.

_VARIABLES = {
    "KFP_RESOURCES_CPU": "cores",
    "KFP_RESOURCES_MILLICPU": "millicores",
    "KFP_RESOURCES_MEMORY": "bytes",
    **dict.fromkeys(THREAD_VARIABLES, "cores"),
}


@dataclass(frozen=True)
class Vendor:
    """Stands for the accelerator type where that is a run-time ``gpu_vendor``."""

    text: Text


class TaskSizes:
    """One task's sizes.

    Attributes:
        direct: The fields that the driver reads straight from a run-time value.
        computed: The outputs that a sizing step has to make; none if there is no such step.
        operands: The channel for each input of that step.
        at_root: Whether that step goes outside the groups that the task is in.
    """

    def __init__(
        self, task: Any, formulas: dict[str, Formula], channels: Channels, guard: bool
    ) -> None:
        self.task = task
        self._channels = channels
        self._found: dict[Ref, Any] = {}
        self._order = Order(task.name, formulas)
        self._literal: dict[str, str] = {}
        for key in self._order.formulas:
            self._check(key)
        for error in self._order.errors(self._literal):
            raise error

        run_time = [key for key in self._order.formulas if key not in self._literal]
        self._told = self._variables()
        told = [each for each in TOLD if each in self._told.values() and not self._is_fixed(each)]
        self.direct = [key for key in run_time if self._is_carried(key, guard)]
        if guard and (told or self.direct != run_time):
            self.direct = []  # A step that is needed anyway may as well check them all.
        self.computed = [key for key in run_time if key not in self.direct] + told

        self._names = _input_names(list(self._found)) if self.computed else {}
        self.operands = {name: self._found[ref] for ref, name in self._names.items()}
        # The driver cannot pass an unset parameter into a group.
        self.at_root = (
            any(groups_around(task))
            and any(map(channels.may_be_unset, self.operands.values()))
            and all(map(channels.is_parameter, self.operands.values()))
        )

    @property
    def order(self) -> str:
        """What the sizing step is to do, for `Order.parse`."""
        sizes = {k: v.to_data(self._names.__getitem__) for k, v in self._order.formulas.items()}
        return json.dumps({"step": self.task.name, "sizes": sizes})

    def prepare(self) -> None:
        """Leaves KFP the literals to write, and the run-time values to bring to the task."""
        container = self.task.container_spec
        if container is None:  # An inner pipeline. `ir` puts these arguments back.
            for key in self.computed:
                del self.task.inputs[key.removeprefix(ARGUMENT)]
        elif self._order.formulas:
            # A run-time value would make KFP overwrite any argument named after its field.
            fields = {_kfp_name(key): self._literal.get(key, "1") for key in self._order.formulas}
            container.resources = private.ResourceSpec(**fields)
        for key in self.direct:
            [ref] = self._order.formulas[key].refs()
            give(self.task, INPUT_PREFIX + key, self._found[ref])
        for name, channel in () if self.at_root else self.operands.items():
            give(self.task, operand_input(name), channel)
        self._expose(container)

    def _check(self, key: str) -> None:
        formula = self._order.formulas[key]
        is_name = key in NAMES
        is_size = not is_name and not key.startswith(ARGUMENT)
        with blame(field=self._order.field(key).label if is_size else key.replace("_", " ", 1)):
            if is_name and formula.operator != VALUE:
                raise ResourceError(
                    f"the formula {formula!s} is not a name", "Write nvidia.com/gpu"
                )
            for ref in formula.refs():
                self._found[ref] = self._channels.find_size(ref, self.task)
            if is_name:
                for row in zip(*map(self._known, formula.refs()), strict=False):
                    names = (ref.name for ref in formula.refs())
                    device_name(key, formula, dict(zip(names, row, strict=True)))
            elif is_size:
                Size(formula, self._order.field(key)).check_known(self._known)
            if not any(formula.refs()):
                self._literal[key] = self._spelling(key)

    def _known(self, ref: Ref) -> list[str]:
        return self._channels.known_values(self._found[ref], self.task)

    def _spelling(self, key: str) -> str:
        """A literal as it was typed, unless KFP or its YAML would stumble over that."""
        text = self._order.resolve(key, {})
        if key in NAMES:
            return text
        size = Size(text, self._order.field(key))
        text = size.field.format(size.amount()) if is_misread_by_go(text) else text
        return str(size.amount()) if key == COUNT or text.endswith("k") else text

    def _is_carried(self, key: str, guard: bool) -> bool:
        """Whether the value is a whole string that needs no rewriting, as far as is known."""
        formula = self._order.formulas[key]
        if key not in FIELDS or formula.unit or len(formula.text.parts) != 1:
            return False
        [ref] = formula.refs()
        if not self._channels.is_text(self._found[ref]):
            return False
        known = self._known(ref) or self._channels.literal_items(self._found[ref])
        try:
            return not guard or all(self._order.resolve(key, {ref.name: v}) == v for v in known)
        except ResourceError:  # An item that a condition may pass over.
            return False

    def _is_fixed(self, output: str) -> bool:
        return all(key in self._literal for key in self._order.parts(output))

    def _variables(self) -> dict[str, str]:
        """What each of `expose`'s variables holds, less those that the step sets itself."""
        if not self.task.expose:
            return {}
        if not any(map(self._order.parts, TOLD)):
            raise ResourceError(
                "the step has no CPU or memory size to be told", "Set one", field="expose"
            )
        own = self.task.container_spec.env or {}
        return {k: v for k, v in _VARIABLES.items() if self._order.parts(v) and k not in own}

    def _expose(self, container: Any) -> None:
        late = []
        for name, output in self._told.items():
            if output in self.computed:
                late.append(f"{name}={parameter(INPUT_PREFIX + output)}")
            else:
                self.task.set_env_variable(name, self._order.resolve(output, {}))
        if late and not container.command:
            raise ResourceError(
                "KFP 2 can pass a run-time size on only through a command, and the step has none",
                "Give the component a command",
                field="expose",
            )
        if late:  # KFP 2's variables are literals, and it has no downward API for sizes.
            container.command = ["env", *late, *container.command]


def operand_input(name: str) -> str:
    """The task's input that holds an operand, until `ir` moves it to the sizing step."""
    return f"{INPUT_PREFIX}operand-{name}"


def formulas_in(resources: Any) -> dict[str, Formula]:
    """What the setters have left in a task's resources."""
    given: dict[str, Any] = {key: getattr(resources, key, None) for key in FIELDS}
    if given[COUNT] is not None and given[TYPE] is None:
        given[TYPE] = GPU_VENDORS[0]  # The driver would drop a count that has no type.
    if isinstance(given[TYPE], Vendor):
        given[VENDOR] = given.pop(TYPE).text
    for key, value in given.items():
        if isinstance(value, private.PipelineTask):
            raise ResourceError(
                f"the step {value.name} is not a size",
                "Pass one of its outputs",
                field=key.replace("_", " "),
            )
    return {key: quantity(as_operand(v)) for key, v in given.items() if v is not None}


def _kfp_name(key: str) -> str:
    return TYPE if key == VENDOR else key


def _input_names(refs: list[Ref]) -> dict[Ref, str]:
    """A name for each value that reads well in an error, and that any placeholder can hold."""
    names: dict[Ref, str] = {}
    for ref in refs:
        name = re.sub(r"\W+", "_", str(ref).rpartition("-subvar-")[2])
        while name == ORDER or name in names.values():
            name += "_"
        names[ref] = name
    return names
