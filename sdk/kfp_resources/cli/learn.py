"""``kfp-resources learn``."""

from __future__ import annotations

import json
from itertools import chain
from pathlib import Path

import click

from kfp_resources.cli.options import EXISTING_FILE, FILE_TO_WRITE, format_option, policy_option
from kfp_resources.files.packages import write_whole
from kfp_resources.files.policy import read_policy
from kfp_resources.files.sizes import sizes_as_data, sizes_as_yaml
from kfp_resources.sizes.learnt import LearntSizes
from kfp_resources.usage import learning
from kfp_resources.usage.history import read_history


@click.command("learn")
@click.argument("histories", metavar="HISTORY.csv...", nargs=-1, required=True, type=EXISTING_FILE)
@click.option("-o", "--output", type=FILE_TO_WRITE, help="The sizes file, such as sizes.yaml.")
@click.option(
    "--limits",
    is_flag=True,
    help="Lower memory limits too, and retry a killed step at its own. Not for KFP 2.",
)
@policy_option
@format_option("table", "A table for people, or JSON in bytes and cores.")
def learn_command(
    histories: tuple[Path, ...], output: Path | None, limits: bool, policy: Path | None, layout: str
) -> None:
    """Learn each step's size from what it used in past runs."""
    if output and output.exists() and any(map(output.samefile, histories)):
        raise click.UsageError(f"{output} is a history. Write the sizes to another file.")
    site = read_policy(policy)
    lessons = learning.learn(chain.from_iterable(map(read_history, dict.fromkeys(histories))))
    sizes = LearntSizes({each.step: each.size for each in lessons if each.size}, limits)
    if layout == "json":
        report = {"report": learning.as_data(lessons)}
        click.echo(json.dumps(sizes_as_data(sizes) | report, indent=2))
    else:
        click.echo(learning.as_table(lessons, site))
    if output:
        write_whole(sizes_as_yaml(sizes).encode(), output)
        click.echo(f"Wrote {output}", err=True)
