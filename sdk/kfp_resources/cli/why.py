"""``kfp-resources why``."""

from __future__ import annotations

from typing import Any

import click

from kfp_resources.cli.server_options import server_options
from kfp_resources.errors import printable
from kfp_resources.usage.server import KfpServer
from kfp_resources.usage.sites import Site
from kfp_resources.usage.why import explain


@click.command("why")
@click.argument("run")
@server_options
def why_command(run: str, **connection: Any) -> None:
    """Say why a run has failed or is stuck, and what to do.

    RUN is KFP's id for it. The run needs no recording. The exit status is 0 if it could be read.
    """
    for line in explain(Site(KfpServer(**connection)), run):
        click.echo(printable(line))
