"""Submits and finds jobs from outside a pipeline."""

from __future__ import annotations

import re
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from kfp_resources.jobs.api import Api, ApiError, Forbidden, NotInstalled
from kfp_resources.jobs.backends import NAMES, backend_named
from kfp_resources.jobs.backends.base import JOB, STEM
from kfp_resources.jobs.blueprint import Blueprint, Data, slug
from kfp_resources.jobs.handle import JobHandle
from kfp_resources.jobs.model import Job
from kfp_resources.jobs.outline import Outline
from kfp_resources.jobs.transports import from_client
from kfp_resources.jobs.waiting import check_queue
from kfp_resources.sizing.errors import ResourceError, quote


def connect(context: str | None = None, namespace: str | None = None) -> Api:
    """Finds the cluster as kubectl does."""
    from kfp_resources import connection  # Importing `kubernetes` takes a second.

    found = connection.connect(context, namespace)
    return Api(from_client(found.client), found.namespace)


def literal_blueprint(job: Job) -> Blueprint:
    """The blueprint of a job that has no run-time values."""
    outline = Outline(job)
    for ref in outline.inputs:
        raise ResourceError(f"{ref} has a value only in a pipeline", "Write the value itself")
    return outline.blueprint()


def render(job: Job, backend: str = "job", name: str | None = None) -> list[Data]:
    """The manifests of a job that has no run-time values: the job's own, then its companions'.

    Args:
        name: Its name in the cluster. By default, the job's with a random suffix.

    >>> from kfp_resources.jobs import Role
    >>> [each["kind"] for each in render(Job("hello", [Role("worker", "busybox", ["true"])]))]
    ['Job', 'Service']
    """
    blueprint = literal_blueprint(job)
    longest = len(replace(blueprint, name="x" * 63).unique_name(""))
    if name is not None and name != slug(name, longest):
        raise ResourceError(
            f"{quote(name)} cannot be this job's name",
            f"Use up to {longest} lower-case letters, digits and '-', starting with a letter",
        )
    return backend_named(backend).render(blueprint, name or blueprint.unique_name(uuid.uuid4().hex))


def submit(api: Api, job: Job, backend: str = "job", name: str | None = None) -> JobHandle:
    """Creates a job, in its own namespace if it names one. See `render` for the arguments."""
    blueprint, manifests = literal_blueprint(job), render(job, backend, name)
    api = replace(api, namespace=blueprint.namespace or api.namespace)
    handle = JobHandle(api, backend_named(backend), manifests[0]["metadata"]["name"])
    check_queue(api, handle.backend, blueprint)
    if api.items(handle.backend.resource, fieldSelector=f"metadata.name={handle.name}"):
        raise ResourceError(
            f"the job {handle.name} exists already", "Cancel it or use another name"
        )
    try:
        handle.create(manifests)
    except ApiError:
        with suppress(ApiError):
            handle.delete()  # Without its Service, it would hang.
        raise
    return handle


def list_jobs(api: Api, backends: Sequence[str] = NAMES, selector: str = JOB) -> list[JobHandle]:
    """Our jobs in the namespace, oldest first, on those backends that are there and may be read."""
    found, refusals = [], []
    for backend in map(backend_named, backends):
        try:
            found += [
                (job["metadata"]["creationTimestamp"], JobHandle(api, backend, name))
                for job in api.items(backend.resource, labelSelector=selector)
                if (name := job["metadata"]["name"]) == job["metadata"]["labels"].get(JOB)
            ]
        except (NotInstalled, Forbidden) as error:
            refusals.append(error)
    if len(refusals) == len(backends):
        raise refusals[0]
    return [handle for _, handle in sorted(found, key=lambda each: each[0])]


def find_job(api: Api, name: str, backends: Sequence[str] = NAMES) -> JobHandle:
    """The job of this name in the cluster, or else the only one whose `Job` had this name."""
    found = []
    if re.fullmatch(r"\w[-\w. ]*", name):
        found = list_jobs(api, backends, f"{JOB}={slug(name)}")
        found = found or list_jobs(api, backends, f"{STEM}={slug(name)}")
    if not found:
        raise ResourceError(
            f"there is no job {quote(name)} in the namespace {api.namespace}",
            "See `kfp-resources job list`",
        )
    if len(found) > 1:
        names = ", ".join(f"{each.name} ({each.backend.name})" for each in found)
        raise ResourceError(f"{quote(name)} could be any of {names}", "Name one, or its backend")
    return found[0]
