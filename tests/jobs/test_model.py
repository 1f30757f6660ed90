"""What a job's fields become, and what is refused."""

from __future__ import annotations

import re
from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kubernetes.client import V1EnvVarSource, V1SecretKeySelector, V1Toleration

from kfp_resources.errors import ResourceError
from kfp_resources.jobs import Elastic, Job, Mount
from kfp_resources.sizes.formula import quantity
from tests.jobs.support import (
    container,
    env,
    expand,
    job,
    launched,
    pod_specs,
    role,
    run_time,
    submission,
)

N, X = run_time("n"), run_time("x")


def test_sizes_take_literals_pairs_run_time_values_and_formulas():
    sized = job(
        cpu=("500m", N),
        memory=quantity(X) * 3 + "1Gi",
        gpu=N,
        gpu_vendor=run_time("vendor"),
        ephemeral_storage=f"{N}Gi",
        limits={"example.com/fpga": 1},
    )

    both = {
        "memory": "7Gi",
        "amd.com/gpu": "2",
        "ephemeral-storage": "2Gi",
        "example.com/fpga": "1",
    }
    assert container(sized, n="2\n", x="2 GiB", vendor="AMD")["resources"] == {
        "requests": both | {"cpu": "500m"},
        "limits": both | {"cpu": "2"},
    }


def test_replicas_round_up_and_an_empty_queue_is_none():
    definition = Job("train", [role(replicas=quantity(N) / 4)], queue=X)

    manifest = launched(definition, n="9", x="")[0]

    assert manifest["spec"]["parallelism"] == 3
    assert "suspend" not in manifest["spec"]


@pytest.mark.parametrize(
    ("formula", "value", "expected"),
    [
        (quantity(N) * 32, "4", "128"),
        (quantity(N) * "0.001", "3", "0.003"),
        (quantity(N) * 3, "2Gi", "6Gi"),
        (quantity(N) / "1Mi", "1Gi", "1024"),
    ],
)
def test_formula_as_an_argument(formula, value, expected):
    assert container(job(args=[formula]), n=value)["args"] == [expected]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.sampled_from([*"$(){}\"'\\\n- é", "RANK", "$(RANK)", "{{item}}"])).map("".join))
def test_text_stays_text(text):
    made = container(job(args=[f"{X}(RANK)", text], env={"A": X}), x=text)

    assert expand(made["args"][0], {"RANK": "0"}) == f"{text}(RANK)"
    assert expand(made["env"][-1]["value"], {"RANK": "0"}) == text
    assert made["args"][1] == text  # A literal keeps Kubernetes' own $(NAME).


def test_role_adds_to_the_jobs_settings():
    definition = Job(
        "train",
        [
            role(
                env={"B": 2, "TOKEN": {"secretKeyRef": {"name": "hub", "key": "token"}}},
                node_selector={"pool": X},
                tolerations=[V1Toleration(key="spot", effect="NoExecute", toleration_seconds=5)],
                service_account="own",
            )
        ],
        env={"A": 1, "B": 1},
        node_selector={"zone": "a"},
        service_account="shared",
        labels={"team": "vision"},
    )

    manifest = launched(definition, x="big")[0]
    (spec,) = pod_specs(manifest)

    assert list(env(spec).items())[-3:] == [
        ("A", "1"),
        ("B", "2"),
        ("TOKEN", {"secretKeyRef": {"name": "hub", "key": "token"}}),
    ]
    assert spec["nodeSelector"] == {"zone": "a", "pool": "big"}
    assert spec["tolerations"] == [{"key": "spot", "effect": "NoExecute", "tolerationSeconds": 5}]
    assert spec["serviceAccountName"] == "own"
    assert manifest["metadata"]["labels"]["team"] == "vision"
    assert manifest["spec"]["template"]["metadata"]["labels"]["team"] == "vision"


def test_mounts():
    mounts = [
        Mount("/a", claim=X, read_only=True),
        Mount("/b", claim=X, sub_path="b"),
        Mount("/dev/fuse", device="/dev/fuse"),
    ]

    (spec,) = pod_specs(launched(job(mounts=mounts, shm=N), x="data", n="1Gi")[0])

    assert spec["volumes"] == [
        {"name": "mount-0", "persistentVolumeClaim": {"claimName": "data"}},
        {"name": "mount-1", "hostPath": {"path": "/dev/fuse"}},
        {"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": "1Gi"}},
    ]
    assert spec["containers"][0]["volumeMounts"] == [
        {"name": "mount-0", "mountPath": "/a", "readOnly": True},
        {"name": "mount-0", "mountPath": "/b", "subPath": "b"},
        {"name": "mount-1", "mountPath": "/dev/fuse"},
        {"name": "shm", "mountPath": "/dev/shm"},
    ]
    assert spec["containers"][0]["securityContext"] == {"privileged": True}


def test_a_roles_mount_replaces_the_jobs_at_the_same_path():
    definition = Job("j", [role(mounts={"/a": "own"})], mounts={"/a": "shared", "/b": "other"})

    (spec,) = pod_specs(launched(definition)[0])

    assert [each["persistentVolumeClaim"]["claimName"] for each in spec["volumes"]] == [
        "other",
        "own",
    ]
    assert [each["mountPath"] for each in spec["containers"][0]["volumeMounts"]] == ["/b", "/a"]


def test_a_variables_source_may_be_kubernetes_own_object():
    source = V1EnvVarSource(secret_key_ref=V1SecretKeySelector(key="token", name=X))

    made = container(job(env={"A": source}), x="hub")["env"][-1]

    assert made == {"name": "A", "valueFrom": {"secretKeyRef": {"key": "token", "name": "hub"}}}


@pytest.mark.parametrize("given", [5400, "90m", "1h30m", timedelta(minutes=90)])
def test_lengths_of_time(given):
    assert submission(Job("j", [role()], queue_timeout=given)).blueprint.queue_timeout == 5400


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"memory": "4 gigs"}, "memory request: '4 gigs'"),
        ({"memory": 4}, "You probably meant 4Gi"),
        ({"memory": quantity(N) * "1Gi" * "1Gi"}, "multiplies bytes by bytes"),
        ({"cpu": (2, 1)}, "cpu request: the request 2 is above the limit 1"),
        ({"cpu": (1, 2, 3)}, "is not a pair"),
        ({"cpu": 1, "limits": {"cpu": 2}}, "given twice"),
        ({"gpu": 0.5}, "gpu request: '0.5' is not whole"),
        ({"gpu": 1, "gpu_vendor": "intel"}, "'intel' is not a GPU vendor"),
        ({"gpu_vendor": "amd"}, "comes with no count"),
        ({"replicas": 0}, "replicas: the job would have 0 workers"),
        ({"replicas": -1}, "replicas: '-1' is negative"),
        ({"replicas": 1.5}, "replicas: '1.5' is not whole"),
        ({"replicas": True}, "replicas: 'True'"),
        ({"command": "python train.py"}, "['sh', '-c', 'a && b']"),
        ({"args": [None]}, "args: None is not a single value"),
        ({"args": [object()]}, "pass one of a step's outputs"),
        ({"image": ""}, "image: '' is not an image"),
        ({"env": {"A=B": 1}}, "'A=B' is not a variable's name"),
        ({"env": {"A": {"secretKeyRef": {"nme": "a"}}}}, "You probably meant name"),
        ({"env": {"A": {"secretRef": {"name": "a"}}}}, "You probably meant secretKeyRef"),
        ({"env": {"A": {"secretKeyRef": {"name": "a"}}}}, "is not one whole source"),
        ({"mounts": [Mount("/a", claim="a", sub_path="../b")]}, "'../b' leaves its source"),
        ({"labels": {"a" * 254 + "/b": "c"}}, "is not a valid key"),
        ({"ports": {"http": 70000}}, "port http: '70000' is too large"),
        ({"ports": {"Far_Too_Long_A_Name": 80}}, "is not a port's name"),
        ({"labels": {"a": "b c"}}, "label a: 'b c' is not a label value"),
        ({"tolerations": [{"efect": "NoSchedule"}]}, "You probably meant effect"),
        ({"tolerations": [{"key": "a", "effect": "Never"}]}, "'Never' is not an effect"),
        ({"mounts": [Mount("/a")]}, "has 0 sources"),
        ({"mounts": {"data": "claim"}}, "'data' is not an absolute path"),
        ({"shm": "2Gi", "memory": "1Gi"}, "shm: '2Gi' is above the memory limit"),
    ],
)
def test_bad_literal_names_step_role_field_and_value(settings, words):
    with pytest.raises(ResourceError, match=f"^step 'train', role 'worker'.*{re.escape(words)}"):
        job(**settings)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"roles": []}, "is not a list of roles"),
        ({"roles": [role("a_b"), role("a-b")]}, "would both be called a-b"),
        ({"retries": -1}, "retries: '-1' is negative"),
        ({"queue": "My Queue"}, "queue: 'My Queue' is not a Kubernetes name"),
        ({"queue_timeout": "soon"}, "'soon' is not a length of time"),
        (
            {"elastic": Elastic(1, 2), "roles": [role(command=["torchrun", "--nnodes=2", "a.py"])]},
            "fixes the size of an elastic job at 2",
        ),
        ({"elastic": Elastic(1, 2, rdzv_conf={"a=1,b": 2})}, "'a=1,b' is not a setting's name"),
        ({"ttl": 5}, "ttl: 5s is too short"),
        ({"elastic": Elastic(4, 2)}, "min_replicas 4 is above max_replicas 2"),
        ({"elastic": Elastic(0, 2)}, "min_replicas: '0' is too small"),
        ({"elastic": Elastic(1, 2, pattern="(")}, "is not a regular expression"),
        ({"elastic": Elastic(1, 2, pattern="took")}, "has no group"),
        ({"elastic": Elastic(1, 2), "roles": [role(replicas=3)]}, "outside the elastic bounds"),
        ({"elastic": Elastic(1, 2), "roles": [role("a"), role("b")]}, "has one role, not 2"),
    ],
)
def test_bad_job(settings, words):
    with pytest.raises(ResourceError, match=f"^step 'train'.*{re.escape(words)}"):
        Job("train", **{"roles": [role()], **settings})


@pytest.mark.parametrize(
    ("settings", "value", "words"),
    [
        ({"replicas": X}, "two", "replicas: 'two' is not a quantity"),
        ({"memory": X}, '1Gi", "cpu": "9', "memory request"),
        ({"memory": (X, "1Gi")}, "2Gi", "memory request: the request 2Gi is above"),
        ({"service_account": X}, "a\nb", "service_account"),
    ],
)
def test_bad_run_time_value_names_role_and_field(settings, value, words):
    with pytest.raises(ResourceError, match=f"^role 'worker', {re.escape(words)}"):
        launched(job(**settings), x=value)
