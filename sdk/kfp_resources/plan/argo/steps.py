"""What a step's marks come to on its inputs, and the object that a resource step would create.

All that does not depend on the inputs is worked out once, since a loop may call a step many times.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

from kfp_resources.errors import ResourceError, quote
from kfp_resources.package.argo_graph import INPUT
from kfp_resources.package.argo_layout import Layout
from kfp_resources.package.argo_slots import ArgumentSlot, GrowingSlot, Slot, retry_spots
from kfp_resources.package.argo_step import Step
from kfp_resources.package.manifests import Path, dig, field_at
from kfp_resources.plan.argo.tags import (
    Document,
    Integer,
    look_up,
    resolve,
    split_tags,
    substitute,
    tags_by_path,
)
from kfp_resources.plan.model import Object, Source, Workers
from kfp_resources.plan.tasks import Refused
from kfp_resources.plan.values import (
    CLAIM_SIZE,
    LITERAL,
    Scope,
    Setting,
    Value,
    explain,
    is_unknown,
    join,
    known_texts,
    resource_setting,
)


class PlannedStep:
    """A step of a lifted workflow, ready for any number of calls.

    Attributes:
        template: Its template, with a tag for each slot.
        has_run_time_size: Whether the run decides any of its sizes or its placement.
    """

    def __init__(self, step: Step) -> None:
        if not step.is_escaped:
            step.manifest = None  # Its tags are replaced as text.
        self._step, self._layout = step, Layout(step)
        self.template = template = step.template
        self._results: dict[object, Value] = {}  # Most rounds of a loop repeat most sizes.
        # The parts of its own retry strategy that the run decides.
        self._retries = [
            (Setting(spot.label), tags)
            for spot in retry_spots(template.get("retryStrategy") or {})
            if (tags := split_tags(str(spot.holder[spot.key]))[1::2])
        ]
        keys = ("podSpecPatch", "tolerations", "affinity", "resource")
        others = [step.patch, *map(template.get, keys)]
        has_operands = any(slot.refs for slot in self._layout.slots.values())
        self.has_run_time_size = has_operands or "inputs.parameters" in str(others)

    def scope(self, inputs: Scope, attempt: int = 0) -> Scope:
        """A step's inputs, and what each slot comes to. Raises `Refused` as its guards would."""
        scope = {**inputs, "retries": Value("constant", "retries", str(attempt))}
        errors = []
        for name, slot in self._layout.slots.items():
            try:
                operands = {ref.name: look_up(INPUT + ref.name, inputs) for ref in slot.refs}
                read = [(x.read(needed=True), x.origin) for x in operands.values()]
                key = name, attempt if isinstance(slot, GrowingSlot) else 0, *read
                if key not in self._results:
                    self._results[key] = self._evaluate(slot, operands, attempt)
            except ResourceError as error:
                errors.append(error)
                continue
            scope[name] = self._results[key]
            if isinstance(slot, ArgumentSlot):
                scope[INPUT + slot.name] = scope[name]
        if errors:
            raise Refused(*errors)
        return scope

    def _evaluate(self, slot: Slot, operands: Scope, attempt: int) -> Value:
        origin = ", ".join(dict.fromkeys(each.origin for each in operands.values()))
        if self._step.is_guarded or slot.needs_guard:
            try:
                text = slot.resolve(known_texts(operands), attempt)
            except ResourceError as error:
                # It may have met an unknown value. One in another branch does not count.
                met = [x.name for x in slot.refs if f"{x} has no value yet" in error.problem]
                if not met or not is_unknown(text := operands[met[0]].read()):
                    error.problem += f" (from {origin})"
                    error.field = error.field or slot.label
                    raise
            origin = explain(slot.meaning, operands)
            if origin == LITERAL and (bounds := known_texts(operands)):  # Those of its up_to.
                named = (f"{operands[name].name}={each}" for name, each in bounds.items())
                origin = f"{slot.formula!s}, with {', '.join(named)}"
        else:
            parts = slot.formula.text.parts
            text = join(x if isinstance(x, str) else operands[x.name].read() for x in parts)
        text = Integer(text) if slot.is_bare and text.isdecimal() else text
        return Value("expression", slot.label, text, derivation=origin or LITERAL)


def source_of(setting: Setting, tags: Sequence[str], scope: Scope, value: object = None) -> Source:
    """Where a setting's value came from. By default the value is what its tags came to."""
    origins = [scope[tag.strip()].origin for tag in tags if tag.strip() in scope]
    origins += ["expression" for tag in tags if tag.startswith("=")]
    origin = ", ".join(each for each in dict.fromkeys(origins) if each != LITERAL)
    text = join(resolve(tag, scope) for tag in tags) if value is None else str(value)
    return Source(setting, text, origin or LITERAL)


class ResourceStep(PlannedStep):
    """A step that creates or changes an object."""

    def __init__(self, step: Step) -> None:
        super().__init__(step)
        self._resource, outline = self.template["resource"], step.manifest
        self._manifest = partial(substitute, outline)
        if outline is None:
            text = self._resource.get("manifest", "")
            document = Document(text, "the manifest", partial(field_at, ""))
            self._manifest, outline = partial(document.read), document.outline
        self._sizes = {path: x for path, x in tags_by_path(outline).items() if field_at("", path)}

    def create(self, inputs: Scope) -> list[Object]:
        """The object, with the pods that would come of it."""
        scope = self.scope(inputs)
        manifest = self._manifest(scope)
        if not isinstance(manifest, dict):
            problem = f"the manifest is {quote(manifest)}"
            raise ResourceError(problem, "It must be a Kubernetes object")
        made, sizes = Object(self._step.name, manifest), dict(self._sizes)
        if manifest.get("kind") == "PersistentVolumeClaim" and dig(manifest, *CLAIM_SIZE):
            sizes.setdefault(CLAIM_SIZE, [])
        made.sources = [source_of(setting, tags, scope) for setting, tags in self._retries]
        for path, tags in sizes.items():
            made.sources.append(source_of(_setting_at(path), tags, scope, dig(manifest, *path)))
        made.pods = list(_workers(manifest, str(manifest.get("kind")), 1))
        made.action = self._resource.get("action", "create")
        made.is_awaited = "successCondition" in self._resource
        return [made]


def _setting_at(path: Path) -> Setting:
    is_resource = path[-2:-1] in (("limits",), ("requests",))
    return resource_setting(path[-1], path[-2]) if is_resource else Setting(path[-1])


def _workers(value: object, name: str, replicas: int | str) -> Iterator[Workers]:
    """The pod templates in an object, each with the counts around it multiplied up."""
    if isinstance(value, list):
        for item in value:
            yield from _workers(item, name, replicas)
    elif isinstance(value, dict):
        spec = value["spec"] if isinstance(value.get("spec"), dict) else value
        if isinstance(spec.get("containers"), list):
            yield Workers(name, replicas, spec, metadata=value.get("metadata") or {})
            return
        count = value.get("replicas", value.get("parallelism", 1))
        if isinstance(replicas, int):
            replicas = replicas * count if isinstance(count, int) else str(count)
        for item in value.values():
            yield from _workers(item, str(value.get("name", name)), replicas)
