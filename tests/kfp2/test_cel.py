"""Selectors give what exact arithmetic says, in Google's implementation of CEL."""

from dataclasses import replace

import pytest

from kfp_resources import ResourceError, lookup, quantity, when
from kfp_resources.engines import cel
from kfp_resources.sizes.kubernetes import parse_quantity, resource_field, under_ceiling
from kfp_resources.sizes.size import Size, TextFormula, argument
from kfp_resources.sizes.text import WHITE_SPACE, Ref, Text
from tests import random_formulas
from tests.oracles.cel import select
from tests.spellings import EVERY_SPELLING

GPU = "nvidia.com/gpu"
CPU, MEMORY, GPUS = (resource_field(name, "limits") for name in ("cpu", "memory", GPU))


def value(*path, then=""):
    """The selector's input or a field of it, with text after it as in an f-string."""
    return quantity(Text(tuple(filter(None, [Ref("n", path=path), then]))))


n = value()


def selector(meaning, kind, write=cel.text_of):
    return cel.check(write(meaning, lambda ref: kind, "train"))


def result(meaning, kind, given, write=cel.text_of):
    """None for a refusal, which must name the step."""
    try:
        return select(selector(meaning, kind, write), given)
    except ResourceError as error:
        reason = str(error)
    assert reason.startswith("step 'train', ")
    return None


def amount(text):
    return None if text is None else parse_quantity(text)


@pytest.mark.parametrize("resource, typed, means", EVERY_SPELLING)
def test_text_gets_the_verdict_of_the_grammar(resource, typed, means):
    size = Size(n, resource_field(resource, "limits"))

    assert amount(result(size, "text", typed)) == amount(means)


def test_the_longest_number_and_all_white_space_are_read():
    longest = "+" + "0" * 29 + "7." + "0" * 30 + "e+01"

    assert result(Size(n, MEMORY), "text", f"{WHITE_SPACE}{longest} gib{WHITE_SPACE}") == "70Gi"
    assert result(Size(n, MEMORY), "text", "4Gi\x1c") is None


@pytest.mark.parametrize(
    "formula, field, given, expected",
    [
        (n * 3, CPU, 0.1, "300m"),
        (n / 3 * 3, CPU, 1, "1"),
        (n + 0.2, CPU, 0.1, "300m"),
        (n, CPU, 1.005, "1005m"),
        (n, CPU, 1e-05, "1m"),
        (n * 3, CPU, 1 / 3, "1"),
        (n * n / n, CPU, 2.75, "2750m"),
        (5 / (n - 3) + 9, CPU, 1, "6500m"),
        ((n - 3).round_up(2) + 4, CPU, 0, "2"),
        (quantity(7).round_up(n - 1), CPU, 3, "8"),
        (quantity(7).round_up(n - 1), CPU, 1, None),
        (n.clamp(n - 1, 6 - n), CPU, 4, None),
        (1 / (n - 3), CPU, 3, None),
        (n - 4, GPUS, 3, None),
        (n / 4, GPUS, 5, "2"),
        (n, GPUS, 0, "0"),
        (n, GPUS, 1.5, None),
        (n, GPUS, -1, None),
        (n, MEMORY, 4, None),
        (n, MEMORY, 10**9, "1G"),
        (value(then="Gi"), MEMORY, 1.5, "1536Mi"),
        (value(then=" GB"), MEMORY, 1.1, "1100M"),
        (value(then=".5Gi"), MEMORY, 2, "2.5Gi"),
        (value(then="Gi"), MEMORY, 0, None),
        (quantity(Text((Ref("n"),)), unit="Mi"), MEMORY, 512, "512Mi"),
        (n * "1Gi", MEMORY, 1 / 3, "357913942"),
        (n * "1Gi", MEMORY, 2**40, None),
        ((n * "1Ti" * n).clamp(None, "64Gi"), MEMORY, 2**40, "64Gi"),
        (n * "1Ki", MEMORY, 3, None),
        (when(n > 0, 8 / n, 1), GPUS, 0, "1"),
        (when((n != 0) & (8 / n > 1), 2, 1), GPUS, 0, "1"),
        (when((8 / n > 1) | (n == 0), 2, 1), GPUS, 0, None),
        (when(n * 3 == 0.3, 2, 1), GPUS, 0.1, "2"),
        (lookup(n, {1: n * 2, 3: 1 / (n - 1)}), GPUS, 1, "2"),
        (lookup(n, {1: 2}), GPUS, 3, None),
        (n * "1Gi", under_ceiling(MEMORY, "memory", 2**33), 9000, "8Gi"),
        (when(n > 1, "1Ti", "1Gi"), under_ceiling(MEMORY, "memory", 2**33), 2, "8Gi"),
        (n * 2, under_ceiling(GPUS, GPU, 8), 4, "8"),
        (n * 2, under_ceiling(GPUS, GPU, 8), 5, None),
    ],
    ids=lambda each: getattr(each, "label", None) or str(each),
)
def test_a_number_gives_the_exact_size(formula, field, given, expected):
    assert result(Size(formula, field), "number", given) == expected


@pytest.mark.parametrize(
    "formula, given, expected",
    [
        (n * 2, "1.5 GiB\n", "3Gi"),
        (n + "1Gi", "1.1Mi", "1074895258"),
        (n * "1Gi", "500m", "512Mi"),
        (n * 2, "512m", None),
        (value(then="Gi"), "4\n", "4Gi"),
        (value(then="Gi"), "4G", None),
        (when(n > "4Gi", n, "4Gi"), "5G", "5G"),
        (lookup(n, {"8b": "16Gi", "a.b": "1Gi"}, default="2Gi"), " 8b\n", "16Gi"),
        (lookup(n, {"8b": "16Gi", "a.b": "1Gi"}, default="2Gi"), "axb", "2Gi"),
        (when(n, "2Gi", "1Gi"), " TRUE ", "2Gi"),
        (when(n, "2Gi", "1Gi"), "yes", None),
    ],
    ids=str,
)
def test_text_can_be_computed_with(formula, given, expected):
    assert result(Size(formula, MEMORY), "text", given) == expected


@pytest.mark.parametrize(
    "field, expected",
    [(2, "4Gi"), ("2", "4Gi"), (1e6, "2000000Gi"), (0.25, "512Mi"), (None, None), ([2], None)],
)
def test_a_field_may_be_a_number_or_text(field, expected):
    size = Size(value("job", "gib") * "2Gi", MEMORY)

    assert result(size, "unknown", {"job": {"gib": field}}) == expected


def test_a_field_is_needed_only_in_the_branch_that_is_taken():
    size = Size(when(value("big"), value("gpus"), 1), GPUS)

    assert result(size, "unknown", {"big": False}) == "1"
    with pytest.raises(ResourceError, match=r"has no value for n\['gpus'\]"):
        select(selector(size, "unknown"), {"big": True})


def test_a_whole_number_in_a_field_is_a_key_in_digits():
    table = TextFormula(lookup(value("rows"), {10**6: "large"}, default="small"), "queue")

    assert result(table, "unknown", {"rows": 1e6}) == "large"


@pytest.mark.parametrize("name, kind", [("x", "number"), ("y", "integer"), ("zero", "text")])
def test_random_formulas_give_what_exact_arithmetic_says(name, kind):
    typed, number = random_formulas.NUMBERS[name]
    written = 0
    for seed in range(100):
        resource, build, limit = random_formulas.draw(seed, choices=True, only=name)
        size = Size(build({name: n}), resource_field(resource, "limits"))
        try:
            got = result(size, kind, typed if kind == "text" else float(number))
        except cel.Cannot:
            continue
        written += 1
        assert amount(got) == limit, f"seed {seed}: {size.formula}"
    assert written >= 90


@pytest.mark.parametrize(
    "kind, expected", [("integer", "-"), ("decimal", "-0.75"), ("string", "-0.75")]
)
def test_an_argument_is_rounded_only_for_an_integer(kind, expected):
    assert result(argument(n / 4, kind, "rate"), "integer", 8) == "2"
    assert (result(argument(n / 4 - 1, kind, "rate"), "integer", 1) or "-") == expected


def test_an_amount_is_an_integer_under_the_ceiling():
    size = Size(n / 2, replace(CPU, ceiling=4000))

    assert [result(size, "integer", x, cel.amount_of) for x in (3, 90)] == [1500, 4000]


def test_a_name_is_trimmed():
    name = TextFormula(n, "gpu_type")

    assert result(name, "text", " NVIDIA-H100_80.gb\n", cel.name_of) == "NVIDIA-H100_80.gb"
    assert result(name, "text", "two words ", cel.name_of) == "two words "


def test_a_refusal_names_the_step_the_field_and_the_value():
    with pytest.raises(ResourceError) as whole:
        select(selector(Size(n, MEMORY), "text"), "512m")
    with pytest.raises(ResourceError) as formula:
        select(selector(Size(8 / n, GPUS), "integer"), 0)

    assert str(whole.value) == (
        "step 'train', memory limit: '512m' is not a size such as 512Mi or 4Gi"
    )
    assert str(formula.value) == f"step 'train', {GPU} limit: 8 / n with n='0' divides by zero"


def test_a_literal_holds_any_text_and_no_tag_of_argo():
    text = "it's \\ {{workflow.name}} \n é \U0001f600"

    assert select(cel.literal(text), "") == text
    assert "{{" not in cel.literal(text)


@pytest.mark.parametrize(
    "meaning",
    [
        Size(n * quantity(Text((Ref("m"),))), CPU),
        Size(value("a") * value("b"), MEMORY),
        Size(value(then="B"), MEMORY),
        TextFormula(n, "note"),
    ],
    ids=["two values", "bytes by bytes", "part of a unit", "any text"],
)
def test_what_takes_a_sizing_step(meaning):
    with pytest.raises(cel.Cannot):
        selector(meaning, "text")


def test_a_formula_too_deep_for_the_driver_takes_a_sizing_step():
    formula = n
    for i in range(20):
        formula = (formula + 1).round_up(i + 2)

    with pytest.raises(cel.Cannot, match="too deep"):
        selector(Size(formula, CPU), "integer")


def test_a_table_too_long_for_the_driver_takes_a_sizing_step():
    table = {f"{i:0300}": i for i in range(400)}

    with pytest.raises(cel.Cannot, match="too long"):
        selector(Size(lookup(n, table), GPUS), "text")


@pytest.mark.parametrize(
    "size, kind, most",
    [
        (Size(when(n > 30, 8, 1), GPUS), "integer", 350),
        (Size(n * "2Gi", MEMORY), "integer", 750),
        (Size(n, MEMORY), "text", 1700),
    ],
    ids=["choice", "formula", "text"],
)
def test_selectors_stay_short(size, kind, most):
    assert len(selector(size, kind)) <= most
