"""Reads a job from a YAML or JSON file whose keys are the arguments of `Job` and `Role`."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from kfp_resources.errors import ResourceError
from kfp_resources.files.documents import read_document
from kfp_resources.jobs.backends import NAMES
from kfp_resources.jobs.client import literal_blueprint
from kfp_resources.jobs.model import Elastic, Job, Role
from kfp_resources.jobs.slots import within
from kfp_resources.jobs.template import construct, one_of
from kfp_resources.jobs.writer import as_list, as_mapping, without_empty
from kfp_resources.kube.api import Data

_TEXT_FIELDS = ("command", "args", "env", "labels", "annotations", "node_selector", "tolerations")


def read_job(path: Path, namespace: str | None = None) -> tuple[Job, str | None]:
    """Returns the job and the backend that the file names under ``backend``, if it names one.

    Args:
        namespace: Replaces the file's.
    """
    document = read_document(path, as_typed=True)
    try:
        with within(str(path)):
            return _job({**as_mapping(document, ""), **without_empty(namespace=namespace)})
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
            construct(Role, _keep_text(as_mapping(role, f"role {i}")), f"role {i}")
            for i, role in enumerate(as_list(fields["roles"], "roles"), 1)
        ]
    if fields.get("elastic") is not None:
        fields["elastic"] = construct(Elastic, fields["elastic"], "elastic")
    job = construct(Job, _keep_text(fields), "")
    literal_blueprint(job)  # Refuses a placeholder, such as {{workflow.uid}}.
    return job, backend


def _keep_text(fields: Mapping[str, object]) -> Data:
    """Keeps ``true`` as it was typed where it stands for text; Python would write ``True``."""
    return {
        key: _booleans_as_text(value) if key in _TEXT_FIELDS else value
        for key, value in fields.items()
    }


def _booleans_as_text(value: object) -> object:
    if isinstance(value, list):
        return [_booleans_as_text(item) for item in value]
    if isinstance(value, dict):
        return {key: v if isinstance(v, dict) else _booleans_as_text(v) for key, v in value.items()}
    return str(value).lower() if isinstance(value, bool) else value
