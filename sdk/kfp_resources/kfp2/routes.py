"""Checks a task's formulas, and decides how each gets to the driver."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any

from kfp_resources.errors import ResourceError, blame
from kfp_resources.kfp2 import private, volumes
from kfp_resources.kfp2.channels import Channels, give, groups_around
from kfp_resources.kfp2.programs import FIELDS, INPUT_PREFIX, parameter
from kfp_resources.kfp2.task import Task
from kfp_resources.programs.sizing_step import (
    CLAIM,
    COUNT,
    FORMULAS_INPUT,
    TYPE,
    VENDOR,
    TaskFormulas,
    with_unit,
)
from kfp_resources.sizing.size import Size
from kfp_resources.sizing.text import Ref

_NAMES = {TYPE: "accelerator type", VENDOR: "gpu vendor"}


class SizeRoutes:
    """For each of a task's formulas, whether it is a literal, direct or computed.

    Args:
        own_inputs: For each key that is one of the component's own inputs, that input's name.

    Attributes:
        direct: The keys that the driver reads straight from a run-time value.
        computed: The outputs that a sizing step has to make; none if there is no such step.
        in_kilos: The literals that end in ``k``, which KFP's builder cannot read.
        found: KFP's channel for each run-time value.
        operands: The sizing step's input for each of those.
        at_root: Whether that step goes outside the groups that the task is in.
    """

    def __init__(
        self,
        task: Task,
        wanted: TaskFormulas,
        own_inputs: Mapping[str, str],
        channels: Channels,
        guard: bool,
    ) -> None:
        self.task, self.wanted = task, wanted
        self._own_inputs, self._channels = own_inputs, channels
        self.found: dict[Ref, Any] = {}
        self._literal: dict[str, str] = {}
        self.in_kilos: dict[str, str] = {}
        # What KFP's builder is given. For a run-time size it is a stand-in that `ir` replaces.
        self._for_builder = {key: "1" for key in wanted.formulas if key not in own_inputs}
        for key in wanted.formulas:
            self._check(key)
        for error in wanted.errors(self._literal):
            raise error

        run_time = [key for key in wanted.formulas if key not in self._literal]
        variables = [name for name, (key, _) in wanted.variables.items() if key in run_time]
        self.direct = [key for key in run_time if self._needs_no_rewriting(key, guard)]
        if guard and (variables or self.direct != run_time):
            self.direct = []  # A step that is needed anyway may as well check them all.
        self.computed = [key for key in run_time if key not in self.direct] + variables
        self.operands = _input_names(self.found) if self.computed else {}
        # The driver cannot pass an unset parameter into a group.
        self.at_root = (
            any(groups_around(task))
            and any(map(channels.may_be_unset, self.found.values()))
            and all(map(channels.is_parameter, self.found.values()))
        )

    def input_for(self, key: str) -> str:
        """The task's input that takes a size, or another output of the sizing step."""
        return self._own_inputs.get(key, INPUT_PREFIX + key)

    def prepare(self) -> None:
        """Leaves KFP the literals to write, and the run-time values to bring to the task."""
        for key, name in self._own_inputs.items():
            self.task.inputs[name] = self._literal.get(key, "")
        if self._for_builder:  # A run-time value would overwrite an argument named after its field.
            fields = {TYPE if k == VENDOR else k: text for k, text in self._for_builder.items()}
            self.task.container_spec.resources = private.ResourceSpec(**fields)
        for key in self.direct:
            [ref] = self.wanted.formulas[key].refs()
            give(self.task, self.input_for(key), self.found[ref])
        for ref, name in () if self.at_root else self.operands.items():
            give(self.task, operand_input(name), self.found[ref])
        self._expose()

    def _check(self, key: str) -> None:
        formula, size = self.wanted.formulas[key], self.wanted.size(key)
        refs = list(formula.refs())
        with blame(field=size.field.label if size else self._own_inputs.get(key, _NAMES.get(key))):
            self.found |= {ref: self._channels.find_size(ref, self.task) for ref in refs}
            if size:
                size.check_known(self._known)
            elif refs:
                for row in zip(*map(self._known, refs), strict=False):
                    self.wanted.resolve(key, {r.name: v for r, v in zip(refs, row, strict=True)})
        if not refs:
            self._keep_literal(key, size)

    def _keep_literal(self, key: str, size: Size | None) -> None:
        if size is None:
            text = self.wanted.resolve(key, {})
        elif key == COUNT:
            text = with_unit(str(size.amount()), size.field)
        else:
            text = volumes.spell(size)
        self._literal[key] = text
        if key in self._for_builder:
            self._for_builder[key] = text
            if size and text.endswith("k"):
                self.in_kilos[key], self._for_builder[key] = text, str(size.amount())

    def _known(self, ref: Ref) -> list[str]:
        return self._channels.known_values(self.found[ref], self.task)

    def _needs_no_rewriting(self, key: str, guard: bool) -> bool:
        """Whether a formula is one whole string that the driver can parse, as far as is known."""
        formula = self.wanted.formulas[key]
        if key not in (*FIELDS, CLAIM) or formula.unit or len(formula.text.parts) != 1:
            return False
        [ref] = formula.refs()
        if not self._channels.is_text(self.found[ref]):
            return False
        known = self._known(ref) or self._channels.literal_items(self.found[ref])
        try:
            return not guard or all(self.wanted.resolve(key, {ref.name: v}) == v for v in known)
        except ResourceError:  # An item that a condition may pass over.
            return False

    def _expose(self) -> None:
        container, assignments = self.task.container_spec, []
        for name in self.wanted.variables:
            if name in self.computed:
                assignments.append(parameter(self.input_for(name)))
            elif number := self.wanted.number(name, {}):
                self.task.set_env_variable(name, str(number))
        if assignments and not container.command:
            raise ResourceError(
                "KFP 2 can pass a run-time size on only through a command, and the step has none",
                "Give the component a command",
                field="expose",
            )
        if assignments:  # KFP 2's variables are literals, and it has no downward API for sizes.
            container.command = ["env", *assignments, *container.command]


def operand_input(name: str) -> str:
    """The task's input that holds an operand, until `ir` moves it to the sizing step."""
    return f"{INPUT_PREFIX}operand-{name}"


def _input_names(refs: Iterable[Ref]) -> dict[Ref, str]:
    """A name for each value that reads well in an error, and that any placeholder can hold."""
    names: dict[Ref, str] = {}
    for ref in refs:
        name = re.sub(r"\W+", "_", str(ref).rpartition(private.FIELD_DELIMITER)[2])
        while name == FORMULAS_INPUT or name in names.values():
            name += "_"
        names[ref] = name
    return names
