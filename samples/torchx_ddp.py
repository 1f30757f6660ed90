"""TorchX's own components as steps, with one step deciding the number and size of the nodes."""

from typing import NamedTuple

from kfp import dsl
from kfp.components import create_component_from_func
from torchx.components import dist, utils

from kfp_resources.torchx import container_from_app, resource_from_app

IMAGE = "pytorch/pytorch:2.5.1-cuda12.4-cudnn9-runtime"

ALL_REDUCE = """
import sys, torch, torch.distributed as dist
dist.init_process_group("gloo")
total = torch.tensor(dist.get_rank() + 1)
dist.all_reduce(total)
print(f"{sys.argv[1]}: rank {dist.get_rank()} of {dist.get_world_size()} has {total.item()}")
dist.destroy_process_group()
"""


def measure(shards: int) -> NamedTuple("Sizes", [("nodes", int), ("megabytes", int)]):
    return (shards + 3) // 4, 1024 + 16 * shards


measure_op = create_component_from_func(measure, base_image="python:3.12-slim")


@dsl.pipeline(name="torchx-ddp")
def pipeline(shards: int = 8, title: str = "trial", queue: str = "default"):
    sizes = measure_op(shards)

    app = dist.ddp(
        *("python", "-c", ALL_REDUCE, str(title)),
        script="--no-python",  # The program is on the command line, so any PyTorch image will do.
        name="all-reduce",
        image=IMAGE,
        j="1x1",
        cpu=1,
        env={"TORCHX_TRACKING_RUN_NAME": "all-reduce", "LOGLEVEL": "WARNING"},
    )
    (role,) = app.roles
    role.name = "worker"
    role.num_replicas = sizes.outputs["nodes"]
    role.resource.memMB = sizes.outputs["megabytes"]
    train = resource_from_app(app, queue=queue)

    summary = {"type": "markdown", "storage": "inline", "source": f"# {title}\nIt has finished."}
    container_from_app(
        utils.echo(msg=f"{train.outputs['name']} has finished", image="busybox:1.36"),
        ui_metadata={"outputs": [summary]},
    )
