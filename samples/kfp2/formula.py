"""Memory and CPU as formulas over the size of an upstream file."""

from kfp import dsl

from kfp_resources import quantity, set_resources, size_of

IMAGE = "python:3.12-slim"


@dsl.component(base_image=IMAGE)
def download(mebibytes: int, data: dsl.Output[dsl.Dataset]):
    with open(data.path, "wb") as file:
        file.truncate(mebibytes * 2**20)


@dsl.component(base_image=IMAGE)
def index(data: dsl.Input[dsl.Dataset]):
    import os

    print(f"{os.environ['OMP_NUM_THREADS']} threads, {os.environ['KFP_RESOURCES_MEMORY']} bytes")


@dsl.pipeline(name="formula")
def pipeline(mebibytes: int = 20):
    data = download(mebibytes=mebibytes).output
    size = quantity(size_of(data).output)
    set_resources(
        index(data=data),
        memory=(size * 3 + "100Mi").round_up("64Mi").clamp("128Mi", "64Gi"),
        cpu=(size / "100Mi").clamp("100m", 8),
        expose=True,
    )
