"""Quantities as people type them. Argo's guards and the CEL are written from the same tables.

Numbers are read to a double's precision, as those engines read them.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from functools import cached_property, lru_cache
from typing import NamedTuple

from kfp_resources.errors import ResourceError, quote
from kfp_resources.sizes.text import WHITE_SPACE

MEBIBYTE = 2**20
TOO_LARGE = 2**63  # Kubernetes counts in signed 64-bit integers.

# The bounds keep every number finite as a double. Written for both Python's and Go's engines.
NUMBER = "[+]?([0-9]{1,30}([.][0-9]{0,30})?|[.][0-9]{1,30})([eE][-+]?[0-9]{1,2})?"
SIGNED_NUMBER = NUMBER.replace("[+]", "[-+]", 1)
GAP = r"[\s\pZ]*"
GAP_IN_PYTHON = "[" + WHITE_SPACE.replace("\v", "").replace("\x85", "") + "]*"

_PREFIXES = "kMGTPE"
BINARY = {f"{prefix.upper()}i": 1024 ** (i + 1) for i, prefix in enumerate(_PREFIXES)}
DECIMAL = {prefix: 1000 ** (i + 1) for i, prefix in enumerate(_PREFIXES)}
# Keyed by the unit in lower case, less any final "b".
BYTE_FACTORS: Mapping[str, int] = {"": 1} | {
    unit.lower(): factor for unit, factor in (DECIMAL | BINARY).items()
}
MILLI = "m"
# A lone "m" is milli in Kubernetes, so it never passes for mega.
_BYTE_UNITS = "[kKMgGtTpPeE]?[bB]?|[kKmMgGtTpPeE][iI][bB]?|m[bB]"


class Amount(NamedTuple):
    """An exact number, and whether a byte unit went into it."""

    value: Fraction
    has_unit: bool = False


class Dimension(Enum):
    """What an amount measures, from the most definite to the least."""

    BYTES = "bytes"
    CORES = "cores"
    NUMBER = "a plain number"
    OPEN = "open"  # Whatever its place needs.


@dataclass(frozen=True)
class Grammar:
    """The spellings that one kind of value may have.

    Attributes:
        example: What to write, for error messages.
        byte_units: Whether ``Gi``, ``GB`` and their like are allowed.
        milli: Whether ``m`` is allowed.
    """

    example: str
    byte_units: bool = False
    milli: bool = False

    @cached_property
    def units(self) -> str:
        """A regular expression for the unit, which may be empty."""
        return "|".join([_BYTE_UNITS if self.byte_units else "", *[MILLI] * self.milli])

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        return re.compile(f"(?P<number>{NUMBER}){GAP_IN_PYTHON}(?P<unit>{self.units})")

    def accepts(self, typed: str) -> bool:
        return bool(self._pattern.fullmatch(typed.strip(WHITE_SPACE)))

    def read(self, typed: str, default_unit: str = "") -> tuple[Fraction, str]:
        """Returns the amount in bytes, cores or pieces, and the unit that it was read in.

        >>> BYTES.read(" 1.5 kib")
        (Fraction(1536, 1), 'kib')
        """
        match = self._pattern.fullmatch(typed.strip(WHITE_SPACE))
        if not match:
            raise self._explain(typed)
        unit = match["unit"] or default_unit
        amount = _scaled(match["number"], unit)
        if amount >= TOO_LARGE:
            raise ResourceError(f"{quote(typed)} is too large", f"Write {self.example}")
        return amount, unit

    def _explain(self, typed: str) -> ResourceError:
        text = typed.strip(WHITE_SPACE)
        problem, remedy = "is not a quantity", f"Write {self.example}"
        if not text:
            problem = "is empty"
        elif text.startswith("-"):
            problem = "is negative"
        elif re.search("[0-9],[0-9]", text):
            problem = "has a comma"
            remedy = "Use a point for decimals and no separator for thousands"
        elif match := _ANY_UNIT.fullmatch(text):
            number, unit = match["number"], match["unit"]
            problem = f"has the unit '{unit}', which does not fit here"
            if self.byte_units and unit == MILLI:
                problem = "means thousandths of a byte"
                remedy = f"You probably meant {number}Mi or {number}M"
            elif self.milli and unit == "M":
                remedy = f"You probably meant {number}m"
        return ResourceError(f"{quote(typed)} {problem}", remedy)


_ANY_UNIT = re.compile(f"(?P<number>{NUMBER}){GAP_IN_PYTHON}(?P<unit>[A-Za-z]{{1,9}})")

BYTES = Grammar("a size such as 512Mi or 4Gi", byte_units=True)
CORES = Grammar("a number such as 2, 0.5 or 250m", milli=True)
WHOLE = Grammar("a whole number such as 2")
COUNT = Grammar("a whole number such as 2 or 1k", byte_units=True)
ANY = Grammar("a quantity such as 2, 250m or 4Gi", byte_units=True, milli=True)


def unit_factor(unit: str) -> float:
    """How many bytes, cores or pieces one `unit` is."""
    return 0.001 if unit == MILLI else float(BYTE_FACTORS[unit.lower().removesuffix("b")])


def is_byte_unit(unit: str) -> bool:
    return bool(unit and re.fullmatch(_BYTE_UNITS, unit))


def unit_dimension(unit: str) -> Dimension:
    if not unit:
        return Dimension.OPEN
    if unit == MILLI:
        return Dimension.CORES
    if not is_byte_unit(unit):
        raise ResourceError(f"{quote(unit)} is not a unit", "Use one such as Gi, MB, B or m")
    return Dimension.BYTES


def format_bytes(amount: int) -> str:
    """The shortest exact spelling.

    >>> format_bytes(1536 * 2**20), format_bytes(4 * 10**9)
    ('1536Mi', '4G')
    """
    spellings = []
    for unit, factor in (BINARY | DECIMAL).items():
        if amount and amount % factor == 0:
            spellings.append(f"{amount // factor}{unit}")
    return min([*spellings, str(amount)], key=len)


def plain_number(text: str) -> str:
    """A number in the one spelling that Go's JSON gives it. Other text stays as it is.

    >>> [plain_number(each) for each in ("2.0", "0.50", "1e-05", "1e-07", "8b")]
    ['2', '0.5', '0.00001', '1e-7', '8b']
    """
    if not re.fullmatch(SIGNED_NUMBER, text):
        return text
    number = float(text) + 0.0  # This makes -0 into 0.
    if number and not 1e-6 <= abs(number) < 1e21:
        return repr(number).replace("e-0", "e-")
    return f"{Decimal(repr(number)):f}".removesuffix(".0")


def format_millis(millis: int) -> str:
    return f"{millis}m" if millis % 1000 else str(millis // 1000)


@lru_cache(maxsize=1024)
def _scaled(number: str, unit: str) -> Fraction:
    amount = _as_double(number)
    return _as_double(amount * _as_double(unit_factor(unit))) if unit else amount


def _as_double(number: str | float | Fraction) -> Fraction:
    """Keeps the digits that a double keeps, since that is all that Argo can read."""
    double = float(number)
    if double < 1e15 and double.is_integer():
        return Fraction(int(double))  # The same, without parsing any text.
    return Fraction(repr(double))
