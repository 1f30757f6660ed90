"""Memory and CPU as formulas over the size of an upstream file."""

from kfp import components, dsl
from kfp.components import InputPath, OutputPath

from kfp_resources import quantity, set_resources, size_of

IMAGE = "python:3.12-slim"


def download(mebibytes: int, data_path: OutputPath("Dataset")):
    with open(data_path, "wb") as file:
        file.truncate(mebibytes * 2**20)


def index(data_path: InputPath("Dataset")):
    import os

    print(f"{os.environ['OMP_NUM_THREADS']} threads, {os.environ['KFP_RESOURCES_MEMORY']} bytes")


download_op = components.create_component_from_func(download, base_image=IMAGE)
index_op = components.create_component_from_func(index, base_image=IMAGE)


@dsl.pipeline(name="formula")
def pipeline(mebibytes: int = 20):
    data = download_op(mebibytes).output
    size = quantity(size_of(data).output)
    set_resources(
        index_op(data),
        memory=(size * 3 + "100Mi").round_up("64Mi").clamp("128Mi", "64Gi"),
        cpu=(size / "100Mi").clamp("100m", 8),
        expose=True,
    )
