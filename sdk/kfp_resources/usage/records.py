"""Reads the lines that the recorder prints among a step's own."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from urllib.parse import unquote

from kfp_resources.errors import ResourceError, quote
from kfp_resources.programs.recorder import MARKER, WORKER
from kfp_resources.sizing.arguments import ExactNumber
from kfp_resources.sizing.formula import Formula
from kfp_resources.sizing.grammar import ANY

# The step may have left a line unfinished. A job's launcher puts the worker's name first.
_LINE = re.compile(rf"(?:\[(?P<worker>[^]\s]+)\] )?.*?{MARKER} id=(?P<id>\d+) (?P<rest>.*)")
_NUMBER = re.compile("[0-9]{1,20}")
_NO_LIMIT = 2**62  # cgroup v1 has a number near 2**63 for that.


@dataclass
class Record:
    """What one run of the recorder printed.

    Attributes:
        id: Tells it from another run in the same pod.
        worker: The name of a job's worker; empty for a step.
        labels: What the compiler told it, such as ``step`` and ``image``.
        figures: The largest value of each figure. ``exit`` is missing if the recorder was killed.
        operands: The run-time values behind `scales_with`.
    """

    id: str
    worker: str = ""
    labels: dict[str, str] = field(default_factory=dict)
    figures: dict[str, int] = field(default_factory=dict)
    operands: list[str] = field(default_factory=list)

    @property
    def step(self) -> str:
        return unquote(self.labels.get("step", ""))

    @property
    def memory_limit(self) -> int | None:
        limit = self.figures.get("limit")
        return limit if limit and limit < _NO_LIMIT else None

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
        return float(number.resolve({str(i): value for i, value in enumerate(self.operands)}))

    def add(self, text: str) -> None:
        """Takes in what follows the id on one line."""
        words, *operands = re.split(" input= ?", text.rstrip("\r"))
        self.operands = operands or self.operands
        for key, _, value in (word.partition("=") for word in words.split()):
            if key in ("step", "image", "formula"):
                self.labels[key] = value
            elif _NUMBER.fullmatch(value):
                self.figures[key] = max(int(value), self.figures.get(key, 0))


def read_records(log: Iterable[str]) -> list[Record]:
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
    # Any later record in a step's log is of something that the step ran or quoted.
    return list(records.values())[: None if is_job else 1]
