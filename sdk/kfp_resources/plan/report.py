"""A plan as a table or as JSON."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

from kfp_resources.plan.model import Object, Plan, Pod, Problem, Source, is_unknown
from kfp_resources.sizing.rules import format_quantity, pod_totals

_HEADER = ("STEP", "RESOURCE", "REQUEST", "LIMIT", "FROM")
_REQUEST_OR_LIMIT = re.compile(r"(.+?) (request|limit)( of .+)?")
_NOT_YET_KNOWN = "not yet known"
_LONGEST_ITEM = 40

Row = tuple[str, str, str, str]


def as_json(plan: Plan) -> str:
    document = {
        "pods": [_entry(pod) for pod in plan.pods],
        "objects": [_entry(each) for each in plan.objects],
        "problems": [
            {"step": p.step, "severity": p.severity, "message": p.message} for p in plan.problems
        ],
    }
    # One entry a line: readable, and several times as fast as indenting throughout.
    lists = {key: ",".join(f"\n    {json.dumps(e)}" for e in v) for key, v in document.items()}
    return "{\n" + ",\n".join(f'  "{key}": [{text}\n  ]' for key, text in lists.items()) + "\n}"


def as_table(plan: Plan) -> str:
    retried = {pod.step for pod in plan.pods if pod.attempt}
    rows: list[tuple[str, ...]] = [_HEADER]
    for pod in plan.pods:
        title = _title(pod) + (f", attempt {pod.attempt}" if pod.step in retried else "")
        notes = [("only if", "", "", condition) for condition in pod.conditions]
        rows += _titled(title, [*_size_rows(pod.sources), *notes] or [("no sizes set", "", "", "")])
    for each in plan.objects:
        kind = (f"{each.action}s {each.manifest.get('kind')}", "", "", "")
        rows += _titled(_title(each), [kind, *_size_rows(each.sources), *_total_rows(each)])
    rows = [tuple(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    if len(rows) == 1:
        lines = ["No step would start."]
    if any(_NOT_YET_KNOWN in row for row in rows):
        lines += ["", "Give what is not yet known with -p or --set-output, or find it with --run."]
    if plan.problems:
        lines += [
            "",
            *(_problem(p) for p in plan.problems),
        ]
    return "\n".join(lines)


def _problem(problem: Problem) -> str:
    place = f"step '{problem.step}', " if problem.step else ""
    return printable(f"{problem.severity}: {place}{problem.message}")


def printable(text: str) -> str:
    """Text that cannot move the cursor or start a new line."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def totals(each: Object, section: str = "requests") -> dict[str, str]:
    """What all the pods of an object ask for together, where that is known."""
    total: Counter[str] = Counter()
    for workers in each.pods:
        sizes = [container.get("resources") for container in workers.spec.get("containers", [])]
        if not isinstance(workers.replicas, int) or is_unknown(sizes):
            return {}
        for resource, amount in pod_totals(workers.spec, section).items():
            total[resource] += amount * workers.replicas  # type: ignore[assignment]
    return {name: format_quantity(name, Fraction(amount)) for name, amount in total.items()}


def _entry(each: Pod | Object) -> dict[str, Any]:
    entry: dict[str, Any] = {"step": each.step, "items": each.items}
    if isinstance(each, Pod):
        entry |= {"attempt": each.attempt, "spec": each.spec, "conditions": each.conditions}
        if each.retry_strategy:
            entry["retryStrategy"] = each.retry_strategy
    else:
        entry |= {"action": each.action, "manifest": each.manifest}
        if each.pods:
            entry["totals"] = totals(each)
    return entry | {"sources": [vars(source) for source in each.sources]}


def _title(each: Pod | Object) -> str:
    return each.step + "".join(f"[{_item(item)}]" for item in each.items)


def _item(item: object) -> str:
    if is_unknown(item):
        return "each item"
    if isinstance(item, dict):
        item = ", ".join(map(str, item.values()))
    text = str(item)
    return text if len(text) <= _LONGEST_ITEM else text[: _LONGEST_ITEM - 3] + "..."


def _titled(title: str, rows: list[Row]) -> list[tuple[str, ...]]:
    return [(title if i == 0 else "", *row) for i, row in enumerate(rows)]


def _size_rows(sources: list[Source]) -> Iterator[Row]:
    """A row for each resource, with its request and limit side by side."""
    rows: list[tuple[str, dict[str, Source]]] = []
    latest: dict[str, dict[str, Source]] = {}
    for source in sources:
        match = _REQUEST_OR_LIMIT.fullmatch(source.field)
        name, side = (match[1] + (match[3] or ""), match[2]) if match else (source.field, "request")
        side = "limit" if name == "timeout" else side
        if name not in latest or side in latest[name]:
            latest[name] = {}
            rows.append((name, latest[name]))
        latest[name][side] = source
    for name, sides in rows:
        request, limit = (_value(sides.get(side)) for side in ("request", "limit"))
        origins = dict.fromkeys(
            sides[side].origin for side in ("request", "limit") if side in sides
        )
        yield name, request, limit, " / ".join(origins)


def _value(source: Source | None) -> str:
    if source is None:
        return "-"
    return _NOT_YET_KNOWN if is_unknown(source.value) else source.value


def _total_rows(each: Object) -> Iterator[Row]:
    if not each.pods:
        return
    counts = [workers.replicas for workers in each.pods]
    known = [count for count in counts if isinstance(count, int)]
    yield "total pods", str(sum(known)) if known == counts else _NOT_YET_KNOWN, "", ""
    limits = totals(each, "limits")
    for resource, amount in totals(each).items():
        yield f"total {resource}", amount, limits.get(resource, "-"), ""
