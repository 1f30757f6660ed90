"""What our own steps would do. It goes through the code that they run."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from kfp_resources.jobs.invocation import Invocation
from kfp_resources.kfp2.plan.values import Inputs, Typed
from kfp_resources.kfp2.programs import PARAMETER
from kfp_resources.kfp2.sizer import ORDER, Order
from kfp_resources.plan.jobs import objects_of
from kfp_resources.plan.model import Object, is_unknown
from kfp_resources.sizing.errors import ResourceError
from kfp_resources.sizing.formula import VALUE, Formula
from kfp_resources.sizing.text import Ref, Text


class Sizing:
    """A sizing step, worked out as far as its inputs are known.

    Attributes:
        step: The step that it sizes.
        errors: Why it would fail.
    """

    def __init__(self, inputs: Inputs, wanted: Iterable[str]) -> None:
        self._order = Order.parse(inputs[ORDER].read())
        self._inputs = inputs
        self._texts = {k: None if v.is_unset else v.read(needed=True) for k, v in inputs.items()}
        self.step = self._order.step
        self.errors: list[ResourceError] = []
        sizes = {key: self._output(key) for key in dict.fromkeys([*self._order.formulas, *wanted])}
        known = {key: size.text for key, size in sizes.items() if size.text is not None}
        self.errors += self._order.errors(known)
        has_failed = bool(self.errors) or any(each.has_failed for each in inputs.values())
        self.outputs = {key: replace(size, has_failed=has_failed) for key, size in sizes.items()}

    def _output(self, key: str) -> Typed:
        formulas = [self._order.formulas[part] for part in self._order.parts(key)]
        own = self._order.formulas.get(key)
        is_unset = own is not None and any(self._inputs[r.name].is_unset for r in own.refs())
        needed = [own] if own is not None and not is_unset else formulas
        used = [self._inputs[ref.name] for formula in needed for ref in formula.refs()]
        missing = [value for value in used if value.text is None]
        size = Typed("size", missing[0].name if missing else key)
        size.derivation = "" if own is None else self._describe(own)
        try:
            size.text = None if missing else self._order.resolve(key, self._texts)
        except ResourceError as error:
            self.errors.append(error)
        return size

    def _describe(self, formula: Formula) -> str:
        """Such as ``parameter memory``, or ``n * 2Gi, with n=3``."""
        values = [self._inputs[ref.name] for ref in dict.fromkeys(formula.refs())]
        if formula.operator == VALUE and not formula.unit and len(formula.text.parts) == 1:
            return values[0].origin if values else "literal"
        known = [f"{v.name}={v.text}" for v in values if not is_unknown(v.read())]
        shown = formula.describe(self._renamed)
        return f"{shown}, with {', '.join(known)}" if known else shown

    def _renamed(self, text: Text) -> str:
        parts = (p if isinstance(p, str) else Ref(self._inputs[p.name].name) for p in text.parts)
        return str(Text(tuple(parts)))


def job_objects(step: str, container: Any, inputs: Inputs, items: Sequence[Any]) -> list[Object]:
    """A job step's job and its companions."""
    call = Invocation.parse(list(container.args))
    values = {name: inputs[PARAMETER.findall(word)[0]] for name, word in call.inputs.items()}
    return objects_of(step, call, values, items)
