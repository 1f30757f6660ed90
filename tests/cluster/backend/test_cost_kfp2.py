"""What a run-time size adds to a run. With `pytest -s` it prints the table of `make bench`."""

from datetime import datetime

import pytest
from kfp import dsl

from kfp_resources import Compiler, quantity, set_resources
from tests.cluster.backend.steps import MI, step
from tests.cluster.harness.planned import limits

pytestmark = pytest.mark.node

TASKS = 3


def pods_and_seconds(kfp, memory_for, **options):
    """Runs a chain of tasks. Drivers count as pods."""

    @dsl.pipeline(name="cost")
    def pipeline(n: int = 2):
        tasks = []
        for i in range(TASKS):
            tasks.append(set_resources(step(f"task-{i}"), memory=memory_for(n)).after(*tasks[-1:]))

    run = kfp.submit(pipeline, compiler=Compiler(**options), enable_caching=False)

    assert run.wait().state == "SUCCEEDED", run.describe()
    assert limits(run, "task-0") == [256 * MI]
    status = kfp.argo.refresh(run.workflow)["status"]
    start, end = (
        datetime.strptime(status[key], "%Y-%m-%dT%H:%M:%S%z") for key in ("startedAt", "finishedAt")
    )
    return len(kfp.argo.pods(run.workflow)), (end - start).total_seconds()


def test_a_size_that_follows_one_number_adds_no_pod(kfp):
    def formula(n):
        return quantity(n) * "128Mi"

    costs = {
        "`sizing_steps=True`": pods_and_seconds(kfp, formula, sizing_steps=True),
        "A selector": pods_and_seconds(kfp, formula),
    }
    base_pods, base_seconds = pods_and_seconds(kfp, lambda n: "256Mi")

    print("\n| KFP 2, for each sized task | Extra pods | Extra seconds |\n|---|---|---|")
    for name, (pods, seconds) in costs.items():
        extra = (pods - base_pods) / TASKS, (seconds - base_seconds) / TASKS
        print(f"| {name} | {extra[0]:g} | {extra[1]:.1f} |")
    print(f"\nWith literal sizes, the {TASKS} tasks took {base_pods} pods and {base_seconds:g} s.")
    assert [pods - base_pods for pods, _ in costs.values()] == [2 * TASKS, 0]
