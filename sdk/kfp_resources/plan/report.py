"""A plan for people to read, in a terminal or in a notebook."""

from __future__ import annotations

import html
import shutil
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence

from tabulate import tabulate
from wcwidth import wcswidth

from kfp_resources.errors import printable
from kfp_resources.plan.helpers import is_helper
from kfp_resources.plan.model import Plan, Problem
from kfp_resources.plan.rows import table_rows
from kfp_resources.plan.values import is_unknown, unknown
from kfp_resources.sizes.kubernetes import format_quantity

_HEADER = ("STEP", "RESOURCE", "REQUEST", "LIMIT", "FROM")
_NO_STEP = "No step would start."
_WIDTH_OF_A_LOG = 100
_NARROWEST = 13  # "not yet known" stays on one line.
_MOST_LISTED = 8


def as_table(plan: Plan, in_full: bool = False) -> str:
    """The plan as text that fits the terminal, with its problems below it.

    Args:
        in_full: Whether to show our helper steps, and every size and problem of a long loop.
    """
    rows = _rows(plan, in_full)
    parts = [
        fitted_table(_HEADER, rows) if rows else _NO_STEP,
        "\n".join(
            textwrap.fill(line, _width(), break_on_hyphens=False) for line in _notes(plan, in_full)
        ),
        "\n".join(problem_lines(plan.problems, in_full)),
    ]
    return "\n\n".join(filter(None, parts))


def as_html(plan: Plan) -> str:
    """The same for a notebook."""
    rows = _rows(plan, in_full=False)
    table = tabulate(rows, _HEADER, "html", disable_numparse=True) if rows else f"<p>{_NO_STEP}</p>"
    lines = [*_notes(plan, in_full=False), *problem_lines(plan.problems)]
    return "\n".join([table, *(f"<p>{html.escape(line)}</p>" for line in lines)])


def fitted_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """A table whose cells wrap where the terminal is too narrow, those of the last column first."""
    cells = [[printable(str.__str__(cell)) for cell in row] for row in (header, *rows)]
    natural = [max(map(wcswidth, set(column))) for column in zip(*cells, strict=True)]
    room = _width() - 2 * (len(natural) - 1)
    widths = [*natural[:-1], min(natural[-1], max(room - sum(natural[:-1]), room // 4))]
    while sum(widths) > room and max(widths) > _NARROWEST:
        widths[widths.index(max(widths))] -= 1
    limits = [new if new < old else None for new, old in zip(widths, natural, strict=True)]
    return tabulate(cells, tablefmt="plain", disable_numparse=True, maxcolwidths=limits)


def problem_lines(problems: Sequence[Problem], in_full: bool = False) -> Iterator[str]:
    """A line for each problem. They are not wrapped, so that a search finds each whole."""
    by_step = defaultdict(list)
    for problem in problems:
        by_step[problem.severity, problem.step].append(problem.message)
    for (severity, step), messages in by_step.items():
        if step and not in_full and (more := len(messages) - _MOST_LISTED) > 1:
            messages[_MOST_LISTED:] = [f"and {more} more, which --step {step} shows."]
        place = f"step '{step}', " if step else ""
        yield from (printable(f"{severity}: {place}{message}") for message in messages)


def _width() -> int:
    return shutil.get_terminal_size((_WIDTH_OF_A_LOG, 0)).columns


def _rows(plan: Plan, in_full: bool) -> list[tuple[str, ...]]:
    pods = [pod for pod in plan.pods if in_full or not is_helper(pod.step, pod.spec)]
    return table_rows([*pods, *plan.objects], in_full)


def _notes(plan: Plan, in_full: bool) -> list[str]:
    helpers = 0 if in_full else sum(is_helper(pod.step, pod.spec) for pod in plan.pods)
    hidden = f"Not shown: {helpers} helper pod{'s' * (helpers > 1)} of kfp-resources."
    return list(map(printable, [*_peak(plan), *[hidden] * bool(helpers), *_advice(plan)]))


def _peak(plan: Plan) -> Iterator[str]:
    peak = plan.peak
    sizes = [
        f"{name} {'at least ' * (name in peak.unbounded)}{format_quantity(name, amount)}"
        if amount or name not in peak.unbounded
        else f"{name} not yet known"
        for name, amount in peak.at_least.items()
    ]
    if sizes:
        yield f"Peak requests: {', '.join(sizes)}."
    if plan.hourly_cost is not None:
        bound = "at least " if peak.unknowns else ""
        yield f"An hour at the peak costs {bound}{plan.hourly_cost:,.2f}."
    if sizes and peak.unknowns:
        yield f"The peak may rise with {_listed(peak.unknowns)}."


def _advice(plan: Plan) -> Iterator[str]:
    if plan.missing_parameters:
        yield f"Give {_listed(plan.missing_parameters)} with -p or --params-file."
    sources = [source for each in plan.entries for source in each.sources]
    pending = {source.value for source in sources if is_unknown(source.value)}
    parameters = list(map(unknown, plan.missing_parameters))
    if any(not any(each in value for each in parameters) for value in pending):
        run = "" if plan.was_run else ", or find them with --run"
        yield f"Give the outputs that are not yet known with --set-output{run}."


def _listed(names: Sequence[str]) -> str:
    more = len(names) - _MOST_LISTED
    return ", ".join(names[:_MOST_LISTED]) + (f" and {more} more" if more > 0 else "")
