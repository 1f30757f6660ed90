"""Says how a template's sizes were written, and why a guard refuses one."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from kfp_resources.engines.guards import GROWTH_CEILING, NOTES_ANNOTATION, REASON
from kfp_resources.errors import ResourceError, quote
from kfp_resources.package.manifests import Path
from kfp_resources.plan.argo.guarded import Guarded
from kfp_resources.plan.argo.tags import ResolvedTag, resolve, split_tags
from kfp_resources.plan.model import Source
from kfp_resources.plan.values import Json, Scope, Setting, describe, dig, is_unknown, join
from kfp_resources.sizes.formula import VALUE, Formula
from kfp_resources.sizes.kubernetes import DEFAULT_GPU, parse_quantity, under_ceiling, whole_field
from kfp_resources.sizes.mark import CEILING
from kfp_resources.sizes.size import ExactNumber, Size, TextFormula, argument
from kfp_resources.sizes.text import Ref, Text

# The first release had its guards in the step itself, and noted their formulas there by label.
_FORMULAS_ANNOTATION = "kfp-resources/formulas"
RETRY_COUNT = Setting("retry count", whole_field("retry count"))
_RETRY_SETTINGS = {
    "limit": RETRY_COUNT,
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
    """Explains a template's guards by what our compiler has noted of them."""

    def __init__(self, template: Json, scope: Scope) -> None:
        annotations = dig(template, "metadata", "annotations") or {}
        self._formulas = json.loads(annotations.get(_FORMULAS_ANNOTATION, "{}"))
        self._notes: Json = json.loads(annotations.get(NOTES_ANNOTATION, "{}"))
        self._scope = scope
        self._guarded = {name: x for name, x in scope.items() if isinstance(x, Guarded)}
        self._checked = set(re.findall(r"inputs\.parameters\.\w+", template.get("timeout", "")))

    def labelled(self) -> Iterator[RunTimeSetting]:
        """The guards that are no single setting of the pod, such as a GPU type's."""
        for name, guarded in self._guarded.items():
            if label := guarded.noted.get("label"):
                tag = resolve(name, self._scope, needed=True)
                yield RunTimeSetting(Setting(label.replace("gpu_type", "gpu type")), (), [tag])

    def literal(self, setting: Setting, path: Path, value: str) -> Source:
        """The source of a setting that has no tag of its own."""
        added = (x.read() for x in self._guarded.values() if x.noted.get("more") == "entries")
        known = (text.lstrip(",") for text in added if not is_unknown(text))
        if path[0] == "nodeSelector" and any(path[1] in json.loads(f"{{{x}}}") for x in known):
            return Source(setting, value, "gpu type")
        return Source(setting, value, self._notes.get(_label(setting), "literal"))

    def source(self, each: RunTimeSetting, value: str | None = None) -> Source:
        """Where a setting's value came from. By default the value is what its tags came to."""
        written = ", ".join(dict.fromkeys(self._origins(each)))
        remarks = [self._notes.get(_label(each.setting), ""), written]
        remarks = list(filter(None, remarks)) or ["literal"]
        for tag in each.tags:
            with suppress(ResourceError):  # A value is not yet known.
                remarks += self._decisions(each.setting, tag)
            if "retries" in tag.values and (kills := tag.values["retries"].read()) != "0":
                remarks = [remark for remark in remarks if remark != "literal"]
                remarks.append(f"grown by on_oom after kill {kills}{self._growth_bound(tag)}")
        shown = join(tag.text for tag in each.tags) if value is None else value
        return Source(each.setting, shown, "; ".join(dict.fromkeys(remarks)))

    def check(self, settings: Iterable[RunTimeSetting]) -> None:
        """Raises `Refused` if any guard has turned its value down."""
        tags = [(each, tag) for each in settings for tag in each.tags]
        seen = {id(tag.guard) for _, tag in tags}
        for name in (name for name, x in self._guarded.items() if id(x) not in seen):
            tags.append((RunTimeSetting(Setting(""), (name,), []), resolve(name, self._scope)))
        errors: dict[object, ResourceError] = {}
        for each, tag in tags:
            if self._is_refusal(tag):
                error = self._explain(each.setting, tag)
                # One error serves a request and its limit, whose paths differ in one place.
                key = id(tag.guard) if tag.guard else (error.problem, each.path[:-2], each.path[-1])
                errors.setdefault(key, error)
        if errors:
            raise Refused(*errors.values())

    def _growth_bound(self, tag: ResolvedTag) -> str:
        ceiling = self._notes.get(GROWTH_CEILING)
        is_reached = ceiling and parse_quantity(tag.text) == int(ceiling)
        return ", up to the policy's ceiling" if is_reached else ""

    def _origins(self, each: RunTimeSetting) -> Iterator[str]:
        if data := self._formulas.get(_label(each.setting)):
            operands = {name: x for tag in each.tags for name, x in _operands(tag).items()}
            yield describe(Formula.from_data(data), operands)
            return
        for tag in each.tags:
            if data := self._noted(each.setting, tag, "formula"):
                yield describe(Formula.from_data(data), _operands(tag))
            else:
                yield from (value.origin for value in _operands(tag).values())

    def _is_refusal(self, tag: ResolvedTag) -> bool:
        if tag.guard is None:  # In the step, a guard gave -1 for a size and the reason for text.
            return tag.is_guard and tag.text.startswith(("invalid ", "-"))
        is_checked = any(self._guarded.get(name) is tag.guard for name in self._checked)
        return is_checked and bool(re.search(REASON, tag.text))

    def _decisions(self, setting: Setting, tag: ResolvedTag) -> list[str]:
        """The branches taken, and whether the ceiling has lowered the size."""
        if not (tag.guard and tag.guard.noted):
            return []
        return self._meaning(setting, tag).branches(_known_texts(tag))

    def _explain(self, setting: Setting, refusal: ResolvedTag) -> ResourceError:
        """The reason behind a refusal, from reading the value by the same rules."""
        origins = ", ".join(value.origin for value in _operands(refusal).values())
        texts = _known_texts(refusal)
        try:
            if up_to := self._noted(Setting(CEILING.label), refusal, "up_to"):
                size = Size(Formula.from_data(up_to), CEILING)
                if all(ref.name in texts for ref in size.refs):
                    size.amount(texts)
            if texts and setting.label:
                self._meaning(setting, refusal).resolve(texts)
        except ResourceError as error:
            error.problem += f" (from {origins})"
            return error
        if not (reason := re.search(REASON, refusal.text)):
            problem = f"{', '.join(map(quote, texts.values()))} (from {origins}) does not fit here"
            return ResourceError(problem, "Write a whole number such as 2", field=_label(setting))
        what, _, remedy = reason[0].rstrip(". ").rpartition(": ")
        return ResourceError(f"{what}, from {origins}", remedy[:1].upper() + remedy[1:])

    def _meaning(self, setting: Setting, tag: ResolvedTag) -> Size | ExactNumber | TextFormula:
        """A guard's formula, as `sizing` reads it in that setting."""
        noted = tag.guard.noted if tag.guard else {}
        first = Formula(VALUE, text=Text((Ref(next(iter(_operands(tag)), "")),)))
        formula = Formula.from_data(x) if (x := self._noted(setting, tag, "formula")) else first
        if "kind" in noted:
            return argument(formula, noted["kind"], setting.label)
        if setting.accepts is None:
            return TextFormula(formula, setting.label)
        field = replace(setting.accepts, ceiling=noted.get("ceiling"))
        return Size(formula, under_ceiling(field, DEFAULT_GPU, noted.get("most")))

    def _noted(self, setting: Setting, tag: ResolvedTag, key: str) -> list[object] | None:
        data = tag.guard.noted.get(key) if tag.guard else self._formulas.get(_label(setting))
        return list(data) if data else None


def _label(setting: Setting) -> str:
    """The compiler's name for a setting, which in a manifest is the whole path."""
    return (setting.accepts or setting).label


def _operands(tag: ResolvedTag) -> Scope:
    """The values that went into a tag, by the names that formulas have for them."""
    if tag.guard:
        return tag.guard.operands
    return {
        k.removeprefix("inputs.parameters."): v for k, v in tag.values.items() if k != "retries"
    }


def _known_texts(tag: ResolvedTag) -> dict[str, str]:
    texts = {name: value.read() for name, value in _operands(tag).items()}
    return {name: text for name, text in texts.items() if not is_unknown(text)}
