"""Rewrites a role's command, so that what is only known at run time can reach it safely.

Three things in it need that: the number of nodes that ``dist.ddp`` has written, TorchX's macros,
and run-time values inside a shell's script.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from string import Template
from typing import Any, NamedTuple

from torchx import specs

from kfp_resources.errors import ResourceError
from kfp_resources.jobs.torchrun import PORT, SERVE_A_STORE
from kfp_resources.sizes.formula import Formula, SizeValue, quantity
from kfp_resources.sizes.kubernetes import whole_field
from kfp_resources.sizes.size import Size
from kfp_resources.sizes.text import Ref, Text

# How the command of TorchX's dist.ddp and dist.torchrun starts.
_TORCHRUN = re.compile(
    r"torchrun --rdzv_backend (?P<backend>\S+)(?: --rdzv_conf (?P<conf>.+?))?"
    r" --rdzv_endpoint (?P<endpoint>\S+) --rdzv_id '\$\{app_id\}'"
    r" --nnodes (?P<low>[0-9]+)(?::(?P<high>[0-9]+))?"
)
_SINGLE_NODE = "localhost:0"

RANK0_ENV = "TORCHX_RANK0_HOST"

# The kubelet reads $$ as $, and reads a resource step's text twice. So no number of them is right
# everywhere, and a $ that another follows comes from this variable.
_DOLLAR = "TORCHX_DOLLAR"
_OUR_DOLLAR = "\0"  # No argument or variable can hold this.

_SHELL = re.compile("(.*/)?(ba|da|a|k|z)?sh")
_OPTION_WITH_VALUE = re.compile("[-+][a-zA-Z]*[oO]|--rcfile|--init-file")
_TOKEN = re.compile(r"""(?s)\$\(\(|\$\(|\$'|<<<|<<|\(\(|\)\)|.""")
# Each quote or bracket of the shell, and what ends it. Nothing ends a here-document, for us.
_CLOSERS = {
    "'": "'",
    '"': '"',
    "`": "`",
    "$'": "'",
    "#": "\n",
    "<<": "the end",
    "(": ")",
    "$(": ")",
    "((": "))",
    "$((": "))",
}
# Where a variable is not expanded, or where its value is read as code after all.
_UNSAFE = {
    "<<": "after a here-document",
    "`": "between backquotes",
    "$'": "in $'...'",
    "((": "in arithmetic",
    "$((": "in arithmetic",
}


def literal_count(count: SizeValue, label: str) -> int | None:
    """The count, if it is known before the run."""
    size = Size(count, whole_field(label))
    return None if size.refs else size.amount()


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
    for match in filter(None, (_TORCHRUN.search(str(word)) for word in role.args)):
        if match["high"] in (None, match["low"]) and str(fewest) == match["low"]:
            return Nodes(None, most)
    low, high = literal_count(fewest, "min_replicas"), literal_count(most, "num_replicas")
    if low is not None and high is not None and low > high:
        raise ResourceError(f"{low} is above num_replicas {high}", "Lower it", field="min_replicas")
    if low == 0:  # No job runs on no nodes.
        low = 1
    if low is None:
        return Nodes(fewest, most)
    return Nodes(None if low == high else low, most)


def fit_to_nodes(role: specs.Role, nodes: Nodes) -> tuple[list[Any], dict[str, Any]]:
    """The role's arguments with torchrun told its real size, and the variables they then need."""
    env: dict[str, Any] = {}

    def spell(count: Any, variable: str) -> str:
        if (known := literal_count(count, "replicas")) is not None:
            return str(known)
        env[variable] = quantity(count).round_up(1)  # The result is digits, whatever was typed.
        return f"$({variable})"

    def rewrite(match: re.Match[str]) -> str:
        size = spell(nodes.most, "TORCHX_MAX_NODES")
        endpoint, conf = match["endpoint"], match["conf"]
        if endpoint == _SINGLE_NODE and size != "1":
            # What TorchX writes for several nodes. The shell gets ${TORCHX_RANK0_HOST:=localhost}.
            endpoint = f"$${{${{rank0_env}}:=localhost}}:{role.port_map.get('c10d', PORT)}"
        if conf and endpoint != _SINGLE_NODE:  # The option would hide the variable's setting.
            conf = f"{SERVE_A_STORE}=1,{conf}"
        if nodes.fewest is not None:
            size = f"{spell(nodes.fewest, 'TORCHX_MIN_NODES')}:{size}"
        conf_option = f" --rdzv_conf {conf}" if conf else ""
        return (
            f"torchrun --rdzv_backend {match['backend']}{conf_option}"
            f" --rdzv_endpoint {endpoint} --rdzv_id '${{app_id}}' --nnodes {size}"
        )

    args = [_TORCHRUN.sub(rewrite, word) if isinstance(word, str) else word for word in role.args]
    return args, env


class Macros(NamedTuple):
    """What TorchX's macros stand for.

    All of a role's pods share one template, so a value may name a variable of the pod, as in
    ``$(NAME)``, which the kubelet fills in.
    """

    app_id: str
    replica_id: str
    rank0_host: str

    def variables(self, env: Mapping[str, Any], args: Sequence[Any]) -> dict[str, Any]:
        """A role's variables, expanded, after those that its macros need."""
        text = "\n".join(map(str, (*args, *env.values())))
        used = set(re.findall(r"\$\{?(\w+)", text.replace("$$", "")))
        result = {RANK0_ENV: self.rank0_host} if "rank0_env" in used else {}
        if _DOLLAR in self.expand(text):
            result[_DOLLAR] = "$"
        macro_of = {
            self.app_id: "app_id",
            self.replica_id: "replica_id",
            self.rank0_host: "rank0_env",
        }
        for name, value in env.items():
            macro, expanded = macro_of.get(f"$({name})"), self.expand(value)
            if macro not in used:
                result[name] = expanded
            elif str(expanded) != f"$({name})":  # If it is, the pod has that value already.
                raise ResourceError(
                    f"the macro {macro} is read from this variable",
                    "Rename yours",
                    field=f"env {name}",
                )
        return result

    def expand(self, value: Any) -> Any:
        """Text as the kubelet must be given it; anything else as it is.

        >>> IN_A_JOB.expand("${app_id}/$replica_id in $$HOME")
        '$(JOB_NAME)/$(REPLICA_INDEX) in $HOME'
        """
        if not isinstance(value, str):
            return value
        text = Template(value).safe_substitute(
            app_id=self.app_id.replace("$", _OUR_DOLLAR),
            replica_id=self.replica_id.replace("$", _OUR_DOLLAR),
            rank0_env=RANK0_ENV,
            img_root="",
            base_img_root="",
        )
        return re.sub(rf"\$(?=[${_OUR_DOLLAR}])", f"$({_DOLLAR})", text).replace(_OUR_DOLLAR, "$")


IN_A_JOB = Macros("$(JOB_NAME)", "$(REPLICA_INDEX)", "$(MASTER_ADDR)")
IN_A_STEP = Macros("{{pod.name}}", "0", "localhost")


def values_as_arguments(command: Sequence[Any]) -> list[Any]:
    """The same command, with no run-time value in the script of a shell that it starts.

    TorchX's components quote their arguments into a script for ``bash -c``. A run-time value is
    only a placeholder at that point, so a quote in the real value would end the quoting. Here it
    becomes an argument of the shell, and the script reads it from a variable::

        sh -c 'echo VALUE'
        sh -c 'kfp_value_1=${1}; shift 1; echo "${kfp_value_1}"' sh VALUE
    """
    found = _find_script(command)
    if found is None:
        return list(command)
    shell, place = found
    if isinstance(command[place], Formula):
        return list(command)
    script = Text.of(command[place])
    names = {ref: f"kfp_value_{i}" for i, ref in enumerate(dict.fromkeys(script.refs), 1)}
    if not names:
        return list(command)
    if len(script.parts) == 1:
        raise _refusal(script.refs[0], "as a whole script")
    preamble = " ".join(f"{name}=${{{i}}}" for i, name in enumerate(names.values(), 1))
    text = f"{preamble}; shift {len(names)}; {_with_variables(script, names)}"
    own_name, *rest = command[place + 1 :] or [command[shell]]
    return [*command[:place], text, own_name, *(ref.name for ref in names), *rest]


def _find_script(command: Sequence[Any]) -> tuple[int, int] | None:
    """The places of a shell and of the script for its ``-c``."""
    words = list(map(str, command))
    for shell in (i for i, word in enumerate(words) if _SHELL.fullmatch(word)):
        place, has_script = shell + 1, False
        while place < len(words) and re.fullmatch(r"[-+][-\w]+", words[place]):
            has_script |= bool(re.fullmatch("-[a-zA-Z]*c[a-zA-Z]*", words[place]))
            place += 2 if _OPTION_WITH_VALUE.fullmatch(words[place]) else 1
        if has_script and place < len(words):
            return shell, place
    return None


def _with_variables(script: Text, names: dict[Ref, str]) -> str:
    text = ""
    for part in script.parts:
        if isinstance(part, str):
            text += part
            continue
        opened = _open_at_end(text)
        for opener in opened:
            if opener in _UNSAFE:
                raise _refusal(part, _UNSAFE[opener])
        variable = "${" + names[part] + "}"
        if opened[-1:] == ['"']:
            text += variable
        elif opened[-1:] == ["'"]:  # Close the single quotes, and open them again after it.
            text += f"""'"{variable}"'"""
        else:
            text += f'"{variable}"'
    return text


def _open_at_end(script: str) -> list[str]:
    """The quotes and brackets that are still open at the end of a script, outermost first."""
    opened, place = [""], 0
    while match := _TOKEN.match(script, place):
        token, inside = match[0], opened[-1]
        if _CLOSERS.get(inside) in (token, token[0]):  # The first of "))" may close a "(".
            token = _CLOSERS[opened.pop()]
        elif inside in ("'", "#", "<<"):  # Nothing opens in these, and a backslash is itself.
            token = token[0]
        elif token == "\\":
            place += 1
        elif inside == "$'" or (inside == '"' and token not in ("$(", "$((", "`")):
            token = token[0]  # Inside double quotes, only a substitution opens.
        elif token in _CLOSERS and (token != "#" or script[place - 1 : place] in " \t\n;"):
            opened.append(token)  # A # starts a comment only at the start of a word.
        place += len(token)
    return opened[1:]


def _refusal(ref: Ref, where: str) -> ResourceError:
    return ResourceError(
        f"{ref} is used {where}, where the shell cannot be given it as data",
        "Pass it in the role's env, and read that variable in the script",
        field="args",
    )
