"""What a package and its plan do about KFP's launcher, and about KFP's cache in both modes."""

import json
import subprocess
import sys

import pytest
from kfp import dsl

from kfp_resources import Grow, quantity, set_resources
from kfp_resources.package import argo_launcher
from kfp_resources.plan.local import LocalRunner
from kfp_resources.pod import shell
from tests.kfp1.test_packages import transformed
from tests.oracles.argo_run import Run
from tests.support import both_modes, compiled, component, plan_workflow, producer, template, train

V2 = "v2-compatible"
make = producer({"data": "x"}, "make", "Dataset")
count = component("count", ["echo", {"inputValue": "n"}], [{"name": "n", "type": "Integer"}])


def task_name(workflow, step):
    command = template(workflow, step)["container"]["command"]
    return command[command.index("--task_name") + 1]


def test_only_a_step_that_repeats_and_has_artifacts_gets_a_folder_for_each_pod():
    @dsl.graph_component
    def again(n):
        make()
        with dsl.Condition(n == "more"):
            again(n)

    def pipeline(n: str = "done"):
        make()
        with dsl.ParallelFor([1, 2]), dsl.Condition(n == "done"):
            make()
            train()
        again(n)

    workflow = compiled(pipeline, V2)
    as_stock = json.loads(json.dumps(workflow).replace("/{{pod.name}}", ""))

    names = [task_name(workflow, step) for step in ("make", "make-2", "train", "make-3")]
    assert names == ["make", "make-2/{{pod.name}}", "train", "make-3/{{pod.name}}"]
    assert transformed(as_stock) == transformed(workflow) == workflow


def cache_key(mode, size, **parameters):
    """What KFP's cache, or its launcher's, sees of the step's first attempt."""

    def pipeline(n: str = "1"):
        set_resources(train(), **size(n), expose=True)

    [(_, pod), *_] = Run(compiled(pipeline, mode), parameters, lambda *_: {}).pods
    main = pod["containers"][0]
    if mode == "v1":
        return main["command"], main["env"]
    [variable] = [each for each in main["env"] if each["name"] == "KFP_RESOURCES_SIZE"]
    values = argo_launcher.input_values(main["command"])
    assert values.keys() == argo_launcher.runtime_info(main)["inputParameters"].keys()
    return str(values).replace("$(KFP_RESOURCES_SIZE)", variable["value"]), main["args"]


@both_modes
@pytest.mark.parametrize("resource", ["cpu", "memory", "gpu"])
def test_a_step_that_is_told_its_size_has_it_in_its_cache_key(mode, resource):
    unit = "1Gi" if resource == "memory" else 1

    def literal(times):
        return cache_key(mode, lambda _: {resource: quantity(unit) * times})

    def run_time(times, n):
        return cache_key(mode, lambda n: {resource: quantity(n) * unit * times}, n=n)

    assert literal(1) != literal(2)
    assert run_time(1, "2") == run_time(2, "1") != run_time(1, "1")


@pytest.mark.parametrize(("code", "told"), [(0, 0), (247, 247), (3, 3)])
def test_the_shells_tell_the_exit_code_that_the_launcher_hides(code, told, tmp_path):
    def pipeline():
        task = component("train", ["sh", "-c", f"exit {code}"])()
        set_resources(task, memory="1Gi", on_oom=Grow(exit_codes=[247]))

    assert exit_code(template(compiled(pipeline, V2), "train"), tmp_path) == told


@pytest.mark.parametrize("file", ["memory.events", "memory/memory.oom_control"])
@pytest.mark.parametrize(("kills", "told"), [(0, 1), (10, 137)])
def test_the_outer_shell_tells_a_kill_and_leaves_the_cache_key_alone(file, kills, told, tmp_path):
    def pipeline():
        set_resources(component("train", ["false"])(), memory="1Gi", on_oom=Grow())

    step = template(compiled(pipeline, V2), "train")
    (tmp_path / "memory").mkdir()
    (tmp_path / file).write_text(f"oom_kill_disable 1\noom 4\noom_kill {kills}\noom_group_kill 0\n")

    assert exit_code(step, tmp_path) == told
    assert step["container"]["args"] == ["false"]


def test_the_shells_keep_a_variable_that_dash_would_drop(tmp_path, monkeypatch, capfd):
    def pipeline():
        task = component("train", ["printenv", "db.url"])()
        set_resources(task, memory="1Gi", on_oom=Grow(exit_codes=[247]))

    monkeypatch.setenv("db.url", "a * b\n$c")

    assert exit_code(template(compiled(pipeline, V2), "train"), tmp_path) == 0
    assert capfd.readouterr() == ("a * b\n$c\n", "")


@pytest.mark.parametrize("record", [False, True])
def test_an_image_with_no_sign_of_a_shell_is_brought_one_while_it_grows(record):
    def pipeline():
        component("train", ["/train"], image="example.com/bare")().set_memory_limit("1Gi")

    plain = compiled(pipeline, V2)
    options = {"policy": {"on_oom": {"retries": 1}, "shell_image": "mirror"}, "record": record}

    growing = transformed(plain, **options)

    step = template(growing, "train")
    assert step["container"]["command"][0] == shell.BROUGHT
    assert [each["image"] for each in step["initContainers"][1:]] == ["mirror"]
    assert transformed(growing, **options) == growing
    assert transformed(growing) == plain


def exit_code(step, folder):
    """Runs a step with `folder` for its cgroup and its volume, and a launcher that exits 1."""
    command = step["container"]["command"]
    outer = ["sh", *command[1 : command.index(argo_launcher.LAUNCHER)]]
    own = ["sh" if word == command[0] else word for word in step["container"]["args"]]
    launcher = "import subprocess, sys; sys.exit(subprocess.call(sys.argv[1:]) != 0)"
    words = [*outer, sys.executable, "-c", launcher, *own]
    for path in ("/sys/fs/cgroup", "/kfp-launcher"):
        words = [word.replace(path, str(folder)) for word in words]
    return subprocess.run(words, check=False).returncode


@pytest.mark.parametrize(
    ("text", "is_refused"),
    [("2", False), ("+02", False), ("2.5", True), ("500m", True), ("2 ", True), ("9" * 19, True)],
)
def test_the_plan_refuses_an_integer_input_that_the_launcher_would(text, is_refused):
    def pipeline(n: int = 1):
        count(n)

    in_v1, in_v2 = (plan_workflow(compiled(pipeline, x), {"n": text}, {}) for x in ("v1", V2))

    assert (in_v1.failed, in_v2.failed) == (False, is_refused)
    assert ("input n" in str(in_v2.problems)) == is_refused


@pytest.mark.parametrize(
    ("kind", "text", "is_refused"),
    [
        ("Integer", "2.5", True),
        ("Integer", " 2\n", False),
        ("Float", "500m", True),
        ("Float", "2.5", False),
    ],
)
def test_the_plan_refuses_such_an_output_whether_given_or_run(kind, text, is_refused, tmp_path):
    def pipeline():
        set_resources(train(), cpu=producer({"cores": text}, type=kind)().output)

    workflow = compiled(pipeline, V2)
    given = plan_workflow(workflow, {}, {"measure.cores": text})
    run = plan_workflow(workflow, {}, {}, LocalRunner(tmp_path, 60, print))

    for plan in (given, run):
        blamed = [each.step for each in plan.problems if "KFP's launcher" in each.message]
        assert blamed == ["measure"] * is_refused
        assert plan.failed == is_refused
