"""``kfp-resources plan``."""

from __future__ import annotations

import tempfile
from pathlib import Path

import click

from kfp_resources.adapters.installed import adapter
from kfp_resources.adapters.pipeline_files import PipelineSource
from kfp_resources.cli.compile import mode_option
from kfp_resources.errors import ResourceError, WrongCall, quote
from kfp_resources.plan.given import read_parameters
from kfp_resources.plan.local import LocalRunner
from kfp_resources.plan.package import plan_package
from kfp_resources.plan.report import as_json, as_table, printable

_DEFAULT_TIMEOUT = 120


def _pairs(ctx: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    pairs = {}
    for text in texts:
        name, equals, value = text.partition("=")
        if not equals:
            raise click.BadParameter(f"{quote(text)} is not {option.metavar}.")
        pairs[name.strip()] = value
    return pairs


@click.command("plan")
@click.argument("target", metavar="FILE.py[:FUNCTION]|PACKAGE")
@mode_option
@click.option(
    "-p",
    "--param",
    "parameters",
    metavar="NAME=VALUE",
    multiple=True,
    callback=_pairs,
    help="A pipeline parameter. Wins over --params-file.",
)
@click.option(
    "--params-file", type=click.Path(path_type=Path), help="Pipeline parameters, in YAML or JSON."
)
@click.option(
    "--set-output",
    "outputs",
    metavar="STEP.OUTPUT=VALUE",
    multiple=True,
    callback=_pairs,
    help="What a step will output.",
)
@click.option(
    "--run", is_flag=True, help="Run the steps that sizes depend on, here, as local processes."
)
@click.option(
    "--timeout",
    type=click.FloatRange(0, min_open=True),
    metavar="SECONDS",
    help=f"For each step under --run.  [default: {_DEFAULT_TIMEOUT}]",
)
@click.option("--cluster", is_flag=True, help="Ask the cluster whether each pod would start.")
@click.option("--context", help="The kubeconfig context for --cluster.")
@click.option("-n", "--namespace", help="The namespace for --cluster.")
@click.option("--format", "layout", type=click.Choice(["table", "json"]), default="table")
def plan_command(
    target: str,
    mode: str | None,
    parameters: dict[str, str],
    params_file: Path | None,
    outputs: dict[str, str],
    run: bool,
    timeout: float | None,
    cluster: bool,
    context: str | None,
    namespace: str | None,
    layout: str,
) -> None:
    """Show what every pod would get, and where each value comes from."""
    if (context or namespace) and not cluster:
        raise click.UsageError("--context and --namespace need --cluster.")
    if timeout and not run:
        raise click.UsageError("--timeout needs --run.")
    if params_file:
        try:
            parameters = read_parameters(params_file) | parameters
        except ResourceError as error:
            raise WrongCall(error.problem, error.remedy) from None

    with tempfile.TemporaryDirectory(prefix="kfp-resources-") as folder:
        package = Path(target)
        if file := PipelineSource.parse(target):
            package = Path(folder, "pipeline.yaml")
            file.compile(adapter().compiler_for(mode, True, None), package)
        elif not package.exists() or package.is_dir():
            raise WrongCall(f"there is no file {target}")
        runner = LocalRunner(Path(folder), timeout or _DEFAULT_TIMEOUT, _announce) if run else None
        plan = plan_package(package, parameters, outputs, runner, mode, just_compiled=bool(file))

    if cluster:
        from kfp_resources.plan.cluster import check_cluster  # Importing kubernetes is slow.

        plan.problems += check_cluster(plan, context=context, namespace=namespace)
    click.echo(as_json(plan) if layout == "json" else as_table(plan))
    if plan.failed:
        raise click.exceptions.Exit(1)


def _announce(text: str) -> None:
    click.echo(printable(text), err=True)
