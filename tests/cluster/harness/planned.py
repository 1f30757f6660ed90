"""Holds a run's real pods against the JSON of its plan."""

from __future__ import annotations

import re
from collections import defaultdict
from decimal import Decimal

from kubernetes.utils import parse_quantity

from tests.cluster.harness.kfp_runs import Run, step_of
from tests.cluster.harness.rest import Manifest


def sizes(spec: Manifest, container: str = "main") -> dict[str, Decimal]:
    """Returns a container's sizes as Kubernetes stores them, under keys such as `limits.cpu`."""
    containers = [*spec["containers"], *spec.get("initContainers", [])]
    (found,) = [each for each in containers if each["name"] == container]
    resources = found.get("resources", {})
    limits = resources.get("limits", {})
    sections = {"requests": limits | resources.get("requests", {}), "limits": limits}
    return {
        f"{section}.{resource}": parse_quantity(value)
        for section, values in sections.items()
        for resource, value in values.items()
    }


def limits(run: Run, step: str, resource: str = "memory") -> list[Decimal]:
    """Returns one limit of each of a step's pods, smallest first."""
    return sorted(sizes(pod["spec"])[f"limits.{resource}"] for pod in run.pods(step))


def assert_as_planned(run: Run, *flags: object) -> None:
    """Waits for a run to succeed with the pods of `plan --run FLAGS`, and no others.

    Sizes, node selectors, tolerations and sized emptyDirs are compared. The plan also lists
    retries, which count as far as the run needed them.
    """
    plan = run.plan("--run", *flags)
    assert run.wait().state == "SUCCEEDED", run.describe()
    assert not [each for each in plan["problems"] if each["severity"] == "error"]

    attempts = {(step_of(node), _attempt(node)) for node in run.nodes()}
    planned, real = defaultdict(list), defaultdict(list)
    for pod in plan["pods"]:
        if not pod["attempt"] or (pod["step"], pod["attempt"]) in attempts:
            planned[pod["step"]].append(pod["spec"])
    for step, pod in run.steps_and_pods():
        real[step].append(pod["spec"])

    resource_steps = {each["step"] for each in plan["objects"]} - planned.keys()
    assert real.keys() - resource_steps == planned.keys(), f"ran {[*real]}, planned {[*planned]}"
    for step, specs in planned.items():
        containers = [each["name"] for each in specs[0]["containers"]]
        got, expected = (
            sorted((_summary(spec, containers) for spec in each), key=str)
            for each in (real[step], specs)
        )
        assert got == expected, f"{step} got {got}, but the plan has {expected}"


def _attempt(node: Manifest) -> int:
    numbered = re.search(r"\((\d+)\)$", node["name"])
    return int(numbered[1]) if numbered else 0


def _summary(spec: Manifest, containers: list[str]) -> list[object]:
    """Returns what we decide of a pod, spelt so that equal pods also sort alike."""
    amounts = [
        (name, key, f"{value.normalize():f}")
        for name in containers
        for key, value in sizes(spec, name).items()
    ]
    tolerations = [
        sorted(each.items())
        for each in spec.get("tolerations", [])
        if not each.get("key", "").startswith("node.kubernetes.io/")  # The API server adds these.
    ]
    volumes = [
        (each["name"], int(parse_quantity(each["emptyDir"]["sizeLimit"])))
        for each in spec.get("volumes", [])
        if "sizeLimit" in each.get("emptyDir", {})
    ]
    selector = spec.get("nodeSelector", {}).items()
    return [sorted(part) for part in (amounts, selector, tolerations, volumes)]
