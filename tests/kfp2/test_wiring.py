"""Every input reaches its value, in any nesting and whether or not it is a size."""

import json
from contextlib import ExitStack
from itertools import product

import pytest
import yaml
from kfp import components, dsl, kubernetes

from kfp_resources import ResourceError, set_resources
from tests.kfp2.support import (
    STOCK_COMPILER,
    compile_text,
    compiled,
    limits,
    make_data,
    measure,
    messages,
    planned,
    shards,
    train,
)

ITEMS = [{"id": "a"}, {"id": "b"}]
GROUPS = {
    "if": lambda n, other: dsl.If(n > 0),
    "literal loop": lambda n, other: dsl.ParallelFor([1]),
    "loop": lambda n, other: dsl.ParallelFor(other),
}
NESTINGS = [(), *product(GROUPS), ("if", "loop"), ("literal loop", "if")]


@dsl.container_component
def echo(text: str):
    return dsl.ContainerSpec("busybox", ["echo", text])


def echoed(pipeline, outputs=None):
    plan = planned(pipeline, outputs=outputs)
    assert messages(plan) + messages(plan, "warning") == []
    return [pod.spec["containers"][0]["command"][-1] for pod in plan.pods if pod.step == "echo"]


def way_to(ir, step, dag=None):
    """The tasks from the root down to a step's container."""
    for name, task in (dag or ir["root"])["dag"]["tasks"].items():
        component = ir["components"][task["componentRef"]["name"]]
        if "dag" in component and (rest := way_to(ir, step, component)):
            return [task, *rest]
        if name == step:
            return [task]
    return []


def origin(source, groups):
    """Follows a source out of the groups, as the driver's values come in."""
    selectors = []
    for group in reversed(groups):
        if "taskOutputParameter" in source:
            break
        name, loop = source["componentInputParameter"], group.get("parameterIterator", {})
        assert name != loop.get("items", {}).get("inputParameter"), "a round lacks its list"
        if name == loop.get("itemInput"):
            return "item", *selectors
        source = group["inputs"]["parameters"][name]
        if selector := source.get("parameterExpressionSelector"):
            assert not loop, "each round would apply the selector again"
            selectors.append(selector)
    return (source.get("componentInputParameter") or source["taskOutputParameter"]["producerTask"],)


def test_a_name_that_is_part_of_a_lists_name():
    @dsl.pipeline
    def pipeline(n: int = 6, size: str = "1Gi", sizes: list = ["a"]):  # noqa: B006
        with dsl.ParallelFor(sizes) as item, dsl.If(n != 7):
            train(note=item).set_memory_limit(size)

    assert limits(planned(pipeline), "memory") == ["1Gi"]


@pytest.mark.parametrize("inside", NESTINGS, ids=str)
@pytest.mark.parametrize("source", ["literal", "parameter", "output"])
def test_an_items_field_reaches_a_step_with_no_size(source, inside, installed):
    @dsl.pipeline
    def pipeline(n: int = 1, items: list = ITEMS, other: list = [0]):  # noqa: B006
        loop = {"literal": ITEMS, "parameter": items, "output": shards().output}[source]
        with dsl.If(n < 5), dsl.ParallelFor(loop) as item, ExitStack() as groups:
            for kind in inside:
                groups.enter_context(GROUPS[kind](n, other))
            with dsl.If(item.id != "a"):
                echo(text=item.id)

    assert echoed(pipeline, {"shards.Output": json.dumps(ITEMS)}) == ["b"]


def test_an_f_string_gets_its_item_and_its_field(installed):
    @dsl.pipeline
    def pipeline(n: int = 1):
        with dsl.If(n > 0), dsl.ParallelFor(ITEMS) as item, dsl.ParallelFor(["x"]) as letter:
            echo(text=f"{item.id}-{letter}")

    *groups, task = way_to(compiled(pipeline), "echo")
    field, letter, _ = (source for _, source in sorted(task["inputs"]["parameters"].items()))

    assert origin(field, groups) == origin(letter, groups) == ("item",)
    assert field["parameterExpressionSelector"] == 'parseJson(string_value)["id"]'


def test_a_loaded_pipeline_is_repaired_from_its_ir_alone():
    @dsl.pipeline
    def pipeline(n: int = 1, names: list = ["a"]):  # noqa: B006
        with dsl.If(n > 0), dsl.ParallelFor(names):
            echo(text="ran")

    stock = compile_text(pipeline, STOCK_COMPILER())
    loaded = components.load_component_from_text(stock)

    with pytest.raises(KeyError):
        origin(*_items_of(yaml.safe_load(stock)))
    assert origin(*_items_of(compiled(loaded))) == ("names",)
    assert echoed(loaded) == ["ran"]
    assert compile_text(pipeline, STOCK_COMPILER()) == stock


def _items_of(ir):
    *groups, loop, _ = way_to(ir, "echo")
    return loop["inputs"]["parameters"][
        loop["parameterIterator"]["items"]["inputParameter"]
    ], groups


def test_a_loop_over_an_items_field_gets_its_list_from_a_dag_around_it():
    @dsl.pipeline
    def pipeline(n: int = 1):
        with dsl.ParallelFor([{"names": ["a", "b"]}]) as item, dsl.If(n > 0):  # noqa: SIM117
            with dsl.ParallelFor(item.names) as name:
                set_resources(echo(text=name), cpu=n)

    selector = 'parseJson(string_value)["names"]'

    assert "parameterExpressionSelector" not in _items_of(compiled(pipeline))[0]
    assert origin(*_items_of(compiled(pipeline))) == ("item", selector)
    assert echoed(pipeline) == ["a", "b"]


def test_a_step_in_a_loop_can_read_the_whole_list():
    @dsl.container_component
    def count(names: list):
        return dsl.ContainerSpec("busybox", ["echo", names])

    @dsl.pipeline
    def pipeline(names: list = ["a", "b"]):  # noqa: B006
        with dsl.ParallelFor(names):
            count(names=names)

    *groups, task = way_to(compiled(pipeline), "count")

    assert origin(task["inputs"]["parameters"]["names"], groups) == ("names",)
    assert len(planned(pipeline).pods) == 2


def test_an_artifact_passes_a_loop_whose_name_holds_its_own(installed):
    @dsl.container_component
    def split(data: dsl.Output[dsl.Dataset], data_names: dsl.OutputPath(list)):
        return dsl.ContainerSpec("busybox", ["split", data.path, data_names])

    @dsl.container_component
    def read(data: dsl.Input[dsl.Dataset]):
        return dsl.ContainerSpec("busybox", ["cat", data.path])

    @dsl.pipeline
    def pipeline(n: int = 1):
        made = split().outputs
        with dsl.ParallelFor(made["data_names"]), dsl.If(n > 0):
            read(data=made["data"])

    ir = compiled(pipeline)
    _, condition, task = way_to(ir, "read")
    name = task["inputs"]["artifacts"]["data"]["componentInputArtifact"]
    declared = ir["components"][condition["componentRef"]["name"]]["inputDefinitions"]["artifacts"]

    assert condition["inputs"]["artifacts"] == {name: {"componentInputArtifact": name}}
    assert declared[name]["artifactType"]["schemaTitle"] == "system.Dataset"


@pytest.mark.parametrize("inside", NESTINGS[:4], ids=str)
@pytest.mark.parametrize("source", ["literal", "output"])
def test_kubernetes_settings_get_their_values(source, inside, installed):
    @dsl.pipeline
    def pipeline(claim: str, n: int = 1, other: list = [0]):  # noqa: B006
        sizes = measure()
        loop = ITEMS if source == "literal" else shards().output
        with dsl.ParallelFor(loop) as item, ExitStack() as groups:
            for kind in inside:
                groups.enter_context(GROUPS[kind](n, other))
            task = train(note=sizes.outputs["cpu"])
            for number, name in enumerate([claim, sizes.outputs["memory"], item, item.id]):
                kubernetes.mount_pvc(task, name, f"/mnt/{number}")
            echo(text=task.output)

    ir, platform = yaml.safe_load_all(compile_text(pipeline))
    [settings] = platform["platforms"]["kubernetes"]["deploymentSpec"]["executors"].values()
    groups = way_to(ir, "train")[:-1]
    expected = [("claim",), ("measure",), ("item",), ("item", 'parseJson(string_value)["id"]')]

    assert [origin(each["pvcNameParameter"], groups) for each in settings["pvcMount"]] == expected
    assert [origin(each, groups) for each in settings["pvcMount"]] == expected


def test_a_selector_is_kept():
    @dsl.pipeline
    def pipeline(n: int = 1, name: str = "a"):
        with dsl.If(n > 0):
            echo(text="unset")

    ir = compiled(pipeline)
    source = {
        "componentInputParameter": "name",
        "parameterExpressionSelector": 'string_value + "!"',
    }
    way_to(ir, "echo")[-1]["inputs"]["parameters"]["text"] = source
    *groups, task = way_to(compiled(components.load_component_from_text(yaml.dump(ir))), "echo")

    assert origin(task["inputs"]["parameters"]["text"], groups) == ("name",)
    assert (
        task["inputs"]["parameters"]["text"]["parameterExpressionSelector"] == 'string_value + "!"'
    )


def item_outside_its_loop(names: list):
    with dsl.ParallelFor(["a"]) as item:
        make_data()
    echo(text=f"{item}")


def two_loops_over_one_list(names: list):
    with dsl.ParallelFor(names) as first, dsl.ParallelFor(names):
        echo(text=first)


def output_in_an_exit_task(names: list):
    image = train().output
    with dsl.ExitHandler(echo(text="bye").set_container_image(image)):
        make_data()


@pytest.mark.parametrize(
    "function, problem",
    [
        (item_outside_its_loop, "is not a value that this step can reach"),
        (two_loops_over_one_list, "two loops around it go over names"),
        (output_in_an_exit_task, "runs whether or not train succeeds"),
    ],
)
def test_what_cannot_be_connected_is_refused(function, problem, installed):
    with pytest.raises(ResourceError, match=f"step 'echo'.*{problem}"):
        compile_text(dsl.pipeline(function))


def test_two_loops_over_one_list_run_if_the_inner_one_reads_no_item():
    @dsl.pipeline
    def pipeline(names: list = ["a", "b"]):  # noqa: B006
        with dsl.ParallelFor(names), dsl.ParallelFor(names):
            echo(text="ran")

    assert echoed(pipeline) == ["ran"] * 4
