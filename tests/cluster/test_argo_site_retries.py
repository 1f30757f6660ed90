"""A step that grows keeps the retries that its site gives every step after an Error.

Argo's controller runs with no node, and the test writes each pod's status.
"""

from kfp_resources import Grow, set_resources
from tests.cluster.harness.nodeless import INIT_FAILED, KFP_DEFAULTS, SUCCEEDED, start_controller
from tests.cluster.harness.waiting import wait_until
from tests.support import compiled, report, sizes, train

CASES = {
    "plain": lambda task, size: set_resources(task, memory="128Mi"),
    "grow": lambda task, size: set_resources(task, memory="128Mi", on_oom=Grow()),
    "run-time": lambda task, size: set_resources(task, memory=size, on_oom=Grow()),
    "retry": lambda task, size: set_resources(task.set_retry(2), memory=size, on_oom=Grow()),
    "no-defaults": lambda task, size: set_resources(task, memory="128Mi", on_oom=Grow()),
}


def test_after_an_error_only_that_step_runs_again_and_at_the_same_size(api):
    space = start_controller(api)
    for case, sized in CASES.items():

        def pipeline(size: str = "128Mi"):
            sized(train().after(report()), size)  # noqa: B023

        workflow = compiled(pipeline) | {"metadata": {"name": case}}
        if case != "no-defaults":
            workflow["spec"]["templateDefaults"] = KFP_DEFAULTS
        api.create(workflow, space)
    started = {case: [] for case in CASES}

    def all_ended():
        for pod in api.list("Pod", space):
            if pod["status"]["phase"] == "Pending":
                earlier = started[pod["metadata"]["labels"]["workflows.argoproj.io/workflow"]]
                earlier.append(sizes(pod["spec"]).get("limits.memory", 0) / 2**20)
                end = INIT_FAILED if len(earlier) == 2 else SUCCEEDED
                api.patch("Pod", f"{pod['metadata']['name']}/status", end, space)
        phases = [each.get("status", {}).get("phase") for each in api.list("Workflow", space)]
        return {"Succeeded", "Failed", "Error"}.issuperset(phases)

    wait_until(all_ended, "the runs to end", timeout=120, explain=lambda: str(started))

    assert started == {case: [0, 128, 128] for case in CASES} | {"no-defaults": [0, 128]}
