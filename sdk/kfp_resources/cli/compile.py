"""``kfp-resources compile``."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import click

from kfp_resources.cli.options import (
    FILE_TO_WRITE,
    mode_option,
    policy_option,
    record_option,
    sizes_option,
)
from kfp_resources.errors import ResourceError, WrongCall, quote
from kfp_resources.files.documents import parse_document, plain_numbers
from kfp_resources.files.packages import JSON, check_suffix
from kfp_resources.trace.compiler import compile_package, read_options
from kfp_resources.trace.installed import adapter, is_kfp2
from kfp_resources.trace.sources import PipelineSource


def _mapping(ctx: click.Context, option: click.Parameter, text: str | None) -> object:
    if text is None:
        return None
    try:
        data = parse_document(text, "it")
    except ResourceError as error:
        raise click.BadParameter(str(error)) from None
    if not isinstance(data, dict):
        raise click.BadParameter(f'{quote(text)} is not a JSON object such as {{"rows": 5}}.')
    return plain_numbers(data)


@click.command("compile")
@click.argument("target", metavar="FILE.py[:FUNCTION]|MODULE:FUNCTION|PACKAGE")
@click.option(
    "-o", "--output", required=True, type=FILE_TO_WRITE, help="The package: .yaml, .zip or .tar.gz."
)
@mode_option
@policy_option
@sizes_option
@record_option
@click.option("--no-guard", is_flag=True, help="Pass run-time values on unchecked.")
@click.option("--disable-type-check", is_flag=True, help="Do not check arguments' types.")
@click.option("--launcher-image", metavar="IMAGE", help="KFP's launcher, for v2-compatible mode.")
@click.option(
    "--sizing-steps",
    is_flag=True,
    help="KFP 2: work out sizes in steps of their own, for a backend that evaluates no CEL.",
)
@click.option(
    "--pipeline-parameters",
    metavar="JSON",
    callback=_mapping,
    help="KFP 2: new defaults for the pipeline's parameters.",
)
@click.option(
    "--disable-execution-caching-by-default",
    is_flag=True,
    help="KFP 2: cache only the tasks that ask for it.",
)
@click.option("--pipeline-name", metavar="NAME", help="KFP 2: the pipeline's name.")
@click.option("--pipeline-display-name", metavar="NAME", help="KFP 2: its name in the UI.")
@click.option(
    "--kubernetes-manifest-format",
    is_flag=True,
    help="KFP 2: write a PipelineVersion manifest, for kubectl.",
)
@click.option("--pipeline-version-name", metavar="NAME", help="The PipelineVersion's name.")
@click.option("--pipeline-version-display-name", metavar="NAME", help="Its name in the UI.")
@click.option("--namespace", metavar="NAME", help="The manifests' namespace.")
@click.option("--include-pipeline-manifest", is_flag=True, help="Write the Pipeline's too.")
def compile_command(
    target: str,
    output: Path,
    mode: str | None,
    policy: Path | None,
    sizes: Path | None,
    record: bool | None,
    no_guard: bool,
    disable_type_check: bool,
    launcher_image: str | None,
    sizing_steps: bool,
    **kfp2_flags: Any,
) -> None:
    """Compile a pipeline, or give a compiled package other options.

    A package starts again from its author's sizes, so an option that is left out is taken off.
    """
    if launcher_image and mode != "v2-compatible":
        raise click.UsageError("--launcher-image needs --mode v2-compatible.")
    source = PipelineSource.parse(target)
    _check_output(output, may_be_json=output.suffix == JSON and (source is None or is_kfp2()))
    options: dict[str, Any] = {"policy": policy, "sizes": sizes, "record": record}
    options["sizing_steps"] = sizing_steps
    flags = {name: value for name, value in kfp2_flags.items() if value}
    if source is not None:
        compiler = adapter().compiler_for(mode, not no_guard, launcher_image, **options)
        with _kfp2_arguments(flags) as arguments:
            source.compile(compiler, output, type_check=not disable_type_check, **arguments)
    elif flags or launcher_image:
        flag = next(iter(flags), "launcher_image").replace("_", "-")
        raise click.UsageError(f"--{flag} needs a pipeline's source, and {target} is compiled.")
    else:
        compile_package(
            Path(target), output, read_options(mode=mode, guard=not no_guard, **options)
        )
    click.echo(f"Wrote {output}", err=True)


def _check_output(output: Path, may_be_json: bool) -> None:
    try:
        check_suffix(output, *([JSON] if may_be_json else []))
    except ResourceError as error:
        raise click.UsageError(str(error)) from None
    if not output.parent.is_dir():
        raise click.UsageError(f"There is no folder {output.parent} to write into.")


def _kfp2_arguments(flags: dict[str, Any]) -> AbstractContextManager[dict[str, Any]]:
    if not flags:
        return nullcontext({})
    if not is_kfp2():
        flag = "--" + next(iter(flags)).replace("_", "-")
        raise WrongCall(f"{flag} belongs to KFP 2, and this is KFP 1.8", "Leave it out")
    from kfp_resources.trace.kfp2.adapter import compile_arguments  # It imports kfp.

    return compile_arguments(**flags)
