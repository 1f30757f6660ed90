"""One step works out the CPU and memory that the next one gets."""

from typing import NamedTuple

from kfp import components, dsl

from kfp_resources import Compiler

IMAGE = "python:3.12-slim"


def measure(rows: int) -> NamedTuple("Sizes", [("cpu", str), ("memory", str)]):
    mebibytes = 256 + rows * 2048 // 2**20  # Two KiB a row, and room for Python itself.
    return ("2" if rows > 1_000_000 else "500m"), f"{mebibytes}Mi"


def train(rows: int):
    print(f"training on {rows} rows")


measure_op = components.create_component_from_func(measure, base_image=IMAGE)
train_op = components.create_component_from_func(train, base_image=IMAGE)


@dsl.pipeline(name="runtime-resource-request")
def pipeline(rows: int = 131_072):
    size = measure_op(rows)
    train_op(rows).set_cpu_limit(size.outputs["cpu"]).set_memory_limit(size.outputs["memory"])


if __name__ == "__main__":
    Compiler().compile(pipeline, "runtime_resource_request.yaml")
