"""What only KFP 2's packages have to get through the passes. The rest is in tests/both."""

import itertools
import json
import re

import pytest
import yaml
from kfp import components, dsl, kubernetes

from kfp_resources import Compiler, ResourceError, preview, set_resources
from kfp_resources.errors import PackageWarning
from tests.kfp2 import flows
from tests.kfp2.support import (
    IS_OLDEST_KFP,
    ROOT,
    STOCK_COMPILER,
    compile_text,
    compiled,
    limits,
    planned,
    train,
)

RELEASED = ROOT / "test_data" / "released" / "9284fcd" / "kfp2"
OPTIONS = {
    "plain": {},
    "options": {"policy": flows.POLICY, "sizes": flows.SIZES, "record": True},
    "steps": {"sizing_steps": True},
}
# What release 0.1 called the steps of `flows.shared`, from their source.
RELEASED_IDENTITIES = """
    measure-4f53cd measure-f36946 read-017e80 read-ecda38 use-2 use-2b6aad use-495cc5 use-49777c
    use-514d0e use-7a112d use-8aa3b3 use-aff3b7 use-b5e638 use-e7108c use-f4808e use-with-a-name
    write
""".split()  # noqa: SIM905


def pods(package):
    plan = preview(package, {"model": "70b"}, {"size-of.bytes": 1_000_000})
    # Under the policy, one item is passed a size that the ceiling lowers.
    assert all("6Gi, but the step is passed 9Gi" in each.message for each in plan.problems)
    found = [
        {"step": pod.step, "items": pod.items, "sizes": pod.spec["containers"][0]["resources"]}
        | {key: pod.spec.get(key) for key in ("nodeSelector", "tolerations")}
        for pod in plan.pods
    ]
    return in_order(found)


def in_order(found):
    steps = (each for each in found if not each["step"].startswith("sizes-for-"))
    return sorted(json.dumps(each, sort_keys=True) for each in steps)


def released_pods(name):
    return in_order(json.loads((RELEASED / f"{name}.plan.json").read_text())["pods"])


def saved(path, text):
    path.write_text(text)
    return path


def identities(text):
    return sorted(re.findall(r"step=([\w-]+)", text))


@pytest.mark.parametrize(("first", "second"), itertools.product(OPTIONS, repeat=2))
def test_a_package_gives_what_its_source_does(first, second, tmp_path):
    package = saved(tmp_path / "a.yaml", compile_text(flows.everything, Compiler(**OPTIONS[first])))
    compiler = Compiler(**OPTIONS[second])

    assert compile_text(package, compiler) == compile_text(flows.everything, compiler)


@pytest.mark.parametrize("name", OPTIONS)
def test_a_released_package_and_its_source_give_the_released_pods(name, tmp_path):
    now = saved(tmp_path / "a.yaml", compile_text(flows.everything, Compiler(**OPTIONS[name])))

    assert pods(RELEASED / f"{name}.zip") == released_pods(name)
    assert pods(now) == released_pods(name)


def test_a_released_package_takes_the_policy_and_the_recorder(tmp_path):
    site = Compiler(policy=flows.POLICY | {"gpu_types": {}}, record=True)
    released = saved(tmp_path / "a.yaml", compile_text(RELEASED / "plain.zip", site))
    source = saved(tmp_path / "b.yaml", compile_text(flows.everything, site))

    assert pods(released) == pods(source)
    # That release kept no trace of record=False in a package that was not recorded.
    assert set(identities(released.read_text())) > set(identities(source.read_text())) > {"index"}


def test_a_released_package_keeps_its_unrecorded_steps_unrecorded():
    site = Compiler(record=True)

    again = compile_text(RELEASED / "options.zip", site)

    assert identities(again) == identities(compile_text(flows.everything, site))


def test_a_released_package_loses_its_recorder_and_the_policys_sizes(tmp_path):
    plain = saved(tmp_path / "a.yaml", compile_text(RELEASED / "options.zip"))

    plan = preview(plain)
    assert identities(plain.read_text()) == []
    assert plan.step("write").limits == {}
    assert plan.step("index").limits["memory"] == "64Gi"


def test_released_sizes_find_their_steps_in_kfps_own_package(tmp_path):
    @dsl.pipeline
    def outer():
        flows.shared()

    learnt = {"samples": 5, "memory": {"base": "77Mi"}}
    sizes = {"steps": dict.fromkeys(RELEASED_IDENTITIES, learnt)}
    for pipeline in (flows.shared, outer):
        package = saved(tmp_path / "a.yaml", compile_text(pipeline, STOCK_COMPILER()))

        plan = preview(package, {}, {"measure-2.names": ["a"]}, sizes=sizes)

        assert not plan.problems
        assert {str(pod.requests["memory"]) for pod in plan.pods} == {"77Mi"}
        site = Compiler(record=True)
        assert identities(compile_text(package, site)) == identities(compile_text(pipeline, site))


def test_components_of_one_name_keep_their_released_sizes():
    def named_fit(word):
        @dsl.container_component
        def fit(note: str):
            return dsl.ContainerSpec("busybox", ["echo", word, note])

        return fit

    @dsl.pipeline
    def pipeline():
        named_fit("a")(note="a").set_display_name("First")
        named_fit("b")(note="b").set_display_name("Second")

    steps = {"fit-first": "1Gi", "fit-second": "2Gi"}
    sizes = {"steps": {k: {"samples": 5, "memory": {"base": v}} for k, v in steps.items()}}

    plan = preview(pipeline, sizes=sizes)

    assert [pod.requests["memory"] for pod in plan.pods] == ["1Gi", "2Gi"]


@pytest.mark.parametrize(
    "first", [STOCK_COMPILER, Compiler, lambda: Compiler(**OPTIONS["options"])]
)
def test_a_pipeline_loaded_inside_another_takes_the_options(first, tmp_path):
    loaded = components.load_component_from_text(compile_text(flows.everything, first()))

    def calling(inner):
        def outer(model: str = "8b"):
            inner(model=model)

        return dsl.pipeline(outer)

    for options in OPTIONS.values():
        texts = [compile_text(calling(x), Compiler(**options)) for x in (loaded, flows.everything)]
        one, other = (saved(tmp_path / f"{i}.yaml", text) for i, text in enumerate(texts))
        assert pods(one) == pods(other)
        assert identities(texts[0]) == identities(texts[1])


def test_a_package_with_only_the_older_fields_takes_the_ceiling(tmp_path):
    package = compiled(dsl.pipeline(lambda: train() and None, name="old"))
    container = package["deploymentSpec"]["executors"]["exec-train"]["container"]
    container["resources"] = {"memoryLimit": 8.0, "cpuLimit": 0.5}
    path = saved(tmp_path / "a.yaml", yaml.safe_dump(package))

    lowered = compiled(path, Compiler(policy={"ceiling": {"memory": "2G"}}))

    assert lowered["deploymentSpec"]["executors"]["exec-train"]["container"]["resources"] == {
        "cpuLimit": 0.5,
        "memoryLimit": 2.0,
        "resourceMemoryLimit": "2G",
    }


def test_tasks_that_share_a_component_get_sizes_of_their_own(tmp_path):
    package = compiled(dsl.pipeline(lambda: train(note="a") and None, name="shared"))
    tasks = package["root"]["dag"]["tasks"]
    tasks["again"] = tasks["train"] | {"taskInfo": {"name": "again"}}
    sizes = {"steps": {"again": {"samples": 5, "memory": {"base": "1Gi"}}}}

    plan = preview(saved(tmp_path / "a.yaml", yaml.safe_dump(package)), sizes=sizes, record=True)

    assert (plan.step("again").requests, plan.step("train").requests) == ({"memory": "1Gi"}, {})


def test_a_fault_that_only_the_source_can_mend_is_a_warning_in_a_package(tmp_path):
    @dsl.pipeline
    def pipeline(names: list):
        with dsl.ParallelFor(names) as outer, dsl.ParallelFor(names):
            train(note=outer)

    package = saved(tmp_path / "a.yaml", compile_text(pipeline, STOCK_COMPILER()))

    with pytest.warns(PackageWarning, match="cannot tell their items apart"):
        assert identities(compile_text(package, Compiler(record=True))) == ["train"]
    with pytest.raises(ResourceError, match="cannot tell their items apart"):
        compile_text(pipeline)


def test_an_input_that_only_learning_needs_may_be_unset():
    @dsl.pipeline
    def pipeline(rows: int = None):  # noqa: RUF013
        with dsl.ParallelFor([1]):
            set_resources(train(), memory="1Gi", scales_with=rows)

    assert limits(planned(pipeline), "memory") == ["1Gi"]


@pytest.mark.skipif(IS_OLDEST_KFP, reason="kfp 2.13 has no init containers")
def test_an_init_container_loses_the_policys_sizes(tmp_path):
    @dsl.pipeline
    def pipeline():
        kubernetes.add_init_container(train(), name="fetch", image="busybox")

    site = Compiler(policy=flows.POLICY)
    package = saved(tmp_path / "a.yaml", compile_text(pipeline, site))

    assert package.read_text().count("cpu: 250m") == 2
    assert compile_text(package) == compile_text(pipeline)


@pytest.mark.skipif(IS_OLDEST_KFP, reason="kfp 2.13 writes no Kubernetes manifests")
def test_a_manifest_takes_the_options(tmp_path):
    text = compile_text(flows.everything, STOCK_COMPILER(), kubernetes_manifest_format=True)
    site = Compiler(**OPTIONS["options"])

    again = compile_text(saved(tmp_path / "a.yaml", text), site)

    assert again == compile_text(flows.everything, site, kubernetes_manifest_format=True)
