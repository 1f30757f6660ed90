"""What ``job status`` and ``job list`` print."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict

from tabulate import tabulate

from kfp_resources.jobs.elastic.scaler import load_state
from kfp_resources.jobs.handle import JobHandle, read_record
from kfp_resources.jobs.monitor import blame_worker
from kfp_resources.kube.api import Data


def describe(handle: JobHandle) -> Data:
    """A job as plain data. ``scaling`` is None unless it is elastic."""
    status = handle.status()
    if status.state == "Failed":
        status = blame_worker(status, filter(None, (w.failure() for w in status.workers)))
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


def status_text(view: Data) -> str:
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


def list_text(views: Sequence[Data]) -> str:
    keys = ("name", "backend", "state", "replicas", "created")
    return _table([[key.upper() for key in keys], *([view[key] for key in keys] for view in views)])


def _table(rows: Sequence[Sequence[object]]) -> str:
    return tabulate(rows, tablefmt="plain", disable_numparse=True)
