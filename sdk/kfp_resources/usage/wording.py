"""Figures as people read them, in reports and advice."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from kfp_resources.sizes.grammar import BINARY

UNKNOWN = "-"


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'s' * (amount != 1)}"


def number(value: float | None) -> str:
    """Three significant digits, and no exponent.

    >>> [number(each) for each in (12345.6, 2.0, 0.012345, 0.00001, 0)]
    ['12,346', '2', '0.0123', '<0.0001', '0']
    """
    if value is None:
        return UNKNOWN
    if 0 < value < 0.0001:
        return "<0.0001"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def size(amount: float | None, units: Mapping[str, int] = BINARY) -> str:
    """An amount, by default of bytes, in the largest unit that fits into it.

    >>> size(1536 * 2**20), size(130_000_000), size(2.5e9, {"G": 10**9})
    ('1.5Gi', '124Mi', '2.5G')
    """
    if amount is None:
        return UNKNOWN
    fitting = [(factor, unit) for unit, factor in units.items() if factor <= amount]
    factor, unit = max(fitting, default=(1, ""))
    return number(amount / factor).replace(",", "") + unit


def percent(share: float | None) -> str:
    if share is None:
        return UNKNOWN
    return "<1%" if 0 < share < 0.005 else f"{share:.0%}"


def worth(cost: float | None) -> str:
    return "" if cost is None else f", worth {number(cost)}"


def span(values: Sequence[float], spell: Callable[[float], str]) -> str:
    """One value, or the smallest and the largest."""
    if not values:
        return UNKNOWN
    return " to ".join(dict.fromkeys([spell(min(values)), spell(max(values))]))


def some_runs(ids: Sequence[str]) -> str:
    """The first few.

    >>> some_runs("a"), some_runs("abcde")
    ('run a', 'runs a, b, c and 2 more')
    """
    more = f" and {len(ids) - 3:,} more" if len(ids) > 3 else ""
    return f"run{'s' * (len(ids) > 1)} {', '.join(ids[:3])}{more}"
