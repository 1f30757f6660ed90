"""What `record=True` makes of a pipeline, in each mode."""

import json
import re
import subprocess
import warnings

import kfp
import pytest
import yaml
from kfp import components, dsl

from kfp_resources import (
    Compiler,
    Job,
    ResourceError,
    Role,
    job_op,
    lookup,
    quantity,
    set_resources,
    when,
)
from kfp_resources.errors import NotRecordedWarning
from kfp_resources.pod import recorder, shell
from kfp_resources.pod.sizing_step import as_text
from kfp_resources.sizes.text import Ref, Text
from kfp_resources.usage.records import read_records
from tests.oracles import argo, cel

IS_KFP2 = kfp.__version__.startswith("2.")
ROWS, WIDTH = "{{pipelineparam:op=;name=rows}}", "{{pipelineparam:op=;name=width}}"
MODEL, FLAG = "{{pipelineparam:op=;name=model}}", "{{pipelineparam:op=;name=flag}}"


def step(name="train", **container):
    container = {"image": "example.com/team/app:1.2.3", "command": ["echo", name]} | container
    spec = {"name": name, "implementation": {"container": container}}
    return components.load_component_from_text(json.dumps(spec))()


@pytest.fixture(params=["kfp2"] if IS_KFP2 else ["V1_LEGACY", "V2_COMPATIBLE"])
def build(request, tmp_path, monkeypatch):
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "0")
    mode = None if IS_KFP2 else dsl.PipelineExecutionMode[request.param]

    def text_of(body, record=True):
        @dsl.pipeline(name="recorded")
        def pipeline(rows: int = 5):
            body(rows)

        Compiler(mode=mode, record=record).compile(pipeline, str(tmp_path / "package.yaml"))
        return (tmp_path / "package.yaml").read_text()

    return text_of


@pytest.fixture
def again(tmp_path):
    def text_of(package, record=False):
        (tmp_path / "first.yaml").write_text(package)
        Compiler(record=record).compile(str(tmp_path / "first.yaml"), str(tmp_path / "second.yaml"))
        return (tmp_path / "second.yaml").read_text()

    return text_of


def command_in(package, name="train"):
    """What runs, once any launcher has started it."""
    document = next(yaml.safe_load_all(package))
    if IS_KFP2:
        container = document["deploymentSpec"]["executors"][f"exec-{name}"]["container"]
    else:
        [container] = [t["container"] for t in document["spec"]["templates"] if t["name"] == name]
    is_launched = container.get("command", [""])[0].startswith("/kfp-launcher")
    return container.get("command", []) * (not is_launched) + container.get("args", [])


def test_a_recorded_command_runs_and_prints_its_record(build):
    command = command_in(build(lambda rows: step(args=["on", "data"])))

    result = subprocess.run(command, capture_output=True, text=True, check=True)

    [record] = read_records(result.stderr.splitlines())
    assert (result.stdout, record.step, record.figures["exit"]) == ("train on data\n", "train", 0)


def test_a_step_with_inputs_adds_under_3500_bytes(build):
    def body(rows):
        set_resources(step(), memory="1Gi", scales_with=rows)

    assert 1000 < len(build(body)) - len(build(body, record=False)) < 3500


def test_a_step_can_opt_out(build):
    package = build(lambda rows: [set_resources(step(), record=False), step("other")])

    assert command_in(package) == ["echo", "train"]
    assert recorder.MARKER in command_in(package, "other")


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    ("container", "reason"),
    [({"command": [], "args": ["go"]}, "no command"), ({"command": ["/a=b"]}, "equals")],
)
def test_a_step_that_cannot_be_wrapped_is_named_and_left_alone(build, container, reason):
    with pytest.warns(NotRecordedWarning, match=f"step 'train' is not recorded.*{reason}"):
        package = build(lambda rows: step(**container))

    assert recorder.MARKER not in package


def test_the_input_reaches_the_command(build):
    package = build(lambda rows: set_resources(step(), scales_with=rows))

    value = "$.inputs.parameters['resources--input-0']" if IS_KFP2 else "inputs.parameters.rows"
    assert command_in(package)[5] == f"input={{{{{value}}}}}"


def test_an_input_that_is_no_number_is_refused(build):
    with pytest.raises(ResourceError, match=r"step 'train', scales_with: 'many'"):
        build(lambda rows: set_resources(step(), scales_with="many"))


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        (lambda: ROWS, 3),
        (lambda: 12, 12),
        (lambda: f"{ROWS}Ki", 3072),
        (lambda: quantity(ROWS, unit="Ki"), 3072),
        (lambda: quantity(ROWS) * quantity(WIDTH) + quantity(ROWS), 4.5),
        (lambda: when(quantity(ROWS) > 2, quantity(WIDTH), 9), 0.5),
        (lambda: lookup(MODEL, {"small": 1, "very large": 70}) * quantity(ROWS), 210),
        (lambda: lookup(MODEL, {"small": 1}, default=5), 5),
        (lambda: when(quantity(FLAG), 7, 1), 7),
    ],
)
def test_a_formula_is_worked_out_from_the_log(formula, expected):
    values = {ROWS: "3", WIDTH: " 0.5\n", MODEL: "very large", FLAG: "True"}
    words = recorder.prefix("train", scales_with=formula(), text_of=lambda ref: values[ref.name])

    log = subprocess.run([*words, "true"], capture_output=True, text=True, check=True).stderr

    assert read_records(log.splitlines())[0].input() == expected
    assert "very large" not in log


def recorded(package, name="train", **values):
    """The record of a step that is run here, with some text in place of each placeholder."""
    command = command_in(package, name)
    for value, text in values.items():
        command = [re.sub(rf"\{{\{{[^{{}}]*{value}[^{{}}]*\}}\}}", text, word) for word in command]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return read_records(log.splitlines())[0]


def test_the_record_has_the_pipeline_and_each_number_but_no_text(build):
    def body(rows):
        types = {"rows": "Integer", "rate": "Float", "token": "String"}
        command = ["echo", *({"inputValue": name} for name in types)]
        spec = {
            "name": "train",
            "inputs": [{"name": name, "type": kind} for name, kind in types.items()],
            "implementation": {"container": {"image": "app:1", "command": command}},
        }
        components.load_component_from_text(json.dumps(spec))(rows=rows, rate=0.5, token="1234")

    record = recorded(build(body), rows="7")

    assert (record.pipeline, record.numbers) == ("recorded", {"rows": 7, "rate": 0.5})


def test_the_digest_follows_the_meaning_of_scales_with(build, again):
    def digest(formula, before=lambda: None):
        package = build(lambda rows: [before(), set_resources(step(), scales_with=formula(rows))])
        assert again(package, record=True) == package
        return recorded(package).labels["scales_with"]

    plain = digest(lambda rows: rows)

    assert plain == recorder.digest(quantity(Text((Ref("rows"),))))  # So on both KFPs.
    assert plain == digest(lambda rows: rows, before=lambda: step("other"))
    assert digest(lambda rows: 10) == digest(lambda rows: 20) != plain
    assert digest(lambda x: quantity(x) * 2) not in (plain, digest(lambda x: quantity(x) * 3))


def test_only_a_step_that_asks_for_gpus_looks_at_them(build):
    package = build(lambda rows: [set_resources(step(), gpu=rows), step("other")])

    assert "nvidia-smi" in command_in(package)[2]
    assert "nvidia-smi" not in command_in(package, "other")[2]


@pytest.mark.parametrize(
    "body",
    [
        lambda: step(image="python:3.12@sha256:0", command=["python"]),
        lambda: step(command=["/bin/bash", "-c", "true"]),
        lambda: set_resources(step(command=["/app"]), record=True),
        lambda: [step(command=["/app"]), step("other", command=["sh"])],
    ],
    ids=["image", "command", "author", "another step"],
)
def test_an_image_that_shows_a_shell_uses_its_own(build, body):
    package = build(lambda rows: body())

    assert (command_in(package)[0], shell.NAME in package) == ("sh", False)


def test_an_image_with_no_sign_of_a_shell_is_brought_one_or_left_alone(build, again):
    def body(rows):
        step(image="gcr.io/distroless/python3", command=["python3"])

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", NotRecordedWarning)
        package = build(body)
        assert again(package, record=True) == package

    said = [str(each.message) for each in caught if each.category is NotRecordedWarning]
    assert (command_in(package)[0], len(said)) == (
        ("python3", 2) if IS_KFP2 else (shell.BROUGHT, 0)
    )
    assert again(package) == build(body, record=False)


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"data": {"rows": 5000}, "password": "hunter2"}, "5000"),
        ({"data": {"rows": "4Gi"}}, "4Gi"),
        ({"password": "hunter2"}, "?"),
        ({"data": "hunter2"}, "?"),
        ({"data": {"rows": ["hunter2"]}}, "?"),
        ({"data": {"rows": None}}, "?"),
    ],
)
def test_only_a_dicts_field_is_given_to_the_recorder_and_that_cannot_fail(
    config, expected, tmp_path
):
    @dsl.pipeline(name="recorded")
    def pipeline(config: dict):
        set_resources(step(), scales_with=config["data"]["rows"])

    Compiler(record=True).compile(pipeline, str(tmp_path / "a.yaml"))
    package = (tmp_path / "a.yaml").read_text()
    command = command_in(package)
    if IS_KFP2:
        inputs = yaml.safe_load(package)["root"]["dag"]["tasks"]["train"]["inputs"]["parameters"]
        field = cel.select(inputs["resources--input-0"]["parameterExpressionSelector"], config)
        command[5] = f"input={as_text(field)}"
    else:
        expression, _ = argo.split_variables(command[5].removeprefix("input={{=")[:-2])
        command[5] = f"input={argo.evaluate(expression, (json.dumps(config),))}"

    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr

    assert (read_records(log.splitlines())[0].operands, "hunter2" in log) == ([expected], False)


@pytest.mark.parametrize(("backend", "is_recorded"), [("job", True), ("trainjob", False)])
def test_workers_are_brought_a_shell_where_their_backend_allows(build, again, backend, is_recorded):
    def body(rows):
        job_op(Job("train", [Role("worker", "app:1", ["/app"])]), backend=backend)

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", NotRecordedWarning)
        package = build(body)

    job = str(command_in(package)[-20:])
    is_named = any("'train/worker' is not recorded" in str(each.message) for each in caught)
    assert (shell.BROUGHT in job, is_named) == (is_recorded, not is_recorded)
    assert again(package) == build(body, record=False)
