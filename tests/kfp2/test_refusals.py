"""What is refused at compile time, naming the step, the field, the value and a remedy."""

import pytest
from kfp import dsl

from kfp_resources import Compiler, Grow, ResourceError, quantity, set_resources, size_of
from tests.kfp2.support import compile_text, compiled, make_data, measure, train


def refusal(body):
    def pipeline(n: int = 1, text: str = "1Gi", bad: str = "banana", flag: bool = True):
        body(n=n, text=text, bad=bad, flag=flag)

    with pytest.raises(ResourceError) as caught:
        compile_text(dsl.pipeline(pipeline))
    assert caught.value.remedy
    return str(caught.value)


@pytest.mark.parametrize(
    "sizes, words",
    [
        (
            lambda **p: {"memory": "1Gi", "on_oom": Grow(up_to=make_data().output)},
            ["on_oom up_to", "make-data.data", "size_of"],
        ),
        (lambda **p: {"ephemeral_storage": "9Gi"}, ["ephemeral_storage", "9Gi", "job_op"]),
        (lambda **p: {"limits": {"ephemeral-storage": "9Gi"}}, ["ephemeral_storage", "job_op"]),
        (lambda **p: {"gpu": 1, "limits": {"rdma/hca": 1}}, ["rdma/hca", "nvidia.com", "job_op"]),
        (lambda **p: {"limits": {"a.io/b": 1, "a.io/c": 1}}, ["a.io/b and a.io/c", "job_op"]),
        (lambda text, **p: {"shm": text}, ["shm", "literal", "text", "job_op"]),
        (lambda **p: {"shm": "512m"}, ["shm", "512Mi"]),
        (lambda **p: {"memory": "512m"}, ["memory request", "'512m'", "512Mi"]),
        (lambda **p: {"cpu": (2, 1)}, ["cpu request", "2 is above the limit 1"]),
        (lambda **p: {"gpu": 0.5}, ["gpu limit", "'0.5' is not whole"]),
        (lambda **p: {"gpu": 1, "limits": {"nvidia.com/gpu": 2}}, ["gpu limit", "given twice"]),
        (lambda **p: {"gpu": (1, 2)}, ["gpu request", "differs"]),
        (lambda n, **p: {"gpu": (1, n)}, ["gpu request", "may differ"]),
        (lambda **p: {"gpu": 1, "gpu_vendor": "acme"}, ["vendor", "'acme'"]),
        (lambda bad, **p: {"gpu": 1, "gpu_vendor": bad}, ["vendor", "'banana'"]),
        (lambda **p: {"gpu_vendor": "amd"}, ["gpu_vendor", "no count"]),
        (lambda **p: {"limits": {"disk": 1}}, ["disk limit", "not a resource name"]),
        (lambda bad, **p: {"cpu": bad}, ["cpu request", "'banana'", "from bad"]),
        (lambda n, **p: {"memory": n}, ["memory request", "1Gi or 1Mi"]),
        (lambda n, **p: {"memory": f"{n} gigs"}, ["memory request", "can never be"]),
        (lambda flag, **p: {"gpu": flag}, ["gpu limit", "flag is a bool"]),
        (lambda **p: {"memory": quantity("1Gi") * "1Gi"}, ["memory", "bytes by bytes"]),
        (lambda **p: {"memory": make_data().output}, ["make-data.data", "size_of"]),
        (lambda **p: {"memory": f"{make_data().output}"}, ["make-data.data", "size_of"]),
        (lambda **p: {"cpu": measure()}, ["cpu request", "measure is not a size"]),
        (lambda **p: {"expose": True}, ["expose", "no CPU or memory"]),
    ],
)
def test_arguments(sizes, words):
    message = refusal(lambda **p: set_resources(train(), **sizes(**p)))

    assert [word for word in ["step 'train'", *words] if word not in message] == [], message


def test_a_second_device_through_kfps_own_setter():
    def body(**p):
        set_resources(train(), limits={"rdma/hca": 1}).set_accelerator_type("nvidia.com/gpu")

    assert "rdma/hca and nvidia.com/gpu" in refusal(body)


@pytest.mark.parametrize("group", [lambda n: dsl.If(n > 0), lambda n: dsl.ParallelFor([1])])
def test_a_size_that_leaves_its_group(group):
    def body(n, **p):
        with group(n):
            size = measure()
        set_resources(train(), cpu=size.outputs["cpu"])

    assert "step 'train', cpu request: measure.cpu is made inside a dsl." in refusal(body)


def test_a_loop_item_outside_its_loop():
    def body(**p):
        with dsl.ParallelFor([1]) as item:
            measure()
        set_resources(train(), cpu=item)

    assert "outside its loop" in refusal(body)


@pytest.mark.parametrize(
    "items, problem", [([{"cpu": 1}, {"cpu": "x"}], "'x'"), ([{"cpu": 1}, {}], "no field 'cpu'")]
)
def test_a_bad_item_of_a_literal_loop(items, problem):
    def body(**p):
        with dsl.ParallelFor(items) as item:
            set_resources(train(), cpu=item.cpu)

    assert problem in refusal(body)


def test_an_exit_task_sized_by_an_output():
    def body(**p):
        with dsl.ExitHandler(set_resources(train(), cpu=measure().outputs["cpu"])):
            measure()

    assert "an exit task cannot use measure.cpu" in refusal(body)


def test_a_pipeline_as_the_task():
    @dsl.pipeline
    def inner():
        train()

    assert "not a pipeline" in refusal(lambda **p: set_resources(inner(), cpu=1))


def test_size_of_a_parameter():
    assert "text is not an artifact" in refusal(lambda text, **p: size_of(text))


@pytest.mark.parametrize("option", ["mode", "launcher_image"])
def test_options_of_kfp_1(option):
    with pytest.raises(ResourceError, match=f"{option} belongs to KFP 1.8"):
        Compiler(**{option: "x"})


@pytest.mark.parametrize("size", [lambda cpu: cpu, lambda cpu: quantity(cpu) * 2])
@pytest.mark.parametrize("argument", [lambda bad: bad, lambda bad: "banana"])
def test_a_bad_argument_for_an_inner_pipeline(size, argument):
    @dsl.pipeline
    def inner(cpu: str):
        with dsl.ParallelFor([1]):
            set_resources(train(), cpu=(None, size(cpu)))

    message = refusal(lambda bad, **p: inner(cpu=argument(bad)))

    assert "step 'train', cpu limit: 'banana' is not a quantity (from cpu)" in message


def test_two_loops_over_one_list():
    def pipeline(sizes: list):
        with dsl.ParallelFor(sizes) as outer, dsl.ParallelFor(sizes):
            set_resources(train(), cpu=outer)

    with pytest.raises(ResourceError, match="cannot tell them apart"):
        compiled(dsl.pipeline(pipeline))


def test_arithmetic_on_a_bare_value_points_to_quantity():
    def body(n, **p):
        set_resources(train(), cpu=n * quantity(3)).set_memory_limit(n * 2)

    assert refusal(body).startswith("n has no value until the run")
