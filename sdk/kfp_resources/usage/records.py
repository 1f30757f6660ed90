"""Reads the lines that the recorder prints among a step's own, as a `Record` for each run of it."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

from kfp_resources.errors import ResourceError
from kfp_resources.pod.recorder import MARKER, NO_NUMBER, WORKER, choices, compared_texts
from kfp_resources.sizes.formula import Formula
from kfp_resources.sizes.grammar import ANY, NUMBER
from kfp_resources.sizes.size import ExactNumber

# The step may have left a line unfinished. A job's launcher puts the worker's name first.
_LINE = re.compile(rf"(?:\[(?P<worker>[^]\s]+)\] )?.*?{MARKER} id=(?P<id>\d+) (?P<rest>.*)")
_WORKER_FAILED = re.compile(r"(?P<worker>\S+) \(pod \S+\) failed: (?P<reason>.*)")
_NUMBER = re.compile("[0-9]{1,18}")  # This leaves out the 2**63 that is cgroup v1's "no limit".
_DECIMAL = re.compile(f"-?{NUMBER}")
_LABELS = ("step", "pipeline", "image", "formula", "scales_with")
_INPUT = "input."
_ONE_VALUE = '["value",[["0"]],""]'
# In seconds. A round of nvidia-smi is due every half second.
_GPU_START, _LONGEST_GPU_ROUND = 10, 1.5


@dataclass
class Record:
    """What one run of the recorder printed.

    Attributes:
        id: Tells it from another run in the same pod.
        worker: The name of a job's worker; empty for a step.
        labels: What the compiler told it, such as ``step`` and ``image``.
        figures: The largest value of each figure. ``exit`` is missing if the recorder was killed.
            ``at`` is its start in seconds since 1970, and ``signal`` is there if it got SIGTERM.
        numbers: The step's int and float inputs.
        operands: The run-time values behind `scales_with`.
        ending: Why a worker failed, as its launcher says.
    """

    id: str
    worker: str = ""
    labels: dict[str, str] = field(default_factory=dict)
    figures: dict[str, int] = field(default_factory=dict)
    numbers: dict[str, float] = field(default_factory=dict)
    operands: list[str] = field(default_factory=list)
    ending: str = ""

    @property
    def step(self) -> str:
        return unquote(self.labels.get("step", ""))

    @property
    def pipeline(self) -> str:
        """The name in the package, for a run that does not tell it."""
        return unquote(self.labels.get("pipeline", ""))

    def add(self, text: str) -> None:
        """Takes in what follows the id on one line."""
        words, *operands = re.split(" input= ?", text.rstrip())
        self.operands = operands or self.operands
        for key, _, value in (word.partition("=") for word in words.split()):
            if key in _LABELS:
                self.labels[key] = value
            elif key.startswith(_INPUT):
                if _DECIMAL.fullmatch(value):
                    self.numbers[unquote(key.removeprefix(_INPUT))] = float(value)
            elif _NUMBER.fullmatch(value):
                self.figures[key] = max(int(value), self.figures.get(key, 0))

    def measured(self) -> dict[str, Any]:
        """The fields of an `Attempt` that the lines tell, by name, other than ``input``."""
        figures = self.figures
        found: dict[str, Any] = {
            "image": self.labels.get("image"),
            "scales_with": self.labels.get("scales_with"),
            "numbers": self.numbers or None,
            "seconds": _thousandths(figures.get("ms")),
            "memory_request": figures.get("memory_request") or None,
            "memory_limit": figures.get("limit"),
            "cpu_request": _thousandths(figures.get("cpu_request")) or None,
        }
        if memory := figures.get("memory"):  # Else it found no cgroup.
            nvidia_smi = figures.get("own_ki", 0) * 2**10
            found["memory_peak"] = memory - nvidia_smi if memory > nvidia_smi else memory
            found["cpu_seconds"] = _thousandths(figures.get("cpu_ms"))
            found["cpu_throttled_seconds"] = _thousandths(figures.get("throttled_ms"))
        found |= self._of_gpus()
        return {name: value for name, value in found.items() if value is not None}

    @property
    def gpus_seen(self) -> int:
        """The devices behind its GPU figures. If it asked for fewer, they are not all its own."""
        return self.figures.get("gpu_seen", 0).bit_count()

    def _of_gpus(self) -> dict[str, Any]:
        figures, seconds = self.figures, self.figures.get("ms", 0) / 1000
        found: dict[str, Any] = {"gpu_memory_peak": figures.get("gpu_mi", 0) * 2**20 or None}
        rounds = figures.get("gpu_rows", 0) / (self.gpus_seen or 1)
        # An nvidia-smi that hung or died early says nothing of the rest of the step.
        if rounds and seconds <= _GPU_START + rounds * _LONGEST_GPU_ROUND:
            found["gpu_seconds"] = round(figures.get("gpu_percent", 0) / 100 / rounds * seconds, 3)
            found["gpus_used"] = figures.get("gpu_used", 0).bit_count()
        return found

    def input(self) -> float | None:
        """The value of `scales_with`, if the step has one.

        Raises:
            ResourceError: If the run's values give no number. It never quotes them: an older
                recorder printed whatever it was given.
        """
        if "formula" not in self.labels and not self.operands:
            return None
        try:
            formula = Formula.from_data(json.loads(unquote(self.labels.get("formula", _ONE_VALUE))))
            text = ExactNumber(formula, "scales_with").resolve(self._values(formula))
            return float(ANY.read(text)[0])
        except (ValueError, TypeError, LookupError, AttributeError):
            raise ResourceError("the run's values give no number") from None

    def _values(self, formula: Formula) -> dict[str, str]:
        # Text that is not printed is known only to be none of the formula's own.
        for texts in compared_texts(formula) if NO_NUMBER in self.operands else ():
            if sum(len(text.parts) for text in texts if text.refs) > 1:
                raise ValueError("it compares text that was not printed")
        named = {f"@{i}": text for i, text in enumerate(choices(formula))}
        return {str(i): named.get(operand, operand) for i, operand in enumerate(self.operands)}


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
        worker = line["worker"] if is_job else None
        key = line["id"], worker or ""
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


def _thousandths(amount: int | None) -> float | None:
    return None if amount is None else amount / 1000
