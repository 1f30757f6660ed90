"""One op to one Argo template."""

from __future__ import annotations

import json
import warnings
from typing import Any

from kfp import dsl

from kfp_resources.argo import tags
from kfp_resources.argo.tags import Tag, Tags
from kfp_resources.kfp1 import literals, private
from kfp_resources.kfp1.data_passing import KEEP_INPUTS
from kfp_resources.kfp1.manifests import JsonText, Manifest
from kfp_resources.kfp1.options import options_of, size_variables
from kfp_resources.kfp1.sizes import Sizes
from kfp_resources.kfp1.tree import Tree
from kfp_resources.kfp1.values import (
    PLACEHOLDER,
    Source,
    fill,
    fixed_value,
    plain,
)
from kfp_resources.kfp1.wiring import Wiring
from kfp_resources.sizing.errors import ResourceError
from kfp_resources.sizing.fields import whole_field
from kfp_resources.sizing.growth import Grow
from kfp_resources.sizing.text import Ref

_RETRY_FIELDS = ("num_retries", "backoff_factor", "backoff_duration", "backoff_max_duration")
_PLAIN_TYPES = frozenset([type(None), bool, int, float, str, list, dict])
_OTHER_FIELDS = ("affinity", "timeout", "display_name", *_RETRY_FIELDS)


class Step:
    """Checks an op's sizes, gives its run-time values their tags, and has KFP write the rest."""

    def __init__(self, op: Any, tree: Tree, wiring: Wiring, guard: bool) -> None:
        self._op = op
        self._tree = tree
        self._wiring = wiring
        seen = list(private.declared_inputs(op))
        names = (*op.attrs_with_pipelineparams, *_OTHER_FIELDS)
        self._fields = {name: plain(getattr(op, name), seen) for name in names}
        self._fixed = {Source.of(each): value for each in seen if (value := fixed_value(each))}
        literals.check_op(op, self._fields)
        self._size_inputs: set[str] = set()
        self._sizes = Sizes(op, tree, Tags(self._size_input, guard))

    def template(self) -> dict[str, Any]:
        op, fields = self._op, self._fields
        grow = options_of(op).on_oom
        manifest = None
        if isinstance(op, dsl.ResourceOp):
            manifest = Manifest(op, fields["k8s_resource"], self._sizes)
            fields["k8s_resource"] = manifest.data
        for name, content in fields.get("artifact_arguments", {}).items():
            if isinstance(content, JsonText):
                fields["artifact_arguments"][name] = content.with_tags(self._sizes)
        self._lift_retries(grow)
        self._lift_pod_sizes(grow)
        patch = self._patch()

        for source in map(Source.of, private.declared_inputs(op)):
            self._input(source)
        self._separate_files()
        for name in op.dependent_names:
            self._wiring.run_after(op, name)
        for name, value in fields.items():
            setattr(op, name, value if _is_empty(value) else fill(value, self._plain_tag))
        op.attrs_with_pipelineparams, op.inputs = [], []
        template: dict[str, Any] = private.op_to_template(op)

        self._declare_inputs(template)
        annotations = {}
        if patch:
            template["podSpecPatch"] = patch
        if checks := self._sizes.writer.checks():
            template["timeout"] = checks
        if grow:
            template["retryStrategy"] = _retry_on_kill(grow)
        if formulas := self._sizes.writer.formulas:
            annotations[tags.FORMULAS_ANNOTATION] = json.dumps(formulas, separators=(",", ":"))
        if manifest:
            template["resource"]["manifest"] = manifest.finish(template["resource"]["manifest"])
            if manifest.is_sized:  # KFP's cache key leaves the manifest out.
                annotations["pipelines.kubeflow.org/max_cache_staleness"] = "P0D"
        if annotations:
            template["metadata"].setdefault("annotations", {}).update(annotations)
        del self._sizes  # It refers back to us, and the collector is off during a compile.
        return template

    def _lift_pod_sizes(self, grow: Grow | None) -> None:
        fields, sizes = self._fields, self._sizes
        if main := fields.get(private.CONTAINER):
            if options_of(self._op).expose:
                main["env"] = [*size_variables(main), *main.get("env", [])]
            sizes.container(main, "containers", grow)
        for sidecar in fields["sidecars"]:
            sizes.container(sidecar, "containers")
        for container in fields["init_containers"]:
            sizes.container(container, "initContainers")
        for volume in fields["volumes"]:
            sizes.volume(volume)
        fields["node_selector"] = sizes.node_selector(fields["node_selector"])
        for name in ("tolerations", "affinity"):
            fields[name] = fields[name] and sizes.placement(name, fields[name])
        fields["timeout"] = sizes.timeout(fields["timeout"])

    def _lift_retries(self, grow: Grow | None) -> None:
        fields, sizes = self._fields, self._sizes
        policy = self._op.retry_policy
        given = [name for name in _RETRY_FIELDS if not _is_empty(fields[name])]
        if grow and self._tree.v2:
            warnings.warn(
                f"step '{self._op.name}', on_oom: KFP's launcher exits 1 when only the program"
                " under it is killed. In v2-compatible mode growth therefore needs nodes that kill"
                " the whole container, as cgroup v2 does from Kubernetes 1.28.",
                stacklevel=2,
            )
        if grow and (given or policy):
            raise ResourceError(
                "it cannot go with set_retry: Argo keeps one count of retries, so other failures"
                " would grow the memory too",
                "Remove one of the two",
                field="on_oom",
            )
        for name in given:
            label = "retry count" if name == "num_retries" else name.replace("_", " ")
            if name.endswith("duration"):
                value = sizes.text(fields[name], label, tags.DURATION)
            else:
                value = sizes.integer(fields[name], whole_field(label), bare=False)
            fields[name] = value.text if isinstance(value, Tag) else value

    def _separate_files(self) -> None:
        """KFP names a file after its source, and Argo refuses two of one name."""
        arguments, seen = self._fields.get("artifact_arguments", {}), set()
        for name in sorted(arguments.keys() & vars(self._op).get("input_artifact_paths", {})):
            if PLACEHOLDER.fullmatch(str(arguments[name])):
                source = Source.of(arguments[name])
                if self._op not in self._tree.parents:  # KFP makes no files for an exit task.
                    arguments[name] = source.workflow_tag
                elif source in seen:
                    repeated = self._wiring.repeat(self._op, source)
                    arguments[name] = f"{{{{inputs.parameters.{repeated}}}}}"
                seen.add(source)

    def _patch(self) -> str:
        patch = self._sizes.patch
        return tags.to_json(fill(patch, self._plain_tag)) if patch else ""

    def _declare_inputs(self, template: dict[str, Any]) -> None:
        parameters = [{"name": name} for name in self._wiring.inputs_of(self._op)]
        parameters += [{"name": s.argo_name, "value": value} for s, value in self._fixed.items()]
        if parameters:
            parameters.sort(key=lambda parameter: parameter["name"])
            template["inputs"] = {"parameters": parameters, **template.get("inputs", {})}
        template[KEEP_INPUTS] = [f"{{{{inputs.parameters.{name}}}}}" for name in self._size_inputs]

    def _input(self, source: Source) -> str:
        if source in self._fixed:
            return source.argo_name
        self._tree.check_use(self._op, source)
        return self._wiring.take(self._op, source)

    def _size_input(self, ref: Ref) -> str:
        source = Source.of(ref.name)
        if value := fixed_value(ref.origin):
            self._fixed[source] = value
        name = self._input(source)
        self._size_inputs.add(name)
        return name

    def _plain_tag(self, source: Source) -> str:
        return f"{{{{inputs.parameters.{self._input(source)}}}}}"


def _is_empty(value: object) -> bool:
    return type(value) in _PLAIN_TYPES and not value


def _retry_on_kill(grow: Grow) -> dict[str, Any]:
    # The policy is written out because KFP 2.17's Argo would default it to OnError.
    return {"limit": grow.retries, "retryPolicy": "OnFailure", "expression": tags.RETRY_ON_KILL}
