"""Checks a task's formulas, writes the literal ones, and says what is left for the run."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from kfp_resources.errors import ResourceError, blame
from kfp_resources.pod.sizing_step import (
    ARGUMENT,
    CLAIM,
    COUNT,
    LABELS,
    NODE_SELECTOR,
    QUANTITIES,
    TYPE,
    VENDOR,
    TaskFormulas,
    with_unit,
)
from kfp_resources.pod.sizing_step import FORMULAS_INPUT as RESERVED_NAME
from kfp_resources.sizes.formula import outcomes
from kfp_resources.sizes.size import Size, TextFormula
from kfp_resources.sizes.terms import Operand as Amount
from kfp_resources.sizes.terms import nodes
from kfp_resources.sizes.text import Ref
from kfp_resources.trace.kfp2 import placement, private, volumes
from kfp_resources.trace.kfp2.channels import Channels, Operand, give
from kfp_resources.trace.kfp2.programs import FIELDS, INPUT_PREFIX, parameter
from kfp_resources.trace.kfp2.task import Task


@dataclass(frozen=True)
class Routes:
    """What the run has to work out for a task, and the ways that it may take.

    Attributes:
        wanted: The formulas, in which each run-time value has the name of its operand.
        inputs: For each output, the task's input that takes it.
        operands: The run-time values. Each is in the task's input `operand_input`.
        direct: The outputs that the driver could read straight from their value.
        in_kilos: The literals that end in ``k``, which KFP's builder cannot read.
        guard: Whether `direct` outputs are to be checked.
    """

    wanted: TaskFormulas
    inputs: Mapping[str, str]
    operands: Mapping[str, Operand]
    direct: frozenset[str]
    in_kilos: Mapping[str, str]
    guard: bool

    def operands_of(self, keys: Iterable[str]) -> list[str]:
        formulas = (self.wanted.formulas[key] for key in keys)
        return list(dict.fromkeys(ref.name for formula in formulas for ref in formula.refs()))


class TaskCheck:
    """Checks what is known of a task's formulas, and gets the task ready for KFP's builder.

    Args:
        own_inputs: For each key that is one of the component's own inputs, that input's name.
    """

    def __init__(
        self,
        task: Task,
        wanted: TaskFormulas,
        own_inputs: Mapping[str, str],
        channels: Channels,
        guard: bool,
    ) -> None:
        self._task, self._wanted, self._own_inputs = task, wanted, own_inputs
        self._channels, self._guard = channels, guard
        self._found: dict[str, Any] = {}  # KFP's channel for each run-time value, by name.
        self._literal: dict[str, str] = {}

    def prepare(self) -> Routes | None:
        """Leaves KFP the literals to write, and the run-time values to bring to the task."""
        task, wanted = self._task, self._wanted
        for key in wanted.formulas:
            self._check(key)
        for error in wanted.errors(self._literal):
            raise error
        for key, name in self._own_inputs.items():
            task.inputs[name] = self._literal_argument(key) if key in self._literal else ""
        in_kilos = self._write_resources()

        done = {*self._literal, *wanted.sources(NODE_SELECTOR)}
        run_time = [key for key in wanted.formulas if key not in done]
        outputs = [*run_time, *placement.outputs_of(wanted), *self._expose()]
        if not outputs and not in_kilos:
            return None
        names = _operand_names(self._found)
        for name, channel in self._found.items():
            give(task, operand_input(names[name]), channel)
        return Routes(
            TaskFormulas.parse(wanted.dump(lambda ref: names[ref.name])),
            {output: self._own_inputs.get(output, INPUT_PREFIX + output) for output in outputs},
            {names[name]: self._channels.operand(each) for name, each in self._found.items()},
            frozenset(filter(self._needs_no_rewriting, run_time)),
            in_kilos,
            self._guard,
        )

    def _check(self, key: str) -> None:
        meaning = self._wanted.meaning(key)
        size, refs = self._wanted.size(key), meaning.refs
        amounts = {r for x in nodes(meaning.term) if isinstance(x, Amount) for r in x.text.refs}
        with blame(field=meaning.field.label if isinstance(meaning, Size) else meaning.label):
            for ref in refs:
                self._found[ref.name] = (
                    self._channels.find(ref, self._task)
                    if key == LABELS
                    else self._channels.find_size(ref, self._task, may_be_bool=ref not in amounts)
                )
            meaning.check_known(self._known)
            if isinstance(meaning, TextFormula):
                self._check_text(key, meaning)
            if refs:
                return
            if size and key == COUNT:
                self._literal[key] = with_unit(str(size.amount()), size.field)
            else:
                self._literal[key] = volumes.spell(size) if size else self._wanted.resolve(key, {})

    def _check_text(self, key: str, text: TextFormula) -> None:
        """Tries each literal that it may come to or, with no choice in it, each known value."""
        for each in outcomes(text.formula):
            if not (refs := list(each.refs())):
                replace(self._wanted, formulas={key: each}).resolve(key, {})
            elif each is text.formula:
                for row in zip(*map(self._known, refs), strict=False):
                    self._wanted.resolve(key, {r.name: v for r, v in zip(refs, row, strict=True)})

    def _literal_argument(self, key: str) -> object:
        return self._wanted.value(key, {}) if key.startswith(ARGUMENT) else self._literal[key]

    def _write_resources(self) -> dict[str, str]:
        """Gives KFP's builder literals, and stand-ins that `ir` replaces. Returns `in_kilos`."""
        keys = [key for key in self._wanted.formulas if key in (*FIELDS, VENDOR)]
        fields = {TYPE if key == VENDOR else key: self._literal.get(key, "1") for key in keys}
        in_kilos = {k: text for k, text in fields.items() if k in QUANTITIES and text.endswith("k")}
        if fields:  # Given a run-time value, KFP would overwrite an argument of the field's name.
            fields |= {k: str(size.amount()) for k in in_kilos if (size := self._wanted.size(k))}
            self._task.container_spec.resources = private.ResourceSpec(**fields)
        return in_kilos

    def _known(self, ref: Ref) -> list[str]:
        return self._channels.known_values(self._found[ref.name], self._task)

    def _needs_no_rewriting(self, key: str) -> bool:
        """Whether a formula is one whole string that the driver can parse, as far as is known."""
        formula = self._wanted.formulas[key]
        if key not in (*FIELDS, CLAIM) or key in self._wanted.ceilings:
            return False
        if formula.unit or len(formula.text.parts) != 1:
            return False
        [ref] = formula.refs()
        if ref.path or not self._channels.is_text(self._found[ref.name]):
            return False
        known = self._known(ref) or self._channels.literal_items(self._found[ref.name])
        try:
            is_kept = (self._wanted.resolve(key, {ref.name: each}) == each for each in known)
            return not self._guard or all(is_kept)
        except ResourceError:  # An item that a condition may pass over.
            return False

    def _expose(self) -> list[str]:
        """Sets the variables of literal sizes, and returns the names of the others."""
        container, run_time = self._task.container_spec, []
        for name, (key, _) in self._wanted.variables.items():
            if key not in self._literal:
                run_time.append(name)
            elif number := self._wanted.number(name, {}):
                self._task.set_env_variable(name, str(number))
        if run_time and not container.command:
            raise ResourceError(
                "KFP 2 can pass a run-time size on only through a command, and the step has none",
                "Give the component a command",
                field="expose",
            )
        if run_time:  # KFP 2's variables are literals, and it has no downward API for sizes.
            assignments = [parameter(INPUT_PREFIX + name) for name in run_time]
            container.command = ["env", *assignments, *container.command]
        return run_time


def operand_input(name: str) -> str:
    """The task's input that holds an operand, until `ir` has put it where it is read."""
    return f"{INPUT_PREFIX}operand-{name}"


def _operand_names(placeholders: Iterable[str]) -> dict[str, str]:
    """A name for each value that reads well in an error, and that any placeholder can hold."""
    names: dict[str, str] = {}
    for each in placeholders:
        name = re.sub(r"\W+", "_", str(Ref(each)).rpartition(private.FIELD_DELIMITER)[2])
        while name == RESERVED_NAME or name in names.values():
            name += "_"
        names[each] = name
    return names
