"""`when`, `lookup`, fields of a dict, and formulas as arguments."""

from typing import Optional

import pytest
from kfp import dsl, kubernetes

from kfp_resources import Compiler, ResourceError, lookup, quantity, set_resources, when
from tests.kfp2.support import compiled, limits, messages, planned, resources, train

GPU = "nvidia.com/gpu"


@pytest.fixture(params=[False, True], ids=["selectors", "steps"])
def compiler(request):
    return Compiler(sizing_steps=request.param)


@dsl.container_component
def told(count: int, share: float, size: str):
    return dsl.ContainerSpec("busybox", ["echo"], [count, share, size])


def main_of(plan, step):
    assert not plan.failed, plan.problems
    return next(pod for pod in plan.pods if pod.step == step).spec["containers"][0]


@pytest.mark.parametrize(
    "parameters, gpus, memory",
    [({}, "1", "32Gi"), ({"billions": "70"}, "8", "256Gi"), ({"big": "true"}, "8", "256Gi")],
)
def test_conditions(installed, compiler, parameters, gpus, memory):
    @dsl.pipeline
    def pipeline(billions: int = 8, big: bool = False):
        count = when((billions > 30) | big, 8, 1)
        set_resources(train(), limits={GPU: count, "memory": count * "32Gi"})

    plan = planned(pipeline, parameters, compiler=compiler)

    assert resources(plan) == [{"limits": {"memory": memory, GPU: gpus}}]


def test_a_lookup_gives_sizes_vendors_and_accelerator_types(compiler):
    @dsl.pipeline
    def pipeline(model: str = "8b"):
        vendor = lookup(model, {"8b": "amd", "70b": "nvidia"})
        set_resources(train(), gpu=lookup(model, {"8b": 1, "70b": 8}), gpu_vendor=vendor)
        train().set_accelerator_type(lookup(model, {"8b": "example.com/tpu"}, default="nvidia"))

    small, big, other = (
        planned(pipeline, {"model": model}, compiler=compiler) for model in ("8b", "70b", "1t")
    )

    assert limits(small, "amd.com/gpu") + limits(small, "example.com/tpu", "train-2") == ["1", "1"]
    assert limits(big, GPU) + limits(big, GPU, "train-2") == ["8", "1"]
    assert all(word in messages(other)[0] for word in ("train", "1t", "8b, 70b"))


def test_fields_of_a_dict_and_of_a_loop_item(installed, compiler):
    @dsl.pipeline
    def pipeline(config: dict = {"memory": "2Gi", "node": {"gpus": 2}}):  # noqa: B006
        with dsl.ParallelFor([{"cores": 0.5}]) as item:
            gpus = config["node"]["gpus"] * 2
            set_resources(train(), cpu=item["cores"], memory=config["memory"], gpu=gpus)

    [found] = resources(planned(pipeline, compiler=compiler))

    assert found["limits"] in ({"cpu": each, "memory": "2Gi", GPU: "4"} for each in ("0.5", "500m"))
    assert (
        "there is no config[" in messages(planned(pipeline, {"config": "{}"}, compiler=compiler))[0]
    )


def test_a_value_of_the_wrong_type_is_refused(installed):
    def field_of_a_number(n: int):
        set_resources(train(), cpu=n["cpu"])

    def arithmetic_on_a_bool(on: bool):
        set_resources(train(), cpu=when(on, quantity(on) * 2, 1))

    with pytest.raises(ResourceError, match="n is not a dict, so it has no field 'cpu'"):
        compiled(dsl.pipeline(field_of_a_number))
    with pytest.raises(ResourceError, match="on is a bool, not a size"):
        compiled(dsl.pipeline(arithmetic_on_a_bool))


def test_an_unset_parameter_matters_only_in_the_branch_that_is_taken():
    @dsl.pipeline
    def pipeline(n: int = 1, extra: Optional[int] = None):  # noqa: UP045
        set_resources(train(), cpu=when(quantity(n) > 4, extra, 1))

    assert limits(planned(pipeline), "cpu") == ["1"]
    assert "needs extra, which is not set" in messages(planned(pipeline, {"n": "5"}))[0]


def test_a_step_is_told_the_numbers_that_it_was_sized_by(compiler):
    @dsl.pipeline
    def pipeline(n: int = 5):
        half = quantity(n) / 2
        set_resources(told(count=half, share=half, size=half * "1Gi"), gpu=half, expose=True)

    main = main_of(planned(pipeline, compiler=compiler), "told")

    assert main["resources"] == {"limits": {GPU: "3"}}
    assert main["command"] == ["env", "KFP_RESOURCES_GPUS=3", "echo"]
    assert main["args"] == ["3", "2.5", "2560Mi"]


def test_a_formula_of_literals_is_a_constant():
    @dsl.pipeline
    def pipeline():
        half = quantity(5) / 2
        told(count=half, share=half, size=when(True, "a", "b"))

    given = compiled(pipeline)["root"]["dag"]["tasks"]["told"]["inputs"]["parameters"]

    constants = {name: each["runtimeValue"]["constant"] for name, each in given.items()}
    assert constants == {"count": 3, "share": 2.5, "size": "a"}


def test_formulas_as_arguments_of_an_inner_pipeline_and_a_claim(compiler):
    @dsl.pipeline
    def inner(gpus: int, memory: str):
        set_resources(train(), limits={GPU: gpus, "memory": memory})

    @dsl.pipeline
    def pipeline(n: int = 40):
        gpus = when(quantity(n) > 30, 8, 1)
        inner(gpus=gpus, memory=gpus * "2Gi")
        kubernetes.CreatePVC(
            size=gpus * "10Gi",
            access_modes=["ReadWriteOnce"],
            storage_class_name=when(quantity(n) > 30, "fast", "slow"),
        )

    plan = planned(pipeline, compiler=compiler)

    assert resources(plan) == [{"limits": {"memory": "16Gi", GPU: "8"}}]
    claim = plan.objects[0].manifest["spec"]
    assert (claim["resources"]["requests"], claim["storageClassName"]) == (
        {"storage": "80Gi"},
        "fast",
    )


def test_a_formula_cannot_be_a_list_or_a_part_of_one():
    @dsl.container_component
    def listed(sizes: list):
        return dsl.ContainerSpec("busybox")

    def whole(n: int):
        listed(sizes=quantity(n) * 2)

    def part(n: int):
        listed(sizes=[quantity(n) * 2])

    with pytest.raises(ResourceError, match=r"'listed', sizes: .* the input takes a List"):
        compiled(dsl.pipeline(whole))
    with pytest.raises(ResourceError, match=r"'listed', sizes: .* only be a whole argument"):
        compiled(dsl.pipeline(part))
