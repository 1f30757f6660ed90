"""``kfp-resources compile``."""

from __future__ import annotations

from pathlib import Path

import click

from kfp_resources.adapters.installed import is_kfp2
from kfp_resources.adapters.pipeline_files import PipelineFile
from kfp_resources.errors import ResourceError
from kfp_resources.files.packages import JSON, check_suffix

mode_option = click.option(
    "--mode",
    type=click.Choice(["v1", "v2-compatible"]),
    help="How KFP 1.8 runs the pipeline. Not for KFP 2.  [default: v1]",
)


@click.command("compile")
@click.argument("target", metavar="FILE.py[:FUNCTION]")
@click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="The package to write: .yaml, .zip or .tar.gz.",
)
@mode_option
@click.option("--no-guard", is_flag=True, help="Pass run-time values on unchecked.")
@click.option("--launcher-image", metavar="IMAGE", help="KFP's launcher, for v2-compatible mode.")
def compile_command(
    target: str, output: Path, mode: str | None, no_guard: bool, launcher_image: str | None
) -> None:
    """Compile a pipeline into a package."""
    file = PipelineFile.parse(target)
    if file is None:
        raise click.UsageError(f"{target} is not a .py file.")
    if launcher_image and mode != "v2-compatible":
        raise click.UsageError("--launcher-image needs --mode v2-compatible.")
    also = [JSON] if output.suffix == JSON and is_kfp2() else []
    try:
        check_suffix(output, *also)
    except ResourceError as error:
        raise click.UsageError(str(error)) from None
    if not output.parent.is_dir():
        raise click.UsageError(f"There is no folder {output.parent} to write into.")
    file.compile(output, mode, not no_guard, launcher_image)
    click.echo(f"Wrote {output}", err=True)
