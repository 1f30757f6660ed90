"""The ``kfp-resources`` command. Its modules parse and print, and import kfp only to compile."""

from __future__ import annotations

import errno
import io
import os
import sys
import warnings
from typing import Any

import click

from kfp_resources import __version__
from kfp_resources.cli.compile import compile_command
from kfp_resources.cli.job import job
from kfp_resources.cli.learn import learn_command
from kfp_resources.cli.plan import plan_command
from kfp_resources.cli.tune import tune_command
from kfp_resources.cli.usage import usage_command, why_command
from kfp_resources.errors import ResourceError, WrongCall, printable


class _Commands(click.Group):
    def main(self, *args: Any, **kwargs: Any) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):  # A terminal may lack a name's characters.
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            return super().main(*args, **kwargs)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            # Python would fail again as it flushes the output on its way out.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(f"Error: cannot write {error.filename or 'the output'}: {error.strerror}")

    def invoke(self, ctx: click.Context) -> Any:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            try:
                return super().invoke(ctx)
            except ResourceError as error:
                message = "\n".join(map(printable, str(error).split("\n")))
                click.echo(f"Error: {message}", err=True)
                if error.file:
                    click.echo(f"In {printable(error.file)}.", err=True)
                ctx.exit(2 if isinstance(error, WrongCall) else 1)


def _show_warning(message: Warning | str, *where: Any, **rest: Any) -> None:
    click.echo(f"Warning: {message}", err=True)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def main() -> None:
    """Size Kubeflow Pipelines steps at run time.

    Exit status: 0 fine, 1 the pipeline or job has a problem, 2 the call is wrong.
    """


for command in (
    compile_command,
    plan_command,
    usage_command,
    why_command,
    learn_command,
    tune_command,
    job,
):
    main.add_command(command)
