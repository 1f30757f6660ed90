"""`when`, `lookup` and fields of a dict, by the arithmetic that every engine is held to."""

import json
from collections import namedtuple

import pytest

from kfp_resources.errors import ResourceError
from kfp_resources.sizes.formula import Formula, dict_field, quantity
from kfp_resources.sizes.kubernetes import parse_quantity, resource_field
from kfp_resources.sizes.size import Size, TextFormula, argument
from kfp_resources.sizes.terms import lookup, when
from kfp_resources.sizes.text import Ref, Text
from tests import random_formulas

KfpComparison = namedtuple("KfpComparison", "operator operand1 operand2")


def value(name):
    return Text((Ref(name),))


model, flag, config = map(value, ["model", "flag", "config"])
n, x = quantity(value("n")), quantity(value("x"))
card = lookup(model, {"8b": "l4", "70b": "h100"})


def size(formula, resource="cpu", known=()):
    stored = Formula.from_data(json.loads(json.dumps(formula.to_data(lambda ref: ref.name))))
    checked = Size(stored, resource_field(resource, "limits"))
    checked.check_known(lambda ref: dict(known).get(ref.name, []))
    return checked


@pytest.mark.parametrize(
    ("formula", "values", "expected"),
    [
        (when(n > 30, 8, 1), {"n": "70"}, "8"),
        (when(n > 30, 8, 1), {"n": "30"}, "1"),
        (when(n * 3 == 0.3, 8, 1), {"n": "0.1"}, "8"),
        (when(n >= "1Gi", 8, 1), {"n": "1024Mi"}, "8"),
        (when(n > x, 8, 1), {"n": "2Gi", "x": "2G"}, "8"),
        (when(KfpComparison("==", model, "8b"), 8, 1), {"model": " 8b\n"}, "8"),
        (when(KfpComparison("==", model, "8b"), 8, 1), {"model": "llama"}, "1"),
        (when(KfpComparison("==", value("n"), 2), 8, 1), {"n": "2.0"}, "8"),
        (when(KfpComparison("!=", flag, True), 8, 1), {"flag": "False"}, "8"),
        (when(flag, 8, 1), {"flag": "True"}, "8"),
        (when(~(n > 1) | (x > 1), 8, 1), {"n": "0", "x": "junk"}, "8"),
        (when((n != 0) & (x / n > 2), 8, 1), {"n": "0", "x": "5"}, "1"),
        (when(n > 0, x / n, 1), {"n": "0"}, "1"),
        (when(card == "h100", 8, 1), {"model": "70b"}, "8"),
        (when(card != "h100", 8, 1), {"model": "70b"}, "1"),
        (lookup(card, {"l4": 1, "h100": n * 2}).clamp(high=6), {"model": "70b", "n": "4"}, "6"),
        (lookup(value("n"), {1: 2, 2.0: 4}), {"n": "2"}, "4"),
        (lookup(model, {"a": 2}, default="250m"), {"model": "b"}, "250m"),
        (lookup(flag, {True: 2, False: 4}), {"flag": "false"}, "4"),
        (dict_field(config, "train")["cpu"], {"config": '{"train": {"cpu": 1.50}}'}, "1.50"),
        (when(dict_field(config, "m") == "8b", 8, 1), {"config": '{"m": "mixtral"}'}, "1"),
    ],
    ids=str,
)
def test_a_choice_gives_its_branch(formula, values, expected):
    assert size(formula).resolve(values) == expected


@pytest.mark.parametrize(
    ("formula", "values", "message"),
    [
        (lookup(model, {"8b": 1, "70b": 8}), {"model": "3b"}, "no key '3b'. Use one of 8b, 70b"),
        (when(flag, 8, 1), {"flag": "yes"}, "flag is 'yes', which is neither true nor false"),
        (when(n > 30, 8, 1), {"n": "8b"}, "'8b' has the unit"),
        (dict_field(config, "cpu"), {"config": '{"cpus": 1}'}, r"no config\['cpu'\] in"),
        (dict_field(config, "cpu"), {"config": "2"}, r"no config\['cpu'\] in"),
    ],
    ids=str,
)
def test_a_bad_value_stops_the_step(formula, values, message):
    with pytest.raises(ResourceError, match=f"cpu limit: .*{message}"):
        size(formula).resolve(values)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda: size(when(flag, "1Gi", "500m")), "mixes bytes with cores"),
        (lambda: size(when(flag, 8, 1), "memory"), "probably meant '8Gi'"),
        (lambda: when(n * "1Gi" > 30, 8, 1), "probably meant '30Gi'"),
        (lambda: size(card), "'l4' is not a quantity"),
        (lambda: size(n > 1), "is a condition, and has no size"),
        (lambda: when(n * 2, 8, 1), "is not a condition"),
        (lambda: when(flag, 8, None), "None is nothing that"),
        (lambda: lookup(model, {}), "is no table"),
        (lambda: lookup(n * 2, {2: 1}), "cannot be a key"),
        (lambda: lookup(model, {1: 1, "1": 2}), "are the same as text"),
        (lambda: lookup("3b", {"8b": 1}), "no key '3b'"),
        (lambda: 8 if n > 30 else 1, r"Choose with when\("),
        (lambda: TextFormula(when(flag, n * 2, "a"), "queue"), "queue: .* is not text"),
        (lambda: size(lookup(model, {"a": 1}), known={"model": ["b"]}), r"'b' \(from model\)"),
    ],
)
def test_a_mistake_is_refused_while_compiling(write, message):
    with pytest.raises(ResourceError, match=message):
        write()


def test_a_default_that_only_a_branch_reads_may_be_anything():
    assert size(when(flag, x, 1), known={"x": ["none"]}).resolve({"flag": "false"}) == "1"


def test_the_branches_taken_are_explained():
    formula = when(n > 30, lookup(model, {"a": 8}, 4), 1) * "32Gi"

    assert size(formula, "memory").branches({"n": "70", "model": "b"}) == [
        "n > 30 is true",
        "model is 'b', so the default",
    ]


@pytest.mark.parametrize(
    ("formula", "kind", "expected"),
    [
        (n / 2, "integer", "3"),
        (n / 2, "decimal", "2.5"),
        (n * 0.0001, "decimal", "0.0005"),
        (n * "1Gi", "integer", "5368709120"),
        (n * "1Gi", "string", "5Gi"),
        (x * 2, "integer", "8589934592"),
        (when(n > 3, "8b", "70b"), "string", "8b"),
        (quantity("64Gi") / when(n > 3, 8, 1), "string", "8Gi"),
    ],
    ids=str,
)
def test_a_formula_as_an_argument(formula, kind, expected):
    assert argument(formula, kind, "input").resolve({"n": "5", "x": "4Gi"}) == expected


@pytest.mark.parametrize("only", [None, "x", "y"])
def test_random_choices_are_exact(only):
    given = {name: value(name) for name in random_formulas.PARAMETERS}
    results = []
    for seed in range(200):
        resource, build, limit = random_formulas.draw(seed, choices=True, only=only)
        checked = size(build(given), resource)
        try:
            results.append(parse_quantity(checked.resolve(random_formulas.PARAMETERS)))
        except ResourceError:
            results.append(None)
        assert results[-1] == limit, (seed, checked.formula)
    assert 0 < results.count(None) < 100


def test_a_flag_and_a_key_are_not_amounts():
    formula = when(flag, lookup(model, {"8b": x}), 1) * when(n > 3, 2, 1)

    assert {ref.name for ref in size(formula).amount_refs} == {"n", "x"}
    assert {ref.name for ref in TextFormula(when(n > 3, card, "l4"), "type").amount_refs} == {"n"}


@pytest.mark.parametrize(
    ("formula", "expected"),
    [(n, set()), (when(flag, n, x), set()), (n * "1Gi", set()), (n * "1Gi" + x, {"x"})],
    ids=str,
)
def test_only_arithmetic_on_a_size_computes_with_bytes(formula, expected):
    assert {ref.name for ref in size(formula, "memory").computed_byte_refs} == expected


def test_the_limit_on_parts_counts_a_formula_as_it_is_written():
    table = lookup(n, {key: x.clamp() for key in range(300)})

    assert size(table).resolve({"n": "299", "x": "2"}) == "2"
