"""Pipelines from KFP's own compiler run unchanged on the test node's Argo."""

import kfp
import pytest
import yaml
from kfp import components, dsl

from tests.cluster.harness.argo import Argo
from tests.cluster.harness.waiting import wait_until

pytestmark = pytest.mark.node

V2_COMPATIBLE = dsl.PipelineExecutionMode.V2_COMPATIBLE
needs_stock_v2_compatible = pytest.mark.skipif(
    kfp.__version__ != "1.8.22", reason="needs kfp's own v2-compatible mode"
)

produce = components.load_component_from_text("""
name: produce
inputs: [{name: word, type: String}]
outputs: [{name: value, type: String}, {name: file, type: Dataset}]
implementation:
  container:
    image: busybox:1.36
    command:
    - sh
    - -ec
    - mkdir -p "${1%/*}" "${2%/*}"; printf %s "$0" > "$1"; printf %s "$0 in a file" > "$2"
    - {inputValue: word}
    - {outputPath: value}
    - {outputPath: file}
""")

consume = components.load_component_from_text("""
name: consume
inputs: [{name: value, type: String}, {name: file, type: Dataset}]
implementation:
  container:
    image: python:3.9
    command:
    - python3
    - -c
    - import sys; print(sys.argv[1], "and", open(sys.argv[2]).read()); sys.exit(7)
    - {inputValue: value}
    - {inputPath: file}
""")

linger = components.load_component_from_text("""
name: linger
implementation:
  container:
    image: busybox:1.36
    command: [sh, -c, "trap 'sleep 5; echo saved' TERM; echo started; sleep 600 & wait"]
""")


@dsl.pipeline(name="passing")
def passing(word: str = "default"):
    produced = produce(word)
    consume(produced.outputs["value"], produced.outputs["file"])


def compiled(pipeline, folder, **options):
    kfp.compiler.Compiler(**options).compile(pipeline, str(folder / "workflow.yaml"))
    return yaml.safe_load((folder / "workflow.yaml").read_text())


def assert_passing_ran(argo: Argo, workflow, exit_code):
    run = argo.run(workflow, {"word": "given"})

    assert [step["phase"] for step in argo.steps(run)] == ["Succeeded", "Failed"], argo.describe(
        run
    )
    assert "given and given in a file" in argo.logs(run, "consume")
    assert argo.steps(run, "consume")[0]["outputs"]["exitCode"] == exit_code


def test_values_files_and_exit_codes_travel(argo: Argo, tmp_path):
    assert_passing_ran(argo, compiled(passing, tmp_path), "7")


@needs_stock_v2_compatible
def test_they_travel_through_the_stand_in_launcher(argo: Argo, launcher_image, tmp_path):
    workflow = compiled(passing, tmp_path, mode=V2_COMPATIBLE, launcher_image=launcher_image)

    assert_passing_ran(argo, workflow, "1")


@needs_stock_v2_compatible
def test_a_stopped_step_has_no_grace_period_under_it(argo: Argo, launcher_image, tmp_path):
    if argo.version < (3, 4):
        pytest.skip("Argo 3.3 deletes a stopped step's pod, and its log with it")

    @dsl.pipeline(name="lingering")
    def pipeline():
        linger()

    run = argo.submit(
        compiled(pipeline, tmp_path, mode=V2_COMPATIBLE, launcher_image=launcher_image)
    )
    wait_until(lambda: [p for p in argo.pods(run) if p["status"]["phase"] == "Running"], "the pod")
    wait_until(lambda: "started" in argo.logs(run, "linger"), "the step to start")

    argo.stop(run)

    wait_until(lambda: argo.pods(run)[0]["status"]["phase"] == "Failed", "the pod to end")
    assert "saved" not in argo.logs(run, "linger")


def test_a_resource_template_creates_its_object(argo: Argo, tmp_path):
    def pipeline():
        dsl.VolumeOp(name="disk", resource_name="disk", size="1Gi", storage_class="none")

    run = argo.run(compiled(pipeline, tmp_path))

    assert run["status"]["phase"] == "Succeeded", argo.describe(run)
    assert len(argo.node.list("PersistentVolumeClaim", run["metadata"]["namespace"])) == 1
