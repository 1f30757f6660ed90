"""What a pipeline's function sees of us, and what is left of that afterwards."""

import contextlib
import subprocess
import sys
import warnings

import pytest
from kfp import dsl

from kfp_resources import Compiler, quantity, set_resources
from tests.kfp2.support import compile_text, limits, planned, train


def kfp_attributes():
    modules = [m for name, m in sys.modules.items() if name.startswith(("kfp.dsl", "kfp.compiler"))]
    classes = [v for module in modules for v in vars(module).values() if isinstance(v, type)]
    return {
        (owner, name): id(value)
        for owner in modules + classes
        for name, value in vars(owner).items()
        if callable(value)
    }


def succeeds(n: int):
    set_resources(train(), cpu=n)


def raises(n: int):
    set_resources(train(), cpu=n)
    raise KeyboardInterrupt


def has_no_task(n: int):
    quantity(n)


def has_a_bad_size(n: int):
    set_resources(train(), cpu=(2, 1))


def has_no_workspace(n: int):
    set_resources(train(note="{{$.workspace_path}}"), cpu=n)


@pytest.mark.parametrize(
    "function", [succeeds, raises, has_no_task, has_a_bad_size, has_no_workspace]
)
def test_kfp_is_as_it_was_however_the_function_ends(function):
    assert Compiler
    before = kfp_attributes()

    with contextlib.suppress(ValueError, KeyboardInterrupt):
        compile_text(dsl.pipeline(function))

    assert kfp_attributes() == before


def test_a_pipeline_can_be_defined_while_an_error_is_handled():
    try:
        raise ImportError
    except ImportError:
        pipeline = dsl.pipeline(succeeds)

    assert limits(planned(pipeline, {"n": "2"}), "cpu") == ["2"]


def test_a_stock_pipeline_keeps_the_size_that_an_inner_one_misread():
    @dsl.pipeline
    def inner(items: list):
        with dsl.ParallelFor(items) as item:
            set_resources(train(), memory=item.value)

    @dsl.pipeline
    def outer(items: list = [{"value": "1Gi"}]):  # noqa: B006
        inner(items=items)

    assert limits(planned(outer), "memory") == ["1Gi"]


def gpus_for(n):
    return 8 if n > 30 else 1


def decides_with_no_call_of_ours(n: int = 7):
    train().set_cpu_limit("8" if n > 30 else "1")


def decides_before_our_call(n: int = 7):
    set_resources(train(), gpu=max(n, 1))


def decides_after_our_call(n: int = 7):
    set_resources(train(), cpu=n)
    set_resources(train(), gpu=8 if n > 30 else 1)


def decides_in_a_helper(n: int = 7):
    set_resources(train(), gpu=gpus_for(n))


@pytest.mark.parametrize("is_installed", [False, True])
@pytest.mark.parametrize(
    "function",
    [
        decides_with_no_call_of_ours,
        decides_before_our_call,
        decides_after_our_call,
        decides_in_a_helper,
    ],
)
def test_an_early_decision_is_warned_of_once(function, is_installed, request):
    if is_installed:
        request.getfixturevalue("installed")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        inner = dsl.pipeline(function)

        @dsl.pipeline
        def outer(n: int = 7):
            inner(n=n)
            inner(n=n)

        compile_text(outer, pipeline_parameters={"n": 8})

    assert [each.filename for each in caught if "Python takes" in str(each.message)] == [__file__]


def test_warnings_that_were_forgotten_come_again(installed):
    with pytest.warns(UserWarning, match="Python takes"):
        inner = dsl.pipeline(decides_after_our_call)

    @dsl.pipeline
    def outer(n: int = 7):
        inner(n=n)

    compiler = Compiler()
    for _ in range(2):
        compiler.forget_warnings(outer)
        with pytest.warns(UserWarning, match="Python takes"):
            compile_text(outer, compiler)


def test_groups_alone_are_no_reason_to_run_a_function_again():
    calls = []

    @dsl.pipeline
    def pipeline(n: int = 2):
        with dsl.If(n > 0), dsl.ParallelFor([1]):
            calls.append(train())

    compile_text(pipeline)

    assert len(calls) == 1


@pytest.mark.parametrize(
    "size", ['f"{n}Gi"', 'config["memory"]', 'when((n > 3) & (n < 9), "1Gi", "2Gi")']
)
def test_what_fails_before_install_names_the_way_round(size, tmp_path):
    (tmp_path / "early.py").write_text(f"""
from kfp import dsl
from kfp_resources import Compiler, when

@dsl.container_component
def work():
    return dsl.ContainerSpec("busybox")

@dsl.pipeline
def pipeline(n: int, config: dict):
    work().set_memory_limit({size})
""")
    result = subprocess.run([sys.executable, tmp_path / "early.py"], capture_output=True, text=True)

    assert result.returncode == 1
    assert "call kfp_resources.install() before" in result.stderr.splitlines()[-1]
