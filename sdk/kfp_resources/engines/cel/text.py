"""Takes text apart in a language that can only test it.

Plain CEL has no substring and no trim. But a pattern can ask whether a given character stands at
a given place, so a short word can be copied out one character at a time.
"""

from __future__ import annotations

import string

from kfp_resources.engines.cel.syntax import Cannot, first_of, let, literal, matches
from kfp_resources.sizes.grammar import BINARY, DECIMAL, GAP, NUMBER, Grammar, unit_factor

SPACE = r"[\s\v\x85\pZ]*"  # The same characters as `sizing.text.WHITE_SPACE`.
# In text that has passed its check, whatever is not printable ASCII is white space.
_BLANK = "[^!-~]*"
ENDS_IN_NUMBER = f"[0-9.]{_BLANK}$"
_ROWS, _COLUMNS = 8, 9  # Room for the longest number that the grammar takes, and for any label.
_NAME_CHARACTERS = string.ascii_letters + string.digits + "-_./"


def is_quantity(text: str, grammar: Grammar) -> str:
    """Whether the grammar takes a text."""
    return matches(text, f"^{SPACE}{NUMBER}{GAP}({grammar.units}){SPACE}$")


def is_number(text: str) -> str:
    """Whether a text is a quantity with no unit."""
    return matches(text, f"^{SPACE}{NUMBER}{SPACE}$")


def is_same(text: str, other: str) -> str:
    """Whether a text, once trimmed, is what the CEL `other` gives."""
    before, after = literal(f"^{SPACE}\\Q"), literal(f"\\E{SPACE}$")
    return f"{text}.matches({before} + {other} + {after})"


def quotable(word: str) -> str:
    """Refuses what would end the quoted part of the pattern in `is_same`."""
    if "\\E" in word:
        raise Cannot(f"{word!r} cannot be part of a pattern")
    return word


def number_in(quantity: str) -> str:
    """The number that a valid quantity starts with, as a double."""
    # An E with no digit after it is the unit exa. A plus sign can be left out.
    ending = "(c > '9' ? '].*[0-9]' : ']')"
    return f"double({_copy(quantity, string.digits + '.-eE', ending)})"


def factor_in(quantity: str, grammar: Grammar, default_unit: str) -> str:
    """How many bytes, cores or pieces the unit of a valid quantity is, as a double."""
    cases = []
    if default_unit:
        cases.append((matches(quantity, ENDS_IN_NUMBER), literal(unit_factor(default_unit))))
    if grammar.milli:
        cases.append((matches(quantity, f"m{_BLANK}$"), "0.001"))
    if not grammar.byte_units:
        return first_of(cases, "1.0")
    prefixes = "".join(DECIMAL).lower()
    tails = literal([prefixes[i:] for i in range(len(prefixes))])  # G is in three of them.
    power = f"size({tails}.filter(u, {quantity}.matches('(?i)[' + u + '][^0-9]*$')))"
    binary, decimal = (literal([1.0, *map(float, each.values())]) for each in (BINARY, DECIMAL))
    return first_of(cases, f"({matches(quantity, '[iI]')} ? {binary} : {decimal})[{power}]")


def trimmed_name(text: str) -> str:
    """A name without the white space around it. Text that is no name stays as it is."""
    is_name = matches(text, f"^{SPACE}[-\\w./]{{0,{_ROWS * _COLUMNS}}}{SPACE}$")
    copy = _copy(text, _NAME_CHARACTERS, "']'")
    return f"({matches(text, '[^!-~]')} && {is_name} ? {copy} : {text})"


def _copy(text: str, alphabet: str, ending: str) -> str:
    """Those characters of a text's first word that are in an alphabet.

    CEL cannot join a list, so each sum is written out. Rows of columns keep the sums short.
    """
    pattern = f"'^{_BLANK}[!-~]{{' + string(r + i) + '}}[' + c + {ending}"
    test = f"{text}.contains(c) && {text}.matches({pattern})"
    found = f"({_tight(list(alphabet))}.filter(c, {test}) + [''])[0]"
    character = f"r + i < size({text}) ? {found} : ''"
    starts, columns = list(range(0, _ROWS * _COLUMNS, _COLUMNS)), list(range(_COLUMNS))
    rows = f"{_tight(starts)}.map(r, {_tight(columns)}.map(i, {character}))"
    return let("c", f"{rows}.map(c, {_sum(_COLUMNS)})", _sum(_ROWS))


def _sum(length: int) -> str:
    return "+".join(f"c[{i}]" for i in range(length))


def _tight(items: object) -> str:
    return literal(items).replace(" ", "")
