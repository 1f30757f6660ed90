"""A step that is sized by the number of items in a list, or by the total size of artifacts."""

import json
import subprocess
import sys

import kfp
import pytest
import yaml
from kfp import components, dsl

from kfp_resources import (
    Compiler,
    Job,
    ResourceError,
    Role,
    job_op,
    length_of,
    lookup,
    preview,
    quantity,
    set_resources,
    size_of,
    when,
)
from kfp_resources.pod.size_of import COMMAND
from tests.oracles.argo_run import Run
from tests.oracles.selectors import checking_selectors

IS_KFP1 = kfp.__version__.startswith("1.")
only_kfp2 = pytest.mark.skipif(IS_KFP1, reason="KFP 1.8 has no dsl.Collected")
OPTIONS = (
    [{"mode": dsl.PipelineExecutionMode.V2_COMPATIBLE}] if IS_KFP1 else [{"sizing_steps": True}]
)

merge = components.load_component_from_text(
    "{name: merge, implementation: {container: {image: busybox, command: [merge]}}}"
)
shard = components.load_component_from_text("""
name: shard
outputs: [{name: names, type: JsonArray}, {name: data, type: Dataset}]
implementation:
  container:
    image: busybox
    command:
    - sh
    - -c
    - mkdir -p "${0%/*}" "${1%/*}"; printf '[1,[2,3]]' > "$0"; printf 12345 > "$1"
    - {outputPath: names}
    - {outputPath: data}
""")


@pytest.fixture(autouse=True)
def every_selector_agrees_with_its_mark():
    with checking_selectors():
        yield


@pytest.fixture(params=[{}, *OPTIONS], ids=str)
def plan(request, tmp_path):
    """Plans a pipeline whose body gets a list and a dict."""

    def planned(body, parameters=None, **options):
        @dsl.pipeline(name="lists")
        def pipeline(files: list = ["a", "b", "c"], config: dict = {"parts": [1, 2]}):  # noqa: B006
            body(files, config)

        Compiler(**request.param).compile(pipeline, str(tmp_path / "lists.yaml"))
        return preview(tmp_path / "lists.yaml", parameters, **options)

    return planned


@pytest.mark.parametrize(
    ("memory", "given", "expected"),
    [
        (lambda files, config: length_of(files) * "1Gi", None, "3Gi"),
        (lambda files, config: length_of(files) * "1Gi" + "1Gi", [], "1Gi"),
        (lambda files, config: quantity("6Gi") / length_of(files), ["a,b", {"c": [1]}], "3Gi"),
        (lambda files, config: quantity(length_of(files), unit="Mi"), list(range(500)), "500Mi"),
        (lambda files, config: when(length_of(files) == 3, "8Gi", "1Gi"), None, "8Gi"),
        (lambda files, config: lookup(length_of(files), {3: "8Gi"}, "1Gi"), None, "8Gi"),
        (lambda files, config: length_of(config["parts"]) * "1Gi", None, "2Gi"),
        (lambda files, config: length_of(files) * length_of(config["parts"]) * "1Gi", None, "6Gi"),
        (lambda files, config: length_of(shard().outputs["names"]) * "1Gi", None, "2Gi"),
        (lambda files, config: length_of([files, 1]) * "1Gi", None, "2Gi"),
    ],
)
def test_the_length_of_a_list(plan, memory, given, expected, tmp_path):
    parameters = {} if given is None else {"files": given}

    found = plan(lambda *p: set_resources(merge(), memory=memory(*p)), parameters, run=True)

    assert found.step("merge").limits["memory"] == expected
    if IS_KFP1:  # The guards agree.
        workflow = yaml.safe_load((tmp_path / "lists.yaml").read_text())
        texts = {name: json.dumps(value) for name, value in parameters.items()}
        outputs = {"parameters.shard-names": "[1,[2,3]]", "artifacts.shard-data": ""}
        spec = dict(Run(workflow, texts, lambda *_: outputs).pods)["merge"]
        assert (
            found.step("merge").limits["memory"]
            == spec["containers"][0]["resources"]["limits"]["memory"]
        )


def test_a_loop_items_list(plan):
    def body(files, config):
        with dsl.ParallelFor([{"parts": [1, 2]}]) as item:
            set_resources(merge(), gpu=length_of(item.parts))

    assert plan(body).step("merge").limits["nvidia.com/gpu"] == 2


def test_a_job_has_a_worker_for_each_item(plan):
    def body(files, config):
        job_op(Job("train", [Role("w", "busybox", ["true"], length_of(files), memory="1Gi")]))

    assert plan(body, {"files": [1, 2, 3, 4]}).peak["memory"] == "4Gi"


@pytest.mark.parametrize("parts", ["abc", {"a": 1}, None])
def test_what_is_no_list_in_the_run_is_refused(plan, parts):
    def body(files, config):
        set_resources(merge(), gpu=length_of(config["parts"]))

    [problem] = plan(body, {"config": {"parts": parts}}).problems

    assert "length_of(config['parts'])" in problem.message
    assert "Give a JSON list" in problem.message


@pytest.mark.parametrize(
    ("memory", "words"),
    [
        (lambda files: length_of("abc"), "abc is not a list"),
        (lambda files: length_of(quantity(files) * 2), "is not a list"),
        (lambda files: length_of(files) + "1Gi", "mixes bytes with a plain number"),
    ],
)
def test_what_is_refused_while_compiling(plan, memory, words):
    with pytest.raises(ResourceError, match=words):
        plan(lambda files, config: set_resources(merge(), memory=memory(files)))


@only_kfp2
def test_a_merge_is_sized_by_what_was_collected(plan):
    def body(files, config):
        with dsl.ParallelFor(files):
            made = shard().outputs
        names, data = dsl.Collected(made["names"]), dsl.Collected(made["data"])
        total = quantity(size_of(data)) * "1Mi"
        set_resources(merge(), memory=total, cpu=length_of(names), gpu=length_of(data))
        set_resources(shard(), cpu=length_of(names) * 2)

    found = plan(body, run=True)

    assert found.step("merge").limits == {"memory": "15Mi", "cpu": 3, "nvidia.com/gpu": 3}
    assert found.step("shard-2").limits["cpu"] == 6


def test_a_folder_that_was_stored_as_nothing_has_no_bytes(tmp_path):
    subprocess.run([sys.executable, *COMMAND[1:], tmp_path / "gone", tmp_path / "out"], check=True)

    assert (tmp_path / "out").read_text() == "0"
