"""A value in a field: what compilers, the preview and the launcher pass around."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Literal

from kfp_resources.errors import ResourceError, blame, quote
from kfp_resources.sizes import grammar
from kfp_resources.sizes.formula import VALUE, Formula, is_plain, outcomes, quantity, require_text
from kfp_resources.sizes.grammar import WHOLE
from kfp_resources.sizes.kubernetes import Field, parse_quantity
from kfp_resources.sizes.terms import (
    Known,
    Operand,
    Operation,
    Term,
    TextTerm,
    Values,
    branches_taken,
    check_known,
    natural_grammar,
    nodes,
    operands,
    refuse_bare_numbers,
    type_choice,
    type_formula,
)
from kfp_resources.sizes.text import Ref, Text

# An f-string that none of these turns into a quantity can never be one.
_SAMPLE_VALUES = ("1048576", "1", "0", "Gi", "m", "1G", "")


class Meaning:
    """A formula in its place.

    Attributes:
        label: The place's name in messages, such as ``memory limit``.
        refs: The run-time values in the formula, each once.
    """

    term: Term | TextTerm

    def __init__(self, value: object, label: str) -> None:
        self.label = label
        self.formula = quantity(value)
        self.refs = tuple(dict.fromkeys(self.formula.refs()))

    @property
    def amount_refs(self) -> set[Ref]:
        """The values that are read as amounts, and not only as flags, keys or text."""
        return {ref for operand in operands(self.term) for ref in operand.text.refs}

    @property
    def computed_byte_refs(self) -> set[Ref]:
        """The values that go into arithmetic, and may have a byte unit there."""
        refs: set[Ref] = set()
        for node in nodes(self.term):
            if isinstance(node, Operation):
                for operand in operands(node):
                    if operand.grammar.byte_units:
                        refs.update(operand.text.refs)
        return refs

    def branches(self, values: Values) -> list[str]:
        """Why each `when` and `lookup` goes as it does."""
        return branches_taken(self.term, values)

    def check_known(self, known: Known) -> None:
        """Reads the values that are known before the run."""
        with blame(field=self.label):
            check_known(self.term, known)


class Size(Meaning):
    """A literal, a run-time value or a formula, checked as far as it can be before the run.

    >>> from kfp_resources.sizes.kubernetes import resource_field
    >>> Size(quantity(0.1) * 3, resource_field("cpu", "limits")).resolve()
    '300m'
    """

    term: Term

    def __init__(self, value: object, field: Field) -> None:
        super().__init__(value, field.label)
        self.field = field
        with blame(field=field.label):
            self.term = self._type()
            if not self.refs:
                self.amount()
            for operand in operands(self.term):
                _check_f_string(operand)

    @property
    def is_whole(self) -> bool:
        """Whether it is a single value, with no arithmetic."""
        return self.formula.operator == VALUE

    def amount(self, values: Mapping[str, str] | None = None) -> int:
        """The size in bytes, millicores or pieces, given each reference's value by name."""
        amount = self._asked(values or {})
        return amount if self.field.ceiling is None else min(amount, self.field.ceiling)

    def is_lowered(self, values: Mapping[str, str] | None = None) -> bool:
        """Whether the policy's ceiling stands in for what was asked."""
        return self._asked(values or {}) != self.amount(values)

    def branches(self, values: Mapping[str, str]) -> list[str]:
        """Why each `when` and `lookup` goes as it does, and whether the ceiling steps in."""
        reasons = branches_taken(self.term, values)
        if self.field.ceiling is not None and self.is_lowered(values):
            asked = Size(self.formula, replace(self.field, ceiling=None)).resolve(values)
            reasons.append(f"lowered from {asked} by the policy's ceiling")
        return reasons

    def resolve(self, values: Mapping[str, str] | None = None) -> str:
        """The size as a Kubernetes quantity. One that was typed as such keeps its spelling."""
        amount = self.amount(values)
        if self.is_whole and self.field.grammar is not WHOLE and not self.field.in_digits:
            typed = self.formula.text.fill(values or {}, trim=True)
            meant = parse_quantity(typed)
            if meant is not None and meant * self.field.steps_per_unit == amount:
                return typed.strip()
        return self.field.format(amount)

    def check_known(self, known: Callable[[Ref], list[str]]) -> None:
        """The compilers' check of what is known: the formula, defaults and a static loop's items.

        Args:
            known: Gives the values that a reference is known to take, if any.
        """
        with blame(field=self.field.label):
            refuse_bare_numbers(self.formula, self.field)
            check_known(self.term, known, self.amount if self.is_whole else None)

    def _asked(self, values: Mapping[str, str]) -> int:
        with blame(field=self.field.label):
            if self.is_whole:
                return self.field.read(self.formula.text.fill(values, trim=True), self.formula.unit)
            shown = with_values(self.formula, values)
            try:
                result = self.term.evaluate(values)
            except ResourceError as error:
                raise ResourceError(f"in {shown}, {error.problem}", error.remedy) from None
            return self.field.round_up(result.value, shown)

    def _type(self) -> Term:
        if not self.is_whole:
            return type_formula(self.formula, self.field)
        unit = self.formula.unit
        if not re.fullmatch(self.field.grammar.units, unit):
            raise ResourceError(
                f"unit={quote(unit)} does not fit here", f"It takes {self.field.grammar.example}"
            )
        return Operand(self.formula.text, self.field.grammar, unit)


def _check_f_string(operand: Operand) -> None:
    text = operand.text
    if len(text.parts) < 2:
        return
    # A sample stands for a field of a dict too, so each reference is given a plain name.
    text = Text(tuple(part if isinstance(part, str) else Ref(str(part)) for part in text.parts))
    operand = replace(operand, text=text)
    first, *others = text.refs
    for a in _SAMPLE_VALUES:
        for b in _SAMPLE_VALUES:
            with suppress(ResourceError):
                operand.evaluate({ref.name: b for ref in others} | {first.name: a})
                return
    raise ResourceError(
        f"{quote(str(text))} can never be a quantity", f"It must give {operand.grammar.example}"
    )


def with_values(formula: Formula, values: Mapping[str, str]) -> str:
    """A formula as it was written, with each value that is there in place of its name."""

    def show(text: Text) -> str:
        try:
            value = text.fill(values, trim=True)
        except ResourceError:  # It may be in a branch that is not taken.
            return str(text)
        return value if re.fullmatch("[ -~]{1,40}", value) else quote(value)

    return formula.describe(show)


InputKind = Literal["integer", "decimal", "string"]


class TextFormula(Meaning):
    """A literal, a run-time value, an f-string or a choice between them, where text goes."""

    term: TextTerm

    def __init__(self, value: object, label: str) -> None:
        super().__init__(value, label)
        with blame(field=label):
            self.term = _text_term(require_text(self.formula))

    def resolve(self, values: Values | None = None) -> str:
        """The text, without white space around it."""
        term = self.term
        with blame(field=self.label):
            while not isinstance(term, Text):
                term = term.pick(values or {})
            return term.trimmed(values or {})

    def literals(self) -> list[str] | None:
        """Everything that it may come to; None if that includes a run-time value."""
        texts = [each.text for each in outcomes(self.formula)]
        if any(text.refs for text in texts):
            return None
        return list(dict.fromkeys(text.trimmed({}) for text in texts))


class ExactNumber(Meaning):
    """A formula for a ``float`` input. It is not rounded, and may be negative."""

    term: Term

    def __init__(self, value: object, label: str) -> None:
        super().__init__(value, label)
        with blame(field=label):
            field = Field(label, natural_grammar(self.formula))
            self.term = type_formula(self.formula, field)
            refuse_bare_numbers(self.formula, field)

    def resolve(self, values: Values | None = None) -> str:
        """A whole number's digits, or else the nearest double."""
        try:
            number = self.term.evaluate(values or {}).value
        except ResourceError as error:
            problem = f"in {with_values(self.formula, values or {})}, {error.problem}"
            raise ResourceError(problem, error.remedy, field=self.label) from None
        return str(number) if number.denominator == 1 else repr(float(number))


def argument(formula: Formula, kind: InputKind, label: str) -> Size | ExactNumber | TextFormula:
    """What a formula means for an input of a component.

    An integer rounds up, as a GPU count does. Text gets a size in bytes with its unit.

    >>> kinds, formula = ("integer", "decimal", "string"), quantity(5) / 2
    >>> [argument(formula, kind, "n").resolve() for kind in kinds]
    ['3', '2.5', '2.5']
    >>> [argument(formula * "2Gi", kind, "n").resolve() for kind in kinds]
    ['5368709120', '5368709120', '5Gi']
    """
    if kind == "string" and is_plain(formula):
        return TextFormula(formula, label)
    with blame(field=label):
        reading = natural_grammar(formula)
    if kind == "integer" or reading is grammar.BYTES:
        return Size(formula, Field(label, reading, least=0, in_digits=kind != "string"))
    return ExactNumber(formula, label)


def _text_term(formula: Formula) -> TextTerm:
    return type_choice(formula, _text_term) if formula.branches else formula.text
