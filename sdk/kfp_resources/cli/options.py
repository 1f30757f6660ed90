"""Options that several commands share."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

import click

from kfp_resources.files.policy import POLICY_VARIABLE

Command = Callable[..., None]

EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
FILE_TO_WRITE = click.Path(dir_okay=False, path_type=Path)

policy_option = click.option(
    "--policy",
    type=EXISTING_FILE,
    metavar="FILE",
    help=f"The site's defaults, ceiling, growth, budget and prices.  [default: ${POLICY_VARIABLE}]",
)
sizes_option = click.option(
    "--sizes",
    type=EXISTING_FILE,
    metavar="FILE",
    help="Learnt sizes, as `kfp-resources learn` writes them.",
)
record_option = click.option(
    "--record/--no-record",
    default=None,
    help="Have each step print what it used, for `usage`.  [default: as the policy says]",
)
limits_option = click.option(
    "--limits/--no-limits",
    default=None,
    help="Lower memory limits too, and let a killed step grow back to its own.",
)
mode_option = click.option(
    "--mode",
    type=click.Choice(["v1", "v2-compatible"]),
    help="How KFP 1.8 runs the pipeline. Not for KFP 2.  [default: v1]",
)


def format_option(default: str, text: str = "How to print it.") -> Callable[[Command], Command]:
    """``--format``, which chooses between a layout for people and JSON."""
    choice = click.Choice([default, "json"])
    return click.option(
        "--format", "layout", type=choice, default=default, show_default=True, help=text
    )
