"""The plan of IR from the stock compiler, and the commands."""

import subprocess
import sys
import textwrap
from typing import Optional

import pytest
from kfp import dsl, kubernetes

from kfp_resources import preview, quantity, set_resources
from kfp_resources.plan.report import as_table
from tests.kfp2.support import (
    ROOT,
    SAMPLE_FOLDER,
    STOCK_COMPILER,
    cli,
    cli_plan,
    component,
    limits,
    measure,
    messages,
    planned,
    resources,
    train,
)

GPU = "nvidia.com/gpu"


def stock_plan(body, **parameters):
    @dsl.pipeline
    def pipeline(n: int = 2, text: str = "1Gi", unset: Optional[str] = None):  # noqa: UP045
        body(n=n, text=text, unset=unset)

    return planned(pipeline, parameters, compiler=STOCK_COMPILER())


def in_a_condition(n, text, **rest):
    with dsl.If(n > 0):
        train().set_memory_limit(text)


@pytest.mark.parametrize(
    "body, message",
    [
        (in_a_condition, "dangling input: nothing supplies pipelinechannel--text"),
        (lambda n, **p: train().set_cpu_limit(n), "parameter n (default) is not a string"),
        (
            lambda n, **p: train().set_accelerator_type(GPU).set_accelerator_limit(n),
            "drop it, and start the pod with no accelerator",
        ),
        (
            lambda **p: train().set_accelerator_type(GPU).set_gpu_limit(measure().outputs["gpus"]),
            "output measure.gpus is not a string",
        ),
        (lambda **p: train().set_accelerator_limit(1), "has no accelerator type"),
        (lambda **p: train().set_memory_limit("5000K"), "cannot parse '5000K'. Write 5M"),
        (lambda unset, **p: train().set_memory_limit(unset), "parameter unset"),
        (lambda **p: train().set_cpu_request("2").set_cpu_limit("1"), "above the limit"),
    ],
)
def test_what_the_driver_would_drop_or_fail_on(body, message):
    [found] = messages(stock_plan(body))

    assert found.startswith("train: ")
    assert message in found


def test_a_dangling_input_in_a_branch_that_is_not_taken_is_a_warning():
    plan = stock_plan(in_a_condition, n="0")

    assert not plan.failed
    assert "dangling input" in messages(plan, "warning")[0]


def test_an_overwritten_argument_is_a_warning(tmp_path):
    (tmp_path / "stock.py").write_text("""
from kfp import compiler, dsl

@dsl.container_component
def fit(memory_limit: str):
    return dsl.ContainerSpec("busybox", ["echo", memory_limit])

@dsl.pipeline
def pipeline(text: str = "1Gi"):
    fit(memory_limit="mine").set_memory_limit(text)

compiler.Compiler().compile(pipeline, "stock.yaml")
""")
    subprocess.run([sys.executable, "stock.py"], cwd=tmp_path, check=True)  # With no hook of ours.

    for plan in (preview(tmp_path / "stock.yaml"), preview(tmp_path / "stock.yaml", record=True)):
        assert "its own argument memory_limit" in messages(plan, "warning")[0]


@pytest.mark.parametrize("text, remedy", [("4GB", "Write 4G"), ("512m", "512Mi"), ("Gi", "4Gi")])
def test_a_whole_string_is_held_to_the_drivers_grammar_and_ours(text, remedy):
    plan = stock_plan(lambda text, **p: train().set_memory_limit(text), text=text)

    assert remedy in messages(plan)[0]


def test_a_parameter_of_the_wrong_type():
    assert (
        "parameter n: '1.5' is not of the declared type"
        in messages(stock_plan(lambda **p: train(), n="1.5"))[0]
    )


def test_what_is_not_known_is_said_so_field_by_field():
    @dsl.pipeline
    def pipeline(n: int = 2):
        size = measure()
        with dsl.If(size.outputs["gpus"] > 1):
            set_resources(train(), cpu=n, memory=quantity(size.outputs["memory"]) * 2)

    plan = planned(pipeline)

    assert resources(plan)[0]["limits"] == {"cpu": "2", "memory": "<measure.memory not yet known>"}
    assert plan.pods[-1].conditions == ["measure.gpus > 1"]
    assert "measure.memory * 2" in as_table(plan)


def test_a_loop_over_collected_outputs():
    @dsl.pipeline
    def pipeline():
        with dsl.ParallelFor([1, 2]):
            size = measure()
        with dsl.ParallelFor(forward(sizes=dsl.Collected(size.outputs["gpus"])).output) as gpus:
            set_resources(train(), gpu=gpus)

    assert limits(planned(pipeline), GPU) == ["<item not yet known>"]
    assert limits(planned(pipeline, {}, {"forward.Output": "[1, 4]"}), GPU) == ["1", "4"]


@component
def forward(sizes: list) -> list:
    return sizes


@pytest.mark.skipif(
    not hasattr(kubernetes, "add_node_affinity"), reason="this kfp-kubernetes has no node affinity"
)
def test_placement():
    @dsl.pipeline
    def pipeline(labels: dict = {"gpu": "a100"}):  # noqa: B006
        task = kubernetes.add_node_selector_json(train(), labels)
        kubernetes.add_toleration(task, "spot", "Exists", effect="NoExecute", toleration_seconds=5)
        kubernetes.add_node_affinity(task, [{"key": "zone", "operator": "In", "values": ["a"]}])
        kubernetes.set_timeout(task, 60)

    [pod] = planned(pipeline).pods

    assert pod.spec["nodeSelector"] == {"gpu": "a100"}
    assert pod.spec["tolerations"] == [
        {"key": "spot", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 5}
    ]
    assert "'key': 'zone'" in str(pod.spec["affinity"]["nodeAffinity"])
    assert pod.spec["activeDeadlineSeconds"] == 60
    assert "not a label value" in messages(planned(pipeline, {"labels": '{"gpu": "a b"}'}))[0]


@pytest.mark.parametrize(
    "sample, step, memory",
    [
        ("runtime_resource_request", "train", ["512Mi"]),
        ("formula", "index", ["192Mi"]),
        ("shards", "process", ["128Mi", "1Gi"]),
    ],
)
def test_run_finds_the_outputs_that_sizes_need(sample, step, memory):
    pods = cli_plan(SAMPLE_FOLDER / f"{sample}.py", "--run")["pods"]
    containers = [pod["spec"]["containers"][0] for pod in pods if pod["step"] == step]

    assert [each["resources"]["limits"]["memory"] for each in containers] == memory


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "pipeline.py"
    path.write_text(
        textwrap.dedent("""
        from kfp import dsl

        @dsl.container_component
        def count(n: int, total: dsl.OutputPath(int)):
            script = 'echo $(($0 * 2)) > "$1"'
            return dsl.ContainerSpec("busybox", ["sh", "-c", script, n, total])

        @dsl.container_component
        def train():
            return dsl.ContainerSpec("busybox", ["false"])

        @dsl.pipeline
        def inner(n: int):
            train().set_cpu_limit(2).set_memory_limit(f"{count(n=n).output}Gi")

        @dsl.pipeline
        def outer(n: int = 1):
            inner(n=n)
        """)
    )
    return path


@pytest.mark.parametrize(
    "options, memory",
    [
        (["--run", "-p", "n=3"], "6Gi"),
        (["--set-output", "count.total=5"], "5Gi"),
        (["--set-output", "count-total=5"], "5Gi"),
        ([], "<count.total not yet known>"),
    ],
)
def test_the_commands_need_no_install_and_pick_the_outer_pipeline(file, options, memory):
    package = file.with_suffix(".json")
    assert cli("compile", file, "-o", package).exit_code == 0

    pod = cli_plan(package, *options)["pods"][-1]

    assert pod["step"] == "train"
    assert pod["spec"]["containers"][0]["resources"] == {"limits": {"cpu": "2", "memory": memory}}


@pytest.mark.parametrize(
    "options, message",
    [
        (["--mode", "v1"], "--mode belongs to KFP 1.8"),
        (["-p", "m=1"], "no parameter 'm'"),
        (["--set-output", "count.sum=1"], "no output 'count.sum'"),
    ],
)
def test_wrong_calls(file, options, message):
    result = cli("plan", file, *options)

    assert result.exit_code == 2
    assert message in result.stderr


@pytest.mark.parametrize("rest", ["root: 3", "root: {dag: {tasks: {a: {}}}}", "---\n[1]"])
def test_a_broken_package_gets_a_short_message(rest, tmp_path):
    (tmp_path / "p.yaml").write_text(f"pipelineInfo: {{name: p}}\n{rest}\n")

    result = cli("plan", tmp_path / "p.yaml")

    assert result.exit_code == 1
    assert "Compile it again" in result.stderr


def test_an_argo_package_can_still_be_planned():
    assert cli_plan(ROOT / "test_data" / "v1" / "gpus.yaml")["pods"]


@pytest.mark.skipif(not hasattr(dsl, "TaskConfig"), reason="this kfp has no dsl.TaskConfig")
def test_sizes_for_a_task_config_are_not_the_pods_own():
    @dsl.component(base_image="python", task_config_passthroughs=[dsl.TaskConfigField.RESOURCES])
    def submit(config: dsl.TaskConfig):
        print(config.resources)

    @dsl.pipeline
    def pipeline(n: int = 2):
        set_resources(submit(), gpu=n)

    plan = planned(pipeline)
    [source] = plan.pods[-1].sources

    assert resources(plan, "submit") == [{}]
    assert (source.value, source.origin) == ("2", "parameter n (default), for its TaskConfig")
