"""The compiler, `install()`, and what they leave of KFP."""

import subprocess
import sys

import kfp
import pytest
from kfp import components, dsl, kubernetes

from kfp_resources import Compiler, ResourceError, preview, quantity, set_resources
from tests.kfp2.support import (
    IS_OLDEST_KFP,
    STOCK_COMPILER,
    compile_text,
    compiled,
    limits,
    measure,
    planned,
    resources,
    shards,
    train,
)

GPU = "nvidia.com/gpu"


def literal_pipeline():
    @dsl.pipeline(display_name="Plain", pipeline_root="gs://bucket")
    def pipeline(n: int = 1):
        """Has no run-time size."""
        task = train().set_cpu_limit("0.5").set_memory_request("1024Mi").set_memory_limit("2G")
        task.set_accelerator_type("NVIDIA_TESLA_T4").set_accelerator_limit(2)
        kubernetes.add_node_selector(task, "disk", "ssd")
        with dsl.ParallelFor(shards().output) as shard, dsl.If(n > 0):
            train(note=shard.id)

    return pipeline


def test_no_run_time_size_gives_the_stock_package(request):
    stock = compile_text(literal_pipeline(), STOCK_COMPILER())

    assert compile_text(literal_pipeline()) == stock
    request.getfixturevalue("installed")
    assert compile_text(literal_pipeline()) == stock


def test_a_component_compiles_as_with_stock():
    assert compile_text(train) == compile_text(train, STOCK_COMPILER())


def test_stock_setters_are_repaired_also_in_inner_pipelines():
    @dsl.pipeline
    def inner(gpus: int):
        with dsl.If(gpus > 0):
            train().set_gpu_limit(gpus).set_memory_limit("5000K")

    @dsl.pipeline(display_name="Outer")
    def outer(gpus: int = 2, cpu: float = 1.5):
        inner(gpus=gpus)
        with dsl.ParallelFor([1]):
            measure().set_cpu_limit(cpu)

    before = compile_text(outer, STOCK_COMPILER())
    plan = planned(outer)

    assert resources(plan) == [{"limits": {"memory": "5M", GPU: "2"}}]
    assert limits(plan, "cpu", "measure") == ["1500m"]
    assert compiled(outer)["pipelineInfo"]["displayName"] == "Outer"
    assert compile_text(outer, STOCK_COMPILER()) == before


def test_a_literal_count_with_no_type_means_nvidia():
    @dsl.pipeline
    def pipeline():
        train().set_accelerator_limit(1)

    assert limits(planned(pipeline), GPU) == ["1"]


def test_after_install_the_setters_take_any_size(installed):
    @dsl.pipeline
    def pipeline(n: int = 2):
        size = measure()
        with dsl.If(n > 0):
            task = train().set_cpu_request(0.25).set_cpu_limit(size.outputs["cpu"])
            task.set_memory_request("1.5Gi").set_memory_limit(f"{n}Gi")
            task.set_accelerator_limit(quantity(n) * 2).set_accelerator_type("amd.com/gpu")

    plan = planned(pipeline, {}, {"measure.cpu": "1"}, kfp.compiler.Compiler())

    assert kfp.compiler.Compiler is kfp.client.client.compiler.Compiler is Compiler
    assert resources(plan) == [
        {
            "requests": {"cpu": "0.25", "memory": "1.5Gi"},
            "limits": {"cpu": "1", "memory": "2Gi", "amd.com/gpu": "4"},
        }
    ]


def test_our_names_need_neither_install_nor_our_compiler():
    @dsl.pipeline
    def pipeline(n: int = 2):
        train().set_memory_limit(quantity(n) * "1Gi").set_cpu_limit(n)

    plan = planned(pipeline, compiler=STOCK_COMPILER())

    assert resources(plan) == [{"limits": {"cpu": "2", "memory": "2Gi"}}]


def test_a_function_is_not_run_again_without_need():
    calls = []

    @dsl.pipeline
    def pipeline(n: int = 2):
        calls.append(set_resources(train(), cpu=n, memory="1 GB"))

    compile_text(pipeline)

    assert len(calls) == 1


def test_importing_changes_nothing():
    program = """
import sys, kfp, kfp.compiler, kfp.kubernetes

def state():
    modules = [m for name, m in sys.modules.items() if name.startswith(("kfp.dsl", "kfp.compiler"))]
    owners = modules + [v for m in modules for v in vars(m).values() if isinstance(v, type)]
    return {(id(owner), k): id(v) for owner in owners for k, v in vars(owner).items()}

before = state()
import kfp_resources
from kfp_resources import Grow, Job, ResourceError
assert before.items() <= state().items()
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize(
    "sizes, options, problem",
    [
        (lambda task, cpu: task.set_cpu_request("2").set_cpu_limit("1"), {}, "above the limit"),
        (lambda task, cpu: task.set_memory_limit("512"), {}, "512Mi"),
        (lambda task, cpu: task.set_memory_limit(cpu), {}, "from cpu"),
        (
            lambda task, cpu: set_resources(task, cpu=cpu),
            {"pipeline_parameters": {"cpu": "lots"}},
            "'lots'",
        ),
    ],
)
def test_a_failed_compile_leaves_the_old_package(sizes, options, problem, tmp_path):
    @dsl.pipeline
    def pipeline(cpu: str = "2"):
        sizes(train(), cpu)

    package = tmp_path / "pipeline.yaml"
    package.write_text("old")

    with pytest.raises(ResourceError, match=f"step 'train'.*{problem}"):
        Compiler().compile(pipeline, package, **options)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    "name, options",
    [
        *((f"p.{suffix}", {}) for suffix in ("yaml", "json", "zip", "tar.gz")),
        pytest.param(
            "p.yaml",
            {"kubernetes_manifest_format": True},
            marks=pytest.mark.skipif(IS_OLDEST_KFP, reason="this kfp writes no manifests"),
        ),
    ],
)
def test_each_format_can_be_planned(name, options, tmp_path):
    shm = None if name == "p.json" else "1Gi"  # JSON has no room for a second document.

    @dsl.pipeline
    def pipeline(n: int = 2):
        set_resources(train(), gpu=n, shm=shm)

    Compiler().compile(pipeline, tmp_path / name, pipeline_parameters={"n": 3}, **options)
    plan = preview(tmp_path / name)

    assert limits(plan, GPU) == ["3"]
    assert ("volumes" in plan.pods[-1].spec) == bool(shm)


def test_a_dict_default_is_written_and_shown_in_one_order():
    item = dict.fromkeys("hgfedcba", "1")

    @dsl.pipeline
    def pipeline(items: list = [item]):  # noqa: B006
        with dsl.ParallelFor(items) as each:
            set_resources(train(), cpu=each.a)

    assert f"[Default: [{dict(sorted(item.items()))}]]" in compile_text(pipeline)
    assert list(planned(pipeline).pods[0].items[0]) == sorted(item)


@pytest.mark.parametrize("first", [Compiler, STOCK_COMPILER])
def test_a_loaded_pipeline_is_repaired_like_any_other(first):
    @dsl.pipeline
    def pipeline(n: int = 2):
        train().set_cpu_limit(n)

    loaded = components.load_component_from_text(compile_text(pipeline, first()))

    assert limits(planned(loaded), "cpu") == ["2"]
