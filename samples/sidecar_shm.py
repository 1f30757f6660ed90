"""A sidecar and /dev/shm, both sized by pipeline parameters."""

from kfp import components, dsl

from kfp_resources import set_resources


def train():
    import shutil

    print(f"/dev/shm holds {shutil.disk_usage('/dev/shm').total} bytes")


train_op = components.create_component_from_func(train, base_image="python:3.12-slim")


@dsl.pipeline(name="sidecar-shm")
def pipeline(memory: str = "1Gi", shm: str = "256Mi", cache: str = "64Mi"):
    sidecar = dsl.Sidecar("cache", "busybox:1.36", command=["sleep", "3600"])
    sidecar.set_memory_limit(cache)
    set_resources(train_op(), memory=memory, shm=shm).add_sidecar(sidecar)
