"""Writes a step's slots for Argo: the guards, the pod's patch and the marks that stay beside them.

Argo parses an expression many times over, whether or not its step runs. So each guard goes as far
out as its values are known, and its result is handed down as an input. Steps that are sized alike
then share one guard, which for pipeline parameters is an input of the outermost DAG.
"""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

from kfp_resources.engines import argo, growth, guards
from kfp_resources.engines.guards import Guard, TagWriter
from kfp_resources.errors import ResourceError, blame
from kfp_resources.package import argo_retries, manifests
from kfp_resources.package.argo_graph import (
    INPUT,
    INPUT_TAG,
    PARAMETER,
    Graph,
    annotate,
    port,
    ports,
    set_parameters,
    tag,
    variable_in,
)
from kfp_resources.package.argo_layout import Layout
from kfp_resources.package.argo_slots import Slot
from kfp_resources.package.argo_step import ANNOTATION, StepContainer, set_or_remove
from kfp_resources.package.model import Json
from kfp_resources.sizes import marks
from kfp_resources.sizes.mark import PRODUCT_LABEL

_SLOT_TAG = re.compile(r'("?)\{\{(slots\.[0-9]+)\}\}("?)')
_SIZES_ONLY = {"sizes", "requests", "limits"}


class Hoisting:
    """Places guards in a workflow in which each step takes their operands as inputs."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._handed_down: dict[str, dict[Guard, str]] = defaultdict(dict)

    def can_supply(self, template: str, inputs: Iterable[str]) -> bool:
        """Whether an expression outside a template can read what is passed for these inputs."""
        tasks = [caller.task for caller in self._graph.callers[template]] or [{}]
        if template in self._graph.roots and tasks != [{}]:
            return False  # The workflow starts it, and so does a task.
        return all(self._passed(template, task, name) for name in inputs for task in tasks)

    def supply(self, template: str, name: str, guard: Guard) -> None:
        """Gives a template an input with the result of a guard over its other inputs."""
        own = {"name": name}
        if not self._graph.callers[template]:
            own["value"] = self._as_called(guard, template, {}).tag()
        _append(self._graph.templates[template], "inputs", own)
        for dag, task in self._graph.callers[template]:
            outer = self._as_called(guard, template, task)
            value = self._from_outside(dag, outer) or outer.tag()
            _append(task, "arguments", {"name": name, "value": value})

    def _from_outside(self, dag: str, guard: Guard) -> str | None:
        """The tag of the DAG's input with a guard's result, if that is known outside the DAG."""
        inputs = self._handed_down[dag]
        if guard not in inputs:
            variables = [each for each in guard.operands if not argo.is_string(each)]
            if not all(each.startswith(INPUT) for each in variables):
                return None
            if not self.can_supply(dag, [each.removeprefix(INPUT) for each in variables]):
                return None
            inputs[guard] = guards.input_name(len(inputs))
            self.supply(dag, inputs[guard], guard)
        return tag(INPUT + inputs[guard])

    def _as_called(self, guard: Guard, template: str, task: Json) -> Guard:
        def outside(operand: str) -> str:
            if argo.is_string(operand):
                return operand
            return self._passed(template, task, operand.removeprefix(INPUT))

        return guard.over(outside)

    def _passed(self, template: str, task: Json, name: str) -> str:
        """What a task passes for an input, or else the workflow does: a variable or a literal.

        Nothing counts as passed for a loop's item: releases differ in how an expression reads one.
        """
        graph = self._graph
        given = port(task, "arguments", name)
        value = (given or port(graph.templates[template], "inputs", name) or {}).get("value")
        if not task and name in graph.parameters and template in graph.roots:
            is_overridden = value is None or template == graph.spec.get("entrypoint")
            value = tag(PARAMETER + name) if is_overridden else value
        if value is None:
            return ""
        if "{{" not in str(value):
            return argo.string(str(value))
        variable = variable_in(value)
        return variable if ".parameters." in variable else ""


def _append(owner: Json, side: str, parameter: Json) -> None:
    set_parameters(owner, side, [*ports(owner, side), parameter])


class Lowering:
    """Puts a tag in each slot of a step, and has its guards placed.

    Args:
        guard: Whether values without arithmetic are checked too.

    Attributes:
        own_retries: If the step grows, the retry strategy of the DAG that is to be around it.
    """

    def __init__(self, layout: Layout, hoisting: Hoisting, guard: bool) -> None:
        self._layout, self._step = layout, layout.step
        self._writer = TagWriter(len(self._step.given.arguments))
        self._tags: dict[Slot, str] = {}
        self.operands = {ref.name for slot in layout.slots.values() for ref in slot.refs}
        self._can_guard = hoisting.can_supply(self._step.name, self.operands)
        self._guard = guard and self._can_guard
        for slot in layout.slots.values():
            with blame(field=slot.label):
                self._tags[slot] = self._write(slot)
        self._write_patch()
        self._write_manifest()
        self._write_fields()
        self.own_retries = self._grow()
        for name, each in self._writer.guards.items():
            hoisting.supply(self._step.name, name, each)

    def store_marks(self) -> None:
        """Writes the annotation, if there is anything that the template does not tell."""
        step, authored = self._step, self._layout.authored
        stored = {each.key: data for each in step.containers if (data := self._marks_of(each))}
        tags = {
            variable_in(self._tags[slot]).removeprefix(INPUT): text
            for slot, text in authored.items()
            if not self._tells_itself(slot)
        }
        formulas = {
            key: marks.dump_value(step.formulas[key])
            for key in tags.values()
            if key in step.formulas
        }
        further = {
            "containers": {key: data for key, data in stored.items() if key != "main"},
            "tags": tags,
            "formulas": formulas,
            "counts": {key: step.counts[key] for key in formulas if key in step.counts},
            "data": step.is_data,
            "own": step.own,
        }
        notes = stored.get("main", {}) | {key: value for key, value in further.items() if value}
        if self._writer.guards and not self._guard:
            notes["guard"] = False
        if notes:
            annotate(step.template, ANNOTATION, marks.as_text(notes))

    def _marks_of(self, container: StepContainer) -> Json:
        slots = self._layout.sized.get(container, ())
        is_told = all(map(self._tells_itself, slots))
        if is_told and container.is_plain:
            return {}
        data = marks.dump(container.asked, container.given)
        return {} if is_told and data.keys() <= _SIZES_ONLY else data

    def _tells_itself(self, slot: Slot) -> bool:
        """Whether a slot's tag is enough to read its formula back from."""
        if not slot.is_as_given or self._layout.authored.get(slot) in self._step.counts:
            return False
        if self._tags[slot] == slot.plain_text():
            return True
        guard = variable_in(self._tags[slot]).removeprefix(INPUT)
        operand = guard and self._step.graph.operand_of(self._step.name, guard)
        return slot.plain_text() == tag(f"{INPUT}{operand}")

    def _write(self, slot: Slot) -> str:
        is_count = self._layout.authored.get(slot) in self._step.counts
        if not (self._guard or slot.needs_guard or is_count):
            return slot.plain_text()
        if slot.refs and not self._can_guard:
            problem = "its value is passed in a way that a guard cannot read"
            raise ResourceError(problem, "Pass it as an input of a DAG around the step")
        return slot.write(self._writer)

    def _filled(self, text: str) -> str:
        """JSON with each slot's tag exactly as it is; json.dumps would double its backslashes."""

        def written(match: re.Match[str]) -> str:
            slot = self._layout.slots[match[2]]
            return self._tags[slot] if slot.is_bare else match[1] + self._tags[slot] + match[3]

        return _SLOT_TAG.sub(written, guards.escaped(text))

    def _write_patch(self) -> None:
        step, ours = self._step, self._layout.patch
        further = self._by_gpu_type()
        if step.patch is None:
            if ours:
                problem = "it has a podSpecPatch that is no JSON, so no size can be added to it"
                raise ResourceError(problem, "Write it as JSON, or use literal sizes")
            return
        theirs = _without_empty_containers(step.patch)
        patch = manifests.merged(theirs, ours) if theirs else ours
        if not patch:
            return
        with suppress(ValueError):
            if not ours and patch == json.loads(step.patch_text):  # Someone else's, and unchanged.
                step.template["podSpecPatch"] = step.patch_text
                return
        text = self._filled(guards.compact_json(patch))
        for marker, entries in further.items():
            # The spaces keep a dict's braces from being taken for the tag's.
            text = text.replace(f",{marker}", marker).replace(marker, f" {entries} ")
        step.template["podSpecPatch"] = text

    def _by_gpu_type(self) -> dict[str, str]:
        """Ends the selector and the tolerations with a marker. Returns the tag for its JSON."""
        slot, patch, writer = self._layout.gpu_type, self._layout.patch, self._writer
        further: dict[str, str] = {}
        if slot is None:
            return further
        selectors = {name: dict(nodes.node_selector) for name, nodes in slot.types.items()}
        if any(selectors.values()) or not slot.types:
            own = patch.setdefault("nodeSelector", {})
            has_others = bool(own or (self._step.patch or {}).get("nodeSelector"))
            if slot.types:
                entries = writer.further(slot.meaning, selectors, has_others)
            else:
                entries = writer.label_unless_empty(PRODUCT_LABEL, slot.meaning, has_others)
            own["{{labels}}"], further['"{{labels}}":0'] = 0, entries
        tolerations = {name: nodes.tolerations for name, nodes in slot.types.items()}
        if any(tolerations.values()):
            own = patch["tolerations"]
            further['"{{tolerations}}"'] = writer.further(slot.meaning, tolerations, bool(own))
            own.append("{{tolerations}}")
        return further

    def _write_manifest(self) -> None:
        """In a manifest with a run-time size, all other run-time text is escaped too."""
        step = self._step
        is_sized = "{{slots." in str(step.manifest)
        if step.manifest is None or not (is_sized or step.is_escaped):
            return  # A manifest with no run-time size stays as KFP writes it.

        def verbatim(text: str) -> str | None:
            has_tag = "{{slots." in text or INPUT_TAG.search(text)
            if has_tag and (is_sized or step.is_data):
                return self._filled(json.dumps(text, ensure_ascii=False))
            return None

        step.template["resource"]["manifest"] = manifests.dump(step.manifest, verbatim)
        if is_sized:  # KFP's cache key leaves the manifest out.
            annotate(step.template, "pipelines.kubeflow.org/max_cache_staleness", "P0D")

    def _write_fields(self) -> None:
        """Fills the slots that stay in the template, and has it fail with a guard's reason."""
        template = self._step.template
        if not self._tags:
            return
        main = self._step.main.spec if self._step.main else {}
        for owner, key in ((template, "retryStrategy"), (main, "env")):
            if "{{slots." in str(owner.get(key)):
                owner[key] = manifests.map_leaves(self._with_tags, owner[key])
        if reason := self._writer.reason():
            template.setdefault("timeout", tag(f"={reason}"))

    def _with_tags(self, leaf: object) -> object:
        if not isinstance(leaf, str):
            return leaf
        return _SLOT_TAG.sub(lambda match: self._tags[self._layout.slots[match[2]]], leaf)

    def _grow(self) -> Json | None:
        step = self._step
        if not (grow := step.given.on_oom):
            return None
        own = step.template.get("retryStrategy") or {}
        step.template["retryStrategy"] = growth.retry_rule(grow)
        added = argo_retries.additions(own, self._writer.reason())
        set_or_remove(step.own, "not_in_retries", list(added))
        return own | added


def _without_empty_containers(patch: Json) -> Json:
    """A patch, less the containers whose sizes have all been taken out of it."""
    kept = {}
    for key, value in patch.items():
        if key in ("containers", "initContainers") and isinstance(value, list):
            for each in value:
                if each.get("resources") == {}:
                    del each["resources"]
            value = [each for each in value if each.keys() != {"name"}]
        if value != [] or key == "tolerations":
            kept[key] = value
    return kept
