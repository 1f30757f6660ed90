"""Pipelines with the pods that they should give. The expectations are model-labelled.

They are checked against the plan, against a real API server, and against real Argo.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import pytest
from kfp import components, dsl
from kubernetes import client as k8s

from kfp_resources import quantity, set_resources
from tests.support import HAS_STOCK_V2, MODES, component, producer, report, train


@dataclass
class Case:
    """`pods` has, for each step, the sizes of each of its pods; `spec` is part of the first."""

    pipeline: object
    pods: dict
    parameters: dict = field(default_factory=dict)
    outputs: dict = field(default_factory=dict)
    container: str = "main"
    spec: dict = field(default_factory=dict)
    manifests: dict = field(default_factory=dict)
    retry: dict | None = None
    modes: tuple = tuple(MODES)


CASES = {}


def case(*pods, steps=None, **rest):
    """Registers a pipeline. Positional arguments are the sizes of the pods of `train`."""

    def register(function):
        name = function.__name__
        expected = {"train": list(pods)} if pods else {}
        pipeline = dsl.pipeline(name=name.replace("_", "-"))(function)
        CASES[name] = Case(pipeline, expected | (steps or {}), **rest)

    return register


def every_case():
    return [pytest.param(c, m, id=f"{name}-{m}") for name, c in CASES.items() for m in c.modes]


def contains(whole, part):
    """Whether `part` is in `whole`: dicts by their keys, lists by any of their items."""
    if isinstance(part, dict):
        return isinstance(whole, dict) and all(contains(whole.get(k), v) for k, v in part.items())
    if isinstance(part, list):
        return all(any(contains(item, each) for item in whole or []) for each in part)
    return whole == part


def measured(**outputs):
    return {f"measure-{name}": value for name, value in outputs.items()}


def _add_request_and_limit_cases(resource, low, high):
    def size(task, request, limit):
        setter = f"set_{resource.replace('-', '_')}"
        getattr(getattr(task, f"{setter}_request")(request), f"{setter}_limit")(limit)

    def from_parameters(low: str = high, high: str = high):
        size(train(), low, high)

    def from_outputs():
        sizes = producer({"low": low, "high": high})()
        size(train(), sizes.outputs["low"], sizes.outputs["high"])

    expected = {f"requests.{resource}": low, f"limits.{resource}": high}
    from_parameters.__name__ = f"{resource}_parameters"
    from_outputs.__name__ = f"{resource}_outputs"
    case(expected, parameters={"low": low, "high": high})(from_parameters)
    case(expected, outputs=measured(low=low, high=high))(from_outputs)


_add_request_and_limit_cases("cpu", "250m", "2")
_add_request_and_limit_cases("memory", "512Mi", "3Gi")
_add_request_and_limit_cases("ephemeral-storage", "20Mi", "60Mi")

measure_memory = producer({"memory": "3Gi"})
THREE_GI = {"limits.memory": "3Gi"}
MEASURED = measured(memory="3Gi")


@case({"limits.cpu": 2, "limits.memory": "1.5Gi", "limits.nvidia.com/gpu": 0})
def literals():
    train().set_cpu_limit(2).set_memory_limit("1.5Gi").set_gpu_limit(0)


@case({"requests.ephemeral-storage": "500k", "limits.ephemeral-storage": "500k"})
def literal_kilobytes():
    train().set_ephemeral_storage_request("500k").set_ephemeral_storage_limit("500K")


@case(
    {"requests.cpu": "200m", "limits.cpu": 1, "requests.memory": "256Mi", **THREE_GI},
    parameters={"memory": "3Gi"},
)
def literal_and_run_time_together(memory: str = "1Gi"):
    container = train().container.set_cpu_request("200m").set_cpu_limit("1")
    container.set_memory_request("256Mi").set_memory_limit(memory)


@case(THREE_GI, steps={"report": [THREE_GI]}, parameters={"n": "3"})
def f_strings(n: int = 1):
    train().set_memory_limit(f"{n}Gi")
    report().add_resource_limit("memory", f"{n}Gi")


@case({"limits.cpu": 2, **THREE_GI}, parameters={"max_memory": "3Gi", "CPU_Limit": "2"})
def parameter_names(max_memory: str = "1Gi", CPU_Limit: str = "1"):
    train().set_memory_limit(max_memory).set_cpu_limit(CPU_Limit)


@case(THREE_GI, outputs={"measure-Peak-Memory": "3Gi"})
def output_name_with_a_space():
    train().set_memory_limit(producer({"Peak Memory": "3Gi"})().outputs["Peak Memory"])


@case(THREE_GI, outputs=measured(memory="3Gi\n"))
def output_with_a_newline():
    train().set_memory_limit(producer({"memory": "3Gi\n"})().output)


@case(THREE_GI, outputs=MEASURED, modes=("v1",))
def untyped_output():
    train().set_memory_limit(producer({"memory": "3Gi"}, type=None)().output)


def estimate() -> NamedTuple("Sizes", [("cores", float), ("size", int)]):
    return 1.5, 2 * 1024**3


@case(
    {"limits.cpu": "1.5", "limits.memory": "2Gi"},
    outputs={"estimate-cores": "1.5", "estimate-size": "2147483648"},
)
def numeric_outputs():
    sizes = components.create_component_from_func(estimate, base_image="python:3.12-slim")()
    train().set_cpu_limit(sizes.outputs["cores"]).set_memory_limit(sizes.outputs["size"])


@case({"limits.cpu": 2, **THREE_GI}, parameters={"data": "b", "cpu": "2"}, outputs=MEASURED)
def beside_an_argument(data: str = "a", cpu: str = "1"):
    train(note=data).set_cpu_limit(cpu).set_memory_limit(measure_memory().output)


@case(THREE_GI, outputs=MEASURED)
def inputs_read_first(data: str = "a"):
    task = train(note=data)
    task.add_pod_label("input-count", str(len(task.inputs)))
    task.set_memory_limit(measure_memory().output)


@case(steps={"read": [THREE_GI]}, outputs=MEASURED, modes=("v1",))
def output_as_size_and_file():
    read = component("read", ["cat", {"inputPath": "sheet"}], [{"name": "sheet"}])
    size = measure_memory().output
    read(size).set_memory_limit(size)


@case(
    steps={"work": [{"limits.cpu": 2, **THREE_GI}]},
    parameters={"cpu": "2"},
    outputs={"size-up-memory": "3Gi"},
    modes=("v1",),
)
def bare_container_op(cpu: str = "1"):
    command = ["sh", "-c", "echo 3Gi > /tmp/m"]
    size = dsl.ContainerOp("Size Up", "busybox:1.36", command, file_outputs={"memory": "/tmp/m"})
    work = dsl.ContainerOp("work", "busybox:1.36", ["true"])
    work.set_memory_limit(size.output).set_cpu_limit(cpu)


if HAS_STOCK_V2:
    from kfp.v2.dsl import component as v2_component

    @v2_component
    def count(rows: int) -> str:
        return f"{rows}Mi"

    @v2_component
    def fit(rows: int):
        print(rows)

    @case(
        steps={"fit": [{"limits.memory": "300Mi"}]},
        parameters={"rows": "300"},
        outputs={"count-Output": "300Mi"},
        modes=("v2-compatible",),
    )
    def v2_components(rows: int = 10):
        fit(rows=rows).set_memory_limit(count(rows=rows).output)


@case(
    {"limits.nvidia.com/gpu": 2},
    steps={
        "train-2": [{"limits.amd.com/gpu": 2}],
        "train-3": [{"limits.nvidia.com/gpu": 2}],
        "train-4": [{"limits.nvidia.com/mig-1g.5gb": 2}],
    },
    parameters={"n": "2"},
)
def device_counts(n: int = 1):
    train().set_gpu_limit(n)
    train().set_gpu_limit(n, vendor="amd")
    train().set_gpu_limit(n, vendor="nvidia.com/gpu")
    train().add_resource_limit("nvidia.com/mig-1g.5gb", n)


@case(
    {"limits.amd.com/gpu": 2},
    steps={"report": [{"limits.amd.com/gpu": 1, "requests.amd.com/gpu": 1}]},
    parameters={"gpus": "2", "vendor": "amd"},
)
def gpu_vendor_parameter(gpus: int = 1, vendor: str = "nvidia"):
    train().set_gpu_limit(gpus, vendor)
    set_resources(report(), gpu=1, gpu_vendor=vendor)


@case({"limits.amd.com/gpu": 2}, outputs=measured(gpus="2", vendor="amd.com/gpu"))
def gpu_vendor_output():
    outputs = producer({"gpus": "2", "vendor": "amd.com/gpu"})().outputs
    train().set_gpu_limit(outputs["gpus"], outputs["vendor"])


@case({"limits.memory": "8Gi"}, parameters={"mode": "prod", "memory": "8Gi"})
def inside_a_condition(mode: str = "dev", memory: str = "1Gi"):
    with dsl.Condition(mode == "prod"):
        train().set_memory_limit(memory)
    with dsl.Condition(mode != "prod"):
        train().set_memory_limit(memory)


@case(THREE_GI, THREE_GI, parameters={"mode": "prod"}, outputs=MEASURED)
def producer_outside_groups(mode: str = "dev"):
    size = measure_memory().output
    with dsl.Condition(mode == "prod"), dsl.ParallelFor(["a", "b"]):
        train().set_memory_limit(size)


TWO_SIZES = [{"limits.memory": "1Gi"}, {"limits.memory": "2Gi"}]
TWO_JOBS = [{"limits.cpu": 1, "limits.memory": "1Gi"}, {"limits.cpu": 2, "limits.memory": "4Gi"}]
FOUR_PAIRS = [{"limits.cpu": c, "limits.memory": m} for c in (1, 2) for m in ("1Gi", "2Gi")]
JOBS = '[{"cpu": 1, "max_mem": "1Gi"}, {"cpu": 2, "max_mem": "4Gi"}]'


@case(*TWO_SIZES, steps={"report": TWO_SIZES})
def loop_item():
    with dsl.ParallelFor(["1Gi", "2Gi"]) as size:
        train().set_memory_limit(size)
        report().container.set_memory_limit(size)


@case(*TWO_JOBS)
def loop_item_fields():
    jobs = [{"name": "a", "cpu": "1", "value": "1Gi"}, {"name": "b", "cpu": "2", "value": "4Gi"}]
    with dsl.ParallelFor(jobs) as job:
        train(note=job.name).set_cpu_limit(job.cpu).set_memory_limit(job.value)


@case(*TWO_JOBS, outputs=measured(jobs=JOBS))
def loop_over_an_output():
    with dsl.ParallelFor(producer({"jobs": JOBS}, type="JsonArray")().output) as job:
        train().set_cpu_limit(job.cpu).set_memory_limit(job.max_mem)


@case(*FOUR_PAIRS, outputs=measured(sizes='["1Gi", "2Gi"]'))
def inner_loop_over_an_outer_list():
    sizes = producer({"sizes": '["1Gi", "2Gi"]'}, type="JsonArray")().output
    with dsl.ParallelFor(["1", "2"]) as cpu, dsl.ParallelFor(sizes) as memory:
        train().set_cpu_limit(cpu).set_memory_limit(memory)


@case(*FOUR_PAIRS, parameters={"sizes": "[1, 2]"})
def nested_loops_over_one_parameter(sizes: list):
    with dsl.ParallelFor(sizes) as cpu, dsl.ParallelFor(sizes) as memory:
        train().set_cpu_limit(cpu).set_memory_limit(f"{memory}Gi")


@case(*FOUR_PAIRS, parameters={"batch_sizes": "[1, 2]", "sizes": '["1Gi", "2Gi"]'})
def loop_names_that_overlap(batch_sizes: list, sizes: list):
    with dsl.ParallelFor(batch_sizes) as cpu, dsl.ParallelFor(sizes) as memory:
        train().set_cpu_limit(cpu).set_memory_limit(memory)


@case(*TWO_SIZES, steps={"report": []})
def loop_over_a_field_and_an_empty_loop():
    with dsl.ParallelFor([{"sizes": ["1Gi", "2Gi"]}]) as job, dsl.ParallelFor(job.sizes) as size:
        train().set_memory_limit(size)
    with dsl.ParallelFor([]) as nothing:
        report().set_memory_limit(nothing)


@case({"limits.cpu": 2, **THREE_GI}, outputs={"a.b-c": "2", "a-b.c": "3Gi"})
def outputs_with_one_argo_name():
    cpu, memory = producer({"b-c": "2"}, "a")().output, producer({"c": "3Gi"}, "a-b")().output
    with dsl.ParallelFor([0]):
        train().set_cpu_limit(cpu).set_memory_limit(memory)


@case({}, steps={"report": [{"limits.memory": "2Gi"}]}, parameters={"memory": "2Gi"})
def exit_task(memory: str = "1Gi"):
    with dsl.ExitHandler(report().set_memory_limit(memory)):
        train()


@case(THREE_GI, outputs=MEASURED)
def size_that_leaves_a_graph(data: str = "a"):
    made = []
    dsl.graph_component(lambda data: made.append(measure_memory()))(data)
    train().set_memory_limit(made[0].output)


@case(
    {"limits.memory": "2Gi", "limits.cpu": 2},
    {"limits.memory": "4Gi", "limits.cpu": 2},
    parameters={"memory": "2Gi", "cpu": "2"},
    outputs=measured(memory="4Gi", stage="last"),
)
def recursion(memory: str = "1Gi", stage: str = "first", cpu: str = "1"):
    @dsl.graph_component
    def attempt(size, stage):
        task = train().set_memory_limit(size).set_cpu_limit(cpu)
        after = producer({"memory": "4Gi", "stage": "last"})().after(task)
        with dsl.Condition(stage == "first"):
            attempt(after.outputs["memory"], after.outputs["stage"])

    attempt(memory, stage)


@case(THREE_GI, steps={"report": [THREE_GI]}, parameters={"memory": "3Gi"})
def op_transformer(memory: str = "1Gi"):
    train()
    report()
    dsl.get_pipeline_conf().add_op_transformer(lambda op: op.set_memory_limit(memory))


@case({"limits.memory": "256Mi"}, container="cache", parameters={"memory": "256Mi"})
def sidecar(memory: str = "64Mi"):
    cache = dsl.Sidecar("cache", "busybox:1.36", command=["sleep", "600"])
    train().add_sidecar(cache.set_memory_limit(memory))


@case({"limits.cpu": "1500m"}, container="fetch", parameters={"cpu": "3"})
def init_container(cpu: int = 1):
    fetch = dsl.UserContainer("fetch", "busybox:1.36", command=["true"])
    train().add_init_container(fetch.set_cpu_limit(quantity(cpu) / 2))


@case(
    {},
    parameters={"shm": "2Gi"},
    spec={"volumes": [{"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": "2Gi"}}]},
)
def shared_memory(shm: str = "64Mi"):
    task = train()
    task.add_volume(k8s.V1Volume(name="shm", empty_dir=k8s.V1EmptyDirVolumeSource("Memory", shm)))
    task.container.add_volume_mount(k8s.V1VolumeMount(name="shm", mount_path="/dev/shm"))


@case(
    {"limits.memory": "2Gi"},
    parameters={"os": "linux", "memory": "2Gi"},
    spec={"nodeSelector": {"kubernetes.io/os": "linux", "kubernetes.io/hostname": "node1"}},
)
def node_selector(os: str = "windows", memory: str = "1Gi"):
    task = train().set_memory_limit(memory).add_node_selector_constraint("kubernetes.io/os", os)
    task.add_node_selector_constraint("kubernetes.io/hostname", "node1")


@case({}, parameters={"pool": "gpu"}, spec={"tolerations": [{"key": "pool", "value": "gpu"}]})
def toleration(pool: str = "cpu"):
    train().add_toleration(k8s.V1Toleration(key="pool", value=pool, effect="NoSchedule"))


@case(
    {},
    parameters={"pool": "gpu", "seconds": "90"},
    spec={"tolerations": [{"value": "gpu", "tolerationSeconds": 90}]},
)
def toleration_seconds(pool: str = "cpu", seconds: int = 1):
    train().add_toleration(k8s.V1Toleration("NoExecute", "pool", "Equal", seconds, pool))


def _preference(weight, zone):
    term = {"matchExpressions": [{"key": "zone", "operator": "In", "values": [zone]}]}
    preferred = [{"weight": weight, "preference": term}]
    return {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}}


@case({}, parameters={"zone": "b"}, spec={"affinity": _preference(1, "b")})
def affinity(zone: str = "a"):
    train().add_affinity(_preference(1, zone))


@case({}, parameters={"zone": "b", "weight": "7"}, spec={"affinity": _preference(7, "b")})
def affinity_weight(zone: str = "a", weight: int = 1):
    train().add_affinity(_preference(weight, zone))


@case({}, parameters={"seconds": "600"}, spec={"activeDeadlineSeconds": 600})
def timeout(seconds: int = 60):
    train().set_timeout(seconds)


@case(
    {},
    parameters={"tries": "3", "wait": "2m"},
    retry={"limit": "3", "backoff": {"duration": "2m", "factor": "3"}},
)
def retries(tries: int = 1, wait: str = "1s"):
    train().set_retry(tries, backoff_duration=wait, backoff_factor=tries)


def _job(workers, memory, word):
    box = {"name": "work", "image": "busybox:1.36", "command": ["echo", word, "1e9"]}
    pod = {"restartPolicy": "Never", "containers": [box | {"resources": {"limits": memory}}]}
    spec = {"parallelism": workers, "template": {"spec": pod}}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "work"}, "spec": spec}


HOSTILE = 'it\'s "a"\nb: \\c'


@case(
    parameters={"workers": "2", "memory": "2 GiB", "word": HOSTILE},
    manifests={"job": _job(2, {"memory": "2Gi"}, HOSTILE)},
)
def resource_step(workers: int = 1, memory: str = "1Gi", word: str = "a"):
    dsl.ResourceOp(name="job", k8s_resource=_job(workers, {"memory": memory}, word))


@case(
    {"limits.memory": "2Gi"},
    parameters={"disk": "20Gi", "memory": "2Gi"},
    outputs={"disk-name": "scratch"},
    manifests={"disk": {"spec": {"resources": {"requests": {"storage": "20Gi"}}}}},
)
def volume_step(disk: str = "1Gi", memory: str = "1Gi"):
    claim = dsl.VolumeOp(name="disk", resource_name="scratch", size=disk, modes=["ReadWriteOnce"])
    train().add_pvolumes({"/scratch": claim.volume}).set_memory_limit(memory)
