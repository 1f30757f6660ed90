"""KFP's own driver gives our selectors the values that the plan and exact arithmetic give.

A pod takes seconds, so most cases go to one step as its arguments. The driver evaluates those as
it does a size.
"""

import json
import re
from fractions import Fraction

import pytest
import yaml
from kfp import components, dsl

from kfp_resources import Compiler, lookup, quantity, set_resources, when
from kfp_resources.sizes.kubernetes import parse_quantity
from tests import random_formulas
from tests.cluster.backend.steps import MI, producer, step
from tests.cluster.harness import images
from tests.cluster.harness.planned import assert_as_planned, limits
from tests.spellings import EVERY_SPELLING

pytestmark = pytest.mark.node

GPU = "nvidia.com/gpu"
PER_UNIT = {"memory": 1, "cpu": 1000}
RESOURCES = ("memory", "cpu", GPU)


def printer(count, kind):
    """A component that prints its inputs, which are named a0, a1 and so on."""
    names = [f"a{i}" for i in range(count)]
    command = ["echo", "printed:", *({"inputValue": name} for name in names)]
    spec = {
        "name": "show",
        "inputs": [{"name": name, "type": kind} for name in names],
        "implementation": {"container": {"image": images.BUSYBOX, "command": command}},
    }
    return components.load_component_from_text(json.dumps(spec))


def printed(run):
    assert run.wait().state == "SUCCEEDED", run.describe()
    return re.search("^printed: (.*)", run.logs("show"), re.MULTILINE)[1].split()


def drawn(seeds, fits):
    """The parameter, resource, formula and limit of each random formula whose limit `fits`."""
    for seed in seeds:
        name = "xyz"[seed % 3]
        resource, build, limit = random_formulas.draw(seed, depth=3, choices=True, only=name)
        if limit and fits(resource, limit):
            yield name, resource, build, limit


def selector_for(resource, path):
    """What the compiler writes for a size that is one whole string."""

    @dsl.pipeline(name="one-size")
    def pipeline(text: str):
        set_resources(step("train"), limits={resource: text})

    Compiler().compile(pipeline, str(path))
    inputs = yaml.safe_load(path.read_text())["root"]["dag"]["tasks"]["train"]["inputs"]
    [source] = inputs["parameters"].values()
    return source["parameterExpressionSelector"]


def test_every_spelling_that_the_grammar_takes(kfp, tmp_path):
    cases = [case for case in EVERY_SPELLING if case[0] in RESOURCES and case[2]]
    path = tmp_path / "spellings.yaml"
    selectors = {resource: selector_for(resource, path) for resource in RESOURCES}

    @dsl.pipeline(name="spellings")
    def pipeline():
        printer(len(cases), "String")(**{f"a{i}": case[1] for i, case in enumerate(cases)})

    Compiler().compile(pipeline, str(path))
    package = yaml.safe_load(path.read_text())
    inputs = package["root"]["dag"]["tasks"]["show"]["inputs"]["parameters"]
    for i, (resource, _, _) in enumerate(cases):
        inputs[f"a{i}"]["parameterExpressionSelector"] = selectors[resource].partition("\n")[2]
    path.write_text(yaml.safe_dump(package))

    sizes = printed(kfp.submit(path))

    assert list(map(parse_quantity, sizes)) == [parse_quantity(means) for *_, means in cases]


def test_random_formulas_as_arguments(kfp):
    cases = list(drawn(range(50), lambda resource, limit: True))

    @dsl.pipeline(name="random-arguments")
    def pipeline(x: float = 0.1, y: int = 3, z: float = 2.75):
        given = {"x": x, "y": y, "z": z}
        formulas = [build(given) * PER_UNIT[resource] for _, resource, build, _ in cases]
        printer(len(cases), "Integer")(**{f"a{i}": each for i, each in enumerate(formulas)})

    run = kfp.submit(pipeline)

    exact = [str(limit * PER_UNIT[resource]) for _, resource, _, limit in cases]
    assert printed(run) == exact
    [pod] = run.plan()["pods"]
    assert pod["spec"]["containers"][0]["command"][2:] == exact


def test_sizes_reach_the_pods_with_no_other_step(kfp):
    memories = drawn(range(100, 200), lambda r, n: r == "memory" and 200 * MI < n < 2**35)
    cpus = drawn(range(100, 200), lambda r, n: r == "cpu" and Fraction(1, 4) < n < 8)
    pairs = list(zip(memories, cpus, strict=False))[:3]

    @dsl.pipeline(name="selected")
    def pipeline(x: float = 0.1, y: int = 3, z: float = 2.75, size: str = "1Gi", model: str = "8b"):
        given = {"x": x, "y": y, "z": z}
        for i, (memory, cpu) in enumerate(pairs):
            set_resources(step(f"random-{i}"), memory=memory[2](given), cpu=cpu[2](given))
        gpus = producer("count", gpus=("Integer", "2")).outputs["gpus"]
        set_resources(step("train"), memory=size, cpu=quantity(x) * 3, gpu=gpus)
        with dsl.ParallelFor([{"gib": 1}, {"gib": "0.5"}]) as item:
            set_resources(
                step("shard"),
                memory=f"{item.gib}Gi",
                cpu=lookup(model, {"8b": 1, "70b": 2}),
                gpu=when(quantity(y) > 2, 1, 0),
            )

    run = kfp.submit(pipeline, {"size": " 0.3 gb\n", "model": "70b"}, enable_caching=False)

    assert_as_planned(run)
    assert not [name for name, _ in run.steps_and_pods() if name.startswith("sizes-for")]
    for i, (memory, cpu) in enumerate(pairs):
        got = [limits(run, f"random-{i}", resource)[0] for resource in ("memory", "cpu")]
        assert list(map(Fraction, got)) == [memory[3], cpu[3]]
    train = [limits(run, "train", resource)[0] for resource in ("memory", "cpu", GPU)]
    assert list(map(Fraction, train)) == [300 * 10**6, Fraction(3, 10), 2]
    assert limits(run, "shard") == [512 * MI, 1024 * MI]
    assert (limits(run, "shard", "cpu"), limits(run, "shard", GPU)) == ([2, 2], [1, 1])


def test_a_refused_value_gets_no_pod_and_a_reason(kfp):
    @dsl.pipeline(name="not-selected")
    def pipeline(milli: str = "1Gi", bare: str = "1Gi", n: int = 1, model: str = "8b"):
        set_resources(step("milli"), memory=(None, milli))
        set_resources(step("bare"), memory=(None, bare))
        set_resources(step("divided"), cpu=(None, 8 / quantity(n)))
        set_resources(step("unlisted"), cpu=(None, lookup(model, {"8b": 1, "70b": 2})))

    run = kfp.submit(pipeline, {"milli": "512m", "bare": "4", "n": 0, "model": "13b"})

    reasons = {
        "milli": "memory limit: '512m' is not a size such as 512Mi or 4Gi",
        "bare": "memory limit: '4' has no unit, so it means bytes",
        "divided": "cpu limit: 8 / n with n='0' divides by zero",
        "unlisted": "with model='13b' is not in the table. Use one of 8b, 70b",
    }
    assert {each["step"] for each in run.plan()["problems"]} == reasons.keys()
    assert (run.wait().state, run.pods()) == ("FAILED", [])
    pods = kfp.argo.pods(run.workflow)
    logs = "".join(kfp.node.logs(pod["metadata"]["name"], kfp.namespace, "main") for pod in pods)
    for name, reason in reasons.items():
        assert re.search(f"no such key: step '{name}', .*{re.escape(reason)}", logs), name
