"""What users stored with the first release still gives what it gave then."""

import json
import re
from pathlib import Path

import pytest
from click.testing import CliRunner

from kfp_resources.cli import main
from kfp_resources.sizes.kubernetes import pod_totals

RELEASED = Path(__file__).parents[2] / "test_data" / "released"
PARAMETER_FILE = ["--params-file", RELEASED / "parameters.yaml"]
JOB_SIZES = ["--set-output", "measure.workers=3", "--set-output", "measure.bytes=1000000000"]
SHARDS = '[{"id": "a", "name": "a", "cpu": "250m", "mebibytes": 128}]'

# Each package, with the options that its plan was made with.
KFP1_PACKAGES = {
    "v1/gpus.yaml": ["-p", "gpus=2", "-p", "vendor=amd"],
    "v1/grow_on_oom.zip": [],
    "v1/formula.yaml": ["--run"],
    "v1/runtime_resource_request.yaml": [],
    "v1/distributed_job.tar.gz": [*PARAMETER_FILE, *JOB_SIZES],
    "v2-compatible/shards.yaml": ["--set-output", f"list-shards.Output={SHARDS}"],
    "v2-compatible/sidecar_shm.yaml": [],
    "v2-compatible/distributed_job.zip": [*PARAMETER_FILE, *JOB_SIZES],
}
KFP2_PACKAGES = {
    "kfp2/gpus.zip": ["-p", "gpus=4"],
    "kfp2/shards.yaml": ["--set-output", f"list-shards.Output={SHARDS}"],
    "kfp2/runtime_resource_request.yaml": [],
    "kfp2/distributed_job.tar.gz": [*PARAMETER_FILE, "--set-output", "count-workers.Output=3"],
}
PACKAGES = KFP1_PACKAGES | KFP2_PACKAGES
# The release's plan missed that this package fails behind KFP's backend.
NEW_ERRORS = {"kfp2/gpus.zip": ["sizes-for-train"]}
ROLE_ORIGINS = {
    "measure.bytes * 3 + 1Gi, with measure.bytes=1000000000": "output measure.bytes",
    "gpus * 16Gi, with gpus=1": "parameter gpus (default)",
}
BACKENDS = ["job", "jobset", "volcano", "pytorchjob"]


def printed(*words, status=0):
    words = [*map(str, words), "--format", "json"]
    result = CliRunner().invoke(main, words, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return json.loads(result.stdout)


def without_new_keys(now, then):
    """Later releases may add keys anywhere but to a container's resources."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {
            key: value if key == "resources" else without_new_keys(value, then[key])
            for key, value in now.items()
            if key in then
        }
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return list(map(without_new_keys, now, then))
    return now


def plan_file(package):
    return RELEASED / f"{package.partition('.')[0]}.plan.json"


@pytest.mark.parametrize("package", PACKAGES)
def test_a_package_gives_the_same_plan(package):
    then = json.loads(plan_file(package).read_text())
    errors = [{"step": step, "severity": "error"} for step in NEW_ERRORS.get(package, [])]
    then["problems"] += errors

    now = printed("plan", RELEASED / package, *PACKAGES[package], status=int(bool(errors)))

    # A job's literal sizes now have sources too.
    for new, old in zip(now["objects"], then["objects"], strict=True):
        by_field = {source["field"]: source for source in new["sources"]}
        new["sources"] = [by_field[source["field"]] for source in old["sources"]]
        for source in new["sources"]:  # A role's origin now shows its formula.
            source["origin"] = ROLE_ORIGINS.get(source["origin"], source["origin"])
    # A grown attempt's origin now says that it has grown.
    for source in (source for pod in now["pods"] for source in pod["sources"]):
        source["origin"] = re.sub("; grown by.*", "", source["origin"])
        source["origin"] = re.sub("^grown by.*", "literal", source["origin"])
    assert without_new_keys(now, then) == then


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_job_file_gives_the_same_objects(backend):
    then = json.loads((RELEASED / f"job-{backend}.json").read_text())

    now = printed("job", "render", RELEASED / "job.yaml", "--backend", backend)

    assert without_new_keys(now, then) == then


@pytest.mark.parametrize("package", PACKAGES)
def test_a_package_keeps_its_sizes_when_it_is_compiled_again(package, tmp_path):
    def sizes(pods):
        steps = (pod for pod in pods if not pod["step"].startswith("sizes-for-"))
        return [(pod["step"], pod_totals(pod["spec"], "limits")) for pod in steps]

    again = tmp_path / "again.yaml"
    words = ["compile", str(RELEASED / package), "-o", str(again), "--record"]
    assert CliRunner().invoke(main, words, catch_exceptions=False).exit_code == 0

    then = json.loads(plan_file(package).read_text())
    assert sizes(printed("plan", again, *PACKAGES[package])["pods"]) == sizes(then["pods"])


def test_a_history_of_the_second_release_opens_whole():
    history = RELEASED / "9284fcd" / "history.csv"

    total = printed("usage", "--history", history)["total"]

    assert (total["attempts"], total["kills"]) == (23, 1)
    assert printed("learn", history)["steps"].keys() == {"embed", "merge", "tokenize"}
