"""What the commands need of KFP 1.8 to compile a pipeline file."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from kfp import dsl

from kfp_resources.kfp1 import private
from kfp_resources.kfp1.compiler import Compiler

_MODES = {
    "v1": dsl.PipelineExecutionMode.V1_LEGACY,
    "v2-compatible": dsl.PipelineExecutionMode.V2_COMPATIBLE,
}


@contextmanager
def collect_pipelines() -> Iterator[list[Any]]:
    """Gathers the functions that ``@dsl.pipeline`` decorates meanwhile."""
    pipelines: list[Callable[..., Any]] = []
    with private.swapped([(*private.PIPELINE_DECORATOR, pipelines.append)]):
        yield pipelines


def compiler_for(mode: str | None, guard: bool, launcher_image: str | None) -> Compiler:
    return Compiler(_MODES[mode or "v1"], launcher_image, guard)
