"""``kfp-resources plan``."""

from __future__ import annotations

import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import click

from kfp_resources.cli.options import (
    format_option,
    mode_option,
    policy_option,
    record_option,
    sizes_option,
)
from kfp_resources.errors import ResourceError, WrongCall, quote
from kfp_resources.files.documents import Boolean, read_document, to_json
from kfp_resources.files.packages import collector_paused
from kfp_resources.plan import report, saved
from kfp_resources.plan.local import DEFAULT_TIMEOUT
from kfp_resources.plan.model import Plan
from kfp_resources.plan.package import strict_problems
from kfp_resources.plan.values import Json
from kfp_resources.planning import preview


def _pairs(ctx: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    pairs = {}
    for text in texts:
        name, equals, value = text.partition("=")
        if not equals:
            raise click.BadParameter(f"{quote(text)} is not {option.metavar}.")
        pairs[name.strip()] = value
    return pairs


@click.command("plan")
@click.argument("target", metavar="FILE.py[:FUNCTION]|MODULE:FUNCTION|PACKAGE")
@mode_option
@click.option(
    "-p",
    "--param",
    "parameters",
    metavar="NAME=VALUE",
    multiple=True,
    callback=_pairs,
    help="A pipeline parameter. Wins over --params-file.",
)
@click.option(
    "--params-file",
    "params_files",
    type=click.Path(path_type=Path),
    metavar="FILE",
    multiple=True,
    help="Pipeline parameters, in YAML or JSON. A later file wins over an earlier one.",
)
@click.option(
    "--set-output",
    "outputs",
    metavar="STEP.OUTPUT=VALUE",
    multiple=True,
    callback=_pairs,
    help="What a step will output.",
)
@policy_option
@sizes_option
@record_option
@click.option(
    "--run", is_flag=True, help="Run the steps that sizes depend on, here, as local processes."
)
@click.option(
    "--timeout",
    type=click.FloatRange(0, min_open=True),
    metavar="SECONDS",
    help=f"For each step under --run.  [default: {DEFAULT_TIMEOUT}]",
)
@click.option("--cluster", is_flag=True, help="Ask the cluster whether each pod would start.")
@click.option("--context", help="The kubeconfig context for --cluster.")
@click.option("-n", "--namespace", help="The namespace for --cluster.")
@click.option("--step", metavar="NAME", help="Show only this step, in full.")
@click.option(
    "--strict", is_flag=True, help="Also fail on warnings, unknown sizes and missing parameters."
)
@click.option(
    "--diff",
    "saved_file",
    type=click.Path(path_type=Path),
    metavar="PLAN.json",
    help="Show what has changed from a plan that was saved with --format json.",
)
@format_option("table", "A table for people, or JSON for programs and for --diff.")
@collector_paused()
def plan_command(
    target: str,
    parameters: dict[str, str],
    params_files: Sequence[Path],
    outputs: dict[str, str],
    run: bool,
    timeout: float | None,
    cluster: bool,
    context: str | None,
    namespace: str | None,
    step: str | None,
    strict: bool,
    saved_file: Path | None,
    layout: str,
    **options: Any,
) -> None:
    """Show what every pod would get, and where each value comes from."""
    if (context or namespace) and not cluster:
        raise click.UsageError("--context and --namespace need --cluster.")
    if timeout and not run:
        raise click.UsageError("--timeout needs --run.")
    try:
        given = {
            k: v for path in params_files for k, v in read_parameters(path).items()
        } | parameters
        earlier = saved.read_saved(saved_file) if saved_file else None
    except ResourceError as error:
        raise WrongCall(error.problem, error.remedy) from None

    with _unwinding_on_signals() if run else nullcontext():
        timeout = timeout or DEFAULT_TIMEOUT
        plan = preview(target, given, outputs, run=run, timeout=timeout, **options)
    if cluster:
        from kfp_resources.plan.cluster import check_cluster  # Importing kubernetes is slow.

        plan.problems += check_cluster(plan, context=context, namespace=namespace)
    if strict:
        plan.problems += dict.fromkeys(strict_problems(plan))
    click.echo(_text(plan, layout, None if step is None else plan.step_name(step), earlier))
    if plan.failed:
        raise click.exceptions.Exit(1)


def read_parameters(path: Path) -> dict[str, str]:
    """A YAML or JSON file of parameters, each as the text that KFP's client would submit.

    A number stays as it was typed, and a list or a dict becomes JSON.
    """
    document = read_document(path, as_typed=True)
    if not isinstance(document, dict):
        problem = f"{path} is empty" if document is None else f"{path} holds {quote(document)}"
        raise ResourceError(problem, "Write one `name: value` a line")
    parameters = {}
    for name, value in document.items():
        if value is None:
            raise ResourceError(f"{path} gives no value for {quote(name)}", 'Write "" for none')
        if isinstance(value, Boolean):  # KFP's client submits Python's spelling.
            value = value.title()
        parameters[str(name)] = to_json(value) if isinstance(value, dict | list) else str(value)
    return parameters


def _text(plan: Plan, layout: str, step: str | None, earlier: Json | None) -> str:
    in_full = step is not None
    shown = plan if step is None else plan.of_step(step)
    if earlier is None:
        is_json = layout == "json"
        return saved.as_json(saved.as_data(shown)) if is_json else report.as_table(shown, in_full)
    changes = [c for c in saved.changes(earlier, saved.as_data(plan)) if step in (None, c.step)]
    if layout == "json":
        return saved.as_json(saved.as_data(shown) | {"changes": [c._asdict() for c in changes]})
    problems = "\n".join(report.problem_lines(plan.problems, in_full))
    return "\n\n".join(filter(None, [saved.changes_table(changes), problems]))


class _Signalled(BaseException):
    """Passes through the handlers that turn a pipeline's own errors into messages."""


@contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    """Lets SIGTERM and SIGHUP end a running step and remove its folder, as Ctrl-C does."""

    def unwind(number: int, frame: object) -> None:
        raise _Signalled(number)

    # A signal that is ignored, as under nohup, stays so.
    known = (each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP"))
    numbers = [n for n in known if signal.getsignal(n) == signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, unwind)
    try:
        yield
    except _Signalled as stop:
        sys.exit(128 + stop.args[0])
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
