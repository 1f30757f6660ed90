"""Whether a plan's pods would start on a cluster. Nothing here creates anything.

Each distinct pod and object gets a dry run on the `server`, and is held against the `quotas`, the
`nodes` and the `queues`. Where we and the server find the same fault, our words are kept.

A plan's pods hold only the author's containers, so the engine's are added here: Argo's ``init`` and
``wait``, KFP 2's launcher, and the pod of the driver that KFP 2 starts before each step.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from fractions import Fraction

import yaml

from kfp_resources.errors import ApiError, quote
from kfp_resources.jobs.backends import JOB_LABEL, KUEUE_QUEUE
from kfp_resources.kube import connect
from kfp_resources.kube.api import PODS, Data, Resource
from kfp_resources.plan.cluster import queues, quotas
from kfp_resources.plan.cluster.nodes import why_none_fits
from kfp_resources.plan.cluster.quotas import Demand, Finding, Topic
from kfp_resources.plan.cluster.server import (
    LIMIT_RANGES,
    NODES,
    QUOTAS,
    RUNTIME_CLASSES,
    Draft,
    Server,
    Unreadable,
)
from kfp_resources.plan.model import Object, Plan, Pod, Problem
from kfp_resources.plan.values import Json, containers, dig, is_unknown
from kfp_resources.pod.growth import NEED_VARIABLE, REQUIRED

_KFP_ANNOTATIONS = {"sidecar.istio.io/inject": "false"}  # Its API server adds these to each step.
# The name in front of a refusal's reason is ours, or the server's own invention.
_REFUSED_NAME = re.compile(r'^\S+ "[^"]*" is (forbidden|invalid): ')
# Admission plugins all refuse with one status, so only the server's words tell them apart.
_NO_ACCOUNT = re.compile(r'serviceaccount "([^"]+)" not found')
_TOPICS: dict[Topic, str] = {
    "quota": "^failed quota",
    "limits": "(usage|ratio) per (Container|Pod) is|must be less than or equal to",
    "queue": "unable to find job queue|can only submit job to queue with state",
}

_KFP_ACCOUNT = "pipeline-runner"
_ASSUMED = (
    "This counts Argo's init and wait containers with no sizes, as KFP installs them, since"
    " Argo's workflow-controller-configmap could not be read"
)

_CONFIG_MAPS = Resource("v1", "ConfigMap", "configmaps")
_ACCOUNTS = Resource("v1", "ServiceAccount", "serviceaccounts")
_WORKFLOWS = Resource("argoproj.io/v1alpha1", "Workflow", "workflows")
_ARGO_HOMES = ("kubeflow", "argo")
# KFP 2.17 has these sizes in its source.
_LAUNCHER = {"requests": {"cpu": "100m"}, "limits": {"cpu": "500m", "memory": "256Mi"}}
_DRIVER = {
    "requests": {"cpu": "100m", "memory": "64Mi"},
    "limits": {"cpu": "500m", "memory": "512Mi"},
}
_DRIVER_POD = {"containers": [{"name": "driver", "resources": _DRIVER}]}


def check_cluster(plan: Plan, *, context: str | None, namespace: str | None) -> list[Problem]:
    """Finds what would keep a plan's pods from starting on a cluster, and creates nothing.

    Args:
        context: A context of the user's kubeconfig; by default the current one.
        namespace: Where the pipeline would run; by default the context's namespace.

    Returns:
        The problems. One that is about the cluster rather than a step has an empty `step`.

    Raises:
        ResourceError: The cluster cannot be reached.
    """
    api = connect(context, namespace)
    return _Check(Server(api), api.namespace, plan.engine).run(plan)


class _Check:
    """Takes each distinct pod and object of one plan through the checks."""

    def __init__(self, server: Server, namespace: str, engine_name: str) -> None:
        self._server = server
        self._engine = engine_name
        self._about_engine: list[Finding] = []  # What every pod of the run would be told.
        self._namespace = namespace
        self._problems: list[Problem] = []
        self._steps: list[Sequence[Demand]] = []  # What each step needs of this namespace.

    def run(self, plan: Plan) -> list[Problem]:
        if self._server.lacks_namespace():
            return [_no_namespace(self._namespace)]
        self._check_engine(plan)
        checked: dict[tuple[str, str], list[Demand]] = {}  # By `_identity`.
        demands: dict[int, Demand] = {}  # By the id of each PodSpec in this namespace.
        own_pods = {}  # What the pod of each call of a step counts for.
        for attempts in _attempts(plan.pods):
            pod = max(attempts, key=_size)
            key = _identity(pod.step, {"spec": pod.spec, "labels": pod.labels})
            if key not in checked:
                checked[key] = [self._check_step(pod)]
            own_pods[pod.step, repr(pod.items)] = checked[key]
            demands |= {id(attempt.spec): checked[key][0] for attempt in attempts}
        for obj in plan.objects:
            if obj.action in ("create", "apply"):
                if (key := _identity(obj.step, obj.manifest)) not in checked:
                    own_pod = own_pods.get((obj.step, repr(obj.items)), [])
                    checked[key] = self._check_object(obj, own_pod)
                demands |= zip((id(role.spec) for role in obj.pods), checked[key], strict=False)
        if demands:
            for quota in self._server.items(QUOTAS, self._namespace) or []:
                self._report("", [], quotas.check_peak(plan, demands, self._steps, quota))
        for check, reason in self._server.not_made.items():
            self._problems.append(Problem("", "warning", f"{check} was not made: {reason}"))
        return list(dict.fromkeys(self._problems))

    def _check_engine(self, plan: Plan) -> None:
        if self._engine:
            spec = _DRIVER_POD if self._engine == "kfp2" else {}
            _, found = self._with_engine(Demand(spec, 1, ()), [])
            # Argo's containers alone are no pod, so their total says nothing.
            self._about_engine = [f for f in found if spec or "container " in f.message]
            self._report("", ["every run"], self._about_engine)
        self._report("", [], _check_right_to_grow(self._server, self._namespace, plan.pods))

    def _with_engine(self, demand: Demand, known: list[Finding]) -> tuple[Demand, list[Finding]]:
        """A step's pod with the engine's containers, and what those add to the `known` findings."""
        ranges = self._server.items(LIMIT_RANGES, self._namespace)
        allowed = self._server.items(QUOTAS, self._namespace) or []
        if not (self._engine and (ranges or allowed)):
            return demand, []
        found: list[Finding] = []

        def check(spec: Json) -> tuple[Demand, list[Finding]]:
            filled = quotas.with_defaults(spec, ranges or [])
            whole = Demand(filled, 1, demand.unknown, has_defaults=ranges is not None)
            faults = [
                *quotas.check_limits(spec, ranges or [], demand.unknown),
                *quotas.check_quotas([whole], allowed),
            ]
            return whole, _news(faults, [*known, *found])

        spec = demand.spec
        if self._engine == "kfp2":
            spec = _with_container(spec, "initContainers", "kfp-launcher", _LAUNCHER)
            found += check(spec)[1]
        sizes = _executor_sizes(self._server, self._namespace)
        for kind, name in (("initContainers", "init"), ("containers", "wait")):
            spec = _with_container(spec, kind, name, sizes or {})
        whole, faults = check(spec)
        if sizes is None:
            faults = [Finding("warning", f"{f.message}. {_ASSUMED}", f.topic) for f in faults]
        return whole, [each for each in (*found, *faults) if each not in self._about_engine]

    def _check_step(self, pod: Pod) -> Demand:
        draft = Draft(pod.spec)
        metadata = {"labels": pod.labels, "annotations": _KFP_ANNOTATIONS | pod.annotations}
        demand, ours, servers = self._check_pod(draft, metadata, metadata, self._namespace)
        ours += self._check_quotas([demand], self._namespace)
        findings = _merge(ours, servers)
        demand, added = self._with_engine(demand, findings)
        self._steps.append([demand])
        findings += [*added, *queues.check_kueue(self._server, self._namespace, metadata, [demand])]
        self._report(pod.step, _place(pod), [*findings, *_not_checked(draft.omitted)])
        return demand

    def _check_object(self, obj: Object, own_pod: list[Demand]) -> list[Demand]:
        """Returns what one pod of each role counts for, if they are in the run's namespace."""
        draft, place = Draft(obj.manifest), _place(obj)
        namespace = str(dig(draft.value, "metadata", "namespace") or self._namespace)
        is_typed = not {"apiVersion", "kind"}.intersection(draft.omitted)
        reply = self._server.dry_run(draft.value, namespace) if is_typed else None
        is_update = obj.action == "apply" and isinstance(reply, ApiError) and reply.status == 409
        refused = [] if is_update else self._read_refusal(reply, draft)

        metadata = _metadata(obj.manifest.get("metadata"))
        if isinstance(reply, dict) and not is_unknown(dig(metadata, "labels", KUEUE_QUEUE)):
            metadata = _metadata(reply.get("metadata"))  # Kueue may have given it a queue.

        # Kubernetes accepts a Job whose pods it will refuse, so one pod of each role is tried too.
        singles, roles, omitted = [], [], list(draft.omitted)
        for workers in obj.pods:
            pod = Draft(workers.spec)
            demand, ours, servers = self._check_pod(pod, workers.metadata, metadata, namespace)
            singles.append(demand)
            if not isinstance(replicas := workers.replicas, int):
                omitted.append(f"number of pods in role {workers.role}")
                replicas = 1
            if replicas:
                roles.append(demand._replace(replicas=replicas))
                # Quota is reported for the job as a whole, and the rest for the role.
                refused += [finding for finding in servers if finding.topic == "quota"]
                findings = _merge(ours, [each for each in servers if each.topic != "quota"])
                self._report(obj.step, [*place, f"role {workers.role}"], findings)
        is_here, ours = namespace == self._namespace, []
        if obj.pods:
            # The step's own pod waits for the job, so both hold quota at once.
            ours += self._check_quotas([*own_pod, *roles] if is_here else roles, namespace)
            ours += queues.check_kueue(self._server, namespace, metadata, roles)
            if "queue" not in omitted:
                ours += queues.check_volcano(self._server, draft.value, roles)
        self._report(obj.step, place, [*_merge(ours, refused), *_not_checked(omitted)])
        return singles if is_here else []

    def _check_pod(
        self, draft: Draft, metadata: Json, owner: Json, namespace: str
    ) -> tuple[Demand, list[Finding], list[Finding]]:
        """Returns what a pod counts for, our findings apart from quota, and the server's.

        Args:
            owner: The metadata that may name a queue: its job's, or else its own.
        """
        reply = self._dry_run_pod(draft.value, metadata, namespace)
        ranges = self._server.items(LIMIT_RANGES, namespace)
        ours = list(quotas.check_limits(draft.value, ranges or [], draft.unknown_sizes))
        if isinstance(reply, dict) and "spec" in reply:  # It has what webhooks and plugins add.
            demand = Demand(reply["spec"], 1, draft.unknown_sizes)
        else:
            spec = self._with_overhead(quotas.with_defaults(draft.value, ranges or []))
            demand = Demand(spec, 1, draft.unknown_sizes, has_defaults=ranges is not None)
        nodes = self._server.items(NODES, self._namespace)
        added = queues.added_tolerations(self._server, namespace, owner)
        if nodes == []:
            self._problems.append(Problem("", "warning", "the cluster has no nodes at present"))
        elif nodes and (why := why_none_fits(demand.spec, nodes, draft.unknown_sizes, added)):
            # Only a warning, since an autoscaler may add a node.
            ours.append(Finding("warning", f"no node could run it: {why}", "nodes"))
        return demand, ours, self._read_refusal(reply, draft)

    def _with_overhead(self, spec: Data) -> Data:
        if name := spec.get("runtimeClassName"):
            with self._server.attempting("the RuntimeClass check"):
                runtime = self._server.get(RUNTIME_CLASSES, str(name), "")
                return spec | {"overhead": dig(runtime, "overhead", "podFixed")}
        return spec

    def _check_quotas(self, demands: Sequence[Demand], namespace: str) -> list[Finding]:
        if namespace == self._namespace:
            self._steps.append(demands)
        return list(quotas.check_quotas(demands, self._server.items(QUOTAS, namespace) or []))

    def _dry_run_pod(self, spec: Json, metadata: Json, namespace: str) -> Data | ApiError | None:
        """Dry-runs a PodSpec. A missing service account is reported once, and hides nothing."""
        # Webhooks go by these, as Istio's does to add its sidecar.
        pod = PODS.manifest({"generateName": "plan-", **Draft(_metadata(metadata)).value})
        reply = self._server.dry_run({**pod, "spec": spec}, namespace)
        if not isinstance(reply, ApiError) or not (missing := _NO_ACCOUNT.search(reply.message)):
            return reply
        account = missing[1]
        self._problems.append(_no_account(account, namespace))
        if account == "default":
            self._server.not_made.setdefault("the dry run of each Pod", "it needs that account")
            return None
        as_default = {**spec, "serviceAccountName": "default", "serviceAccount": "default"}
        return self._dry_run_pod(as_default, metadata, namespace)

    def _read_refusal(self, reply: Data | ApiError | None, draft: Draft) -> list[Finding]:
        """What the server has found, if its reply to the dry run of a draft is a refusal."""
        if not isinstance(reply, ApiError):
            return []
        if reply.status == 404 and dig(reply.details, "kind") == "namespaces":
            self._problems.append(_no_namespace(dig(reply.details, "name")))
            return []
        reason = _REFUSED_NAME.sub("", reply.message or reply.problem)
        if exceeded := list(quotas.read_exceeded(reason)):
            return [finding for finding in exceeded if not draft.may_explain(finding.message)]
        topic = next((each for each, words in _TOPICS.items() if re.search(words, reason)), None)
        if draft.may_explain(reason):
            doubt = f"the dry run, made without the values not yet known, was refused: {reason}"
            return [Finding("warning", doubt, topic or "other")]
        return [Finding("error", f"the cluster refuses it: {reason}", topic or "other")]

    def _report(self, step: str, place: Sequence[str], findings: Iterable[Finding]) -> None:
        prefix = f"{', '.join(place)}: " if place else ""
        self._problems += [Problem(step, f.severity, prefix + f.message) for f in findings]


def _merge(ours: Sequence[Finding], servers: Sequence[Finding]) -> list[Finding]:
    """Our findings, which name the rule, and those of the server's that tell something new."""
    return [*_news(servers, ours), *ours]


def _news(findings: Sequence[Finding], known: Sequence[Finding]) -> list[Finding]:
    """Those about another kind of rule than the known ones, or of more weight."""
    said = {(finding.topic, finding.severity) for finding in known}
    said |= {(topic, "warning") for topic, _ in said}  # An error covers a warning too.
    return [each for each in findings if (each.topic, each.severity) not in said]


def _attempts(pods: Sequence[Pod]) -> list[list[Pod]]:
    """The attempts of each step and item."""
    series: list[list[Pod]] = []
    for pod in pods:  # A plan lists a step's attempts together, from the first.
        if pod.attempt == 0 or not series:
            series.append([])
        series[-1].append(pod)
    return series


def _size(pod: Pod) -> list[Fraction | int]:
    amounts = quotas.sizes(pod.spec)
    names = ("limits.memory", "requests.memory", "limits.cpu", "requests.cpu")
    return [amounts.get(name, 0) for name in names]


def _identity(step: str, value: Json) -> tuple[str, str]:
    """What makes a pod or object distinct: the items of a loop mostly differ only in arguments."""

    def essence(part: object) -> object:
        if isinstance(part, Mapping):
            return {k: essence(v) for k, v in part.items() if k not in ("command", "args", "env")}
        return [essence(item) for item in part] if isinstance(part, list) else part

    # The name of a job of ours differs for each item.
    job_name = _metadata(value.get("metadata"))["labels"].get(JOB_LABEL)
    return step, repr(essence(value)).replace(str(job_name or ""), "")


def _metadata(metadata: object) -> dict[str, Json]:
    """The labels and annotations in some metadata. An object's dry run refuses malformed ones."""
    parts = metadata if isinstance(metadata, dict) else {}
    found = {part: parts.get(part) for part in ("labels", "annotations")}
    return {part: marks if isinstance(marks, dict) else {} for part, marks in found.items()}


def _place(made: Pod | Object) -> list[str]:
    """Which call of its step it is, such as ``["item 3", "retry 1"]``."""
    items = [f"item {quote(item)}" for item in made.items]
    return [*items, f"retry {made.attempt}"] if made.attempt else items


def _not_checked(omitted: Sequence[str]) -> Iterator[Finding]:
    if omitted:
        yield Finding("warning", f"not yet known, and so not checked: {', '.join(omitted)}")


def _no_namespace(name: str) -> Problem:
    return Problem("", "error", f"namespace {name!r} does not exist")


def _no_account(name: str, namespace: str) -> Problem:
    message = f"service account {name!r} does not exist in namespace {namespace!r}"
    if name == _KFP_ACCOUNT:
        advice = "Kubeflow Pipelines may put its own in that one's place; plain Argo will not"
        return Problem("", "warning", f"{message}. {advice}")
    return Problem("", "error", message)


def _with_container(spec: Json, kind: str, name: str, sizes: Json) -> Data:
    if any(each.get("name") == name for each in containers(spec)):  # A pod patch has sized it.
        return dict(spec)
    return {**spec, kind: [*(spec.get(kind) or []), {"name": name, "resources": sizes}]}


def _executor_sizes(server: Server, namespace: str) -> Json | None:
    """The ``resources`` that Argo gives its own containers; None if they cannot be read."""
    for home in (namespace, *_ARGO_HOMES):
        with suppress(Unreadable, yaml.YAMLError):
            if found := server.get(_CONFIG_MAPS, "workflow-controller-configmap", home):
                data = found.get("data") or {}
                executor = yaml.safe_load(data.get("executor", ""))
                config = yaml.safe_load(data.get("config", "")) or {"executor": executor}
                return dig(config, "executor", "resources") or {}
    return None


def _check_right_to_grow(server: Server, namespace: str, pods: Sequence[Pod]) -> Iterator[Finding]:
    """On KFP 2, a run whose steps grow edits its own Workflow."""
    env = (each for pod in pods for each in dig(pod.spec, "containers", 0, "env") or [])
    needs = {each.get("value") for each in env if each.get("name") == NEED_VARIABLE}
    if not needs:
        return
    with server.attempting("the check of the run's right to patch its Workflow"):
        account = _run_account(server, namespace)
        lacking = [v for v in ("get", "patch") if not server.may(account, v, _WORKFLOWS, namespace)]
        if not lacking:
            return
        problem = (
            f"service account {account!r} may not {' or '.join(lacking)} {_WORKFLOWS.full_name}"
            f" in namespace {namespace!r}"
        )
        remedy = "Grant it that in a Role"
        if REQUIRED in needs:
            yield Finding("error", f"{problem}, which on_oom needs. {remedy}")
        else:
            yield Finding("warning", f"{problem}, so no step would grow after a kill. {remedy}")


def _run_account(server: Server, namespace: str) -> str:
    """A package does not name it. These are Kubeflow's, KFP's own and OpenShift AI's."""
    names = sorted(each["metadata"]["name"] for each in server.list(_ACCOUNTS, namespace))
    for name in names:
        if name in ("default-editor", _KFP_ACCOUNT) or name.startswith(f"{_KFP_ACCOUNT}-"):
            return str(name)
    raise Unreadable(f"namespace {namespace!r} has neither default-editor nor {_KFP_ACCOUNT}")
