"""A number or a bool finds its row, however each KFP and each user writes it."""

import kfp
import pytest
from kfp import components, dsl

from kfp_resources import ResourceError, lookup, preview, set_resources, when
from kfp_resources.engines import argo, cel
from kfp_resources.sizes import formula
from kfp_resources.sizes.size import TextFormula
from kfp_resources.sizes.text import Ref, Text
from tests.oracles import argo as argo_oracle
from tests.oracles import cel as cel_oracle

KEY = formula.quantity(Text((Ref("key"),)))
NUMBERS = {2.0: "two", 0.5: "half", -1: "minus", 0: "zero", 1e-05: "small", 1e-07: "tiny", "x": "x"}


def results(choice, typed):
    """What the plan makes of a text, and what this KFP's engine does."""
    text = TextFormula(choice, "label")
    if kfp.__version__.startswith("1."):
        expression = argo.compact(str(argo.text(text.term, lambda ref: "$0")))
        in_run = argo_oracle.evaluate(expression, (typed,))
    else:
        in_run = cel_oracle.select(cel.text_of(text, lambda ref: "text", "train"), typed)
    return [text.resolve({"key": typed}), in_run]


@pytest.mark.parametrize(
    ("row", "spellings"),
    [
        ("two", ["2", "2.0", " 2.00\n", "+2", "2e0"]),
        ("half", ["0.5", ".50"]),
        ("minus", ["-1", "-1.0"]),
        ("zero", ["0", "0.0", "-0.0"]),
        ("small", ["1e-05", "0.00001"]),
        ("tiny", ["1e-07", "1e-7", "0.0000001"]),
        ("x", [" x"]),
        ("other", ["20", "2.01", "2Gi", "", "NaN"]),
    ],
)
def test_a_number_matches_by_value(row, spellings):
    for typed in spellings:
        assert results(lookup(KEY, NUMBERS, "other"), typed) == [row, row], typed


def test_text_matches_as_text():
    versions = lookup(KEY, {"3.1": "old", "3.10": "new"}, "other")

    assert results(versions, "3.10") == ["new", "new"]
    assert results(versions, "3.100") == ["other", "other"]


def test_two_spellings_of_a_number_are_one_key():
    with pytest.raises(ResourceError, match="are the same"):
        lookup(KEY, {2: "a", "2.0": "b"})


@pytest.mark.parametrize("typed", [" -1", "-0.5", "", "None", "nan", "1e300", "1e-5 ", "0", "7"])
def test_a_value_that_is_no_amount_can_be_told(typed):
    row = "b" if typed in ("1e-5 ", "0", "7") else "a"

    assert results(when(formula.is_no_amount(KEY), "a", "b"), typed) == [row, row]


@pytest.mark.parametrize(
    "memory",
    [
        lambda scale, big: lookup(scale, {0.5: "2Gi", 2.0: "8Gi"}, default="1Gi"),
        lambda scale, big: lookup(scale, {"2": "8Gi"}, default="1Gi"),
        lambda scale, big: lookup(scale, {"2.0": "8Gi"}, default="1Gi"),
        lambda scale, big: lookup(big, {"true": "8Gi"}, default="1Gi"),
        lambda scale, big: lookup(big, {"True": "8Gi"}, default="1Gi"),
        lambda scale, big: when(big == "true", "8Gi", "1Gi"),
        lambda scale, big: when(big != "True", "1Gi", "8Gi"),
    ],
)
def test_a_float_or_a_bool_parameter_finds_its_row(memory):
    text = "{name: train, implementation: {container: {image: busybox, command: [train]}}}"

    @dsl.pipeline(name="keys")
    def pipeline(scale: float = 2.0, big: bool = True):
        set_resources(components.load_component_from_text(text)(), memory=memory(scale, big))

    assert preview(pipeline).step("train").limits["memory"] == "8Gi"
