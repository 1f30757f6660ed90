"""A small number with no unit, beside a size in bytes."""

import pytest

from kfp_resources.errors import ResourceError
from kfp_resources.sizes.formula import quantity
from kfp_resources.sizes.kubernetes import resource_field
from kfp_resources.sizes.size import Size
from kfp_resources.sizes.text import Ref, Text

n, m = (quantity(Text((Ref(name),))) for name in "nm")
gibibytes = quantity(Text((Ref("n"),)), "Gi")


def compiled(formula, resource):
    size = Size(formula, resource_field(resource, "limits"))
    size.check_known(lambda ref: [])
    return size


@pytest.mark.parametrize(
    ("formula", "resource", "meant"),
    [
        (gibibytes + 2, "memory", "2Gi"),
        (2 + gibibytes, "memory", "2Gi"),
        (gibibytes - 0.5, "memory", "0.5Gi"),
        (gibibytes + -2, "memory", "2Gi"),
        (gibibytes + "2", "ephemeral-storage", "2Gi"),
        (gibibytes.round_up(4), "memory", "4Gi"),
        (gibibytes.clamp(2, 64), "memory", "2Gi"),
        (gibibytes.clamp("2Gi", 2**40).clamp(high=64), "memory", "64Gi"),
        (n + 2, "memory", "2Gi"),
        ((n + 2) / 4, "memory", "2Gi"),
        ((gibibytes + 2) * 3, "memory", "2Gi"),
        ((n + 2) / "1Gi", "cpu", "2Gi"),
        (quantity("7Gi") + 2, "memory", "2Gi"),
    ],
    ids=str,
)
def test_it_is_refused_with_what_was_probably_meant(formula, resource, meant):
    with pytest.raises(ResourceError, match=f"{resource} limit: .* probably meant '{meant}'"):
        compiled(formula, resource)


@pytest.mark.parametrize(
    ("formula", "resource", "values", "expected"),
    [
        ((n + 2) * "1Gi", "memory", {"n": "7"}, "9Gi"),
        ((n + 1) * m, "memory", {"n": "3", "m": "2Gi"}, "8Gi"),
        ((n + 1) * 2**30, "memory", {"n": "3"}, "4Gi"),
        (gibibytes / (m + 1), "memory", {"n": "8", "m": "1"}, "4Gi"),
        ((gibibytes / "1Gi").clamp(1, 4) * "1Gi", "memory", {"n": "7"}, "4Gi"),
        (gibibytes.clamp(0, "4Gi") + 2**20, "memory", {"n": "7"}, "4097Mi"),
        (n.round_up("4096B"), "memory", {"n": "1048577"}, "1028Ki"),
        (n + 2, "cpu", {"n": "7"}, "9"),
        (n * "1k" + 5, "rdma/hca", {"n": "2"}, "2005"),
    ],
    ids=str,
)
def test_a_plain_number_is_left_alone(formula, resource, values, expected):
    assert compiled(formula, resource).resolve(values) == expected
