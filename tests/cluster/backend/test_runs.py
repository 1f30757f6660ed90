"""What becomes of a sized run that is repeated, refused or stopped."""

import pytest
from kfp import dsl

from kfp_resources import Job, Role, job_op, quantity, set_resources
from tests.cluster.backend.steps import MI, compiler_for, every_mode, producer, step
from tests.cluster.harness import images
from tests.cluster.harness.kfp_runs import IS_KFP2
from tests.cluster.harness.kfp_servers import IS_BACKEND2
from tests.cluster.harness.planned import assert_as_planned, limits
from tests.cluster.harness.waiting import wait_until

pytestmark = pytest.mark.node


def test_one_step(kfp):
    @dsl.pipeline(name="one-step")
    def pipeline(memory: str = "1Gi"):
        set_resources(
            step("train", "cat /sys/fs/cgroup/memory/memory.limit_in_bytes"), memory=memory
        )

    run = kfp.submit(pipeline, {"memory": "200Mi"})

    assert_as_planned(run)
    assert str(200 * MI) in run.logs("train").splitlines()
    assert run.messages() == []
    with pytest.raises(AssertionError, match=r"train got .* but the plan has"):
        assert_as_planned(run, "--param", "memory=201Mi")


def test_a_second_run_with_the_cache_on_and_off(kfp):
    @dsl.pipeline(name="repeated")
    def pipeline(mebibytes: int = 160):
        set_resources(step("train"), memory=f"{mebibytes}Mi")
        tidy = set_resources(step("tidy"), memory=quantity(mebibytes) * "2Mi")
        with dsl.ExitHandler(tidy):
            step("work")

    @dsl.pipeline(name="repeated")
    def all_in_the_handler(mebibytes: int = 160):
        with dsl.ExitHandler(set_resources(step("tidy"), memory=quantity(mebibytes) * "2Mi")):
            set_resources(step("train"), memory=f"{mebibytes}Mi")

    chosen = pipeline if IS_KFP2 else all_in_the_handler  # KFP 1.8 allows no step outside.
    assert_as_planned(kfp.submit(chosen))

    same = kfp.submit(chosen, enable_caching=True)
    larger = kfp.submit(chosen, {"mebibytes": 200}, enable_caching=True)
    uncached = kfp.submit(chosen, enable_caching=False)

    for run in (same, larger, uncached):
        assert run.wait().state == "SUCCEEDED", run.describe()
    assert (limits(larger, "train"), limits(larger, "tidy")) == ([200 * MI], [400 * MI])
    assert (limits(uncached, "train"), limits(uncached, "tidy")) == ([160 * MI], [320 * MI])
    if IS_KFP2:
        assert (same.pods("train"), same.pods("tidy")) == ([], [])
    else:
        assert_as_planned(same)  # The cache of KFP 1.8 is a server that does not run here.


@every_mode
def test_a_refused_size_says_why_and_repeats_nothing(kfp, mode):
    def sized_by_a_bad_output():
        memory = producer("measure", memory=("String", "512m")).outputs["memory"]
        # For a whole string KFP 2's driver has the reason in its log; see test_selectors_kfp2.py.
        set_resources(step("train"), memory=quantity(memory) * 1 if IS_KFP2 else memory)

    @dsl.pipeline(name="refused")
    def flat():
        sized_by_a_bad_output()

    @dsl.pipeline(name="refused-in-a-group")
    def grouped(count: int = 1):
        with dsl.Condition(count > 0):
            sized_by_a_bad_output()

    compiler = compiler_for(mode)
    runs = [kfp.submit(each, compiler=compiler, enable_caching=False) for each in (flat, grouped)]

    for run in runs:
        problems = [each["message"] for each in run.plan("--run")["problems"]]
        assert run.wait().state == ("FAILED" if IS_BACKEND2 else "ERROR"), run.describe()
        assert any("512m" in message for message in problems)
        reasons = [text for text in run.messages() if "memory" in text and "512m" in text]
        assert len(reasons) == 1, run.describe()
        assert (len(run.pods("measure")), run.pods("train")) == (1, [])


def test_a_terminated_run_leaves_no_job(kfp):
    linger = ["sh", "-c", "trap 'exit 1' TERM; echo started; sleep 600 & wait"]

    @dsl.pipeline(name="terminated")
    def pipeline(workers: int = 2):
        job_op(Job("linger", [Role("worker", images.BUSYBOX, linger, replicas=workers)]))

    run = kfp.submit(pipeline)
    wait_until(lambda: "started" in run.logs("linger"), "a worker", explain=run.describe)
    assert len(run.workers()) == 2

    run.terminate()

    assert run.wait().state == "FAILED"
    wait_until(lambda: not run.workers(), "the job to go", timeout=60, explain=run.logs)
