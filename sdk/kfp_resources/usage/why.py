"""Says why a run has failed or is stuck, and what to do about it."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from typing import NamedTuple

from kfp_resources.engines.guards import REASON
from kfp_resources.errors import ResourceError, shortened
from kfp_resources.pod.recorder import MARKER
from kfp_resources.pod.sizing_step import REFUSED, SIZING_STEP_PREFIX
from kfp_resources.sizes.grammar import format_bytes
from kfp_resources.sizes.kubernetes import format_quantity
from kfp_resources.usage.reading import JOB_GREW, state_of, step_of
from kfp_resources.usage.records import read_records
from kfp_resources.usage.sites import Site, fetch_log, fetch_run
from kfp_resources.usage.wording import size
from kfp_resources.usage.workflows import Pod, Run

_MOST_FINDINGS = 5
_MOST_LOGS, _LOGS_OF_ONE_STEP = 20, 3
_LONGEST_TEXT = 300
# Our reason: from a guard on Argo, and from a selector or a sizing step on KFP 2.
_GUARDS_REASON = re.compile(f'(?<="){REASON}')  # Argo quotes it, after an "invalid" of its own.
_KFP2_REASON = re.compile(rf"(?:no such key: |{REFUSED}|\): |^)(step '[^']*', [^\n]*)", re.M)
_GPU_MEMORY = re.compile(
    r"(CUDA|HIP)( error:)? out of memory.*|CUDA_ERROR_OUT_OF_MEMORY.*|cudaErrorMemoryAllocation.*"
    r"|CUBLAS_STATUS_ALLOC_FAILED.*|OOM when allocating tensor.*|RESOURCE_EXHAUSTED: Out of mem.*"
    r"|Out of memory allocating [\d,]+ bytes.*"  # CuPy's.
)
_NOT_ADMITTED = (
    (
        re.compile(r"(exceeded|failed) quota.*|insufficient (unused )?quota.*"),
        "is not admitted by the quota",
        "Ask for less, wait for other pods to end, or have the quota raised",
    ),
    (
        re.compile(r"\d+/\d+ nodes are available.*?(?=\.? (no new claims|preemption:)|$)"),
        "fits no node",
        "Ask for less or for other nodes, or wait for one. `kfp-resources plan --cluster` shows"
        " what fits",
    ),
    (
        re.compile(r"(?<=is forbidden: ).*"),
        "is refused by the cluster",
        "Bring it within the namespace's limits. `kfp-resources plan --cluster` checks them",
    ),
)
_NOISE = re.compile(rf"{MARKER}|^time=|^Error: exit status|^\s*$")  # The recorder's and Argo's.
_KFPS_LINE = re.compile(r"[IWEF]\d{4} .*\.go:\d+\]")


class Finding(NamedTuple):
    """What is wrong with one step, and the remedy if we know one."""

    step: str
    problem: str
    remedy: str = ""


def explain(site: Site, run_id: str) -> list[str]:
    """A line on the run's state, and then one for each cause and one for its remedy."""
    run = fetch_run(site, run_id)
    if run.status.get("phase") == "Succeeded":
        return [f"Run {run.id} of {run.pipeline} has succeeded."]
    lines = [f"Run {run.id} of {run.pipeline} has {'failed' if run.has_ended else 'not ended'}."]
    if run.shortfall:
        return [*lines, f"{run.shortfall}."]
    findings: Counter[Finding] = Counter()
    alike = _unsuccessful(run)
    for pods in alike[:_MOST_LOGS]:
        for number, pod in enumerate(pods[:_LOGS_OF_ONE_STEP], 1):
            if found := _finding(site, pod):  # The last that is read stands for the rest.
                findings[found] += 1 + len(pods[number:]) * (number == _LOGS_OF_ONE_STEP)
    for (step, problem, remedy), times in findings.most_common(_MOST_FINDINGS):
        lines.append(f"Step '{step}'{f' ({times} pods)' * (times > 1)} {problem.rstrip('. ')}.")
        lines += [f"  {remedy}."] * bool(remedy)
    if len(findings) > _MOST_FINDINGS or len(alike) > _MOST_LOGS:
        lines.append("More of its pods have failed or wait.")
    return lines if findings else [*lines, _of_the_whole(run)]


def _unsuccessful(run: Run) -> list[list[Pod]]:
    """The last attempts that have failed or may be stuck, by their step and how they stand."""
    last = {re.sub(r"\(\d+\)", "", pod.node["name"]): pod for pod in run.pods}
    alike = defaultdict(list)
    for pod in last.values():
        may_be_queued = pod.phase == "Running" and pod.launches_job
        if pod.phase in ("Failed", "Error", "Pending") or may_be_queued:
            ending = pod.phase, pod.exit_code, "OOMKilled" in pod.message
            alike[pod.task, ending, pod.container.memory_limit].append(pod)
    return list(alike.values())


def _finding(site: Site, pod: Pod) -> Finding | None:
    if found := _refusal(pod, pod.message) or _not_admitted(pod, pod.message):
        return found
    if pod.phase == "Pending":
        is_starting = pod.message in ("", "PodInitializing", "ContainerCreating")
        return None if is_starting else Finding(pod.task, f"waits: {_short(pod.message)}")
    log, unread = "", ""
    try:
        log = fetch_log(site, pod) if pod.has_run or pod.phase == "Running" else ""
    except ResourceError as error:
        unread = f"Its log may say more, but cannot be read: {error.advice.rstrip('.')}"
    if pod.phase == "Running":
        return _waiting_job(pod, log)
    lines = [line for line in log.splitlines() if not _NOISE.search(line)]
    if not pod.is_kfps_own:
        lines = [line for line in lines if not _KFPS_LINE.match(line)] or lines
    elif found := _refusal(pod, log):
        return found
    ending = f". Its log ends: {lines[-1][-_LONGEST_TEXT:].strip()}" if lines else ""
    other = Finding(pod.task, f"has failed: {_short(pod.message)}{ending}", unread)
    return _kill(pod, log) or _gpu_memory(pod, log) or other


def _refusal(pod: Pod, text: str) -> Finding | None:
    remedy = "Run it with another value. `kfp-resources plan` tries values without a run"
    is_sizing = pod.is_kfps_own or pod.task.startswith(SIZING_STEP_PREFIX)
    if is_sizing and (reason := _KFP2_REASON.search(text)):
        step, _, rest = reason[1].removeprefix("step '").partition("', ")
        rest = re.split(r'\\?"(?:: |$)', rest)[0]  # A driver may have quoted it.
        return Finding(step, f"was refused its size: {_short(rest)}", remedy)
    if pod.exit_code is None and (reason := _GUARDS_REASON.search(text)):
        return Finding(pod.task, f"was refused its size: {_short(reason[0])}", remedy)
    return None


def _not_admitted(pod: Pod, text: str) -> Finding | None:
    if pod.has_run and not pod.launches_job:  # The text is the step's own.
        return None
    asked = [f"{name} {format_quantity(name, n)}" for name, n in pod.container.reserved().items()]
    sizes = f" for {', '.join(asked)}" if asked else ""
    for pattern, problem, remedy in _NOT_ADMITTED:
        if words := pattern.search(text):
            subject = "has a job that" if pod.has_run else f"has a pod{sizes} that"
            return Finding(pod.task, f"{subject} {problem}: {_short(words[0])}", remedy)
    return None


def _waiting_job(pod: Pod, log: str) -> Finding | None:
    states = re.findall(r"^Job \S+ is (.*)", log, re.M)
    if not states or not states[-1].startswith(("Queued", "Pending")):
        return None
    waiting = Finding(pod.task, f"has a job that is {_short(states[-1])}")
    return _not_admitted(pod, states[-1]) or waiting


def _kill(pod: Pod, log: str) -> Finding | None:
    if "low on resource: memory" in pod.message:
        remedy = "Raise its memory request to what it uses, so that it gets a node with room"
        return Finding(pod.task, f"was evicted: {_short(pod.message)}", remedy)
    mark, problem = step_of(pod).mark, "was killed for lack of memory"
    record = next((each for each in read_records(log.split("\n")) if not each.worker), None)
    if pod.launches_job and "OOMKilled" in pod.message.partition("): ")[2]:
        roles = pod.workers(len(JOB_GREW.findall(log)))
        named = [role for role in roles if f"{role}-" in pod.message] or roles
        limit = max((roles[role][1].memory_limit or 0 for role in named), default=None)
        problem = f"has a worker that {problem}"
    elif state_of(False, pod.message, mark, record) == "oom":
        limit = pod.container.memory_limit or (record.figures.get("limit") if record else None)
    else:
        return None
    if not limit:
        remedy = "Give it a memory request, so that it gets a node with room"
        return Finding(pod.task, f"{problem}, with no limit of its own", remedy)
    remedy = f'Try memory="{_bytes(2 * limit)}"'
    if 2 * limit > mark.ceiling.get("memory", 2 * limit):
        remedy += f", above the policy's ceiling of {_bytes(mark.ceiling['memory'])}"
    elif not mark.on_oom:
        remedy += ", or on_oom=Grow() to retry it with more"
    grown = f" in attempt {pod.retry + 1}" if mark.on_oom and pod.retry else ""
    return Finding(pod.task, f"{problem} at its limit of {_bytes(limit)}{grown}", remedy)


def _gpu_memory(pod: Pod, log: str) -> Finding | None:
    # A step can catch the error and go on, as a search for a batch size does.
    tail = "\n".join([*log.splitlines()[-200:], pod.message])
    if not (words := _GPU_MEMORY.search(tail)):
        return None
    remedy = "Use a smaller batch or a gpu_type with more memory. A larger memory= does not help"
    sentences = ". ".join(words[0].split(". ")[:3])
    return Finding(pod.task, f"ran out of GPU memory: {_short(sentences)}", remedy)


def _of_the_whole(run: Run) -> str:
    """For a run in which no pod has failed or waits."""
    if message := run.status.get("message"):
        return f"Argo says: {_short(message)}."
    if run.has_ended:
        return "None of its pods has failed, and Argo gives no reason."
    going = dict.fromkeys(pod.task for pod in run.pods if pod.phase in ("Pending", "Running"))
    return f"Nothing is stuck. Under way: {_short(', '.join(going)) or 'no step yet'}."


def _bytes(amount: int) -> str:
    """As its author wrote it, unless that takes more digits than a person reads."""
    return min(format_bytes(amount), size(amount), key=len)


def _short(text: str) -> str:
    return shortened(" ".join(text.split()).rstrip("."), _LONGEST_TEXT)
