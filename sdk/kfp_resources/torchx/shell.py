"""Keeps run-time values out of shell scripts.

TorchX's components quote their arguments into a script for ``bash -c``. A run-time value is only
a placeholder at that point, so a quote in the real value would end the quoting. Here each value
becomes an argument of the shell, and the script reads it from a variable.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from kfp_resources.errors import ResourceError
from kfp_resources.sizes.formula import Formula
from kfp_resources.sizes.text import Ref, Text

_SHELL = re.compile("(.*/)?(ba|da|a|k|z)?sh")
_OPTION_WITH_VALUE = re.compile("[-+][a-zA-Z]*[oO]|--rcfile|--init-file")
_TOKEN = re.compile(r"""(?s)\$\(\(|\$\(|\$'|<<<|<<|\(\(|\)\)|.""")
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


def values_as_arguments(command: Sequence[Any]) -> list[Any]:
    """The same command, with no run-time value in the script of a shell that it starts."""
    found = _find_script(command)
    if found is None or isinstance(command[found[1]], Formula):
        return list(command)
    shell, place = found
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
        for where in filter(None, map(_UNSAFE.get, opened)):
            raise _refusal(part, where)
        quoting = {"'": "'\"{}\"'", '"': "{}"}.get("".join(opened[-1:]), '"{}"')
        text += quoting.format(f"${{{names[part]}}}")
    return text


def _open_at_end(script: str) -> list[str]:
    """The quotes and brackets that are still open at the end of a script, outermost first."""
    opened, place = [""], 0
    while match := _TOKEN.match(script, place):
        token, inside = match[0], opened[-1]
        if _CLOSERS.get(inside) in (token, token[0]):
            token = _CLOSERS[opened.pop()]
        elif inside in ("'", "#", "<<"):
            token = token[0]
        elif token == "\\":
            place += 1
        elif inside == "$'" or (inside == '"' and token not in ("$(", "$((", "`")):
            token = token[0]
        elif token in _CLOSERS and (token != "#" or script[place - 1 : place] in " \t\n;"):
            opened.append(token)
        place += len(token)
    return opened[1:]


def _refusal(ref: Ref, where: str) -> ResourceError:
    return ResourceError(
        f"{ref} is used {where}, where the shell cannot be given it as data",
        "Pass it in the role's env, and read that variable in the script",
        field="args",
    )
