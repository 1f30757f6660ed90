"""Choices, the policy, the recorder and growth in a job."""

import subprocess

import pytest
from kfp import dsl

from kfp_resources import Grow, ResourceError, job_op, lookup, preview, quantity, when
from kfp_resources.errors import NotRecordedWarning
from kfp_resources.jobs import Job
from kfp_resources.jobs.blueprint import Blueprint
from kfp_resources.jobs.launcher import Invocation
from kfp_resources.jobs.status import Failure
from kfp_resources.jobs.step import launcher_step
from kfp_resources.jobs.torchrun import warnings_for
from kfp_resources.package.jobs import JobStep
from kfp_resources.package.model import Options
from kfp_resources.pod import shell
from kfp_resources.sizes.formula import dict_field
from tests.jobs.support import expand, invocation, job, launched, pod_specs, role, run_time, under

IS_BIG = quantity(run_time("n")) > 30
H100 = {"node_selector": {"card": "h100"}, "tolerations": [{"key": "gpu", "operator": "Exists"}]}
GPU_TYPES = under(gpu_types={"h100": H100, "l4": {"node_selector": {"card": "l4"}}})


def pod(definition, options=None, **values):
    return pod_specs(launched(definition, options=options, **values)[0])[0]


def resources(definition, options=None, **values):
    return pod(definition, options, **values)["containers"][0]["resources"]


@pytest.mark.parametrize(
    ("n", "queue", "limits", "args"),
    [
        ("70", "big", {"amd.com/gpu": "8"}, ["--shard", "140"]),
        ("8", "small", {"nvidia.com/gpu": "1"}, ["", "none"]),
    ],
)
def test_choices_give_sizes_and_text(n, queue, limits, args):
    worker = role(
        gpu=when(IS_BIG, 8, 1),
        gpu_vendor=when(IS_BIG, "amd", "nvidia"),
        args=[when(IS_BIG, "--shard", ""), when(IS_BIG, quantity(run_time("n")) * 2, "none")],
        node_selector={"pool": when(IS_BIG, "big", "small")},
    )
    definition = Job("j", [worker], queue=lookup(run_time("n"), {"70": "big"}, default="small"))

    manifest = launched(definition, n=n)[0]

    (spec,) = pod_specs(manifest)
    assert manifest["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] == queue
    assert spec["nodeSelector"] == {"pool": queue}
    assert (spec["containers"][0]["resources"]["limits"], spec["containers"][0]["args"]) == (
        limits,
        args,
    )


def test_bad_text_in_a_branch_is_refused_before_the_run():
    with pytest.raises(ResourceError, match="queue: 'Not Valid' is not a Kubernetes name"):
        Job("j", [role()], queue=when(IS_BIG, "Not Valid", "small"))


def test_fields_of_one_dict_share_an_input():
    size, note = (dict_field(run_time("config"), key) for key in ("memory", "note"))
    definition = job(memory=size, args=[note])

    container = pod(definition, config='{"memory": "2Gi", "note": "$(HOME) $"}')["containers"][0]

    assert len(launcher_step(definition).inputs) == 1
    assert container["resources"]["limits"] == {"memory": "2Gi"}
    assert expand(container["args"][0], {"HOME": "/root"}) == "$(HOME) $"


@pytest.mark.parametrize("wanted", ["h100", run_time("t"), lookup(run_time("t"), {"h100": "h100"})])
def test_gpu_type_adds_to_the_roles_own_placement(wanted):
    definition = job(
        gpu=1, gpu_type=wanted, node_selector={"zone": "a"}, tolerations=[{"key": "b"}]
    )

    spec = pod(definition, GPU_TYPES, t="h100")

    assert spec["nodeSelector"] == {"zone": "a", "card": "h100"}
    assert spec["tolerations"] == [{"key": "b"}, *H100["tolerations"]]


@pytest.mark.parametrize(
    ("name", "selector"), [("L4", {"nvidia.com/gpu.product": "L4"}), ("", None)]
)
def test_gpu_type_with_no_table_is_a_label(name, selector):
    assert pod(job(gpu_type=run_time("t")), t=name).get("nodeSelector") == selector


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"gpu_type": "a100"}, "'a100' is not one of .* Use one of h100, l4"),
        ({"gpu_type": run_time("t")}, "'t4' is not one of .* Use one of h100, l4"),
        ({"gpu_type": "l4", "node_selector": run_time("s")}, "l4 needs nodes with card=l4"),
    ],
)
def test_gpu_type_that_cannot_be_met_is_refused(settings, words):
    with pytest.raises(ResourceError, match=f"role 'worker', gpu_type: {words}"):
        pod(job(**settings), GPU_TYPES, t="t4", s='{"card": "h100"}')


def test_defaults_and_the_ceiling_hold_in_the_run():
    policy = under(defaults={"cpu": "250m", "memory": "1Gi"}, ceiling={"memory": "4Gi"})
    definition = job(memory=quantity(run_time("m")) * 2, shm="6Gi")

    spec = pod(definition, policy, m="1Ti")

    sizes = {"memory": "4Gi", "cpu": "250m"}
    assert spec["containers"][0]["resources"] == {"requests": sizes, "limits": sizes}
    assert spec["volumes"][0]["emptyDir"]["sizeLimit"] == "6Gi"


def test_ceiling_refuses_only_the_device_that_it_names():
    definition = job(gpu=run_time("n"), gpu_vendor=run_time("v"))
    policy = under(ceiling={"nvidia.com/gpu": 8})

    assert resources(definition, policy, n="9", v="amd")["limits"] == {"amd.com/gpu": "9"}
    with pytest.raises(ResourceError, match=r"role 'worker', .*'9' is above the policy's ceiling"):
        resources(definition, policy, n="9", v="nvidia")


def test_shm_above_a_lowered_limit_gets_a_warning():
    call = invocation(job(memory="8Gi", shm="4Gi"), options=under(ceiling={"memory": "2Gi"}))

    lowered, warning = warnings_for(Blueprint.of(call.outline, {}))

    assert lowered == "role 'worker', memory: it is lowered from 8Gi by the policy's ceiling."
    assert warning.startswith("role 'worker', shm: 4Gi is above the memory limit, 2Gi")


@pytest.mark.parametrize(
    ("n", "words"), [("1", ["32Gi", "16Gi", "4"]), ("4", ["64Gi", "32Gi", "8"])]
)
def test_a_role_is_told_the_size_that_the_ceiling_leaves_it(n, words):
    memory, cores = quantity(run_time("n")) * "32Gi", quantity(run_time("n")) * 4
    args = [memory, memory / 2, run_time("n")]
    definition = job(memory=memory, cpu=cores, args=args, env={"THREADS": cores})

    (container,) = pod(definition, under(ceiling={"memory": "64Gi", "cpu": 8}), n=n)["containers"]

    assert container["resources"]["limits"]["memory"] == words[0]
    assert [*container["args"], container["env"][-1]["value"]] == [*words[:2], n, words[2]]


@pytest.mark.parametrize(
    ("m", "c", "words"),
    [
        ("128Gi", "16", ["64Gi", "--heap=64Gi", "64Gi in 7500m"]),
        ("128Gi", "500m", ["64Gi", "--heap=64Gi", "64Gi in 500m"]),
        ("1073741824", "8", ["1073741824", "--heap=1073741824", "1073741824 in 7500m"]),
        ("1.5Gi", "2", ["1.5Gi", "--heap=1.5Gi", "1.5Gi in 2"]),
    ],
)
def test_text_is_told_a_lowered_size_and_keeps_any_other_as_typed(m, c, words):
    memory, cores = run_time("m"), run_time("c")
    args = [memory, f"--heap={memory}"]
    definition = job(memory=memory, cpu=cores, args=args, env={"ROOM": f"{memory} in {cores}"})
    policy = under(ceiling={"memory": "64Gi", "cpu": 7.5})

    (container,) = pod(definition, policy, m=m, c=c)["containers"]

    assert [*container["args"], container["env"][-1]["value"]] == words


@pytest.mark.parametrize(
    ("memory", "word", "told"),
    [
        (f"{run_time('n')}G", f"--heap={run_time('n')}G", "--heap=4Gi"),
        (f"{run_time('n')}G", f"--disk={run_time('n')}Gi", "--disk=70Gi"),
        (f"{run_time('n')}G", when(IS_BIG, f"-m {run_time('n')}G", "none"), "-m 4Gi"),
        (when(IS_BIG, "1Ti", "1Gi"), when(IS_BIG, "1Ti", "1Gi"), "4Gi"),
    ],
)
def test_only_a_whole_size_is_replaced_in_an_argument(memory, word, told):
    spec = pod(job(memory=memory, args=[word]), under(ceiling={"memory": "4Gi"}), n="70")

    assert spec["containers"][0]["args"] == [told]


def test_a_size_that_is_unset_is_refused_rather_than_unlimited():
    with pytest.raises(ResourceError, match="role 'worker', memory request: '' is empty"):
        pod(job(memory=run_time("m")), under(ceiling={"memory": "2Gi"}), m="")


def test_shm_above_the_authors_own_limit_is_refused_in_the_run():
    with pytest.raises(ResourceError, match="shm: '4Gi' is above the memory limit 3Gi"):
        pod(job(memory=run_time("m"), shm="4Gi"), under(ceiling={"memory": "2Gi"}), m="3Gi")


def test_plan_says_what_the_policy_and_each_choice_did():
    @dsl.pipeline(name="p")
    def pipeline(n: int = 70):
        job_op(job(memory=(None, when(quantity(n) > 30, "1Ti", "1Gi"))))

    plan = preview(pipeline, policy={"defaults": {"cpu": "250m"}, "ceiling": {"memory": "4Gi"}})

    assert {each.field: (each.value, each.origin) for each in plan.objects[0].sources} == {
        "role 'worker', replicas": ("1", "literal"),
        "role 'worker', memory limit": (
            "4Gi",
            "when(n > 30, 1Ti, 1Gi), with n=70; n > 30 is true;"
            " lowered from 1Ti by the policy's ceiling",
        ),
        "role 'worker', cpu limit": ("250m", "policy default"),
        "role 'worker', cpu request": ("250m", "policy default"),
    }


def test_plan_shows_a_roles_formula_while_its_value_is_unknown():
    @dsl.pipeline(name="p")
    def pipeline(n: int):
        job_op(job(memory=quantity(n) * "3Gi" + "1Gi", replicas=n))

    origins = {each.field: each.origin for each in preview(pipeline).objects[0].sources}

    assert origins["role 'worker', memory limit"] == "n * 3Gi + 1Gi"
    assert origins["role 'worker', replicas"] == "parameter n"


def test_plan_shows_each_run_time_mount_and_the_text_around_a_size():
    @dsl.pipeline(name="p")
    def pipeline(n: int = 3, data: str = "images", out: str = "models"):
        job_op(job(memory=f"{n}Gi", mounts={"/data": data, "/out": out}))

    found = {each.field: each for each in preview(pipeline).objects[0].sources}

    assert found["role 'worker', memory limit"].origin == "{n}Gi, with n=3"
    assert found["role 'worker', mount claim"].value == "images, models"


@pytest.mark.parametrize(("image", "used"), [(None, "site/python:3"), ("own:1", "own:1")])
def test_helper_image_gives_way_to_the_authors(image, used):
    @dsl.pipeline(name="p")
    def pipeline():
        job_op(job(), image=image)

    (launcher,) = preview(pipeline, policy={"helper_image": "site/python:3"}).pods

    assert launcher.spec["containers"][0]["image"] == used


def test_recorded_worker_runs_its_command_and_prints_its_figures():
    definition = job(command=["sh", "-c", "echo $0; exit 3", run_time("x")])

    container = pod(definition, Options(record=True), x="a b")["containers"][0]
    done = subprocess.run(
        [expand(word, {}) for word in container["command"]], capture_output=True, text=True
    )

    assert (done.returncode, done.stdout) == (3, "a b\n")
    assert "step=train/worker" in done.stderr


def test_a_brought_shell_leaves_the_shared_memory_its_size():
    step = launcher_step(job(shm="1Gi"))
    launcher = {"command": step.command, "args": step.args({}, {}, "run")}
    packaged = JobStep.of(step.name, launcher)
    packaged.roles[0].record("p", has_gpus=False, shell_image="busybox")
    packaged.lower(Options())

    (group,) = Blueprint.of(Invocation.parse(launcher["args"]).outline, {}).groups

    sizes = [each["emptyDir"].get("sizeLimit") for each in group.template["spec"]["volumes"]]
    assert (group.container["command"][0], sizes) == (shell.BROUGHT, ["1Gi", None])


def test_role_that_opts_out_or_has_no_command_is_not_recorded():
    assert pod(job(record=False), Options(record=True))["containers"][0]["command"] == ["train"]
    with pytest.warns(NotRecordedWarning, match="train/worker"):
        assert "command" not in pod(job(command=None), Options(record=True))["containers"][0]


def attempts(definition, options=None, **values):
    call = invocation(definition, "jobset", options, **values)
    return Blueprint.of(call.outline, call.inputs).attempts()


@pytest.mark.parametrize(
    ("grow", "ceiling", "limits"),
    [
        (Grow(1.5, 2), {}, ["2Gi", "3Gi", "4608Mi"]),
        (Grow(up_to=run_time("most")), {}, ["2Gi", "4Gi", "5Gi"]),
        (Grow(), {"memory": "3Gi"}, ["2Gi", "3Gi"]),
        (Grow(up_to=run_time("most")), {"memory": "1Gi"}, ["1Gi"]),
    ],
)
def test_growth_stops_at_its_bound_or_the_ceiling(grow, ceiling, limits):
    roles = [role(memory=run_time("m")), role("unlimited", memory=("1Gi", None))]

    ladder = attempts(Job("j", roles, on_oom=grow), under(ceiling=ceiling), m="2Gi", most="5Gi")

    sizes = [[g.template["spec"]["containers"][0]["resources"] for g in j.groups] for j in ladder]
    assert [worker for worker, _ in sizes] == [
        {"requests": {"memory": each}, "limits": {"memory": each}} for each in limits
    ]
    assert all(other == {"requests": {"memory": "1Gi"}} for _, other in sizes)


@pytest.mark.parametrize(
    ("sizes", "own", "limits"),
    [
        ({"memory": "1Gi"}, None, ["1Gi for worker", "3Gi for worker"]),
        ({"memory": "1Gi"}, Grow(retries=1), ["1Gi for worker", "2Gi for worker"]),
        ({}, None, [""]),
    ],
)
def test_the_policy_grows_a_job_that_has_a_limit_and_no_rule(sizes, own, limits):
    policy = under(on_oom={"factor": 3, "retries": 1})

    ladder = attempts(Job("j", [role(**sizes)], on_oom=own), policy)

    assert [each.memory_limits() for each in ladder] == limits


@pytest.mark.parametrize("memory", ["8Gi", run_time("m")])
def test_the_policys_bound_on_growth_lowers_no_role(memory):
    definition = Job("j", [role("big", memory=memory), role("small", memory="2Gi")])

    ladder = attempts(definition, under(on_oom={"up_to": "4Gi"}), m="8Gi")

    limits = ["8Gi for big, 2Gi for small", "8Gi for big, 4Gi for small"]
    assert [each.memory_limits() for each in ladder] == limits


@pytest.mark.parametrize(("code", "grows"), [(247, True), (1, False), (None, False)])
def test_a_programs_own_exit_code_asks_for_memory(code, grows):
    first, *_ = attempts(Job("j", [role(memory="1Gi")], on_oom=Grow(exit_codes=[247])))

    assert first.needs_memory(Failure("", "", "", "", "", exit_code=code)) is grows


def test_growth_needs_a_limit_which_may_be_the_policys_default():
    definition = Job("j", [role()], on_oom=Grow(retries=1))

    assert (
        attempts(definition, under(defaults={"memory": "1Gi"}))[1].memory_limits()
        == "2Gi for worker"
    )
    with pytest.raises(ResourceError, match="on_oom: no role has a memory limit"):
        attempts(definition)
