"""Turns the steps and DAGs that the walker meets into parts of a `schedule`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

from kfp_resources.plan.model import Object, Pod
from kfp_resources.plan.schedule import (
    Copies,
    Gap,
    Graph,
    OneOf,
    OnePod,
    Part,
    Step,
    Together,
    capped,
)
from kfp_resources.plan.tasks import Task, contradict
from kfp_resources.plan.values import WHOLE_PATCH

# Their pods end with them. A Deployment's go on, even if its step waits for it to be ready.
_KINDS_THAT_END = ("Job", "JobSet", "Pod", "SparkApplication", "Workflow")


def of_step(pods: Sequence[Pod], objects: Sequence[Object]) -> Part:
    """One call of a step: one attempt of its pod, beside one attempt of its job."""
    awaited: dict[int, list[Part]] = defaultdict(list)
    left_running: list[Part] = []
    for each in objects:
        ends = each.is_awaited and str(each.manifest.get("kind")).endswith(_KINDS_THAT_END)
        if each.action in ("create", "apply", "replace"):
            (awaited[each.attempt] if ends else left_running).extend(_workers(each))
    own = OneOf(list(map(_attempt, pods)))
    return Step(
        Together([own, OneOf(list(map(Together, awaited.values())))]), Together(left_running)
    )


def of_dag(tasks: Sequence[Task], parts: Mapping[str, Part], parallelism: int) -> Part:
    """A DAG, in which branches that exclude one another count as one task."""
    waits = {task.name: task.waits_for for task in tasks}
    merged = dict(parts)
    loops = {name for name, part in parts.items() if isinstance(part, Together | Copies)}
    for first, *others in _exclusive_branches(tasks, loops):
        merged[first.name] = OneOf([parts[task.name] for task in (first, *others)])
        merged |= {task.name: Together() for task in others}
    return capped(Graph(merged, waits), Together(list(parts.values())), parallelism)


def _exclusive_branches(tasks: Sequence[Task], loops: set[str]) -> list[list[Task]]:
    """Sets of tasks of which at most one runs, and which have the same tasks before and after."""
    followers = defaultdict(set)
    for task in tasks:
        for name in task.waits_for:
            followers[name].add(task.name)
    sets: dict[object, list[list[Task]]] = defaultdict(list)
    # A loop's condition may be about its own item.
    comparisons = {task.name: () if task.name in loops else task.comparisons() for task in tasks}
    for task in (task for task in tasks if comparisons[task.name]):
        alike = sets[frozenset(task.waits_for), frozenset(followers[task.name])]
        for members in alike:
            if all(contradict([*comparisons[task.name], *comparisons[m.name]]) for m in members):
                members.append(task)
                break
        else:
            alike.append([task])
    return [members for alike in sets.values() for members in alike if len(members) > 1]


def _attempt(pod: Pod) -> Part:
    known = OnePod(pod.step, pod.spec)
    if any(source.setting is WHOLE_PATCH for source in pod.sources):
        return Together([known, Gap(f"the sizes of {pod.step}")])
    return known


def _workers(made: Object) -> list[Part]:
    parts: list[Part] = []
    for workers in made.pods:
        name = f"role {workers.role} of {made.step}"
        count = workers.replicas if workers.most is None else workers.most
        reason = f"the number of pods in {name}"
        parts.append(
            Copies(OnePod(name, workers.spec), count if isinstance(count, int) else reason)
        )
    return parts
