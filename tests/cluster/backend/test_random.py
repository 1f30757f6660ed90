"""Random pipelines, whose right sizes the generator knows."""

import pytest

from tests.cluster.harness.kfp_runs import IS_KFP2
from tests.cluster.harness.planned import assert_as_planned
from tests.random_pipelines import generate, pods_in

pytestmark = pytest.mark.node

PIPELINES = 10  # For each KFP.
BATCH = 5  # Runs at a time.


@pytest.mark.parametrize("first", range(0, PIPELINES, BATCH))
def test_random_pipelines(kfp, first, tmp_path):
    submitted = []
    for seed in range(first, first + BATCH):
        case = generate(seed, kfp=2 if IS_KFP2 else 1, max_pods=3)
        file = tmp_path / f"seed_{seed}.py"
        file.write_text(case.source)
        submitted.append((file, case, kfp.submit(kfp.compile(f"{file}:pipeline"), case.parameters)))

    for file, case, run in submitted:
        print(f"checking {file}")
        assert_as_planned(run)
        assert pods_in(pod["spec"] for pod in run.pods()) == case.pods
