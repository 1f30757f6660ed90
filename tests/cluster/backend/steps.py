"""Small steps for either KFP, which both read a component in this format."""

import json

import pytest
from kfp import components, dsl

from kfp_resources import Compiler
from tests.cluster.harness import images
from tests.cluster.harness.argo import LAUNCHER_IMAGE
from tests.cluster.harness.kfp_runs import IS_KFP2

MI = 2**20

every_mode = pytest.mark.parametrize("mode", ["kfp2"] if IS_KFP2 else ["v1", "v2-compatible"])

_WRITE = 'while [ "$1" ]; do mkdir -p "${1%/*}"; printf %s "$2" > "$1"; shift 2; done'


def compiler_for(mode, **options):
    if mode == "v2-compatible":
        options |= {
            "mode": dsl.PipelineExecutionMode.V2_COMPATIBLE,
            "launcher_image": LAUNCHER_IMAGE,
        }
    return Compiler(**options)


def step(name, script="true"):
    """Adds a step that runs a shell script."""
    return _component(name, ["sh", "-c", script, name])()


def producer(name, **outputs):
    """Adds a step with outputs, each given as its type and its text."""
    pairs = [word for key, (_, text) in outputs.items() for word in ({"outputPath": key}, text)]
    ports = [{"name": key, "type": kind} for key, (kind, _) in outputs.items()]
    return _component(name, ["sh", "-c", _WRITE, name, *pairs], outputs=ports)()


def _component(name, command, **ports):
    container = {"image": images.BUSYBOX, "command": command}
    spec = {"name": name, **ports, "implementation": {"container": container}}
    return components.load_component_from_text(json.dumps(spec))
