"""``kfp-resources learn``."""

from __future__ import annotations

import json
from pathlib import Path

import click

from kfp_resources.cli.options import (
    EXISTING_FILE,
    FILE_TO_WRITE,
    format_option,
    limits_option,
    policy_option,
)
from kfp_resources.files.packages import collector_paused
from kfp_resources.files.policy import read_policy
from kfp_resources.usage.learning import learn


@click.command("learn")
@click.argument("histories", metavar="HISTORY.csv...", nargs=-1, required=True, type=EXISTING_FILE)
@click.option(
    "-o",
    "--output",
    type=FILE_TO_WRITE,
    help="The sizes file, such as sizes.yaml. If it is there, your edits to it stay.",
)
@limits_option
@policy_option
@format_option("table", "A table for people, or JSON in bytes and cores.")
@collector_paused()
def learn_command(
    histories: tuple[Path, ...],
    output: Path | None,
    limits: bool | None,
    policy: Path | None,
    layout: str,
) -> None:
    """Learn each step's size from what it used in past runs."""
    if output and output.exists() and any(map(output.samefile, histories)):
        raise click.UsageError(f"{output} is a history. Write the sizes to another file.")
    site = read_policy(policy)
    sizes = learn(dict.fromkeys(histories), limits=limits)
    if output:
        sizes = sizes.save(output)
    click.echo(json.dumps(sizes.as_data(), indent=2) if layout == "json" else sizes.table(site))
    if output:
        click.echo(f"Wrote {output}", err=True)
