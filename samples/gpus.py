"""The number, vendor and node pool of a step's GPUs are chosen when the run starts."""

from kfp import components, dsl
from kubernetes.client import V1Toleration


def train():
    print("training")


train_op = components.create_component_from_func(train, base_image="python:3.12-slim")


@dsl.pipeline(name="gpus")
def pipeline(gpus: int = 1, vendor: str = "nvidia", os: str = "linux", pool: str = "gpu"):
    task = train_op().set_gpu_limit(gpus, vendor)
    task.add_node_selector_constraint("kubernetes.io/os", os)
    task.add_toleration(V1Toleration(key="pool", value=pool, effect="NoSchedule"))
