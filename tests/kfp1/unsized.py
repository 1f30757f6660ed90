"""Pipelines with no run-time size, which must compile as they do with stock KFP."""

from typing import NamedTuple

from kfp import components, dsl
from kfp.components import InputPath, OutputPath
from kubernetes import client as k8s

from tests.support import HAS_STOCK_V2, component, producer, report, train


def arguments(
    word: str = "a", count: int = 2, empty: str = "", ratio: float = 0.5, bare: str = "b"
):
    first = producer({"Two_Words": "x", "other": "y"})()
    train(note=f"{word}-{count}-{first.outputs['Two_Words']}")
    report(note=first.outputs["two_words"]).after(train(note=empty), train(note=bare))


def literal_sizes_and_options(word: str = "a"):
    task = train(note=word).set_cpu_request("0").set_cpu_limit("0.5").set_memory_limit("2048Mi")
    task.set_gpu_limit(2, "amd").set_ephemeral_storage_request("1G").set_memory_request(
        "1000000000"
    )
    task.add_resource_limit("rdma/hca", "1k").add_resource_limit("hugepages-2Mi", "4Mi")
    task.set_retry(3, "Always", "2m", 2, "1h").set_timeout(60).set_display_name("Train")
    task.add_node_selector_constraint("pool", "a").add_pod_label("team", "x")
    task.add_toleration(k8s.V1Toleration(key="k", value=word)).set_caching_options(False)
    task.add_affinity(k8s.V1Affinity(node_affinity=k8s.V1NodeAffinity()))
    task.add_env_variable(k8s.V1EnvVar("WORD", word)).add_pod_annotation("word", word)
    task.add_volume(k8s.V1Volume(name="a", empty_dir=k8s.V1EmptyDirVolumeSource(size_limit="1Gi")))
    task.add_sidecar(dsl.Sidecar("side", "busybox", "sleep", ["9"]).set_cpu_limit("100m"))
    task.add_init_container(dsl.UserContainer("init", "busybox", mirror_volume_mounts=True))
    task.execution_options.caching_strategy.max_cache_staleness = "P0D"
    report().add_pod_label("add-pod-env", "true").set_gpu_limit("1").set_timeout("30")


def groups(mode: str = "a", items: list = [1, 2], count: int = 1):  # noqa: B006
    made = producer({"items": "[1]", "word": "w"})()
    with dsl.Condition(mode == "a", name="first") as condition:
        with dsl.Condition(made.outputs["word"] != mode), dsl.Condition(count > 0):
            train(note=made.outputs["word"])
        with dsl.ParallelFor(items) as item:
            train(note=item)
    jobs = [{"a": 1, "b_c": mode}, {"a": 2, "b_c": made.outputs["word"]}]
    with dsl.ParallelFor(jobs) as item:
        report(note=item)
        with dsl.ParallelFor(["x", "y"]) as inner, dsl.Condition(item.a == 1):
            train(note=item.b_c).after(report(note=inner))
    with dsl.ParallelFor(made.outputs["items"]) as item:
        train(note=item.field)
    with dsl.SubGraph(parallelism=2), dsl.ParallelFor(made.outputs["items"]) as item:
        train(note=item)
    report().after(condition)


def exit_handler(word: str = "a"):
    with dsl.ExitHandler(report(note=word)):
        train(note=word)


def configuration():
    train()
    conf = dsl.get_pipeline_conf().set_timeout(9).set_parallelism(2).set_image_pull_policy("Never")
    conf.set_default_pod_node_selector("pool", "a").set_ttl_seconds_after_finished(5)
    conf.set_image_pull_secrets([k8s.V1LocalObjectReference("secret")])
    conf.add_op_transformer(lambda op: op.set_memory_limit("1Gi"))


def _write(rows: int, data_path: OutputPath("Dataset"), note: str = "x") -> NamedTuple(
    "Outputs", [("share", float), ("mlpipeline_metrics", str)]
):
    pass


def _read(data_path: InputPath("Dataset"), options: dict, flag: bool, share: float = 1):
    pass


def python_components(rows: int = 3):
    written = components.create_component_from_func(_write)(rows)
    read = components.create_component_from_func(_read, packages_to_install=["six"])
    with dsl.Condition(rows > 1):
        read(written.outputs["data"], '{"a": [1]}', True, written.outputs["share"])


def placeholders():
    data = producer({"data": "x"}, type="Model")().output
    inputs = [
        {"name": "model", "type": "Model"},
        {"name": "n", "type": "Integer", "default": "3", "optional": True},
        {"name": "absent", "type": "String", "optional": True},
        {"name": "unused", "type": "Float", "default": "1"},
    ]
    command = [
        {"concat": ["--n=", {"inputValue": "n"}]},
        {"if": {"cond": {"isPresent": "absent"}, "then": ["--absent", {"inputValue": "absent"}]}},
        {"inputPath": "model"},
        {"outputPath": "out"},
    ]
    component("uses all", command, inputs, [{"name": "out"}])(data)


def recursion(start: str = "a"):
    @dsl.graph_component
    def again(word):
        made = producer({"word": "w"})().after(train(note=word))
        with dsl.Condition(made.output == "w"):
            again(made.output)

    report().after(again(start))


def resources(name: str = "a"):
    claim = dsl.VolumeOp(name="disk", resource_name=name, size="1Gi")
    task = train().add_pvolumes({"/data": claim.volume})
    data = {"name": name, "version": "1.2.3", "count": "3"}
    made = dsl.ResourceOp(name="map", k8s_resource={"kind": "ConfigMap", "data": data})
    dsl.ContainerOp("Café au lait", "busybox", ["echo", made.output], pvolumes={"/d": task.pvolume})
    claim.delete().after(task)


@dsl.pipeline(name="With root", description="Text: it's\nlong", pipeline_root="gs://bucket/root")
def with_root(word: str = "yes"):
    for _ in range(12):
        train(note=word)


BOTH_MODES = [arguments, literal_sizes_and_options, groups, exit_handler, configuration]
BOTH_MODES += [python_components, placeholders, with_root]
V1_ONLY = [recursion, resources]  # Stock KFP gets these wrong in v2-compatible mode.
V2_ONLY = []

if HAS_STOCK_V2:
    from kfp.v2.dsl import Dataset, Input, Output
    from kfp.v2.dsl import component as v2_component

    @v2_component
    def _make(rows: int, data: Output[Dataset]) -> str:
        return ""

    @v2_component
    def _use(data: Input[Dataset], word: str, options: list):
        pass

    def v2_components(rows: int = 1):
        made = _make(rows)
        _use(made.outputs["data"], made.outputs["Output"], [1, 2])

    V2_ONLY.append(v2_components)
