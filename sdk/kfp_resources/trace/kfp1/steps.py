"""One op to one Argo template."""

from __future__ import annotations

import json
import warnings
from typing import Any

from kfp import dsl

from kfp_resources.engines import guards
from kfp_resources.engines.guards import Tag, TagWriter
from kfp_resources.package import retries
from kfp_resources.sizes.kubernetes import whole_field
from kfp_resources.sizes.mark import Grow, Mark
from kfp_resources.sizes.options import Options
from kfp_resources.sizes.text import Ref
from kfp_resources.trace.kfp1 import arguments, literals, private, resources
from kfp_resources.trace.kfp1.data_passing import GUARDS, KEEP_INPUTS
from kfp_resources.trace.kfp1.manifests import JsonText, Manifest
from kfp_resources.trace.kfp1.placement import PodPlacement
from kfp_resources.trace.kfp1.pod_patch import PodPatch
from kfp_resources.trace.kfp1.speedups import ComponentAnnotations
from kfp_resources.trace.kfp1.tree import Tree
from kfp_resources.trace.kfp1.values import (
    PLACEHOLDER,
    JsonObject,
    ValueSource,
    fill,
    fixed_value,
    plain,
)
from kfp_resources.trace.kfp1.wiring import Wiring

_RETRY_FIELDS = ("num_retries", "backoff_factor", "backoff_duration", "backoff_max_duration")
_PLAIN_TYPES = frozenset([type(None), bool, int, float, str, list, dict])
_OTHER_FIELDS = ("affinity", "timeout", "display_name", *_RETRY_FIELDS)


class StepWriter:
    """Checks an op's sizes, gives its run-time values their tags, and has KFP write the rest.

    Attributes:
        outer_retries: The step's own retry strategy, if growth has taken its place.
    """

    def __init__(self, op: Any, tree: Tree, wiring: Wiring, asked: Mark, options: Options) -> None:
        self._op = op
        self._options = options
        self._asked = asked
        self._tree = tree
        self._wiring = wiring
        seen = list(private.declared_inputs(op))
        names = (*op.attrs_with_pipelineparams, *_OTHER_FIELDS)
        self._fields = {name: plain(getattr(op, name), seen) for name in names}
        self._fixed = {ValueSource.of(each): value for each in seen if (value := fixed_value(each))}
        literals.check_op(op, self._fields)
        self._formulas = arguments.formulas_of(op)
        self._formula_inputs: dict[ValueSource, str] = {}
        self.has_run_time_size = False
        self.outer_retries: JsonObject | None = None
        self._patch = PodPatch(op, tree, TagWriter(self._size_input, options.guard))

    def template(self, components: ComponentAnnotations) -> JsonObject:
        op, fields = self._op, self._fields
        grow = self._asked.on_oom
        manifest = None
        if isinstance(op, dsl.ResourceOp):
            manifest = Manifest(op, fields["k8s_resource"], self._patch, self._options.policy)
            fields["k8s_resource"] = manifest.data
        for name, content in fields.get("artifact_arguments", {}).items():
            if isinstance(content, JsonText):
                fields["artifact_arguments"][name] = content.with_tags(self._patch)
        self._guard_retries()
        self._fill_patch()
        for source, (formula, kind, label) in self._formulas.items():
            self._formula_inputs[source] = self._patch.argument(formula, kind, label)
        patch = self._patch_text()

        for source in map(ValueSource.of, private.declared_inputs(op)):
            self._input(source)
        self._separate_files()
        for name in op.dependent_names:
            self._wiring.run_after(op, name)
        for name, value in fields.items():
            setattr(op, name, value if _is_empty(value) else fill(value, self._plain_tag))
        op.attrs_with_pipelineparams, op.inputs = [], []  # Nothing is left for KFP to replace.
        annotations = components.take_from(op)
        template: JsonObject = private.op_to_template(op)

        self._declare_inputs(template)
        if patch:
            template["podSpecPatch"] = patch
        if reason := self._patch.writer.reason():
            template["timeout"] = f"{{{{={reason}}}}}"
        if grow:
            self._grow(template, grow)
        if notes := self._patch.notes:
            annotations[guards.NOTES_ANNOTATION] = json.dumps(notes, separators=(",", ":"))
        if manifest:
            template["resource"]["manifest"] = manifest.finish(template["resource"]["manifest"])
            if manifest.is_sized:  # KFP's cache key leaves the manifest out.
                annotations["pipelines.kubeflow.org/max_cache_staleness"] = "P0D"
        if annotations:
            template["metadata"].setdefault("annotations", {}).update(annotations)
        del self._patch  # It refers back to us, and the garbage collector is paused.
        return template

    def _fill_patch(self) -> None:
        fields, patch = self._fields, self._patch
        if main := fields.get(private.CONTAINER):
            if self._asked.expose:
                resources.expose(main, self._asked, patch)
            patch.container(main, self._asked, "containers")
        for name, pod_list in (("sidecars", "containers"), ("init_containers", "initContainers")):
            for container in fields[name]:
                asked = self._options.prepare(resources.of_container(container))
                patch.container(container, asked, pod_list)
        for volume in fields["volumes"]:
            patch.volume(volume)
        placement = PodPlacement(patch, self._asked)
        fields["node_selector"] = placement.node_selector(fields["node_selector"])
        fields["tolerations"] = placement.tolerations(fields["tolerations"])
        fields["affinity"] = placement.affinity(fields["affinity"])
        fields["timeout"] = patch.timeout(fields["timeout"])

    def _grow(self, template: JsonObject, grow: Grow) -> None:
        if self._tree.v2:
            warnings.warn(
                f"step '{self._op.name}', on_oom: KFP's launcher exits 1 when only the program"
                " under it is killed. In v2-compatible mode growth therefore needs Argo 3.5, or"
                " nodes that kill the whole container, as cgroup v2 does from Kubernetes 1.28.",
                stacklevel=2,
            )
        self.outer_retries = template.get("retryStrategy")
        template["retryStrategy"] = retries.on_kill(grow)
        if self.outer_retries:
            template[KEEP_INPUTS].append(json.dumps(self.outer_retries))
            if reason := self._patch.writer.reason():  # A refused step is not tried again.
                self.outer_retries["expression"] = f"{{{{={reason} == ''}}}}"

    def _guard_retries(self) -> None:
        fields, patch = self._fields, self._patch
        for name in (name for name in _RETRY_FIELDS if not _is_empty(fields[name])):
            label = "retry count" if name == "num_retries" else name.replace("_", " ")
            if name.endswith("duration"):
                value = patch.text(fields[name], label, guards.DURATION)
            else:
                value = patch.integer(fields[name], whole_field(label), bare=False)
            fields[name] = value.text if isinstance(value, Tag) else value

    def _separate_files(self) -> None:
        """KFP names a file after its source, and Argo refuses two of one name."""
        files, seen = self._fields.get("artifact_arguments", {}), set()
        for name in sorted(files.keys() & vars(self._op).get("input_artifact_paths", {})):
            if PLACEHOLDER.fullmatch(str(files[name])):
                source = ValueSource.of(files[name])
                if source in self._formula_inputs:  # For a plain tag KFP would look for a file.
                    files[name] = f"{{{{=inputs.parameters.{self._formula_inputs[source]}}}}}"
                elif self._op not in self._tree.parents:  # KFP makes no files for an exit task.
                    files[name] = source.workflow_tag
                elif source in seen:
                    repeated = self._wiring.repeat(self._op, source)
                    files[name] = f"{{{{inputs.parameters.{repeated}}}}}"
                seen.add(source)

    def _patch_text(self) -> str:
        patch = self._patch.spec
        return guards.to_json(fill(patch, self._plain_tag)) if patch else ""

    def _declare_inputs(self, template: JsonObject) -> None:
        parameters = [{"name": name} for name in self._wiring.inputs_of(self._op)]
        parameters += [{"name": s.argo_name, "value": value} for s, value in self._fixed.items()]
        if parameters:
            parameters.sort(key=lambda parameter: parameter["name"])
            template["inputs"] = {"parameters": parameters, **template.get("inputs", {})}
        writer = self._patch.writer
        template[KEEP_INPUTS] = [f"{{{{inputs.parameters.{x}}}}}" for x in writer.read_directly]
        template[GUARDS] = writer.guards

    def _input(self, source: ValueSource) -> str:
        if source in self._formula_inputs:
            return self._formula_inputs[source]
        if source in self._fixed:
            return source.argo_name
        self._tree.check_use(self._op, source)
        return self._wiring.take(self._op, source)

    def _size_input(self, ref: Ref) -> str:
        source = ValueSource.of(ref.name)
        if value := fixed_value(ref.origin):
            self._fixed[source] = value
        self.has_run_time_size = True
        return self._input(source)

    def _plain_tag(self, source: ValueSource) -> str:
        return f"{{{{inputs.parameters.{self._input(source)}}}}}"


def _is_empty(value: object) -> bool:
    return type(value) in _PLAIN_TYPES and not value
