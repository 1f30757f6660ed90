"""Kubeflow Trainer's TrainJob: one role, laid over a runtime that the cluster has.

The runtime is a JobSet template. ``spec.trainer`` gives its workers their command and sizes, and a
patch gives them the rest. Trainer keeps each size of the runtime that the job does not state, so
the job states that it wants no other GPUs than its own.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator

from kfp_resources.errors import ApiError, Forbidden, NotFound, NotInstalled
from kfp_resources.jobs.backends import COMPLETION_INDEX, Backend, count
from kfp_resources.jobs.blueprint import Blueprint, Count, WorkerGroup, is_gpu, lowered
from kfp_resources.jobs.slots import within
from kfp_resources.jobs.status import Progress
from kfp_resources.jobs.torchrun import PORT, PROCESSES, annotation
from kfp_resources.kube.api import Api, Data, Resource
from kfp_resources.sizes.kubernetes import DEFAULT_GPU, GPU_VENDORS, gpu_resource
from kfp_resources.sizes.text import Unknown

DEFAULT_RUNTIME = "torch-distributed"

_NODE = "node"  # What a runtime calls the workers' replicated Job, and their container.
_LAUNCHER = "launcher"  # The replicated Job that runs mpirun, in a runtime such as DeepSpeed's.
_HOST_FILE = "OMPI_MCA_orte_default_hostfile"
_FIRST_INDEX = "kfp-resources/first-index"
_MANAGER = "kfp-resources.kubeflow.org/job"
# Trainer sets these, from values that a job cannot change.
_RESERVED = ("PET_NNODES", "PET_NODE_RANK", "PET_MASTER_ADDR", "PET_MASTER_PORT")
_RESERVED_ADDRESS = ("MASTER_ADDR", "MASTER_PORT")
_TRAINER_KEYS = ("image", "command", "args", "env")
_PATCH_KEYS = ("volumeMounts", "securityContext")
_LONGEST_LIST = 128
_SECTIONS = ("requests", "limits")

_VERSION = "trainer.kubeflow.org/v1alpha1"
_RUNTIMES = Resource(_VERSION, "TrainingRuntime", "trainingruntimes", "Trainer 2")
_SHARED_RUNTIMES = Resource(
    _VERSION, "ClusterTrainingRuntime", "clustertrainingruntimes", "Trainer 2", False
)


class TrainJob(Backend):
    name = "trainjob"
    resource = Resource(_VERSION, "TrainJob", "trainjobs", "Trainer 2")
    index_keys = (COMPLETION_INDEX, _FIRST_INDEX)
    reads = (_RUNTIMES,)
    kueue_integration = "trainer.kubeflow.org/trainjob"
    create_options = {"fieldValidation": "Strict"}  # noqa: RUF012 (2.1 would drop the patch)
    takes_roles = False
    takes_runtime = True
    takes_init_containers = False

    def complete(self, job: Blueprint, name: str, manifest: Data) -> list[Data]:
        self._check(job)
        (group,) = job.groups
        index = annotation(COMPLETION_INDEX)
        pod = self.worker_template(job, group, name, f"{name}-{_NODE}-0-0.{name}", index, index)
        (container,) = pod["spec"]["containers"]
        container["env"] = [e for e in container["env"] if e["name"] not in (*_RESERVED, PROCESSES)]
        trainer = _only(container, _TRAINER_KEYS)
        for key in ("command", "args", "env"):
            if len(trainer.get(key, [])) > _LONGEST_LIST:
                raise self.refuse(key, f"takes up to {_LONGEST_LIST} items here", "Use fewer")
        trainer |= {"numNodes": group.replicas, "resourcesPerNode": container["resources"]}
        if group.gpus == "0":
            for vendor in GPU_VENDORS:
                _ask_for_none(trainer, gpu_resource(vendor))
        del pod["spec"]["restartPolicy"]
        pod["spec"]["containers"] = [{"name": _NODE, **_only(container, _PATCH_KEYS)}]
        workers = {"name": _NODE, "template": {"spec": {"template": pod}}}
        patch = {"template": {"spec": {"replicatedJobs": [workers]}}}
        kind, _, runtime = (job.runtime or DEFAULT_RUNTIME).rpartition("/")
        manifest["spec"] = {
            "runtimeRef": {"kind": kind or _SHARED_RUNTIMES.kind, "name": runtime},
            **self.run_policy(job),
            "trainer": trainer | self._processes(group),
            "runtimePatches": [{"manager": _MANAGER, "trainingRuntimeSpec": patch}],
        }
        return [manifest]

    def fit_to_cluster(self, api: Api, job: Blueprint, manifest: Data) -> None:
        reference = manifest["spec"]["runtimeRef"]
        kind = _RUNTIMES if reference["kind"] == _RUNTIMES.kind else _SHARED_RUNTIMES
        try:
            runtime = api.call("get", kind, reference["name"])["spec"]
        except (NotFound, NotInstalled):
            return  # Trainer's refusal of the job names what is missing.
        except Forbidden:  # No Role can grant a ClusterTrainingRuntime, though Kubeflow does.
            trainer = manifest["spec"]["trainer"]
            if DEFAULT_GPU not in trainer["resourcesPerNode"].get("limits", {}):
                _drop_gpus(job, trainer, DEFAULT_GPU)  # The kind that a runtime is likely to have.
            if reference["name"] != DEFAULT_RUNTIME and self._is_mpi(api, manifest):
                self._fit_to_mpi(job, manifest, is_launcher_a_worker=True)
            return
        with within(f"runtime '{reference['name']}'"):
            _bound_sizes(job, manifest["spec"]["trainer"], runtime)
        if mpi := runtime.get("mlPolicy", {}).get("mpi"):
            self._fit_to_mpi(job, manifest, mpi.get("runLauncherAsNode", False))

    def _is_mpi(self, api: Api, manifest: Data) -> bool:
        """Trainer refuses a variable of Open MPI's, and only for an MPI runtime."""
        trial = copy.deepcopy(manifest)
        trial["spec"]["trainer"]["env"] = [{"name": _HOST_FILE, "value": "-"}]
        try:
            api.call("create", self.resource, body=trial, dryRun="All")
        except ApiError as error:
            if error.is_transient:
                raise
            return _HOST_FILE in error.message
        return False

    def _fit_to_mpi(self, job: Blueprint, manifest: Data, is_launcher_a_worker: bool) -> None:
        """The command then runs in the launcher, which is worker 0. The others only serve SSH."""
        if not is_launcher_a_worker:
            problem = "cannot size the workers of an MPI runtime whose launcher is not one of them"
            raise self.refuse("runtime", problem, "Set runLauncherAsNode in the runtime")
        if job.workers == 1:
            problem = "would start a second worker beside an MPI runtime's launcher"
            raise self.refuse("replicas", problem, "Ask for 2 or more, or leave runtime out")
        (others,) = patches = _patches(manifest)
        patches.append(copy.deepcopy(others) | {"name": _LAUNCHER})
        others["template"]["spec"]["template"]["metadata"]["annotations"][_FIRST_INDEX] = "1"
        # Every process that mpirun starts in the launcher would take these for its own.
        trainer = manifest["spec"]["trainer"]
        misleading = {"RANK", "WORLD_SIZE", *_RESERVED_ADDRESS} - job.groups[0].variables.keys()
        unused = {name for name in misleading if f"$({name})" not in str(trainer)}
        trainer["env"] = [each for each in trainer["env"] if each["name"] not in unused]

    def _check(self, job: Blueprint) -> None:
        container = job.groups[0].container
        of_the_runtime = {
            "retries": job.retries,
            "ttl": job.ttl,
            "priority_class": not job.queue and job.priority_class,
            "ports": any(port["containerPort"] != PORT for port in container.get("ports", [])),
            "working_dir": container.get("workingDir"),
            "image_pull_policy": container.get("imagePullPolicy"),
        }
        for field, value in of_the_runtime.items():
            if value:
                remedy = "Set it in a runtime and name that with runtime=, or use backend='job'"
                raise self.refuse(field, "leaves this to its runtime", remedy)
        for name in job.groups[0].variables:
            if name in (*_RESERVED, *_RESERVED_ADDRESS):
                remedy = "Leave it out, or use backend='job'"
                raise self.refuse(f"env {name}", "sets this itself", remedy)

    def _processes(self, group: WorkerGroup) -> Data:
        """Trainer starts one for each GPU. With none, it would start one for each core."""
        given = group.variables.get(PROCESSES)
        if given is None:
            return {"numProcPerNode": 1} if group.gpus == "0" else {}
        if isinstance(given, Unknown):
            return {"numProcPerNode": given}
        if given.isdecimal():
            return {"numProcPerNode": int(given)}
        if given in ("auto", "gpu"):
            return {}
        raise self.refuse(f"env {PROCESSES}", f"cannot take {given!r}", "Give a count, or auto")

    def templates(self, manifest: Data) -> list[tuple[Count, Data]]:
        trainer = manifest["spec"]["trainer"]
        pod = _patches(manifest)[0]["template"]["spec"]["template"]
        container = pod["spec"]["containers"][0] | _only(trainer, _TRAINER_KEYS)
        container["resources"] = {
            section: {name: size for name, size in sizes.items() if size != "0" or "/" not in name}
            for section, sizes in trainer.get("resourcesPerNode", {}).items()
        }
        return [(trainer["numNodes"], pod | {"spec": pod["spec"] | {"containers": [container]}})]

    def children(self, manifest: Data) -> list[str]:
        return [f"{manifest['metadata']['name']}-{_NODE}-0"]

    def progress(self, manifest: Data) -> Progress:
        # These count Jobs. A runtime's other Jobs fetch the data or the model beforehand.
        jobs = manifest.get("status", {}).get("jobsStatus") or []
        whole = sum(count(each, "ready", "succeeded") for each in jobs if each["name"] == _NODE)
        others = [each for each in jobs if each["name"] != _NODE]
        has_history = any(count(each, "failed") for each in jobs) or any(
            count(each, "ready", "succeeded") for each in others
        )
        return Progress(whole * self.replicas(manifest), has_history)


def _patches(manifest: Data) -> list[Data]:
    """Our patch for each replicated Job. Kueue adds patches of its own."""
    (ours,) = (each for each in manifest["spec"]["runtimePatches"] if each["manager"] == _MANAGER)
    patches: list[Data] = ours["trainingRuntimeSpec"]["template"]["spec"]["replicatedJobs"]
    return patches


def _ask_for_none(trainer: Data, device: str) -> None:
    for section in _SECTIONS:
        trainer["resourcesPerNode"].setdefault(section, {})[device] = "0"


def _drop_gpus(job: Blueprint, trainer: Data, device: str) -> None:
    _ask_for_none(trainer, device)
    # Trainer would count whichever kind of GPU it came to first.
    trainer.setdefault("numProcPerNode", int(job.groups[0].gpus) or 1)


def _bound_sizes(job: Blueprint, trainer: Data, runtime: Data) -> None:
    """Of the sizes that only the runtime states, drops the GPUs and keeps the rest in bounds."""
    own = trainer["resourcesPerNode"]
    for section, name, size in _sizes(runtime):
        if name in own.get(section, {}):
            continue
        if is_gpu(name) or "/mig-" in name:
            _drop_gpus(job, trainer, name)
        elif name in job.ceiling:
            own.setdefault(section, {})[name] = lowered(size, section, name, job.ceiling[name])


def _sizes(runtime: Data) -> Iterator[tuple[str, str, str]]:
    """The section, name and amount of each size that a runtime gives its workers."""
    for each in runtime["template"]["spec"]["replicatedJobs"]:
        for container in each["template"]["spec"]["template"]["spec"]["containers"]:
            for section in _SECTIONS if container["name"] == _NODE else ():
                for name, size in container.get("resources", {}).get(section, {}).items():
                    yield section, name, str(size)


def _only(data: Data, keys: tuple[str, ...]) -> Data:
    return {key: data[key] for key in keys if key in data}


BACKEND = TrainJob()
