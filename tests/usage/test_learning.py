"""From a history to sizes, to a file, and round again. tests/both has what steps then get."""

import json
import random
from dataclasses import replace
from pathlib import Path

import pytest
from click.testing import CliRunner

from kfp_resources.cli.learn import learn_command
from kfp_resources.errors import ResourceError
from kfp_resources.files.sizes import read_sizes
from kfp_resources.sizes.policy import Policy
from kfp_resources.usage.fit import fit, least_fit
from kfp_resources.usage.history import Attempt, add_to_history
from kfp_resources.usage.learning import learn
from kfp_resources.usage.report import Report

MI, GI = 2**20, 2**30
VERSION_1 = """\
version: 1
limits: false
steps:
  index:
    samples: 40
    memory: {base: 328Mi, per_input: 2.955, least: 509Mi}
    cpu: 1.2
    largest_input: 21474836480
    image: registry.example.com/index:1.4
    killed_at: 1Gi
  merge:
    samples: 5
    memory:
      least: 48Gi  # month end
      base: 2Gi
"""


def attempts(peaks, step="index", **fields):
    return [Attempt(step, int(peak * GI), **fields) for peak in peaks]


def line(inputs, slope=MI, **fields):
    return [Attempt("index", GI + x * slope, numbers={"rows": x}, **fields) for x in inputs]


def size_of(history):
    [size] = learn(history).steps.values()
    return size


def gibibytes(history):
    return size_of(history).memory.at(0) / GI


def advice(history):
    return " ".join(learn(history).as_data()["report"]["index"]["advice"])


def test_the_margin_shrinks_as_samples_come():
    one, few, many = (gibibytes(attempts([10] * count)) for count in (1, 5, 500))

    assert 10 < many < 10.2 < few < 11.7 < one < 21


def test_failures_and_steps_that_were_not_recorded_give_no_size():
    history = [*attempts([1], state="failed"), Attempt("index", None)]

    assert not learn(history).steps
    assert "no sample" in advice(history)


@pytest.mark.parametrize("seed", range(20))
def test_a_size_covers_every_sample(seed):
    chance = random.Random(seed)
    inputs = [10**12 * (seed % 2) + chance.randrange(100) for _ in range(1 + seed**2)]
    peaks = [int(GI * chance.lognormvariate(0, seed % 3 / 2) * (1 + x % 100)) for x in inputs]
    history = [Attempt("a", y, run="1", input=x) for x, y in zip(inputs, peaks, strict=True)]

    memory = size_of(history).memory

    assert all(memory.at(each.input) > each.memory_peak for each in history)


def test_a_size_follows_scales_with():
    chance = random.Random(0)
    inputs = [chance.uniform(1, 20) * GI for _ in range(40)]
    history = [Attempt("index", int(GI + x * chance.uniform(2.8, 3)), input=x) for x in inputs]
    memory = size_of(history).memory

    assert 2.8 < memory.per_input < 3.3
    assert all(1 < memory.at(x.input) / x.memory_peak < 1.2 for x in history)


@pytest.mark.parametrize("count", [3, 5, 30])
def test_the_input_that_memory_follows_is_found(count):
    chance = random.Random(1)
    history = [
        replace(each, numbers={"seed": chance.randrange(10**6), "epochs": 3, **each.numbers})
        for each in line(range(1000, 1000 * count + 1, 1000))
    ]
    size = size_of(history)

    assert (size.input, size.largest_input) == ("rows", 1000 * count)
    assert MI < size.memory.per_input < 1.7 * MI


def test_an_input_that_explains_nothing_gives_a_flat_size():
    history = [Attempt("index", GI + x % 2 * MI, numbers={"seed": x}) for x in range(21)]
    size = size_of(history)

    assert (size.memory.per_input, size.input, size.largest_input) == (0, None, None)


def test_a_kill_is_a_lower_bound():
    kill = attempts([1], state="oom", memory_limit=2 * GI)
    own_size = size_of(attempts([1] * 5, memory_limit=2 * GI) + kill)
    retried = size_of(kill + attempts([1] * 5, memory_limit=8 * GI))

    assert (own_size.killed_at, retried.killed_at) == (2 * GI, 2 * GI)
    assert own_size.memory.at(0) > 3 * GI
    assert own_size.memory.at(0) > retried.memory.at(0) > 2 * GI


def test_a_kill_is_mentioned_until_a_later_attempt_has_succeeded_with_more():
    kill = attempts([2], state="oom", memory_limit=2 * GI)

    assert "killed for memory at 2Gi" in advice(kill + attempts([1], memory_limit=2 * GI))
    assert "killed" not in advice(kill + attempts([3], memory_limit=4 * GI))


def test_samples_survive_a_new_tag_but_not_a_new_image():
    tags = [Attempt("index", GI, image=f"example.com:5000/app:{i}") for i in range(9)]
    size = size_of(attempts([9] * 9, image="other:1") + tags)

    assert (size.image, size.samples, size.other_image) == ("example.com:5000/app", 9, "other")
    assert size.memory.at(0) < 2 * GI


def test_a_changed_scales_with_starts_afresh():
    before = [Attempt("index", x * MI, input=x, scales_with="a") for x in range(1000, 9000, 1000)]
    size = size_of([*before, Attempt("index", 2 * GI, input=2, scales_with="b")])

    assert (size.samples, size.scales_with, size.largest_input) == (1, "b", 2)


@pytest.mark.parametrize(
    ("history", "least", "most"),
    [
        (attempts([2] * 199 + [30]), 30, 33),  # A rise counts at once.
        (attempts([2] * 99 + [30] + [2] * 25), 2, 2.3),
        (attempts([10] * 50 + [8] * 25), 8, 8.5),
        (attempts([30], state="failed") + attempts([2] * 25), 2, 2.3),
        (attempts([2], state="oom", memory_limit=32 * GI) + attempts([2] * 25), 2, 2.3),
        (attempts(([30] + [2] * 29) * 3), 30, 61),  # It comes back each month.
        (attempts([30] + [2] * 99, run="1"), 30, 61),  # The items of one run are all as recent.
        (attempts([2] * 9, started="2026-12-01") + attempts([60], started="2025-01-01"), 2, 2.3),
    ],
)
def test_old_samples_fade(history, least, most):
    assert least < gibibytes(history) < most


def test_a_larger_run_that_has_faded_no_longer_counts_as_sampled():
    history = attempts([200], memory_limit=256 * GI) + attempts([20] * 30, memory_limit=32 * GI)

    assert size_of(history).sampled_at == {"memory_limit": 32 * GI}


def test_the_report_names_the_attempts_that_decided():
    history = [
        Attempt("index", peak * GI, run=f"r{i}", attempt="a", seconds=10, cpu_seconds=10 * i)
        for i, peak in enumerate([1, 3, 2])
    ]

    assert "memory was set by run r1, attempt a (3Gi)" in str(learn(history))
    assert "cpu was set by run r2, attempt a (2)" in str(learn(history))


@pytest.mark.parametrize("seed", range(40))
def test_no_fit_is_below_the_bound_that_spares_one(seed):
    chance = random.Random(seed)
    inputs = [chance.randrange(100) for _ in range(1 + seed)]
    samples = [(x, GI * (1 + min(x, 3 * seed)) * chance.uniform(1, 1 + seed % 3)) for x in inputs]
    size, bound = fit([(x, need, 1) for x, need in samples]), least_fit(samples)

    assert all(bound(x) <= size.at(x) for x in range(120))
    assert all(bound(x) >= need * 0.999 for x, need in samples)


def test_throttling_is_reported_and_not_learnt():
    history = attempts([1] * 5, seconds=100, cpu_seconds=50, cpu_throttled_seconds=40)

    assert size_of(history).millicores is None
    assert "throttled in an attempt (40% of the time)" in advice(history)


def test_throttling_at_the_start_of_a_short_step_is_no_matter():
    history = attempts([1] * 99, seconds=0.07, cpu_seconds=0.01, cpu_throttled_seconds=0.06)

    assert (size_of(history).millicores, advice(history)) == (50, "")
    assert not Report(history, Policy()).advice


def test_neither_a_margin_nor_a_very_short_attempt_asks_for_more_cpu_than_is_used():
    busy = attempts([1] * 5, seconds=100, cpu_seconds=6000, cpu_request=4)
    short = attempts([1] * 5, seconds=0.01, cpu_seconds=0.04)

    assert (size_of(busy).millicores, size_of(short).millicores) == (60_000, 50)


def test_each_pipeline_has_its_own_size_and_keeps_its_key():
    first = learn(attempts([60] * 9, pipeline="b"))
    both = learn(attempts([2] * 9, pipeline="A") + attempts([60] * 9, pipeline="b"), earlier=first)

    assert both.changed == ["index@a"]
    assert both.steps["index@a"].memory.at(0) < 3 * GI < both.steps["index"].memory.at(0)


def test_a_seed_or_a_date_is_no_amount_of_data():
    numbers = {"rows": 500, "random_seed": 12345, "run date": 20270101}

    assert size_of(attempts([1], numbers=numbers)).input == "rows"


@pytest.mark.parametrize("later", [[{"rows": 9, "epochs": 50}], [{"rows": 1}, {"rows": 30}]])
def test_a_level_stays_and_is_still_bounded_when_its_inputs_vary(later):
    history = attempts([8] * 40, numbers={"rows": 10})
    first = learn(history).steps["index"]
    history += [Attempt("index", 8 * GI, numbers=each) for each in later * 10]

    size = learn(history, earlier=learn(history[:40])).steps["index"]

    assert size.memory == first.memory != size_of(history).memory
    assert size.largest_input == later[-1][size.input]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "sizes.yaml"


def test_the_command_writes_what_a_compile_reads(tmp_path, path):
    history = tmp_path / "history.csv"
    used = {"seconds": 3600, "cpu_seconds": 1800, "cpu_request": 4, "memory_request": 64 * GI}
    add_to_history(history, [Attempt("index", x * GI, run=str(x), input=x, **used) for x in (4, 6)])

    table = CliRunner().invoke(learn_command, [str(history), "-o", str(path)]).output
    printed = json.loads(CliRunner().invoke(learn_command, [str(history), "--format=json"]).output)

    assert "index  2        memory    6Gi   64Gi" in table
    assert "6.6 core-hours" in table  # Two hours of 4 cores, less 700m.
    assert read_sizes(path).steps == read_sizes(printed).steps == learn(history).steps


def test_a_peak_is_written_in_mebibytes_and_an_odd_limit_as_a_number(path):
    learn([Attempt("index", 7388668595, memory_limit=9388668595)]).save(path)

    assert "peak: 7046Mi\n" in path.read_text()
    assert "memory_limit: 9388668595\n" in path.read_text()


def test_a_size_that_would_hardly_move_is_left_alone(path):
    used = {"seconds": 60, "cpu_seconds": 60}
    history = line(range(100, 2100, 100), **used)
    learn(history).save(path)
    before = path.read_text()

    again = learn(history + line([150, 2050, 700], slope=MI + 999, **used)).save(path)

    assert (again.changed, path.read_text()) == ([], before)
    assert learn(history + line([1000], slope=2 * MI)).save(path).changed == ["index"]


@pytest.mark.parametrize(
    ("old", "new", "gives"),
    [
        ("      base:", "      least: 48Gi  # month end\n      base:", (48, 2150)),
        ("      base:", "      least: 3Gi\n      base:", (9, 2150)),
        ("      base:", "      # The nodes are small.\n      most: 5Gi\n      base:", (5, 2150)),
        ("      base: ", "      base: 7Gi  # was ", (7, 2150)),
        ("    cpu: 1.1", "    cpu: 8", (9, 8000)),
        ("    cpu: 1.1\n", "", (9, None)),
    ],
)
def test_learning_again_keeps_edits_and_comments(old, new, gives, path):
    learn(attempts([1] * 10, seconds=3600, cpu_seconds=3600)).save(path)
    path.write_text("# Ours.\n" + path.read_text().replace(old, new))

    for peak in (20, 9):
        learn(attempts([peak] * 10, seconds=3600, cpu_seconds=7200)).save(path)

    size = read_sizes(path).steps["index"]
    assert (size.memory.at(0) // GI, size.millicores) == gives
    assert all(each.strip() in path.read_text() for each in ["# Ours.", *new.splitlines()])
    assert path.read_text().count("# Written by") == 1


@pytest.mark.parametrize("name", ["shard #1", "it's #1", "#1", 'a "b" #\t1'])
def test_a_hash_in_a_name_is_no_comment(name, path):
    def history(peak):
        return attempts([peak], step=name, numbers={name: 5})

    learn(history(1)).save(path)
    path.write_text(path.read_text().replace("samples: 1", "samples: 1  # It's new."))
    sizes = learn(history(9)).save(path)

    assert read_sizes(path).steps == sizes.steps
    assert sizes.steps[name].input == name
    assert path.read_text().count("samples: 1  # It's new.\n") == 1


@pytest.mark.parametrize("order", [1, -1])
def test_an_at_sign_in_a_name_takes_no_other_steps_entry(order, path):
    owners = [("o", "a"), ("p", "a"), ("p", "a@p"), ("", "a@o"), ("q", "a@p"), ("", "@")]
    peaks = {owner: 2**i * GI for i, owner in enumerate(owners)}

    for pipeline, step in owners[::order] * 2:
        learn([Attempt(step, peaks[pipeline, step], pipeline)]).save(path)

    sizes = read_sizes(path)
    assert {owner: sizes.steps[key].peak for owner, key in sizes.keys_by_owner().items()} == peaks


@pytest.mark.parametrize(
    ("version", "owner"), [(1, ("", "a@p")), (2, ("p", "a")), (2.0, ("p", "a"))]
)
def test_a_hand_written_key_may_name_its_pipeline(version, owner):
    sizes = read_sizes({"version": version, "steps": {"a@p": {"samples": 1.0}}})

    assert list(sizes.keys_by_owner()) == [owner]


def test_a_deleted_input_stays_deleted(path):
    history = attempts([1] * 5, numbers={"rows": 10})
    learn(history).save(path)
    path.write_text(path.read_text().replace("    input: rows\n", ""))

    assert learn(history * 2).save(path).steps["index"].input is None


def test_learning_again_loses_no_step_and_no_setting(path):
    learn(attempts([1]) + attempts([2], step="merge"), limits=True).save(path)

    learn([]).save(path)
    learn(attempts([9], step="merge")).save(path)

    assert (list(read_sizes(path).steps), read_sizes(path).limits) == (["index", "merge"], True)


def test_a_file_of_something_else_is_not_written_over(path):
    path.write_text("ceiling: {memory: 1Gi}")

    with pytest.raises(ResourceError, match="ceiling"):
        learn(attempts([1])).save(path)
    assert path.read_text() == "ceiling: {memory: 1Gi}"


def test_version_1_opens_whole_and_can_be_learnt_on(path):
    path.write_text(VERSION_1)
    index = read_sizes(path).steps["index"]

    learn(attempts([3] * 9, step="merge", pipeline="p")).save(path)

    after = read_sizes(path).steps
    assert (index.memory.at(GI), index.millicores) == (328 * MI + 2.955 * GI, 1200)
    assert (index.largest_input, index.killed_at, index.samples) == (20 * GI, GI, 40)
    assert (after["index"], after["merge"].pipeline) == (index, "p")
    assert "least: 48Gi  # month end" in path.read_text()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("version: 3\nnew: 1", "its format is version 3"),
        ("", "it has no steps"),
        ("steps: {a: {samples: 5, memory: {bass: 1Gi}}}", "a.memory.bass: .* meant base"),
        ("steps: {a: {samples: 5, memory: {base: 512m}}}", "a.memory.base: '512m' means"),
        ("steps: {a: {samples: 5, memory: {base: 2}}}", "a.memory: it can come to under 1Mi"),
        ("steps: {a: {memory: {base: 1Gi}}}", "a.samples: it has no value"),
        ("steps: {a: {samples: 1, pipeline: p}, a@p: {samples: 1, pipeline: p}}", "two entries"),
        ("steps: {a@p: {samples: 1, pipeline: q}}", "for the pipeline 'p', not 'q'. End .* @q"),
    ],
)
def test_a_mistake_in_the_file_is_named(text, message, path):
    path.write_text(text)

    with pytest.raises(ResourceError, match=f"sizes.yaml.*{message}"):
        read_sizes(path)


def test_a_stored_stamp_still_shows_no_edit():
    sizes = read_sizes(Path(__file__).parents[2] / "test_data/released/sizes-2.yaml")

    assert sizes.steps["tokenize"].input == "rows"
    assert [step.edited for step in sizes.steps.values()] == [set(), set()]


def test_an_authors_size_that_creeps_up_is_followed_in_steps_or_once_it_stops():
    def after(limits):
        history, sizes, bounds = [], None, []
        for limit in limits:
            history += attempts([1], memory_limit=limit * GI)
            sizes = learn(history, earlier=sizes)
            bounds.append(sizes.steps["index"].sampled_at["memory_limit"] // GI)
        return bounds

    assert after([100, 105, 110, 120, 125, 130]) == [100, 100, 100, 100, 125, 125]
    assert after([100, 105, 105]) == [100, 100, 105]
    assert after([100, 200]) == [100, 200]


def test_the_authors_size_is_remembered_while_the_input_grows_a_little():
    first = learn(line(range(100, 4001, 100), memory_request=64 * GI))
    later = line(range(1000, 4801, 100), memory_request=8 * GI)
    second = learn([replace(each, cpu_seconds=1, seconds=1) for each in later], earlier=first)

    third = learn(later, earlier=second)

    assert second.steps["index"].largest_input == 4000
    assert third.steps["index"].sampled_at["memory_request"] == 64 * GI


@pytest.mark.parametrize(
    "rows",
    [lambda night: None, lambda night: 1000 + night, lambda night: 300 + night * 317 % 700],
    ids=["no input", "an input that hardly grows", "an input that varies"],
)
def test_a_need_that_rises_run_by_run_is_met_before_it_gets_there(rows):
    history, sizes, shares, moves = [], None, [], 0
    for night in range(80):
        x = rows(night)
        need = int((GI + (x or 1000) * 3 * MI) * 1.01**night)
        if night >= 20:
            shares.append(need / sizes.steps["index"].memory.at(x or 0))
            moves += bool(sizes.changed)
        history.append(Attempt("index", need, numbers={"rows": x} if x else {}))
        sizes = learn(history[-30:], earlier=sizes)

    assert max(shares) < 1
    assert min(shares) > 0.7
    assert moves <= 10
    assert "rises run by run" in advice(history)


@pytest.mark.parametrize(
    "history",
    [
        attempts([4 + night % 3 / 10 for night in range(30)]),
        attempts([4 - night / 30 for night in range(30)]),
        attempts([4 + item / 30 for item in range(30)], run="one"),
        line(range(100, 3100, 100)),
    ],
    ids=["steady", "falling", "within one run", "explained by its input"],
)
def test_no_other_need_gets_room_to_rise(history):
    assert "rises" not in advice(history)


def test_cpu_that_creeps_up_is_followed_in_steps():
    history, sizes, given = [], None, []
    for cores in [4] * 20 + [4.1, 4.2, 4.3, 4.4, 4.5, 4.6, 4.7, 4.8]:
        history += attempts([1], seconds=100, cpu_seconds=cores * 100)
        sizes = learn(history, earlier=sizes if len(history) > 20 else None)
        given.append(sizes.steps["index"].millicores)

    assert given[19:] == [4150] * 6 + [4750] * 3
