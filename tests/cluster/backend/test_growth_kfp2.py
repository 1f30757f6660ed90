"""Steps grow behind KFP 2's backend, after real kills. Many cases share a run, for speed."""

import pytest
from kfp import dsl, kubernetes

from kfp_resources import Compiler, Grow, quantity, set_resources
from kfp_resources.pod.growth import OFF, STEP_NAME
from kfp_resources.sizes.learnt import LearntMemory, LearntSizes, LearntStep
from tests.cluster.backend.steps import MI, step
from tests.cluster.harness.cluster import rule
from tests.cluster.harness.planned import sizes
from tests.cluster.harness.waiting import wait_until

pytestmark = pytest.mark.node

component = dsl.component(base_image="python:3.11", install_kfp_package=False)

# A file in memory belongs to no process, so the kernel kills the largest: KFP's launcher or Argo's.
FILLS_SHM = 'echo "told $KFP_RESOURCES_MEMORY"; dd if=/dev/zero of=/dev/shm/x bs=1M count=200'
IF_SMALL = '[ "$KFP_RESOURCES_MEMORY" -gt 250000000 ] || '


@component
def hold(mib: int, data: dsl.Output[dsl.Dataset]):
    with open(data.path, "w") as file:  # noqa: PTH123
        file.write(f"held {len(b'x' * (mib << 20)) >> 20}")


@component
def show(data: dsl.Input[dsl.Dataset]):
    with open(data.path) as file:  # noqa: PTH123
        print(file.read())


def mebibytes(run, name, key="limits.memory"):
    return [sizes(pod["spec"])[key] / MI for pod in run.pods(name)]


def planned_mebibytes(run, name):
    pods = [pod for pod in run.plan()["pods"] if pod["step"] == name]
    return [sizes(pod["spec"])["limits.memory"] / MI for pod in pods]


@dsl.pipeline(name="inner")
def inner(item: int):
    memory = quantity(item) * "1Mi"
    set_resources(step("whole", FILLS_SHM), memory=memory, shm="256Mi", on_oom=Grow(), expose=True)


@dsl.pipeline(name="grows")
def grows(most: str = "700Mi"):
    last = set_resources(step("last", IF_SMALL + "exit 247"), memory="150Mi", expose=True)
    with dsl.ExitHandler(set_resources(last, on_oom=Grow(exit_codes=[247]))):
        task = set_resources(hold(mib=450), memory=("100Mi", "200Mi"), on_oom=Grow(up_to=most))
        kubernetes.add_pod_label(task, "team", "vision")
        show(data=task.outputs["data"])
        with dsl.ParallelFor([160]) as item:
            inner(item=item)


@dsl.pipeline(name="fails")
def fails():
    script = IF_SMALL + "sh -c 'kill -9 $PPID'; echo OOMKilled; exit 3"
    buggy = step("buggy", script).set_retry(1)
    set_resources(buggy, memory="150Mi", on_oom=Grow(), expose=True)


def test_only_a_lack_of_memory_brings_the_next_size(kfp):
    run, failing = kfp.submit(grows), kfp.submit(fails)

    assert run.wait().state == "SUCCEEDED", run.describe()
    assert mebibytes(run, "hold") == [200, 400, 700] == planned_mebibytes(run, "hold")[:3]
    assert mebibytes(run, "hold", "requests.memory") == [100, 200, 400]
    assert "OOMKilled (exit code 1)" in run.messages("hold")[0]  # Only the child was killed.
    assert run.pods("hold")[-1]["metadata"]["labels"]["team"] == "vision"
    assert "held 450" in run.logs("show")
    assert mebibytes(run, "whole") == [160, 320]
    assert "exit code 137" in run.messages("whole")[0]
    assert f"told {320 * MI}" in run.logs("whole")
    assert mebibytes(run, "last") == [150, 300]
    assert failing.wait().state == "FAILED"
    assert mebibytes(failing, "buggy") == [150, 300, 150, 300]  # Twice, as `set_retry` says.


def test_a_limit_goes_down_only_in_a_run_that_may_edit_its_workflow(kfp):
    @dsl.pipeline(name="learnt")
    def pipeline():
        hold(mib=300).set_memory_limit("600Mi").set_caching_options(False)

    learnt = LearntSizes({"hold": LearntStep(5, LearntMemory(200 * MI))}, limits=True)
    account = "may-only-read"
    rules = [rule("", "secrets configmaps pods", "get"), rule("argoproj.io", "workflows", "get")]
    rules.append(rule("argoproj.io", "workflowtaskresults", "create patch"))
    kfp.node.service_account(account, kfp.namespace, rules)
    allowed = kfp.submit(pipeline, compiler=Compiler(sizes=learnt))
    narrow = kfp.submit(allowed.package, service_account=account)
    asked = kfp.submit(fails, service_account=account)

    assert allowed.wait().state == "SUCCEEDED", allowed.describe()
    assert mebibytes(allowed, "hold") == [200, 400] == planned_mebibytes(allowed, "hold")[:2]
    assert narrow.wait().state == "SUCCEEDED", narrow.describe()
    assert mebibytes(narrow, "hold") == [600]
    assert OFF in narrow.logs(STEP_NAME)
    assert asked.wait().state == "FAILED"
    assert "get and patch workflows.argoproj.io" in asked.messages(STEP_NAME)[0]
    assert not asked.pods("buggy")


def test_the_site_retries_a_lost_pod_at_its_size_and_no_other_step(kfp):
    @dsl.pipeline(name="loses-a-pod")
    def pipeline():
        slow = step("slow", "sleep 20").after(step("before"))
        set_resources(slow, memory="150Mi", on_oom=Grow())

    run = kfp.submit(pipeline, enable_caching=False)

    def running():
        return [node for node in run.nodes("slow") if node["phase"] == "Running"]

    run.lose(*wait_until(running, "its pod", timeout=180, explain=run.describe))

    assert run.wait().state == "SUCCEEDED", run.describe()
    assert [node["phase"] for node in run.nodes("slow")] == ["Error", "Succeeded"]
    assert mebibytes(run, "slow") == [150]
    assert len(run.pods("before")) == 1
