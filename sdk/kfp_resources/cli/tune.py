"""``kfp-resources tune``."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from kfp_resources.cli.options import FILE_TO_WRITE, limits_option, policy_option
from kfp_resources.cli.server_options import announce, server_options, show_progress
from kfp_resources.errors import ResourceError, printable, quote
from kfp_resources.files.policy import read_policy
from kfp_resources.plan.saved import changes_table
from kfp_resources.sizes.policy import Policy
from kfp_resources.tuning import LAST_RUNS, Tuner, Tuning
from kfp_resources.usage.collect import History
from kfp_resources.usage.reading import gap_lines
from kfp_resources.usage.server import KfpServer
from kfp_resources.usage.versions import Uploaded


@click.command("tune")
@click.option(
    "--pipeline", "names", metavar="NAME", multiple=True, help="As KFP lists it. Can be repeated."
)
@click.option("--all", "every", is_flag=True, help="Every pipeline of the namespace.")
@click.option("--apply", is_flag=True, help="Upload the result as a new version.")
@click.option(
    "--history",
    type=FILE_TO_WRITE,
    metavar="FILE.csv",
    help=f"To add to and learn from.  [default: the last {LAST_RUNS} runs]",
)
@limits_option
@policy_option
@server_options
def tune_command(
    names: tuple[str, ...],
    every: bool,
    apply: bool,
    history: Path | None,
    limits: bool | None,
    policy: Path | None,
    **connection: Any,
) -> None:
    """Right-size pipelines on a KFP server, with no source.

    It reads a pipeline's runs, learns, and shows what would change. With --apply it uploads a new
    version, which is recorded and has the learnt sizes. It never edits or deletes anything.
    """
    if bool(names) == every:
        raise click.UsageError("Give either --pipeline or --all.")
    site, server = read_policy(policy), KfpServer(**connection)
    chosen: Collection[Uploaded | str]
    chosen = Uploaded.all(server, server.scope) if every else dict.fromkeys(names)
    if not chosen:
        click.echo("KFP lists no pipeline there. To tune a shared one, name it with --pipeline.")
    has_failed, spacing = False, ""
    with History(history) as file:
        tuner = Tuner(server, site, file, limits, show_progress)
        for each in chosen:
            subject = f"pipeline {quote(getattr(each, 'name', each))}"
            try:
                pipeline = each if isinstance(each, Uploaded) else Uploaded.named(server, each)
                with _warnings_about(subject):
                    tuning = tuner.apply(pipeline) if apply else tuner.propose(pipeline)
            except ResourceError as error:
                announce(f"Error: {subject}: {error}")
                has_failed = True
                continue
            for line in gap_lines(tuning.gaps):
                announce(f"Not read: {line}")
            click.echo(spacing + "\n\n".join(_paragraphs(tuning, site)))
            spacing = "\n"
    if has_failed:
        raise click.exceptions.Exit(1)


@contextmanager
def _warnings_about(subject: str) -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.showwarning = lambda text, *_: announce(f"Warning: {subject}: {text}")
        yield


def _paragraphs(tuning: Tuning, policy: Policy) -> Iterator[str]:
    yield printable(f"Pipeline {quote(tuning.pipeline)}, from version {quote(tuning.source.name)}")
    if any(each.size for each in tuning.learning.lessons.values()):
        yield tuning.learning.table(policy)
    else:
        yield "No run has a record yet, so there is nothing to learn from."
    if tuning.changes:
        yield changes_table(tuning.changes)
    if tuning.uploaded:
        outcome = f"Uploaded version {quote(tuning.uploaded.name)}, whose steps are recorded."
    elif tuning.package:
        outcome = "--apply would upload this as a new version, whose steps are recorded."
    else:
        outcome = "The latest version is up to date, so there is nothing to upload."
    yield "\n".join(map(printable, [outcome, *_schedules(tuning)]))


def _schedules(tuning: Tuning) -> Iterator[str]:
    names = {each.id: f"version {quote(each.name)}" for each in tuning.versions}
    for run in tuning.recurring_runs:
        subject = f"Recurring run {quote(run.name)}{'' if run.is_enabled else ' (disabled)'}"
        if run.version is None:
            yield f"{subject} follows the latest version."
        elif tuning.package or run.version != tuning.versions[0].id:
            version = names.get(run.version, "the version that it was made with")
            yield f"{subject} is pinned to {version}. Create it anew to get the new sizes."
