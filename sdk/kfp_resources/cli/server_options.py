"""What the commands that read KFP share: options for `KfpServer`, and word of their progress."""

from __future__ import annotations

import sys

import click

from kfp_resources.cli.options import Command
from kfp_resources.errors import printable

# For each argument of kfp.Client: its help, and whether it is a secret.
_LOGIN_OPTIONS = {
    "existing_token": ("A bearer token.", True),
    "cookies": ("The cookies of a login, as a Cookie header has them.", True),
    "token_file": ("A file with a service account's token, which is read anew each time.", False),
    "client_id": ("The client ID of Google's Identity-Aware Proxy.", False),
    "other_client_id": ("The client ID with which to log in to that proxy.", False),
    "other_client_secret": ("Its secret.", True),
    "proxy": ("An HTTP or HTTPS proxy.", False),
    "ssl_ca_cert": ("A file with the certificate authority to trust.", False),
}
LOGIN = (*_LOGIN_OPTIONS, "verify_ssl")


def server_options(command: Command) -> Command:
    """Adds ``host``, ``kube_context``, ``namespace`` and each of `LOGIN`."""
    options = [
        click.option("--host", metavar="URL", help="KFP's address.  [default: as kfp.Client's]"),
        click.option("--context", "kube_context", help="The kubeconfig context."),
        click.option("-n", "--namespace", help="The namespace of the runs."),
    ]
    for name, (text, is_secret) in _LOGIN_OPTIONS.items():
        variable = f"KFP_RESOURCES_{name.upper()}" if is_secret else None
        flag = "--" + name.replace("_", "-")
        options.append(click.option(flag, help=text, envvar=variable, show_envvar=is_secret))
    text = "Only KFP 2's client has this."
    options.append(click.option("--verify-ssl/--no-verify-ssl", default=None, help=text))
    for option in reversed(options):
        command = option(command)
    return command


def show_progress(done: int, total: int) -> None:
    """A counter on a terminal, and a line for each hundred runs in a log."""
    text = f"Read {done:,} of {total:,} runs."
    if sys.stderr.isatty():
        click.echo(f"{text if done < total else ' ' * len(text)}\r", err=True, nl=False)
    elif done % 100 == 0:
        announce(text)


def announce(text: str) -> None:
    click.echo(printable(text), err=True)
