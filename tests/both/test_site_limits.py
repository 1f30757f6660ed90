"""The ceiling and the budget leave no step larger, or wrongly told, without saying so."""

import json

import pytest
from click.testing import CliRunner
from kfp import components, dsl

from kfp_resources import Compiler, Job, ResourceError, Role, job_op, preview, quantity, when
from kfp_resources import set_resources as sized
from kfp_resources.cli import main
from kfp_resources.plan.peak import Amount

TRAIN = """
name: train
inputs: [{name: heap, type: String, default: ""}, {name: threads, type: Integer, default: "0"}]
implementation: {container: {image: i, command: [train, {inputValue: heap}, {inputValue: threads}]}}
"""
CEILING = {"ceiling": {"memory": "64Gi", "cpu": 8}}
CARDS = {
    "prices": {"cpu": 0.5, "nvidia.com/gpu": 2},
    "gpu_types": {"l4": {"node_selector": {"card": "l4"}, "price": 0.75}, "other": {}},
}


def train(heap="1", threads=1):
    return components.load_component_from_text(TRAIN)(heap=heap, threads=threads)


def told(pod):
    return [Amount(word) for word in pod.spec["containers"][0]["command"][1:]]


@pytest.mark.parametrize(
    ("n", "memory", "words"), [(1, "32Gi", ["16Gi", "4"]), (4, "64Gi", ["32Gi", "8"])]
)
def test_a_step_is_told_the_size_that_the_ceiling_leaves_it(n, memory, words):
    @dsl.pipeline(name="heap")
    def pipeline(n: int = 1):
        size, cores = quantity(n) * "32Gi", quantity(n) * 4
        heap = when(quantity(n) > 0, size / 2, "1Gi")
        sized(train(heap, cores), memory=size, cpu=cores)

    pod = preview(pipeline, {"n": n}, policy=CEILING).step("train")

    assert (pod.limits["memory"], told(pod)) == (memory, words)


def test_so_is_one_whose_size_is_a_whole_value():
    @dsl.pipeline(name="heap")
    def pipeline(memory: str = "128Gi"):
        sized(train(quantity(memory) - "4Gi"), memory=memory)

    assert told(preview(pipeline, policy=CEILING).step("train"))[0] == "60Gi"
    assert told(preview(pipeline).step("train"))[0] == "124Gi"


def test_the_plan_objects_where_a_value_is_passed_as_it_is():
    @dsl.pipeline(name="heap")
    def pipeline(memory: str = "1Gi"):
        sized(train(memory), memory=memory)

    [problem] = preview(pipeline, {"memory": "128Gi"}, policy=CEILING).problems

    assert "the ceiling lowers it to 64Gi, but the step is passed 128Gi" in problem.message
    assert preview(pipeline, policy=CEILING).problems == []


def test_so_it_does_for_a_role_of_a_job():
    @dsl.pipeline(name="heap")
    def pipeline(n: int = 128):
        job_op(Job("j", [Role("w", "i", ["c", f"--heap={n}Gi"], memory=quantity(n) * "1Gi")]))

    [problem] = preview(pipeline, policy=CEILING).problems

    assert "the ceiling lowers it to 64Gi, but the step is passed 128Gi" in problem.message
    assert "expose" not in problem.message  # A role has no such argument.


def test_a_learnt_limit_stays_above_a_steps_shared_memory():
    @dsl.pipeline(name="shm")
    def pipeline():
        sized(train(), memory="8Gi", shm="2Gi")

    sizes = {"limits": True, "steps": {"train": {"samples": 5, "memory": {"base": "100Mi"}}}}
    plan = preview(pipeline, sizes=sizes)

    assert (plan.problems, plan.step("train").limits["memory"]) == ([], "8Gi")
    assert plan.step("train").requests["memory"] == "100Mi"


def test_the_policy_can_say_which_images_have_a_shell():
    @dsl.pipeline(name="shell")
    def pipeline():
        train()

    spec = preview(pipeline, policy={"images_with_sh": ["i*"], "record": True}).step("train").spec

    assert (spec["containers"][0]["command"][0], spec.get("initContainers")) == ("sh", None)


def test_lowering_a_literal_is_a_warning(tmp_path):
    @dsl.pipeline(name="large")
    def pipeline():
        sized(train(), memory="200Gi", cpu=8, shm="100Gi")
        job_op(Job("j", [Role("w", "i", ["c"], memory="200Gi", shm="100Gi")]))

    with pytest.warns(UserWarning) as caught:
        Compiler(policy=CEILING).compile(pipeline, str(tmp_path / "p.yaml"))

    assert sorted(str(x.message).split(". ")[0] for x in caught if "ceiling" in str(x.message)) == [
        "step 'j', role 'w', memory: 64Gi, lowered from 200Gi by the policy's ceiling",
        "step 'train', memory: 64Gi, lowered from 200Gi by the policy's ceiling",
    ]
    plan = preview(tmp_path / "p.yaml")
    specs = plan.step("train").spec, plan.role("j", "w").spec
    assert [spec["volumes"][-1]["emptyDir"]["sizeLimit"] for spec in specs] == ["100Gi"] * 2


@pytest.fixture
def gpus():
    @dsl.pipeline(name="gpus")
    def pipeline(count: int = 2, kind: str = "l4"):
        sized(train(), gpu=count, gpu_type=kind, cpu=2)

    return pipeline


@pytest.mark.parametrize(("kind", "cost"), [("l4", 2.5), ("other", 5)])
def test_a_gpu_costs_what_its_type_does(gpus, kind, cost):
    assert preview(gpus, {"kind": kind}, policy=CARDS).hourly_cost == cost


@pytest.mark.parametrize(("kind", "cost"), [("l4", 21), ("spot", 7), ("tainted", 15)])
def test_types_are_told_apart_by_all_their_labels_or_by_tolerations(gpus, kind, cost):
    types = {
        "l4": {"node_selector": {"card": "l4"}, "price": 10},
        "spot": {"node_selector": {"card": "l4", "spot": "yes"}, "price": 3},
        "tainted": {"tolerations": [{"key": "old", "operator": "Exists"}], "price": 7},
    }

    assert preview(gpus, {"kind": kind}, policy=CARDS | {"gpu_types": types}).hourly_cost == cost


def test_a_network_card_does_not_cost_what_a_gpu_does():
    @dsl.pipeline(name="efa")
    def pipeline():
        role = Role("w", "i", ["c"], gpu=2, gpu_type="l4", limits={"vpc.amazonaws.com/efa": 4})
        job_op(Job("j", [role]))

    assert preview(pipeline, policy={"gpu_types": CARDS["gpu_types"]}).hourly_cost == 1.5


@pytest.mark.parametrize(
    ("setting", "budget"),
    [("gpu_vendor", {"nvidia.com/gpu": 8}), ("gpu_type", {"hourly_cost": 99})],
)
def test_a_device_that_is_not_yet_known_does_not_pass_the_budget_unseen(setting, budget):
    @dsl.pipeline(name="open")
    def pipeline(name: str):
        sized(train(), gpu=32, **{setting: name})

    [problem] = preview(pipeline, policy=CARDS | {"budget": budget}).problems

    assert (problem.severity, "may pass the policy's" in problem.message) == ("warning", True)


def test_the_budget_sees_the_growth_that_an_earlier_policy_gave_a_package(tmp_path):
    @dsl.pipeline(name="grown")
    def pipeline():
        sized(train(), memory="1Gi")

    Compiler(policy={"on_oom": {"retries": 3}}).compile(pipeline, str(tmp_path / "p.yaml"))
    plan = preview(tmp_path / "p.yaml", policy=CEILING | {"budget": {"memory": "4Gi"}})

    [problem] = plan.problems
    assert "as the package stands, the peak of memory is 8Gi" in problem.message
    assert "the sizes that `compile` would give the package" in str(plan)


def test_a_peak_of_odd_bytes_is_rounded_in_the_table_only():
    @dsl.pipeline(name="odd")
    def pipeline():
        sized(train(), memory="67155739Ki")

    plan = preview(pipeline)

    assert ("memory about 64Gi." in str(plan), plan.peak["memory"]) == (True, "67155739Ki")


@pytest.mark.parametrize(
    ("budget", "message"),
    [
        ("{nvidia.com/gpu: 16}", "the peak of nvidia.com/gpu is 32, and the policy allows 16"),
        ("{hourly_cost: 50}", "an hour at the peak costs 80.00, and the policy allows 50.00"),
    ],
)
def test_a_peak_above_the_budget_fails_the_plan(gpus, budget, message, tmp_path):
    package, policy = tmp_path / "p.yaml", tmp_path / "site.yaml"
    Compiler().compile(gpus, str(package))
    policy.write_text(f"prices: {{nvidia.com/gpu: 2.5}}\nbudget: {budget}")

    def plan(count):
        words = ["plan", package, "--policy", policy, "-p", f"count={count}", "--strict"]
        return CliRunner().invoke(main, list(map(str, words)))

    assert plan(2).exit_code == 0
    assert (plan(32).exit_code, message in plan(32).stdout) == (1, True)


def test_a_peak_that_is_not_yet_known_does_not_pass_for_one_within_the_budget():
    @dsl.pipeline(name="open")
    def pipeline(count: int):
        sized(train(), gpu=count)

    [problem] = preview(pipeline, policy={"budget": {"nvidia.com/gpu": 4}}).problems

    assert (problem.severity, "may pass the policy's 4" in problem.message) == ("warning", True)


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ({"budget": {"hourly_cost": 5}}, "budget: hourly_cost needs prices"),
        ({"budget": {"gpus": 5}}, "budget.gpus: 'gpus' is not a resource name"),
        ({"on_oom": {"factor": 1}}, "on_oom: 1.* is not a usable factor"),
        ({"on_oom": {"exit_codes": [0]}}, r"on_oom: \[0\] is not a list of exit codes"),
        ({"gpu_types": {"l4": {"memory": "24"}}}, "gpu_types.l4.memory: '24' has no unit"),
    ],
)
def test_a_mistake_in_the_policy_is_named(policy, message):
    with pytest.raises(ResourceError, match=message):
        Compiler(policy=policy)


@pytest.mark.parametrize("script", ['printf 3Gi > "$0"', "exit 3"])
@pytest.mark.parametrize(
    "site", [{"on_oom": {"retries": 1}, "record": True, "images_with_sh": ["*"]}, CEILING]
)
def test_a_package_under_a_policy_has_a_step_run_once(script, site, tmp_path):
    command = ["sh", "-c", f"echo ran >> {tmp_path}/runs; {script}", {"outputPath": "size"}]
    measure = {
        "name": "measure",
        "outputs": [{"name": "size", "type": "String"}],
        "implementation": {"container": {"image": "busybox", "command": command}},
    }

    @dsl.pipeline(name="once")
    def pipeline():
        size = sized(components.load_component_from_text(json.dumps(measure))(), memory="1Gi")
        sized(train(), memory=size.outputs["size"])

    Compiler().compile(pipeline, str(tmp_path / "p.yaml"))
    plan = preview(tmp_path / "p.yaml", policy=site, run=True)

    assert (tmp_path / "runs").read_text() == "ran\n"
    assert len(plan.problems) == (script == "exit 3")
    assert plan.failed or plan.step("train").limits["memory"] == "3Gi"
