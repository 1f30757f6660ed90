"""``CreatePVC``, whose size the driver parses with no check of its own."""

from typing import Optional

import pytest
from kfp import dsl, kubernetes

from kfp_resources import ResourceError, quantity
from kfp_resources.sizes.kubernetes import parse_quantity
from tests.kfp2.sizing_step import run_sizing_step
from tests.kfp2.support import STEPS, compiled, planned


def claim(size, **rest):
    return kubernetes.CreatePVC(access_modes=["ReadWriteOnce"], size=size, **rest)


def inputs(pipeline):
    return compiled(pipeline, STEPS)["root"]["dag"]["tasks"]["createpvc"]["inputs"]["parameters"]


def from_step(output):
    source = {"producerTask": "sizes-for-createpvc", "outputParameterKey": output}
    return {"taskOutputParameter": source}


@pytest.mark.parametrize("typed, written", [("10GB", "10G"), ("5Gi", "5Gi"), ("1e9", "1G")])
def test_a_literal_is_respelt(typed, written):
    @dsl.pipeline
    def pipeline():
        claim(typed)

    assert inputs(pipeline)["size"] == {"runtimeValue": {"constant": written}}


def test_a_whole_string_is_checked_on_its_way_to_the_driver():
    @dsl.pipeline
    def pipeline(size: str = "10Gi"):
        claim(size)

    assert inputs(pipeline)["size"]["taskOutputParameter"]["outputParameterKey"] == "claim_size"


@pytest.mark.parametrize(
    "make, expected",
    [
        (lambda size, n: size, "10G"),
        (lambda size, n: f"{n}Gi", "3Gi"),
        (lambda size, n: quantity(size) * n + "1G", "31G"),
    ],
)
def test_other_sizes_go_through_a_sizing_step(make, expected, tmp_path):
    @dsl.pipeline
    def pipeline(size: str = "10GB", n: int = 3):
        claim(make(size, n))

    assert inputs(pipeline)["size"] == from_step("claim_size")
    outputs = run_sizing_step(pipeline, "createpvc", {"size": "10GB", "n": 3}, tmp_path)
    assert outputs == {"claim_size": expected}
    [made] = planned(pipeline).objects
    assert parse_quantity(made.manifest["spec"]["resources"]["requests"]["storage"]) == (
        parse_quantity(expected)
    )


def test_a_name_from_an_f_string_is_filled_in(tmp_path):
    @dsl.pipeline
    def pipeline(team: str = "vision"):
        claim("1Gi", pvc_name=f"{team}-data")

    assert inputs(pipeline)["pvc_name"] == from_step("argument_pvc_name")
    outputs = run_sizing_step(pipeline, "createpvc", {"team": "vision"}, tmp_path)
    assert outputs == {"argument_pvc_name": "vision-data"}


def test_an_unset_size_stops_the_sizing_step(tmp_path):
    @dsl.pipeline
    def pipeline(size: Optional[str] = None):  # noqa: UP045
        claim(size)

    assert "claim size: " in run_sizing_step(pipeline, "createpvc", {}, tmp_path)


@pytest.mark.parametrize(
    "make, words",
    [
        (lambda bad: claim("10"), "claim size: '10' has no unit"),
        (lambda bad: claim("0Gi"), "claim size: '0Gi' is zero"),
        (lambda bad: claim(bad), "claim size: 'lots' is not a quantity (from bad)"),
        (lambda bad: claim("1Gi", annotations={"team": bad}), "annotations: bad is a run-time"),
    ],
)
def test_refusals(make, words):
    def pipeline(bad: str = "lots"):
        make(bad)

    with pytest.raises(ResourceError) as caught:
        compiled(dsl.pipeline(pipeline))

    assert f"step 'createpvc', {words}" in str(caught.value)


def test_an_inner_pipelines_claim_is_checked_against_its_argument(installed):
    @dsl.pipeline
    def inner(size: str):
        claim(size)

    def pipeline():
        inner(size="lots")

    with pytest.raises(ResourceError, match="claim size: 'lots' is not a quantity"):
        compiled(dsl.pipeline(pipeline))
