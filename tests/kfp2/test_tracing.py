"""What a pipeline's function sees of us, and what is left of that afterwards."""

import contextlib
import subprocess
import sys

import pytest
from kfp import dsl

from kfp_resources import Compiler, ResourceError, preview, quantity, set_resources
from tests.kfp2.support import STOCK_COMPILER, compile_text, compiled, limits, planned, train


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
def test_a_decision_is_refused_when_a_pipeline_with_it_is_compiled(function, is_installed, request):
    if is_installed:
        request.getfixturevalue("installed")
    inner = dsl.pipeline(function)

    @dsl.pipeline
    def outer(n: int = 7):
        inner(n=n)

    compile_text(dsl.pipeline(succeeds))
    for _ in range(2):
        with pytest.raises(ResourceError, match=r"test_tracing.py, line \d+: Python decides"):
            compile_text(outer, pipeline_parameters={"n": 8})


def test_kfps_own_compiler_refuses_a_decision_only_beside_a_mark():
    assert compile_text(dsl.pipeline(decides_with_no_call_of_ours), STOCK_COMPILER())
    with pytest.raises(ResourceError, match="Python decides"):
        compile_text(dsl.pipeline(decides_after_our_call), STOCK_COMPILER())


def run_script(tmp_path, imports, body, ending):
    (tmp_path / "flow.py").write_text(f"""
{imports}

@dsl.container_component
def work(note: str):
    return dsl.ContainerSpec("busybox", ["echo", note])

@dsl.pipeline
def pipeline(n: int = 4, config: dict = {{"memory": "4Gi"}}, text: str = "4Gi"):
    {body}

{ending}
""")
    subprocess.run([sys.executable, "flow.py"], cwd=tmp_path, check=True)
    return preview(tmp_path / "flow.yaml")


@pytest.mark.parametrize(
    "size", ['f"{n}Gi"', 'config["memory"]', 'when((n > 3) & (n < 9), "4Gi", "2Gi")']
)
def test_a_setter_takes_any_size_with_no_install(size, tmp_path):
    imports = "from kfp_resources import Compiler, when\nfrom kfp import dsl"
    body = f"work(note='a').set_memory_limit({size})"

    plan = run_script(tmp_path, imports, body, "Compiler().compile(pipeline, 'flow.yaml')")

    assert limits(plan, "memory", "work") == ["4Gi"]


@pytest.mark.parametrize("compiler", ["compiler.Compiler", "kfp_resources.Compiler"])
def test_our_first_name_may_be_used_inside_the_function(compiler, tmp_path):
    imports = "import kfp_resources\nfrom kfp import compiler, dsl"
    body = "kfp_resources.set_resources(work(note='a').set_cpu_limit(n), memory=config['memory'])"

    plan = run_script(tmp_path, imports, body, f"{compiler}().compile(pipeline, 'flow.yaml')")

    assert plan.step("work").limits == {"cpu": "4", "memory": "4Gi"}


def test_a_pipeline_from_before_the_hook_is_sized_from_its_ir(tmp_path):
    body = "with dsl.If(n > 0): work(note='a').set_cpu_limit(n).set_memory_limit(text)"
    ending = "from kfp_resources import Compiler\nCompiler().compile(pipeline, 'flow.yaml')"

    plan = run_script(tmp_path, "from kfp import dsl", body, ending)

    assert plan.step("work").limits == {"cpu": "4", "memory": "4Gi"}


OPTIONS = [{}, {"record": True}, {"policy": {"defaults": {"cpu": 1}}}]


@pytest.mark.parametrize("options", OPTIONS)
def test_a_function_runs_once(options):
    made, regions = {}, iter(["eu", "us"])
    for site in ("staging", "prod"):

        @dsl.pipeline
        def load(memory: str = "1Gi"):
            train(note=site).set_memory_limit(memory)  # noqa: B023
            for region in regions:
                train(note=region)

        made[site] = load

    tasks = compiled(made["staging"], Compiler(**options))["root"]["dag"]["tasks"].values()

    notes = [task["inputs"]["parameters"]["note"]["runtimeValue"]["constant"] for task in tasks]
    assert notes == ["staging", "eu", "us"]


@pytest.mark.parametrize("options", OPTIONS)
def test_an_edit_to_the_spec_is_kept(options):
    @dsl.pipeline
    def pipeline(n: int = 2):
        set_resources(train(), memory=quantity(n) * "1Gi", cpu=(None, 4))

    container = pipeline.pipeline_spec.deployment_spec["executors"]["exec-train"]["container"]
    container["image"], container["resources"]["resourceCpuLimit"] = "mirror/python:1", "3"

    plan = planned(pipeline, compiler=Compiler(**options))

    assert [pod.spec["containers"][0]["image"] for pod in plan.pods] == ["mirror/python:1"]
    assert plan.step("train").limits == {"cpu": "3", "memory": "2Gi"}


LIBRARY = """
from kfp import dsl
from kfp_resources import Grow, set_resources

@dsl.container_component
def work():
    return dsl.ContainerSpec("busybox", ["true"])

@dsl.pipeline
def for_vertex(region: str):
    dsl.importer(f"https://{region}.example.com", dsl.Model)

@dsl.pipeline
def with_a_bad_size():
    set_resources(work(), memory="512m")

@dsl.pipeline
def stopped(n: int):
    set_resources(work(), cpu=8 if n > 3 else n * 2, ephemeral_storage="1Gi")
"""
FLOW = """
import library
from kfp import dsl

@dsl.pipeline
def mine():
    library.work().set_memory_limit("1Gi")

@dsl.pipeline
def calling():
    library.stopped(n=1)
"""


def test_only_the_pipeline_being_compiled_is_refused(tmp_path):
    (tmp_path / "library.py").write_text(LIBRARY)
    (tmp_path / "flow.py").write_text(FLOW)

    def compile_one(target):
        command = [sys.executable, "-m", "kfp_resources", "compile", target, "-o", "out.yaml"]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        return result.returncode, result.stderr

    assert compile_one("flow.py:mine") == (0, "Wrote out.yaml\n")
    for target in ("library:for_vertex", "library:with_a_bad_size", "flow.py:calling"):
        status, said = compile_one(target)
        assert (status, "library.py" in said) == (1, True), said


def test_kfps_own_compiler_refuses_a_pipeline_whose_function_we_stopped():
    pipeline = dsl.pipeline(lambda: set_resources(train(), ephemeral_storage="1Gi"), name="a")

    with pytest.raises(ResourceError, match="no place for 1Gi"):
        compile_text(pipeline, STOCK_COMPILER())
