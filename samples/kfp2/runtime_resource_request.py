"""One step works out the CPU and memory that the next one gets. Strings need no extra step."""

from typing import NamedTuple

from kfp import dsl

from kfp_resources import Compiler, set_resources

IMAGE = "python:3.12-slim"


@dsl.component(base_image=IMAGE)
def measure(rows: int) -> NamedTuple("Sizes", [("cpu", str), ("memory", str)]):
    mebibytes = 256 + rows * 2048 // 2**20  # Two KiB a row, and room for Python itself.
    return ("2" if rows > 1_000_000 else "500m"), f"{mebibytes}Mi"


@dsl.component(base_image=IMAGE)
def train(rows: int):
    print(f"training on {rows} rows")


@dsl.pipeline(name="runtime-resource-request")
def pipeline(rows: int = 131_072):
    size = measure(rows=rows)
    set_resources(train(rows=rows), cpu=size.outputs["cpu"], memory=size.outputs["memory"])


if __name__ == "__main__":
    Compiler().compile(pipeline, "runtime_resource_request.yaml")
