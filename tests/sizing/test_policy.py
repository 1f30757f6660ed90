"""A policy: reading one, and what it makes of a container's resources."""

import re

import pytest

from kfp_resources.errors import ResourceError
from kfp_resources.files.policy import read_policy
from kfp_resources.sizes.mark import CEILING, Grow, Mark, Place
from kfp_resources.sizes.policy import Policy
from kfp_resources.sizes.size import Size
from kfp_resources.sizes.terms import lookup
from kfp_resources.sizes.text import Ref, Text

SITE = """\
defaults: {cpu: 250m, memory: 256Mi}
ceiling: {memory: 512Gi, nvidia.com/gpu: 8}
helper_image: registry.example.com/python:3.12
gpu_types:
  h100: {node_selector: {example.com/card: h100}, tolerations: [{key: gpu, operator: Exists}]}
  l4: {node_selector: {example.com/card: l4, spot: true}}
prices: {cpu: 0.03, memory: 0.004, nvidia.com/gpu: 2.5}
"""
X = Text((Ref("x"),))
MEMORY, GPUS = Place("limits", "memory"), Place("limits", "nvidia.com/gpu")


@pytest.fixture
def site(tmp_path):
    (tmp_path / "site.yaml").write_text(SITE)
    return read_policy(tmp_path / "site.yaml")


def test_the_variable_names_a_policy_where_no_argument_does(site, tmp_path, monkeypatch):
    monkeypatch.setenv("KFP_RESOURCES_POLICY", str(tmp_path / "site.yaml"))

    assert read_policy() == site
    assert read_policy({}) == Policy()


def test_defaults_fill_only_what_has_neither_request_nor_limit(site):
    given = site.apply(Mark.of(memory=("1Gi", None)))

    assert (given.requests, given.limits) == ({"memory": "1Gi", "cpu": "250m"}, {"cpu": "250m"})
    assert given.notes[Place("limits", "cpu")] == "policy default"


def test_memory_is_lowered_and_devices_are_refused(site):
    literal = site.apply(Mark.of(memory="9000Ti"))
    sizes = site.apply(Mark.of(memory=X, gpu=X)).sizes()

    assert literal.limits["memory"] == literal.requests["memory"] == "512Gi"
    assert literal.notes[MEMORY] == "lowered from 9000Ti by the policy's ceiling"
    assert [sizes[MEMORY].resolve({"x": x}) for x in ("1Ti", "1Gi")] == ["512Gi", "1Gi"]
    assert sizes[GPUS].resolve({"x": "8"}) == "8"
    for refused in (
        lambda: sizes[GPUS].resolve({"x": "9"}),
        lambda: site.apply(Mark.of(gpu=800)),
    ):
        with pytest.raises(
            ResourceError, match=r"gpu limit: .* above the policy's ceiling. .* 8 or"
        ):
            refused()


def test_vertex_ais_name_as_a_vendor_gets_the_way_round():
    with pytest.raises(ResourceError, match="set_accelerator_type"):
        Mark.of(gpu=1, gpu_vendor="NVIDIA_TESLA_T4")


def test_a_run_time_vendor_cannot_pass_the_ceiling(site):
    with pytest.raises(ResourceError, match="above the policy's ceiling"):
        site.apply(Mark.of(gpu=9, gpu_vendor=X)).sizes()


@pytest.mark.parametrize(("up_to", "top"), [(None, "512Gi"), ("1Ti", "512Gi"), ("4Gi", "4Gi")])
def test_growth_stops_at_the_ceiling(site, up_to, top):
    given = site.apply(Mark.of(memory="1Gi", on_oom=Grow(up_to=up_to)))

    assert Size(given.on_oom.up_to, CEILING).resolve() == top


def test_a_gpu_type_adds_to_the_steps_own_selector(site):
    given = site.apply(Mark.of(gpu_type="h100", node_selector={"zone": "a"}))

    assert given.node_selector == {"zone": "a", "example.com/card": "h100"}
    assert given.tolerations == ({"key": "gpu", "operator": "Exists"},)
    assert site.gpu_types["l4"].node_selector["spot"] == "true"


def test_a_run_time_type_keeps_those_that_it_may_be(site):
    assert list(site.apply(Mark.of(gpu_type=X)).gpu_types) == ["h100", "l4"]
    assert list(site.apply(Mark.of(gpu_type=lookup(X, {1: "l4", 0: ""}))).gpu_types) == ["l4"]


def test_with_no_table_a_type_is_nvidias_label():
    given = Policy().apply(Mark.of(gpu_type="NVIDIA-L4"))

    assert given.node_selector == {"nvidia.com/gpu.product": "NVIDIA-L4"}


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"gpu_type": "a100"}, "gpu_type: 'a100' is not one of .* Use one of h100, l4"),
        ({"gpu_type": lookup(X, {1: "l4", 2: "a100"})}, "'a100' is not one of"),
        ({"gpu_type": "l4", "node_selector": {"spot": "false"}}, "needs nodes with spot=true"),
    ],
)
def test_a_type_that_cannot_be_had_is_refused(site, asked, message):
    with pytest.raises(ResourceError, match=message):
        site.apply(Mark.of(**asked))


def test_a_pod_is_held_against_the_policy(site):
    pod = {"containers": [{"name": "db", "resources": {"limits": {"memory": "1Ti"}}}]}

    assert [error.field for error in site.breaches(pod)] == ["memory limit of db"]
    assert [error.field for error in site.missing_defaults(pod)] == ["cpu request of db"]
    assert site.hourly_cost({"cpu": 10, "memory": 2**31, "nvidia.com/gpu": 2}) == pytest.approx(
        5.308
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ceilings: {}", "ceilings: this key is not known. You probably meant ceiling"),
        ("ceiling: {memory: 512}", "ceiling.memory: '512' has no unit"),
        ("ceiling: {memory: }", "ceiling.memory: it has no value"),
        ("ceiling: {gpu: 8}", "ceiling.gpu: 'gpu' is not a resource name"),
        ("defaults: [cpu]", "defaults: ['cpu'] is not a mapping"),
        ("{defaults: {cpu: 4}, ceiling: {cpu: 2}}", "defaults.cpu: 4 is above the ceiling of 2"),
        ("prices: {cpu: $3}", "prices.cpu: '$3' does not fit here"),
        ("helper_image: ''", "helper_image: '' does not fit here"),
        ("gpu_types: {a: {nodeSelector: {}}}", "gpu_types.a.nodeSelector: this key is not known"),
        ("gpu_types: {a: {tolerations: [{key: k, effect: Never}]}}", "tolerations.0.effect: 'Nev"),
    ],
)
def test_a_mistake_names_the_file_and_the_key(text, message, tmp_path):
    (tmp_path / "site.yaml").write_text(text)

    with pytest.raises(ResourceError, match=rf"site\.yaml, .*{re.escape(message)}"):
        read_policy(tmp_path / "site.yaml")
