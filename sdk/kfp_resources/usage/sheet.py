"""A CSV file as people and spreadsheets save it: its header, its rows and its spelling of numbers.

A `Sheet` keeps the lines that it was read from, so adding rows loses nothing that is there.
"""

from __future__ import annotations

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import NamedTuple

from kfp_resources.errors import ResourceError, quote
from kfp_resources.files.documents import decode

_LINES_ABOVE_HEADER = 100
_OTHER_MARK = {".": ",", ",": "."}
_AMBIGUOUS = re.compile(r"[-+]?[1-9][0-9]{0,2}(?P<mark>[.,])[0-9]{3}")  # 1.234 or 1,234
_DECIMAL = re.compile(r"[-+]?[0-9]*(?P<mark>[.,])[0-9]+([eE][-+]?[0-9]+)?")
_GROUPED = re.compile(
    r"[-+]?[1-9][0-9]{0,2}(?P<group>[,. '\u2019\xa0\u202f])[0-9]{3}((?P=group)[0-9]{3})*"
    r"((?!(?P=group))(?P<mark>[.,])[0-9]+)?"
)


class Header(NamedTuple):
    """The number of its last line, and the name of each column."""

    line: int
    names: list[str]


class Sheet:
    """The rows under the first line that names all the `required` columns.

    Attributes:
        header: The one that a further row comes under, once `rows` has been read to its end.
    """

    def __init__(self, data: bytes, name: str, required: Sequence[str]) -> None:
        self.name, self._required = name, required
        self._encoding = json.detect_encoding(data)
        # str.splitlines would also split at characters that are no line end in a CSV file.
        as_utf8 = io.BytesIO(decode(data, name).encode())
        self._lines = io.TextIOWrapper(as_utf8, "utf-8", newline="").readlines()
        self.delimiter, self.header, self._last_title = self._first_header()
        self._first = self.header

    def _first_header(self) -> tuple[str, Header, str]:
        for start, line in enumerate(islice(self._lines, _LINES_ABOVE_HEADER)):
            for delimiter in ",;\t|":
                with suppress(csv.Error):  # A title may be anything.
                    [titles] = csv.reader([line], delimiter=delimiter, skipinitialspace=True)
                    if header := self._as_header(start + 1, titles):
                        return delimiter, header, titles[header.names.index(self._required[-1])]
        problem = f"{self.name} has no header with the columns {' and '.join(self._required)}"
        raise ResourceError(problem, "Give a CSV file that `kfp-resources usage --history` wrote")

    def _as_header(self, line: int, titles: Sequence[str]) -> Header | None:
        names = list(map(_column_name, titles))
        return Header(line, names) if set(self._required) <= set(names) else None

    def rows(self) -> Iterator[tuple[int, Header, list[str]]]:
        """Each row that is not blank, with its line and its header. Joined files have several."""
        header = self._first
        start = header.line
        # The further line comes back as an empty row, unless an open quote swallows it.
        lines = chain(islice(self._lines, start, None), ["\n"])
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True)
        line = start
        try:
            for cells in reader:
                previous, line = line, start + reader.line_num
                if cells and line > len(self._lines):
                    problem = f"{self.name}, line {previous + 1}: a quote is never closed"
                    raise ResourceError(problem, "Close it or remove it")
                if self._last_title in cells and (again := self._as_header(line, cells)):
                    header = again
                elif any(map(str.strip, cells)):
                    yield line, header, cells
        except csv.Error as error:
            raise ResourceError(f"{self.name}, line {line + 1}: {error}") from None
        self.header = header

    def extended(self, columns: Sequence[str], rows: Iterable[Sequence[str]]) -> bytes:
        """The file with more columns and rows, in the encoding and line ends that it has."""
        lines = self._lines.copy()
        ending = "\r\n" if lines[0].endswith("\r\n") else "\n"

        def spelt(cells: Sequence[str]) -> str:
            text = io.StringIO()
            csv.writer(text, delimiter=self.delimiter).writerow(cells)
            return text.getvalue().removesuffix("\r\n")

        def add_to_line(line: int, text: str) -> None:
            lines[line - 1] = lines[line - 1].rstrip("\r\n") + text + ending

        add_to_line(len(lines), "")
        if columns:
            last = self.header
            add_to_line(last.line, self.delimiter + spelt(columns))
            width = len(last.names) + len(columns)
            for line, header, cells in self.rows():
                if header.line == last.line:
                    add_to_line(line, self.delimiter * (width - len(cells)))
        lines += (spelt(cells) + ending for cells in rows)
        return "".join(lines).encode(self._encoding, "backslashreplace")


def _column_name(title: str) -> str:
    """In lower case and with underscores, but for what follows a dot.

    >>> _column_name(" Memory Peak"), _column_name("Input.Batch-Size")
    ('memory_peak', 'input.Batch-Size')
    """
    name, dot, rest = title.lstrip("\ufeff").strip().partition(".")
    return re.sub(r"[\s-]+", "_", name.lower()) + dot + rest


def read_spelling(cell: str) -> tuple[str, str | None]:
    """A number as Python spells it, and the decimal mark that it shows. None is for `settle`.

    >>> read_spelling("1.234,5"), read_spelling("1,000,000"), read_spelling("15.000")
    (('1234.5', ','), ('1000000', '.'), ('15.000', None))
    """
    cell = cell.strip().replace("\u2212", "-")  # The minus sign of Swedish and other locales.
    if _AMBIGUOUS.fullmatch(cell):
        return cell, None
    if match := _DECIMAL.fullmatch(cell):
        return cell.replace(",", "."), match["mark"]
    if match := _GROUPED.fullmatch(cell):
        mark = match["mark"] or _OTHER_MARK.get(match["group"], "")
        return cell.replace(match["group"], "").replace(",", "."), mark
    return cell, ""


def usual_mark(delimiter: str) -> str:
    """Spreadsheets separate cells with semicolons where the comma is the decimal mark."""
    return "," if delimiter == ";" else "."


def settle(cell: str, shown: set[str], delimiter: str) -> str:
    """Reads a number such as ``15.000`` by the decimal marks that other numbers have `shown`.

    >>> settle("15.000", {","}, ";"), settle("3,555", set(), ";")
    ('15000', '3.555')
    """
    mark = cell[-4]
    as_thousands, as_decimal = cell.replace(mark, ""), cell.replace(mark, ".")
    if _OTHER_MARK[mark] not in shown:
        looks_round = cell.endswith("00") and delimiter != ","
        signs_of_a_decimal = (mark in shown) + (mark == usual_mark(delimiter)) + (not looks_round)
        if signs_of_a_decimal >= 2:
            return as_decimal
    elif mark not in shown:
        return as_thousands
    problem = f"{quote(cell)} could be {as_thousands} or {float(as_decimal):g}"
    raise ResourceError(problem, f"Write {as_thousands} or {cell}0, whichever is meant")


def spell(number: float, mark: str, delimiter: str) -> str:
    """A number with this decimal mark, which reads only one way.

    >>> spell(2.0, ".", ","), spell(3.555, ".", ","), spell(3.555, ",", ";")
    ('2', '3.555', '3,5550')
    """
    text = str(number).removesuffix(".0").replace(".", mark)
    is_plain = (delimiter, mark) == (",", ".")
    return text + "0" if not is_plain and _AMBIGUOUS.fullmatch(text) else text
