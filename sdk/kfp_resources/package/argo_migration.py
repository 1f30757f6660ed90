"""Reads the steps of released packages, which had notes on their guards in place of marks.

The first release had its guards in the step itself, and their formulas by label under
``kfp-resources/formulas``. The second had them further out, each with a note under
``kfp-resources/guards``, and told where a size came from under ``kfp-resources/notes``.

Neither kept what the author had asked for before a learnt size replaced it, nor a literal GPU type.
Those sizes and selectors now count as the author's.
"""

from __future__ import annotations

import json
import math
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

from kfp_resources.engines import argo, guards
from kfp_resources.package.argo_graph import (
    INPUT,
    Caller,
    Graph,
    add_parameter,
    annotations_of,
    guard_ports,
    port,
    tag,
    take_annotation,
    variable_in,
    variables_of_guard,
)
from kfp_resources.package.argo_slots import manifest_spots, spots
from kfp_resources.package.argo_step import Step, StepContainer, stand_in
from kfp_resources.package.manifests import dig, map_leaves
from kfp_resources.package.model import Json
from kfp_resources.pod import recorder
from kfp_resources.sizes import marks
from kfp_resources.sizes.formula import Formula
from kfp_resources.sizes.grammar import format_bytes
from kfp_resources.sizes.kubernetes import DEFAULT_GPU, parse_quantity
from kfp_resources.sizes.mark import (
    CEILING,
    MAX_FACTOR,
    PRODUCT_LABEL,
    Argument,
    Grow,
    Mark,
    Place,
    Placement,
)

_GUARDS = "kfp-resources/guards"
_ONE_VALUE = ["value", [["0"]], ""]
_NUMBER = r"([0-9][-+.e0-9]*)"
_STRING = r"'((?:[^'\\]|\\.)*)'"
_GROWTH = re.compile(r"\{\{=(?:(?!\}\}).)*?asInt\(retries\), ([0-9]+)\)\](?:\}' \+ '\}')?\}\}")
# The parts of a ladder's guard: what each attempt's size is multiplied by, and a literal bound.
_MULTIPLIER = re.compile(rf"sprig\.mulf\(#\[0\](?:\[0\])?, ?{_NUMBER}\)\)\)")
_LITERAL_UP_TO = re.compile(rf"{_NUMBER}(?:,''\])?\]\], ?\{{(?:toJson\(#|\[sprig.minf)")
_INLINE_GUARD = re.compile(r"\{\{=map\(.*?\}\}")


class Migration:
    """Takes the old notes off a workflow.

    Args:
        around: The DAG that was only there to retry a step, by the step's name.
    """

    def __init__(self, graph: Graph, around: Mapping[str, Json]) -> None:
        self._graph = graph
        holders = {name: around.get(name, template) for name, template in graph.templates.items()}
        self._has_notes = any(_GUARDS in annotations_of(each) for each in holders.values())
        self._notes = {name: take_annotation(each, _GUARDS) for name, each in holders.items()}
        self._wired: dict[tuple[str, str, int], str] = {}

    def read(self, template: Json, own_retries: Json) -> Step | None:
        """A step that has no marks, if it is one that needs more than `Step` can tell."""
        by_label = take_annotation(template, "kfp-resources/formulas")
        origins = take_annotation(template, "kfp-resources/notes")
        manifest = str(dig(template, "resource", "manifest"))
        text = f"{template.get('podSpecPatch')}{template.get('retryStrategy')}{manifest}"
        old = _OldStep(template, self._graph, is_torchx="torchx.pytorch.org/" in manifest)
        signs = (origins, old.is_torchx, "{{=map(" in text, _GROWTH.search(text), old.exposes())
        guard_inputs = [each["name"] for each in guard_ports(template, "inputs")]
        is_noted = self._has_notes and guard_inputs
        if not any(signs) and not is_noted and old.scales_with() is None:
            return None
        for name in guard_inputs:
            old.add_guard(name, *self._guard(template["name"], name))
        return old.step(by_label, origins, own_retries)

    def _guard(self, step: str, name: str) -> tuple[str, Json]:
        """A guard's text, and its note with each formula over the step's own inputs."""
        holder, task, place, text = self._graph.guard_of(step, name)
        note = dict(self._note(holder, task, place))
        for key, default in (("formula", _ONE_VALUE), ("up_to", None)):
            if data := note.get(key, default):
                note[key] = Formula.from_data(data).with_refs(
                    lambda ref: replace(ref, name=self._wire(step, name, int(ref.name)))
                )
        return text, note

    def _note(self, template: str, task: Json | None, name: str) -> Json:
        return dict(self._notes[template].get(f"{task['name']}.{name}" if task else name, {}))

    def _wire(self, template: str, guard: str, index: int) -> str:
        """Hands an operand down the way that its guard's result came. Returns the input's name."""
        key, owner = (template, guard, index), self._graph.templates[template]
        if key in self._wired:
            return self._wired[key]
        callers = self._graph.callers[template]
        for dag, task in callers or [Caller(template, {})]:
            side, caller = ("arguments", task) if task else ("inputs", owner)
            text = (port(caller, side, guard) or {})["value"]
            if outer := variable_in(text):
                operand = INPUT + self._wire(dag, outer.removeprefix(INPUT), index)
            else:
                operands = self._note(dag, task, guard).get("operands", variables_of_guard(text))
                operand = operands[index]
            is_fixed = argo.is_string(operand)
            value = _unquoted(operand[1:-1]) if is_fixed else tag(operand)
            if key not in self._wired:  # The first caller names it.
                name = f"fixed{guard}-{index}" if is_fixed else operand.rpartition(".")[2]
                while task and (port(task, side, name) or {"value": value})["value"] != value:
                    name += "-2"
                self._wired[key] = name
                if not port(owner, "inputs", name):
                    fixed = {"value": value} if is_fixed and not task else {}
                    add_parameter(owner, "inputs", {"name": name, **fixed})
            if task and not port(task, side, self._wired[key]):
                add_parameter(task, side, {"name": self._wired[key], "value": value})
        return self._wired[key]


class _OldStep:
    """Gathers what a step's guards stood for, and then reads the step with that."""

    def __init__(self, template: Json, graph: Graph, is_torchx: bool) -> None:
        self._template, self._graph, self.is_torchx = template, graph, is_torchx
        self._container: Json = template.get("container") or {}
        self._guards: dict[str, tuple[str, Json]] = {}
        self._notes: Json = {"tags": {}, "formulas": {}, "counts": {}, "data": is_torchx}
        self._mark = Mark()
        self._arguments: dict[str, str] = {}

    def exposes(self) -> bool:
        """Whether it has the variables of `expose`."""
        return any(
            each["name"] in ("KFP_RESOURCES_MILLICPU", "KFP_RESOURCES_MEMORY") and _is_exposed(each)
            for each in self._container.get("env") or ()
        )

    def scales_with(self) -> Formula | None:
        """What the recorder prints as the step's input."""
        for words in (self._container.get(key) or [] for key in ("command", "args")):
            if recorder.MARKER in words[3:4] and (names := re.findall(r" input=(\S+)", words[4])):
                noted = re.search(r" formula=(\S+)", words[4])
                formula = Formula.from_data(json.loads(unquote(noted[1])) if noted else _ONE_VALUE)
                inputs = [variable_in(each).removeprefix(INPUT) for each in names]
                if all(inputs):
                    return formula.with_refs(lambda r: replace(r, name=inputs[int(r.name)]))  # noqa: B023
        return None

    def add_guard(self, name: str, text: str, note: Json) -> None:
        self._guards[name] = text, note
        formula, label, mark = note["formula"], note.get("label", ""), self._mark
        if label.startswith("input "):
            self._arguments[name] = guards.input_name(len(mark.arguments))
            added = Mark(arguments={label.removeprefix("input "): Argument(formula, note["kind"])})
        elif label == "gpu_type":
            if choices := re.search(r"# in \[('',.*?)\]\?", text):
                names = [_unquoted(each) for each in re.findall(_STRING, choices[1]) if each]
                added = Mark(gpu_type=formula, gpu_types=dict.fromkeys(names, Placement({}, [])))
            else:
                added = Mark(node_selector={PRODUCT_LABEL: formula})
        elif "more" in note:
            added = Mark(gpu_types=_with_additions(mark.gpu_types, text, note["more"]))
        else:
            self._notes["tags"][name] = self._stand_in(formula)
            manifest = str(dig(self._template, "resource", "manifest"))
            if f'value: "{tag(INPUT + name)}"' in manifest:  # A count where a variable takes text.
                count = re.search(r"invalid (.*?)(: its| \(')", text)
                self._notes["tags"][name] = key = self._stand_in(formula, always=True)
                self._notes["counts"][key] = count[1] if count else "count"
            added = Mark(ceiling=self._ceiling(name, note))
        self._mark = mark.updated(added)

    def step(self, by_label: Json, origins: Json, own_retries: Json) -> Step:
        template = self._template
        self._rename_arguments()
        self._mark = replace(self._mark, scales_with=self.scales_with())
        if self.exposes():
            own = [x["name"] for x in self._container["env"] if not _is_exposed(x)]
            self._mark, self._notes["own"] = replace(self._mark, expose=True), {"variables": own}
        if most := origins.get("on_oom"):
            self._mark = self._mark.updated(Mark(ceiling={"memory": int(most)}))
        if patch := template.get("podSpecPatch"):
            patch = re.sub(r'(, )?"subdomain": "\{\{=.*"(?=\}$)', "", patch)
            template["podSpecPatch"] = self._without_growth(patch, by_label)
        for owner, key in (
            (template, "podSpecPatch"),
            (template, "retryStrategy"),
            (template.get("resource", {}), "manifest"),
        ):
            if key in owner:
                owner[key] = map_leaves(self._without_inline_guards, owner[key])
        step = Step(template, self._graph, marks.dump(self._mark) | self._notes, own_retries)
        for container in step.containers:
            _restore_sizes(container, step, by_label, origins, self._mark.ceiling)
        for spot in [*spots(template), *manifest_spots(step.manifest, {})]:
            if spot.label in by_label:
                spot.holder[spot.key] = stand_in(len(step.formulas))
                step.formulas[spot.holder[spot.key]] = _labelled(by_label[spot.label], step)
        return step

    def _stand_in(self, formula: Formula, always: bool = False) -> str:
        data = marks.dump_value(formula)
        if not isinstance(data, list):
            return str(data)
        if len(data) == 1 and not always:
            return tag(INPUT + data[0])
        key = stand_in(len(self._notes["formulas"]))
        self._notes["formulas"][key] = data
        return key

    def _ceiling(self, name: str, note: Json) -> dict[str, int]:
        if (most := note.get("ceiling", note.get("most"))) is None:
            return {}
        text = self._template.get("podSpecPatch") or dig(self._template, "resource", "manifest")
        found = re.search(rf"([-\w./]+)\"?: \"[^\"\n]*parameters\W+{name}\b", str(text))
        return {found[1] if found else DEFAULT_GPU: most}

    def _rename_arguments(self) -> None:
        def renamed(leaf: object) -> object:
            if not isinstance(leaf, str):
                return leaf
            pattern = r"(?<=inputs\.parameters\.)_[0-9]+(?=\}\})"
            return re.sub(pattern, lambda match: self._arguments.get(match[0], match[0]), leaf)

        for key in ("container", "metadata", "inputs") if self._arguments else ():
            self._template[key].update(map_leaves(renamed, self._template[key]))

    def _without_growth(self, patch: str, by_label: Json) -> str:
        """A patch with the first attempt's memory in place of each ladder."""
        ladders = []

        def first_size(match: re.Match[str]) -> str:
            text, retries = match[0], int(match[1])
            if text.startswith("{{=['"):
                sizes = re.findall(_STRING, text)
                ladders.append([int(parse_quantity(size) or 0) for size in sizes])
                return str(sizes[0])
            name = re.search(r"parameters\['(_[0-9]+)'\]", text)
            text, note = self._guards[name[1]] if name else (text, {})
            factor = float(_MULTIPLIER.findall(text)[1])
            up_to = note.get("up_to")
            if literal := _LITERAL_UP_TO.search(text):
                most = int(float(literal[1]))
                up_to = None if most >= CEILING.most else f"{most}B"
            elif CEILING.label in by_label:
                up_to = Formula.from_data(by_label[CEILING.label])
            grow = Grow(int(factor) if factor.is_integer() else factor, retries, up_to)
            self._mark = replace(self._mark, on_oom=grow)
            if name:
                return self._stand_in(note["formula"])
            self._notes["guard"] = True
            base = re.search(rf"toJson\(map\(map\(\[\[{_NUMBER},", text)
            return format_bytes(int(float(base[1]))) if base else _first_operand(text)

        patch = _GROWTH.sub(first_size, patch)
        if ladders:
            grow = _growth_of(ladders, self._mark.ceiling.get("memory"))
            self._mark = replace(self._mark, on_oom=grow)
        return patch

    def _without_inline_guards(self, leaf: object) -> object:
        """Text with a plain tag for each guard of the first release. Formulas follow by label."""

        def plain(match: re.Match[str]) -> str:
            self._notes["guard"] = True
            if "sprig.ceil" in match[0]:
                return _first_operand(match[0])
            pieces = re.findall(
                rf"parameters\['([^']*)'\]|{_STRING}", match[0].partition("], {")[0]
            )
            return "".join(tag(INPUT + name) if name else _unquoted(text) for name, text in pieces)

        return _INLINE_GUARD.sub(plain, leaf) if isinstance(leaf, str) else leaf


def _restore_sizes(
    container: StepContainer, step: Step, by_label: Json, origins: Json, ceiling: Mapping[str, int]
) -> None:
    """Gives a container the formulas that were noted by label, and undoes the policy."""
    sizes, asked, notes = {}, {}, {}
    for place, size in container.given.items():
        label = place.field(container.name).label
        sizes[place] = _labelled(by_label[label], step) if label in by_label else size
        if note := origins.get(label, ""):
            notes[place] = note
        if note != "policy default":
            lowered = re.fullmatch(r"lowered from (\S+) by the policy's ceiling", note)
            asked[place] = lowered[1] if lowered else sizes[place]
    given = replace(container.given.with_only(sizes), notes=notes)
    own = replace(given.with_only(asked), notes={}, ceiling={}, gpu_types={})
    if (grow := own.on_oom) and grow.up_to is not None:
        if "learnt" in given.notes.get(Place("limits", "memory"), ""):
            own = replace(own, on_oom=None, limits={**own.limits, "memory": grow.up_to})
        elif str(grow.up_to) == f"{ceiling.get('memory')}B":
            own = replace(own, on_oom=replace(grow, up_to=None))
    container.asked, container.given = own, replace(given, ceiling=ceiling)


def _labelled(data: list[Any], step: Step) -> Formula:
    return Formula.from_data(data).with_refs(lambda ref: replace(step.ref(ref.name), path=ref.path))


def _first_operand(text: str) -> str:
    return tag(variables_of_guard(text)[0])


def _unquoted(inside: str) -> str:
    """The text of one of Argo's string literals."""
    return str(json.loads('"' + inside.replace('"', '\\"') + '"'))


def _is_exposed(variable: Json) -> bool:
    return variable["name"] == "KFP_RESOURCES_GPUS" or "resourceFieldRef" in str(variable)


def _with_additions(types: Mapping[str, Placement], text: str, kind: str) -> dict[str, Placement]:
    """The GPU types, with the labels or the tolerations that a guard adds for each."""
    found = dict(types)
    for key, added in re.findall(rf"#=={_STRING}\?'(,?(?:\"|\\u007b)[^']*)'", text):
        name, items = _unquoted(key), _unquoted(added).lstrip(",")
        if name in found and kind == "entries":
            found[name] = found[name]._replace(node_selector=json.loads(f"{{{items}}}"))
        elif name in found:
            found[name] = found[name]._replace(tolerations=json.loads(f"[{items}]"))
    return found


def _growth_of(ladders: list[list[int]], ceiling: int | None) -> Grow:
    """The simplest growth that gives these sizes, in bytes."""
    retries, most = len(ladders[0]) - 1, max(ladder[-1] for ladder in ladders)
    ratio = max(ladder[1] / ladder[0] for ladder in ladders if ladder[0])
    rounded = [round(ratio, digits) for digits in range(1, 16)]
    # Where a bound has cut the second size short, the factor was larger than the ratio.
    whole = [round(ratio), math.ceil(ratio), 2]
    for up_to in (most,) if most == ceiling else (None, most):
        for factor in (each for each in (*whole, *rounded) if 1 < each <= MAX_FACTOR):
            grow = Grow(factor, retries, up_to and f"{up_to}B")
            if all(grow.ladder(each[0], up_to or CEILING.most) == each for each in ladders):
                return grow
    return Grow(min(MAX_FACTOR, max(ratio, 2)), retries, f"{most}B")
