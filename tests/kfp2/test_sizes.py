"""The final pods, for each source of a size and each place that a task can be in."""

import contextlib
from typing import Dict, List, Optional  # noqa: UP035 - KFP reads item types from these.

import pytest
from kfp import dsl, kubernetes

from kfp_resources import Compiler, ResourceError, quantity, set_resources, size_of
from kfp_resources.sizes.kubernetes import parse_quantity
from tests.kfp2.support import (
    STEPS,
    cli_plan,
    compiled,
    component,
    limits,
    make_data,
    measure,
    messages,
    planned,
    resources,
    shards,
    sizing_steps,
    train,
)
from tests.spellings import SPELLINGS

GPU = "nvidia.com/gpu"
MEASURED = {"measure.cpu": "500m", "measure.memory": "2Gi", "measure.gpus": "2"}
SHARDS = {"shards.Output": '[{"id": "a", "gib": 1}, {"id": "b", "gib": 2.5}]'}


def test_whole_strings_need_no_sizing_step():
    @dsl.pipeline
    def pipeline(memory: str = "1Gi", gpus: str = "1"):
        set_resources(train(), cpu=("250m", measure().outputs["cpu"]), memory=memory, gpu=gpus)

    plan = planned(pipeline, {"memory": "3Gi"}, MEASURED)

    assert resources(plan) == [
        {
            "requests": {"cpu": "250m", "memory": "3Gi"},
            "limits": {"cpu": "500m", "memory": "3Gi", GPU: "1"},
        }
    ]
    assert not sizing_steps(plan)


def test_numbers_f_strings_and_formulas_share_one_sizing_step():
    @dsl.pipeline
    def pipeline(n: int = 2, cores: float = 0.1, vendor: str = "amd"):
        task = set_resources(train(), cpu=(cores, quantity(cores) * 3), gpu=n, gpu_vendor=vendor)
        task.set_memory_limit(f"{n}Gi")

    plan = planned(pipeline, compiler=STEPS)

    assert resources(plan) == [
        {
            "requests": {"cpu": "0.1"},
            "limits": {"cpu": "300m", "memory": "2Gi", "amd.com/gpu": "2"},
        }
    ]
    assert sizing_steps(plan) == ["sizes-for-train"]


@pytest.mark.parametrize("resource", ["cpu", "memory"])
def test_one_grammar_for_literals_and_sizing_steps(resource):
    @dsl.pipeline
    def late(size: str, gpus: int = 1):
        set_resources(train(), gpu=gpus, limits={resource: size})

    def early():
        set_resources(train(), limits={resource: typed})

    for typed, meant in SPELLINGS[resource].items():
        plan = planned(late, {"size": typed}, compiler=STEPS)
        if meant is None:
            assert plan.failed, typed
            with pytest.raises(ResourceError):
                compiled(dsl.pipeline(early))
        else:
            found = [*limits(plan, resource), *limits(planned(dsl.pipeline(early)), resource)]
            assert list(map(parse_quantity, found)) == [parse_quantity(meant)] * 2, typed


@pytest.mark.parametrize(
    "size, expected",
    [
        (lambda text, n, size: text, "1Gi"),
        (lambda text, n, size: f"{n}Gi", "3Gi"),
        (lambda text, n, size: size.outputs["memory"], "2Gi"),
        (lambda text, n, size: quantity(size.outputs["gpus"], unit="Gi") * n, "6Gi"),
    ],
)
def test_a_value_used_only_as_a_size_reaches_through_groups(size, expected):
    @dsl.pipeline
    def pipeline(text: str = "1Gi", n: int = 3, on: bool = True):
        measured = measure()
        with dsl.ExitHandler(shards()), dsl.If(on == True), dsl.ParallelFor([1, 2]):  # noqa: E712
            set_resources(train(), memory=size(text, n, measured))

    assert limits(planned(pipeline, outputs=MEASURED), "memory") == [expected] * 2


@pytest.mark.parametrize("source", ["literal", "parameter", "output"])
@pytest.mark.parametrize("nesting", ["loop", "if in loop", "loop in if", "loop in loop"])
def test_fields_of_loop_items(source, nesting):
    items = [{"id": "a", "gib": 1}, {"id": "b", "gib": 2.5}]
    outer, inner = {
        "loop": (None, None),
        "if in loop": (None, lambda n: dsl.If(n > 0)),
        "loop in if": (lambda n: dsl.If(n > 0), None),
        "loop in loop": (None, lambda n: dsl.ParallelFor([0])),
    }[nesting]

    @dsl.pipeline
    def pipeline(given: list = items, n: int = 1):
        over = {"literal": items, "parameter": given, "output": shards().output}[source]
        with group(outer, n), dsl.ParallelFor(over) as item, group(inner, n):
            set_resources(train(note=item.id), cpu=item.gib, memory=f"{item.gib}Gi")

    plan = planned(pipeline, outputs=SHARDS)

    assert list(map(parse_quantity, limits(plan, "cpu"))) == [1, 2.5]
    assert limits(plan, "memory") == ["1Gi", "2560Mi"]
    assert not sizing_steps(plan)
    assert [pod.items[0] for pod in plan.pods if pod.step == "train"] == items


def group(make, n):
    return make(n) if make else contextlib.nullcontext()


@pytest.mark.parametrize("key", ["name", "value", "task", "pipeline", "pattern", "full_name"])
@pytest.mark.parametrize("source", ["literal", "parameter"])
def test_fields_with_names_that_kfp_uses_itself(source, key, tmp_path):
    items = [{key: "1Gi", "id": "a"}, {key: "2Gi", "id": "b"}]
    path = tmp_path / "pipeline.py"
    path.write_text(f"""
from kfp import dsl
from tests.kfp2.support import train

@dsl.pipeline
def pipeline(given: list = {items}):
    with dsl.ParallelFor({items if source == "literal" else "given"}) as item:
        train(note=item.{key}).set_memory_limit(item.{key})
""")

    pods = [pod for pod in cli_plan(path)["pods"] if pod["step"] == "train"]

    containers = [pod["spec"]["containers"][0] for pod in pods]
    assert [each["resources"]["limits"]["memory"] for each in containers] == ["1Gi", "2Gi"]
    assert "__getattribute__" not in vars(dsl.for_loop.LoopParameterArgument)


def test_a_value_field_that_is_read_before_our_first_call():
    @dsl.pipeline
    def inner(given: list):
        with dsl.ParallelFor(given) as item:
            set_resources(train(), memory=item.value)

    @dsl.pipeline
    def outer(given: list):
        inner(given=given)

    for pipeline in (inner, outer):
        plan = planned(pipeline, {"given": '[{"value": "1Gi"}, {"value": "2Gi"}]'})

        assert limits(plan, "memory") == ["1Gi", "2Gi"]


def test_loop_items_that_are_sure_to_be_strings_need_no_sizing_step():
    @dsl.pipeline
    def pipeline(cpus: List[str] = ["2"], kinds: List[Dict[str, str]] = [{"gpus": "4"}]):  # noqa: B006, UP006
        with (
            dsl.ParallelFor([{"n": 1, "memory": "1Gi"}]) as item,
            dsl.ParallelFor(cpus) as cpu,
            dsl.ParallelFor(kinds) as kind,
        ):
            set_resources(train(), limits={"cpu": cpu, "memory": item.memory}, gpu=kind.gpus)

    plan = planned(pipeline)

    assert resources(plan) == [{"limits": {"cpu": "2", "memory": "1Gi", GPU: "4"}}]
    assert not sizing_steps(plan)


@pytest.mark.parametrize(
    "n, step, cpu", [(9, "train", "9"), (2, "train-2", "4"), (0, "train-3", "1")]
)
def test_if_elif_else(n, step, cpu):
    @dsl.pipeline
    def pipeline(n: int):
        with dsl.If(n > 4):
            set_resources(train(), cpu=n)
        with dsl.Elif(n != 0):
            set_resources(train(), cpu=8 / quantity(n))
        with dsl.Else():
            set_resources(train(), cpu=1)

    plan = planned(pipeline, {"n": str(n)})

    assert [pod.step for pod in plan.pods if pod.step.startswith("train")] == [step]
    assert limits(plan, "cpu", step) == [cpu]


def test_one_of():
    @dsl.pipeline
    def pipeline(size: str = "big"):
        with dsl.If(size == "big"):
            big = measure()
        with dsl.Else():
            small = measure()
        set_resources(train(), gpu=dsl.OneOf(big.outputs["gpus"], small.outputs["gpus"]))

    outputs = {"measure.gpus": "8", "measure-2.gpus": "1"}

    assert limits(planned(pipeline, {}, outputs), GPU) == ["8"]
    assert limits(planned(pipeline, {"size": "small"}, outputs), GPU) == ["1"]


def test_nested_pipelines_in_both_directions():
    @dsl.pipeline
    def inner(gpus: int = 1) -> int:
        set_resources(train(), gpu=gpus)
        return measure().outputs["gpus"]

    @dsl.pipeline
    def outer(n: int = 4):
        first = inner(gpus=n)
        inner().after(first)
        set_resources(train(), gpu=quantity(first) + 1)

    assert limits(planned(outer, outputs=MEASURED), GPU) == ["4", "1", "3"]


def test_an_exit_task_still_depends_on_its_handler_alone():
    @component
    def tidy(status: dsl.PipelineTaskFinalStatus, note: str):
        print(status, note)

    @dsl.pipeline
    def pipeline(n: int = 2, note: str = "", labels: dict = {"disk": "ssd"}):  # noqa: B006
        last = set_resources(tidy(note=note), cpu=n)
        kubernetes.add_node_selector_json(last, labels)
        with dsl.ExitHandler(last):
            train()

    task = compiled(pipeline)["root"]["dag"]["tasks"]["tidy"]
    plan = planned(pipeline)

    assert task["dependentTasks"] == ["exit-handler-1"]
    assert "taskOutputParameter" not in str(task)
    assert limits(plan, "cpu", "tidy") == ["2"]
    assert plan.pods[-1].spec["nodeSelector"] == {"disk": "ssd"}


def test_a_task_that_ignores_upstream_failure_keeps_its_dependencies_and_outputs():
    @dsl.pipeline
    def pipeline(n: int = 2) -> str:
        first = measure()
        last = set_resources(train(note=first.outputs["cpu"]), cpu=n).ignore_upstream_failure()
        return last.output

    ir = compiled(pipeline, STEPS)
    task = ir["root"]["dag"]["tasks"]["train"]

    assert task["dependentTasks"] == ["measure"]
    assert (
        "Output" in ir["components"][task["componentRef"]["name"]]["dag"]["outputs"]["parameters"]
    )
    assert limits(planned(pipeline), "cpu") == ["2"]


@pytest.mark.parametrize("size", [lambda memory: memory, lambda memory: quantity(memory) * 1])
def test_an_argument_named_after_a_field_is_kept(size):
    @component
    def fit(memory_limit: str):
        print(memory_limit)

    @dsl.pipeline
    def pipeline(memory: str = "1Gi"):
        fit(memory_limit="mine").set_memory_limit(size(memory))

    argument = compiled(pipeline)["root"]["dag"]["tasks"]["fit"]["inputs"]["parameters"]

    assert argument["memory_limit"] == {"runtimeValue": {"constant": "mine"}}
    assert limits(planned(pipeline), "memory", "fit") == ["1Gi"]


def test_an_unset_optional_parameter_means_no_size_even_in_a_group():
    @dsl.pipeline
    def pipeline(memory: Optional[str] = None, gpus: Optional[int] = None):  # noqa: UP045
        with dsl.ParallelFor([1]), dsl.ParallelFor([2]):
            set_resources(train(), memory=memory, gpu=gpus)

    unset = planned(pipeline)

    assert resources(unset) == [{"requests": {"memory": "0"}, "limits": {"memory": "0", GPU: "0"}}]
    assert messages(unset, "warning") == ["train: memory limit: 0 means no limit [for 1, 2]"]
    assert limits(planned(pipeline, {"memory": "1 GiB", "gpus": "2"}), "memory") == ["1Gi"]


def test_an_unset_optional_parameter_beside_other_sizes():
    @dsl.pipeline
    def pipeline(low: Optional[str] = None, high: Optional[str] = None):  # noqa: UP045
        set_resources(train(), memory=(low, high), cpu=1)

    assert resources(planned(pipeline, {"high": "2Gi"}))[0]["requests"]["memory"] == "2Gi"
    assert "Give the limit a value" in messages(planned(pipeline, {"low": "2Gi"}))[0]


def test_a_default_that_the_driver_cannot_read_gets_a_sizing_step_unless_unguarded():
    @dsl.pipeline
    def pipeline(memory: str = "4 GB"):
        set_resources(train(), memory=memory)

    unguarded = planned(pipeline, {"memory": "1Gi"}, compiler=Compiler(guard=False))

    assert limits(planned(pipeline), "memory") == ["4G"]
    assert limits(unguarded, "memory") == ["1Gi"]
    assert not sizing_steps(unguarded)


@pytest.mark.parametrize(
    "parameters, message",
    [
        ({"n": "0"}, "train: cpu limit: in 4 / 0, it is a division by zero"),
        ({"n": "8"}, "train: cpu request: the request 1 is above the limit 500m"),
    ],
)
def test_a_bad_value_stops_the_step_before_it_has_a_pod(parameters, message):
    @dsl.pipeline
    def pipeline(n: int = 1):
        set_resources(train(), cpu=(1, 4 / quantity(n)))

    plan = planned(pipeline, parameters, compiler=STEPS)

    assert [each[: len(message)] for each in messages(plan)] == [message]
    assert [pod.step for pod in plan.pods] == ["sizes-for-train"]


def test_any_one_kind_of_device_and_a_literal_shm():
    @dsl.pipeline
    def pipeline(n: int = 2):
        task = set_resources(train(), limits={"nvidia.com/mig-1g.5gb": n}, shm="1Gi")
        set_resources(task, shm="1.5 GiB")

    plan = planned(pipeline)

    assert resources(plan) == [{"limits": {"nvidia.com/mig-1g.5gb": "2"}}]
    assert plan.pods[-1].spec["volumes"] == [
        {"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": "1536Mi"}}
    ]


def test_expose_gives_literals_as_variables_and_the_rest_through_the_command():
    @dsl.pipeline
    def pipeline():
        task = train().set_env_variable("MKL_NUM_THREADS", "1")
        size = quantity(size_of(make_data().output))
        set_resources(task, cpu=(1, "2500m"), memory=size * 2, expose=True)

    main = planned(pipeline, outputs={"size-of.bytes": "1048576"}).pods[-1].spec["containers"][0]
    variables = {each["name"]: each["value"] for each in main["env"]}

    assert main["command"][:2] == ["env", "KFP_RESOURCES_MEMORY=2097152"]
    assert variables["KFP_RESOURCES_MILLICPU"] == "2500"
    assert (variables["OMP_NUM_THREADS"], variables["MKL_NUM_THREADS"]) == ("3", "1")


@pytest.mark.parametrize("depth", [1, 2])
def test_a_condition_on_a_field_between_other_conditions(depth):
    @dsl.pipeline
    def pipeline(n: int = 1):
        items = [{"gpus": 0}, {"gpus": 2}]
        between = (lambda n: dsl.If(n < 9)) if depth == 2 else None
        with (
            dsl.If(n > 0),
            dsl.ParallelFor(items) as item,
            group(between, n),
            dsl.If(item.gpus > 0),
        ):
            set_resources(train(), gpu=n)

    assert limits(planned(pipeline), GPU) == ["1"]


def test_a_literal_loop_over_numbers_and_strings():
    @dsl.pipeline
    def pipeline():
        with dsl.ParallelFor([1, "500m"]) as cpu:
            set_resources(train(), cpu=cpu)

    loop = compiled(pipeline)["components"]["comp-for-loop-2"]

    assert list(loop["inputDefinitions"]["parameters"].values()) == [{"parameterType": "STRING"}]
    assert limits(planned(pipeline), "cpu") == ["1", "500m"]


def test_an_f_string_that_an_inner_pipeline_takes_as_a_size():
    @dsl.pipeline
    def inner(memory: str, note: str):
        with dsl.ParallelFor([1]):
            set_resources(train(note=note), memory=memory)

    @dsl.pipeline
    def outer(n: int = 4):
        with dsl.ParallelFor([{"unit": "Gi"}]) as item:
            inner(memory=f"{n}{item.unit}", note="plain")
        inner(memory="1Gi", note=f"no size {n}")

    plan = planned(outer)

    assert limits(plan, "memory") == ["4Gi", "1Gi"]
    assert sizing_steps(plan) == ["sizes-for-inner"]


def test_an_unset_parameter_cannot_be_passed_to_an_inner_pipeline():
    @dsl.pipeline
    def inner(cpu: Optional[str] = None):  # noqa: UP045
        set_resources(train(), cpu=cpu)

    @dsl.pipeline
    def outer(cpu: Optional[str] = None):  # noqa: UP045
        inner(cpu=cpu)

    [message] = messages(planned(outer))

    assert "cannot pass the parameter cpu (not set) into an inner pipeline" in message
    assert limits(planned(outer, {"cpu": "2"}), "cpu") == ["2"]


def test_nested_loops_over_the_like_outputs_of_two_steps():
    @dsl.pipeline
    def pipeline():
        first, second = shards(), shards()
        with dsl.ParallelFor(first.output) as a, dsl.ParallelFor(second.output) as b:
            set_resources(train(), cpu=quantity(a.gib) * b.gib, memory=f"{b.gib}Gi")

    plan = planned(pipeline, outputs=SHARDS | {"shards-2.Output": '[{"gib": 4}]'})

    assert limits(plan, "cpu") == ["4", "10"]
    assert limits(plan, "memory") == ["4Gi", "4Gi"]
