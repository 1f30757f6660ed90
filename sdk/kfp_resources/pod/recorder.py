"""Puts recorder.sh in front of a command. `usage.records` reads what it prints."""

from __future__ import annotations

import hashlib
import itertools
import json
import re
import string
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import quote

from kfp_resources.errors import NotRecordedWarning
from kfp_resources.pod import shell
from kfp_resources.sizes.formula import FLAG, LOOKUP, SAME_TEXT, VALUE, Formula
from kfp_resources.sizes.size import ExactNumber
from kfp_resources.sizes.text import Ref, Text

MARKER = "kfp-resources-usage"
WORKER = "worker"
KEPT_IN = "/dev/termination-log"
NO_NUMBER = "?"  # What is printed for an input that turns out to be text.

_REQUESTS = {
    "memory_request": ("KFP_RESOURCES_R1", {"resource": "requests.memory"}),
    "cpu_request": ("KFP_RESOURCES_R2", {"resource": "requests.cpu", "divisor": "1m"}),
}
_INPUT_WORD = re.compile("input.*=")
_FLAGS = ("true", "True", "TRUE", "false", "False", "FALSE")

_OWN_NAME = re.compile(r"(?<![\w.!])_[a-z][a-z_]*")
_PART = re.compile(r"^( *)if (\w+); then$(.*?)(?:^\1else$(.*?))?^\1fi$", re.MULTILINE | re.DOTALL)
_BECOME = re.compile(r"^_become\(\) \{$(.*?)^\}$", re.MULTILINE | re.DOTALL)
# Once the lines are joined: the semicolons that may not stand, and the spaces that need not.
_NEEDLESS = (
    (r"(\bdo|\bin|\bthen|\{);", r"\1 "),
    (r"(\(|(?<![<>])&|;;);", r"\1"),
    (r"\(\(trap", "( (trap"),  # Two subshells, and no arithmetic.
    (r";\)", ")"),
    (r"(?<!\\) ?(&&|\|\|?|;) ?", r"\1"),
    (r"(?<=\D) (?=[<>])|(?<=\)) (?=\{)", ""),
)


def prefix(
    step: str,
    *,
    pipeline: str = "",
    image: str = "",
    numbers: Mapping[str, str] | None = None,
    scales_with: object = None,
    text_of: Callable[[Ref], str] = lambda ref: ref.name,
    has_requests: bool = True,
    has_gpus: bool = True,
    is_worker: bool = False,
    sh: str = "sh",
) -> list[str]:
    """The words that go before a command to record it.

    Args:
        step: The step's identity in a history.
        pipeline: The pipeline's name.
        image: Its image, which may hold the engine's placeholders.
        numbers: The placeholder or the literal for each int and float input.
        scales_with: The run-time number that a learnt size may follow. The pod only prints its
            operands, so that a bad one cannot fail the step.
        text_of: Gives the engine's placeholder for a run-time value, or for a dict's field.
        has_requests: Whether the container gets `request_variables`.
        has_gpus: Whether it asks for any. One that does not may still see those of others.
        is_worker: Whether it is a job's worker, whose signals have to be passed on. Any other
            step that succeeds also adds its last lines to `KEPT_IN`.
        sh: The shell that runs the script.
    """
    labels = [WORKER] * is_worker + [f"step={quote(step)}"]
    if image:
        labels.append(f"image={image}")
    if pipeline:
        labels.append(f"pipeline={quote(pipeline)}")
    if has_requests:
        labels += [f"{label}=$({name})" for label, (name, _) in _REQUESTS.items()]
    inputs = [f"input.{quote(name)}={word}" for name, word in (numbers or {}).items()]
    texts: list[str] = []
    if scales_with is not None:
        formula = ExactNumber(scales_with, "scales_with").formula
        labels += _formula_labels(formula)
        texts = choices(formula)
        inputs += [f"input={text_of(ref)}" for ref in dict.fromkeys(formula.refs())]
        inputs += [f"input@{i}={' '.join(text.split())}" for i, text in enumerate(texts)]
    parts = {"has_inputs": bool(inputs), "has_choices": bool(texts)}
    code = script(is_worker, has_gpus=has_gpus, keeps_record=not is_worker, **parts)
    return [sh, "-c", shell.prelude(sh) + code, MARKER, " ".join(labels), *inputs]


def unwrapped(command: Sequence[str]) -> list[str]:
    """A command without the recorder, if it has one.

    >>> unwrapped([*prefix("train", numbers={"rows": "5"}), "python3", "train.py"])
    ['python3', 'train.py']
    """
    if MARKER not in command[3:4]:
        return list(command)
    return list(itertools.dropwhile(lambda word: _INPUT_WORD.match(str(word)), command[5:]))


def request_variables() -> list[dict[str, Any]]:
    """A container's ``env`` entries that tell the recorder its requests, which no cgroup has."""
    return [
        {"name": name, "valueFrom": {"resourceFieldRef": dict(source)}}
        for name, source in _REQUESTS.values()
    ]


def kept_output() -> dict[str, Any]:
    """An output with which Argo keeps the record in the Workflow's status, past the pod's end."""
    return {"name": MARKER, "valueFrom": {"path": KEPT_IN, "default": ""}}


def can_record(step: str, command: Sequence[object] | None) -> bool:
    """Whether the recorder can start a command. If not, a warning says why."""
    if not command:
        warn(step, "it has no command to wrap. Write out the image's entrypoint as its command")
    elif re.search("(?<!{{)=", str(command[0])):  # `env` would take it for a variable.
        warn(step, "the name of its program has an equals sign. Rename that")
    else:
        return True
    return False


def warn(step: str, reason: str) -> None:
    """Says that a step is not recorded."""
    message = f"step '{step}' is not recorded: {reason}, or set record=False on it."
    warnings.warn(message, NotRecordedWarning, stacklevel=2)


def digest(formula: Formula) -> str:
    """Tells one `scales_with` from another, by its arithmetic and by its values' labels.

    All constants are one, since they only differ in the value that they give.
    """

    def name_of(ref: Ref) -> str:
        return re.sub(r"[\W_]+", "-", ref.label or ref.name).lower()

    meaning = formula.to_data(name_of) if formula.has_refs else None
    return hashlib.sha256(json.dumps(meaning).encode()).hexdigest()[:8]


def compared_texts(formula: Formula) -> Iterator[list[Text]]:
    """Each group of texts that a formula compares with one another, where it reads no amount."""
    if formula.operator == LOOKUP:
        yield [formula.key, *map(Text.of, formula.table)]
    elif formula.operator == FLAG:
        yield [formula.key, *map(Text.of, _FLAGS)]
    elif formula.operator == SAME_TEXT:
        yield [side.text for side in formula.given]
    for argument in formula.given:
        yield from compared_texts(argument)


def choices(formula: Formula) -> list[str]:
    """The literals among those. For a value that is one of them, the pod prints its position."""
    texts = itertools.chain.from_iterable(compared_texts(formula))
    return list(dict.fromkeys(str(text) for text in texts if not text.refs))


@cache
def script(is_worker: bool = False, **parts: bool) -> str:
    """recorder.sh with its optional parts, less those that are given as False."""
    parts["is_worker"] = is_worker
    code = _source()
    while part := _PART.search(code):
        kept = part[3] if parts.get(part[2], True) else part[4] or ""
        code = code[: part.start()] + kept + code[part.end() :]
    return _on_one_line(code)


def become(sh: str = "sh") -> str:
    """Shell code that does ``exec "$@"``, with every variable that the shell was started with."""
    return shell.prelude(sh) + _on_one_line("".join(_BECOME.findall(_source())))


def _source() -> str:
    return Path(__file__).with_suffix(".sh").read_text("utf-8").replace("\\\n", "")


def _on_one_line(code: str) -> str:
    """Shell code with no comments and with short names, since every step carries it."""
    code = re.sub(r"(^| )#.*", "", code, flags=re.MULTILINE)
    names = dict.fromkeys(_OWN_NAME.findall(code))
    letters = {name: (string.ascii_letters + string.digits)[i] for i, name in enumerate(names)}
    code = _OWN_NAME.sub(lambda name: f"_{letters[name[0]]}", code)
    code = ";".join(" ".join(line.split()) for line in code.splitlines() if line.strip())
    for pattern, replacement in _NEEDLESS:
        code = re.sub(pattern, replacement, code)
    return code.replace("$$", "${$}")  # Kubernetes reads $$ as one $.


def _formula_labels(formula: Formula) -> list[str]:
    """The digest of `scales_with` and, unless it is just one value, its formula over positions."""
    refs = list(dict.fromkeys(formula.refs()))
    data = formula.with_refs(lambda ref: Ref(str(refs.index(ref)))).to_data(lambda ref: ref.name)
    labels = [f"scales_with={digest(formula)}"]
    if data != [VALUE, [["0"]], ""]:
        text = json.dumps(data, separators=(",", ":"))
        labels.append("formula=" + quote(text, safe='[]",*+/'))
    return labels
