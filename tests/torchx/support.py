"""Apps and helpers for the TorchX tests. Nothing here needs KFP."""

import json
import os
import re
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

from torchx import specs
from torchx.components import dist

HOSTILE = 'it\'s "a" `touch pwned`; $(touch pwned) $HOME \\n * é\nnext: [line'


def role(name="trainer", **fields):
    defaults = {"image": "busybox:1.36", "entrypoint": "echo", "resource": specs.Resource(1, 0, 64)}
    return specs.Role(name, **(defaults | fields))


def app_of(*roles, name="app", **fields):
    """An app of the given roles, or of one role with the given fields."""
    return specs.AppDef(name, list(roles) or [role(**fields)])


def torchx_ddp(*args, **options):
    """TorchX's own dist.ddp, which the nightly calls deprecated."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return dist.ddp(*args, **({"script": "train.py", "image": "busybox:1.36"} | options))


def torchx_cli(*arguments, kubeconfig=os.devnull, folder=None, check=True):
    """Runs the real program, in an empty folder and home."""
    with tempfile.TemporaryDirectory() as home:
        env = {"PATH": os.environ["PATH"], "HOME": home, "KUBECONFIG": str(kubeconfig)}
        command = [str(Path(sys.executable).with_name("torchx")), *map(str, arguments)]
        result = subprocess.run(
            command, env=env, cwd=folder or home, capture_output=True, text=True, timeout=400
        )
    assert not (check and result.returncode), result.stdout + result.stderr
    return result


def as_started(container, field="<field>"):
    """A container's command and variables after the kubelet's expansion.

    Args:
        field: The value of each variable that comes from the pod's own fields.
    """
    env = {}

    def expand(text):
        return re.sub(r"\$\$|\$\((\w+)\)", lambda m: env.get(m[1], m[0]) if m[1] else "$", text)

    for variable in container.get("env", []):
        env[variable["name"]] = expand(variable["value"]) if "value" in variable else field
    return [expand(w) for w in (*container.get("command", []), *container.get("args", []))], env


def torchrun_arguments(container, folder, field="<field>"):
    """Runs the container's command in a real shell, and returns what torchrun is given."""
    recorder = folder / "torchrun"
    recorder.write_text(f"#!{sys.executable} -S\nimport json, sys\nprint(json.dumps(sys.argv[1:]))")
    recorder.chmod(0o755)
    command, env = as_started(container, field)
    env["PATH"] = f"{folder}:{os.environ['PATH']}"
    printed = subprocess.run(command, env=env, cwd=folder, capture_output=True, check=True).stdout
    assert not (folder / "pwned").exists()
    return json.loads(printed)


def option(arguments, name):
    return arguments[arguments.index(name) + 1]
