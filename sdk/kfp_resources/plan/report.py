"""A plan as a table or as JSON."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterator
from fractions import Fraction

from tabulate import tabulate

from kfp_resources.plan.model import Object, Plan, Pod, Problem, Source
from kfp_resources.plan.values import Unknown, is_unknown
from kfp_resources.sizing.rules import format_quantity, pod_totals

_HEADER = ("STEP", "RESOURCE", "REQUEST", "LIMIT", "FROM")
_NOT_YET_KNOWN = Unknown("not yet known")
_LONGEST_ITEM = 40

Row = tuple[str, ...]


def as_json(plan: Plan) -> str:
    """The plan for programs to read."""
    document: dict[str, list[object]] = {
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
    """The plan for people to read, with its problems below it."""
    retried = {pod.step for pod in plan.pods if pod.attempt}
    rows: list[Row] = []
    for pod in plan.pods:
        title = _title(pod) + (f", attempt {pod.attempt}" if pod.step in retried else "")
        notes = [("only if", "", "", condition) for condition in pod.conditions]
        rows += _titled(title, [*_size_rows(pod.sources), *notes] or [("no sizes set",)])
    for each in plan.objects:
        kind = (f"{each.action}s {each.manifest.get('kind')}",)
        rows += _titled(_title(each), [kind, *_size_rows(each.sources), *_total_rows(each)])
    cells = [list(map(printable, row)) for row in (_HEADER, *rows)]
    table = tabulate(cells, tablefmt="plain", disable_numparse=True)
    parts = [table if rows else "No step would start."]
    if is_unknown([row[2:4] for row in rows]):  # The request and the limit.
        parts.append("Give what is not yet known with -p or --set-output, or find it with --run.")
    if plan.problems:
        parts.append("\n".join(map(_problem, plan.problems)))
    return "\n\n".join(parts)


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
    total: dict[str, Fraction] = defaultdict(Fraction)
    for workers in each.pods:
        sizes = [container.get("resources") for container in workers.spec.get("containers", [])]
        if not isinstance(workers.replicas, int) or is_unknown(sizes):
            return {}
        for resource, amount in pod_totals(workers.spec, section).items():
            total[resource] += amount * workers.replicas
    return {name: format_quantity(name, amount) for name, amount in total.items()}


def _entry(each: Pod | Object) -> dict[str, object]:
    entry: dict[str, object] = {"step": each.step, "items": each.items}
    if isinstance(each, Pod):
        entry |= {"attempt": each.attempt, "spec": each.spec, "conditions": each.conditions}
        if each.retry_strategy:
            entry["retryStrategy"] = each.retry_strategy
    else:
        entry |= {"action": each.action, "manifest": each.manifest}
        if each.pods:
            entry["totals"] = totals(each)
    sources = [{"field": s.field, "value": s.value, "origin": s.origin} for s in each.sources]
    return entry | {"sources": sources}


def _title(each: Pod | Object) -> str:
    return each.step + "".join(f"[{_item(item)}]" for item in each.items)


def _item(item: object) -> str:
    if is_unknown(item):
        return "each item"
    if isinstance(item, dict):
        item = ", ".join(map(str, item.values()))
    text = str(item)
    return text if len(text) <= _LONGEST_ITEM else text[: _LONGEST_ITEM - 3] + "..."


def _titled(title: str, rows: list[Row]) -> list[Row]:
    return [(title if i == 0 else "", *row) for i, row in enumerate(rows)]


def _size_rows(sources: list[Source]) -> Iterator[Row]:
    """A row for each subject, with its request and limit side by side."""
    rows: list[tuple[str, dict[bool, Source]]] = []
    latest: dict[str, dict[bool, Source]] = {}
    for source in sources:
        subject, is_limit = source.setting.subject or source.field, source.setting.is_limit
        if subject not in latest or is_limit in latest[subject]:
            latest[subject] = {}
            rows.append((subject, latest[subject]))
        latest[subject][is_limit] = source
    for subject, sides in rows:
        request, limit = sides.get(False), sides.get(True)
        origins = dict.fromkeys(each.origin for each in (request, limit) if each)
        yield subject, _value(request), _value(limit), " / ".join(origins)


def _value(source: Source | None) -> str:
    if source is None:
        return "-"
    return _NOT_YET_KNOWN if is_unknown(source.value) else source.value


def _total_rows(each: Object) -> Iterator[Row]:
    if not each.pods:
        return
    counts = [workers.replicas for workers in each.pods]
    known = [count for count in counts if isinstance(count, int)]
    yield "total pods", str(sum(known)) if known == counts else _NOT_YET_KNOWN
    limits = totals(each, "limits")
    for resource, amount in totals(each).items():
        yield f"total {resource}", amount, limits.get(resource, "-")
