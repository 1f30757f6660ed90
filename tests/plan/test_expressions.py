import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kfp_resources.plan.expressions import UnsupportedExpression, evaluate

TOKENS = (
    "map( [ ] { } ( ) , # $0 ? : + - * / ** % == && ! 1 0.0 1e308 'a' '(' matches in len( asInt("
)
TOKENS += " toJson( sprig.ceil( sprig.mulf( sprig.trim( sprig.regexFind( sprig.toString( true"


@given(st.lists(st.sampled_from(TOKENS.split()), max_size=12), st.text(max_size=3))
def test_any_expression_gives_text_or_is_unsupported(tokens, value):
    with contextlib.suppress(UnsupportedExpression):
        assert isinstance(evaluate(f"map([$0], {{{' '.join(tokens)}}})[0]", (value,)), str)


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
