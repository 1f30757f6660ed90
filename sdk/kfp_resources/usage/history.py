"""A history: a CSV file with a row for each attempt of each step."""

from __future__ import annotations

import csv
import io
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from itertools import islice
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

from kfp_resources.errors import ResourceError, quote
from kfp_resources.files.documents import decode, read_bytes
from kfp_resources.files.packages import write_whole

State = Literal["succeeded", "failed", "oom", "stopped"]


@dataclass(frozen=True)
class Attempt:
    """One attempt of one step, or of one worker of a job. Memory is in bytes, CPU in cores.

    Attributes:
        step: The step's identity, which is the same in every run.
        memory_peak: The most that it needed. Unless it succeeded, this is only a lower bound.
            None where the step was not recorded.
        input: The value of its ``scales_with``.
        gpu_seconds: Device-seconds in which a GPU was busy. None is not measured, and not idle.
        gpus_used: How many of its devices were ever busy.
        scales_with: A short digest of the formula behind ``input``.
        growth: "off" where the policy asked for growth and it could not be set up.
        numbers: Its int and float inputs, which are the columns ``input.NAME``.
    """

    step: str
    memory_peak: int | None
    pipeline: str = ""
    run: str = ""
    attempt: str = ""
    worker: str = ""
    state: State = "succeeded"
    image: str = ""
    started: str = ""
    seconds: float | None = None
    input: float | None = None
    memory_request: int | None = None
    memory_limit: int | None = None
    cpu_seconds: float | None = None
    cpu_request: float | None = None
    gpu_memory_peak: int | None = None
    gpu_request: int | None = None
    gpu_type: str = ""
    gpu_seconds: float | None = None
    gpus_used: int | None = None
    cpu_throttled_seconds: float | None = None
    scales_with: str = ""
    growth: str = ""
    numbers: Mapping[str, float] = field(default_factory=dict, hash=False)

    @property
    def key(self) -> tuple[str, ...]:
        """What tells it from every other attempt."""
        return self.run, self.step, self.attempt, self.worker


COLUMNS = [each.name for each in fields(Attempt) if each.name != "numbers"]

_REQUIRED = ("step", "memory_peak")
_BYTES = ("memory_peak", "memory_request", "memory_limit", "gpu_memory_peak")
_WHOLE = (*_BYTES, "gpu_request", "gpus_used")
_SECONDS = ("seconds", "cpu_seconds", "gpu_seconds", "cpu_throttled_seconds")
_NUMBERS = (*_WHOLE, *_SECONDS, "input", "cpu_request")
_INPUT = "input."
_STATES: dict[str, State] = {state: state for state in get_args(State)}
_STATES |= dict.fromkeys(["", "success", "completed"], "succeeded")
_STATES |= {"oomkilled": "oom", "killed": "oom", "error": "failed"}
_SUM_ROWS = ("Total", "TOTAL", "Grand Total", "Sum")  # A step's identity is in lower case.
_LINES_ABOVE_HEADER = 20
# A spreadsheet runs a cell that starts with one of these, unless an apostrophe comes first.
_FORMULA = re.compile(r"'*[-=+@\t\r]")
# A number with at least two separators for thousands. A single one could be a decimal mark.
_GROUPED = re.compile(r"[0-9]{1,3}([,. '\xa0\u202f])[0-9]{3}(\1[0-9]{3})+")


class _Table(NamedTuple):
    """A file as it was saved. Each row has the number of its line."""

    header: list[str]
    rows: list[tuple[int, list[str]]]
    delimiter: str


def read_history(path: Path) -> list[Attempt]:
    """Reads a history, also one that a spreadsheet has saved again."""
    return list(_attempts(_read_table(path), path))


def add_to_history(path: Path, attempts: Iterable[Attempt]) -> int:
    """Adds those attempts that the file lacks, all or none, and returns how many.

    What is there stays as it is, columns of the user's own included.
    """
    with _locked(path):
        is_new = not path.exists() or not path.stat().st_size
        table = _Table(COLUMNS, [], ",") if is_new else _read_table(path)
        known = {attempt.key for attempt in _attempts(table, path)}
        added = {attempt.key: attempt for attempt in attempts if attempt.key not in known}
        names = list(map(_column, table.header))
        inputs = sorted({_INPUT + name for each in added.values() for name in each.numbers})
        missing = [name for name in (*COLUMNS, *inputs) if name not in names]
        text = io.StringIO()
        writer = csv.writer(text, delimiter=table.delimiter, lineterminator="\n")
        writer.writerow([*table.header, *missing])
        writer.writerows([*row, *[""] * len(missing)] for _, row in table.rows)
        for each in added.values():
            values = vars(each) | {_INPUT + name: x for name, x in each.numbers.items()}
            writer.writerow([_cell(values.get(name)) for name in (*names, *missing)])
        if added or is_new:
            write_whole(text.getvalue().encode(), path)
    return len(added)


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Makes writers take turns. The lock is a file of its own, since the history is replaced."""
    from filelock import FileLock  # Slow to import, and no other command needs it.

    target = path.resolve()
    try:
        folder = target.parent.resolve(strict=True)  # FileLock would create one that is missing.
        # The lock's file stays, so whoever may write the history next must be able to open it.
        with FileLock(folder / f".{target.name}.lock", mode=0o666):
            yield
    except OSError as error:
        raise ResourceError(f"cannot write {path}: {error.strerror}") from None


def _read_table(path: Path) -> _Table:
    """The header is the first row with the required columns, which also shows the delimiter."""
    text = decode(read_bytes(path), str(path))
    for delimiter in ",;\t|":
        reader = csv.reader(
            io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True
        )
        try:
            for header in islice(reader, _LINES_ABOVE_HEADER):
                if set(_REQUIRED) <= set(map(_column, header)):
                    rows = [(reader.line_num, row) for row in reader if "".join(row).strip()]
                    return _Table(header, rows, delimiter)
        except csv.Error as error:
            raise ResourceError(f"{path}, line {reader.line_num}: {error}") from None
    problem = f"{path} has no header with the columns {' and '.join(_REQUIRED)}"
    raise ResourceError(problem, "Give a CSV file that `kfp-resources usage --history` wrote")


def _attempts(table: _Table, path: Path) -> Iterator[Attempt]:
    names = list(map(_column, table.header))
    for name in COLUMNS:
        if names.count(name) > 1:
            raise ResourceError(f"{path} has the column {name} twice", "Keep one")
    places = {name: names.index(name) for name in COLUMNS if name in names}
    places |= {name: i for i, name in enumerate(names) if name.startswith(_INPUT)}
    for line, row in table.rows:
        try:
            if "".join(row[len(names) :]).strip():
                remedy = f"Put quotes around a value that holds {table.delimiter!r}"
                raise ResourceError("the row has more cells than the header", remedy)
            if len(row) <= max(places[name] for name in _REQUIRED):
                problem = f"{quote(table.delimiter.join(row))} is too short for a row"
                raise ResourceError(problem, "Complete it or remove it")
            cells = {name: row[i].strip() if i < len(row) else "" for name, i in places.items()}
            is_header = _column(cells["memory_peak"]) == "memory_peak"  # Joined files repeat it.
            if not is_header and cells["step"] not in _SUM_ROWS:
                yield _attempt(cells, table.delimiter)
        except ResourceError as error:
            error.field = ", ".join(filter(None, [f"{path}, line {line}", error.field]))
            raise


def _attempt(cells: Mapping[str, str], delimiter: str) -> Attempt:
    values: dict[str, Any] = {"numbers": {}}
    for name, cell in cells.items():
        if name.startswith(_INPUT):
            if cell:
                values["numbers"][name.removeprefix(_INPUT)] = _number(cell, name, delimiter)
        elif name in _NUMBERS:
            values[name] = _number(cell, name, delimiter) if cell else None
        elif cell.startswith("'") and _FORMULA.match(cell):
            values[name] = cell[1:]  # `_cell` has added the apostrophe.
        else:
            values[name] = cell
    if not values["step"]:
        raise ResourceError("it is empty", "Name the step, or remove the row", field="step")
    state = values.get("state", "")
    if state.lower() not in _STATES:
        remedy = f"Use one of {', '.join(get_args(State))}"
        raise ResourceError(f"{quote(state)} is not a state", remedy, field="state")
    values["state"] = _STATES[state.lower()]
    return Attempt(**values)


def _number(cell: str, column: str, delimiter: str) -> float:
    text = cell
    if grouped := _GROUPED.fullmatch(text):
        text = text.replace(grouped[1], "")
    elif delimiter == ";":  # A spreadsheet that separates with semicolons writes decimal commas.
        text = text.replace(",", ".")
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    # Bytes are whole, so 1.024 has a separator for thousands or lacks its unit.
    is_grouped_once = column in _BYTES and number < 1000 and not number.is_integer()
    fits = math.isfinite(number) if column.startswith(_INPUT) else 0 <= number < 2**63
    if not fits or is_grouped_once:
        unit = " of bytes" if column in _BYTES else ""
        remedy = f"Write a plain number{unit}, with no unit and no separator for thousands"
        raise ResourceError(f"{quote(cell)} is not a number that fits here", remedy, field=column)
    return round(number) if column in _WHOLE else number


def _column(title: str) -> str:
    if title.strip().lower().startswith(_INPUT):  # An input's name stays as it is spelt.
        return _INPUT + title.strip()[len(_INPUT) :]
    return re.sub(r"[\s-]+", "_", title.strip().lower())


def _cell(value: object) -> str:
    if isinstance(value, str):
        return "'" + value if _FORMULA.match(value) else value
    if isinstance(value, float) and value.is_integer():
        return f"{value:.0f}"
    return "" if value is None else str(value)
