"""Reads the lines that the recorder prints among a step's own."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from urllib.parse import unquote

from kfp_resources.errors import ResourceError, quote
from kfp_resources.pod.recorder import MARKER, WORKER
from kfp_resources.sizes.formula import Formula
from kfp_resources.sizes.grammar import ANY
from kfp_resources.sizes.size import ExactNumber

# The step may have left a line unfinished. A job's launcher puts the worker's name first.
_LINE = re.compile(rf"(?:\[(?P<worker>[^]\s]+)\] )?.*?{MARKER} id=(?P<id>\d+) (?P<rest>.*)")
_WORKER_FAILED = re.compile(r"(?P<worker>\S+) \(pod \S+\) failed: (?P<reason>.*)")
_NUMBER = re.compile("[0-9]{1,18}")  # This leaves out the 2**63 that is cgroup v1's "no limit".


@dataclass
class Record:
    """What one run of the recorder printed.

    Attributes:
        id: Tells it from another run in the same pod.
        worker: The name of a job's worker; empty for a step.
        labels: What the compiler told it, such as ``step`` and ``image``.
        figures: The largest value of each figure. ``exit`` is missing if the recorder was killed.
        operands: The run-time values behind `scales_with`.
        ending: Why a worker failed, as its launcher says.
    """

    id: str
    worker: str = ""
    labels: dict[str, str] = field(default_factory=dict)
    figures: dict[str, int] = field(default_factory=dict)
    operands: list[str] = field(default_factory=list)
    ending: str = ""

    @property
    def step(self) -> str:
        return unquote(self.labels.get("step", ""))

    def input(self) -> float | None:
        """The value of `scales_with`, if the step has one.

        Raises:
            ResourceError: If the run's values give no number.
        """
        if "formula" not in self.labels:
            return float(ANY.read(self.operands[0])[0]) if self.operands else None
        text = unquote(self.labels["formula"])
        try:
            number = ExactNumber(Formula.from_data(json.loads(text)), "scales_with")
        except (ValueError, TypeError, LookupError, AttributeError):
            raise ResourceError(f"{quote(text)} is not a formula") from None
        values = {str(i): operand for i, operand in enumerate(self.operands)}
        return float(ANY.read(number.resolve(values))[0])

    def add(self, text: str) -> None:
        """Takes in what follows the id on one line."""
        words, *operands = re.split(" input= ?", text.rstrip())
        self.operands = operands or self.operands
        for key, _, value in (word.partition("=") for word in words.split()):
            if key in ("step", "image", "formula"):
                self.labels[key] = value
            elif _NUMBER.fullmatch(value):
                self.figures[key] = max(int(value), self.figures.get(key, 0))


def read_records(log: Sequence[str]) -> list[Record]:
    """The step's own record or, in the log of a job's launcher, that of each worker's attempt.

    >>> [record] = read_records(["50%... kfp-resources-usage id=7 step=train input=4Ki"])
    >>> record.step, record.input()
    ('train', 4096.0)
    """
    lines = [match for line in log if MARKER in line and (match := _LINE.match(line))]
    is_job = any(line["rest"].startswith(f"{WORKER} ") for line in lines)
    records: dict[tuple[str, str], Record] = {}
    for line in lines:
        key = line["id"], (line["worker"] or "") if is_job else ""
        records.setdefault(key, Record(*key)).add(line["rest"])
    if not is_job:  # Any later record is of something that the step ran or quoted.
        return list(records.values())[:1]
    _add_endings(list(records.values()), log)
    return list(records.values())


def _add_endings(records: list[Record], log: Sequence[str]) -> None:
    """Gives a worker's failed attempts their reasons, in turn. One killed whole can print none."""
    failed: dict[str, list[Record]] = defaultdict(list)
    for record in records:
        if record.figures.get("exit") != 0:
            failed[record.worker].append(record)
    for match in filter(None, map(_WORKER_FAILED.match, log)):
        if waiting := failed[match["worker"]]:
            waiting.pop(0).ending = match["reason"]
