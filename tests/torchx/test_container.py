"""Apps of one pod as steps, and each fault that TorchX 0.7's adapter had there."""

import json
import re

import pytest
import yaml
from kfp import components, dsl
from torchx import specs
from torchx.components import utils

from kfp_resources import ResourceError, quantity, set_resources
from kfp_resources.sizes.kubernetes import LABEL_VALUE
from kfp_resources.torchx import component_from_app, component_spec_from_app, container_from_app
from tests.support import (
    STOCK_COMPILER,
    amounts,
    both_modes,
    compiled,
    planned,
    producer,
    sizes,
    template,
)
from tests.torchx.support import (
    HOSTILE,
    app_of,
    as_started,
    option,
    role,
    torchrun_arguments,
    torchx_ddp,
)

STEP = "app-trainer"


def step_of(app, mode="v1", ui_metadata=None, **options):
    workflow = compiled(lambda: container_from_app(app, ui_metadata=ui_metadata), mode, **options)
    return next(each for each in workflow["spec"]["templates"] if "container" in each)


def pod_of(pipeline, mode="v1", parameters=None, outputs=None):
    plan = planned(pipeline, mode, parameters, outputs)
    assert not plan.failed, plan.problems
    return plan.pods[-1].spec


def both(**expected):
    return amounts({f"{s}.{k}": v for s in ("requests", "limits") for k, v in expected.items()})


def test_spec_is_a_component_and_comes_with_the_role():
    app = app_of(args=["a", ""], env={"A": "b"})

    text, its_role = component_spec_from_app(app)

    assert its_role is app.roles[0]
    assert (
        yaml.safe_load(text)["name"]
        == components.load_component_from_text(text).component_spec.name
        == STEP
    )
    container = {"image": "busybox:1.36", "command": ["echo", "a", ""], "env": {"A": "b"}}
    assert yaml.safe_load(text)["implementation"] == {"container": container}


def test_spec_has_an_input_for_each_run_time_argument():
    rows = dsl.PipelineParam("rows")

    text, _ = component_spec_from_app(app_of(args=[rows, f"--rows={rows}"]))

    assert yaml.safe_load(text)["inputs"] == [{"name": "in_rows", "type": "String"}]
    with pytest.raises(ResourceError, match=r"env ROWS: .* Use component_from_app"):
        component_spec_from_app(app_of(env={"ROWS": rows}))


@both_modes
def test_sizes_may_be_run_time_values(mode):
    def pipeline(gpus: int = 0):
        size = producer({"cpu": "2", "mb": "512"})().outputs
        container_from_app(app_of(resource=specs.Resource(size["cpu"], gpus, size["mb"])))

    pod = pod_of(pipeline, mode, {"gpus": "2"}, {"measure.cpu": "1.5", "measure.mb": "512"})

    assert sizes(pod) == both(cpu="1500m", memory="512Mi", **{"nvidia.com/gpu": 2})


@pytest.mark.parametrize(
    ("memory", "expected"),
    [
        (lambda n: quantity(n) * 2 + 100, "108Mi"),
        (lambda n: quantity(n) * "1Gi" + "1Gi", "5Gi"),
        (lambda n: quantity(n, unit="Gi"), "4Gi"),
        (lambda n: f"{n}Gi", "4Gi"),
        (lambda n: 2 * specs.GiB, "2Gi"),
    ],
)
def test_memory_is_in_mebibytes_unless_it_has_a_unit(memory, expected):
    def pipeline(n: int = 4):
        container_from_app(app_of(resource=specs.Resource(0, 0, memory(n))))

    assert sizes(pod_of(pipeline)) == both(memory=expected)


@pytest.mark.parametrize("size", [0, -1])
def test_sizes_that_are_not_set_are_left_out(size):
    assert (
        "resources" not in step_of(app_of(resource=specs.Resource(size, size, size)))["container"]
    )


def test_cpu_keeps_its_last_millicore():
    app = app_of(resource=specs.Resource(1.001, 0, 0))

    assert sizes(pod_of(lambda: container_from_app(app))) == both(cpu="1001m")


@pytest.mark.parametrize("name", ["my app/v2 (β)!", "_", "3d", "x" * 100])
def test_names_make_valid_labels(name):
    labels = step_of(app_of(role(name), name=name))["metadata"]["labels"]

    for value in labels.values():
        assert re.fullmatch(LABEL_VALUE, value.replace("{{workflow.uid}}", "0" * 36))


@pytest.mark.parametrize(
    ("app", "message"),
    [
        (app_of(num_replicas=2), "num_replicas: a step is one pod, so it cannot run 2 replicas"),
        (app_of(num_replicas=dsl.PipelineParam("n")), "a run-time number of replicas"),
        (app_of(role("a"), role("b")), "roles: a step is one pod, so it cannot run 2 roles"),
    ],
)
def test_more_than_one_pod_is_refused(app, message):
    with pytest.raises(ResourceError, match=f"step 'app', .*{message}. Use resource_from_app"):
        component_from_app(app)


@both_modes
def test_mounts_devices_ports_and_retries_are_kept(mode):
    mounts = [
        specs.BindMount("/host", "/a", read_only=True),
        specs.VolumeMount("claim", "/b"),
        specs.DeviceMount("/dev/fuse", "/dev/fuse"),
    ]
    resource = specs.Resource(1, 0, 64, devices={"example.com/fpga": 2})

    step = step_of(
        app_of(mounts=mounts, resource=resource, max_retries=3, port_map={"ui": 80}), mode
    )

    container, volumes = step["container"], {v.pop("name"): v for v in step["volumes"]}
    seen = [
        (m["mountPath"], m.get("readOnly"), volumes[m["name"]]) for m in container["volumeMounts"]
    ]
    assert seen[:3] == [
        ("/a", True, {"hostPath": {"path": "/host"}}),
        ("/b", None, {"persistentVolumeClaim": {"claimName": "claim"}}),
        ("/dev/fuse", None, {"hostPath": {"path": "/dev/fuse"}}),
    ]
    assert container["securityContext"] == {"privileged": True}
    assert container["resources"]["limits"]["example.com/fpga"] == "2"
    assert container["ports"] == [{"containerPort": 80, "name": "ui"}]
    assert step["retryStrategy"]["limit"] == 3


def test_retries_may_be_a_run_time_value():
    def pipeline(retries: int = 2):
        container_from_app(app_of(max_retries=retries))

    [pod] = planned(pipeline, parameters={"retries": "5"}).pods

    assert int(pod.retry_strategy["limit"]) == 5


def test_macros_and_double_dollars_are_expanded():
    args = ["${app_id}", "${replica_id}", "${img_root}/a", "$$HOME", "${rank0_env}"]

    command, env = as_started(step_of(app_of(args=args))["container"])

    assert command[1:5] == ["{{pod.name}}", "0", "/a", "$HOME"]
    assert env == {command[5]: "localhost"}


def test_no_entrypoint_runs_the_images_own():
    app = app_of(specs.Role("trainer", "busybox:1.36", args=["a"]))

    with pytest.warns(FutureWarning, match="must specify command"):
        container = step_of(app)["container"]
    assert (container.get("command"), container["args"]) in [(None, ["a"]), ([], ["a"])]
    with pytest.raises(ResourceError, match="entrypoint: KFP's launcher"):
        step_of(app, "v2-compatible")


def test_aws_named_resource_selects_its_instance_type():
    step = step_of(app_of(resource=specs.named_resources["aws_p3.2xlarge"]))

    assert step["nodeSelector"] == {"node.kubernetes.io/instance-type": "p3.2xlarge"}
    assert step["container"]["resources"]["limits"]["nvidia.com/gpu"] == "1"


@both_modes
def test_arguments_variables_and_image_may_be_run_time_values(mode):
    def pipeline(n: int = 1, tag: str = "a"):
        env = {"N": n, "FIXED": "$(N)"}
        container_from_app(app_of(image=f"busybox:{tag}", args=[n, f"-n={n}"], env=env))

    (container,) = pod_of(pipeline, mode, {"n": "7", "tag": "1.36"})["containers"]

    command, env = as_started(container)
    assert (container["image"], env["N"], env["FIXED"]) == ("busybox:1.36", "7", "7")
    if mode == "v1":
        assert command == ["echo", "7", "-n=7"]
    else:
        assert {"in_n=7", "-n={{$.inputs.parameters['in_n']}}"} < set(command)


def test_value_in_ddp_never_becomes_shell_text(tmp_path):
    def pipeline(note: str = ""):
        container_from_app(torchx_ddp(f"--note={note}"))

    (container,) = pod_of(pipeline, parameters={"note": HOSTILE})["containers"]

    arguments = torchrun_arguments(container, tmp_path)
    assert (arguments[-1], option(arguments, "--nnodes")) == (f"--note={HOSTILE}", "1")


def test_formula_is_no_argument():
    def pipeline(n: int = 1):
        container_from_app(app_of(args=[quantity(n) / 2]))

    with pytest.raises(ResourceError, match="Argo cannot write the formula n / 2 as text"):
        compiled(pipeline)


def test_two_uses_of_one_app_have_their_own_instance_labels():
    factory = component_from_app(app_of(name="a" * 80))

    steps = compiled(lambda: (factory(), factory()))["spec"]["templates"]

    labels = [step["metadata"]["labels"] for step in steps if "container" in step]
    assert len({each["app.kubernetes.io/instance"] for each in labels}) == 2


@both_modes
def test_ui_metadata_needs_no_sidecar_shell_or_mount(mode):
    metadata = {"outputs": [{"type": "markdown", "source": "a\\nb\n'c' $$x$$"}]}

    step, plain = step_of(app_of(), mode, metadata), step_of(app_of(), mode)

    (given,), (collected,) = step["inputs"]["artifacts"], step["outputs"]["artifacts"]
    assert collected == {"name": "mlpipeline-ui-metadata", "path": given["path"]}
    assert json.loads(given["raw"]["data"]) == metadata
    assert step["container"] == plain["container"]
    assert "sidecars" not in step


def test_ui_metadata_must_be_json():
    with pytest.raises(ResourceError, match=r"ui_metadata: \{1\} cannot be written as JSON"):
        component_from_app(app_of(), {"outputs": {1}})


def test_result_is_an_ordinary_step():
    def pipeline():
        op = container_from_app(utils.echo())
        assert isinstance(op, dsl.ContainerOp)
        set_resources(op, memory="2Gi", shm="1Gi")

    assert sizes(pod_of(pipeline)) == both(cpu=1, memory="2Gi")


def test_stock_compiler_takes_all_but_run_time_sizes():
    app = app_of(mounts=[specs.VolumeMount("claim", "/b")], max_retries=1)

    def with_argument(note: str = ""):
        container_from_app(utils.echo(note))

    def with_size(cpu: int = 1):
        container_from_app(app_of(resource=specs.Resource(cpu, 0, 64)))

    assert step_of(app, "v1", {}, compiler=STOCK_COMPILER) == step_of(app, "v1", {})
    step = template(compiled(with_argument, compiler=STOCK_COMPILER), "echo-echo")
    assert step["container"]["command"] == ["echo", "{{inputs.parameters.note}}"]
    with pytest.raises(ResourceError, match="does not work under the stock KFP compiler"):
        compiled(with_size, compiler=STOCK_COMPILER)
