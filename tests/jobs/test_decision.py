"""The scaling decision, and its simulation."""

from __future__ import annotations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kfp_resources.jobs.elastic import simulation
from kfp_resources.jobs.elastic.decision import Observation, Policy, Scaling, decide


def policy(low=1, high=8) -> Policy:
    return Policy(low, high, margin=0.05, pending_grace=60, retry_after=300)


def sizes_tried(rule: Policy, start: int, throughput) -> list[int]:
    state, sizes = Scaling(start), [start]
    while state.condition != "Settled":
        size = state.current_replicas
        state = decide(rule, state, Observation(0, size, throughput(size)))
        sizes += [state.current_replicas] * (state.current_replicas != size)
    return sizes


@pytest.mark.parametrize(
    ("bounds", "start", "throughput", "expected"),
    [
        ((1, 3), 1, float, [1, 2, 3]),
        ((2, 2), 2, float, [2]),
        ((1, 8), 1, lambda n: 1 + n / 100, [1, 2, 1]),
        ((1, 8), 1, lambda n: min(n, 2), [1, 2, 4, 3, 2]),
        ((1, 8), 1, lambda n: n if n < 8 else 1, [1, 2, 4, 8, 6, 7]),
        ((1, 8), 8, lambda n: 1 / n, [8, 4, 2, 1]),
        ((1, 8), 20, float, [20, 8, 4, 8]),
    ],
    ids=["capped", "fixed", "below margin", "flat", "cliff", "from above", "out of bounds"],
)
def test_search(bounds, start, throughput, expected):
    assert sizes_tried(policy(*bounds), start, throughput) == expected


@settings(derandomize=True, deadline=None)
@given(st.lists(st.floats(0.01, 100), min_size=1, max_size=40), st.data())
def test_any_curve_settles_within_bounds_and_near_the_best_tried(curve, data):
    rule = policy(3, len(curve) + 2)
    start = data.draw(st.integers(rule.min_replicas, rule.max_replicas))

    sizes = sizes_tried(rule, start, lambda n: curve[n - 3])

    assert all(rule.min_replicas <= size <= rule.max_replicas for size in sizes)
    assert curve[sizes[-1] - 3] * 1.05 >= max(curve[size - 3] for size in sizes)


def test_it_holds_without_a_measurement_or_when_set_by_hand():
    manual = Scaling(2, condition="Manual")

    assert decide(policy(), Scaling(2), Observation(10**6, 2)) == Scaling(2)
    assert decide(policy(), manual, Observation(0, 2, 5.0)) == manual


def test_pending_workers_get_their_grace_and_are_asked_for_again_later():
    state, history = Scaling(2, 1, throughputs={1: 1.0}), []
    for now, running in [(0, 1), (59, 1), (60, 1), (61, 1), (359, 1), (360, 1)]:
        state = decide(policy(), state, Observation(now, running))
        history.append((state.current_replicas, state.condition))

    assert history == [(2, "Measuring")] * 2 + [(1, "ShortOfCapacity")] * 3 + [(2, "Measuring")]


def test_briefly_pending_worker_starts_no_clock_for_later():
    state = Scaling(2, 1)
    for now, running in [(0, 1), (10, 2), (100, 1), (110, 1)]:
        state = decide(policy(), state, Observation(now, running))

    assert state.current_replicas == 2


def test_it_never_shrinks_below_the_minimum_for_want_of_room():
    state = Scaling(4)
    for now in (0, 1000):
        state = decide(policy(2, 8), state, Observation(now, running=1))

    assert state.current_replicas == 4


@pytest.mark.parametrize("any_start", [False, True])
@pytest.mark.parametrize("curve", simulation.CURVES)
def test_simulation_meets_its_target(curve, any_start):
    figures = simulation.simulate(simulation.our_rule, curve, runs=200, any_start=any_start)

    assert figures.good >= 0.95
    assert figures.out_of_bounds == 0


def test_docs_have_the_current_figures(request):
    figures = simulation.simulate(simulation.our_rule, "falling", runs=1000)

    manual = (request.config.rootpath / "docs" / "jobs.md").read_text(encoding="utf-8")
    assert f"| falling | minimum | {figures.good:.1%} |" in manual


def test_kubedls_rule_overshoots_its_own_example():
    world = simulation.World(float, low=1, high=3, start=1, capacity=9, noise=0, stalls=False)

    assert simulation.kubedl_rule(world, simulation.random.Random(0)) == [1, 2, 4]
