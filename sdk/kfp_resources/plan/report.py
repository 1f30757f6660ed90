"""A plan for people to read, in a terminal or in a notebook: a table, notes, and the problems.

Loop items with the same sizes share their rows, and many different ones show their range. Our own
helper steps are left out. `Plan.pods` and `Plan.objects` hold everything.
"""

from __future__ import annotations

import html
import shutil
import textwrap
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple, TypeVar

from tabulate import tabulate
from wcwidth import wcswidth

from kfp_resources.errors import printable, shortened
from kfp_resources.files.packages import collector_paused
from kfp_resources.plan.jobs import is_job_step
from kfp_resources.plan.model import Object, Plan, Pod, Problem, Source
from kfp_resources.plan.peak import rounded
from kfp_resources.plan.values import Json, is_unknown, unknown
from kfp_resources.pod import growth, size_of
from kfp_resources.pod.sizing_step import SIZING_STEP_PREFIX
from kfp_resources.sizes.kubernetes import format_quantity, parse_quantity, pod_totals

T = TypeVar("T")

MOST_VARIANTS = 8  # A step with more sets of sizes than this shows their range.
_MOST_LISTED = 8
_LONGEST_ITEM = 30
_WIDTH_OF_A_LOG = 100
_HEADER = ("STEP", "RESOURCE", "REQUEST", "LIMIT", "FROM")
_NO_STEP = "No step would start."
_NOT_YET_KNOWN = "not yet known"


@collector_paused()
def as_table(plan: Plan, in_full: bool = False) -> str:
    """The plan as text that fits the terminal, with its problems below it.

    Args:
        in_full: Whether to show our helper steps, and every size and problem of a long loop.
    """
    rows, notes = _rows_and_notes(plan, in_full)
    paragraphs = [
        fitted_table(_HEADER, rows) if rows else _NO_STEP,
        "\n".join(textwrap.fill(note, _width(), break_on_hyphens=False) for note in notes),
        "\n".join(problem_lines(plan.problems, in_full)),
    ]
    return "\n\n".join(filter(None, paragraphs))


def as_html(plan: Plan) -> str:
    """The same for a notebook."""
    rows, notes = _rows_and_notes(plan, in_full=False)
    table = tabulate(rows, _HEADER, "html", disable_numparse=True) if rows else f"<p>{_NO_STEP}</p>"
    lines = [*notes, *problem_lines(plan.problems)]
    return "\n".join([table, *(f"<p>{html.escape(line)}</p>" for line in lines)])


def fitted_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """A table whose cells wrap where the terminal is too narrow, those of the last column first."""
    cells = [[printable(str.__str__(cell)) for cell in row] for row in (header, *rows)]
    natural = [max(map(wcswidth, set(column))) for column in zip(*cells, strict=True)]
    room = _width() - 2 * (len(natural) - 1)
    widths = [*natural[:-1], min(natural[-1], max(room - sum(natural[:-1]), room // 4))]
    while sum(widths) > room and max(widths) > len(_NOT_YET_KNOWN):  # That stays whole.
        widths[widths.index(max(widths))] -= 1
    limits = [new if new < old else None for new, old in zip(widths, natural, strict=True)]
    return tabulate(cells, tablefmt="plain", disable_numparse=True, maxcolwidths=limits)


def problem_lines(problems: Sequence[Problem], in_full: bool = False) -> Iterator[str]:
    """A line for each problem. They are not wrapped, so that a search finds each whole."""
    for own in grouped(problems, lambda each: (each.severity, each.step)):
        severity, step, messages = own[0].severity, own[0].step, [each.message for each in own]
        if step and not in_full and (more := len(messages) - _MOST_LISTED) > 1:
            messages[_MOST_LISTED:] = [f"and {more} more, which --step {step} shows."]
        place = f"step '{step}', " if step else ""
        yield from (printable(f"{severity}: {place}{message}") for message in messages)


def _width() -> int:
    return shutil.get_terminal_size((_WIDTH_OF_A_LOG, 0)).columns


def is_helper(step: str, spec: Json) -> bool:
    """Whether a pod is a job's launcher, a sizing step, the growth step or a `size_of` step."""
    main = spec["containers"][0]
    words = [*(main.get("command") or []), *(main.get("args") or [])]
    is_size_of = size_of.is_in(words)
    return (
        is_size_of or is_job_step(main) or step.startswith((SIZING_STEP_PREFIX, growth.STEP_NAME))
    )


def _rows_and_notes(plan: Plan, in_full: bool) -> tuple[list[tuple[str, ...]], list[str]]:
    pods = [pod for pod in plan.pods if in_full or not is_helper(pod.step, pod.spec)]
    notes = list(_peak_notes(plan))
    if hidden := len(plan.pods) - len(pods):
        notes.append(f"Not shown: {hidden} helper pod{'s' * (hidden > 1)} of kfp-resources.")
    notes += _advice(plan)
    return _table_rows([*pods, *plan.objects], in_full), list(map(printable, notes))


def _peak_notes(plan: Plan) -> Iterator[str]:
    peak, sizes = plan.peak, []
    for name, amount in peak.at_least.items():
        [size] = rounded(format_quantity(name, amount))
        if name in peak.unbounded:
            size = f"at least {size}" if amount else _NOT_YET_KNOWN
        sizes.append(f"{name} {size}")
    if sizes:
        yield f"Peak requests: {', '.join(sizes)}."
    if plan.hourly_cost is not None:
        bound = "at least " if plan.cost_may_rise else ""
        yield f"An hour at the peak costs {bound}{plan.hourly_cost:,.2f}."
    if claims := dict.fromkeys(pod.step for pod in plan.pods if "resourceClaims" in pod.spec):
        yield f"The peak leaves out the devices that are claimed by {_listed(list(claims))}."
    if sizes and peak.unknowns:
        yield f"The peak may rise with {_listed(peak.unknowns)}."


def _advice(plan: Plan) -> Iterator[str]:
    if plan.was_policed:
        yield "These are the sizes that `compile` would give the package under this policy."
    if names := sorted(set(plan.vertex_accelerators.values())):
        yield f"This plan is for Vertex AI, since Kubernetes has no {_listed(names)}."
    if plan.missing_parameters:
        yield f"Give {_listed(plan.missing_parameters)} with -p or --params-file."
    pending = {s.value for each in plan.entries for s in each.sources if is_unknown(s.value)}
    parameters = list(map(unknown, plan.missing_parameters))
    # A size that names no missing parameter can only be waiting for an output.
    if any(not any(each in value for each in parameters) for value in pending):
        run = "" if plan.was_run else ", or find them with --run"
        yield f"Give the outputs that are not yet known with --set-output{run}."


def _listed(names: Sequence[str]) -> str:
    more = len(names) - _MOST_LISTED
    return ", ".join(names[:_MOST_LISTED]) + (f" and {more} more" if more > 0 else "")


class _Row(NamedTuple):
    resource: str
    request: str = ""
    limit: str = ""
    origin: str = ""


class _Call(NamedTuple):
    """The rows of one call of a step, and the item of each loop around it."""

    items: Sequence[object]
    rows: list[_Row]


def _table_rows(entries: Iterable[Pod | Object], in_full: bool) -> list[tuple[str, ...]]:
    """Each row, after the title of its step if it is that step's first."""
    calls: dict[tuple[str, int], list[_Call]] = defaultdict(list)
    job_step = None  # The step of the latest entry, if that is an object with pods.
    for each in entries:
        own = calls[each.step, each.attempt]
        if isinstance(each, Pod):
            own.append(_Call(each.items, _pod_rows(each)))
        elif each.step == job_step and not each.pods and not each.sources:
            # It only goes with the job before it, as a Service does, so it joins that one's row.
            own[-1].rows[0] = _Row(f"{own[-1].rows[0].resource}, {each.manifest.get('kind')}")
        else:
            own.append(_Call(each.items, _object_rows(each)))
            job_step = each.step if each.pods else None
    retried = {step for step, attempt in calls if attempt}
    table: list[tuple[str, ...]] = []
    for (step, attempt), own in calls.items():
        variants = grouped(own, lambda call: tuple([row[:3] for row in call.rows]))
        if len(variants) > MOST_VARIANTS and not in_full:
            variants = grouped(own, lambda call: tuple([row.resource for row in call.rows]))
        for alike in variants:
            title = title_of(step, [call.items for call in alike])
            if step in retried:
                title += f", attempt {attempt}"
            for row in _merged(alike):
                table.append((title, *row))
                title = ""
    return table


def grouped(things: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    """The things that have the same key, in the order in which each key first appears."""
    groups = defaultdict(list)
    for each in things:
        groups[key(each)].append(each)
    return list(groups.values())


def _merged(calls: list[_Call]) -> Iterator[_Row]:
    for rows in zip(*(call.rows for call in calls), strict=True):
        resources, requests, limits, origins = zip(*rows, strict=True)
        origin = origins[0] + ", and so on" * (len(set(origins)) > 1)
        yield _Row(resources[0], span(requests), span(limits), origin)


def span(values: Iterable[str]) -> str:
    """One value, or the range of several."""
    distinct = list(dict.fromkeys(values))
    if len(distinct) == 1:
        return distinct[0]
    if any(parse_quantity(value) is None for value in distinct):
        return f"{len(distinct)} values"
    distinct.sort(key=lambda value: float(parse_quantity(value) or 0))
    return f"{distinct[0]} to {distinct[-1]}"


def title_of(step: str, calls: Sequence[Sequence[object]]) -> str:
    """Such as ``train[a]``, ``train[a; b]`` or ``train[200 items]``, given each call's items."""
    if len(calls) == 1:
        return step + "".join(f"[{_item(item)}]" for item in calls[0])
    if not all(calls):
        return f"{step}[{len(calls)} calls]"
    listed = "; ".join("/".join(map(_item, items)) for items in calls[:_LONGEST_ITEM])
    if len(listed) > _LONGEST_ITEM // 2:
        listed = f"{len(calls)} items"
    return f"{step}[{listed}]"


def _item(item: object) -> str:
    if is_unknown(item):
        return "each item"
    if isinstance(item, dict):
        item = ", ".join(map(str, item.values()))
    return shortened(str(item), _LONGEST_ITEM)


def _pod_rows(pod: Pod) -> list[_Row]:
    rows = _size_rows(pod.sources)
    for condition in pod.conditions:
        rows.append(_Row("only if", origin=condition))
    return rows or [_Row("no sizes set")]


def _object_rows(each: Object) -> list[_Row]:
    rows = [_Row(f"{each.action}s {each.manifest.get('kind')}"), *_size_rows(each.sources)]
    if each.pods:
        counts = [workers.replicas for workers in each.pods if isinstance(workers.replicas, int)]
        is_known = len(counts) == len(each.pods)
        rows.append(_Row("total pods", str(sum(counts)) if is_known else _NOT_YET_KNOWN))
        limits = totals(each, "limits")
        for resource, amount in totals(each).items():
            rows.append(_Row(f"total {resource}", amount, limits.get(resource, "-")))
    return rows


def _size_rows(sources: list[Source]) -> list[_Row]:
    """A row for each subject, with its request and limit side by side."""
    pairs: list[tuple[str, dict[bool, Source]]] = []
    latest: dict[str, dict[bool, Source]] = {}
    for source in sources:
        subject, is_limit = source.setting.subject or source.field, source.setting.is_limit
        if subject not in latest or is_limit in latest[subject]:  # Such as a second toleration.
            latest[subject] = {}
            pairs.append((subject, latest[subject]))
        latest[subject][is_limit] = source
    rows = []
    for subject, sides in pairs:
        origin = " / ".join(dict.fromkeys(sides[side].origin for side in sorted(sides)))
        rows.append(_Row(subject, _value(sides.get(False)), _value(sides.get(True)), origin))
    return rows


def _value(source: Source | None) -> str:
    if source is None:
        return "-"
    return _NOT_YET_KNOWN if is_unknown(source.value) else source.value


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
