"""The source of the packages beside this file. Commit 9284fcd compiled them."""

from kfp import dsl

from kfp_resources import Elastic, Grow, Job, Role, job_op, quantity, when


@dsl.pipeline(name="stored-jobs")
def pipeline(n: int = 3, vendor: str = "amd", tag: str = "1"):
    trainer = Role(
        "trainer",
        f"app:{tag}",
        ["train"],
        replicas=n,
        memory=quantity(n) * "4Gi",
        gpu=1,
        gpu_vendor=vendor,
        gpu_type=when(quantity(n) > 2, "h100", "l4"),
        shm="10Gi",
    )
    server = Role("server", "app:1", ["serve"], memory="16Gi", gpu_type="l4", record=False)
    job_op(Job("train", [trainer, server], on_oom=Grow(retries=1)), "jobset")

    worker = Role("worker", "app:1", ["torchrun", "train.py"], cpu=2, memory="2Gi")
    job_op(Job("tune", [worker], elastic=Elastic(1, n), queue="research"))
