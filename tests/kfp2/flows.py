"""Pipelines that use most of what a mark can hold, and the options to give them."""
# ruff: noqa: RUF013

from typing import List, NamedTuple  # noqa: UP035

from kfp import dsl, kubernetes

from kfp_resources import lookup, quantity, set_resources, size_of, when

component = dsl.component(base_image="python:3.12-slim", install_kfp_package=False)

POLICY = {
    "defaults": {"cpu": "250m", "memory": "256Mi"},
    "ceiling": {"memory": "6Gi", "nvidia.com/gpu": 4},
    "helper_image": "example.com/python:3",
    "gpu_types": {
        "l4": {"node_selector": {"card": "l4"}},
        "h100": {"node_selector": {"card": "h100"}, "tolerations": [{"key": "big", "value": "a"}]},
    },
}
SIZES = {
    "version": 1,
    "steps": {
        "index": {"samples": 9, "memory": {"base": "300Mi", "per_input": 2}, "cpu": 0.5},
        "fit-small": {"samples": 7, "memory": {"base": "1Gi"}},
    },
}


@dsl.container_component
def fit(note: str):
    return dsl.ContainerSpec("busybox", ["echo"], [note])


@dsl.container_component
def index(workers: int):
    return dsl.ContainerSpec("busybox", ["echo"], [workers])


@dsl.container_component
def write(data: dsl.Output[dsl.Dataset]):
    return dsl.ContainerSpec("busybox", ["touch", data.path])


@dsl.pipeline
def shard(gibibytes: int):
    with dsl.ParallelFor([1, 2]) as n:
        set_resources(fit(note="inner"), memory=quantity(gibibytes) * "1Gi", cpu=n, expose=True)


@dsl.pipeline(name="everything")
def everything(n: int = 2, memory: str = "2Gi", model: str = "8b", zone: str = "a"):
    last = set_resources(fit(note="last"), memory=quantity(memory) * n)
    with dsl.ExitHandler(last):
        size = size_of(write().outputs["data"]).output
        task = index(workers=quantity(n) * 2)
        set_resources(task, memory="64Gi", cpu=(1, 2), scales_with=size, expose=True)
        small = set_resources(fit(note="a"), gpu=1, gpu_type="h100", memory="4 GB", shm="1Gi")
        kubernetes.add_toleration(small.set_display_name("Small"), key="own", operator="Exists")
        kubernetes.add_node_selector(small, "pool", "own")
        with dsl.ParallelFor([{"m": "1Gi", "g": 1}, {"m": "9Gi", "g": 2}]) as item:
            card = lookup(model, {"8b": "l4", "70b": "h100"})
            set_resources(fit(note=item.m), memory=item.m, gpu=item.g, gpu_type=card)
            with dsl.If(n > 0):
                set_resources(fit(note="b"), memory=quantity(memory) * n, node_selector={"z": zone})
        fit(note="c").set_memory_limit(memory).set_cpu_limit("1")
        set_resources(fit(note="d"), gpu=when(quantity(n) > 1, 2, 1), record=False)
        kubernetes.CreatePVC(
            size=quantity(n) * "1Gi", access_modes=["ReadWriteOnce"], pvc_name=zone
        )
        shard(gibibytes=n)


@component
def measure(seed: int = 0) -> NamedTuple("Measured", [("rows", int), ("names", List[str])]):  # noqa: UP006
    return seed, ["a"]


@component
def use(
    text: str = "",
    rate: float = 0.0,
    flag: bool = False,
    more: dict = None,
    rows: list = None,
) -> str:
    return text


@component
def read(data: dsl.Input[dsl.Dataset]):
    print(data.path)


@component
def use_2(text: str = ""):
    print(text)


@dsl.pipeline(name="shared")
def shared(text: str = "a", n: int = 1):
    """Steps that share a component, and differ in each kind of argument."""
    first, second = measure(), measure(seed=n)
    use(text=text)
    use(text=f"{text}-{first.outputs['rows']}")
    use(rate=1.0, flag=True)
    use(rate=0.25, more={"depth": 9, "names": ["a", text]})
    use(more={"weight": 1.0, "depth": 9})
    use(rate=quantity(second.outputs["rows"]) / 2)
    use(text="shown").set_display_name("With a Name")
    use_2(text="another component")
    with dsl.ParallelFor(second.outputs["names"]) as name:
        named = use(text=name)
    use(rows=dsl.Collected(named.output))
    with dsl.ParallelFor([{"id": "a"}]) as item:
        use(text=item.id)
    with dsl.If(n > 1):
        use(text=f"rows: {first.outputs['rows']}")
    read(data=write().outputs["data"])
    read(data=dsl.importer("gs://a/b", dsl.Dataset).output)
