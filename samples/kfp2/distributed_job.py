"""One step decides how many workers a job may have; the job finds how many are worth having."""

from kfp import dsl

from kfp_resources import Elastic, Job, Role, job_op, quantity

IMAGE = "python:3.12-slim"


@dsl.component(base_image=IMAGE)
def count_workers(shards: int) -> int:
    return (shards + 3) // 4


@dsl.component(base_image=IMAGE)
def report(name: str, state: str):
    print(f"{name} ended as {state}")


@dsl.pipeline(name="distributed-job")
def pipeline(image: str = "example.com/trainer:1", shards: int = 8, gpus: int = 1, queue: str = ""):
    worker = Role(
        "worker", image, ["torchrun", "train.py"], gpu=gpus, memory=quantity(gpus) * "16Gi"
    )
    elastic = Elastic(min_replicas=1, max_replicas=count_workers(shards=shards).output)
    train = job_op(Job("train", [worker], queue=queue, elastic=elastic))
    report(name=train.outputs["name"], state=train.outputs["state"])
