"""What the commands need of KFP 2 to compile a pipeline file."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from kfp_resources.adapters.swaps import swapped
from kfp_resources.errors import WrongCall
from kfp_resources.kfp2 import private
from kfp_resources.kfp2.compiler import Compiler
from kfp_resources.kfp2.tracing import taking_over_all


@contextmanager
def collect_pipelines() -> Iterator[list[Any]]:
    """Gathers the pipelines that are defined meanwhile, less those that another one calls."""
    pipelines: list[Any] = []
    stock_init, stock_call = private.GraphComponent.__init__, private.GraphComponent.__call__

    def init(pipeline: Any, *args: Any, **kwargs: Any) -> None:
        stock_init(pipeline, *args, **kwargs)
        pipeline.__module__ = pipeline.pipeline_func.__module__  # As a decorated function has.
        pipelines.append(pipeline)

    def call(pipeline: Any, *args: Any, **kwargs: Any) -> Any:
        if private.Pipeline.get_default_pipeline() and pipeline in pipelines:
            pipelines.remove(pipeline)
        return stock_call(pipeline, *args, **kwargs)

    graph = private.GraphComponent
    with taking_over_all(), swapped([(graph, "__init__", init), (graph, "__call__", call)]):
        yield pipelines


def compiler_for(
    mode: str | None, guard: bool, launcher_image: str | None, **options: Any
) -> Compiler:
    if mode is not None:
        raise WrongCall("--mode belongs to KFP 1.8, and this is KFP 2", "Leave it out")
    return Compiler(launcher_image=launcher_image, guard=guard, **options)
