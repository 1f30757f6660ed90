"""Reading latencies, and cutting a log into lines."""

from __future__ import annotations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kfp_resources.errors import SlowPattern
from kfp_resources.jobs.elastic.scaler import Sampler, compile_pattern, read_latency
from kfp_resources.jobs.handle import LONGEST_LINE, split_lines

DEFAULT = compile_pattern(None)
seeded = settings(derandomize=True, deadline=None)


def imagenet(latency: float, gap: str = "\t") -> str:
    fields = ["Epoch: [3][ 10/391]", f"Time {latency:6.3f} ( 9.999)", "Data  0.001 ( 0.002)"]
    return gap.join([*fields, "Loss 6.9e+00 (7.0e+00)", "Acc@1   0.00 (  0.10)"])


@seeded
@given(st.integers(1, 10**8), st.sampled_from(["\t", "    "]), st.sampled_from(["", "[rank0]: "]))
def test_default_format_gives_the_current_batch(millis, gap, prefix):
    assert read_latency(DEFAULT, prefix + imagenet(millis / 1000, gap) + "\r") == millis / 1000


@pytest.mark.parametrize(
    "line",
    [
        *["", "Epoch", "Epoch: [0]\tTime", "Epoch: [0]\tTime  0.000 (1.0)", "Epoch: [0]\tTime nan"],
        *["Epoch: [0]\tTime -1.0", "Epoch: [0]\tTime 1,5", "Epoch: [0]\tTime 1.5e-3"],
        "Test: [1/9]\tTime  0.100 ( 0.100)",
        pytest.param("Epoch " * 10**6, id="huge"),
    ],
)
def test_other_lines_give_nothing(line):
    assert read_latency(DEFAULT, line) is None


@seeded
@given(
    st.sampled_from([None, "(.*)", r"(x)?(?P<latency>\S+)", "(a)|b", r"(\d*)"]),
    st.text() | st.floats().map(str) | st.text("Epoch Time\t0123456789.-e"),
)
def test_any_line_gives_a_positive_number_or_nothing(pattern, line):
    latency = read_latency(compile_pattern(pattern), line)

    assert latency is None or 0 < latency < float("inf")


def test_group_named_latency_wins():
    assert read_latency(compile_pattern(r"(\d+): (?P<latency>\S+)s"), "7: 2.5e-1s") == 0.25


def test_pattern_that_would_never_finish_is_cut_short():
    with pytest.raises(SlowPattern):
        read_latency(compile_pattern(r"((\d+)+)s"), "1" * 100)


def test_sampler_skips_stale_lines_and_warm_up_and_takes_the_median():
    sampler = Sampler(None, warmup=2, window=3)
    sampler.feed(imagenet(50), None)
    for latency in (40, 30, 2, 900):
        sampler.feed(imagenet(latency), 2)
    assert sampler.median() is None

    sampler.feed(imagenet(3), 2)

    assert sampler.median() == 3


def test_sampler_waits_until_torchrun_has_gathered_the_new_workers():
    sampler = Sampler(None, warmup=0, window=1)
    sampler.feed("  group_world_size=1", None)
    sampler.feed(imagenet(1), 2)
    assert sampler.median() is None

    sampler.feed("I0101 00:00:00.0 1 api.py:1]   group_world_size=2", 2)
    sampler.feed(imagenet(5), 2)

    assert sampler.median() == 5


@seeded
@given(st.lists(st.binary(max_size=9) | st.just(b"\n")))
def test_lines_do_not_depend_on_how_the_log_arrives(pieces):
    assert list(split_lines(pieces, 5)) == list(split_lines([b"".join(pieces)], 5))


def test_endless_line_is_cut():
    pieces = [b"x" * 2**16] * 2000

    assert [len(line) for line in split_lines([*pieces, b"\nnext\n"])] == [LONGEST_LINE, 4]
