"""The rows of a plan's table. Loop items with the same sizes share theirs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from kfp_resources.errors import shortened
from kfp_resources.plan.model import Object, Pod, Source
from kfp_resources.plan.saved import totals
from kfp_resources.plan.values import is_unknown
from kfp_resources.sizes.kubernetes import parse_quantity

NOT_YET_KNOWN = "not yet known"
MOST_VARIANTS = 8  # A step with more sets of sizes than this shows their range.
_LONGEST_ITEM = 30


class Row(NamedTuple):
    resource: str
    request: str = ""
    limit: str = ""
    origin: str = ""


class _Call(NamedTuple):
    items: Sequence[object]
    rows: list[Row]


def table_rows(entries: Iterable[Pod | Object], in_full: bool) -> list[tuple[str, ...]]:
    """Each row, after the title of its step if it is that step's first."""
    calls: dict[tuple[str, int], list[_Call]] = defaultdict(list)
    latest: Pod | Object | None = None
    for each in entries:
        rows = _pod_rows(each) if isinstance(each, Pod) else _object_rows(each)
        own = calls[each.step, each.attempt]
        if isinstance(each, Object) and _is_companion(each, latest):
            own[-1].rows[0] = Row(f"{own[-1].rows[0].resource}, {each.manifest.get('kind')}")
        else:
            own.append(_Call(each.items, rows))
            latest = each
    retried = {step for step, attempt in calls if attempt}
    table: list[tuple[str, ...]] = []
    for (step, attempt), own in calls.items():
        for alike in _variants(own, in_full):
            title = title_of(step, [call.items for call in alike])
            title += f", attempt {attempt}" if step in retried else ""
            table += [("" if i else title, *row) for i, row in enumerate(_merged(alike))]
    return table


def title_of(step: str, calls: Sequence[Sequence[object]]) -> str:
    """Such as ``train[a]``, ``train[a; b]`` or ``train[200 items]``, given each call's items."""
    if len(calls) == 1:
        return step + "".join(f"[{_item(item)}]" for item in calls[0])
    if not all(calls):
        return f"{step}[{len(calls)} calls]"
    listed = "; ".join("/".join(map(_item, items)) for items in calls)
    return f"{step}[{listed if len(listed) <= _LONGEST_ITEM // 2 else f'{len(calls)} items'}]"


def _item(item: object) -> str:
    if is_unknown(item):
        return "each item"
    if isinstance(item, dict):
        item = ", ".join(map(str, item.values()))
    return shortened(str(item), _LONGEST_ITEM)


def _is_companion(each: Object, latest: Pod | Object | None) -> bool:
    """Whether it only goes with the job before it, as a Service does."""
    follows_job = isinstance(latest, Object) and bool(latest.pods) and latest.step == each.step
    return follows_job and not each.pods and not each.sources


def _variants(calls: list[_Call], in_full: bool) -> list[list[_Call]]:
    by_sizes, by_resources = defaultdict(list), defaultdict(list)
    for call in calls:
        by_sizes[tuple(row[:3] for row in call.rows)].append(call)
        by_resources[tuple(row.resource for row in call.rows)].append(call)
    return list((by_sizes if in_full or len(by_sizes) <= MOST_VARIANTS else by_resources).values())


def _merged(calls: list[_Call]) -> Iterator[Row]:
    for rows in zip(*(call.rows for call in calls), strict=True):
        resources, requests, limits, origins = zip(*rows, strict=True)
        origin = origins[0] + ", and so on" * (len(set(origins)) > 1)
        yield Row(resources[0], span(requests), span(limits), origin)


def span(values: Iterable[str]) -> str:
    """One value, or the range of several."""
    sizes = {value: parse_quantity(value) for value in dict.fromkeys(values)}
    if len(sizes) == 1:
        return next(iter(sizes))
    if None in sizes.values():
        return f"{len(sizes)} values"
    ordered = sorted(sizes, key=lambda value: sizes[value] or 0)
    return f"{ordered[0]} to {ordered[-1]}"


def _pod_rows(pod: Pod) -> list[Row]:
    conditions = [Row("only if", origin=condition) for condition in pod.conditions]
    return [*_size_rows(pod.sources), *conditions] or [Row("no sizes set")]


def _object_rows(each: Object) -> list[Row]:
    kind = Row(f"{each.action}s {each.manifest.get('kind')}")
    return [kind, *_size_rows(each.sources), *_total_rows(each)]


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
        yield Row(subject, _value(request), _value(limit), " / ".join(origins))


def _value(source: Source | None) -> str:
    if source is None:
        return "-"
    return NOT_YET_KNOWN if is_unknown(source.value) else source.value


def _total_rows(each: Object) -> Iterator[Row]:
    if not each.pods:
        return
    counts = [workers.replicas for workers in each.pods]
    known = [count for count in counts if isinstance(count, int)]
    yield Row("total pods", str(sum(known)) if known == counts else NOT_YET_KNOWN)
    limits = totals(each, "limits")
    for resource, amount in totals(each).items():
        yield Row(f"total {resource}", amount, limits.get(resource, "-"))
