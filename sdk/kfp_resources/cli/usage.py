"""``kfp-resources usage``."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import click

from kfp_resources.cli.options import FILE_TO_WRITE, Command, format_option, policy_option
from kfp_resources.errors import ResourceError, WrongCall, printable, quote
from kfp_resources.files.packages import write_whole
from kfp_resources.files.policy import read_policy
from kfp_resources.kube.connection import connect
from kfp_resources.usage.history import add_to_history, read_history
from kfp_resources.usage.page import as_html
from kfp_resources.usage.records import Reading, finished_runs, read_pods
from kfp_resources.usage.report import Report, as_json, as_table, count
from kfp_resources.usage.runs import KfpServer, Run, plain_name, workflow_run

_DEFAULT_LAST = 10
# For each further argument of kfp.Client: its help, and whether it is a secret.
_CLIENT_OPTIONS = {
    "existing_token": ("A bearer token.", True),
    "cookies": ("The cookies of a login, as a Cookie header has them.", True),
    "token_file": ("A file with a service account's token, which is read anew each time.", False),
    "client_id": ("The client ID of Google's Identity-Aware Proxy.", False),
    "other_client_id": ("The client ID with which to log in to that proxy.", False),
    "other_client_secret": ("Its secret.", True),
    "proxy": ("An HTTP or HTTPS proxy.", False),
    "ssl_ca_cert": ("A file with the certificate authority to trust.", False),
}
_LOGIN = (*_CLIENT_OPTIONS, "verify_ssl")
_CONNECTION = (*_LOGIN, "kube_context", "namespace")
_CLASHES = {
    "workflows": ("runs", "host", "pipeline", "last", *_LOGIN),
    "runs": ("pipeline", "last"),
    "host": ("kube_context",),
}


def _client_options(command: Command) -> Command:
    for name, (text, is_secret) in reversed(_CLIENT_OPTIONS.items()):
        variable = f"KFP_RESOURCES_{name.upper()}" if is_secret else None
        flag = "--" + name.replace("_", "-")
        command = click.option(flag, help=text, envvar=variable, show_envvar=is_secret)(command)
    return command


@click.command("usage")
@click.argument("runs", metavar="[RUN]...", nargs=-1)
@click.option("--host", metavar="URL", help="KFP's address.  [default: as kfp.Client finds it]")
@click.option("--pipeline", metavar="NAME", help="Take only this pipeline's runs.")
@click.option(
    "--last",
    type=click.IntRange(min=1),
    metavar="N",
    help=f"How many finished runs to take, if none is named.  [default: {_DEFAULT_LAST}]",
)
@click.option(
    "--workflow", "workflows", metavar="NAME", multiple=True, help="A plain Argo Workflow."
)
@click.option("--history", type=FILE_TO_WRITE, metavar="FILE.csv", help="To add to or report on.")
@format_option("table", "A table for people, or JSON for programs.")
@click.option("--html", type=FILE_TO_WRITE, metavar="FILE", help="Also write a page with plots.")
@policy_option
@click.option("--context", "kube_context", help="The kubeconfig context.")
@click.option("-n", "--namespace", help="The namespace of the runs.")
@_client_options
@click.option("--verify-ssl/--no-verify-ssl", default=None, help="Only KFP 2's client has this.")
def usage_command(
    runs: tuple[str, ...],
    workflows: tuple[str, ...],
    pipeline: str | None,
    last: int | None,
    history: Path | None,
    layout: str,
    html: Path | None,
    policy: Path | None,
    **connection: Any,
) -> None:
    """Show what the steps of finished runs used, against what they requested.

    A RUN is KFP's id for a run that was compiled with --record. With no RUN, --host, --last or
    --workflow, this reports on the --history file.
    """
    connection = {name: value for name, value in connection.items() if value is not None}
    from_kfp = bool(runs or last or "host" in connection or (pipeline and not history))
    _check_call(from_kfp)
    site = read_policy(policy)
    if workflows:
        api = connect(connection.get("kube_context"), connection.get("namespace"))
        reading = _read(workflows, partial(workflow_run, api))
    elif runs:
        reading = _read(runs, KfpServer(**connection).run)
    elif from_kfp:
        server = KfpServer(**connection)
        reading = _read(server.finished_ids(), server.run, pipeline, last or _DEFAULT_LAST)
    else:
        reading = _read_file(history, pipeline)

    report = Report.of(reading.attempts, site, reading.gaps)
    for line in report.gap_lines():
        _announce(f"Not read: {line}")
    if not reading.attempts:
        which = f" of the pipeline {quote(pipeline)}" if pipeline else ""
        raise ResourceError(f"there is no recorded attempt{which} to report on")
    click.echo(as_json(report) if layout == "json" else as_table(report))
    if history and (workflows or from_kfp):
        added = add_to_history(history, reading.attempts)
        _announce(f"Added {count(added, 'attempt')} to {history}.")
    if html:
        write_whole(as_html(report).encode(), html)
    if (runs or workflows) and any(not gap.step for gap in report.gaps):
        raise click.exceptions.Exit(1)  # A whole run that was named could not be read.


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


def _read(
    names: Iterable[str],
    fetch: Callable[[str], Run],
    pipeline: str | None = None,
    most: int | None = None,
) -> Reading:
    reading = Reading()
    if not most:  # The user has named them, perhaps one twice. Otherwise they come page by page.
        names = list(dict.fromkeys(names))
    with click.progressbar(names, label="Runs", show_pos=True, file=sys.stderr) as shown:
        runs = list(islice(finished_runs(shown, fetch, reading.gaps, pipeline), most))
    pods = [(run, pod) for run in runs for pod in run.pods]
    logs = read_pods(pods)
    with click.progressbar(logs, len(pods), "Logs", show_pos=True, file=sys.stderr) as parts:
        for part in parts:
            reading.add(part)
    return reading


def _read_file(history: Path | None, pipeline: str | None) -> Reading:
    if history is None:
        raise click.UsageError("Give a RUN, --host, --last, --workflow or --history.")
    if not history.exists():
        raise WrongCall(f"there is no file {history}", "To start one, also name a run")
    attempts = read_history(history)
    if pipeline:
        attempts = [each for each in attempts if plain_name(each.pipeline) == plain_name(pipeline)]
    return Reading(attempts)


def _announce(text: str) -> None:
    click.echo(printable(text), err=True)
