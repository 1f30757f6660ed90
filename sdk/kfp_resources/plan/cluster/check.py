"""Takes each distinct pod and object of a plan through the checks."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fractions import Fraction

from kfp_resources.errors import ApiError, quote
from kfp_resources.kube.api import Data
from kfp_resources.kube.connection import connect
from kfp_resources.plan.cluster import limits, quotas
from kfp_resources.plan.cluster.findings import Finding, Topic
from kfp_resources.plan.cluster.nodes import why_none_fits
from kfp_resources.plan.cluster.server import LIMIT_RANGES, NODES, QUOTAS, Server
from kfp_resources.plan.cluster.unknowns import Draft
from kfp_resources.plan.model import Object, Plan, Pod, Problem
from kfp_resources.plan.settings import Json, dig

# Admission plugins all refuse with one status, so only the server's words tell them apart.
_NO_ACCOUNT = re.compile(r'serviceaccount "([^"]+)" not found')
_ABOUT_LIMITS = re.compile("(usage|ratio) per (Container|Pod) is|must be less than or equal to")
_KFP_ACCOUNT = "pipeline-runner"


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
    return _Check(Server(api), api.namespace).run(plan)


class _Check:
    def __init__(self, server: Server, namespace: str) -> None:
        self._server = server
        self._namespace = namespace
        self._problems: list[Problem] = []

    def run(self, plan: Plan) -> list[Problem]:
        if self._server.lacks_namespace():
            return [_no_namespace(self._namespace)]
        pods = _largest_attempts(plan.pods)
        demands = {}
        for pod in pods:
            if (key := _identity(pod.step, pod.spec)) not in demands:
                demands[key] = self._check_step(pod)
        own_pods = {(p.step, repr(p.items)): demands[_identity(p.step, p.spec)] for p in pods}
        seen = set()
        for obj in plan.objects:
            key = _identity(obj.step, obj.manifest)
            if obj.action in ("create", "apply") and key not in seen:
                seen.add(key)
                self._check_object(obj, own_pods.get((obj.step, repr(obj.items))))
        for check, reason in self._server.not_made.items():
            self._problems.append(Problem("", "warning", f"{check} was not made: {reason}"))
        return list(dict.fromkeys(self._problems))

    def _check_step(self, pod: Pod) -> quotas.Demand:
        draft = Draft(pod.spec)
        demand, ours, servers = self._check_pod(draft, self._namespace)
        ours += self._check_quotas([demand], self._namespace)
        labels = [*_item_labels(pod.items), *([f"retry {pod.attempt}"] if pod.attempt else [])]
        self._report(pod.step, labels, [*_merge(ours, servers), *_not_checked(draft.omitted)])
        return demand

    def _check_object(self, obj: Object, own_pod: quotas.Demand | None) -> None:
        draft, labels = Draft(obj.manifest), _item_labels(obj.items)
        namespace = str(dig(draft.value, "metadata", "namespace") or self._namespace)
        is_typed = not {"apiVersion", "kind"}.intersection(draft.omitted)
        reply = self._server.dry_run(draft.value, namespace) if is_typed else None
        is_update = obj.action == "apply" and isinstance(reply, ApiError) and reply.status == 409
        refusals = [] if is_update else self._read_refusal(reply, draft)

        # The step's own pod waits for the job, so both hold quota at once.
        demands = [own_pod] if own_pod and obj.pods and namespace == self._namespace else []
        omitted = list(draft.omitted)
        for workers in obj.pods:
            demand, ours, servers = self._check_pod(Draft(workers.spec), namespace)
            if not isinstance(workers.replicas, int):
                omitted.append(f"number of pods in role {workers.role}")
            replicas = workers.replicas if isinstance(workers.replicas, int) else 1
            if replicas:
                demands.append(demand._replace(replicas=replicas))
                refusals += [finding for finding in servers if finding.topic == "quota"]
                servers = [finding for finding in servers if finding.topic != "quota"]
                self._report(obj.step, [*labels, f"role {workers.role}"], _merge(ours, servers))
        findings = _merge(self._check_quotas(demands, namespace), refusals)
        self._report(obj.step, labels, [*findings, *_not_checked(omitted)])

    def _check_pod(
        self, draft: Draft, namespace: str
    ) -> tuple[quotas.Demand, list[Finding], list[Finding]]:
        """Returns what a pod counts for, our findings apart from quota, and the server's."""
        reply = self._dry_run_pod(draft.value, namespace)
        ranges = self._server.items(LIMIT_RANGES, namespace)
        ours = list(limits.check_limits(draft.value, ranges or [], draft.unknown_sizes))
        if isinstance(reply, dict):  # The server's copy also has what webhooks and plugins add.
            demand = quotas.Demand(reply["spec"], 1, draft.unknown_sizes)
        else:
            spec = limits.with_defaults(draft.value, ranges or [])
            demand = quotas.Demand(spec, 1, draft.unknown_sizes, has_defaults=ranges is not None)
        nodes = self._server.items(NODES, self._namespace)
        if nodes == []:
            self._problems.append(Problem("", "warning", "the cluster has no nodes at present"))
        elif nodes and (why := why_none_fits(demand.spec, nodes, draft.unknown_sizes)):
            # Only a warning, since an autoscaler may add a node.
            ours.append(Finding("warning", f"no node could run it: {why}", "nodes"))
        return demand, ours, self._read_refusal(reply, draft)

    def _check_quotas(self, demands: Sequence[quotas.Demand], namespace: str) -> list[Finding]:
        if not demands:
            return []
        found = self._server.items(QUOTAS, namespace)
        return list(quotas.check_quotas(demands, found or []))

    def _dry_run_pod(self, spec: Json, namespace: str) -> Data | ApiError | None:
        """Dry-runs a PodSpec. A missing service account is reported once, and hides nothing."""
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"generateName": "plan-"}}
        reply = self._server.dry_run({**pod, "spec": spec}, namespace)
        if not isinstance(reply, ApiError) or not (match := _NO_ACCOUNT.search(reply.message)):
            return reply
        self._problems.append(_no_account(match[1], namespace))
        if match[1] == "default":
            self._server.not_made.setdefault("the dry run of each Pod", "it needs that account")
            return None
        as_default = {**spec, "serviceAccountName": "default", "serviceAccount": "default"}
        return self._dry_run_pod(as_default, namespace)

    def _read_refusal(self, reply: Data | ApiError | None, draft: Draft) -> list[Finding]:
        if not isinstance(reply, ApiError):
            return []
        details = reply.details or {}
        if reply.status == 404 and details.get("kind") == "namespaces":
            self._problems.append(_no_namespace(str(details["name"])))
            return []
        # The name in the message is ours, or the server's own invention.
        reason = re.sub(
            r'^\S+ "[^"]*" is (forbidden|invalid): ', "", reply.message or reply.problem
        )
        if exceeded := quotas.read_refusal(reason):
            return [finding for finding in exceeded if not draft.may_explain(finding.message)]
        topic: Topic = "other"
        if reason.startswith("failed quota"):
            topic = "quota"
        elif _ABOUT_LIMITS.search(reason):
            topic = "limits"
        if draft.may_explain(reason):
            doubt = f"the dry run, made without the values not yet known, was refused: {reason}"
            return [Finding("warning", doubt, topic)]
        return [Finding("error", f"the cluster refuses it: {reason}", topic)]

    def _report(self, step: str, labels: Sequence[str], findings: Iterable[Finding]) -> None:
        prefix = f"{', '.join(labels)}: " if labels else ""
        self._problems += [Problem(step, f.severity, prefix + f.message) for f in findings]


def _largest_attempts(pods: Sequence[Pod]) -> list[Pod]:
    """Of each series of attempts, the first of those with the most memory, then CPU."""
    series: list[list[Pod]] = []
    for pod in pods:  # A plan lists a step's attempts together, from the first.
        if pod.attempt == 0 or not series:
            series.append([])
        series[-1].append(pod)

    def size(pod: Pod) -> list[Fraction | int]:
        amounts = limits.sizes(pod.spec)
        names = ("limits.memory", "requests.memory", "limits.cpu", "requests.cpu")
        return [amounts.get(name, 0) for name in names]

    return [max(attempts, key=size) for attempts in series]


def _identity(step: str, value: Json) -> tuple[str, str]:
    """What makes a pod or object distinct: the items of a loop mostly differ only in arguments."""

    def essence(part: object) -> object:
        if isinstance(part, Mapping):
            return {k: essence(v) for k, v in part.items() if k not in ("command", "args", "env")}
        return [essence(item) for item in part] if isinstance(part, list) else part

    return step, repr(essence(value))


def _merge(ours: Sequence[Finding], servers: Sequence[Finding]) -> list[Finding]:
    """Our findings, which name the rule, and those of the server's that tell something new."""
    said = {(finding.topic, finding.severity) for finding in ours}
    said |= {(topic, "warning") for topic, _ in said}
    return [*(f for f in servers if (f.topic, f.severity) not in said), *ours]


def _item_labels(items: Sequence[object]) -> list[str]:
    return [f"item {quote(item)}" for item in items]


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
