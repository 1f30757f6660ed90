"""From a history to sizes, and from those to a step's resources."""

import json
import random

import pytest
from click.testing import CliRunner

from kfp_resources.cli.learn import learn_command
from kfp_resources.errors import LearntSizeWarning, ResourceError
from kfp_resources.files.sizes import read_sizes
from kfp_resources.sizes.formula import quantity
from kfp_resources.sizes.mark import Grow, Mark, Place
from kfp_resources.sizes.text import Ref, Text
from kfp_resources.usage.history import Attempt, add_to_history
from kfp_resources.usage.learning import learn

MI, GI = 2**20, 2**30
REQUEST, LIMIT = Place("requests", "memory"), Place("limits", "memory")
N = Text((Ref("n"),))
LINE = {"base": "1Gi", "per_input": 3, "least": "2Gi"}


def attempts(peaks, **fields):
    return [Attempt("index", peak, **fields) for peak in peaks]


def size_of(history):
    [lesson] = learn(history)
    return lesson.size


def test_four_samples_give_no_size():
    assert size_of(attempts([GI] * 4) + attempts([GI], state="failed")) is None


def test_the_margin_shrinks_as_samples_come():
    few, many = (size_of(attempts([10 * GI] * count)).memory.at(0) for count in (5, 500))

    assert 10 * GI < many < 10.2 * GI < few < 11.7 * GI


def test_a_size_follows_its_input_and_covers_every_sample():
    chance = random.Random(0)
    inputs = [chance.uniform(1, 20) * GI for _ in range(40)]
    history = [Attempt("index", int(GI + x * chance.uniform(2.8, 3)), input=x) for x in inputs]
    memory = size_of(history).memory

    assert 2.8 < memory.per_input < 3.1
    assert all(1 < memory.at(x.input) / x.memory_peak < 1.2 for x in history)


def test_an_input_that_explains_nothing_gives_a_flat_size():
    history = [Attempt("index", GI + x % 2 * MI, input=x) for x in range(21)]

    assert size_of(history).memory.per_input == 0


def test_inputs_that_barely_differ_give_a_flat_size():
    history = [Attempt("index", (4 + x) * GI, input=100 * GI + x * MI) for x in range(9)]

    assert size_of(history).memory.per_input == 0


def test_a_kill_is_a_lower_bound():
    kill = attempts([GI], state="oom", memory_limit=2 * GI)
    own_size = size_of(attempts([GI] * 5, memory_limit=2 * GI) + kill)
    retried = size_of(kill + attempts([GI] * 5, memory_limit=8 * GI))

    assert (own_size.killed_at, retried.killed_at) == (2 * GI, 2 * GI)
    assert own_size.memory.at(0) > 3 * GI > retried.memory.at(0) > 2 * GI


def test_only_the_latest_image_counts():
    size = size_of(attempts([9 * GI] * 9, image="app:1") + attempts([GI] * 5, image="app:2"))

    assert (size.image, size.samples) == ("app:2", 5)
    assert size.memory.at(0) < 2 * GI


def test_the_command_writes_what_a_compile_reads(tmp_path):
    history, output = tmp_path / "history.csv", tmp_path / "sizes.yaml"
    used = {"seconds": 3600, "cpu_seconds": 1800, "cpu_request": 4, "memory_request": 64 * GI}
    rows = [Attempt("index", x * GI, run=str(x), input=x, **used) for x in range(1, 7)]
    add_to_history(history, [*rows, Attempt("rare", GI)])

    table = CliRunner().invoke(learn_command, [str(history), "-o", str(output)]).output
    printed = json.loads(CliRunner().invoke(learn_command, [str(history), "--format=json"]).output)

    assert "index  6        memory    6Gi   64Gi" in table
    assert "20.4 core-hours" in table  # Six hours of 4 cores, less 600m.
    assert "step 'rare': it has 1 of the 5 samples" in table
    assert list(printed["steps"]) == ["index"]
    assert read_sizes(output).steps == read_sizes(printed).steps
    assert "least: 1280Mi" in output.read_text()


def given(memory, own, values=None, image=None, limits=False, **learnt):
    steps = {"index": {"samples": 40, "memory": memory, **learnt}}
    resources = read_sizes({"steps": steps, "limits": limits}).apply(own, "index", image)
    for size in resources.sizes().values():
        size.check_known(lambda ref: [])
    return resources, {place: size.resolve(values) for place, size in resources.sizes().items()}


@pytest.mark.parametrize(
    ("memory", "own", "n", "expected"),
    [
        ({"base": "2Gi"}, {"memory": "64Gi"}, 0, "2Gi"),
        ({"base": "2Gi"}, {"memory": "1Gi"}, 0, "1Gi"),
        ({"base": "2Gi"}, {"memory": N}, "1Gi", "1Gi"),
        (LINE, {"memory": "64Gi", "scales_with": N}, 2 * GI, "7Gi"),
        (LINE, {"memory": "64Gi", "scales_with": N}, "2Gi", "7Gi"),
        (LINE, {"memory": "64Gi", "scales_with": N}, 0, "2Gi"),
        (LINE, {"memory": "64Gi", "scales_with": N}, 11 * GI, "64Gi"),
        (LINE, {"memory": ("8Gi", "64Gi"), "scales_with": N}, 11 * GI, "34Gi"),
        (LINE, {"memory": "64Gi", "scales_with": quantity(N, "Gi")}, 2, "7Gi"),
        (LINE, {"memory": "64Gi", "scales_with": quantity(N) / "1B"}, "2Gi", "7Gi"),
        ({"base": "2Gi"}, {"memory": "64Gi", "scales_with": N}, 11 * GI, "64Gi"),
        ({**LINE, "base": "-1Gi", "per_input": "1Gi"}, {"scales_with": N}, 5, "4Gi"),
    ],
)
def test_only_the_request_changes(memory, own, n, expected):
    asked = Mark.of(**own)
    resources, sizes = given(memory, asked, {"n": str(n)}, largest_input=10 * GI)

    assert sizes[REQUEST] == expected
    assert (resources.limits, resources.notes[REQUEST]) == (asked.limits, "learnt from 40 samples")


@pytest.mark.parametrize(("learnt", "first"), [("2Gi", 2 * GI), ("100Mi", GI)])
def test_a_lowered_limit_retries_at_the_authors_own(learnt, first):
    resources, _ = given({"base": learnt}, Mark.of(memory="100Gi"), limits=True)

    assert resources.on_oom.ladder(resources.sizes()[LIMIT].amount(), 100 * GI) == [first, 100 * GI]


def test_the_authors_own_growth_keeps_its_limit():
    _, sizes = given({"base": "1Gi"}, Mark.of(memory="8Gi", on_oom=Grow()), limits=True)

    assert sizes == {REQUEST: "1Gi", LIMIT: "8Gi"}


@pytest.mark.parametrize(
    ("memory", "learnt", "message"),
    [
        ({"base": "1Gi"}, {"image": "app:2"}, "measured on app:1 and now runs app:2"),
        (LINE, {}, "has no scales_with"),
        ({"base": "12Gi"}, {"killed_at": "8Gi"}, "killed at its own memory limit of 8Gi. Raise"),
    ],
)
def test_a_size_that_no_longer_fits_is_reported(memory, learnt, message):
    steps = {"index": {"samples": 5, "memory": memory, **learnt, "image": "app:1"}}
    with pytest.warns(LearntSizeWarning, match=message):
        resources = read_sizes({"steps": steps}).apply(
            Mark.of(memory="8Gi"), "index", learnt.get("image")
        )

    assert resources.sizes()[REQUEST].resolve() == "8Gi"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("version: 2\nnew: 1", "its format is version 2"),
        ("", "it has no steps"),
        ("steps: {a: {samples: 5, memory: {bass: 1Gi}}}", "a.memory.bass: .* meant base"),
        ("steps: {a: {samples: 5, memory: {base: 512m}}}", "a.memory.base: '512m' means"),
        ("steps: {a: {samples: 5, memory: {base: 2}}}", "a.memory: it can come to under 1Mi"),
        ("steps: {a: {memory: {base: 1Gi}}}", "a.samples: it has no value"),
    ],
)
def test_a_mistake_in_the_file_is_named(text, message, tmp_path):
    (tmp_path / "sizes.yaml").write_text(text)

    with pytest.raises(ResourceError, match=f"sizes.yaml.*{message}"):
        read_sizes(tmp_path / "sizes.yaml")
