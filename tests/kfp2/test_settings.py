"""Run-time values in KFP's and kfp-kubernetes' other calls: each works, or is refused."""

import pytest
import yaml
from kfp import components, dsl, kubernetes
from kfp.kubernetes import add_node_selector

from kfp_resources import ResourceError, quantity, set_resources
from tests.kfp2.support import STOCK_COMPILER, compile_text, measure, planned, train

MODES = ["ReadWriteOnce"]
NEWER = pytest.mark.skipif(
    not hasattr(kubernetes, "add_init_container"), reason="this kfp-kubernetes lacks the function"
)


def pipeline_of(body):
    def pipeline(value: str = "large", n: int = 2):
        body(value, n)

    return dsl.pipeline(pipeline)


def refusal(body):
    with pytest.raises(ResourceError) as caught:
        compile_text(pipeline_of(body))
    assert caught.value.remedy
    return str(caught.value)


def settings_of(body):
    _, platform = yaml.safe_load_all(compile_text(pipeline_of(body)))
    return platform["platforms"]["kubernetes"]["deploymentSpec"]["executors"]["exec-train"]


def loop(**arguments):
    with dsl.ParallelFor(**{"items": [1]} | arguments):
        train()


def selector(value):
    return [{"key": "pool", "operator": "In", "values": [value]}]


def k8s(function, *arguments, **named):
    return getattr(kubernetes, function)(train(), *arguments, **named)


FORMS = {
    "whole": lambda value, n: value,
    "number": lambda value, n: n,
    "output": lambda value, n: measure().outputs["cpu"],
    "f-string": lambda value, n: f"{value}-x",
    "formula": lambda value, n: quantity(n) * 2,
}
LITERAL_PLACES = [
    (lambda v: add_node_selector(train(), "pool", v), "add_node_selector_json"),
    (lambda v: k8s("add_node_selector_json", {"pool": v}), "holds the whole dict"),
    (lambda v: k8s("add_pod_label", "queue", v), "job_op"),
    (lambda v: k8s("add_pod_label", v, "a"), "job_op"),
    (lambda v: k8s("add_pod_annotation", "note", v), "job_op"),
    (lambda v: k8s("add_toleration", key="pool", value=v), "add_toleration_json"),
    (lambda v: k8s("add_toleration", toleration_seconds=v), "add_toleration_json"),
    (lambda v: k8s("add_toleration_json", [{"key": v}]), "add_toleration_json"),
    (lambda v: k8s("empty_dir_mount", "tmp", "/tmp", size_limit=v), "largest size"),
    (lambda v: k8s("add_ephemeral_volume", "tmp", "/tmp", MODES, size=v), "CreatePVC"),
    (lambda v: k8s("add_ephemeral_volume", "tmp", "/tmp", MODES, "1Gi", v), "CreatePVC"),
    (lambda v: k8s("set_timeout", v), "stop itself"),
    (lambda v: k8s("set_image_pull_policy", v), "dsl.If"),
    (lambda v: k8s("mount_pvc", "data", mount_path=v), "dsl.If"),
    (lambda v: k8s("use_secret_as_env", "hub", {"token": v}), "dsl.If"),
    (lambda v: k8s("use_config_map_as_volume", "site", mount_path=v), "dsl.If"),
    (lambda v: k8s("use_field_path_as_env", "NODE", v), "dsl.If"),
    (lambda v: train().set_retry(v), "job_op"),
    (lambda v: train().set_retry(1, backoff_duration=v), "job_op"),
    (lambda v: train().set_env_variable("POOL", v), "as an argument"),
    (lambda v: train().set_display_name(v), "literal"),
    (lambda v: train().set_caching_options(v), "dsl.If"),
    *(
        pytest.param(*each, marks=NEWER)
        for each in [
            (lambda v: k8s("add_node_affinity", selector(v)), "add_node_affinity_json"),
            (lambda v: k8s("add_node_affinity", selector("a"), weight=v), "add_node_affinity_json"),
            (lambda v: k8s("add_init_container", "a", "b", resource_limits={"cpu": v}), "dsl.If"),
            (lambda v: train().set_debug_pause(before=v), "dsl.If"),
            (lambda v: k8s("add_resource_claim", v), "add_resource_claim_json"),
            (lambda v: k8s("set_security_context", run_as_user=v), "dsl.If"),
        ]
    ),
]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("call, way_round", LITERAL_PLACES)
def test_a_place_for_a_literal(installed, call, way_round, form):
    message = refusal(lambda value, n: call(FORMS[form](value, n)))

    assert message.startswith("step 'train', ")
    assert {"output": "measure.cpu", "formula": "n * 2", "number": " n "}.get(
        form, "value"
    ) in message
    assert way_round in message


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("argument", ["parallelism", "name", "items"])
def test_a_loops_own_settings(installed, argument, form):
    def body(value, n):
        given = FORMS[form](value, n)
        loop(**{argument: [given] if argument == "items" else given})

    assert f"{argument} of " in refusal(body)


@pytest.mark.parametrize("form", ["f-string", "formula"])
@pytest.mark.parametrize(
    "call",
    [
        lambda v: k8s("mount_pvc", v, "/data"),
        lambda v: k8s("use_secret_as_volume", v, "/keys"),
        lambda v: k8s("set_image_pull_secrets", [v]),
        lambda v: dsl.importer(v, dsl.Dataset),
    ],
)
def test_a_place_for_a_whole_value(installed, call, form):
    message = refusal(lambda value, n: call(FORMS[form](value, n)))

    assert "one whole parameter" in message or "the formula n * 2" in message


@pytest.mark.parametrize("form", ["f-string", "formula"])
def test_a_condition(installed, form):
    def body(value, n):
        with dsl.If(value == FORMS[form](value, n)):
            train()

    assert "condition of dsl.If" in refusal(body)


def test_the_argument_at_fault_is_named_beside_one_that_is_fine(installed):
    message = refusal(lambda value, n: k8s("mount_pvc", value, mount_path=n))

    assert "mount_path of mount_pvc: n is a run-time value" in message


def test_a_list_of_pull_secrets_from_one_value(installed):
    assert "Pass a list" in refusal(lambda value, n: k8s("set_image_pull_secrets", value))


def test_a_pipeline_that_is_taken_over_midway():
    def body(value, n):
        add_node_selector(set_resources(train(), cpu=1), "pool", value)

    assert "add_node_selector_json" in refusal(body)


def test_the_compiler_finds_a_placeholder_in_a_pipeline_that_it_did_not_see_built():
    assert "{value}-x" in refusal(lambda value, n: k8s("add_pod_label", "queue", f"{value}-x"))


def test_a_placeholder_in_a_loaded_pipeline(installed):
    inner = pipeline_of(lambda value, n: k8s("add_pod_label", "queue", "QUEUE"))
    text = compile_text(inner).replace("QUEUE", "'{{channel:task=;name=value;type=String;}}'")
    loaded = components.load_component_from_text(text)

    assert "podMetadata.labels.queue" in refusal(lambda value, n: loaded())


@pytest.mark.parametrize(
    "call, error",
    [
        (lambda value, n: k8s("mount_pvc", value, mount_path=5), TypeError),
        (lambda value, n: k8s("set_timeout", -1), ValueError),
        (lambda value, n: train().set_colour(value), AttributeError),
    ],
)
def test_other_errors_stay_as_they_are(installed, call, error):
    with pytest.raises(error) as caught:
        pipeline_of(call)

    assert not isinstance(caught.value, ResourceError)


@pytest.mark.parametrize(
    "call, way_round",
    [
        (lambda task, v: task.set_ephemeral_storage_limit(v), "CreatePVC"),
        (lambda task, v: task.set_gpu_limit(v, "amd"), "gpu_vendor="),
        (lambda task, v: task.set_gpu_limit(v, vendor="amd"), "gpu_vendor="),
        (lambda task, v: task.add_resource_limit("rdma/hca", v), "limits="),
        (lambda task, v: task.add_node_selector_constraint("pool", v), "add_node_selector("),
        (lambda task, v: task.set_timeout(v), "kubernetes.set_timeout"),
        (lambda task, v: task.container.set_cpu_limit(v), "set_resources"),
    ],
)
def test_a_setter_of_kfp_1(installed, call, way_round):
    message = refusal(lambda value, n: call(train(), value))

    assert message.startswith("step 'train', ")
    assert way_round in message


def test_what_kfp_does_take_compiles_as_with_stock(request):
    def body(value, n):
        task = kubernetes.mount_pvc(train(note=f"{value}!"), value, "/data")
        kubernetes.empty_dir_mount(task.set_container_image(value), "tmp", "/tmp", None, "1Gi")
        dsl.importer(value, dsl.Dataset, metadata={"from": f"{value}!"})

    stock = compile_text(pipeline_of(body), STOCK_COMPILER())
    request.getfixturevalue("installed")

    assert compile_text(pipeline_of(body)) == stock


def test_an_image_from_an_f_string_keeps_its_text(installed):
    pipeline = pipeline_of(lambda value, n: train().set_container_image(f"trainer:{value}-{n}"))

    [pod] = [pod for pod in planned(pipeline).pods if pod.step == "train"]
    assert pod.spec["containers"][0]["image"] == "trainer:large-2"


@pytest.mark.parametrize("typed, written", [("5GB", "5G"), ("1.5 Gi", "1536Mi"), ("2Gi", "2Gi")])
def test_volume_sizes_follow_the_grammar(typed, written):
    def body(value, n):
        task = k8s("empty_dir_mount", "tmp", "/tmp", size_limit=typed)
        kubernetes.add_ephemeral_volume(task, "scratch", "/scratch", MODES, typed)

    settings = settings_of(body)

    assert settings["emptyDirMounts"][0]["sizeLimit"] == written
    assert settings["genericEphemeralVolume"][0]["size"] == written


def test_a_bad_volume_size():
    message = refusal(lambda value, n: k8s("add_ephemeral_volume", "tmp", "/tmp", MODES, "512m"))

    assert message.startswith("step 'train', size of volume tmp: '512m'")


@NEWER
def test_an_init_containers_sizes_follow_the_grammar():
    settings = settings_of(
        lambda value, n: k8s("add_init_container", "a", "b", resource_limits={"memory": "1GB"})
    )

    assert settings["initContainers"][0]["resources"] == {"limits": {"memory": "1G"}}
