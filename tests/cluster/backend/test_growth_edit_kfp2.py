"""The growth step's edit, on a real API server and under Argo's controller, with no node.

The Workflows have the backend's layout in small, and the test writes each pod's status.
"""

import json
from dataclasses import replace

import pytest
from kfp import dsl

from kfp_resources import Grow, ResourceError, set_resources
from kfp_resources.kube.api import Api
from kfp_resources.kube.transports import Kubeconfig
from kfp_resources.package import growth_step
from kfp_resources.pod.growth import STEP_NAME
from tests.cluster import proxies
from tests.cluster.backend.steps import step
from tests.cluster.harness.argo import define_workflows
from tests.cluster.harness.cluster import manifest
from tests.cluster.harness.nodeless import (
    INIT_FAILED,
    KFP_DEFAULTS,
    SUCCEEDED,
    start_controller,
    status,
)
from tests.cluster.harness.waiting import wait_until
from tests.kfp2.support import compiled

PATCH = "{{inputs.parameters.pod-spec-patch}}"
AWKWARD = ["{{$}}", 'a "quote", a \\ and <é>', "{{ with no end"]


def ended(code, reason="Error", message=""):
    return status(
        "Failed", {"terminated": {"exitCode": code, "reason": reason, "message": message}}
    )


KILLED = ended(137)
EXITED = "F0101 main.go:58] failed to execute component: exit status {}\n"


def passing(**values):
    return {"parameters": [{"name": k.replace("_", "-"), "value": v} for k, v in values.items()]}


def workflow_for(name, grow, resources, own_retries=None):
    """A Workflow with one step, which its driver gave `resources`, and that step's recipes."""

    @dsl.pipeline(name="one")
    def pipeline():
        set_resources(step("train"), memory="100Mi", on_oom=grow)

    executors = compiled(pipeline)["deploymentSpec"]["executors"]
    container = executors["exec-train"]["container"]
    main = {"name": "main", "args": AWKWARD, "env": container["env"], "resources": resources}
    patch = json.dumps({"containers": [main]}) if resources else ""
    inputs = {"parameters": [{"name": "pod-spec-patch"}]}
    driver = {"name": "train-driver", "template": "driver", "when": "false"}
    driver["arguments"] = passing(container="{{workflow.parameters.train}}")
    task = {"name": "train", "template": "executor", "arguments": passing(pod_spec_patch=patch)}
    call = {"name": "executor", "template": "pod", "arguments": passing(pod_spec_patch=PATCH)}
    call["when"] = json.dumps(bool(patch))  # As for a step from the cache.
    program = {"container": {"image": "x", "command": ["x"]}}
    pod = {"name": "pod", "inputs": inputs, "podSpecPatch": PATCH, **program}
    templates = [
        {"name": "root", "dag": {"tasks": [task, driver]}},
        {"name": "driver", **program},
        {"name": "executor", "inputs": inputs, "dag": {"tasks": [call]}},
        pod | ({"retryStrategy": {"limit": own_retries}} if own_retries else {}),
    ]
    spec = {"entrypoint": "root", "templates": templates, "suspend": True}
    spec |= {"arguments": passing(train=json.dumps(container)), "templateDefaults": KFP_DEFAULTS}
    recipes = growth_step.unpacked(executors[f"exec-{STEP_NAME}"]["container"]["args"][0])
    return manifest("argoproj.io/v1alpha1", "Workflow", name, spec=spec), recipes


def client(api, space, server=None):
    config = api.write_kubeconfig(server=server or api.server, token=api.token)
    return Api(Kubeconfig(str(config)), space)


def limit(size):
    return {"limits": {"memory": size, "cpu": "1"}}


# Each has its growth, the driver's sizes, `set_retry`, how its pods end, and each pod's memory.
CASES = {
    "decimal": (Grow(1.5), limit("1G"), None, [KILLED] * 2, ["1G", "1500M", "2250M"]),
    "capped": (Grow(up_to="1Gi"), limit("2Gi"), None, [], ["1Gi"]),
    "request": (Grow(), {"requests": {"memory": "1e9"}}, None, [KILLED], ["1G", "2G"]),
    "unset": (Grow(), limit("0"), None, [KILLED], ["0", "0"]),
    "cached": (Grow(), None, None, [], []),
    "error": (Grow(), limit("1Gi"), None, [INIT_FAILED, KILLED], ["1Gi", "1Gi", "2Gi"]),
    "own": (Grow(2, 1), limit("1Gi"), 2, [ended(1), KILLED, KILLED], ["1Gi", "1Gi", "2Gi", "1Gi"]),
    "code": (
        Grow(exit_codes=[24]),
        limit("1Gi"),
        None,
        [ended(1, "OOMKilled"), *(ended(1, message=EXITED.format(n)) for n in (24, 247))],
        ["1Gi", "2Gi", "4Gi"],
    ),
    "child": (
        Grow(),
        limit("1Gi"),
        None,
        [ended(1, message=EXITED.format(137)), ended(1, message="It was not OOMKilled")],
        ["1Gi", "2Gi"],
    ),
}


def test_argo_gives_each_attempt_its_size(api):
    space = start_controller(api)
    for name, (grow, resources, own_retries, _, _) in CASES.items():
        workflow, recipes = workflow_for(name, grow, resources, own_retries)
        api.create(workflow, space)
        growth_step.turn_on(client(api, space), name, recipes)
        api.patch("Workflow", name, {"spec": {"suspend": False}}, space)
    seen = {name: [] for name in CASES}

    def all_have_ended():
        for pod in api.list("Pod", space):
            if pod["status"]["phase"] == "Pending":
                name = pod["metadata"]["labels"]["workflows.argoproj.io/workflow"]
                [main] = [each for each in pod["spec"]["containers"] if each["name"] == "main"]
                assert main["args"] == AWKWARD
                ending = [*CASES[name][3], SUCCEEDED][len(seen[name])]
                seen[name].append(main["resources"]["requests"]["memory"])
                api.patch("Pod", f"{pod['metadata']['name']}/status", ending, space)
        return all(phase in ("Succeeded", "Failed", "Error") for phase in phases().values())

    def phases():
        workflows = api.list("Workflow", space)
        return {x["metadata"]["name"]: x.get("status", {}).get("phase") for x in workflows}

    wait_until(all_have_ended, "the workflows to end", timeout=90)

    assert seen == {name: case[-1] for name, case in CASES.items()}
    assert phases() == dict.fromkeys(CASES, "Succeeded") | {"code": "Failed", "child": "Failed"}


@pytest.fixture
def space(api):
    define_workflows(api)
    return api.namespace()


def test_it_outlasts_a_busy_server_and_a_lost_answer(api, space, monkeypatch):
    workflow, recipes = workflow_for("own", Grow(), limit("1Gi"))
    api.create(workflow, space)

    def interfere(request):
        if len(request.server.seen) == 3:  # The first patch is applied.
            request.ask_the_api_server()
        return (503, {}, b"away") if len(request.server.seen) in (1, 3) else None

    monkeypatch.setattr(proxies.Gateway, "do_PATCH", proxies.Gateway.relay, raising=False)
    with proxies.gateway(api, interfere) as gateway:
        flaky = replace(client(api, space, f"https://127.0.0.1:{gateway.port}"), patience=30)
        growth_step.turn_on(flaky, "own", recipes)

    assert len(api.get("Workflow", "own", space)["spec"]["templates"]) == 6
    assert {each.path.rpartition("/")[2] for each in gateway.seen} == {"own"}


@pytest.mark.parametrize(
    "change",
    [
        lambda templates: templates[0]["dag"]["tasks"].pop(),
        lambda templates: templates[0]["dag"]["tasks"][0].update(name="other"),
        lambda templates: templates[2]["dag"]["tasks"].append({"name": "x", "template": "driver"}),
        lambda templates: templates[3].update(podSpecPatch="{}"),
    ],
    ids=["no driver", "no executor", "two pods", "another patch"],
)
def test_it_changes_nothing_in_an_unknown_layout(api, space, change):
    workflow, recipes = workflow_for("odd", Grow(), limit("1Gi"))
    change(workflow["spec"]["templates"])
    created = api.create(workflow, space)

    with pytest.raises(ResourceError, match="unknown layout"):
        growth_step.turn_on(client(api, space), "odd", recipes)

    assert api.get("Workflow", "odd", space) == created
