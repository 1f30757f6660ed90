"""``kfp-resources usage`` and ``why``, which read runs."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from kfp_resources.cli.options import FILE_TO_WRITE, format_option, policy_option
from kfp_resources.cli.server_options import LOGIN, announce, server_options, show_progress
from kfp_resources.errors import printable
from kfp_resources.files.packages import write_whole
from kfp_resources.files.policy import read_policy
from kfp_resources.kube import connect
from kfp_resources.usage.collect import DEFAULT_LAST, History, collect, report_on, start_of
from kfp_resources.usage.listing import Wanted
from kfp_resources.usage.reading import gap_lines
from kfp_resources.usage.server import KfpServer
from kfp_resources.usage.sites import Site
from kfp_resources.usage.why import explain
from kfp_resources.usage.wording import count

_CONNECTION = (*LOGIN, "kube_context", "namespace")
_CLASHES = {
    "workflows": ("runs", "host", "pipeline", "last", *LOGIN),
    "runs": ("pipeline", "last"),
    "host": ("kube_context",),
}


@click.command("usage")
@click.argument("runs", metavar="[RUN]...", nargs=-1)
@click.option("--pipeline", metavar="NAME", help="Take only this pipeline's runs.")
@click.option("--since", metavar="DATE|AGE", help="Take nothing older, such as 2027-01-01 or 7d.")
@click.option(
    "--last",
    type=click.IntRange(min=1),
    metavar="N",
    help=f"How many finished runs.  [default: {DEFAULT_LAST}; all with --since or --history]",
)
@click.option(
    "--workflow", "workflows", metavar="NAME", multiple=True, help="A plain Argo Workflow."
)
@click.option("--history", type=FILE_TO_WRITE, metavar="FILE.csv", help="To add to or report on.")
@format_option("table", "A table for people, or JSON for programs.")
@click.option("--html", type=FILE_TO_WRITE, metavar="FILE", help="Also write a page with plots.")
@policy_option
@server_options
def usage_command(
    runs: tuple[str, ...],
    workflows: tuple[str, ...],
    pipeline: str | None,
    since: str | None,
    last: int | None,
    history: Path | None,
    layout: str,
    html: Path | None,
    policy: Path | None,
    **connection: Any,
) -> None:
    """Show what the steps of finished runs requested, used and wasted.

    A RUN is KFP's id for a run. With --host and --history, this adds every run since the last one
    stored, and reports on the history. With --history alone, it only reports.
    """
    from_kfp = bool(runs or last or connection["host"] or ((pipeline or since) and not history))
    _check_call(from_kfp)
    site = read_policy(policy)
    wanted = Wanted(runs or workflows, pipeline, None if since is None else start_of(since), last)
    source: Site | None = None
    if workflows:
        source = connect(connection["kube_context"], connection["namespace"])
    elif from_kfp:
        source = KfpServer(**connection)
    elif not history:
        raise click.UsageError("Give a RUN, --host, --last, --workflow or --history.")
    with History(history) as file:
        found = collect(source, wanted, file, site, show_progress)

    for line in gap_lines(found.gaps):
        announce(f"Not read: {line}")
    if history and source:
        announce(f"Added {count(file.added, 'attempt')} to {history}.")
    report = report_on(found, wanted, site)
    click.echo(report.to_json() if layout == "json" else report.to_text())
    if html:
        write_whole(report.to_html().encode(), html)
    unread = {gap.run for gap in found.gaps if gap.run in wanted.ids and not gap.step}
    if unread and unread - {each.run for each in found.attempts}:
        raise click.exceptions.Exit(1)  # Nothing could be read of a run that was named.


def _check_call(from_kfp: bool) -> None:
    """Refuses options that this call would leave unused."""
    ctx = click.get_current_context()
    given = {}  # How each option that was typed is spelt. The environment's do not count.
    for option in ctx.command.params:
        name = str(option.name)
        was_typed = ctx.get_parameter_source(name) is click.core.ParameterSource.COMMANDLINE
        if was_typed and ctx.params.get(name) not in (None, ()):
            given[name] = "RUN" if name == "runs" else option.opts[-1]
    for name, others in _CLASHES.items():
        for other in others:
            if name in given and other in given:
                raise click.UsageError(f"{given[name]} does not go with {given[other]}.")
    for name in _CONNECTION:
        if name in given and not from_kfp and "workflows" not in given:
            raise click.UsageError(f"{given[name]} needs a RUN, --last or --workflow.")
    history, html = ctx.params["history"], ctx.params["html"]
    if history and html and history.resolve() == html.resolve():
        raise click.UsageError("--html would overwrite the history.")


@click.command("why")
@click.argument("run")
@server_options
def why_command(run: str, **connection: Any) -> None:
    """Say why a run has failed or is stuck, and what to do.

    RUN is KFP's id for it. The run needs no recording. The exit status is 0 if it could be read.
    """
    for line in explain(KfpServer(**connection), run):
        click.echo(printable(line))
