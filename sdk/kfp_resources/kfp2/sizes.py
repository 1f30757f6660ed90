"""Checks a task's sizes, and decides how each run-time one gets into the IR."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from typing import Any

from kfp_resources.kfp2 import claims, private, refusals, volumes
from kfp_resources.kfp2.channels import Channels, as_operand, give, groups_around
from kfp_resources.kfp2.inner import sized_arguments
from kfp_resources.kfp2.job_inputs import wire_job
from kfp_resources.kfp2.programs import INPUT_PREFIX, parameter
from kfp_resources.kfp2.sizer import (
    ARGUMENT,
    CLAIM,
    COUNT,
    FIELDS,
    NAMES,
    ORDER,
    TYPE,
    VARIABLE,
    VARIABLES,
    VENDOR,
    Order,
    device_name,
    with_unit,
)
from kfp_resources.sizing.errors import ResourceError, blame
from kfp_resources.sizing.formula import VALUE, Formula, quantity
from kfp_resources.sizing.names import GPU_VENDORS
from kfp_resources.sizing.size import Size
from kfp_resources.sizing.text import Ref, Text

__all__ = ["FIELDS", "INPUT_PREFIX", "TaskSizes", "input_name", "operand_input", "prepare_task"]

IMAGE_INPUT = INPUT_PREFIX + "image"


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
        in_kilos: The literals that end in ``k``, which KFP's builder cannot read.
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
        told = [VARIABLE + name for name in self._told if not self._is_fixed(VARIABLE + name)]
        self.direct = [key for key in run_time if self._is_carried(key, guard)]
        if guard and (told or self.direct != run_time):
            self.direct = []  # A step that is needed anyway may as well check them all.
        self.computed = [key for key in run_time if key not in self.direct] + told
        self.in_kilos = {
            key: text
            for key, text in self._literal.items()
            if key in FIELDS and key != TYPE and text.endswith("k")
        }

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
        for key in self.computed:  # `ir` puts these inputs back.
            self.task.inputs.pop(input_name(key), None)
        if ARGUMENT + IMAGE_INPUT in self.computed:
            container.image = parameter(IMAGE_INPUT)
        if CLAIM in self._literal:
            self.task.inputs[claims.SIZE_INPUT] = self._literal[CLAIM]
        # A run-time value would make KFP overwrite any argument named after its field.
        if keys := [key for key in self._order.formulas if _kfp_name(key) in FIELDS]:
            container.resources = private.ResourceSpec(
                **{_kfp_name(key): self._for_builder(key) for key in keys}
            )
        for key in self.direct:
            [ref] = self._order.formulas[key].refs()
            give(self.task, input_name(key), self._found[ref])
        for name, channel in () if self.at_root else self.operands.items():
            give(self.task, operand_input(name), channel)
        self._expose(container)

    def _for_builder(self, key: str) -> str:
        """What KFP's builder is given for a field. `ir` replaces all but plain literals."""
        if key in self.in_kilos:
            return str(self._order.field(key).read(self._literal[key]))
        return self._literal.get(key, "1")

    def _check(self, key: str) -> None:
        formula = self._order.formulas[key]
        is_name = key in NAMES
        is_size = not is_name and not key.startswith(ARGUMENT)
        label = self._order.field(key).label if is_size else key.replace("_", " ", 1)
        with blame(field="image" if key == ARGUMENT + IMAGE_INPUT else label):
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
        if key in NAMES:
            return self._order.resolve(key, {})
        size = Size(self._order.formulas[key], self._order.field(key))
        return with_unit(str(size.amount()), size.field) if key == COUNT else volumes.spelling(size)

    def _is_carried(self, key: str, guard: bool) -> bool:
        """Whether the value is a whole string that needs no rewriting, as far as is known."""
        formula = self._order.formulas[key]
        if key not in (*FIELDS, CLAIM) or formula.unit or len(formula.text.parts) != 1:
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

    def _variables(self) -> list[str]:
        """The variables that `expose` sets, less those that the step sets itself."""
        if not self.task.expose:
            return []
        names = [name for name in VARIABLES if self._order.parts(VARIABLE + name)]
        if not names:
            raise ResourceError(
                "the step has no CPU or memory size to be told", "Set one", field="expose"
            )
        return [name for name in names if name not in (self.task.container_spec.env or {})]

    def _expose(self, container: Any) -> None:
        late = []
        for name in self._told:
            if VARIABLE + name in self.computed:
                late.append(parameter(input_name(VARIABLE + name)))
            elif value := self._order.resolve(VARIABLES[name], {}):
                self.task.set_env_variable(name, value)
        if late and not container.command:
            raise ResourceError(
                "KFP 2 can pass a run-time size on only through a command, and the step has none",
                "Give the component a command",
                field="expose",
            )
        if late:  # KFP 2's variables are literals, and it has no downward API for sizes.
            container.command = ["env", *late, *container.command]


def prepare_task(task: Any, channels: Channels, guard: bool) -> TaskSizes | None:
    """Checks a task and wires its values. Returns its sizes if some are left to be written."""
    with blame(step=task.name):
        refusals.check_task(task)
        volumes.respell(task.platform_config.get("kubernetes", {}))
        if task.launcher_step:
            wire_job(task, task.launcher_step, channels)
        if task.pipeline_spec:
            formulas = sized_arguments(task, channels)
        elif task.container_spec:
            container = task.container_spec
            formulas = formulas_in(container.resources) | claims.formulas_in(task)
            if len((image := Text.of(container.image)).parts) > 1:
                formulas[ARGUMENT + IMAGE_INPUT] = quantity(image)  # The driver drops its text.
        else:
            formulas = {}
        sizes = TaskSizes(task, formulas, channels, guard)
        sizes.prepare()
    return sizes if sizes.direct or sizes.computed or sizes.in_kilos else None


def input_name(key: str) -> str:
    """The task's input that takes a size, or another output of the sizing step."""
    if key.startswith(ARGUMENT):
        return key.removeprefix(ARGUMENT)
    return claims.SIZE_INPUT if key == CLAIM else INPUT_PREFIX + key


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
