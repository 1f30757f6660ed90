"""What a sizing step and a respelt literal hand to the driver."""

import subprocess
from typing import Optional

import pytest
from kfp import dsl

from kfp_resources import ResourceError, quantity, set_resources
from tests.kfp2.sizing_step import run_sizing_step
from tests.kfp2.support import STEPS, compiled, limits, planned, resources, train


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "typed, written",
    [("500k", "500k"), ("500KB", "500k"), ("1.5KiB", "1.536k"), ("512B", "0.512k"), ("2M", "2M")],
)
def test_a_small_size_reads_back(installed, typed, written):
    @dsl.pipeline
    def literal():
        train().set_memory_request(typed)

    @dsl.pipeline
    def run_time(memory: str = typed):
        train().set_memory_request(memory)

    for pipeline in (literal, run_time):
        assert resources(planned(pipeline, compiler=STEPS)) == [{"requests": {"memory": written}}]


def test_an_empty_accelerator_type_goes_with_a_count_of_zero(tmp_path):
    @dsl.pipeline
    def pipeline(kind: str = "", count: int = 0):
        train().set_accelerator_type(kind).set_accelerator_limit(count)

    assert resources(planned(pipeline)) == [{}]
    assert limits(planned(pipeline, {"kind": "amd.com/gpu", "count": "2"}), "amd.com/gpu") == ["2"]
    printed = run_sizing_step(pipeline, "train", {"kind": "", "count": 2}, tmp_path)
    assert "drop the count of 2" in printed


@pytest.mark.filterwarnings("error")
def test_a_literal_empty_accelerator_type():
    def with_count(count):
        def pipeline():
            train().set_accelerator_type("").set_accelerator_limit(count)

        return planned(dsl.pipeline(pipeline))

    assert resources(with_count(0)) == [{}]
    with pytest.raises(ResourceError, match="accelerator type: it is empty"):
        with_count(1)


@dsl.container_component
def show_variables():
    return dsl.ContainerSpec("busybox", ["env"])


@pytest.mark.parametrize(
    "parameters, expected",
    [({}, []), ({"memory": "1Mi"}, ["KFP_RESOURCES_MEMORY=1048576"])],
)
def test_expose_leaves_out_the_variables_of_an_unset_size(parameters, expected):
    @dsl.pipeline
    def pipeline(cpu: Optional[str] = None, memory: Optional[str] = None):  # noqa: UP045
        set_resources(show_variables(), cpu=cpu, memory=memory, expose=True)

    command = planned(pipeline, parameters).pods[-1].spec["containers"][0]["command"]

    assert subprocess.check_output(command, env={}, text=True).split() == expected


def test_expose_leaves_out_the_variables_of_a_request_of_zero():
    @dsl.pipeline
    def pipeline():
        set_resources(train(), cpu=(0, None), memory="1Mi", expose=True)

    [pod] = planned(pipeline).pods
    assert [each["name"] for each in pod.spec["containers"][0]["env"]] == ["KFP_RESOURCES_MEMORY"]


def test_an_exit_task_with_a_sizing_step_is_never_cached():
    @dsl.pipeline
    def pipeline(n: int = 160):
        with dsl.ExitHandler(set_resources(train(), memory=f"{n}Mi")):
            show_variables()

    enclosed = compiled(pipeline, STEPS)["components"]["comp-around-train"]["dag"]["tasks"]

    assert not enclosed["train"].get("cachingOptions")


def test_a_refusal_is_written_where_kubernetes_reads_a_containers_message(tmp_path):
    @dsl.pipeline
    def pipeline(memory: str = "128Mi"):
        set_resources(train(), memory=quantity(memory) * 1)

    message = tmp_path / "termination-log"
    message.touch()
    redirect = f"""
import builtins, io
stock = io.open
def redirected(path, *args, **named):
    return stock({str(message)!r} if str(path) == "/dev/termination-log" else path, *args, **named)
builtins.open = io.open = redirected
"""

    printed = run_sizing_step(pipeline, "train", {"memory": "512m"}, tmp_path, redirect)

    assert message.read_text() == printed.strip()
    assert printed.startswith("step 'train', memory request: in 512m * 1, '512m' means")
