"""Finds a pod's step in its run's own package, and tells how an attempt at it ended."""

from __future__ import annotations

import re
import threading
import warnings
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from kfp_resources.errors import ResourceError
from kfp_resources.files.documents import parse_documents
from kfp_resources.package import argo_step, ir_step, passes
from kfp_resources.package.formats import PackageFile
from kfp_resources.package.model import Options
from kfp_resources.sizes.mark import Mark
from kfp_resources.usage.history import State
from kfp_resources.usage.records import Record
from kfp_resources.usage.workflows import (
    Pod,
    exit_code_in,
)

JOB_GREW = re.compile(r"^Job \S+ ran out of memory\. Attempt", re.MULTILINE)  # In a launcher's log.

_KILLED = 137
_SIGNALLED = (130, _KILLED, 143)  # The exit statuses for SIGINT, SIGKILL and SIGTERM.
_STOP_MESSAGE = re.compile("deadline|shutdown|terminated|stopped|deleted|evicted|low on", re.I)
# KFP 2's launcher exits 1 however its child has ended.
_LAUNCHERS_LAST_LINE = re.compile(r"execute component: (?:signal: killed|exit status (\d+))")
_opening = threading.Lock()


class Step(NamedTuple):
    """A step of a package.

    Attributes:
        path: The names of the tasks around it, where its own can repeat, and then its own.
        mark: What the compile gave it, with the author's name for its type of GPU.
        roles: The workers of its job, if it launches one.
    """

    path: list[str]
    identity: str
    mark: Mark
    is_helper: bool
    roles: dict[str, Step]


def step_of(pod: Pod) -> Step | None:
    """The step that a pod ran, if the run's package can be read."""
    with _opening:
        steps = _steps_in(pod.run.package)
        if not steps and not pod.is_kfp2:
            steps = _steps_in(pod.run.as_package)

    def is_around(step: Step) -> bool:
        names = iter(pod.path)
        return not pod.is_kfp2 or all(name in names for name in step.path)

    found = filter(is_around, steps.get(pod.task, ()))
    return max(found, key=lambda step: len(step.path), default=None)


@lru_cache(maxsize=32)
def _steps_in(text: str) -> dict[str, list[Step]]:
    """A package's steps by name, with the identities that recording would give them."""
    steps: dict[str, list[Step]] = {}
    file = PackageFile("the run's package", [])
    with suppress(ResourceError), file.reading(), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # They are for whoever compiles it.
        file.documents = parse_documents(text, file.name) or [{}]
        package, options = file.open(), Options(record=True)
        # A repair starts again from the author's mark.
        marks = [replace(x.given, gpu_type=x.asked.gpu_type) for x in package.containers()]
        passes.repair(package, options)
        passes.identify(package, options)
        for each, mark in zip(package.containers(), marks, strict=True):
            step = Step([each.step], each.identity, mark, each.is_helper, {})
            if each.role:
                steps[each.step][-1].roles[each.role] = step
            elif isinstance(each, ir_step.Step):
                step.path[:0] = [node.name for node in each.node.around() if node.name][::-1]
                steps.setdefault(each.step, []).append(step)
            elif isinstance(each, argo_step.StepContainer) and each.key == "main":
                steps[each.step] = [step]
    return steps


def state_of(has_succeeded: bool, message: str, mark: Mark, record: Record | None = None) -> State:
    """How an attempt ended, by Argo's message and by what the recorder lived to print."""
    if has_succeeded:
        return "succeeded"
    figures = record.figures if record else {}
    reason = re.split(r"(?<=\d\)): ", message)[0]  # What follows is the step's own text.
    code = exit_code_in(reason)
    if launcher := _LAUNCHERS_LAST_LINE.search(message):
        code = int(launcher[1] or _KILLED)
    codes = {code, figures.get("exit")}
    own_codes = mark.on_oom.exit_codes if mark.on_oom else ()
    if "OOMKilled" in reason or figures.get("kills") or codes.intersection(own_codes):
        return "oom"
    if _STOP_MESSAGE.search(reason) or "signal" in figures:
        return "stopped"
    if code == _KILLED and "exit" not in figures:  # containerd can miss the kernel's event.
        return "oom"
    return "stopped" if codes.intersection(_SIGNALLED) else "failed"
