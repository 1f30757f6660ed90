"""A plan as JSON, and what has changed since one was saved."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from kfp_resources.errors import ResourceError
from kfp_resources.files.documents import decode, read_bytes
from kfp_resources.files.packages import collector_paused
from kfp_resources.plan import report
from kfp_resources.plan.model import Object, Plan, Pod
from kfp_resources.plan.peak import Amount, rounded
from kfp_resources.plan.values import Json, settings_in
from kfp_resources.pod import recorder

_CODE = "<code of kfp-resources>"
_LONGEST_WORD = 1000
_SAVE_ONE = "Save one with `kfp-resources plan TARGET --format json > plan.json`"
_WHOLE_RUN = ""

# A step, its items as JSON, its attempt and a field, and the field's value in each such call.
_Values = dict[tuple[str, str, int, str], list[str]]


@collector_paused()
def as_data(plan: Plan) -> dict[str, Any]:
    """The plan as plain data."""
    problems = [
        {"step": p.step, "severity": p.severity, "message": p.message} for p in plan.problems
    ]
    data = {
        "pods": [_entry(pod) for pod in plan.pods],
        "objects": [_entry(each) for each in plan.objects],
        "problems": problems,
        "peak": dict(plan.peak),
        "peak_unknowns": plan.peak.unknowns,
    }
    return data if plan.hourly_cost is None else data | {"hourly_cost": plan.hourly_cost}


def as_json(data: Mapping[str, object]) -> str:
    """JSON with one entry a line: readable, and several times as fast as indenting throughout."""

    def spelled(value: object) -> str:
        if not value or not isinstance(value, list):
            return json.dumps(value)
        return "[" + ",".join(f"\n    {json.dumps(entry)}" for entry in value) + "\n  ]"

    return "{\n" + ",\n".join(f'  "{key}": {spelled(v)}' for key, v in data.items()) + "\n}"


def _entry(each: Pod | Object) -> dict[str, object]:
    entry: dict[str, object] = {"step": each.step, "items": each.items, "attempt": each.attempt}
    if isinstance(each, Pod):
        entry |= {"spec": _short_spec(each), "conditions": each.conditions}
        if each.retry_strategy:
            entry["retryStrategy"] = each.retry_strategy
    else:
        entry |= {"action": each.action, "manifest": _without_recorder(each.manifest)}
        if each.pods:
            entry["totals"] = report.totals(each)
    sources = [{"field": s.field, "value": s.value, "origin": s.origin} for s in each.sources]
    return entry | {"sources": sources}


def _short_spec(pod: Pod) -> Json:
    """A pod's spec with a short text in place of each program of ours."""
    main, *others = pod.spec["containers"]
    main = dict(main)
    for key in ("command", "args"):
        if recorder.MARKER in (main.get(key) or ()):
            main[key] = _without_recorder(main[key])
    if main.get("command") and report.is_helper(pod.step, pod.spec):
        main["command"] = [w if len(w) <= _LONGEST_WORD else _CODE for w in main["command"]]
    return pod.spec | {"containers": [main, *others]}


def _without_recorder(data: Any) -> Any:
    """A copy of plain data with a short text in place of the recorder's script."""
    if isinstance(data, dict):
        return {key: _without_recorder(value) for key, value in data.items()}
    if isinstance(data, list):
        # The script is the word before the marker.
        pairs = zip(data, [*data[1:], None], strict=False)
        return [_CODE if after == recorder.MARKER else _without_recorder(x) for x, after in pairs]
    return data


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
    if not found:
        return "Nothing has changed."
    rows = []
    # A later attempt only has more memory.
    found = [each for each in found if not each.attempt or "memory" in each.field] or found
    for own in report.grouped(found, lambda each: (each.step, each.attempt, each.field)):
        step, attempt, field = own[0].step, own[0].attempt, own[0].field
        variants = report.grouped(own, lambda each: (each.before, each.after))
        if len(variants) > report.MOST_VARIANTS:
            variants = report.grouped(own, lambda each: (each.before is None, each.after is None))
        for alike in variants:
            title = report.title_of(step or "the run", [change.items for change in alike])
            title += f", attempt {attempt}" if attempt else ""
            before = report.span("-" if each.before is None else each.before for each in alike)
            after = report.span("-" if each.after is None else each.after for each in alike)
            if field.startswith(("peak ", "total ")):
                before, after = rounded(before, after)
            rows.append((title, field, before, after))
    return report.fitted_table(("STEP", "FIELD", "BEFORE", "AFTER"), rows)


def _values(plan: Json) -> _Values:
    """Everything in a plan as data that a diff compares."""
    values: _Values = defaultdict(list)
    pods = [pod for pod in plan["pods"] if not report.is_helper(pod["step"], pod["spec"])]
    for entry in [*pods, *plan["objects"]]:
        items = json.dumps(list(entry["items"]), sort_keys=True)
        call = str(entry["step"]), items, int(entry.get("attempt", 0))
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
    for setting, _, value in settings_in(entry.get("spec", {})):
        yield setting.label, value
    for resource, amount in entry.get("totals", {}).items():
        yield f"total {resource}", amount
