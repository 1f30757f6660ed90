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
    "no-defaults": lambda task, size: set_resources(task, memory=size, on_oom=Grow()),
}
# The site's count of retries, and how many of the step's pods end in Error.
USUAL = (2, 1)
SITES = {"no-defaults": (None, 1), "run-time": (4, 4)}


def test_after_an_error_only_that_step_runs_again_and_at_the_same_size(api):
    space = start_controller(api)
    for case, sized in CASES.items():

        def pipeline(size: str = "128Mi"):
            sized(train().after(report()), size)  # noqa: B023

        workflow = compiled(pipeline) | {"metadata": {"name": case}}
        if limit := SITES.get(case, USUAL)[0]:
            strategy = KFP_DEFAULTS["retryStrategy"] | {"limit": limit}
            workflow["spec"]["templateDefaults"] = {"retryStrategy": strategy}
        api.create(workflow, space)
    started = {case: [] for case in CASES}

    def all_ended():
        for pod in api.list("Pod", space):
            if pod["status"]["phase"] == "Pending":
                case = pod["metadata"]["labels"]["workflows.argoproj.io/workflow"]
                started[case].append(sizes(pod["spec"]).get("limits.memory", 0) / 2**20)
                fails = 0 < started[case].count(128) <= SITES.get(case, USUAL)[1]
                end = INIT_FAILED if fails else SUCCEEDED
                api.patch("Pod", f"{pod['metadata']['name']}/status", end, space)
        phases = [each.get("status", {}).get("phase") for each in api.list("Workflow", space)]
        return {"Succeeded", "Failed", "Error"}.issuperset(phases)

    wait_until(all_ended, "the runs to end", timeout=120, explain=lambda: str(started))

    others = {"no-defaults": [0, 128], "run-time": [0, *[128] * 5]}
    assert started == {case: [0, 128, 128] for case in CASES} | others
