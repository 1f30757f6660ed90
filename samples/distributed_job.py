"""One step decides how many workers a job gets and how big they are; torchrun does the rest."""

from typing import NamedTuple

from kfp import dsl
from kfp.components import create_component_from_func

from kfp_resources import Job, Role, job_op, quantity

IMAGE = "pytorch/pytorch:2.5.1-cuda12.4-cudnn9-runtime"

ALL_REDUCE = """
import torch, torch.distributed as dist

dist.init_process_group("gloo")
total = torch.tensor(dist.get_rank() + 1)
dist.all_reduce(total)
print(f"rank {dist.get_rank()} of {dist.get_world_size()}: the sum is {total.item()}")
dist.destroy_process_group()
"""


def measure(shards: int) -> NamedTuple("Sizes", [("workers", int), ("bytes", int)]):
    return (shards + 3) // 4, 100 * 2**20


def report(name: str, state: str):
    print(f"{name} ended as {state}")


measure_op = create_component_from_func(measure, base_image="python:3.12-slim")
report_op = create_component_from_func(report, base_image="python:3.12-slim")


@dsl.pipeline(name="distributed-job")
def pipeline(shards: int = 8, queue: str = ""):
    sizes = measure_op(shards)
    worker = Role(
        "worker",
        IMAGE,
        ["torchrun", "--no-python", "python", "-c", ALL_REDUCE],
        replicas=sizes.outputs["workers"],
        cpu=("500m", 2),
        memory=quantity(sizes.outputs["bytes"]) * 3 + "1Gi",
        shm="256Mi",
    )
    train = job_op(Job("all-reduce", [worker], queue=queue, queue_timeout="1h"))
    report_op(train.outputs["name"], train.outputs["state"])
