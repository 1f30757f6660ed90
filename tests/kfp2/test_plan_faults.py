"""What KFP's backend would trip over, found in packages from the stock compiler."""

import pytest
from kfp import dsl, kubernetes

from kfp_resources import preview
from tests.kfp2.support import (
    STEPS,
    STOCK_COMPILER,
    cli,
    compile_text,
    messages,
    planned,
    resources,
    train,
)

MODES = ["ReadWriteOnce"]


def stock_plan(body, default="1Gi"):
    @dsl.pipeline
    def pipeline(text: str = default):
        body(text)

    return planned(pipeline, compiler=STOCK_COMPILER())


@dsl.container_component
def plain():
    return dsl.ContainerSpec("busybox", ["true"])


@dsl.container_component
def a_needs_input(n: int):
    return dsl.ContainerSpec("busybox", ["true"])


@dsl.container_component
def z_needs_input(n: int):
    return dsl.ContainerSpec("busybox", ["true"])


@dsl.container_component
def writes(out: dsl.OutputPath(str)):
    return dsl.ContainerSpec("busybox", ["true"])


@pytest.mark.parametrize(
    "other, expected",
    [
        (lambda: a_needs_input(n=1), ["plain: it has the same container as a-needs-input"]),
        (writes, ["writes: it has the same container as plain"]),
        (lambda: z_needs_input(n=1), []),  # The backend passes on an input that is not declared.
        (plain, []),
    ],
)
def test_components_that_share_a_container_get_the_first_ones_interface(other, expected):
    found = messages(stock_plan(lambda text: (plain(), other())))

    assert [message.partition(" but ")[0] for message in found] == expected


@dsl.container_component
def greet(name: str = "you"):
    return dsl.ContainerSpec("busybox", ["echo", name])


def test_a_default_in_a_command_is_a_warning():
    [warning] = messages(stock_plan(lambda text: (greet(), greet(name=text), train())), "warning")

    assert warning.startswith("greet: the driver of KFP 2.17 fails on a default in a command")


def claims(size, scratch="5Gi"):
    kubernetes.CreatePVC(pvc_name="data", access_modes=MODES, size=size, storage_class_name="s")
    kubernetes.add_ephemeral_volume(train(), "scratch", "/scratch", MODES, scratch)


def test_claims_are_shown_with_their_sizes():
    plan = stock_plan(claims)
    [claim], [pod] = plan.objects, plan.pods

    assert plan.problems == []
    assert claim.manifest["spec"]["resources"] == {"requests": {"storage": "1Gi"}}
    assert [(s.field, s.value, s.origin) for s in (*claim.sources, *pod.sources)] == [
        ("storage request", "1Gi", "parameter text (default)"),
        ("claim size of volume scratch", "5Gi", "literal"),
    ]


@pytest.mark.parametrize(
    "size, expected", [("10GB", "Write 10G"), ("0", "is not a size"), ("big", "'big'")]
)
def test_claims_are_checked(size, expected):
    found = messages(stock_plan(lambda text: claims(text, size), size))

    assert [expected in message for message in found] == [True, True]


@pytest.mark.parametrize(
    "setting, field",
    [
        (lambda t, v: kubernetes.add_pod_label(t, "queue", v), "podMetadata.labels.queue"),
        (lambda t, v: kubernetes.add_pod_annotation(t, "a", v), "podMetadata.annotations.a"),
        (lambda t, v: kubernetes.add_node_selector(t, "pool", v), "nodeSelector.labels.pool"),
        (lambda t, v: kubernetes.empty_dir_mount(t, "d", v), "emptyDirMounts.mountPath"),
        (lambda t, v: t.set_env_variable("A", v), "env.value"),
    ],
)
def test_a_placeholder_left_in_a_setting(setting, field):
    [found] = messages(stock_plan(lambda text: setting(train(), f"{text}")))

    assert found.startswith(f"train: {field}: nothing would fill in the placeholder")


def test_a_round_of_a_loop_does_not_get_the_loops_list():
    @dsl.container_component
    def show(sizes: list):
        return dsl.ContainerSpec("busybox", ["echo", sizes])

    @dsl.pipeline
    def pipeline(sizes: list = ["a"]):  # noqa: B006
        with dsl.ParallelFor(sizes):
            show(sizes=sizes)

    assert "dangling input" in messages(planned(pipeline, compiler=STOCK_COMPILER()))[0]
    assert planned(pipeline).problems == []


def test_an_accelerator_count_needs_a_type_in_a_sizing_step_too():
    @dsl.pipeline
    def pipeline(kind: str = "", count: int = 0):
        train().set_accelerator_type(kind).set_accelerator_limit(count)

    assert resources(planned(pipeline)) == [{}]
    plan = planned(pipeline, {"count": "1"}, compiler=STEPS)
    assert "accelerator type: it is empty" in messages(plan)[0]


def test_a_label_is_checked():
    [found] = messages(stock_plan(lambda text: kubernetes.add_pod_label(train(), "team", "a b")))

    assert "label team: 'a b' is not a label value" in found


def test_an_empty_accelerator_type_means_no_accelerator():
    @dsl.pipeline
    def pipeline(kind: str = "", count: str = "0"):
        train().set_accelerator_type(kind).set_accelerator_limit(count)

    assert resources(planned(pipeline, compiler=STOCK_COMPILER())) == [{}]


def test_compiling_is_advised_only_for_a_package_that_may_be_another_compilers(tmp_path):
    @dsl.pipeline
    def pipeline(n: int = 2):
        train().set_cpu_limit(n)

    path = tmp_path / "p.yaml"
    path.write_text(compile_text(pipeline, STOCK_COMPILER()))

    assert "kfp_resources.Compiler" in cli("plan", path).stdout
    assert not preview(path, record=False).problems
