"""A history: a CSV file with a row for each attempt of each step."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from datetime import datetime, timezone
from functools import cached_property, lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, Literal, get_args

from kfp_resources.errors import ResourceError, quote
from kfp_resources.files.documents import read_bytes
from kfp_resources.files.packages import write_whole
from kfp_resources.usage.sheet import Header, Sheet, read_spelling, settle, spell, usual_mark

State = Literal["succeeded", "failed", "oom", "stopped"]
_LEAST_THROTTLING = 2  # Seconds.


@dataclass(slots=True, unsafe_hash=True)  # A frozen one is several times slower to make.
class Attempt:
    """One attempt of one step, or of one worker of a job. Memory is in bytes, CPU in cores.

    Attributes:
        step: The step's identity, which is the same in every run.
        memory_peak: The most that it needed. Unless it succeeded, this is only a lower bound.
            None where the step was not recorded.
        started: In UTC, as ``2027-01-01T12:00:00Z``, so that it sorts as text. Empty if unknown.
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

    @property
    def seconds_held_back(self) -> float:
        """Its throttled time, if that is more than the start of any process can cause."""
        seconds = self.cpu_throttled_seconds or 0
        return seconds if seconds >= _LEAST_THROTTLING else 0


COLUMNS = [each.name for each in fields(Attempt) if each.name != "numbers"]

_REQUIRED = ("step", "memory_peak")
_BYTES = ("memory_peak", "memory_request", "memory_limit", "gpu_memory_peak")
_WHOLE = (*_BYTES, "gpu_request", "gpus_used")
_SECONDS = ("seconds", "cpu_seconds", "gpu_seconds", "cpu_throttled_seconds")
_NUMBERS = (*_WHOLE, *_SECONDS, "input", "cpu_request")
_INPUT = "input."
_NO_RECORD = "/@"  # An attempt is named NODE/RECORD, or else NODE/@STARTED.
_ROWS_FOR_MARKS = 2000
_STATES: dict[str, State] = {state: state for state in get_args(State)}
_STATES |= dict.fromkeys(["", "success", "completed"], "succeeded")
_STATES |= {"oomkilled": "oom", "killed": "oom", "error": "failed"}
_NO_VALUE = ("", "-", "na", "n/a", "#n/a", "null", "none")
_SUM_ROWS = ("Total", "TOTAL", "Grand Total", "Sum")  # A step's identity is in lower case.
# A spreadsheet runs a cell that starts with one of these, unless an apostrophe comes first.
_FORMULA = re.compile(r"'*[-=+@\t\r]")
_UTC = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ")
_MILLISECONDS = re.compile(r"[0-9]+\.[0-9]{2}[1-9]")


def read_history(path: Path) -> list[Attempt]:
    """Reads a history, also one that a spreadsheet has saved again. Each attempt comes once."""
    return _History(_content(path), path).attempts()


def add_to_history(path: Path, attempts: Iterable[Attempt]) -> int:
    """Adds those attempts that the file lacks, all or none, and returns how many.

    What is there stays as it is: titles, columns of the user's own, encoding and decimal mark.
    A writer that is killed leaves only a ``.HEX.tmp`` beside it.
    """
    with _locked(path):
        content = _content(path) if path.exists() else b""
        history = _History(content or ",".join(COLUMNS).encode(), path)
        stored = history.attempts()
        old = set(map(id, stored))
        added = [each for each in distinct([*stored, *attempts]) if id(each) not in old]
        if added or not content:
            content = history.extended(added)
            _History(content, path).attempts()  # What cannot be read back is not written.
            write_whole(content, path)
    return len(added)


def distinct(attempts: Sequence[Attempt]) -> list[Attempt]:
    """Each attempt once, in order. Rows that name no run or attempt cannot be told apart.

    A pod whose log could not be read at first has a row with no peak. Its record replaces that.
    """

    def pod(attempt: Attempt) -> tuple[str, str, str]:
        return attempt.run, attempt.attempt.partition("/")[0], attempt.started

    read_later = {pod(each) for each in attempts if _NO_RECORD in each.attempt}
    if read_later:
        read_later &= {pod(each) for each in attempts if _NO_RECORD not in each.attempt}
    kept: dict[object, Attempt] = {}
    for number, each in enumerate(attempts):
        if not (each.run and each.attempt):
            kept[number] = each
        elif _NO_RECORD not in each.attempt or pod(each) not in read_later:
            kept.setdefault(each.key, each)
    return list(kept.values())


def in_utc(text: str) -> str:
    """An ISO date or time as `Attempt.started` has it, or "". One with no zone is taken as UTC.

    >>> in_utc("2027-01-01"), in_utc("2027-01-01 14:30+02:00"), in_utc("01/02/2027")
    ('2027-01-01T00:00:00Z', '2027-01-01T12:30:00Z', '')
    """
    if _UTC.fullmatch(text):
        return text
    try:
        time = datetime.fromisoformat(text.strip().replace("/", "-").replace("Z", "+00:00"))
        if time.tzinfo:
            time = time.astimezone(timezone.utc).replace(tzinfo=None)
    except (ValueError, OverflowError):
        return ""
    return time.isoformat(timespec="seconds") + "Z"


def _content(path: Path) -> bytes:
    """A history only grows, so a file has no limit on its size. A pipe or a device has."""
    try:
        return path.read_bytes() if path.is_file() else read_bytes(path)
    except OSError as error:
        raise ResourceError(f"cannot read {path}: {error.strerror}") from None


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


class _History:
    """Turns the rows of a sheet into attempts, and attempts into further rows."""

    def __init__(self, content: bytes, path: Path) -> None:
        self._sheet = Sheet(content, str(path), _REQUIRED)
        self._is_plain = self._sheet.delimiter == ","  # Until a number shows otherwise.

    def attempts(self) -> list[Attempt]:
        try:
            return distinct(list(self._read()))
        except ResourceError:
            if not self._is_plain:
                raise
        self._is_plain = False
        return self.attempts()

    def _read(self) -> Iterator[Attempt]:
        layout = None
        for line, header, cells in self._sheet.rows():
            if layout is None or layout.header is not header:
                layout = _Layout(header, self._sheet)
            try:
                if layout.is_attempt(cells):
                    if not self._is_plain:
                        self._respell(layout, cells)
                    yield layout.attempt(cells)
            except ResourceError as error:
                place = f"{self._sheet.name}, line {line}"
                error.field = f"{place}, {error.field}" if error.field else place
                raise

    def _respell(self, layout: _Layout, cells: list[str]) -> None:
        """Makes a row's numbers plain. Where one reads two ways, its row decides, or the file."""
        shown, unsettled = set(), []
        for place in layout.numbers:
            cell = cells[place]
            if not cell or cell.isdigit():
                continue
            plain, mark = read_spelling(cell)
            if plain is None:
                unsettled.append(place)
            else:
                cells[place] = plain
            if mark:
                shown.add(mark)
        if unsettled and not shown:
            is_recorded = self._marks != {"."} and layout.is_as_recorded(cells)
            shown = {"."} if is_recorded else self._marks
        for place in unsettled:
            try:
                cells[place] = settle(cells[place], shown, self._sheet.delimiter)
            except ResourceError as error:
                error.field = layout.header.names[place]
                raise

    @cached_property
    def _marks(self) -> set[str]:
        """The decimal marks that the file's first numbers show."""
        marks = set()
        for _, header, cells in islice(self._sheet.rows(), _ROWS_FOR_MARKS):
            for name, cell in zip(header.names, cells, strict=False):
                if _is_number(name):
                    marks.add(read_spelling(cell)[1])
        return marks - {""}

    def extended(self, attempts: Sequence[Attempt]) -> bytes:
        """The file with these rows at its end, and with any column that it lacks."""
        delimiter, names = self._sheet.delimiter, self._sheet.header.names
        mark = usual_mark(delimiter)
        if not self._is_plain and len(self._marks) == 1:
            [mark] = self._marks

        def cell(attempt: Attempt, column: str) -> str:
            if column.startswith(_INPUT):
                value = attempt.numbers.get(column.removeprefix(_INPUT))
            else:
                value = getattr(attempt, column) if column in COLUMNS else None
            if isinstance(value, str):
                return "'" + value if _FORMULA.match(value) else value
            least, most = _range(column)
            if value is None or not least <= value < most:  # One odd figure must not cost a run.
                return ""
            return spell(value, mark, delimiter)

        inputs = sorted({_INPUT + name for each in attempts for name in each.numbers})
        missing = [name for name in (*COLUMNS, *inputs) if name not in names]
        rows = ([cell(each, name) for name in (*names, *missing)] for each in attempts)
        return self._sheet.extended(missing, rows)


class _Layout:
    """Where each column is under one header, and how its cells are read.

    Attributes:
        numbers: The places of the columns that hold numbers.
    """

    def __init__(self, header: Header, sheet: Sheet) -> None:
        self.header, self._delimiter = header, sheet.delimiter
        self._places: dict[str, int] = {}
        for place, name in enumerate(header.names):
            is_ours = name in COLUMNS or name.startswith(_INPUT)
            if is_ours and self._places.setdefault(name, place) != place:
                raise ResourceError(f"{sheet.name} has the column {name} twice", "Keep one")
        self.numbers = [place for name, place in self._places.items() if _is_number(name)]
        self._fields = [
            (name, self._places[name], _reader(name)) for name in COLUMNS if name in self._places
        ]
        self._inputs = [
            (name.removeprefix(_INPUT), place, _reader(name))
            for name, place in self._places.items()
            if name.startswith(_INPUT)
        ]

    def _cell(self, cells: list[str], column: str) -> str:
        return cells[self._places[column]] if column in self._places else ""

    def is_attempt(self, cells: list[str]) -> bool:
        """Whether a row is no comment or sum. One that ends early is filled with empty cells."""
        width = len(self.header.names)
        if len(cells) != width:
            if cells[0].startswith("#"):
                return False
            if "".join(cells[width:]).strip():
                remedy = f"Put quotes around a value that holds {self._delimiter!r}"
                raise ResourceError("the row has more cells than the header", remedy)
            if len(cells) <= max(self._places[name] for name in _REQUIRED):
                problem = f"{quote(self._delimiter.join(cells))} is too short for a row"
                raise ResourceError(problem, "Complete it or remove it")
            cells += [""] * (width - len(cells))
        step = cells[self._places["step"]].strip()
        if not step:
            raise ResourceError("it is empty", "Name the step, or remove the row", field="step")
        return step not in _SUM_ROWS or bool(self._cell(cells, "attempt"))

    def is_as_recorded(self, cells: list[str]) -> bool:
        """Version 1 added times such as 3.555 with a point, whatever the file's other rows had."""
        if any("," in cells[place] for place in self.numbers) or not self._cell(cells, "attempt"):
            return False
        return any(_MILLISECONDS.fullmatch(self._cell(cells, column)) for column in _SECONDS)

    def attempt(self, cells: list[str]) -> Attempt:
        values: dict[str, Any] = {"memory_peak": None}
        for name, place, read in self._fields:
            if cell := cells[place]:
                values[name] = read(cell)
        attempt = Attempt(**values)
        if self._inputs:
            numbers = ((name, read(cells[i])) for name, i, read in self._inputs if cells[i])
            attempt.numbers = {name: number for name, number in numbers if number is not None}
        if attempt.gpu_memory_peak == 0 and "gpu_seconds" not in self._places:
            attempt.gpu_seconds = 0  # Without that column, this is how a file says "never used".
        return attempt


def _is_number(column: str) -> bool:
    return column in _NUMBERS or column.startswith(_INPUT)


def _range(column: str) -> tuple[float, float]:
    """The least that a column holds, and what it stays under."""
    if column.startswith(_INPUT):
        return -1e100, 1e100
    return 0.0, 1e100 if column == "input" else 2.0**63


def _reader(column: str) -> Callable[[str], Any]:
    """Most columns repeat a few values, so remembering them saves both time and memory."""
    read: Callable[[str], object] = {"state": _state, "started": in_utc}.get(column, _text)
    return lru_cache(maxsize=1024)(_number_reader(column) if _is_number(column) else read)


def _text(cell: str) -> str:
    cell = cell.strip()
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def _state(cell: str) -> State:
    if state := _STATES.get(cell.strip().lower()):
        return state
    remedy = f"Use one of {', '.join(get_args(State))}"
    raise ResourceError(f"{quote(cell)} is not a state", remedy, field="state")


def _number_reader(column: str) -> Callable[[str], float | None]:
    least, most = _range(column)
    is_whole = column in _WHOLE
    kind = "number of bytes" if column in _BYTES else "whole number" if is_whole else "number"

    def read(cell: str) -> float | None:
        try:
            number = float(cell)
        except ValueError:
            if cell.strip().lower() in _NO_VALUE:
                return None
            number = math.nan
        if least <= number < most:
            if not is_whole:
                return number
            if number >= 1000 or number.is_integer():  # 1.5 bytes is a size that lacks its unit.
                return round(number)
        remedy = f"Write a plain {kind}, with no unit and no separator for thousands"
        raise ResourceError(f"{quote(cell)} is not a number that fits here", remedy, field=column)

    return read
