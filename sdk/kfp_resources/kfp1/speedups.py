"""What makes KFP's compiler slow, swapped out. None of these changes the output.

The other large savings come with fixes: step names in `naming`, the ops' proxies in `setters`,
and a single pass of the C emitter in `documents`.
"""

from __future__ import annotations

import json
import sys
import typing
from collections.abc import Callable, Iterator
from functools import cache, cached_property, partial
from types import SimpleNamespace
from typing import Any

from kubernetes.client import Configuration

from kfp_resources.kfp1 import private


def swaps() -> Iterator[private.Swap]:
    """For the whole of a compile."""
    # Each Kubernetes model makes a Configuration of its own, which sets up logging again.
    configuration = cache(Configuration)
    for name, module in list(sys.modules.items()):
        if name.startswith("kubernetes.client.models.") and hasattr(module, "Configuration"):
            yield module, "Configuration", configuration
    # Each of KFP's own models works out its constructor's types again.
    yield *private.TYPE_HINTS, cache(typing.get_type_hints)
    # The same few names of inputs and outputs go through regular expressions for each step.
    for module, function in private.PURE_NAMING:
        yield module, function, cache(getattr(module, function))
    output_path = cache(private.output_file_name)  # A default argument, which no swap reaches.
    resolve = partial(private.resolve_command_line, output_path_generator=output_path)
    yield *private.COMMAND_LINE, resolve
    # Steps reach KFP as plain data that is theirs alone: it needs no converting and no copying.
    yield *private.MODEL_TO_JSON, _unchanged
    yield *private.DATA_PASSING_COPY, SimpleNamespace(deepcopy=_unchanged)


def template_swaps() -> Iterator[private.Swap]:
    """For once the user's code has run, and so can no longer change a component."""
    # Each use of a component describes the component again.
    for model in (private.ComponentSpec, private.ComponentReference):
        yield model, "to_dict", _once_for_copies(model.to_dict)
    yield *private.TEMPLATE_JSON, SimpleNamespace(dumps=_dumps)


class _Description(dict[str, Any]):
    """A component as plain data, which many steps share."""

    @cached_property
    def text(self) -> str:
        return json.dumps(self, sort_keys=True)


def _dumps(data: Any, **options: Any) -> str:
    return data.text if isinstance(data, _Description) else json.dumps(data, **options)


def _unchanged(value: Any) -> Any:
    return value


def _once_for_copies(to_dict: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Shares one result among shallow copies of a model."""
    results: dict[tuple[int, ...], tuple[Any, Any]] = {}

    def shared(model: Any) -> Any:
        fields = tuple(vars(model).values())
        key = tuple(map(id, fields))
        if key not in results:
            # Keeping the fields keeps their ids unique.
            results[key] = _Description(to_dict(model)), fields
        return results[key][0]

    return shared
