"""Options that several commands share."""

from __future__ import annotations

from pathlib import Path

import click

from kfp_resources.files.policy import POLICY_VARIABLE

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)

policy_option = click.option(
    "--policy",
    type=_FILE,
    metavar="FILE",
    help=f"The site's defaults, ceiling, GPU types and prices.  [default: ${POLICY_VARIABLE}]",
)
sizes_option = click.option(
    "--sizes",
    type=_FILE,
    metavar="FILE",
    help="Learnt sizes, as `kfp-resources learn` writes them.",
)
