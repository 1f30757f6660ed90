"""Tells what kind of file a package is, and reads, transforms and writes it.

A file that is no package of KFP's is named for what it is.
"""

from __future__ import annotations

import json
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any

import yaml

from kfp_resources.errors import LargeWorkflowWarning, ResourceError, WrongCall, quote
from kfp_resources.files.documents import Unquoted, parse_documents
from kfp_resources.files.packages import (
    JSON,
    dump_yaml,
    is_misread_by_go,
    read_package,
    write_package,
)
from kfp_resources.package import passes
from kfp_resources.package.argo import V2_MARK, ArgoPackage
from kfp_resources.package.ir import IrPackage, is_ir
from kfp_resources.package.ir_graph import MARK, MARK_VARIABLE, at
from kfp_resources.package.model import Json, Options, Package
from kfp_resources.pod import recorder

_GIVE_A_PIPELINE = "Give a package that KFP compiled, or a pipeline's .py file"
_MODES = {"V1_LEGACY": "v1", "V2_COMPATIBLE": "v2-compatible"}
_WORKFLOWS = ("Workflow", "WorkflowTemplate", "ClusterWorkflowTemplate")
_HIDE_TEMPLATES = ("workflowTemplateRef", "templateRef", "inline")
_KFP2_DRIVERS = {"system-dag-driver", "system-container-driver"}

# etcd takes 1.5 MiB in a request, and a running workflow's status needs its share of that.
_STORABLE_BYTES = 2**20
_WARN_ABOVE = _STORABLE_BYTES * 0.8
# Up to Argo 3.5 a template travels to its pod in one variable, and Linux allows no longer one.
_LONGEST_TEMPLATE = 2**17


@dataclass
class PackageFile:
    """What a package holds.

    Attributes:
        name: What to call it in an error.
        header: The comments at its top. KFP 2 keeps a pipeline's description there.
        has_source: Whether it has just been traced.
    """

    name: str
    documents: list[Any]
    header: str = ""
    has_source: bool = False

    @classmethod
    def read(cls, path: Path, mode: object = None) -> PackageFile:
        """Reads a file. It must have been compiled in the `mode` of KFP 1.8, if one is given."""
        if not path.exists() or path.is_dir():
            raise WrongCall(f"there is no file {path}")
        package = cls.parse(read_package(path), str(path))
        package._check_mode(mode)
        return package

    @classmethod
    def parse(cls, text: str, name: str) -> PackageFile:
        comments = takewhile(lambda line: line.startswith("#"), text.splitlines(keepends=True))
        return cls(name, parse_documents(text, name), "".join(comments))

    @property
    def workflow(self) -> Json | None:
        """The Argo workflow in a package from KFP 1.8; None for one from KFP 2."""
        return None if any(map(is_ir, self.documents)) else _workflow_in(self.documents, self.name)

    def _check_mode(self, mode: object) -> None:
        if (wanted := mode_name(mode)) is None:
            return
        with self.reading():
            workflow = self.workflow
        if workflow is None:
            how = "for KFP 2, which has no modes"
        else:
            is_v2 = V2_MARK in at(workflow, "metadata", "annotations")
            how = f"in {'v2-compatible' if is_v2 else 'v1'} mode"
        if how != f"in {wanted} mode":
            raise WrongCall(f"{self.name} was compiled {how}", "Leave --mode out")

    def open(self) -> Package:
        """The passes' view of it, with all that an earlier compile has added taken out."""
        if self.workflow is not None:
            return ArgoPackage(self.documents[0])
        return IrPackage(self.documents, self.has_source)

    def transform(self, options: Options) -> None:
        with self.reading():
            passes.transform(self.open(), options)

    def write(self, path: str | os.PathLike[str]) -> None:
        """Writes it whole or not at all, in the format that the path's ending names."""
        if self.workflow is not None:
            write_package(self.as_yaml().encode(), path)
        elif not os.fspath(path).endswith(JSON):
            write_package(self.as_yaml().encode(), path, JSON)
        elif self.documents[1:]:
            problem = f"{os.fspath(path)} is JSON, which has no place for Kubernetes settings"
            raise ResourceError(problem, "End the name with .yaml")
        else:
            text = json.dumps(self.documents[0], indent=2, sort_keys=True)
            write_package(text.encode(), path, JSON)

    def as_yaml(self) -> str:
        if (workflow := self.workflow) is None:
            return self.header + _ir_as_yaml(self.documents)
        text = dump_yaml(self.documents[0])
        _warn_if_large(workflow, len(text))
        return text

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Names the package if it has a part that we stumble over.

        A package can hold anything, and the schemas are too large to check it against first.
        """
        try:
            yield
        except ResourceError:
            raise
        except RecursionError:
            raise ResourceError(f"{self.name} is nested too deeply", "Flatten it") from None
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            part = f"a part that cannot be read ({type(error).__name__}: {error})"
            if _is_handwritten(self.documents[0]):
                problem = f"{self.name} is an Argo workflow that KFP did not write, with {part}"
                raise ResourceError(problem, "Give a package that KFP compiled") from error
            remedy = "Compile it again if it was edited by hand"
            raise ResourceError(f"{self.name} has {part}", remedy) from error


def mode_name(mode: object) -> str | None:
    """A mode as the command line writes it, given that or KFP's own constant."""
    name = _MODES.get(getattr(mode, "name", ""), mode)
    if name is not None and name not in _MODES.values():
        raise WrongCall(f"{quote(mode)} is not a mode", "Use 'v1' or 'v2-compatible'")
    return None if name is None else str(name)


def features_in(spec: Json, keys: Sequence[str]) -> list[str]:
    """Which of some features of Argo's a workflow uses."""
    templates = spec.get("templates") or []
    tasks = [task for template in templates for task in at(template, "dag").get("tasks") or []]
    own = {key: value for key, value in spec.items() if key != "onExit"}  # KFP writes that one.
    return [key for key in keys if any(each.get(key) for each in (own, *templates, *tasks))]


def _warn_if_large(workflow: Json, yaml_length: int) -> None:
    """Warns, naming the largest steps. A workflow whose YAML is short is not measured."""
    if yaml_length < _LONGEST_TEMPLATE / 2:
        return
    templates = workflow["spec"]["templates"]
    sizes = {template["name"]: stored_size(template) for template in templates}
    total = sum(sizes.values()) + stored_size(
        [workflow.get("metadata"), workflow["spec"].get("arguments")]
    )
    steps = [template["name"] for template in templates if "dag" not in template]
    for name in (name for name in steps if sizes[name] > _LONGEST_TEMPLATE):
        warnings.warn(
            f"step '{name}' takes {sizes[name] // 1024:,} KiB, and Argo 3.5 or earlier cannot start"
            f" one above {_LONGEST_TEMPLATE // 1024} KiB. Move its code into its image; a job step"
            " also has embed_code=False.",
            LargeWorkflowWarning,
            stacklevel=5,
        )
    if total < _WARN_ABOVE:
        return
    largest = sorted(steps, key=sizes.__getitem__, reverse=True)[:3]
    warnings.warn(
        f"the workflow takes {total // 1024:,} KiB, and Kubernetes can store about"
        f" {_STORABLE_BYTES // 1024:,} KiB. The largest of its {len(steps):,} steps:"
        f" {', '.join(f'{name} ({sizes[name] / 1024:,.0f} KiB)' for name in largest)}."
        " Move code into images, or replace repeated steps with a ParallelFor.",
        LargeWorkflowWarning,
        stacklevel=5,
    )


def stored_size(value: object) -> int:
    return len(json.dumps(value, separators=(",", ":")))


def _workflow_in(documents: list[Any], name: str) -> Json:
    match documents:
        case [{"kind": kind} as document] if kind in _WORKFLOWS:
            return _checked(document, name)
        case [{"kind": "CronWorkflow", "spec": {"workflowSpec": spec}} as document]:
            return _checked({**document, "spec": spec}, name)
        case [{"pipelineSpec": spec}] if not str(spec.get("sdkVersion")).startswith("kfp-2."):
            raise ResourceError(
                f"{name} is a job for Vertex AI from the kfp.v2 compiler of KFP 1.8, which leaves"
                " run-time sizes out",
                "Move the pipeline to KFP 2 and install kfp2-resources",
            )
        case [{"pipelineSpec": _}]:
            raise ResourceError(
                f"{name} is a job for Vertex AI, with a pipeline and the values of one run",
                "Give the pipeline's own package, and the values with --params-file",
            )
        case [{"implementation": _}]:
            problem = f"{name} is a component, not a pipeline"
            raise ResourceError(problem, "Give a pipeline that uses it")
        case [{"kind": str(kind), "apiVersion": str(version)}]:
            raise ResourceError(f"{name} is a {kind} of {version}", _GIVE_A_PIPELINE)
        case [{"kind": str(first)}, {"kind": str(second)}, *_]:
            problem = f"{name} holds several of Kubernetes' objects: a {first}, then a {second}"
            raise ResourceError(problem, "Keep one workflow in each file")
        case [_, _, *_]:
            raise ResourceError(f"in {name}, a second document starts", "Keep one in each file")
    raise ResourceError(f"{name} is not a compiled pipeline", _GIVE_A_PIPELINE)


def _checked(workflow: Json, name: str) -> Json:
    spec = workflow["spec"]
    if _KFP2_DRIVERS.intersection(each.get("name") for each in spec.get("templates") or []):
        raise ResourceError(
            f"{name} is the workflow that KFP 2's backend makes for a run",
            "Give the IR, which is the package that was uploaded",
        )
    features = features_in(spec, _HIDE_TEMPLATES)
    if features or "entrypoint" not in spec:
        raise ResourceError(
            f"{name} is an Argo {workflow['kind']} with {', '.join(features) or 'no entrypoint'},"
            " which KFP does not write and the plan does not follow",
            _GIVE_A_PIPELINE,
        )
    return workflow


def _is_handwritten(document: object) -> bool:
    """Whether it is a workflow for Argo with no sign of KFP's compiler on it."""
    if not isinstance(document, dict) or "argoproj.io" not in str(document.get("apiVersion")):
        return False
    return "pipelines.kubeflow.org" not in str(document.get("metadata"))


def _ir_as_yaml(documents: list[Any]) -> str:
    """YAML as KFP writes it, but with quotes around what Go would take for a number."""
    # The dumper in C is several times faster, and folds long lines differently from KFP's. So a
    # package with nothing of ours in it goes through KFP's, and stays the same byte for byte.
    content = json.dumps(documents)
    is_ours = any(each in content for each in (MARK, MARK_VARIABLE, recorder.MARKER))
    return yaml.dump_all(documents, Dumper=_FastDumper if is_ours else _Dumper, sort_keys=True)


class _Representer(yaml.representer.SafeRepresenter, yaml.resolver.Resolver):
    def represent_data(self, data: object) -> yaml.Node:
        if isinstance(data, Unquoted):  # It stays whatever Go has taken it for.
            return yaml.ScalarNode(
                self.resolve(yaml.ScalarNode, data, (True, False)), str.__str__(data)
            )
        if isinstance(data, str):
            style = "'" if 1 < len(data) < 80 and is_misread_by_go(data) else None
            return yaml.ScalarNode("tag:yaml.org,2002:str", data, style=style)
        return super().represent_data(data)

    def ignore_aliases(self, data: object) -> bool:
        return True


class _Dumper(_Representer, yaml.SafeDumper):
    pass


class _FastDumper(_Representer, yaml.CSafeDumper):
    pass
