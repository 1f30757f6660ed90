"""The same workflows for each tool: sizing steps, and steps with three run-time sizes.

Each function does its imports, and returns the work that is to be timed.
"""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

SHAPES = ("wide", "chained", "fan-out")
IMAGE = "python:3.12-slim"
OUTPUTS = ("cpu", "memory", "limit")


def measure(rows: int) -> NamedTuple("Sizes", [("cpu", str), ("memory", str), ("limit", str)]):
    return "2", f"{rows}Mi", f"{2 * rows}Mi"


def train(rows: int) -> None:
    print(rows)


def layout(shape: str, steps: int) -> Iterator[tuple[bool, bool]]:
    """For each sized step: whether it has a sizing step of its own, and one to wait for."""
    for i in range(steps - 1 if shape == "fan-out" else steps // 2):
        yield shape != "fan-out" or i == 0, shape == "chained" and i > 0


def with_kfp(compiler: Any, shape: str, steps: int, path: Path) -> Callable[[], None]:
    from kfp import components, dsl

    measure_op = components.create_component_from_func(measure, base_image=IMAGE)
    train_op = components.create_component_from_func(train, base_image=IMAGE)

    @dsl.pipeline(name="bench")
    def pipeline(rows: int = 100) -> None:
        sizer = task = None
        for own_sizer, waits in layout(shape, steps):
            if own_sizer:
                sizer = measure_op(rows).after(*[task] * waits)
            task = train_op(rows).set_cpu_limit(sizer.outputs["cpu"])
            task.set_memory_request(sizer.outputs["memory"])
            task.set_memory_limit(sizer.outputs["limit"])

    return lambda: compiler().compile(pipeline, str(path))


def stock(shape: str, steps: int, path: Path) -> Callable[[], None]:
    from kfp.compiler import Compiler

    return with_kfp(Compiler, shape, steps, path)


def ours(shape: str, steps: int, path: Path) -> Callable[[], None]:
    from kfp_resources import Compiler

    return with_kfp(Compiler, shape, steps, path)


def plan(shape: str, steps: int, path: Path) -> Callable[[], None]:
    """The table for the package that `ours` left, with every output given."""
    from kfp_resources import preview

    sizers = sum(own for own, _ in layout(shape, steps))
    names = ["measure", *(f"measure-{i}" for i in range(2, sizers + 1))]
    outputs = {
        f"{name}.{output}": value
        for i, name in enumerate(names)
        for output, value in zip(OUTPUTS, measure(100 + i), strict=True)
    }

    def work() -> None:
        planned = preview(path, outputs=outputs)
        if planned.failed or len(str(planned).splitlines()) < steps:
            raise SystemExit("the plan is incomplete")

    return work


def hera(shape: str, steps: int, path: Path) -> Callable[[], None]:
    """A template for each step, as KFP writes them, with a short command and plain tags."""
    import json

    from hera.workflows import DAG, Container, Parameter, Workflow, models

    tags = {name: f"{{{{inputs.parameters.{name}}}}}" for name in ("rows", *OUTPUTS)}
    resources = {
        "limits": {"cpu": tags["cpu"], "memory": tags["limit"]},
        "requests": {"memory": tags["memory"]},
    }
    rows = {"rows": "{{workflow.parameters.rows}}"}

    def step(name: str, inputs: list[str], **rest: Any) -> Any:
        command = ["python3", "-c", "import sys; print(sys.argv)", tags["rows"]]
        ports = [Parameter(name=each) for each in inputs]
        return Container(name=name, image=IMAGE, command=command, inputs=ports, **rest)

    def work() -> None:
        with Workflow(generate_name="bench-", entrypoint="bench", arguments={"rows": 100}) as flow:
            dag = DAG(name="bench")
            sizer = task = None
            for i, (own_sizer, waits) in enumerate(layout(shape, steps)):
                patch = json.dumps({"containers": [{"name": "main", "resources": resources}]})
                sized = step(f"train-{i}", ["rows", *OUTPUTS], pod_spec_patch=patch)
                if own_sizer:
                    files = [
                        Parameter(name=name, value_from=models.ValueFrom(path=f"/tmp/{name}"))
                        for name in OUTPUTS
                    ]
                    sizing = step(f"measure-{i}", ["rows"], outputs=files)
                with dag:
                    if own_sizer:
                        sizer = sizing(arguments=rows, dependencies=[task.name] if waits else None)
                    given = {
                        n: f"{{{{tasks.{sizer.name}.outputs.parameters.{n}}}}}" for n in OUTPUTS
                    }
                    task = sized(arguments=rows | given, dependencies=[sizer.name])
        path.write_text(flow.to_yaml())

    return work
