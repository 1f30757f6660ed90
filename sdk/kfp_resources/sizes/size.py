"""A formula in its place: what the compilers, the plan and the launcher pass around.

A place takes a `Size`, an `ExactNumber` or a `TextFormula`. Each checks its formula when it is
made, and names the place in every error.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Literal

from kfp_resources.errors import ResourceError, blame, quote
from kfp_resources.sizes import evaluation, terms
from kfp_resources.sizes.evaluation import Values
from kfp_resources.sizes.formula import (
    FLAG,
    LOOKUP,
    VALUE,
    Formula,
    is_plain,
    outcomes,
    quantity,
    require_text,
)
from kfp_resources.sizes.grammar import BYTES, WHOLE, Amount, Grammar
from kfp_resources.sizes.kubernetes import Field, parse_quantity
from kfp_resources.sizes.text import Ref, Text

InputKind = Literal["integer", "decimal", "string"]
Known = Callable[[Ref], list[str]]
"""Gives the values that a reference is known to take: a default, or a literal loop's items."""

# An f-string that none of these turns into a quantity can never be one.
_SAMPLE_VALUES = ("1048576", "1", "0", "Gi", "m", "1G", "")


class Meaning:
    """What the three kinds have in common.

    Attributes:
        label: The place's name in messages, such as ``memory limit``.
        formula: The formula as it was written.
        refs: Its run-time values, each once.
        term: The formula as it is typed for this place.
    """

    def __init__(self, value: object, label: str) -> None:
        self.label = label
        self.formula = quantity(value)
        self.refs = tuple(dict.fromkeys(self.formula.refs()))
        with blame(field=label):
            self.term = self._type()

    @property
    def amount_refs(self) -> set[Ref]:
        """The values that are read as amounts, and not only as flags, keys or text."""
        return {ref for text, _, _ in _operands(self.term) for ref in text.refs}

    @property
    def computed_byte_refs(self) -> set[Ref]:
        """The values that go into arithmetic, and may have a byte unit there."""
        refs: set[Ref] = set()
        for node in evaluation.nodes(self.term):
            if node.operator in evaluation.OPERATORS:
                for text, grammar, _ in _operands(node):
                    if grammar.byte_units:
                        refs.update(text.refs)
        return refs

    def branches(self, values: Values) -> list[str]:
        """Why each `when` and `lookup` goes as it does."""
        return list(dict.fromkeys(evaluation.reasons(self.term, values)))

    def check_known(self, known: Known) -> None:
        """Reads each known value that every run reads. One in a branch may never be needed."""
        with blame(field=self.label):
            for node in evaluation.nodes(self.term, only_certain=True):
                if node.grammar is not None:
                    _try_known(node.text, partial(evaluation.evaluate, node), known)
                elif node.operator == LOOKUP:
                    _try_known(node.key, partial(evaluation.pick, node), known)
                elif node.operator == FLAG:
                    _try_known(node.key, partial(evaluation.holds, node), known)

    def _type(self) -> Formula:
        raise NotImplementedError

    def _evaluate(self, values: Values) -> Amount:
        try:
            return evaluation.evaluate(self.term, values)
        except ResourceError as error:
            problem = f"in {with_values(self.formula, values)}, {error.problem}"
            raise ResourceError(problem, error.remedy, field=self.label) from None


class Size(Meaning):
    """A literal, a run-time value or a formula, checked as far as it can be before the run.

    >>> from kfp_resources.sizes.kubernetes import resource_field
    >>> Size(quantity(0.1) * 3, resource_field("cpu", "limits")).resolve()
    '300m'
    """

    def __init__(self, value: object, field: Field) -> None:
        self.field = field
        super().__init__(value, field.label)
        if not self.refs:
            self.amount()

    @property
    def is_whole(self) -> bool:
        """Whether it is a single value, with no arithmetic."""
        return self.formula.operator == VALUE

    def amount(self, values: Values | None = None) -> int:
        """The size in bytes, millicores or pieces, given each reference's value by name."""
        amount = self._asked(values or {})
        return amount if self.field.ceiling is None else min(amount, self.field.ceiling)

    def resolve(self, values: Values | None = None) -> str:
        """The size as a Kubernetes quantity. One that was typed as such keeps its spelling."""
        return self._spell(self.amount(values), values or {})

    def is_lowered(self, values: Values | None = None) -> bool:
        """Whether the policy's ceiling stands in for what was asked."""
        asked = self._asked(values or {})
        return self.field.ceiling is not None and asked > self.field.ceiling

    def branches(self, values: Values) -> list[str]:
        """Why each `when` and `lookup` goes as it does, and whether the ceiling steps in."""
        reasons = super().branches(values)
        if self.field.ceiling is not None and (asked := self._asked(values)) > self.field.ceiling:
            reasons.append(f"lowered from {self._spell(asked, values)} by the policy's ceiling")
        return reasons

    def check_known(self, known: Known) -> None:
        """The compilers' check of the formula, of defaults and of a literal loop's items."""
        with blame(field=self.label):
            terms.refuse_bare_numbers(self.formula, self.field)
            if self.is_whole:
                _try_known(self.formula.text, self.amount, known)
            else:
                super().check_known(known)

    def _type(self) -> Formula:
        grammar, unit = self.field.grammar, self.formula.unit
        if not self.is_whole:
            term = terms.type_formula(self.formula, self.field)
        elif unit and not re.fullmatch(grammar.units, unit):
            problem = f"unit={quote(unit)} does not fit here"
            raise ResourceError(problem, f"It takes {grammar.example}")
        else:
            term = self.formula.read_by(grammar)
        if self.refs:
            for operand in _operands(term):
                _check_f_string(*operand)
        return term

    def _asked(self, values: Values) -> int:
        """The amount before any ceiling. A plan calls this for each item of a loop."""
        try:
            if self.is_whole:
                return self.field.read(self.formula.text.fill(values, trim=True), self.formula.unit)
            amount = self._evaluate(values).value
            return self.field.round_up(amount, lambda: with_values(self.formula, values))
        except ResourceError as error:
            error.field = self.label
            raise

    def _spell(self, amount: int, values: Values) -> str:
        if self.is_whole and self.field.grammar is not WHOLE and not self.field.in_digits:
            typed = self.formula.text.fill(values, trim=True)
            meant = parse_quantity(typed)
            if meant is not None and meant * self.field.steps_per_unit == amount:
                return typed.strip()
        return self.field.format(amount)


class ExactNumber(Meaning):
    """A formula for a ``float`` input. It is not rounded, and may be negative."""

    def resolve(self, values: Values | None = None) -> str:
        """A whole number's digits, or else the nearest double."""
        number = self._evaluate(values or {}).value
        return str(number) if number.denominator == 1 else repr(float(number))

    def _type(self) -> Formula:
        field = Field(self.label, terms.natural_grammar(self.formula))
        term = terms.type_formula(self.formula, field)
        terms.refuse_bare_numbers(self.formula, field)
        return term


class TextFormula(Meaning):
    """A literal, a run-time value, an f-string or a choice between them, where text goes."""

    def resolve(self, values: Values | None = None) -> str:
        """The text, without white space around it."""
        term = self.term
        try:
            while term.branches:
                term = evaluation.pick(term, values or {})
            return term.text.trimmed(values or {})
        except ResourceError as error:
            error.field = self.label
            raise

    def literals(self) -> list[str] | None:
        """Everything that it may come to; None if that includes a run-time value."""
        texts = [each.text for each in outcomes(self.formula)]
        if any(text.refs for text in texts):
            return None
        return list(dict.fromkeys(text.trimmed({}) for text in texts))

    def _type(self) -> Formula:
        return _type_text(require_text(self.formula))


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
        reading = terms.natural_grammar(formula)
    if kind == "integer" or reading is BYTES:
        return Size(formula, Field(label, reading, least=0, in_digits=kind != "string"))
    return ExactNumber(formula, label)


def with_values(formula: Formula, values: Values) -> str:
    """A formula as it was written, with each value that is there in place of its name."""

    def show(text: Text) -> str:
        try:
            value = text.fill(values, trim=True)
        except ResourceError:  # It may be in a branch that is not taken.
            return str(text)
        return value if re.fullmatch("[ -~]{1,40}", value) else quote(value)

    return formula.describe(show)


def _type_text(formula: Formula) -> Formula:
    return terms.type_choice(formula, _type_text) if formula.branches else formula


def _operands(term: Formula) -> Iterator[tuple[Text, Grammar, str]]:
    """Each text that a term reads as an amount, with its grammar and its default unit."""
    for node in evaluation.nodes(term):
        if node.grammar is not None:
            yield node.text, node.grammar, node.unit


def _try_known(text: Text, read: Callable[[Values], object], known: Known) -> None:
    for row in zip(*map(known, text.refs), strict=False):
        try:
            read({ref.name: value for ref, value in zip(text.refs, row, strict=True)})
        except ResourceError as error:
            problem = f"{error.problem} (from {', '.join(map(str, text.refs))})"
            raise ResourceError(problem, error.remedy) from None


def _check_f_string(text: Text, grammar: Grammar, unit: str) -> None:
    if len(text.parts) < 2:
        return
    # A sample stands for a field of a dict too, so each reference is given a plain name.
    text = Text(tuple(part if isinstance(part, str) else Ref(str(part)) for part in text.parts))
    first, *others = text.refs
    for a in _SAMPLE_VALUES:
        for b in _SAMPLE_VALUES:
            with suppress(ResourceError):
                grammar.read(text.fill({ref.name: b for ref in others} | {first.name: a}), unit)
                return
    raise ResourceError(
        f"{quote(str(text))} can never be a quantity", f"It must give {grammar.example}"
    )
