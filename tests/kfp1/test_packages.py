"""Any package for Argo takes the options: ours, stock KFP's, released and edited ones."""

import copy
import json
import re
import runpy

import pytest
import yaml
from kfp import dsl

from kfp_resources import Compiler, Grow, ResourceError, quantity, size_of
from kfp_resources.files.packages import dump_yaml, read_package
from kfp_resources.package import passes
from kfp_resources.package.argo import ArgoPackage
from kfp_resources.package.identity import identities
from kfp_resources.sizes.kubernetes import parse_quantity
from tests import random_pipelines
from tests.cases import every_case
from tests.kfp1 import unsized
from tests.kfp1.choices import GIVEN, POLICY, STEPS, sized, told
from tests.support import (
    HAS_STOCK_V2,
    ROOT,
    SAMPLES,
    STOCK_COMPILER,
    TO_LINT,
    both_modes,
    cli,
    compiled,
    component,
    limits,
    load_sample,
    plan_workflow,
    producer,
    report,
    sizes,
    template,
    train,
    with_parameters,
)

pytestmark = pytest.mark.filterwarnings(
    "ignore::kfp_resources.errors.NotRecordedWarning", "ignore::FutureWarning"
)
RELEASED = ROOT / "test_data" / "released"
SITE = {**POLICY, "ceiling": {"memory": "2Gi", "nvidia.com/gpu": 8}, "helper_image": "site"}


@pytest.fixture(autouse=True)
def fixed_time(monkeypatch):
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "0")


def transformed(workflow, **options):
    document = copy.deepcopy(workflow)
    passes.transform(ArgoPackage(document), Compiler(**options).options)
    return document


def identities_in(workflow):
    [calls] = ArgoPackage(copy.deepcopy(workflow)).pipelines()
    return {step: names[0] for step, names in identities(calls).items()}


def all_options(workflow):
    learnt = {"samples": 5, "memory": {"base": 2**26}, "cpu": 0.1}
    steps = {
        name: learnt for step, name in identities_in(workflow).items() if not is_job(workflow, step)
    }
    return {"policy": SITE, "record": True, "sizes": {"limits": True, "steps": steps}}


def is_job(workflow, step):
    return "--backend" in template(workflow, step)["container"].get("args", [])


def assert_options_come_and_go(pipeline, mode, **always):
    plain = compiled(pipeline, mode, **always)
    options = all_options(plain)
    sized_and_recorded = compiled(pipeline, mode, **options)

    assert "kfp-resources-usage" in str(sized_and_recorded) or not options["sizes"]["steps"]
    assert dump_yaml(transformed(plain, **options)) == dump_yaml(sized_and_recorded)
    assert dump_yaml(transformed(sized_and_recorded, **options)) == dump_yaml(sized_and_recorded)
    assert dump_yaml(transformed(sized_and_recorded, **always)) == dump_yaml(plain)


@pytest.mark.parametrize(("case", "mode"), every_case())
def test_options_come_and_go_on_the_cases(case, mode):
    assert_options_come_and_go(case.pipeline, mode)


@both_modes
@pytest.mark.parametrize("sample", SAMPLES)
def test_options_come_and_go_on_the_samples(sample, mode):
    assert_options_come_and_go(load_sample(sample), mode)


@both_modes
@pytest.mark.parametrize("guard", [True, False])
def test_options_come_and_go_on_choices_and_retries(mode, guard):
    def body(given):
        for build, _ in STEPS:
            build(given)
        sized(memory="1Gi", scales_with=producer({"n": "1"})().output).set_retry(given["n"])
        sized(memory=given["huge"], on_oom=Grow()).set_retry(2, "Always")

    assert_options_come_and_go(with_parameters(list(GIVEN), body), mode, guard=guard)


@pytest.mark.parametrize("seed", range(12))
def test_options_come_and_go_on_random_pipelines(seed, tmp_path):
    (tmp_path / "random_pipeline.py").write_text(random_pipelines.generate(seed, 1).source)
    pipeline = runpy.run_path(str(tmp_path / "random_pipeline.py"))["pipeline"]

    assert_options_come_and_go(pipeline, ["v1", "v2-compatible"][seed % 2])


def test_a_step_whose_template_tells_its_sizes_has_no_annotation():
    def pipeline(memory: str = "1Gi"):
        sized(cpu=1, memory=memory, gpu=producer({"n": "1"})().output, shm=memory)

    assert "kfp-resources/" not in str(compiled(pipeline, record=True))


@pytest.mark.parametrize("pipeline", unsized.BOTH_MODES + unsized.V1_ONLY)
def test_a_stock_package_stays_as_it_is_and_takes_the_options(pipeline):
    stock = compiled(pipeline, compiler=STOCK_COMPILER)

    changed = transformed(stock, **all_options(stock))

    assert transformed(stock) == transformed(changed) == stock != changed
    assert identities_in(stock) == identities_in(compiled(pipeline))


def two_sizes(memory: str = "4Gi"):
    train().set_memory_limit(memory).set_cpu_limit("2")


@pytest.mark.parametrize("kind", ["Workflow", "WorkflowTemplate", "CronWorkflow"])
def test_stock_tags_get_guards_and_the_ceiling(kind):
    stock = compiled(two_sizes, compiler=STOCK_COMPILER)
    spec = {"workflowSpec": stock["spec"]} if kind == "CronWorkflow" else stock["spec"]

    spec = transformed(stock | {"kind": kind, "spec": spec}, policy=SITE)["spec"]

    assert spec.get("workflowSpec", spec) == compiled(two_sizes, policy=SITE)["spec"]


def with_patch(patch):
    workflow = compiled(lambda memory="4Gi": train(note=memory), compiler=STOCK_COMPILER)
    template(workflow, "train")["podSpecPatch"] = patch
    return workflow


def main_patch(**fields):
    return json.dumps({"containers": [{"name": "main", **fields}], "hostname": "own"})


@pytest.mark.parametrize(
    "patch",
    [
        "{{inputs.parameters.memory}}",
        "containers: [{name: main, resources: {limits: {memory: 9Gi}}}]",
        main_patch(resources={"limits": {"memory": "{{=sprig.upper('4gi')}}"}}),
    ],
)
def test_a_patch_that_cannot_be_read_is_refused_only_under_a_ceiling(patch):
    kept = template(transformed(with_patch(patch), record=True), "train")["podSpecPatch"]

    assert kept == patch
    with pytest.raises(ResourceError, match=r"step 'train', podSpecPatch: .* ceiling"):
        transformed(with_patch(patch), policy=SITE)


@pytest.mark.parametrize("size", ["4Gi", "{{inputs.parameters.memory}}"])
def test_the_rest_of_a_patch_is_kept(size):
    workflow = with_patch(main_patch(resources={"limits": {"memory": size}}, tty=True))

    bounded = transformed(workflow, policy=SITE)

    for document, memory in ((bounded, "2Gi"), (transformed(bounded), "4Gi")):
        plan = plan_workflow(document, {}, {})
        assert limits(plan, "memory") == [memory]
        assert plan.pods[0].spec["hostname"] == "own" and plan.pods[0].spec["containers"][0]["tty"]


def test_an_edited_literal_wins():
    workflow = compiled(two_sizes, policy={"defaults": {"ephemeral-storage": "1Gi"}})
    step = template(workflow, "train")
    step["container"]["resources"]["limits"]["cpu"] = "3"
    step["podSpecPatch"] = step["podSpecPatch"].replace("{{inputs.parameters._1}}", "5Gi")

    for document in (workflow, transformed(workflow)):
        plan = plan_workflow(document, {}, {})
        assert limits(plan, "cpu") + limits(plan, "memory") == ["3", "5Gi"]
    assert "ephemeral-storage" not in str(transformed(workflow))


def shared_components(rows: str = "5", jobs: list = [{"id": 1}]):  # noqa: B006
    read = component("read", ["cat", {"inputPath": "A file"}], [{"name": "A file"}])
    made = producer({"Peak Memory": "1", "items": "[1]"})().outputs
    data = producer({"the data": "x"}, "make", type=None)().output
    train(note="a"), train(note=rows), train(note=f"{made['Peak Memory']}!")
    train(note="a").set_display_name("The last")
    with dsl.ParallelFor(jobs) as job, dsl.ParallelFor(made["items"]) as item:
        train(note=job.id), train(note=item)
    with dsl.ParallelFor([1, 2]) as number, dsl.Condition(rows > 1):
        report(note=number), report(), read(data), size_of(data)
    read(producer({"other": "y"}, "make", type=None)().output)
    told(quantity(rows) * 2, text=quantity(rows) * "1Gi")


def bare_ops(rows: int = 5):
    first = dsl.ContainerOp("work", "busybox", ["echo", rows], file_outputs={"out": "/tmp/out"})
    dsl.ContainerOp("work", "busybox", ["cat"], [dsl.InputArgumentPath(first.output)])
    dsl.ContainerOp("work", "busybox", arguments=[first.output, dsl.InputArgumentPath("text")])


# As release 9284fcd computed them from the source. Stored histories hold such names.
SHARED = {
    "measure": "measure",
    "make": "make-a68309",
    "train": "train-1a380a",
    "train-2": "train-db5a79",
    "train-3": "train-2bbc67",
    "train-4": "train-the-last",
    "train-5": "train-542fb4",
    "train-6": "train-583938",
    "report": "report-456200",
    "report-2": "report-99f0f0",
    "read": "read-dcea6e",
    "size-of": "size-of",
    "make-2": "make-a68309",
    "read-2": "read-48a869",
    "train-7": "train-238f95",
}
BARE = {"work": "work-56efd0", "work-2": "work-ed6c79", "work-3": "work-66a305"}


@both_modes
def test_identities_are_those_that_histories_hold(mode):
    assert identities_in(compiled(shared_components, mode, record=True)) == SHARED
    assert identities_in(compiled(bare_ops)) == BARE


OUTPUTS = {
    "formulas": {"measure.size": "3Gi", "decide.memory": "4Gi", "decide.stage": "last"},
    "torchx": {"measure.nodes": "2", "measure.megabytes": "2000"},
}


def released(path):
    return yaml.load(read_package(path), yaml.CSafeLoader)


def by_field(plan):
    """A plan's JSON, with each entry's sources in one order."""
    for entry in (*plan["pods"], *plan["objects"]):
        entry["sources"].sort(key=lambda source: source["field"])
    return {key: plan[key] for key in ("pods", "objects", "problems")}


def sizes_in(workflow, outputs):
    plan = plan_workflow(workflow, {}, outputs)
    assert not plan.failed, plan.problems
    placement = ("nodeSelector", "tolerations", "activeDeadlineSeconds", "volumes")
    pods = [(x.step, sizes(x.spec), [x.spec.get(key) for key in placement]) for x in plan.pods]
    return pods, [each.manifest for each in plan.objects]


@both_modes
@pytest.mark.parametrize("name", ["formulas", "growth", "policy", "recorded", "learnt", "torchx"])
def test_a_package_of_the_second_release_gives_the_same_plan(name, mode):
    path = RELEASED / "9284fcd" / mode / f"{name}.zip"
    given = [f"--set-output={key}={text}" for key, text in OUTPUTS.get(name, {}).items()]

    now = json.loads(cli("plan", path, *given, "--format", "json").stdout)

    stored = path.with_suffix(".plan.json").read_text()
    # A learnt size is now told without its formula.
    stored = re.sub(r"(learnt from \d+ samples); \(rows [^;\"]*", r"\1", stored)
    assert by_field(now) == by_field(json.loads(stored))


def every_released_package():
    folders = [RELEASED / "9284fcd" / mode for mode in ("v1", "v2-compatible")]
    paths = [
        path
        for folder in folders
        for path in (*folder.iterdir(), *(RELEASED / folder.name).iterdir())
    ]
    packages = sorted(path for path in paths if path.suffix != ".json")
    return [pytest.param(path, id=str(path.relative_to(RELEASED))) for path in packages]


@pytest.mark.parametrize("path", every_released_package())
def test_a_released_package_takes_the_options(path):
    old, outputs = released(path), OUTPUTS.get(path.stem, {})
    options = all_options(old)

    changed, plain = transformed(old, **options), transformed(old)

    TO_LINT.extend((path.name, dump_yaml(each)) for each in (changed, plain))
    assert dump_yaml(transformed(changed, **options)) == dump_yaml(changed)
    assert str(transformed(changed)).replace(" ", "") == str(plain).replace(" ", "")
    assert not {"guards", "notes", "formulas"} & {
        key.removeprefix("kfp-resources/")
        for each in plain["spec"]["templates"]
        for key in each.get("metadata", {}).get("annotations", {})
    }
    for pod in plan_workflow(changed, {}, outputs).pods:
        memory = pod.spec["containers"][0]["resources"].get("limits", {}).get("memory", "0")
        assert "not yet known" in memory or parse_quantity(memory) <= 2**31
    if path.stem not in ("policy", "learnt", "torchx"):  # Those had options to take off.
        before, after = (plan_workflow(each, {}, outputs) for each in (old, plain))
        assert [(x.step, x.requests, x.limits) for x in before.pods] == [
            (x.step, x.requests, x.limits) for x in after.pods
        ]


@both_modes
def test_a_released_packages_options_can_be_kept_or_taken_off(mode):
    policed, learnt, recorded = (
        released(RELEASED / "9284fcd" / mode / f"{name}.zip")
        for name in ("policy", "learnt", "recorded")
    )

    free = plan_workflow(transformed(policed), {}, {})

    assert sizes_in(transformed(policed, policy=POLICY), {}) == sizes_in(policed, {})
    assert [limits(free, "memory", step) for step in ("train", "train-2", "train-3")] == [
        ["100Gi"],
        ["9Ti"],
        ["40Gi", "80Gi"],
    ]
    assert "cpu" not in free.pods[0].limits
    assert limits(plan_workflow(transformed(learnt), {}, {}), "memory") == ["8Gi"]
    assert labels_in(transformed(recorded, record=True)) == labels_in(recorded) != []
    assert labels_in(transformed(recorded)) == []


def labels_in(workflow):
    containers = [each.get("container", {}) for each in workflow["spec"]["templates"]]
    words = [
        word for each in containers for key in ("command", "args") for word in each.get(key, [])
    ]
    return [word.split()[0] for word in words if word.startswith("step=")]


@pytest.mark.skipif(not HAS_STOCK_V2, reason="kfp 1.8.24 has no such mode")
@pytest.mark.filterwarnings("ignore:V2_COMPATIBLE execution mode")
@pytest.mark.parametrize("pipeline", [two_sizes, *unsized.BOTH_MODES, *unsized.V2_ONLY])
def test_a_stock_package_in_v2_compatible_mode_becomes_ours(pipeline):
    stock = compiled(pipeline, "v2-compatible", compiler=STOCK_COMPILER)
    options = all_options(stock)

    ours = compiled(pipeline, "v2-compatible", **options)

    assert transformed(stock, **options)["spec"] == ours["spec"]


HANDWRITTEN = """
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {generateName: own-}
spec:
  entrypoint: main
  arguments: {parameters: [{name: memory, value: 4Gi}]}
  templates:
  - name: main
    dag:
      tasks:
      - {name: a, template: work, arguments: {parameters: [{name: size, value: %s}]}}
      - {name: b, template: work, arguments: {parameters: [{name: size, value: 3Gi}]}}
  - name: work
    inputs: {parameters: [{name: size}]}
    podSpecPatch: '{"containers": [{"name": "main", "resources": {"limits": {"memory": "{{inputs.parameters.size}}"}}}]}'
    script: {image: busybox, command: [sh], source: echo}
"""  # noqa: E501


def test_a_template_with_several_callers_is_guarded_for_each():
    workflow = yaml.safe_load(HANDWRITTEN % "'{{workflow.parameters.memory}}'")

    bounded = transformed(workflow, policy=SITE, record=True)

    TO_LINT.append(("handwritten", dump_yaml(bounded)))
    assert limits(plan_workflow(bounded, {}, {}), "memory", "work") == ["2Gi", "2Gi"]
    assert limits(plan_workflow(transformed(bounded), {}, {}), "memory", "work") == ["4Gi", "3Gi"]


def test_a_value_that_no_guard_can_read_is_refused_only_under_a_ceiling():
    workflow = yaml.safe_load(HANDWRITTEN % "'1{{workflow.parameters.memory}}'")

    assert limits(plan_workflow(transformed(workflow), {}, {}), "memory", "work") == ["14Gi", "3Gi"]
    with pytest.raises(ResourceError, match=r"'work', memory limit: .* a guard cannot read"):
        transformed(workflow, policy=SITE)
