"""Refuses a run-time value where KFP or Argo takes only a literal."""

from __future__ import annotations

import inspect
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile
from types import FrameType
from typing import Any

from kubernetes import client as k8s

from kfp_resources.errors import ResourceError, TypeMismatch
from kfp_resources.package.argo_slots import PATCHED_INTEGERS
from kfp_resources.sizes.formula import Formula
from kfp_resources.sizes.text import Text
from kfp_resources.trace import patches
from kfp_resources.trace.kfp1 import private
from kfp_resources.trace.kfp1.values import is_run_time, leaves, misplaced_formula, plain

# The type of each of an op's attributes, as the Kubernetes client writes types.
_OP_TYPES = {
    private.CONTAINER: "V1Container",
    "_resource": "Resource",
    "sidecars": "list[UserContainer]",
    "init_containers": "list[UserContainer]",
    "volumes": "list[V1Volume]",
    "tolerations": "list[V1Toleration]",
    "affinity": "V1Affinity",
    **dict.fromkeys(["node_selector", "pod_labels", "pod_annotations"], "dict(str, str)"),
}
_KFP_MODELS = {"UserContainer": private.UserContainer, "Resource": private.Resource}
_LITERAL_OP_ATTRIBUTES = (
    *("retry_policy", "enable_caching"),
    *("file_outputs", "input_artifact_paths", "output_artifact_paths"),
)
_TAKES_A_TAG = ("str", "object")  # The second is an integer or a string.
_LIBRARIES = {"kfp", "kfp_resources", "kubernetes", *sys.stdlib_module_names}


class _LiteralNeeded(TypeMismatch):
    """A run-time value that KFP or Argo cannot take."""

    def __init__(self, value: object, field: str, why: str, step: str | None = None) -> None:
        found = next(leaf for leaf in leaves(plain(value)) if is_run_time(leaf))
        problem = f"{Text.of(found)} has no value until the run, but {why}"
        remedy = "Use a literal, or choose between literals with dsl.Condition"
        super().__init__(problem, remedy, step=step, field=field)


def check_op(op: Any, fields: dict[str, object]) -> None:
    """Checks a step. `fields` holds its attributes as plain data."""
    literals = {name: getattr(op, name, None) for name in _LITERAL_OP_ATTRIBUTES}
    if options := getattr(op, "execution_options", None):
        literals["max_cache_staleness"] = options.caching_strategy.max_cache_staleness
    for name, value in literals.items():
        if value is not None and is_run_time(value):
            raise _LiteralNeeded(value, name.replace("_", " "), "KFP takes only a literal there")
    for name, declared in _OP_TYPES.items():
        if name in fields:
            _check_types(fields[name], declared, name.lstrip("_"))


def check_pipeline_conf(conf: Any) -> None:
    """Checks what a ``dsl.PipelineConf`` sets for the whole pipeline."""
    for name, value in vars(conf).items():
        if name != "default_pod_node_selector" and is_run_time(plain(value)):
            why = "the whole pipeline's setting takes only a literal"
            raise _LiteralNeeded(value, f"PipelineConf.{name.lstrip('_')}", why)


def formula_as_text(formula: Formula) -> str:
    """Stands in for ``Formula.__str__``, by which KFP would write "n * 2" into a command."""
    if _module_of(sys._getframe(1)).startswith("kfp."):
        raise misplaced_formula(formula)
    return patches.formula_as_text(formula, sys._getframe(1))


@contextmanager
def explaining_kfp_errors() -> Iterator[None]:
    """Rewords the error of a KFP call that took a run-time value for a number, name or list."""
    try:
        yield
    except ResourceError:
        raise
    except (TypeError, AttributeError, ValueError) as error:
        for frame in _last_library_call(error):
            names, extra, keywords, local = inspect.getargvalues(frame)
            given = {
                name: local.get(name) for name in (*names, extra) if name not in (None, "self")
            }
            given |= local.get(keywords or "", {})
            # KFP raises a ValueError on purpose, and it may be about any of the arguments.
            is_clear = len(given) == 1 or not isinstance(error, ValueError)
            for name, value in given.items():
                if is_clear and is_run_time(plain(value)):
                    owner = local.get("self")
                    call = frame.f_code.co_name.replace("__init__", type(owner).__name__)
                    step = (
                        getattr(owner, "name", None) if isinstance(owner, private.BaseOp) else None
                    )
                    why = f"KFP reads it while compiling ({error})"
                    raise _LiteralNeeded(value, f"{name} of {call}()", why, step) from error
        raise


def _last_library_call(error: Exception) -> list[FrameType]:
    """KFP's frames under the user's last one; none if that called a component or the compiler."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    inner = list(takewhile(lambda f: _module_of(f).split(".")[0] in _LIBRARIES, reversed(frames)))
    in_kfp = [frame for frame in inner[::-1] if _module_of(frame).startswith(("kfp.", "kubern"))]
    is_dsl = in_kfp and not _module_of(in_kfp[0]).startswith(("kfp.components", "kfp.compiler"))
    return in_kfp if is_dsl else []


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _check_types(value: object, declared: str, path: str) -> None:
    """Argo decodes a template on submission, so a tag can stand only where a string does."""
    if declared in _TAKES_A_TAG or (not value and not isinstance(value, Formula)):
        return
    if isinstance(value, list):
        item_type = declared.removeprefix("list[").removesuffix("]")
        for i, item in enumerate(value):
            _check_types(item, item_type, f"{path}[{i}]")
    elif isinstance(value, dict):
        model: Any = _KFP_MODELS.get(declared) or getattr(k8s, declared, None)
        for attribute, key in model.attribute_map.items() if model else ():
            if key in value and key not in PATCHED_INTEGERS:
                # The client calls a quantity a string.
                inner = "quantity" if key == "divisor" else model.openapi_types[attribute]
                _check_types(value[key], inner, f"{path}.{key}")
    elif is_run_time(value):
        raise _LiteralNeeded(value, path, "Argo reads this field when the workflow is submitted")
