"""What has changed since a plan was saved as JSON."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from kfp_resources.errors import ResourceError
from kfp_resources.files.documents import decode, read_bytes
from kfp_resources.plan.amounts import Amount
from kfp_resources.plan.helpers import is_helper
from kfp_resources.plan.report import fitted_table
from kfp_resources.plan.rows import MOST_VARIANTS, span, title_of
from kfp_resources.plan.values import Json, dig, settings_in

_SAVE_ONE = "Save one with `kfp-resources plan TARGET --format json > plan.json`"
_WHOLE_RUN = ""

# A step, its items as JSON, its attempt and a field, and the field's value in each such call.
_Key = tuple[str, str, int, str]
Values = dict[_Key, list[str]]


class Change(NamedTuple):
    """A value that differs. It is None in a plan that lacks it. The peak's `step` is empty."""

    step: str
    items: list[object]
    attempt: int
    field: str
    before: str | None
    after: str | None


def read_saved(path: Path) -> Json:
    """Reads what ``plan --format json`` printed."""
    text = decode(read_bytes(path), str(path))
    if not text.strip():
        raise ResourceError(f"{path} is empty", _SAVE_ONE)
    try:
        saved: Json = json.loads(text)
        _values(saved)
    except json.JSONDecodeError as error:
        problem = f"{path} is not JSON: {error.msg}, at line {error.lineno}"
        raise ResourceError(problem, _SAVE_ONE) from None
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, RecursionError):
        raise ResourceError(f"{path} is JSON, but not a plan", _SAVE_ONE) from None
    return saved


def changes(saved: Json, current: Json) -> list[Change]:
    """The differences between two plans as data. A new spelling of the same size is none."""
    before, after = _values(saved), _values(current)
    if "peak" not in saved:  # The first release saved neither it nor a job's literal sizes.
        jobs = {each["step"] for each in saved["objects"]}
        after = {k: v for k, v in after.items() if k in before or k[0] not in {*jobs, _WHOLE_RUN}}
    found = []
    for key in sorted({**after, **before}, key=lambda key: key[0] == _WHOLE_RUN):
        old, new = (sorted(map(Amount, side.get(key, [])), key=str) for side in (before, after))
        if old != new:
            step, items, attempt, field = key
            sides = (", ".join(side) if side else None for side in (old, new))
            found.append(Change(step, json.loads(items), attempt, field, *sides))
    return found


def changes_table(found: Sequence[Change]) -> str:
    """The changes for people to read. Loop items that change alike share a row."""
    by_field = defaultdict(list)
    for change in found:
        by_field[change.step, change.attempt, change.field].append(change)
    rows = []
    for (step, attempt, field), own in by_field.items():
        by_values, by_presence = defaultdict(list), defaultdict(list)
        for change in own:
            by_values[change.before, change.after].append(change)
            by_presence[change.before is None, change.after is None].append(change)
        for alike in (by_values if len(by_values) <= MOST_VARIANTS else by_presence).values():
            title = title_of(step or "the run", [change.items for change in alike])
            title += f", attempt {attempt}" if attempt else ""
            before = span("-" if each.before is None else each.before for each in alike)
            after = span("-" if each.after is None else each.after for each in alike)
            rows.append((title, field, before, after))
    return (
        fitted_table(("STEP", "FIELD", "BEFORE", "AFTER"), rows) if rows else "Nothing has changed."
    )


def _values(plan: Json) -> Values:
    values: Values = defaultdict(list)
    pods = [pod for pod in plan["pods"] if not is_helper(pod["step"], pod["spec"])]
    for entry in [*pods, *plan["objects"]]:
        call = (
            str(entry["step"]),
            json.dumps(list(entry["items"]), sort_keys=True),
            int(entry.get("attempt", 0)),
        )
        for field, value in dict(_fields(entry)).items():
            values[(*call, field)].append(str.__str__(str(value)))
    for resource, amount in plan.get("peak", {}).items():
        values[_WHOLE_RUN, "[]", 0, f"peak {resource}"] = [str(amount)]
    if "hourly_cost" in plan:
        values[_WHOLE_RUN, "[]", 0, "hourly cost"] = [f"{plan['hourly_cost']:.2f}"]
    return values


def _fields(entry: Json) -> Iterator[tuple[str, Any]]:
    yield "creates", "Pod" if "spec" in entry else entry["manifest"].get("kind")
    for source in entry["sources"]:
        yield str(source["field"]), source["value"]
    for setting, path in settings_in(entry.get("spec", {})):
        yield setting.label, dig(entry["spec"], *path)
    for resource, amount in entry.get("totals", {}).items():
        yield f"total {resource}", amount
