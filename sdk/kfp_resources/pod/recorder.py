"""Puts recorder.sh in front of a command. `usage.records` reads what it prints."""

from __future__ import annotations

import json
import re
import string
import warnings
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import quote

from kfp_resources.errors import NotRecordedWarning
from kfp_resources.sizes.formula import VALUE, Formula
from kfp_resources.sizes.size import ExactNumber
from kfp_resources.sizes.text import Ref

MARKER = "kfp-resources-usage"
WORKER = "worker"

_REQUESTS = {
    "memory_request": ("KFP_RESOURCES_R1", {"resource": "requests.memory"}),
    "cpu_request": ("KFP_RESOURCES_R2", {"resource": "requests.cpu", "divisor": "1m"}),
}
_OWN_NAME = re.compile(r"(?<![\w.])(_?)_[a-z][a-z_]*")
_BRANCHES = re.compile(r"^if is_worker; then$(.*)^else$(.*)^fi$", re.MULTILINE | re.DOTALL)
# Once the lines are joined: the semicolons that may not stand, and the spaces that need not.
_NEEDLESS = (
    (r"(\bdo|\bin|\{);", r"\1 "),
    (r"(\(|(?<![<>])&|;;);", r"\1"),
    (r";\)", ")"),
    (r" ?(&&|\|\|?|;) ?", r"\1"),
    (r"(?<=\D) (?=[<>])|(?<=\)) (?=\{)", ""),
)


def prefix(
    step: str,
    *,
    image: str = "",
    scales_with: object = None,
    text_of: Callable[[Ref], str] = lambda ref: ref.name,
    has_requests: bool = True,
    is_worker: bool = False,
) -> list[str]:
    """The words that go before a command to record it.

    Args:
        step: The step's identity in a history.
        image: Its image, which may hold the engine's placeholders.
        scales_with: The run-time number that a learnt size may follow. The pod only prints its
            operands, so that a bad one cannot fail the step.
        text_of: Gives the engine's placeholder for a run-time value.
        has_requests: Whether the container gets `request_variables`.
        is_worker: Whether it is a job's worker, whose signals have to be passed on.
    """
    labels = [WORKER] * is_worker + [f"step={quote(step)}"]
    if image:
        labels.append(f"image={image}")
    if has_requests:
        labels += [f"{label}=$({name})" for label, (name, _) in _REQUESTS.items()]
    if scales_with is not None:
        labels += _input_labels(ExactNumber(scales_with, "scales_with").formula, text_of)
    return ["sh", "-c", script(is_worker), MARKER, " ".join(labels)]


def unwrapped(command: Sequence[str]) -> list[str]:
    """A command without the recorder, if it has one.

    >>> unwrapped([*prefix("train"), "python3", "train.py"])
    ['python3', 'train.py']
    """
    return list(command[5:] if MARKER in command[3:4] else command)


def request_variables() -> list[dict[str, Any]]:
    """A container's ``env`` entries that tell the recorder its requests, which no cgroup has."""
    return [
        {"name": name, "valueFrom": {"resourceFieldRef": dict(source)}}
        for name, source in _REQUESTS.values()
    ]


def can_record(step: str, command: Sequence[object] | None, variables: Iterable[str] = ()) -> bool:
    """Whether the recorder would leave a step as it is. If not, a warning says why."""
    lost = [name for name in variables if not re.fullmatch(r"[A-Za-z_]\w*", str(name))]
    if not command:
        reason = "it has no command to wrap. Write out the image's entrypoint as its command"
    elif lost and str(command[0]) != "sh":
        reason = f"some shells would drop its variable {lost[0]}. Rename that"
    else:
        return True
    message = f"step '{step}' is not recorded: {reason}, or set record=False on it."
    warnings.warn(message, NotRecordedWarning, stacklevel=2)
    return False


@cache
def script(is_worker: bool = False) -> str:
    """recorder.sh on one line and with short names, since every step carries it."""
    code = Path(__file__).with_suffix(".sh").read_text("utf-8").replace("\\\n", "")
    code = _BRANCHES.sub(r"\1" if is_worker else r"\2", code)
    code = re.sub(r"(^| )#.*", "", code, flags=re.MULTILINE)
    letters = {name: string.ascii_letters[i] for i, name in enumerate(_own_names(code))}
    code = _OWN_NAME.sub(lambda name: name[1] + letters[name[0]], code)
    code = ";".join(" ".join(line.split()) for line in code.splitlines() if line.strip())
    for pattern, replacement in _NEEDLESS:
        code = re.sub(pattern, replacement, code)
    return code.replace("$$", "${$}")  # Kubernetes reads $$ as one $.


def _own_names(code: str) -> list[str]:
    return list(dict.fromkeys(name[0] for name in _OWN_NAME.finditer(code)))


def _input_labels(formula: Formula, text_of: Callable[[Ref], str]) -> list[str]:
    """The operands of `scales_with` and, unless it is just one value, its formula."""
    refs = list({ref.name: ref for ref in formula.refs()}.values())
    numbers = {ref.name: str(number) for number, ref in enumerate(refs)}
    data = formula.to_data(lambda ref: numbers[ref.name])
    labels = [f"input={text_of(ref)}" for ref in refs]
    if data != [VALUE, [["0"]], ""]:
        text = json.dumps(data, separators=(",", ":"))
        labels.insert(0, "formula=" + quote(text, safe='[]",*+/'))
    return labels
