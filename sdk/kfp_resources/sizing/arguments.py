"""Formulas outside a size's field: those that give text, and those that are a step's argument."""

from __future__ import annotations

from typing import Literal

from kfp_resources.errors import ResourceError, blame
from kfp_resources.sizing import grammar
from kfp_resources.sizing.dimensions import (
    natural_grammar,
    refuse_bare_numbers,
    type_choice,
    type_formula,
)
from kfp_resources.sizing.fields import Field
from kfp_resources.sizing.formula import Formula, quantity
from kfp_resources.sizing.known import Known, check_known
from kfp_resources.sizing.outcomes import is_plain, outcomes, require_text
from kfp_resources.sizing.size import Size, with_values
from kfp_resources.sizing.terms import Term, TextTerm, Values, branches_taken
from kfp_resources.sizing.text import Text

InputKind = Literal["integer", "decimal", "string"]


class _Labelled:
    term: Term | TextTerm

    def __init__(self, value: object, label: str) -> None:
        self.label = label
        self.formula = quantity(value)
        self.refs = tuple(dict.fromkeys(self.formula.refs()))

    def branches(self, values: Values) -> list[str]:
        """Why each `when` and `lookup` goes as it does."""
        return branches_taken(self.term, values)

    def check_known(self, known: Known) -> None:
        """Reads the values that are known before the run."""
        with blame(field=self.label):
            check_known(self.term, known)


class TextFormula(_Labelled):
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


class ExactNumber(_Labelled):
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
