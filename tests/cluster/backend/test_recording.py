"""Recording changes nothing that a step does behind KFP's backend, and prints only numbers."""

import json
import shutil
import warnings
from pathlib import Path

import pytest
from kfp import components, dsl

from kfp_resources import Compiler, Job, Role, job_op, length_of, quantity, set_resources
from kfp_resources.errors import NotRecordedWarning
from kfp_resources.usage.records import read_records
from tests.cluster.harness import images
from tests.cluster.harness.kfp_runs import IS_KFP2

pytestmark = pytest.mark.node

DASH, BARE = "dash.invalid/python:test", "bare.invalid/python:test"
SHOW = "import os; print('sees', os.environ['db.url'], os.environ['PATH'])"
SEEN = "sees there /usr/local/bin:/usr/bin:/bin\n"


def show(name, image, rows):
    command = ["python3", "-ISc", SHOW, {"inputValue": "rows"}]
    container = {"image": image, "command": command, "env": {"db.url": "there"}}
    inputs = [{"name": "rows", "type": "Integer"}]
    spec = {"name": name, "inputs": inputs, "implementation": {"container": container}}
    return components.load_component_from_text(json.dumps(spec))(rows=rows)


@dsl.pipeline(name="unchanged")
def pipeline(config: dict, rows: int = 7):
    size = quantity(config["rows"]) + length_of(config["files"])
    set_resources(show("dash", DASH, rows), record=True, scales_with=size)
    set_resources(show("text", DASH, 3), scales_with=quantity(config["password"]) + config["none"])
    show("bare", BARE, rows)
    job_op(Job("job", [Role("worker", BARE, ["python3", "-ISc", SHOW], env={"db.url": "there"})]))


def test_steps_see_their_variables_and_only_numbers_are_printed(kfp):
    if not (dash := shutil.which("dash")):
        pytest.skip("dash is not installed")
    kfp.node.add_image(images.python_image().with_files({"/bin/sh": Path(dash)}), DASH)
    kfp.node.add_image(images.image_without_sh(), BARE)
    config = {"rows": 5_000_000, "files": ["a", "b"], "password": "made-up-1"}

    with warnings.catch_warnings():
        warnings.simplefilter("ignore" if IS_KFP2 else "error", NotRecordedWarning)
        compiler = Compiler(record=True)
        run = kfp.submit(pipeline, {"config": config}, compiler=compiler, enable_caching=False)

    assert run.wait().state == "SUCCEEDED", run.describe()
    logs = {step: run.logs(step) for step in ("dash", "text", "bare", "job")}
    assert [step for step, log in logs.items() if SEEN not in log] == []
    lines = {k: [x for x in log.splitlines() if "usage id=" in x] for k, log in logs.items()}
    assert "made-up-1" not in str(lines)
    [sized], [text], bare, [worker] = (read_records(each) for each in lines.values())
    assert (sized.input(), sized.numbers, text.operands) == (5_000_002, {"rows": 7}, ["?", "?"])
    assert (worker.step, worker.figures["exit"]) == ("job/worker", 0)
    assert [each.figures["exit"] for each in bare] == ([] if IS_KFP2 else [0])
