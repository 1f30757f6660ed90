"""The tests' evaluator of Argo's expressions, against Python's own reading of the same text."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.oracles.argo import UnsupportedExpression, evaluate, split_variables


def joined(operands, *signs):
    """Operands with no brackets around them, so that precedence decides."""
    parts = st.tuples(operands, st.sampled_from(signs), operands)
    return parts.map(" ".join)


def nested(leaves, signs, prefix):
    def grow(inner):
        return joined(inner, *signs) | inner.map("({})".format) | inner.map(prefix.format)

    return st.recursive(leaves, grow, max_leaves=6)


# Python gives these operators the precedence that Argo's language does.
NUMBERS = nested(st.sampled_from(["#", "0.5", "2.0", "3.0", "1e3"]), "+-*", "-({})")
QUOTIENTS = NUMBERS | joined(NUMBERS, "/ 4.0 +", "/ 8.0 *", "* 2.0 ** 3.0 ** 2.0 -")
CONDITIONS = nested(joined(NUMBERS, "<", "<=", "==", ">=", ">"), ["&&", "||"], "!({})")


def in_python(text, item):
    for ours, pythons in {"#": "item", "&&": "and", "||": "or", "!": "not "}.items():
        text = text.replace(ours, pythons)
    return eval(text, {"item": float(item)})


@given(CONDITIONS, QUOTIENTS, QUOTIENTS, st.integers(-9, 9))
def test_arithmetic_and_conditions_agree_with_python(condition, chosen, otherwise, item):
    body = f"toJson({condition} ? {chosen} : {otherwise})"

    result = evaluate(f"map([asFloat($0)], {{{body}}})[0]", (str(item),))

    assert float(json.loads(result)) == in_python(
        chosen if in_python(condition, item) else otherwise, item
    )


@given(QUOTIENTS, st.data())
def test_an_expression_that_is_cut_short_is_unsupported(number, data):
    whole = f"map([1.0], {{toJson({number})}})[0]"
    end = data.draw(st.integers(1, len(whole) - 1))

    with pytest.raises(UnsupportedExpression):
        evaluate(whole[:end], ())


def test_a_variable_that_is_used_twice_has_one_number():
    a, b = "inputs.parameters['a']", "inputs.parameters['b']"

    assert split_variables(f"[{a}, {b}, {a}]") == (
        "[$0, $1, $0]",
        ["inputs.parameters.a", "inputs.parameters.b"],
    )


@pytest.mark.parametrize(
    "expression",
    [
        "sprig.upper('a')",
        "map([" + "(" * 100_000,
        "map([1" + " + 1" * 100_000 + "], {#})[0]",
        "map(" * 60 + "['a']" + ", {# + #})" * 60 + "[0]",
        "map([1, 1], {" * 40 + "'a'" + "})[0]" * 40,
        "map(map(" + "map(" * 60 + "['a']" + ", {[#, #]})" * 60 + ", {#}), {toJson(#)})[0]",
    ],
    ids=["foreign", "nested", "chained", "doubling", "branching", "shared"],
)
def test_what_is_foreign_or_runs_away_is_unsupported(expression):
    with pytest.raises(UnsupportedExpression):
        evaluate(expression, ())
