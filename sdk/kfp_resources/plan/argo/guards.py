"""Says how a template's sizes were written, and why a guard refuses one."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from kfp_resources.argo.manifests import Path
from kfp_resources.argo.tags import FORMULAS_ANNOTATION, INVALID
from kfp_resources.errors import ResourceError, quote
from kfp_resources.plan.argo.tags import ResolvedTag, resolve, split_tags
from kfp_resources.plan.model import Source
from kfp_resources.plan.settings import Json, Setting, dig
from kfp_resources.plan.values import Scope, describe, join
from kfp_resources.sizing.fields import whole_field
from kfp_resources.sizing.formula import VALUE, Formula
from kfp_resources.sizing.growth import CEILING
from kfp_resources.sizing.rules import parse_quantity
from kfp_resources.sizing.size import Size
from kfp_resources.sizing.text import Ref, Text

_RETRY_SETTINGS = {
    "limit": Setting("retry count", whole_field("retry count")),
    "factor": Setting("backoff factor", whole_field("backoff factor")),
    "duration": Setting("backoff duration"),
    "maxDuration": Setting("backoff max duration"),
}


class Refused(Exception):
    """Guards would end the step before it has a pod. Its arguments are their errors."""


@dataclass
class RunTimeSetting:
    """A setting with tags in its value or its key."""

    setting: Setting
    path: Path
    tags: list[ResolvedTag]

    @classmethod
    def read(cls, setting: Setting, path: Path, text: object, scope: Scope) -> RunTimeSetting:
        tags = split_tags(str(text))[1::2]
        return cls(setting, path, [resolve(tag, scope, needed=True) for tag in tags])

    def store(self, data: object) -> str:
        """Respells its size in `data` as the API server would: ``3Gi`` for a guard's ``3072Mi``."""
        holder, key, field = dig(data, *self.path[:-1]), self.path[-1], self.setting.accepts
        amount = parse_quantity(holder[key]) if self.tags[-1].is_guard else None
        if amount is not None and field is not None and not field.whole:
            holder[key] = field.format(int(amount * field.steps_per_unit))
        return str(holder[key])


def retry_settings(template: Json, scope: Scope) -> Iterator[RunTimeSetting]:
    """The parts of a template's retry strategy that the run decides."""
    strategy = template.get("retryStrategy") or {}
    for key, text in {**strategy, **(strategy.get("backoff") or {})}.items():
        if key in _RETRY_SETTINGS and "{{" in str(text):
            yield RunTimeSetting.read(_RETRY_SETTINGS[key], ("retryStrategy", key), text, scope)


class Guards:
    """Explains a template's guards by the formulas that our compiler has noted on it."""

    def __init__(self, template: Json) -> None:
        noted = json.loads(dig(template, "metadata", "annotations", FORMULAS_ANNOTATION) or "{}")
        self._formulas = {label: Formula.from_data(data) for label, data in noted.items()}

    def source(self, each: RunTimeSetting, value: str | None = None) -> Source:
        """Where a setting's value came from. By default the value is what its tags came to."""
        operands, formula = _operands(each.tags), self._formulas.get(_label(each.setting))
        origins = ", ".join(operand.origin for operand in operands.values()) or "literal"
        shown = join(tag.text for tag in each.tags) if value is None else value
        return Source(
            each.setting, shown, origins if formula is None else describe(formula, operands)
        )

    def check(self, settings: Iterable[RunTimeSetting]) -> None:
        """Raises `Refused` if any guard has turned its value down."""
        errors: dict[object, ResourceError] = {}
        for each in settings:
            for tag in each.tags:
                # A guard gives -1 for a size that it refuses, and its reason for text.
                if tag.is_guard and tag.text.startswith((INVALID, "-")):
                    error = self._explain(each.setting, tag)
                    # One error serves a request and its limit, whose paths differ in one place.
                    errors.setdefault((error.problem, each.path[:-2], each.path[-1]), error)
        if errors:
            raise Refused(*errors.values())

    def _explain(self, setting: Setting, refusal: ResolvedTag) -> ResourceError:
        """The reason behind a refusal, from reading the value by the same rules."""
        operands = _operands([refusal])
        origins = ", ".join(value.origin for value in operands.values())
        texts = {name: value.read() for name, value in operands.items()}
        try:
            ceiling = self._formulas.get(CEILING.label)
            if ceiling is not None and all(ref.name in texts for ref in ceiling.refs()):
                Size(ceiling, CEILING).amount(texts)
            if setting.accepts is not None and texts:
                whole = Formula(VALUE, text=Text((Ref(next(iter(texts))),)))
                Size(self._formulas.get(_label(setting), whole), setting.accepts).amount(texts)
        except ResourceError as error:
            error.problem += f" (from {origins})"
            return error
        if not refusal.text.startswith(INVALID):
            problem = f"{', '.join(map(quote, texts.values()))} (from {origins}) does not fit here"
            return ResourceError(problem, "Write a whole number such as 2", field=_label(setting))
        what, _, remedy = refusal.text.rstrip(". ").rpartition(": ")
        return ResourceError(f"{what}, from {origins}", remedy[:1].upper() + remedy[1:])


def _label(setting: Setting) -> str:
    """The compiler's name for a setting, which in a manifest is the whole path."""
    return (setting.accepts or setting).label


def _operands(tags: list[ResolvedTag]) -> Scope:
    """The values that went into some tags, by the names that formulas have for them."""
    values = {name: value for tag in tags for name, value in tag.values.items()}
    return {k.removeprefix("inputs.parameters."): v for k, v in values.items() if k != "retries"}
