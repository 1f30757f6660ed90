"""One step of a workflow, read back to what its author asked for.

A step that has been read has no guard. Its containers' sizes are in their marks. Any other
run-time size stands in the template's own field, as a plain tag or as ``{{formulas.0}}``, and a
formula that is an argument stands as the input ``_1``, ``_2`` and so on.

The annotation holds only what the template cannot tell. So a step needs none if each size is a
literal or one value as it is. Beside the keys of `marks.dump` for the main container it has:

    containers   the marks of sidecars, init containers and a manifest's containers
    formulas     what each ``{{formulas.N}}`` stands for
    counts       the label of each of those that is a count, where a manifest takes text
    tags         what each guard's input stands for, outside the marks
    data         whether we wrote the manifest, so that its text is escaped and the policy covers it
    guard        false if values without arithmetic go unchecked
    own          the author's part of the fields that a mark adds to
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from kfp_resources.engines.guards import unescaped
from kfp_resources.package import argo_launcher, manifests
from kfp_resources.package.argo_graph import GUARD_INPUT, INPUT, INPUT_TAG, Graph, guard_ports, tag
from kfp_resources.package.manifests import dig, map_leaves
from kfp_resources.package.model import Container, Json
from kfp_resources.sizes import marks
from kfp_resources.sizes.formula import VALUE, Formula, quantity
from kfp_resources.sizes.mark import Mark, Place, RunTimeDevice
from kfp_resources.sizes.text import Ref, Text

ANNOTATION = "kfp-resources/marks"
SIZE_VARIABLE = "KFP_RESOURCES_SIZE"
NO_MARK = Mark()
SECTIONS = ("limits", "requests")

_GUARD_TAG = re.compile(r"\{\{inputs\.parameters\.(_[0-9]+)\}\}")
# What keeps a patch of ours from being JSON: a GPU type's further entries, and integers.
_FURTHER_ENTRIES = re.compile(r" \{\{inputs\.parameters\._[0-9]+\}\} (?=[\]}])")
_BARE_INTEGER = re.compile(
    r'("(?:activeDeadlineSeconds|tolerationSeconds|weight)": ?)'
    r"([0-9]*(?:\{\{inputs\.parameters\.[-\w]+\}\}[0-9]*)+)"
)
_LADDER = "asInt(retries)"


def stand_in(number: int) -> str:
    """The tag for one of a step's formulas."""
    return tag(f"formulas.{number}")


@dataclass(eq=False)
class StepContainer(Container):
    """A container of a step's pod, or of its manifest.

    Attributes:
        template: Its step's.
        key: Its key in the annotation.
        pod_list: The list that it is in, in a PodSpec. It is empty for one in a manifest.
        patched: Its ``resources`` in the step's patch, where someone has put a literal.
        is_noted: Whether the annotation had a mark for it.
    """

    template: Json = field(default_factory=dict)
    key: str = "main"
    pod_list: str = "containers"
    patched: Json = field(default_factory=dict)
    is_noted: bool = False

    @property
    def name(self) -> str:
        """Argo calls a step's own container ``main``, whatever its template says."""
        return "main" if self.key == "main" else str(self.spec.get("name") or "main")

    def command(self) -> list[Any]:
        return list(self.spec.get("args" if self.is_launched else "command") or ())

    def set_command(self, words: list[Any]) -> None:
        self.spec["args" if self.is_launched else "command"] = words

    def variables(self) -> list[Json]:
        return list(self.spec.get("env") or ())

    def set_variables(self, variables: list[Json]) -> None:
        set_or_remove(self.spec, "env", variables)

    @property
    def is_plain(self) -> bool:
        """Whether its marks hold only the sizes that its template had, as for most steps."""
        return self.asked is self.given and not self.is_noted

    @cached_property
    def is_launched(self) -> bool:
        """Whether its command is KFP's launcher, which takes the step's own as its arguments."""
        return argo_launcher.is_launched(self.spec)


class Step:
    """Reads a template that is no DAG, and edits it. Literals stay as they stand.

    Args:
        notes: What its annotation held.
        own_retries: The strategy of the DAG that was only there to retry it, if there was one.

    Attributes:
        containers: All that have marks. The first is `main`, if it has a pod of its own.
        formulas: What each stand-in in the template is for.
        own: As in the annotation.
        patch: What is left of its pod patch. None if that is no JSON, and so stays in the template.
        patch_text: That patch as it was.
        manifest: A resource step's manifest as data, if it may hold a size.
        has_guards: Whether it took any guard's result.
        is_guarded: Whether values without arithmetic were checked too.
        is_escaped: Whether run-time text was kept from changing the manifest's structure.
        kill_retries: The strategy with which it grew.
    """

    def __init__(self, template: Json, graph: Graph, notes: Json, own_retries: Json) -> None:
        self.template, self.graph = template, graph
        self.name: str = template["name"]
        self.is_data = bool(notes.get("data"))
        self.own: Json = notes.get("own", {})
        self.counts: dict[str, str] = notes.get("counts", {})
        self.formulas: dict[str, Formula] = {
            key: quantity(marks.load_value(data, self._wired))
            for key, data in notes.get("formulas", {}).items()
        }
        self._tags: dict[str, str] = notes.get("tags", {})
        self.has_guards = any(guard_ports(template, "inputs"))
        self.is_guarded: bool = notes.get("guard", self.has_guards)
        self.is_escaped = self.has_guards or bool(notes)
        self.patch_text: str = template.get("podSpecPatch") or ""
        self.patch = self._read_patch()
        self.manifest = self._read_manifest()
        self.containers = list(self._read_containers(notes))
        self.main = next((each for each in self.containers if each.key == "main"), None)
        self.kill_retries = self._read_retries(own_retries)
        if self.patch:
            self._take_back_placement(self.patch)
        if str(template.get("timeout")).startswith("{{=sprig.regexFind('invalid "):
            del template["timeout"]

    @property
    def given(self) -> Mark:
        """The main container's mark."""
        return self.main.given if self.main else NO_MARK

    def ref(self, name: str) -> Ref:
        """One of its inputs, labelled as the author knows it."""
        origin = self.graph.origin(self.name, name)
        return Ref(name, label=origin.item or str(origin))

    def known(self, ref: Ref) -> list[str]:
        return list(self.graph.origin(self.name, ref.name).known)

    def known_in(self, word: str) -> list[str]:
        """Likewise for a word of its command that is one input's tag."""
        match = INPUT_TAG.fullmatch(word)
        return self.known(Ref(match[1])) if match else []

    def formula_in(self, leaf: object) -> Formula | None:
        """What a value in the template stands for. A literal or a foreign tag gives None."""
        if not isinstance(leaf, str) or "{{" not in leaf:
            return None
        if leaf in self.formulas:
            return self.formulas[leaf]
        if match := INPUT_TAG.fullmatch(leaf):
            return Formula(VALUE, text=Text((self.ref(match[1]),)))
        pieces = INPUT_TAG.split(leaf)
        if any("{{" in piece for piece in pieces[::2]):
            return None
        parts = (self.ref(piece) if i % 2 else piece for i, piece in enumerate(pieces) if piece)
        return quantity(Text(tuple(parts)))

    def _wired(self, name: str) -> Ref:
        self.graph.wire(self.name, name)
        return self.ref(name)

    def _unguarded(self, data: object) -> Any:
        """Plain data with the author's value in place of each guard's input."""

        def authored(leaf: object) -> object:
            match = _GUARD_TAG.fullmatch(leaf) if isinstance(leaf, str) else None
            if not match or not self.has_guards:
                return leaf
            text = self._tags.get(match[1])
            if text is None and (operand := self.graph.operand_of(self.name, match[1])):
                text = tag(INPUT + operand)
            for name in INPUT_TAG.findall(text or ""):
                self.graph.wire(self.name, name)
            return text or leaf

        return map_leaves(authored, data)

    def _read_patch(self) -> Json | None:
        if not self.patch_text:
            return {}
        text = _FURTHER_ENTRIES.sub("", unescaped(self.patch_text))
        with suppress(ValueError):
            if isinstance(patch := json.loads(_BARE_INTEGER.sub(r'\1"\2"', text)), dict):
                del self.template["podSpecPatch"]
                return patch
        return None

    def _read_manifest(self) -> Any:
        text = dig(self.template, "resource", "manifest")
        if not isinstance(text, str) or not (self.is_escaped or "{{" in text):
            return None
        plain = unescaped(text)
        self.is_escaped = self.is_escaped or plain != text
        return self._unguarded(manifests.load(plain))

    def _read_containers(self, notes: Json) -> Iterator[StepContainer]:
        template, stored = self.template, notes.get("containers", {})
        if spec := template.get("container") or template.get("script"):
            main = self._read_container(spec, "main", "containers", notes)
            # An empty strategy retries without end, and growth would lose that.
            main.can_grow = self.patch is not None and template.get("retryStrategy") != {}
            volumes = template.get("volumes") or ()
            main.has_shm = any(dig(each, "emptyDir", "medium") == "Memory" for each in volumes)
            yield main
        for key, pod_list in (("sidecars", "containers"), ("initContainers", "initContainers")):
            for spec in template.get(key) or ():
                name = f"{key}.{spec.get('name')}"
                yield self._read_container(spec, name, pod_list, stored.get(name, {}))
        if self.is_data:
            for number, spec in enumerate(manifests.containers_in(self.manifest)):
                yield self._read_container(spec, str(number), "", stored.get(str(number), {}))

    def _read_container(self, spec: Json, key: str, pod_list: str, stored: Json) -> StepContainer:
        asked, given = marks.load(stored, self._wired) if stored else (NO_MARK, NO_MARK)
        container = StepContainer(
            self.name, spec, asked, given, template=self.template, key=key, pod_list=pod_list
        )
        for each in (self.patch or {}).get(pod_list) or ():
            if isinstance(each, dict) and each.get("name") == container.name:
                resources = each.get("resources")
                container.patched = resources if isinstance(resources, dict) else {}
        container.is_noted, has_sizes = bool(stored), any(given.items())
        found: dict[Place, Any] = {}
        for resources in (spec.get("resources") or {}, container.patched):
            found.update(self._take_sizes(resources, has_sizes, remove=bool(pod_list)))
        now = Mark.from_places(found)
        if has_sizes:
            container.asked, container.given = marks.with_edits(asked, given, now)
        elif stored:  # The trace leaves the sizes in the container.
            container.asked, container.given = asked.updated(now), given.updated(now)
        else:
            container.asked = container.given = now
        return container

    def _take_sizes(
        self, resources: Json, has_marks: bool, remove: bool
    ) -> Iterator[tuple[Place, object]]:
        """The sizes in some ``resources``, less those that a stored mark describes.

        Args:
            remove: Whether to take those with a run-time value out of `resources`.
        """
        for section in SECTIONS:
            sizes = resources.get(section)
            for key, value in list(sizes.items()) if isinstance(sizes, dict) else ():
                text = f"{key} {value}"
                if "{{" not in text:
                    yield Place(section, key), value
                    continue
                names = INPUT_TAG.findall(text)
                is_ours = _LADDER in text or any(map(GUARD_INPUT.fullmatch, names))
                if not has_marks or (remove and not is_ours):
                    name, size = self._unguarded([key, value])
                    device, formula = self.formula_in(name), self.formula_in(size)
                    if (device is None and "{{" in name) or (formula is None and "{{" in str(size)):
                        continue  # Someone else's expression.
                    resource = name if device is None else RunTimeDevice(device)
                    yield Place(section, resource), size if formula is None else formula
                if remove:
                    del resources[section][key]
                    set_or_remove(resources, section, sizes)

    def _read_retries(self, own: Json) -> Json | None:
        template = self.template
        on_kill = template.get("retryStrategy")
        # Straight from the trace, a step that is to grow still has its own strategy.
        if not (self.given.on_oom and "'137'" in str(dig(on_kill, "expression"))):
            on_kill = None
        else:
            own = {k: v for k, v in own.items() if k not in self.own.get("not_in_retries", ())}
            if "'invalid " in str(own.get("expression")):  # A released package does not list it.
                del own["expression"]
            set_or_remove(template, "retryStrategy", own)
        if "retryStrategy" in template:
            template["retryStrategy"] = self._unguarded(template["retryStrategy"])
        return on_kill

    def _take_back_placement(self, patch: Json) -> None:
        """Moves each field that has a run-time value from the patch to the template."""
        template, mark = self.template, self.given
        for key in ("tolerations", "affinity", "activeDeadlineSeconds"):
            is_by_type = key == "tolerations" and mark.gpu_types and key in patch
            if (is_by_type or "{{inputs." in str(patch.get(key))) and key not in template:
                set_or_remove(template, key, self._unguarded(patch.pop(key)))
        if isinstance(selector := patch.get("nodeSelector"), dict):
            for key in list(selector):
                own_key = self._unguarded(key)
                if own_key in mark.node_selector:
                    del selector[key]
                elif "{{inputs." in f"{key}{selector[key]}":
                    value = self._unguarded(selector.pop(key))
                    template.setdefault("nodeSelector", {})[own_key] = value
            set_or_remove(patch, "nodeSelector", selector)
        for i, volume in enumerate(template.get("volumes") or ()):
            for moved in list(patch.get("volumes") or ()):
                if moved.get("name") == volume.get("name") and "{{inputs." in str(moved):
                    template["volumes"][i] = self._unguarded(moved)
                    set_or_remove(patch, "volumes", [x for x in patch["volumes"] if x is not moved])


def is_literal(value: object) -> bool:
    return not (isinstance(value, Formula) and any(value.refs()))


def set_or_remove(owner: Json, key: str, value: object) -> None:
    """Sets a field, or leaves it out if it would be empty."""
    if value:
        owner[key] = value
    else:
        owner.pop(key, None)
