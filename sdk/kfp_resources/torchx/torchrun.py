"""The command that TorchX's ``dist.ddp`` and ``dist.torchrun`` write, and its number of nodes."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any, NamedTuple

from torchx import specs

from kfp_resources.errors import ResourceError, quote
from kfp_resources.jobs.backends.workers import PORT, SERVE_A_STORE
from kfp_resources.sizes.formula import quantity
from kfp_resources.sizes.text import Text
from kfp_resources.torchx.counts import literal

_COMMAND = re.compile(
    r"torchrun --rdzv_backend (?P<backend>\S+)(?: --rdzv_conf (?P<conf>.+?))?"
    r" --rdzv_endpoint (?P<endpoint>\S+) --rdzv_id '\$\{app_id\}'"
    r" --nnodes (?P<low>[0-9]+)(?::(?P<high>[0-9]+))?"
)
_SINGLE_NODE = "localhost:0"
_COUNT = r"[0-9]+|\{\{[^{}]*\}\}"
_SHAPE = re.compile(f"(?:(?:({_COUNT}):)?({_COUNT})x)?({_COUNT})")


class Nodes(NamedTuple):
    """How many workers a role has. `fewest` is None unless it may run with fewer than `most`."""

    fewest: Any
    most: Any


def uses_torchrun(role: specs.Role) -> bool:
    """Whether a role's workers are torchrun's nodes, which end together."""
    command = " ".join(map(str, [role.entrypoint, *role.args]))
    return bool(re.search(r"\b(torchrun|torch\.distributed\.run)\b", command))


def nodes_of(role: specs.Role) -> Nodes:
    """A role's bounds. ``dist.ddp`` sets a minimum even for a fixed size; that one is dropped."""
    fewest, most = role.min_replicas, role.num_replicas
    if fewest is None or str(fewest) == str(most):
        return Nodes(None, most)
    for match in filter(None, (_COMMAND.search(str(word)) for word in role.args)):
        if match["high"] in (None, match["low"]) and str(fewest) == match["low"]:
            return Nodes(None, most)
    low, high = literal(fewest, "min_replicas"), literal(most, "num_replicas")
    if low is not None and high is not None and low > high:
        raise ResourceError(f"{low} is above num_replicas {high}", "Lower it", field="min_replicas")
    low = 1 if low == 0 else low
    return Nodes(None if low is not None and low == high else low or fewest, most)


def fit_to_nodes(role: specs.Role, nodes: Nodes) -> tuple[list[Any], dict[str, Any]]:
    """The role's arguments with torchrun told its real size, and the variables they then need."""
    env: dict[str, Any] = {}

    def spell(count: Any, variable: str) -> str:
        if (known := literal(count, "replicas")) is not None:
            return str(known)
        env[variable] = quantity(count).round_up(1)  # The result is digits, whatever was typed.
        return f"$({variable})"

    def rewrite(match: re.Match[str]) -> str:
        size = spell(nodes.most, "TORCHX_MAX_NODES")
        endpoint, conf = match["endpoint"], match["conf"]
        if endpoint == _SINGLE_NODE and size != "1":
            endpoint = f"$${{${{rank0_env}}:=localhost}}:{role.port_map.get('c10d', PORT)}"
        if conf and endpoint != _SINGLE_NODE:  # The option would hide the variable's setting.
            conf = f"{SERVE_A_STORE}=1,{conf}"
        if nodes.fewest is not None:
            size = f"{spell(nodes.fewest, 'TORCHX_MIN_NODES')}:{size}"
        return (
            f"torchrun --rdzv_backend {match['backend']}{f' --rdzv_conf {conf}' if conf else ''}"
            f" --rdzv_endpoint {endpoint} --rdzv_id '${{app_id}}' --nnodes {size}"
        )

    return [_COMMAND.sub(rewrite, w) if isinstance(w, str) else w for w in role.args], env


def ddp(*script_args: Any, j: Any = "1x2", **options: Any) -> specs.AppDef:
    """TorchX's ``dist.ddp``, which itself takes no run-time value in `j` or as an argument.

    Args:
        script_args: Literals or run-time values.
        j: ``P``, ``NxP`` or ``MIN:MAXxP``: nodes, and processes on each. Any of these numbers may
            be a run-time value in an f-string.
        options: As for ``dist.ddp``. ``cpu``, ``gpu`` and ``memMB`` may also be formulas.

    Example::

        ddp("--lr", rate, script="train.py", j=f"{count.output}x8", gpu=8, memMB=memory)
    """
    from torchx.components import dist

    if not (shape := _SHAPE.fullmatch(str(j))):
        raise ResourceError(f"{quote(j)} is not a shape", "Write P, NxP or MIN:MAXxP", field="j")
    fewest, most, processes = shape.groups()
    nodes = ":".join(filter(None, [fewest, most])) or "1"
    is_literal = not Text.of(nodes).refs
    sizes = {name: options.pop(name) for name in ("cpu", "gpu", "memMB") if name in options}
    make = getattr(dist, "torchrun", None) or dist.ddp  # The nightly has renamed it.
    app = make(*map(format, script_args), j=f"{nodes if is_literal else '1:2'}x1", **options)
    (role,) = app.roles
    if not is_literal:  # `fit_to_nodes` puts these into the command.
        role.min_replicas, role.num_replicas = fewest, most
    role.args[-1] = role.args[-1].replace("--nproc_per_node 1", f"--nproc_per_node {processes}", 1)
    if not options.get("h"):  # A named resource takes precedence, as in TorchX.
        role.resource = replace(role.resource, **sizes)
    return app
