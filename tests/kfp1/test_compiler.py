"""The compiler as a stand-in for KFP's, and the faults of KFP's that it does not have."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import kfp
import pytest
import yaml
from kfp import dsl

from kfp_resources import Compiler, ResourceError, install, quantity, set_resources
from kfp_resources.errors import LargeWorkflowWarning
from kfp_resources.files.packages import read_package
from tests.support import (
    MODES,
    ROOT,
    STOCK_COMPILER,
    both_modes,
    compile_text,
    compiled,
    component,
    limits,
    lint,
    load_sample,
    planned,
    producer,
    report,
    template,
    train,
    worker,
)


def sized(cpu: str = "1", n: int = 2):
    train().set_cpu_limit(cpu).set_memory_limit(f"{n}Gi")


def kfp_state():
    modules = [m for name, m in sys.modules.items() if name.startswith(("kfp.", "kubernetes."))]
    owners = [kfp, *modules]
    owners += [v for m in modules for v in vars(m).values() if isinstance(v, type)]
    return {(id(o), k): v for o in owners for k, v in vars(o).items() if not k.startswith("__w")}


@both_modes
def test_kfp_is_left_as_it_was_even_after_an_error(mode):
    def failing():
        train()
        component("broken", [{"inputValue": "a"}], [{"name": "a", "type": "String"}])(None)

    compiled(sized, mode)
    before = kfp_state()

    compiled(sized, mode)
    with pytest.raises(ValueError, match="No value provided"):
        compiled(failing, mode)

    after = kfp_state()
    assert [key for key in before | after if before.get(key) is not after.get(key)] == []


def test_install_reaches_the_client(monkeypatch):
    monkeypatch.setattr(kfp.compiler, "Compiler", STOCK_COMPILER)
    monkeypatch.setattr(kfp.compiler.compiler, "Compiler", STOCK_COMPILER)

    class Client(kfp.Client):
        def __init__(self):
            """Connects to nothing."""

        def create_run_from_pipeline_package(self, pipeline_file, **rest):
            with open(pipeline_file) as file:  # noqa: PTH123
                return yaml.safe_load(file)

    install()
    named = dsl.pipeline(name="sized")(sized)
    workflow = Client().create_run_from_pipeline_func(named, {}, mode=MODES["v2-compatible"])

    assert kfp.compiler.Compiler is Compiler
    assert "{{inputs.parameters._1}}" in template(workflow, "train")["podSpecPatch"]


@both_modes
def test_without_guards_a_size_is_a_plain_tag(mode):
    patch = template(compiled(sized, mode, guard=False), "train")["podSpecPatch"]

    wanted = {"cpu": "{{inputs.parameters.cpu}}", "memory": "{{inputs.parameters.n}}Gi"}
    assert json.loads(patch) == {"containers": [{"name": "main", "resources": {"limits": wanted}}]}


def test_a_getter_returns_the_run_time_value():
    def pipeline(cpu: str = "2"):
        task = train().set_cpu_limit(cpu)
        report().set_cpu_limit(task.get_resource_limit("cpu"))
        assert [each.name for each in task.inputs] == ["cpu"]

    assert limits(planned(pipeline), "cpu", "report") == ["2"]


def test_steps_can_share_a_sidecar():
    def pipeline(memory: str = "64Mi"):
        sidecar = set_resources(dsl.Sidecar("cache", "busybox"), memory=memory)
        train().add_sidecar(sidecar)
        report().add_sidecar(sidecar)

    sidecars = [pod.spec["containers"][1] for pod in planned(pipeline).pods]
    assert [each["resources"]["limits"] for each in sidecars] == [{"memory": "64Mi"}] * 2


def test_expose_reads_the_request_where_there_is_no_limit():
    def pipeline():
        task = set_resources(train(), cpu=(2, None), memory="1Gi", expose=True)
        task.add_env_variable(kfp.dsl._container_op.V1EnvVar("MKL_NUM_THREADS", "1"))

    env = {
        each.pop("name"): each for each in planned(pipeline).pods[0].spec["containers"][0]["env"]
    }

    assert env["OMP_NUM_THREADS"]["valueFrom"]["resourceFieldRef"]["resource"] == "requests.cpu"
    assert (
        env["KFP_RESOURCES_MEMORY"]["valueFrom"]["resourceFieldRef"]["resource"] == "limits.memory"
    )
    assert env["MKL_NUM_THREADS"] == {"value": "1"}


@both_modes
def test_a_volume_can_be_made_used_and_deleted(mode):
    def pipeline(n: int = 2):
        claim = dsl.VolumeOp(name="disk", resource_name="disk", size=quantity(n) * "1.5Gi")
        claim.delete().after(train(note=claim.output))

    plan = planned(pipeline, mode)

    assert plan.objects[0].manifest["spec"]["resources"] == {"requests": {"storage": "3Gi"}}
    assert [pod.step for pod in plan.pods] == ["train", "kubernetes-resource-delete"]


def test_a_reused_compiler_does_not_leak_the_pipeline_root(tmp_path):
    compiler = Compiler()
    rooted = dsl.pipeline(name="a", pipeline_root="gs://root")(lambda: train())

    compiler.compile(rooted, tmp_path / "a.yaml")
    compiler.compile(sized, tmp_path / "b.yaml")

    assert ["gs://root" in read_package(tmp_path / f"{n}.yaml") for n in "ab"] == [True, False]


def test_compiles_in_threads_do_not_mix(monkeypatch):
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "1")
    jobs = [(load_sample(name), mode) for name in ("shards", "formula") for mode in MODES] * 4
    alone = [compile_text(*job) for job in jobs]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda job: compile_text(*job), jobs)) == alone


def test_packages_are_reproducible(tmp_path):
    program = (
        "import sys; from kfp_resources import Compiler; from tests.kfp1 import unsized\n"
        "from tests.support import MODES, load_sample\n"
        "for f in (load_sample('formula'), load_sample('shards'), unsized.python_components):\n"
        "  f._component_human_name = 'a'\n"
        "  for suffix in ('yaml', 'zip', 'tar.gz'):\n"
        "    for name, mode in MODES.items():\n"
        "      Compiler(mode).compile(f, f'{sys.argv[1]}/{f.__module__}.{name}.{suffix}')"
    )
    runs = []
    for seed, zone in (("1", "UTC"), ("2", "Asia/Tokyo")):
        (tmp_path / seed).mkdir()
        env = os.environ | {"SOURCE_DATE_EPOCH": "86400", "PYTHONHASHSEED": seed, "TZ": zone}
        subprocess.run(
            [sys.executable, "-c", program, tmp_path / seed], env=env, cwd=ROOT, check=True
        )
        runs.append({path.name: path.read_bytes() for path in (tmp_path / seed).iterdir()})

    assert len(runs[0]) == 18
    assert runs[0] == runs[1]
    assert b"1970-01-02T00:00:00" in runs[0]["formula.v1.yaml"]


@both_modes
def test_text_that_go_would_read_as_a_number_stays_text(mode):
    words = ["1e9", "089", "0o17", "1_0e3", "+.5e1", "0x_1f", "0b1", "y", "N", "~", "1:30", "-.inf"]

    def pipeline(word: str = "1e9"):
        component("echo", words)()
        with dsl.ParallelFor(words) as item:
            train(note=item)

    container = template(compiled(pipeline, mode), "echo")["container"]

    assert set(words) <= {*container["command"], *container["args"]}
    assert not lint([("numbers", compile_text(pipeline, mode))])  # Go refuses a number there.


@both_modes
def test_any_step_name_works(mode):
    names = ["обучение", "学习", "Café", "caf", "é 1", "x" * 200, "x" * 200 + "y", "condition 2"]
    names += ["for loop 4", "test", "train 2", "train", "train", "task", "!"]

    def pipeline(word: str = "a"):
        steps = [worker(name)().set_cpu_limit(i + 1) for i, name in enumerate(names)]
        with dsl.Condition(word == "a", name="Is it ü?"), dsl.Condition(word == "a"):
            with dsl.ParallelFor([1]):
                worker("condition 5")().after(*steps).set_cpu_limit(99)
            with dsl.Condition(word == "a"), dsl.Condition(word == "a", name="Is it ü?"):
                worker("condition 6")().set_cpu_limit(98)

    cpus = [
        pod.spec["containers"][0]["resources"]["limits"]["cpu"]
        for pod in planned(pipeline, mode).pods
    ]

    assert sorted(cpus) == [*range(1, len(names) + 1), 98, 99]


@pytest.mark.parametrize("outputs", [("a b", "a-b"), ("a b", "a_b"), ("a-b", "a--b")])
def test_outputs_that_would_merge_are_refused(outputs):
    with pytest.raises(ResourceError, match=f"'measure', outputs: '{outputs[0]}' and"):
        compiled(lambda: producer(dict.fromkeys(outputs, "x"))())


def test_parameters_that_would_merge_are_refused():
    with pytest.raises(ResourceError, match="'größe' and 'grüße' both become 'gr-e'"):
        compiled(lambda größe, grüße: train())
    with pytest.raises(ResourceError, match="cannot name a parameter 'размер'"):
        compiled(lambda размер: train())


def test_one_output_can_be_two_of_a_steps_files():
    files = [{"name": "a"}, {"name": "b"}]
    compare = component("compare", ["cmp", {"inputPath": "a"}, {"inputPath": "b"}], files)

    def pipeline():
        data = producer({"data": "x"})().output
        compare(data, data)

    workflow = compiled(pipeline)

    [task, _] = template(workflow, "test")["dag"]["tasks"]
    source = "{{tasks.measure.outputs.artifacts.measure-data}}"
    assert task["arguments"]["artifacts"] == [
        {"name": name, "from": source} for name in ("measure-data", "measure-data-2")
    ]


@both_modes
@pytest.mark.parametrize("key", ["name", "value", "op_name", "pattern", "full_name", "_x", "a-b"])
def test_any_key_is_a_field_of_the_item(key, mode):
    def pipeline(jobs: list):
        for items in (jobs, [{key: "2Gi"}]):
            with dsl.ParallelFor(items) as item:
                train(note=item).set_memory_limit(getattr(item, key))

    plan = planned(pipeline, mode, {"jobs": json.dumps([{key: "1Gi"}])})

    assert limits(plan, "memory") + limits(plan, "memory", "train-2") == ["1Gi", "2Gi"]


def test_files_and_values_can_leave_nested_groups():
    read = component("read", ["cat", {"inputPath": "file"}], [{"name": "file"}])

    def pipeline():
        with dsl.SubGraph(1), dsl.SubGraph(1):
            made = producer({"a": "x", "b": "2"})()
        read(made.outputs["a"]).set_cpu_limit(made.outputs["b"])

    assert limits(planned(pipeline, outputs={"measure.b": "2"}), "cpu", "read") == ["2"]


def test_a_recursive_loop_runs_over_each_rounds_own_list():
    def pipeline(sizes: list = [1], more: str = "yes"):  # noqa: B006
        @dsl.graph_component
        def again(sizes, more):
            with dsl.ParallelFor(sizes) as size:
                train().set_cpu_limit(size)
            after = producer({"sizes": "[2, 3]", "more": "no"})().outputs
            with dsl.Condition(more == "yes"):
                again(after["sizes"], after["more"])

        again(sizes, more)

    plan = planned(pipeline, outputs={"measure.sizes": "[2, 3]", "measure.more": "no"})

    assert sorted(limits(plan, "cpu")) == ["1", "2", "3"]


def test_the_text_of_a_formula_grows_in_proportion():
    def length(depth):
        def pipeline(n: str):
            size = quantity(n)
            for _ in range(depth):
                size = (size / 3 + "1Gi").clamp("1Gi", "9Gi")
            train().set_memory_limit(size)

        assert limits(planned(pipeline, parameters={"n": "1.5Gi"}), "memory") == ["1536Mi"]
        return len(template(compiled(pipeline), "train")["podSpecPatch"])

    assert length(60) - length(40) == length(40) - length(20)


def test_a_large_workflow_is_warned_of():
    def pipeline():
        train()
        for name, size in {
            **dict.fromkeys("abcdefg", 50_000),
            "big": 55_000,
            "bigger": 60_000,
        }.items():
            component(name, ["x" * size])()

    with pytest.warns(LargeWorkflowWarning, match=r"steps: bigger \(11\d KiB\), big "):
        compile_text(pipeline)


def test_a_literal_list_reaches_a_v2_compatible_step_as_json():
    port = {"name": "sizes", "type": "JsonArray"}
    show = component("show", ["echo", {"inputValue": "sizes"}], [port])

    workflow = compiled(lambda: show(["1Gi", True]), "v2-compatible")

    assert 'sizes=["1Gi", true]' in template(workflow, "show")["container"]["command"]
