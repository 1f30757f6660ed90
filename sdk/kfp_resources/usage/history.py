"""A history: a CSV file with a row for each attempt of each step."""

from __future__ import annotations

import math
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields
from datetime import datetime, timezone
from functools import cache, lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, Literal, get_args

from kfp_resources.errors import ResourceError, blame, quote
from kfp_resources.files.documents import read_bytes
from kfp_resources.files.packages import write_whole
from kfp_resources.usage.sheet import Sheet, read_spelling, settle, spell, usual_mark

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
        uploaded_as: The uploaded pipeline that the run was of. Two may have packages of one name.
        picked: "yes" if its run was named or among the last few, so that older ones may be missing.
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
    picked: str = ""
    uploaded_as: str = ""
    numbers: Mapping[str, float] = field(default_factory=dict, hash=False)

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


def read_history(path: Path) -> list[Attempt]:
    """Reads a history, also one that a spreadsheet has saved again. Each attempt comes once."""
    return _attempts(Sheet(read_bytes(path, may_be_large=True), str(path), _REQUIRED))


def add_to_history(path: Path, attempts: Iterable[Attempt]) -> int:
    """Adds those attempts that the file lacks, all or none, and returns how many.

    What is there stays as it is: titles, columns of the user's own, encoding and decimal mark.
    """
    from filelock import FileLock  # Slow to import, and no other command needs it.

    target = path.resolve()
    try:
        folder = target.parent.resolve(strict=True)  # FileLock would create one that is missing.
        # The history is replaced, so the lock is another file, which any next writer can open.
        with FileLock(folder / f".{target.name}.lock", mode=0o666):
            content = read_bytes(path, may_be_large=True) if path.exists() else b""
            sheet = Sheet(content or ",".join(COLUMNS).encode(), str(path), _REQUIRED)
            stored = _attempts(sheet)
            old = set(map(id, stored))
            added = [each for each in distinct([*stored, *attempts]) if id(each) not in old]
            if added or not content:
                content = _extended(sheet, added)
                _attempts(Sheet(content, str(path), _REQUIRED))  # Only what reads back is written.
                write_whole(content, path)
    except OSError as error:
        raise ResourceError(f"cannot write {path}: {error.strerror}") from None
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
            kept.setdefault((each.run, each.step, each.attempt, each.worker), each)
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


def _attempts(sheet: Sheet) -> list[Attempt]:
    if sheet.delimiter == ",":
        with suppress(ResourceError):  # Most files have only plain numbers, which are far quicker.
            return distinct(list(_read(sheet, marks=None)))
    return distinct(list(_read(sheet, _marks(sheet))))


def _read(sheet: Sheet, marks: set[str] | None) -> Iterator[Attempt]:
    """The attempt in each row. With no decimal `marks`, its numbers have to be plain."""
    last, undated = None, None
    for line, header, cells in sheet.rows():
        if header is not last:
            last, names, readers = header, header.names, _readers(header.names, sheet.name)
            inputs = {name: name.removeprefix(_INPUT) for name in names if name.startswith(_INPUT)}
        try:
            if not _is_attempt(names, cells, sheet.delimiter):
                continue
            if marks is not None:
                _respell(names, cells, marks, sheet.delimiter)
            row = {name: read(cells[i]) for name, i, read in readers if cells[i]}
        except ResourceError as error:
            error.field = ", ".join(filter(None, [f"{sheet.name}, line {line}", error.field]))
            raise
        if row.get("started") == "" and re.search("[0-9]", time := _cell(names, cells, "started")):
            undated = undated or f"line {line}, started: {quote(time)}"
        if row.get("gpu_memory_peak") == 0 and "gpu_seconds" not in names:
            row["gpu_seconds"] = 0  # Without that column, this is how a file says "never used".
        if inputs:
            numbers = ((name, row.pop(column, None)) for column, name in inputs.items())
            row["numbers"] = {name: number for name, number in numbers if number is not None}
        row.setdefault("memory_peak", None)
        yield Attempt(**row)
    if undated:
        problem = f"{sheet.name}, {undated} is not an ISO time, so such rows count as the oldest"
        warnings.warn(f"{problem}. Write them as 2027-01-31 12:00.", stacklevel=2)


def _cell(names: list[str], cells: list[str], column: str) -> str:
    return cells[names.index(column)].strip() if column in names else ""


def _is_attempt(names: list[str], cells: list[str], delimiter: str) -> bool:
    """Whether a row is no comment or sum. One that ends early is filled with empty cells."""
    if len(cells) != len(names):
        if cells[0].startswith("#"):
            return False
        if "".join(cells[len(names) :]).strip():
            remedy = f"Put quotes around a value that holds {delimiter!r}"
            raise ResourceError("the row has more cells than the header", remedy)
        if len(cells) <= max(map(names.index, _REQUIRED)):
            problem = f"{quote(delimiter.join(cells))} is too short for a row"
            raise ResourceError(problem, "Complete it or remove it")
        cells += [""] * (len(names) - len(cells))
    if not (step := cells[names.index("step")].strip()):
        raise ResourceError("it is empty", "Name the step, or remove the row", field="step")
    return step not in _SUM_ROWS or bool(_cell(names, cells, "attempt"))


def _spellings(names: list[str], cells: list[str]) -> dict[int, tuple[str, str | None]]:
    """Each number that is more than digits, by its place."""
    spelt = ((i, cell) for i, cell in enumerate(cells[: len(names)]) if cell and not cell.isdigit())
    return {i: read_spelling(cell) for i, cell in spelt if _range(names[i])}


def _marks(sheet: Sheet) -> set[str]:
    """The decimal marks that the file's first numbers show."""
    rows = (_spellings(header.names, x) for _, header, x in islice(sheet.rows(), _ROWS_FOR_MARKS))
    return {mark for row in rows for _, mark in row.values() if mark}


def _respell(names: list[str], cells: list[str], marks: set[str], delimiter: str) -> None:
    """Makes a row's numbers plain. Where one reads two ways, its row decides, or the file."""
    shown, unsettled = set(), []
    for i, (text, mark) in _spellings(names, cells).items():
        cells[i] = text
        if mark is None:
            unsettled.append(i)
        elif mark:
            shown.add(mark)
    if not unsettled:
        return
    # Version 1 added times such as 3.555 with a point, whatever the file's other rows had.
    if not shown and _cell(names, cells, "attempt") and all("," not in cells[i] for i in unsettled):
        shown = {"." for i in unsettled if names[i] in _SECONDS and not cells[i].endswith("0")}
    for i in unsettled:
        with blame(field=names[i]):
            cells[i] = settle(cells[i], shown or marks, delimiter)


def _extended(sheet: Sheet, attempts: Sequence[Attempt]) -> bytes:
    """The file with these rows at its end, and with any column that it lacks."""
    names, marks = sheet.header.names, _marks(sheet)
    mark = marks.pop() if len(marks) == 1 else usual_mark(sheet.delimiter)

    def cell(attempt: Attempt, column: str) -> str:
        if column.startswith(_INPUT):
            value = attempt.numbers.get(column.removeprefix(_INPUT))
        else:
            value = getattr(attempt, column) if column in COLUMNS else None
        if isinstance(value, str):
            return "'" + value if _FORMULA.match(value) else value
        least, most = _range(column) or (0, 0)
        if value is None or not least <= value < most:  # One odd figure must not cost a run.
            return ""
        return spell(value, mark, sheet.delimiter)

    inputs = sorted({_INPUT + name for each in attempts for name in each.numbers})
    missing = [name for name in (*COLUMNS, *inputs) if name not in names]
    rows = ([cell(each, name) for name in (*names, *missing)] for each in attempts)
    return sheet.extended(missing, rows)


@cache
def _range(column: str) -> tuple[float, float] | None:
    """The least that a column holds, and what it stays under; None if it is not of numbers."""
    if column.startswith(_INPUT):
        return -1e100, 1e100
    if column in (*_WHOLE, *_SECONDS, "cpu_request"):
        return 0.0, 2.0**63
    return (0.0, 1e100) if column == "input" else None


def _readers(names: list[str], file: str) -> list[tuple[str, int, Callable[[str], Any]]]:
    """Each column of ours, with its place and what reads its cells."""
    readers: list[tuple[str, int, Callable[[str], Any]]] = []
    for place, name in enumerate(names):
        if name in COLUMNS or name.startswith(_INPUT):
            if names.count(name) > 1:
                raise ResourceError(f"{file} has the column {name} twice", "Keep one")
            read: Callable[[str], Any] = {"state": _state, "started": in_utc}.get(name, _text)
            if bounds := _range(name):
                read = _number_reader(name, *bounds)
            # Most columns repeat a few values, so remembering them saves both time and memory.
            readers.append((name, place, lru_cache(maxsize=1024)(read)))
    return readers


def _text(cell: str) -> str:
    cell = cell.strip()
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def _state(cell: str) -> State:
    if state := _STATES.get(cell.strip().lower()):
        return state
    remedy = f"Use one of {', '.join(get_args(State))}"
    raise ResourceError(f"{quote(cell)} is not a state", remedy, field="state")


def _number_reader(column: str, least: float, most: float) -> Callable[[str], float | None]:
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
