"""Reads a job from a YAML or JSON file whose keys are the arguments of `Job` and `Role`."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from kfp_resources.errors import ResourceError
from kfp_resources.files.documents import read_document
from kfp_resources.jobs.backends import NAMES
from kfp_resources.jobs.client import literal_blueprint
from kfp_resources.jobs.model import Elastic, Job, Role
from kfp_resources.jobs.shapes import as_list, as_mapping, one_of
from kfp_resources.jobs.slots import within
from kfp_resources.jobs.template import construct
from kfp_resources.jobs.writer import without_empty
from kfp_resources.kube.api import Data
from kfp_resources.sizes.mark import Grow

_DECIMAL = "[0-9]{1,9}([.][0-9]+)?"


def read_job(path: Path, namespace: str | None = None) -> tuple[Job, str | None]:
    """Returns the job and the backend that the file names under ``backend``, if it names one.

    Args:
        namespace: Replaces the file's.
    """
    document = read_document(path, as_typed=True)
    with in_file(path):
        return _job({**as_mapping(document, ""), **without_empty(namespace=namespace)})


@contextmanager
def in_file(path: Path) -> Iterator[None]:
    """Names the file in any error raised inside."""
    try:
        with within(str(path)):
            yield
    except ResourceError as error:
        error.step = None  # A file has no steps.
        raise


def _job(fields: Data) -> tuple[Job, str | None]:
    if "apiVersion" in fields:
        raise ResourceError(
            "this is a Kubernetes manifest, not a job file", "Give the job's name and roles"
        )
    backend = fields.pop("backend", None)
    if backend is not None:
        one_of(backend, NAMES, "backend")
    if fields.get("roles") is not None:
        fields["roles"] = [
            construct(Role, role, f"role {i}")
            for i, role in enumerate(as_list(fields["roles"], "roles"), 1)
        ]
    if fields.get("elastic") is not None:
        fields["elastic"] = construct(Elastic, fields["elastic"], "elastic")
    if fields.get("on_oom") is not None:
        fields["on_oom"] = _growth(fields["on_oom"])
    job = construct(Job, fields, "")
    literal_blueprint(job)  # Refuses a placeholder, such as {{workflow.uid}}.
    return job, backend


def _growth(given: object) -> Grow:
    """Its factor and count must be numbers, and a document keeps each as it was typed."""
    grow = construct(Grow, given, "on_oom")
    numbers: Data = {
        name: int(value) if value.isdecimal() else float(value)
        for name in ("factor", "retries")
        if isinstance(value := getattr(grow, name), str) and re.fullmatch(_DECIMAL, value)
    }
    return replace(grow, **numbers)
