"""Pipelines with choices, GPU types and a policy, which the plan and the controller both run."""

import json

from kfp import dsl
from kubernetes import client as k8s

from kfp_resources import lookup, quantity, set_resources, when
from tests.support import amounts, component, producer, train

GPU_TAINT = {"key": "gpu", "operator": "Exists"}
RESERVED = {"key": "reserved", "operator": "Equal", "value": "a"}
POLICY = {
    "defaults": {"cpu": "100m"},
    "ceiling": {"memory": "64Gi", "nvidia.com/gpu": 8},
    "gpu_types": {
        "l4": {"node_selector": {"card": "l4"}},
        "h100": {
            "node_selector": {"card": "h100", "ib": "y"},
            "tolerations": [GPU_TAINT, RESERVED],
        },
    },
}
CONFIG = json.dumps({"memory": "3Gi", "gpus": 2, "deep": {"kind": " h100"}, "none": None})
GIVEN = {"model": "70b\n", "n": "5", "zero": "0", "big": "True", "config": CONFIG, "huge": "9Ti"}

told = component(
    "train",
    ["echo", *({"inputValue": name} for name in ("whole", "exact", "text"))],
    [
        {"name": "whole", "type": "Integer", "default": "0"},
        {"name": "exact", "type": "Float", "default": "0"},
        {"name": "text", "type": "String", "default": "-"},
    ],
)


def sized(**sizes):
    return set_resources(train(), **sizes)


def tolerating(task, **toleration):
    return task.add_toleration(k8s.V1Toleration(**toleration))


def limit(resource, value):
    return {"limits": {resource: value}}


# From the parameters to one step, and what its pod has; or how the run's refusal starts.
STEPS = [
    (lambda p: sized(gpu=when(p["n"] > 4, 8, 1)), limit("nvidia.com/gpu", "8")),
    (lambda p: sized(cpu=when(p["big"], 2, 1 / quantity(p["zero"]))), limit("cpu", "2")),
    (lambda p: sized(cpu=when(p["n"], 2, 1)), "invalid cpu limit: its formula"),
    (lambda p: sized(cpu=when((p["model"] == "70b") & ~(p["n"] < 2), 3, 1)), limit("cpu", "3")),
    (lambda p: sized(memory=lookup(p["model"], {"70b": "2Gi"})), limit("memory", "2Gi")),
    (
        lambda p: sized(memory=lookup(p["n"], {1: "1Gi", 2: "2Gi"})),
        "invalid memory limit (5): use one of 1, 2.",
    ),
    (lambda p: sized(memory=p["config"]["memory"]), limit("memory", "3Gi")),
    (lambda p: sized(memory=p["config"]["gpus"] * "2Gi"), limit("memory", "4Gi")),
    (lambda p: sized(memory=p["config"]["disk"]), "invalid memory limit (no field disk)"),
    (lambda p: sized(memory=p["model"]["a"]["b"]), "invalid memory limit (no field a.b)"),
    (lambda p: sized(memory=p["config"]["none"]), "invalid memory limit (null)"),
    (lambda p: sized(cpu=lookup(p["config"]["x"], {"a": 1}, 2)), "invalid cpu limit"),
    (lambda p: sized(cpu=when(p["config"]["x"] == "a", 1, 2)), "invalid cpu limit"),
    (lambda p: sized(memory=p["huge"]), limit("memory", "64Gi")),
    (lambda p: sized(memory=quantity(p["n"]) * "20Gi"), limit("memory", "64Gi")),
    (lambda p: sized(gpu=f"{p['n']}0"), "invalid nvidia.com/gpu limit (50)"),
    (lambda p: sized(gpu=quantity(p["n"]) * 2), "invalid nvidia.com/gpu limit: "),
    (
        lambda p: sized(gpu=1, gpu_vendor=when(p["big"], "amd", "nvidia")),
        limit("amd.com/gpu", "1"),
    ),
    (
        lambda p: sized(node_selector={"pool": lookup(p["n"], {5: "large"}, "small"), "a": "b"}),
        {"nodeSelector": {"pool": "large", "a": "b"}},
    ),
    (
        lambda p: tolerating(sized(gpu_type="h100"), key="own", operator="Exists"),
        {"nodeSelector": {"card": "h100"}, "tolerations": ["own", "gpu", "reserved"]},
    ),
    (
        lambda p: tolerating(
            sized(gpu_type=p["config"]["deep"]["kind"]), key=f"own{p['n']}", operator="Exists"
        ),
        {"nodeSelector": {"card": "h100", "ib": "y"}, "tolerations": ["own5", "gpu", "reserved"]},
    ),
    (
        lambda p: sized(gpu_type=when(p["big"], "l4", "h100"), node_selector={"a": p["n"]}),
        {"nodeSelector": {"card": "l4", "a": "5"}, "tolerations": []},
    ),
    (lambda p: sized(gpu_type=when(p["big"], "", "h100")), {"tolerations": []}),
    (lambda p: sized(gpu_type=p["model"]), "invalid gpu_type (70b): use one of l4, h100."),
    (
        lambda p: told(quantity(p["n"]) / 2, 1 - quantity(p["n"]) / 2, quantity(p["n"]) * "1Gi"),
        {"words": ["3", "-1.5", "5120Mi"]},
    ),
    (
        lambda p: told(text=when(p["big"], 'an "invalid one". {}', "-")),
        {"words": ['an "invalid one". {}']},
    ),
    (lambda p: told(1 / quantity(p["zero"])), "invalid input whole"),
    (lambda p: told(exact=1 / quantity(p["zero"])), "invalid input exact"),
    (lambda p: told(text=lookup(p["n"], {"a": "b"})), "invalid input text (5): use one of a."),
    (lambda p: sized(gpu=p["config"]["gpus"], expose=True), {"gpus": "2"}),
]


def assert_has(spec, expected):
    [main] = [each for each in spec["containers"] if each["name"] == "main"]
    words = [word.rpartition("=")[2] for word in (*main["command"], *main.get("args", []))]
    variables = {each["name"]: each.get("value") for each in main.get("env", [])}
    # Kubernetes adds tolerations of its own.
    keys = [each["key"] for each in spec.get("tolerations", []) if "/" not in each["key"]]

    assert (
        amounts(expected.get("limits", {})).items() <= amounts(main["resources"]["limits"]).items()
    )
    assert expected.get("nodeSelector", {}).items() <= spec.get("nodeSelector", {}).items()
    assert keys == expected.get("tolerations", [])
    assert set(expected.get("words", [])) <= set(words)
    assert variables.get("KFP_RESOURCES_GPUS") == expected.get("gpus")


def everywhere(factor: int = 2, bad: str = "1Gi", sizes: str = '["10Mi", "20Mi"]'):
    """Guards at each level: the workflow's, beside a producer, and inside a loop."""
    measured = producer({"size": "30Mi"})().output
    with dsl.Condition(factor > 1), dsl.ParallelFor(sizes) as size:
        sized(memory=quantity(size) * factor + measured, cpu=quantity(factor) * "50m")
    sized(memory=quantity(measured) * factor)
    with dsl.Condition(factor > 9):
        sized(memory=bad)
