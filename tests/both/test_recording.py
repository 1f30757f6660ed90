"""What `record=True` makes of a pipeline, in each mode."""

import json
import subprocess

import kfp
import pytest
import yaml
from kfp import components, dsl

from kfp_resources import Compiler, ResourceError, quantity, set_resources, when
from kfp_resources.errors import NotRecordedWarning
from kfp_resources.pod import recorder
from kfp_resources.usage.records import read_records

IS_KFP2 = kfp.__version__.startswith("2.")
ROWS, WIDTH = "{{pipelineparam:op=;name=rows}}", "{{pipelineparam:op=;name=width}}"


def step(name="train", **container):
    container = {"image": "example.com/team/app:1.2.3", "command": ["echo", name]} | container
    spec = {"name": name, "implementation": {"container": container}}
    return components.load_component_from_text(json.dumps(spec))()


@pytest.fixture(params=["kfp2"] if IS_KFP2 else ["V1_LEGACY", "V2_COMPATIBLE"])
def build(request, tmp_path):
    mode = None if IS_KFP2 else dsl.PipelineExecutionMode[request.param]

    def text_of(body, record=True):
        @dsl.pipeline(name="recorded")
        def pipeline(rows: int = 5):
            body(rows)

        Compiler(mode=mode, record=record).compile(pipeline, str(tmp_path / "package.yaml"))
        return (tmp_path / "package.yaml").read_text()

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


def test_a_step_costs_under_2_kb(build):
    def body(rows):
        set_resources(step(), memory="1Gi", scales_with=rows)

    assert 1000 < len(build(body)) - len(build(body, record=False)) < 2000


def test_a_step_can_opt_out(build):
    package = build(lambda rows: [set_resources(step(), record=False), step("other")])

    assert command_in(package) == ["echo", "train"]
    assert recorder.MARKER in command_in(package, "other")


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    ("container", "reason"),
    [({"command": [], "args": ["go"]}, "no command"), ({"env": {"a.b": "1"}}, r"variable a\.b")],
)
def test_a_step_that_cannot_be_wrapped_is_named_and_left_alone(build, container, reason):
    with pytest.warns(NotRecordedWarning, match=f"step 'train' is not recorded.*{reason}"):
        package = build(lambda rows: step(**container))

    assert recorder.MARKER not in package


def test_the_input_reaches_the_command(build):
    package = build(lambda rows: set_resources(step(), scales_with=rows))

    value = "$.inputs.parameters['resources--input-0']" if IS_KFP2 else "inputs.parameters.rows"
    assert command_in(package)[4].endswith(f"input={{{{{value}}}}}")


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
    ],
)
def test_a_formula_is_worked_out_from_the_log(formula, expected):
    values = {ROWS: "3", WIDTH: " 0.5\n"}
    words = recorder.prefix("train", scales_with=formula(), text_of=lambda ref: values[ref.name])

    log = subprocess.run([*words, "true"], capture_output=True, text=True, check=True).stderr

    assert read_records(log.splitlines())[0].input() == expected
