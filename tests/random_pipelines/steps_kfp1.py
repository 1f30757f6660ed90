"""The top of a random pipeline's file on KFP 1.8."""

import json

from kfp import components


def component(name, script, inputs, output=None):
    """A step whose script gets its inputs in order, and then the path of its output."""
    words = [{"inputValue": port} for port in inputs] + [{"outputPath": "Output"}] * bool(output)
    container = {"image": "busybox:1.36", "command": ["sh", "-c", script, name, *words]}
    spec = {
        "name": name,
        "inputs": [{"name": port, "type": kind} for port, kind in inputs.items()],
        "outputs": [{"name": "Output", "type": output}] * bool(output),
        "implementation": {"container": container},
    }
    step = components.load_component_from_text(json.dumps(spec))
    return lambda **arguments: step(**arguments).set_caching_options(False)


def worker(name):
    return component(name, 'echo "$1" "$2"', {"tag": "String", "note": "String"})


def copier(name, kind):
    kind = {int: "Integer", float: "Float", str: "String", list: "JsonArray"}[kind]
    script = 'mkdir -p "${3%/*}"; printf %s "$2" > "$3"'
    return component(name, script, {"tag": "String", "value": kind}, kind)


def writer(name):
    script = 'mkdir -p "${3%/*}"; head -c "$2" /dev/zero > "$3"'
    return component(name, script, {"tag": "String", "value": "Integer"}, "Dataset")
