"""Sizing steps in packages from the first release, which exposed sizes as bare numbers."""

import json

import pytest

from kfp_resources import quantity
from kfp_resources.plan.ir.sizing_step import work_out
from kfp_resources.plan.ir.values import TypedValue


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        (
            {"cpu_request": "1", "cpu_limit": "2500m", "memory_request": "1Mi"},
            ["3", "2500", "1048576"],
        ),
        ({"cpu_request": "250m", "memory_limit": "2M"}, ["1", "250", "2000000"]),
    ],
)
def test_an_exposed_size_is_the_limit_or_else_the_request(sizes, expected):
    formulas = {key: quantity(size).to_data(str) for key, size in sizes.items()}
    order = TypedValue.of("argument", "order", json.dumps({"step": "train", "sizes": formulas}))
    outputs = dict.fromkeys(["cores", "millicores", "bytes"])

    assert work_out({"order": order}, outputs) == []
    assert [outputs[name].text for name in ("cores", "millicores", "bytes")] == expected
