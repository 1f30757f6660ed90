"""``kfp-resources job``: runs and inspects jobs from a terminal."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import partial, wraps
from pathlib import Path

import click
from tabulate import tabulate

from kfp_resources.cli.options import EXISTING_FILE, Command, format_option, policy_option
from kfp_resources.errors import ResourceError, quote
from kfp_resources.files.packages import dump_yaml
from kfp_resources.files.policy import read_policy
from kfp_resources.jobs import client
from kfp_resources.jobs.backends import NAMES, backend_named
from kfp_resources.jobs.blueprint import Blueprint
from kfp_resources.jobs.elastic.scaler import load_state
from kfp_resources.jobs.handle import JobHandle, read_record
from kfp_resources.jobs.model import read_job, role_name
from kfp_resources.jobs.slots import within
from kfp_resources.jobs.status import Status, Worker
from kfp_resources.jobs.supervisor import Monitor, Supervisor, blame_worker
from kfp_resources.jobs.torchrun import warnings_for
from kfp_resources.kube import connect
from kfp_resources.kube.api import Data
from kfp_resources.sizes.policy import Policy

_PATIENCE = 300  # Seconds of API errors that a command outlasts while it stays with a job.

_backend = click.option("--backend", type=click.Choice(NAMES), help="The kind of job.")
_namespace = click.option("-n", "--namespace", help="By default the job file's or the context's.")
_name = click.option("--name", help="The job's exact name. By default it gets a random suffix.")


def _cluster(command: Command) -> Command:
    context = click.option("--context", help="A context of the kubeconfig.")
    return _backend(_namespace(context(command)))


def _named_job(command: Command) -> Command:
    """Takes a NAME and the cluster's options, and gives the command that job's handle."""

    @wraps(command)
    def found(name: str, backend: str, namespace: str, context: str, **options: object) -> None:
        api = connect(context, namespace)
        command(client.find_job(api, name, [backend] if backend else NAMES), **options)

    return click.argument("name")(_cluster(found))


@click.group()
def job() -> None:
    """Run and inspect distributed jobs.

    A NAME is a job's name in the cluster, or the name in its file if only one job has that.
    """


@job.command()
@click.argument("file", type=EXISTING_FILE)
@_backend
@_namespace
@_name
@policy_option
@format_option("yaml")
def render(
    file: Path, name: str | None, policy: Path | None, layout: str, **where: str | None
) -> None:
    """Print the manifests for a job file."""
    (first, *_), backend = _read(file, policy, where["backend"], where["namespace"])
    # With the same name each time, the output can be compared and kept.
    submission = client.Submission.of(first, backend, name or first.unique_name(""))
    _print_manifests(submission.manifests, layout)


@job.command()
@click.argument("file", type=EXISTING_FILE)
@_cluster
@_name
@policy_option
@click.option("-w", "--wait", is_flag=True, help="Stay with the job as a pipeline step would.")
@format_option("text")
def submit(
    file: Path, name: str | None, policy: Path | None, wait: bool, layout: str, **where: str | None
) -> None:
    """Create the job in a job file, and print its name."""
    (blueprint, *larger), backend = _read(file, policy, where["backend"], where["namespace"])
    submission = client.Submission.of(blueprint, backend, name)
    own_growth = blueprint.on_oom and not blueprint.grows_by_policy
    for field, is_set in (("on_oom", own_growth), ("queue_timeout", blueprint.queue_timeout)):
        if is_set and not wait:
            raise ResourceError(
                "only a command that stays with the job can see to this",
                "Add --wait, or take it out of the file",
                field=f"{file}, {field}",
            )
    handle = submission.create(connect(where["context"], blueprint.namespace))
    identity = {"name": handle.name, "namespace": handle.api.namespace, "backend": backend}
    click.echo(json.dumps(identity) if layout == "json" else handle.name)
    if wait:
        _see_through(handle, [blueprint, *larger], partial(click.echo, err=layout == "json"))
        return
    if larger:
        click.echo("Warning: the policy's on_oom holds only with --wait", err=True)
    if blueprint.elastic:
        click.echo(f"To have it resized, run: kfp-resources job scale {handle.name}", err=True)


@job.command()
@_named_job
@format_option("table")
def status(handle: JobHandle, layout: str) -> None:
    """Show a job's state, its workers and its scaling. Exits with 1 if it has failed."""
    view = _describe(handle)
    click.echo(json.dumps(view, indent=2) if layout == "json" else _status_text(view))
    if view["state"] == "Failed":
        raise SystemExit(1)


@job.command()
@_named_job
@click.option("-f", "--follow", is_flag=True, help="Go on until the job ends.")
@click.option("--role", help="Only this role's workers.")
@click.option("--index", type=click.IntRange(0), help="Only the workers with this index.")
def logs(handle: JobHandle, follow: bool, role: str | None, index: int | None) -> None:
    """Print the workers' logs."""
    wanted, roles = role and role_name(role), read_record(handle.manifest())["roles"]
    if wanted and wanted not in roles:
        raise ResourceError(f"the job has no role {quote(role)}", f"Use one of {', '.join(roles)}")

    def chosen(worker: Worker) -> bool:
        return wanted in (None, worker.role) and index in (None, worker.index)

    if follow:
        _report_end(Monitor(_patient(handle, click.echo), click.echo, chosen).wait())
        return
    for worker, line in client.read_logs(handle, chosen):
        click.echo(f"[{worker.label}] {line}")


@job.command("list")
@_cluster
@format_option("table")
def list_(backend: str | None, namespace: str | None, context: str | None, layout: str) -> None:
    """List the namespace's jobs, those of pipelines included."""
    api = connect(context, namespace)
    views = list(map(_describe, client.list_jobs(api, [backend] if backend else NAMES)))
    click.echo(json.dumps(views, indent=2) if layout == "json" else _list_text(views))


@job.command()
@_named_job
def cancel(handle: JobHandle) -> None:
    """Delete a job and its pods."""
    handle.delete()
    click.echo(f"Deleted {handle.name}")


@job.command()
@_named_job
@click.option("--replicas", type=int, help="Set this size, and hold it until `scale` runs again.")
def scale(handle: JobHandle, replicas: int | None) -> None:
    """Run an elastic job's scaling loop until the job ends, or set its size by hand."""
    client.set_size(handle, replicas)
    if replicas is None:
        monitor = Monitor(_patient(handle, click.echo), click.echo, show_logs=lambda worker: False)
        _report_end(Supervisor(click.echo).wait(monitor, read_record(handle.manifest())["elastic"]))
    else:
        click.echo(f"Set {handle.name} to {replicas} workers")


@job.command()
@click.argument("file", type=EXISTING_FILE, required=False)
@click.option(
    "--backend", "backends", type=click.Choice(NAMES), multiple=True, help="May be repeated."
)
@click.option("--queue/--no-queue", default=None, help="Whether jobs name a Kueue queue.")
@click.option("--elastic/--no-elastic", default=None, help="Whether jobs are elastic.")
@_namespace
@click.option("--service-account", metavar="[NAMESPACE:]NAME", help="Also bind the Role to it.")
@format_option("yaml")
def rbac(
    file: Path | None,
    backends: tuple[str, ...],
    queue: bool | None,
    elastic: bool | None,
    namespace: str | None,
    service_account: str | None,
    layout: str,
) -> None:
    """Print the smallest Role that the launcher needs, for a job file or for any job."""
    if file:
        definition, backend = read_job(file, Policy(), namespace)
        backends, namespace = backends or (backend,), definition.namespace
        queue = bool(definition.queue) if queue is None else queue
        elastic = bool(definition.elastic) if elastic is None else elastic
    chosen = map(backend_named, backends or ["job"])
    manifests = [
        client.launcher_role(chosen, queue=queue is not False, elastic=elastic is not False)
    ]
    if service_account:
        home, _, account = service_account.rpartition(":")
        manifests.append(client.role_binding(account, home or namespace))
    for manifest in manifests if namespace else []:
        manifest["metadata"]["namespace"] = namespace
    _print_manifests(manifests, layout)


def _read(
    file: Path, policy: Path | None, backend: str | None, namespace: str | None
) -> tuple[list[Blueprint], str]:
    """A file's job with any larger ones, and its backend. Prints what its author should know."""
    blueprint, own_backend = read_job(file, read_policy(policy), namespace)
    for warning in warnings_for(blueprint):
        click.echo(f"Warning: {warning}", err=True)
    with within(str(file)):
        return blueprint.attempts(), backend or own_backend


def _see_through(first: JobHandle, attempts: list[Blueprint], say: Callable[[str], None]) -> None:
    """Stays with a job that was just submitted as a step would, with its timeout and growth."""
    first = _patient(first, say)

    def submit_larger(attempt: Blueprint) -> JobHandle:
        larger = client.Submission.of(attempt, first.backend.name).create(first.api)
        say(f"Submitted {larger.name}")
        return larger

    _report_end(Supervisor(say).run(first, attempts, submit_larger))


def _patient(handle: JobHandle, say: Callable[[str], None]) -> JobHandle:
    return replace(handle, api=replace(handle.api, patience=_PATIENCE, on_retry=say))


def _report_end(final: Status) -> None:
    if final.state != "Succeeded":
        raise ResourceError(str(final))
    click.echo(final, err=True)


def _print_manifests(manifests: list[Data], layout: str) -> None:
    if layout == "yaml":
        click.echo("---\n".join(map(dump_yaml, manifests)), nl=False)
        return
    whole = {"apiVersion": "v1", "kind": "List", "items": manifests}
    click.echo(json.dumps(whole if len(manifests) > 1 else manifests[0], indent=2))


def _describe(handle: JobHandle) -> Data:
    """A job as plain data. ``scaling`` is None unless it is elastic."""
    status = handle.status()
    if status.state == "Failed":
        status = blame_worker(status, status.failures)
    view: Data = {
        "name": handle.name,
        "namespace": handle.api.namespace,
        "backend": handle.backend.name,
        "state": status.state,
        "reason": status.reason,
        "created": None,
        "replicas": 0,
        "workers": [
            {"role": w.role, "index": w.index, "pod": w.name, "phase": w.phase}
            for w in status.workers
        ],
        "scaling": None,
    }
    if manifest := status.manifest:
        view["created"] = manifest["metadata"]["creationTimestamp"]
        view["replicas"] = handle.backend.replicas(manifest)
        if elastic := read_record(manifest)["elastic"]:
            bounds = {key: elastic[key] for key in ("min_replicas", "max_replicas")}
            view["scaling"] = bounds | asdict(load_state(handle, manifest))
    return view


def _status_text(view: Data) -> str:
    fields = [[key.title(), view[key]] for key in ("name", "namespace", "backend", "state")]
    if scaling := view["scaling"]:
        last = "" if scaling["last_replicas"] is None else "last {last_replicas}; "
        sizes = "{current_replicas} (" + last + "{min_replicas} to {max_replicas})"
        fields.append(["Replicas", sizes.format_map(scaling)])
        fields.append(["Scaling", "{condition}: {reason}".format_map(scaling)])
    parts = [_table(fields), view["reason"]]
    if scaling and scaling["throughputs"]:
        rows = [[size, f"{value:.4g}"] for size, value in scaling["throughputs"].items()]
        parts.append(_table([["WORKERS", "THROUGHPUT (BATCHES/S)"], *rows]))
    if view["workers"]:
        rows = [[f"{w['role']}-{w['index']}", w["phase"], w["pod"]] for w in view["workers"]]
        parts.append(_table([["WORKER", "PHASE", "POD"], *rows]))
    return "\n\n".join(filter(None, parts))


def _list_text(views: Sequence[Data]) -> str:
    keys = ("name", "backend", "state", "replicas", "created")
    return _table([[key.upper() for key in keys], *([view[key] for key in keys] for view in views)])


def _table(rows: Sequence[Sequence[object]]) -> str:
    return tabulate(rows, tablefmt="plain", disable_numparse=True)
