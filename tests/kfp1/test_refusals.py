"""What is refused at compile time, and what the error says."""

import pytest
from kfp import dsl

from kfp_resources import Compiler, Grow, ResourceError, quantity, set_resources
from tests.spellings import EVERY_SPELLING
from tests.support import (
    STOCK_COMPILER,
    amounts,
    both_modes,
    compile_text,
    planned,
    producer,
    report,
    sizes,
    train,
)

measure = producer({"memory": "3Gi"})


def refusal(pipeline, mode="v1", **options):
    with pytest.raises(ResourceError) as raised:
        compile_text(pipeline, mode, **options)
    assert raised.value.remedy
    return str(raised.value)


@pytest.mark.parametrize(("resource", "typed", "means"), EVERY_SPELLING)
def test_a_spelling_as_a_literal_and_as_a_default(resource, typed, means):
    def literal():
        train().add_resource_limit(resource, typed)

    def default(size: str = typed):
        train().add_resource_limit(resource, size)

    for pipeline in (literal, default):
        if means is not None:
            [pod] = planned(pipeline).pods
            assert sizes(pod.spec) == amounts({f"limits.{resource}": means})
        elif typed or pipeline is literal:
            assert refusal(pipeline).startswith(f"step 'train', {resource} limit: ")
        else:
            assert "is empty" in planned(pipeline).problems[0].message


@both_modes
@pytest.mark.parametrize(
    ("size", "expected"),
    [
        (lambda t, n: t.set_memory_limit("512m"), "memory limit: '512m' .* meant 512Mi or 512M"),
        (lambda t, n: t.set_memory_limit(4), "memory limit: '4' has no unit.* meant 4Gi"),
        (lambda t, n: t.set_memory_limit(n), r"memory limit: '2' has no unit.*\(from n\)"),
        (lambda t, n: t.set_memory_limit(f"{n}Gig"), "memory limit: '{n}Gig' can never be"),
        (
            lambda t, n: t.set_memory_limit(measure()),
            "memory limit: the step measure is not a size",
        ),
        (lambda t, n: t.set_cpu_limit(True), "cpu limit: 'True' is not a quantity"),
        (
            lambda t, n: t.set_cpu_request(3).set_cpu_limit("500m"),
            "cpu request: .*3 is above .*500m",
        ),
        (lambda t, n: set_resources(t, gpu=(1, 2)), "gpu request: .* differs from the limit 2"),
        (lambda t, n: t.set_gpu_limit(1, "intel"), "gpu vendor: 'intel' is not a GPU vendor"),
        (lambda t, n: t.set_gpu_limit(1, n), "gpu vendor: '2' is not a GPU vendor"),
        (lambda t, n: t.add_resource_limit("gpu", n), "gpu limit: 'gpu' is not a resource name"),
        (lambda t, n: t.set_timeout("1h"), "timeout: '1h' has the unit 'h'"),
        (lambda t, n: t.set_retry(-1), "retry count: '-1' is negative"),
        (lambda t, n: t.set_retry(1, backoff_factor=1.5), "backoff factor: '1.5' is not whole"),
        (lambda t, n: t.set_retry(1, backoff_duration="1 min"), "backoff duration: '1 min'"),
        (lambda t, n: t.set_retry(1, n), "retry policy"),
        (lambda t, n: t.add_node_selector_constraint("a", f"{n}!"), "node selector a: '2!'"),
        (lambda t, n: set_resources(t, shm="1,5G"), "volume shm: '1,5G' has a comma"),
        (lambda t, n: set_resources(t, cpu=(1, 2, 3)), r"cpu: \(1, 2, 3\) is not a pair"),
        (lambda t, n: set_resources(t, cpu=1, limits={"cpu": 2}), "cpu limit: it is given twice"),
        (lambda t, n: set_resources(t, gpu_vendor="amd"), "gpu_vendor: 'amd' comes with no count"),
        (lambda t, n: t.set_cpu_limit(quantity(n, "Gi")), "cpu limit: unit='Gi' does not fit"),
        (lambda t, n: t.set_cpu_limit(quantity(n) * "1Gi"), "gives bytes, but .* takes cores"),
        (lambda t, n: t.set_memory_limit(quantity(n, "Gi") * "2Gi"), "multiplies bytes by bytes"),
        (lambda t, n: t.set_memory_limit(quantity(n) / "1Gi"), "gives a plain number"),
        (lambda t, n: t.set_memory_limit(quantity("1Gi") + "500m"), "mixes bytes with cores"),
        (lambda t, n: t.set_memory_limit(quantity(n) / 0), "n / 0, it is a division by zero"),
        (lambda t, n: t.set_memory_limit(quantity("1Gi") - "2Gi"), "1Gi - 2Gi is negative"),
        (lambda t, n: t.set_memory_limit(quantity(n).clamp("2Gi", "1Gi")), "low bound .* above"),
        (lambda t, n: t.set_memory_limit(quantity(n).round_up(0)), "step of round_up"),
        (lambda t, n: t.set_memory_limit(quantity(n, "Gig") * 2), "'Gig' is not a unit"),
        (lambda t, n: t.add_pod_label("a", quantity(n)), "cannot be worked out"),
        (lambda t, n: set_resources(t, on_oom=Grow()), "on_oom: there is no memory size"),
        (lambda t, n: set_resources(t, memory="2Gi", on_oom=Grow(up_to="1Gi")), "1Gi is below"),
        (lambda t, n: set_resources(t, memory="2Gi", on_oom=Grow(factor=1)), "on_oom factor: 1"),
        (lambda t, n: set_resources(t, memory="2Gi", on_oom=Grow(retries=n)), "on_oom retries"),
    ],
)
def test_bad_sizes(size, expected, mode):
    def pipeline(n: int = 2):
        size(train(), n)

    with pytest.raises(ResourceError, match=f"^step 'train'.*{expected}") as raised:
        compile_text(pipeline, mode)
    assert raised.value.remedy


@pytest.mark.parametrize(
    "misuse",
    [
        *(
            bool,
            int,
            lambda f: bool(f > 1),
            lambda f: max(f, 1),
            lambda f: f"{f}Gi",
            lambda f: f // 2,
        ),
        *(lambda f: train([f]), lambda f: train().add_pod_label("size", f)),
    ],
)
def test_a_formula_has_no_value_at_compile_time(misuse):
    def pipeline(n: int):
        misuse(quantity(n) * 2)

    assert "the formula n * 2" in refusal(pipeline)


@both_modes
@pytest.mark.parametrize(
    ("group", "word"),
    [(lambda n: dsl.ParallelFor([1]), "loop"), (lambda n: dsl.Condition(n == 1), "Condition")],
)
def test_a_size_cannot_leave_a_group(group, word, mode):
    def pipeline(n: int):
        with group(n):
            size = measure().output
        train().set_memory_limit(quantity(size) * 2)

    assert f"'train', memory limit: measure.memory is made inside a {word}" in refusal(
        pipeline, mode
    )


def test_an_item_cannot_leave_its_loop():
    def pipeline():
        with dsl.ParallelFor(["1Gi"]) as item:
            report()
        train().set_memory_limit(item)

    assert "used outside its loop" in refusal(pipeline)


@pytest.mark.parametrize(
    ("items", "expected"),
    [([{"m": "1Gi"}, {"m": "512m"}], "'512m' means"), ([{"m": "1Gi"}, {}], "has no field 'm'")],
)
def test_a_literal_loop_is_checked(items, expected):
    def pipeline():
        with dsl.ParallelFor(items) as item:
            train().set_memory_limit(item.m)

    assert expected in refusal(pipeline)


@both_modes
def test_an_exit_task_cannot_be_sized_by_an_output(mode):
    def pipeline():
        last = report()
        with dsl.ExitHandler(last):
            last.set_memory_limit(measure().output)

    assert "'report', memory limit: an exit task cannot use measure.memory" in refusal(
        pipeline, mode
    )


@pytest.mark.parametrize(
    ("mode", "type"), [("v1", "Dataset"), ("v2-compatible", "Dataset"), ("v2-compatible", None)]
)
def test_an_artifact_is_not_a_size(mode, type):
    def pipeline():
        train().set_memory_limit(producer({"memory": "3Gi"}, type=type)().output)

    assert "so it is an artifact" in refusal(pipeline, mode)


def in_a_transformer():
    train()
    dsl.get_pipeline_conf().add_op_transformer(lambda op: set_resources(op, expose=True))


@pytest.mark.parametrize(
    "body",
    [
        lambda: set_resources(train(), cpu=1),
        lambda: train().set_cpu_limit(quantity(1) * 2),
        in_a_transformer,
    ],
)
def test_the_stock_compiler_is_refused(body):
    def pipeline():
        body()

    assert "stock KFP compiler" in refusal(pipeline, compiler=STOCK_COMPILER)


def test_a_failed_compile_leaves_the_previous_package(tmp_path):
    def good():
        train()

    def bad():
        train().set_memory_limit("512m")

    Compiler().compile(good, tmp_path / "a.zip")
    before = (tmp_path / "a.zip").read_bytes()

    with pytest.raises(ResourceError):
        Compiler().compile(bad, tmp_path / "a.zip")

    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


@pytest.mark.parametrize(
    "compute", [lambda n: n * 2, lambda n: 8 / n, lambda n: n + "Gi", lambda n: n - n]
)
def test_arithmetic_on_a_bare_value_points_to_quantity(compute):
    def pipeline(n: int = 2):
        train().set_cpu_limit(compute(n))

    def with_a_formula(n: int = 2):
        train().set_cpu_limit(n * quantity(3))

    assert refusal(pipeline).startswith("n has no value until the run")
    assert "quantity(value)" in refusal(pipeline)
    assert sizes(planned(with_a_formula).pods[0].spec) == amounts({"limits.cpu": "6"})
