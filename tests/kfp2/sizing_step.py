"""Runs a sizing step's own command, as KFP's launcher would."""

import json
import subprocess
import sys

from tests.kfp2.support import STEPS, compiled


def run_sizing_step(pipeline, task, values, folder, prelude=""):
    """The outputs of a task's sizing step or, if it fails, what it printed.

    Args:
        prelude: Python to run in the step's process first.
    """
    spec = compiled(pipeline, STEPS)
    step = spec["root"]["dag"]["tasks"][f"sizes-for-{task}"]
    component = spec["components"][step["componentRef"]["name"]]
    container = spec["deploymentSpec"]["executors"][component["executorLabel"]]["container"]
    given = {
        name: source.get("runtimeValue", {}).get("constant", values.get(name))
        for name, source in step["inputs"]["parameters"].items()
    }
    output = folder / "output.json"
    wanted = component["outputDefinitions"]["parameters"]
    call = {
        "inputs": {"parameterValues": given},
        "outputs": {"parameters": wanted, "outputFile": str(output)},
    }
    _, option, program, *rest = [*container["command"], *container["args"]]
    rest = [json.dumps(call) if each == "{{$}}" else each for each in rest]
    command = [sys.executable, "-I", "-S", option, prelude + program, *rest]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    return result.stderr if result.returncode else json.loads(output.read_text())["parameterValues"]
