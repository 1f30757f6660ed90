"""One grammar: Python's reading and the emitted guard agree on any text."""

import json
import math
import re
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kfp_resources.engines.guards import IN_JSON_STRING, REASON, Builder
from kfp_resources.errors import ResourceError
from kfp_resources.sizes.formula import quantity
from kfp_resources.sizes.kubernetes import parse_quantity, resource_field, whole_field
from kfp_resources.sizes.size import Size
from kfp_resources.sizes.text import Ref, Text
from tests import random_formulas
from tests.oracles.argo import evaluate

FIELDS = [
    *(resource_field(r, s) for r in ("cpu", "memory") for s in ("requests", "limits")),
    *(resource_field(r, "limits") for r in ("nvidia.com/gpu", "rdma/hca", "hugepages-2Mi")),
    whole_field("timeout", least=1),
]
UNITS = {"k": 10**3, "M": 10**6, "G": 10**9, "T": 10**12, "Ki": 2**10, "Mi": 2**20, "Gi": 2**30}

spaces = st.text(" \t\r\n\xa0\u2009", max_size=2)
numbers = st.from_regex(r"[-+]?[0-9]{0,19}(\.[0-9]{0,18})?([eE][-+]?[0-9]{1,3})?", fullmatch=True)
near_quantities = st.tuples(spaces, numbers, spaces, st.text("kKmMgGEeiIbB", max_size=3), spaces)
typed_text = st.one_of(near_quantities.map("".join), st.text(max_size=12))


def ref(name):
    return Text((Ref(name),))


def both_readings(formula, field, values):
    """What Python and what the guard make of a size; None for a refusal."""
    size = Size(formula, field)
    guard = Builder(lambda each: each.name).size(size, IN_JSON_STRING)
    result = evaluate(guard.expression, tuple(values[name] for name in guard.operands))
    guarded = parse_quantity(json.loads(f'{{"size": "{result}"}}')["size"])
    reason = "".join(re.findall(REASON, result))
    assert bool(reason) == (guarded < 0)
    assert not set(reason) & set('"\\{\n')
    try:
        in_python = Fraction(size.amount(values), field.steps_per_unit)
    except ResourceError:
        in_python = None
    return in_python, None if guarded < 0 else guarded


@given(typed_text, st.sampled_from(FIELDS))
def test_a_guard_reads_any_text_as_python_does(typed, field):
    in_python, in_argo = both_readings(ref("a"), field, {"a": typed})

    assert in_python == in_argo


@given(typed_text, st.sampled_from(FIELDS[:4]))
def test_so_does_an_operand(typed, field):
    in_python, in_argo = both_readings(quantity(ref("a")) * 1, field, {"a": typed})

    assert (in_python is None) == (in_argo is None)
    assert in_python == in_argo or abs(in_python - in_argo) <= in_python * Fraction(1, 10**14)


@given(st.integers(1, 10**6), st.integers(0, 3), st.sampled_from(list(UNITS)), spaces, st.data())
def test_case_space_and_a_final_b_do_not_change_a_size(digits, places, unit, gap, data):
    number = Fraction(digits, 10**places)
    spelled = "".join(data.draw(st.sampled_from([c.lower(), c.upper()])) for c in f"{unit}B")
    typed = f"{gap}{digits / 10**places}{gap}{spelled}{gap}"

    assert FIELDS[3].read(typed) == math.ceil(number * UNITS[unit])


@given(st.integers(2**20, 2**53))
def test_a_formatted_size_reads_back(amount):
    text = FIELDS[3].format(amount)

    assert FIELDS[3].read(text) == parse_quantity(text) == amount


@pytest.mark.parametrize("choices", [False, True])
def test_random_formulas_are_exact(choices):
    operands = {name: ref(name) for name in random_formulas.PARAMETERS}
    refused = 0
    for seed in range(400):
        resource, build, limit = random_formulas.draw(seed, choices=choices)
        field = resource_field(resource, "limits")
        readings = both_readings(build(operands), field, random_formulas.PARAMETERS)
        assert readings == (limit, limit), f"seed {seed}: {build(operands)!r}"
        refused += limit is None
    assert 20 < refused < 200


@pytest.mark.parametrize(
    ("resource", "build", "a", "b", "expected"),
    [
        ("cpu", lambda a, b: a * b, "0.1", "3", "300m"),
        ("cpu", lambda a, b: a / b, "500m", "3", "167m"),
        ("cpu", lambda a, b: a / b, "10Gi", "4Gi", "2500m"),
        ("cpu", lambda a, b: a / b, "2147483648", "1Gi", "2"),
        ("cpu", lambda a, b: a / b, "10Gi", "4", None),
        ("cpu", lambda a, b: a + b, "1", "1Gi", None),
        ("cpu", lambda a, b: -a + b * -0.5 + 10, "1", "4", "7"),
        ("cpu", lambda a, b: (a / -2).clamp(-1, 1) + 3, "8", "", "2"),
        ("cpu", lambda a, b: "8Gi" / a, "2Gi", "", "4"),
        ("cpu", lambda a, b: (1 / a).clamp(1, 2), "0", "", None),
        ("cpu", lambda a, b: (a - b).clamp(low=1), "1", "3", "1"),
        ("cpu", lambda a, b: quantity(5).clamp(a, b), "3", "2", None),
        ("cpu", lambda a, b: quantity(1).round_up(a), "0", "", None),
        ("memory", lambda a, b: a * b, "2Gi", "3", "6Gi"),
        ("memory", lambda a, b: a * b, "3", "2Gi", "6Gi"),
        ("memory", lambda a, b: a * b, "1Mi", "1Mi", None),
        ("memory", lambda a, b: a * "2Gi", "500m", "", "1Gi"),
        ("memory", lambda a, b: a + "1Gi", "512m", "", None),
        ("memory", lambda a, b: a + "1Gi", "0", "", "1Gi"),
        ("memory", lambda a, b: a / 3 * 3, "68719476737", "", "68719476737"),
        ("memory", lambda a, b: (a / 3 - b / 3) * 3, "101Gi", "100Gi", "1Gi"),
        ("memory", lambda a, b: a * 2, "4", "", None),
        ("memory", lambda a, b: a * b, "1Pi", "8", None),
        ("memory", lambda a, b: quantity(ref("a"), "Gi"), "4", "", "4Gi"),
        ("memory", lambda a, b: quantity(ref("a"), "Gi") * 2, "512Mi", "", "1Gi"),
        ("nvidia.com/gpu", lambda a, b: a / "16Gi", "40Gi", "", "3"),
        ("nvidia.com/gpu", lambda a, b: a - b, "2", "2", "0"),
        ("nvidia.com/gpu", lambda a, b: a - b, "2", "2.5", None),
    ],
)
def test_what_a_formula_means(resource, build, a, b, expected):
    formula = build(quantity(ref("a")), quantity(ref("b")))

    readings = both_readings(formula, resource_field(resource, "limits"), {"a": a, "b": b})

    assert readings == (expected and parse_quantity(expected),) * 2


def test_a_formula_that_doubles_itself_is_refused_early():
    formula = quantity(1)

    with pytest.raises(ResourceError, match="too large"):
        for _ in range(11):
            formula += formula
