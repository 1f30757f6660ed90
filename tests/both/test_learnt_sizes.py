"""What a step gets of the sizes that were learnt, on either KFP."""

import re

import kfp
import pytest
import yaml
from kfp import components, dsl

from kfp_resources import Compiler, Grow, learn, lookup, preview, quantity, set_resources, when
from kfp_resources.package.formats import PackageFile
from kfp_resources.package.learnt import sizes_in
from kfp_resources.sizes.kubernetes import parse_quantity
from kfp_resources.usage.history import Attempt
from tests.oracles.selectors import checking_selectors

MI, GI = 2**20, 2**30
work = components.load_component_from_text("""
name: work
inputs: [{name: rows, type: Integer}]
implementation: {container: {image: "app:2", command: [echo, {inputValue: rows}]}}
""")


@pytest.fixture(autouse=True)
def selectors_agree_with_the_plan():
    with checking_selectors():
        yield


def flow(sizes, name="p"):
    """`sizes` gives the arguments of `set_resources`, from the pipeline's parameters."""

    @dsl.pipeline(name=name)
    def pipeline(n: int = 1000, model: str = "8b", memory: str = "32Gi"):
        given = sizes(n=n, model=model, memory=memory) if callable(sizes) else sizes
        set_resources(work(rows=n), **given)

    return pipeline


def row(peak=2, size=32, **fields):
    usual = {"pipeline": "p", "image": "app:1", "seconds": 3600, "cpu_seconds": 3600}
    sizes = {"memory_request": size * GI, "memory_limit": size * GI, "cpu_request": 4}
    return Attempt("work", int(peak * GI), **usual | sizes | fields)


FLAT = [row(gpu_request=1)] * 20
LINE = [row(n / 200, numbers={"rows": n}) for n in range(100, 2001, 100)]
KILLED = [row(32, state="oom")] * 3


def planned(history, sizes, parameters=None, *, limits=False, name="p", policy=None):
    learnt = learn(history, limits=limits) if isinstance(history, list) else history
    return preview(flow(sizes, name), parameters, sizes=learnt, policy=policy)


def memory(plan, section="requests"):
    """In Gi, for each attempt."""
    pods = [pod for pod in plan.pods if pod.step == "work"]
    return [float(parse_quantity(getattr(pod, section)["memory"]) / GI) for pod in pods]


def said(plan):
    return " ".join(each.message for each in plan.problems)


def about(*amounts):
    return pytest.approx(list(amounts), rel=0.08)


def by_model(model, **_):
    return {"memory": lookup(model, {"8b": "32Gi", "70b": "256Gi"})}


@pytest.mark.parametrize(
    ("sizes", "parameters", "expected"),
    [
        ({"memory": "32Gi"}, {}, 2),
        ({"memory": "33Gi"}, {}, 33),
        ({"memory": "32Gi", "gpu": 2}, {}, 32),
        (by_model, {}, 2),
        (by_model, {"model": "70b"}, 256),
        (lambda memory, **_: {"memory": memory}, {"memory": "200Gi"}, 200),
        (lambda memory, **_: {"memory": memory}, {"memory": "1Gi"}, 1),
        (lambda memory, **_: {"memory": memory}, {"memory": "8Gi"}, 2),
        (lambda n, **_: {"memory": "32Gi", "gpu": when(quantity(n) > 1000, 8, 1)}, {"n": 2000}, 32),
    ],
)
def test_the_author_wins_where_a_run_is_larger_than_the_samples(sizes, parameters, expected):
    plan = planned(FLAT, sizes, parameters)

    assert (memory(plan), said(plan)) == (about(expected), "")
    assert [pod.step for pod in plan.pods] == ["work"]  # It takes no sizing step.


@pytest.mark.parametrize(("model", "cores"), [("8b", "1050m"), ("70b", "4")])
def test_a_larger_run_keeps_its_cpu_too(model, cores):
    plan = planned(FLAT, lambda **given: by_model(**given) | {"cpu": 4}, {"model": model})

    assert plan.step("work").requests["cpu"] == cores


def test_a_step_under_the_ceiling_was_sampled_at_the_ceiling():
    plan = planned(FLAT, {"memory": "900Gi"}, policy={"ceiling": {"memory": "32Gi"}})

    assert memory(plan) == about(2)


@pytest.mark.parametrize(("name", "expected"), [("p", 2), ("q", 20), ("r", 32)])
def test_one_file_serves_many_pipelines(name, expected):
    others = [row(20, pipeline="q")] * 20 + [Attempt("more", GI, pipeline="s")]
    plan = planned(FLAT + others, {"memory": "32Gi"}, name=name)

    assert (memory(plan), said(plan)) == (about(expected), "")


@pytest.mark.parametrize(
    ("n", "expected"), [(1000, 5), (2001, 10.2), (4000, 20.4), (4001, 32), (-1, 32)]
)
def test_a_size_follows_an_input_with_no_edit_to_the_source(n, expected):
    plan = planned(LINE, {"memory": "32Gi"}, {"n": n})

    assert (memory(plan), said(plan)) == (about(expected), "")
    assert [pod.step for pod in plan.pods] == ["work"]


@pytest.mark.skipif(not kfp.__version__.startswith("1."), reason="KFP 2 takes only a number")
@pytest.mark.parametrize("n", ["", "None", "all"])
def test_an_input_that_is_no_number_gets_the_authors_size(n):
    assert memory(planned(LINE, {"memory": "32Gi"}, {"n": n})) == [32]


@pytest.mark.parametrize(("n", "is_own"), [(1500, False), (10**6, True)])
def test_one_sample_holds_only_near_its_input(n, is_own):
    [size] = memory(planned([row(numbers={"rows": 1000})], {"memory": "32Gi"}, {"n": n}))

    assert size == 32 if is_own else 2 < size < 5


@pytest.mark.parametrize(
    ("own", "expected"), [(("1Gi", "32Gi"), 32), (("1Gi", None), 20.4), (("32Gi", None), 32)]
)
def test_far_past_the_samples_a_line_ends_at_the_limit_or_where_it_was(own, expected):
    assert memory(planned(LINE, {"memory": own}, {"n": 10**5})) == about(expected)


@pytest.mark.parametrize(
    ("own", "limits", "n", "warns"),
    [
        ({}, False, 6000, False),
        ({}, False, 7000, True),
        ({}, True, 7000, True),
        ({"on_oom": Grow(retries=1)}, False, 7000, False),
        ({"on_oom": Grow(retries=1)}, False, 14_000, True),
    ],
)
def test_the_plan_warns_of_a_need_above_all_that_a_step_can_get(own, limits, n, warns):
    plan = planned(LINE, {"memory": "32Gi", **own}, {"n": n}, limits=limits)

    assert ("past runs suggest that it needs" in said(plan)) == warns


def test_the_plan_warns_of_such_a_need_for_a_literal_input():
    @dsl.pipeline(name="p")
    def pipeline():
        set_resources(work(rows=7000), memory="32Gi")

    plan = preview(pipeline, sizes=learn(LINE))

    assert "it needs 34.9Gi of memory, and it can get only 32Gi" in said(plan)


@pytest.mark.parametrize("own", [{"memory": "32Gi", "on_oom": Grow()}, {"memory": "900Gi"}])
def test_the_plan_warns_of_kills_at_the_ceiling(own):
    plan = planned(KILLED, own, policy={"ceiling": {"memory": "32Gi"}})

    assert "was killed at the policy's ceiling of 32Gi" in said(plan)


def test_the_compile_and_the_plan_each_warn_once_of_kills_at_the_limit(tmp_path):
    with pytest.warns(UserWarning, match="killed at its own memory limit of 32Gi. Raise") as caught:
        Compiler(sizes=learn(KILLED)).compile(flow({"memory": "32Gi"}), str(tmp_path / "p.yaml"))

    assert len(caught) == 1
    for plan in (preview(tmp_path / "p.yaml"), planned(KILLED, {"memory": "32Gi"})):
        assert said(plan).count("killed at its own memory limit of 32Gi") == 1


def test_the_plan_warns_of_retries_that_end_below_the_need():
    own = {"memory": "8Gi", "on_oom": Grow(retries=1), "expose": True}

    assert "can get only 16Gi. Raise its up_to or its retries" in said(planned([row(20)], own))


def test_an_input_is_found_whatever_the_case_of_its_column():
    history = [row(n / 200, numbers={"ROWS": n}) for n in range(100, 2001, 100)]

    assert memory(planned(history, {"memory": "32Gi"})) == about(5)


def test_the_plan_has_one_line_for_a_learnt_size():
    sources = planned(LINE, {"memory": "32Gi"}).step("work").sources
    [origin] = [each.origin for each in sources if each.field == "memory request"]

    assert re.fullmatch(
        r"learnt from 20 samples: 5\S+Mi \* rows [^;]+; yours if rows > 4000", origin
    )


def test_a_large_count_is_not_shown_as_bytes():
    sources = planned([row(numbers={"rows": 10**9})], {"memory": "32Gi"}).step("work").sources

    assert any(each.origin.endswith("yours if rows > 2000000000") for each in sources)


@pytest.mark.parametrize(("factor", "expected"), [(1, 5), (1000, 32)])
def test_a_changed_scales_with_keeps_the_authors_size(factor, expected, tmp_path):
    def sizes(factor):
        return lambda n, **_: {"memory": "32Gi", "scales_with": quantity(n) / factor}

    Compiler(record=True).compile(flow(sizes(1)), str(path := tmp_path / "p.yaml"))
    [digest] = set(re.findall(r"scales_with=(\w+)", path.read_text()))
    history = [row(n / 200, input=n, scales_with=digest) for n in range(100, 2001, 100)]

    plan = planned(history, sizes(factor))

    assert (memory(plan), "has no scales_with like" in said(plan)) == (about(expected), factor > 1)


def test_a_small_edit_to_a_line_gives_the_same_size():
    def sized(base):
        steps = {"work": {"samples": 8, "memory": {"base": base, "per_input": 100}}}
        sizes = {"steps": steps}
        return memory(planned(sizes, lambda n, **_: {"memory": "2Gi", "scales_with": n}))

    assert sized("292Mi") == sized("291Mi") == [296 / 1024]


def test_a_step_is_told_what_it_was_told_before():
    own = {"cpu": (4, None), "memory": "32Gi", "expose": True}
    pod = planned(FLAT, own, limits=True).step("work")

    assert (pod.requests["cpu"], pod.limits["memory"]) == ("4", "32Gi")
    assert pod.requests["memory"] < "3Gi"


def test_the_policys_default_limit_stays():
    plan = planned(FLAT, {"cpu": 4}, policy={"defaults": {"memory": "16Gi"}})

    assert memory(plan) + memory(plan, "limits") == about(2, 16)


@pytest.mark.parametrize(
    ("sizes", "policy", "last"),
    [
        ({"memory": "32Gi"}, None, 32),
        (by_model, None, 32),
        ({"memory": "32Gi"}, {"on_oom": {"factor": 2, "retries": 2}}, 128),
    ],
)
def test_a_lowered_limit_grows_back(sizes, policy, last):
    plan = planned(FLAT, sizes, limits=True, policy=policy)
    limits = memory(plan, "limits")

    assert (limits[:1], limits[-1], memory(plan)) == (about(2), last, limits)


def test_the_authors_own_growth_keeps_its_limit():
    plan = planned(FLAT, {"memory": "32Gi", "on_oom": Grow(retries=1)}, limits=True)

    assert memory(plan, "limits") == [32, 64]


@pytest.mark.parametrize(("up_to", "least", "most"), [(None, 48, 64), ("40Gi", 40, 40)])
def test_kills_raise_the_limit_of_a_step_that_may_grow(up_to, least, most):
    plan = planned(KILLED, {"memory": "32Gi", "on_oom": Grow(up_to=up_to)})

    assert least <= memory(plan)[0] == memory(plan, "limits")[0] <= most
    assert ("Raise its up_to" in said(plan)) == bool(up_to)


@pytest.mark.parametrize(("given", "least", "most"), [("32Gi", 48, 64), ("2Gi", 2, 2)])
def test_kills_raise_a_run_time_limit_in_runs_like_theirs(given, least, most):
    plan = planned(
        KILLED, lambda memory, **_: {"memory": memory, "on_oom": Grow()}, {"memory": given}
    )

    assert least <= memory(plan)[0] == memory(plan, "limits")[0] <= most


@pytest.mark.parametrize(
    ("history", "message"),
    [
        (KILLED, "was killed at its own memory limit of 32Gi"),
        ([row(image="other:1")], "measured on other and now runs app"),
        ([row(n, numbers={"cols": n}) for n in range(3, 9)], "cols"),
        ([row(n, input=n) for n in range(1, 9)], "has no scales_with"),
        ([Attempt("gone", GI, pipeline="p")], "has a size for 'gone'"),
    ],
)
def test_a_size_that_does_not_fit_is_reported(history, message):
    plan = planned(history, {"memory": "32Gi"})

    assert memory(plan) == [32]
    assert message in said(plan)


@pytest.mark.parametrize(("sizes", "expected"), [({"memory": "32Gi"}, 2), (by_model, 32)])
def test_sizes_of_version_1_replace_a_literal_but_no_formula(sizes, expected):
    step = {"samples": 5, "memory": {"base": "2Gi"}, "image": "app:1"}
    plan = planned({"version": 1, "steps": {"work": step}}, sizes)

    assert (memory(plan), said(plan)) == ([expected], "")


@pytest.mark.parametrize(
    ("history", "sizes", "limits", "shown", "given"),
    [
        ([row(30)], {}, False, "32Gi", 32),
        ([row(30)], {}, True, "32Gi, its limit", 32),
        ([row(10, memory_request=8 * GI)], {"memory": ("8Gi", "32Gi")}, False, "10.5Gi", 10.5),
        (KILLED, {}, False, "32Gi, its limit; with on_oom 50.4Gi", 32),
        (KILLED, {"on_oom": Grow()}, False, "32Gi, its limit; with on_oom 50.4Gi", 50.4),
    ],
)
def test_the_table_shows_the_size_that_a_pod_gets(history, sizes, limits, shown, given):
    plan = planned(history, {"memory": "32Gi"} | sizes, limits=limits)

    assert re.split("  +", str(learn(history, limits=limits)).splitlines()[1])[5] == shown
    assert memory(plan)[0] == pytest.approx(given, rel=0.001)


@pytest.mark.skipif(kfp.__version__.startswith("1."), reason="this is KFP 2's cache key")
def test_a_new_flat_size_changes_no_input_of_the_task(tmp_path):
    def inputs(history):
        Compiler(sizes=learn(history)).compile(flow({"memory": "32Gi"}), str(tmp_path / "p.yaml"))
        spec = yaml.safe_load((tmp_path / "p.yaml").read_text())
        return spec["root"]["dag"]["tasks"]["work"]["inputs"]

    assert inputs([]) == inputs(FLAT) == inputs([row(9)])


def test_a_package_remembers_its_sizes(tmp_path):
    path, sizes = tmp_path / "p.yaml", learn(LINE)
    Compiler(sizes=sizes).compile(flow({"memory": "32Gi"}), str(path))

    earlier = sizes_in(PackageFile.read(path).open())

    assert learn(LINE + LINE[:3], earlier=earlier).steps == earlier.steps == sizes.steps
