"""A run-time value in any of KFP's calls either works or is refused in our words."""

import subprocess

import kfp
import pytest
from kfp import dsl, onprem
from kubernetes import client as k8s

from kfp_resources import ResourceError, install, quantity, set_resources, size_of
from kfp_resources.sizes.kubernetes import parse_quantity
from tests.support import (
    HAS_STOCK_V2,
    argo_cli,
    both_modes,
    compile_text,
    compiled,
    component,
    limits,
    planned,
    producer,
    report,
    template,
    train,
)

pytestmark = pytest.mark.filterwarnings("ignore:Please create reusable components")
conf = dsl.get_pipeline_conf


def volume(**source):
    return k8s.V1Volume(name="scratch", **source)


def ephemeral(size, **spec):
    resources = k8s.V1ResourceRequirements(requests={"storage": size})
    claim = k8s.V1PersistentVolumeClaimSpec(["ReadWriteOnce"], resources=resources, **spec)
    return volume(
        ephemeral=k8s.V1EphemeralVolumeSource(k8s.V1PersistentVolumeClaimTemplate(spec=claim))
    )


def own_cpu(divisor):
    field = k8s.V1ResourceFieldSelector(resource="limits.cpu", divisor=divisor)
    return k8s.V1EnvVar("CPU", value_from=k8s.V1EnvVarSource(resource_field_ref=field))


def set_staleness(value):
    train().execution_options.caching_strategy.max_cache_staleness = value


NO_RUN_TIME_VALUE = {
    "container.ports[0].containerPort": lambda v: train().add_port(k8s.V1ContainerPort(v)),
    "container.tty": lambda v: train().set_tty(v),
    "securityContext.runAsUser": lambda v: train().set_security_context(
        k8s.V1SecurityContext(run_as_user=v)
    ),
    "livenessProbe.periodSeconds": lambda v: train().set_liveness_probe(
        k8s.V1Probe(period_seconds=v)
    ),
    "resourceFieldRef.divisor": lambda v: train().add_env_variable(own_cpu(v)),
    "volumes[0].secret.defaultMode": lambda v: train().add_volume(
        volume(secret={"defaultMode": v})
    ),
    "volumes[0]": lambda v: train().add_volume(v),
    "tolerations[0]": lambda v: train().add_toleration(v),
    "affinity": lambda v: train().add_affinity(v),
    "sidecars[0].mirrorVolumeMounts": lambda v: train().add_sidecar(
        dsl.Sidecar("a", "b", mirror_volume_mounts=v)
    ),
    "init_containers[0].stdin": lambda v: train().add_init_container(
        dsl.UserContainer("a", "b", stdin=v)
    ),
    "resource.setOwnerReference": lambda v: dsl.ResourceOp(
        {"kind": "A"}, name="a", set_owner_reference=v
    ),
    "enable caching": lambda v: train().set_caching_options(v),
    "max cache staleness": set_staleness,
    "volume_mount of add_volume_mount()": lambda v: train().add_volume_mount(v),
    "pvolumes of add_pvolumes()": lambda v: train().add_pvolumes(v),
    "name of PipelineVolume()": lambda v: dsl.PipelineVolume(name=v, pvc="a"),
    "empty_dir of PipelineVolume()": lambda v: dsl.PipelineVolume(
        empty_dir=k8s.V1EmptyDirVolumeSource(size_limit=v)
    ),
    "name of ResourceOp()": lambda v: dsl.ResourceOp({"kind": "A"}, name=v),
    "parallelism of SubGraph()": dsl.SubGraph,
    "max_num_pods of set_parallelism()": lambda v: conf().set_parallelism(v),
    "PipelineConf.timeout": lambda v: conf().set_timeout(v),
    "PipelineConf.ttl_seconds_after_finished": lambda v: conf().set_ttl_seconds_after_finished(v),
    "PipelineConf.pod_disruption_budget": lambda v: conf().set_pod_disruption_budget(v),
    "PipelineConf.image_pull_policy": lambda v: conf().set_image_pull_policy(v),
    "PipelineConf.image_pull_secrets": lambda v: conf().set_image_pull_secrets(
        [k8s.V1LocalObjectReference(v)]
    ),
}


@both_modes
@pytest.mark.parametrize("field", NO_RUN_TIME_VALUE)
def test_a_place_that_takes_only_a_literal(field, mode):
    def with_parameter(n: int = 2):
        NO_RUN_TIME_VALUE[field](n)

    def with_formula(n: int = 2):
        NO_RUN_TIME_VALUE[field](quantity(n) * 2)

    with pytest.raises(ResourceError, match="n has no value until the run") as raised:
        compile_text(with_parameter, mode)
    assert field in raised.value.field
    with pytest.raises(ResourceError, match=r"n \* 2"):
        compile_text(with_formula, mode)


@pytest.mark.parametrize(
    "use",
    [
        lambda f: dsl.ContainerOp("a", "busybox", ["echo", f]),
        lambda f: dsl.ContainerOp("a", "busybox", ["cat", dsl.InputArgumentPath(f)]),
        lambda f: dsl.ContainerOp("a", "busybox", file_outputs={"a": f}),
        lambda f: train().add_sidecar(dsl.Sidecar("a", "busybox", args=[f])),
        lambda f: dsl.Condition(True, name=f).__enter__(),
        lambda f: train(note={"sizes": [f]}),
        lambda f: train().apply(onprem.mount_pvc(f)),
    ],
)
def test_a_formula_never_becomes_its_own_text(use):
    with pytest.raises(ResourceError, match=r"n \* 2"):
        compile_text(lambda n: use(quantity(n) * 2))


@pytest.mark.parametrize(
    ("mistake", "error"),
    [
        (lambda n: train(nope=n), TypeError),
        (lambda n: n.nope, AttributeError),
        (lambda n: dsl.ResourceOp({"kind": n}, name="a", merge_strategy="json"), ValueError),
    ],
)
def test_other_errors_stay_as_they_are(mistake, error):
    with pytest.raises(error) as raised:
        compile_text(lambda n: mistake(n))
    assert raised.type is error


@both_modes
@pytest.mark.parametrize(
    ("size", "expected"),
    [(lambda n: f"{n} gb", "2G"), (lambda n: quantity(n) * "3Gi", "6Gi"), (lambda n: "5GB", "5G")],
)
def test_an_ephemeral_volumes_claim_follows_the_grammar(size, expected, mode):
    def pipeline(n: int = 2, kind: str = 'a"b'):
        train().add_pvolumes({"/scratch": ephemeral(size(n), storage_class_name=kind)})

    [pod] = planned(pipeline, mode).pods

    [scratch] = [each for each in pod.spec["volumes"] if each["name"] == "scratch"]
    claim = scratch["ephemeral"]["volumeClaimTemplate"]["spec"]
    assert parse_quantity(claim["resources"]["requests"]["storage"]) == parse_quantity(expected)
    assert claim["storageClassName"] == 'a"b'


def test_a_bad_claim_size_is_refused():
    def pipeline(size: str = "512m"):
        train().add_volume(ephemeral(size))

    with pytest.raises(ResourceError, match="'train', claim size of volume scratch: '512m'"):
        compile_text(pipeline)


@pytest.mark.parametrize(
    ("mode", "as_file"), [("v1", False), ("v1", True), ("v2-compatible", False)]
)
def test_argo_accepts_an_exit_task_whose_parameter_has_no_default(mode, as_file, tmp_path):
    tidy = component("report", ["cat", {"inputPath": "note"}], [{"name": "note"}])

    def pipeline(memory: str, word: str):
        with dsl.ExitHandler((tidy if as_file else report)(note=word).set_memory_limit(memory)):
            train()

    (tmp_path / "a.yaml").write_text(compile_text(pipeline, mode))
    command = [argo_cli(), "lint", "--offline", tmp_path / "a.yaml"]
    linted = subprocess.run(command, capture_output=True, text=True)
    plan = planned(pipeline, mode, {"memory": "3Gi", "word": "a"})

    assert linted.returncode == 0, linted.stdout + linted.stderr
    assert limits(plan, "memory", "report") == ["3Gi"]


@pytest.mark.parametrize("guard", [True, False])
def test_only_a_pipeline_with_a_run_time_size_turns_off_its_dags_retries(guard):
    def retries(size):
        def pipeline(n: int = 1):
            with dsl.Condition(n > 0):
                set_resources(train(), cpu=size(n))

        workflow = compiled(pipeline, guard=guard)
        assert "retryStrategy" not in template(workflow, "train")
        dags = [each for each in workflow["spec"]["templates"] if "dag" in each]
        return [each.get("retryStrategy", {}).get("limit") for each in dags]

    assert retries(lambda n: n) == [0, 0]
    assert retries(lambda n: 2) == [None, None]


@both_modes
@pytest.mark.parametrize(
    "value",
    [
        lambda data: data,
        lambda data: "s3://bucket/data",
        lambda data: f"{producer({'a': 'x'})().output}/part",
        lambda data: dsl.ParallelFor(producer({"a": "[1]"})().output).__enter__(),
        lambda data: dsl.ResourceOp({"kind": "A"}, name="a").output,
    ],
)
def test_size_of_takes_only_a_file(value, mode):
    def pipeline(data: str = "s3://bucket/data"):
        size_of(value(data))

    with pytest.raises(ResourceError, match=r"size_of: .* is a value, not a file"):
        compile_text(pipeline, mode)


@pytest.mark.skipif(not HAS_STOCK_V2, reason="kfp 1.8.24 has no kfp.v2")
@pytest.mark.filterwarnings("ignore:APIs imported from the v1 namespace")
def test_the_compiler_for_vertex_refuses_a_size_that_it_would_drop(monkeypatch, tmp_path):
    from kfp.v2 import compiler

    for module in (kfp.compiler, kfp.compiler.compiler, compiler, compiler.compiler):
        monkeypatch.setattr(module, "Compiler", module.Compiler)
    install()

    def compile_with(size):
        @dsl.pipeline(name="vertex")
        def pipeline(cpu: str = "2"):
            size(train(), cpu)

        compiler.Compiler().compile(pipeline, str(tmp_path / "a.json"))
        return (tmp_path / "a.json").read_text()

    assert '"cpuLimit": 3.0' in compile_with(lambda task, cpu: task.set_cpu_limit("3"))
    for size in (
        lambda task, cpu: task.set_cpu_limit(cpu),
        lambda task, cpu: task.add_node_selector_constraint("pool", cpu),
        lambda task, cpu: set_resources(task, cpu=cpu),
    ):
        with pytest.raises(ResourceError, match=r"step 'train'.*kfp2-resources"):
            compile_with(size)
