"""A GPU count from an int parameter, with memory to match, and a sized exit task."""

from kfp import dsl

from kfp_resources import quantity, set_resources

IMAGE = "python:3.12-slim"


@dsl.component(base_image=IMAGE)
def train(gpus: int):
    print(f"training on {gpus} GPUs")


@dsl.component(base_image=IMAGE)
def archive(status: dsl.PipelineTaskFinalStatus):
    print(f"archiving a run that ended as {status.state}")


@dsl.pipeline(name="gpus")
def pipeline(gpus: int = 2, vendor: str = "nvidia", archive_gibibytes: float = 1.5):
    with dsl.ExitHandler(set_resources(archive(), memory=f"{archive_gibibytes}Gi")):
        with dsl.If(gpus > 0):
            memory = quantity(gpus) * "16Gi"
            set_resources(train(gpus=gpus), gpu=gpus, gpu_vendor=vendor, memory=memory, shm="2Gi")
        with dsl.Else():
            set_resources(train(gpus=0), cpu=4, memory="8Gi")
