"""The report on a history file: its figures, and its three forms."""

import json
import re
from datetime import date, datetime, timedelta, timezone
from html.parser import HTMLParser

import pytest
from click.testing import CliRunner

from kfp_resources.cli import main
from kfp_resources.errors import ResourceError
from kfp_resources.usage.collect import usage_of

GB = 10**9
HISTORY = f"""\
pipeline,run,step,state,seconds,input,memory_peak,memory_request,cpu_seconds,cpu_request
tune,r1,train,succeeded,3600,10,{GB},{4 * GB},1800,2
tune,r2,train,succeeded,7200,30,{3 * GB},{4 * GB},7200,2
tune,r2,merge,oom,1800,,{GB},{GB},900,1
tune,r2,merge,succeeded,3600,,{3 * GB},{2 * GB},7200,1
"""


@pytest.fixture
def usage(tmp_path):
    def run(*arguments, history=HISTORY):
        (tmp_path / "history.csv").write_text(history, "utf-8")
        arguments = ["usage", "--history", tmp_path / "history.csv", *arguments]
        return CliRunner().invoke(main, list(map(str, arguments)))

    return run


@pytest.fixture
def page(usage, tmp_path):
    def write(history=HISTORY):
        result = usage("--html", tmp_path / "page.html", history=history)
        assert result.exit_code == 0, result.output
        return Page((tmp_path / "page.html").read_text("utf-8"))

    return write


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.source, self.tags, self.texts = source, [], []
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)

    def each(self, name):
        return [attributes for tag, attributes in self.tags if tag == name]


def test_waste_is_the_idle_request_and_all_of_a_killed_attempt(usage, tmp_path):
    (tmp_path / "site.yaml").write_text("prices: {cpu: 0.1, memory: 0.01}")

    report = json.loads(usage("--format=json", "--policy", tmp_path / "site.yaml").stdout)

    keys = ("step", "attempts", "kills", "wasted_gb_hours", "wasted_core_hours", "wasted_cost")
    assert [[step[key] for key in keys] for step in report["steps"]] == [
        ["train", 2, 0, 3 + 2, 1.5 + 2, pytest.approx(0.35 + 0.05 * GB / 2**30)],
        ["merge", 2, 1, 0.5, 0.5, pytest.approx(0.05 + 0.005 * GB / 2**30)],
    ]
    assert (report["runs"], report["total"]["requested_gb_hours"]) == (2, 14.5)


def test_the_table(usage):
    lines = [re.split(" {2,}", line) for line in usage().stdout.splitlines()]

    assert lines[2:] == [
        ["train", "2", "0", "3.73Gi", "2.79Gi", "58%", "2", "0.83", "5", "3.5"],
        ["merge", "2", "1", "954Mi to 1.86Gi", "2.79Gi", "80%", "1", "1.5", "0.5", "0.5"],
        ["Total", "4", "1", "62%", "5.5", "4"],
        [""],
        ["4 attempts at 2 steps in 2 runs used 62% of the 14.5 GB-hours requested."],
    ]


def test_a_history_with_only_the_required_columns(usage, page):
    history = f"step,memory_peak\ntrain,{GB}\nlost,\n"

    steps = json.loads(usage("--format=json", history=history).stdout)["steps"]

    assert [(each["memory_peak"], each["wasted_gb_hours"]) for each in steps] == [
        (None, None),
        (GB, None),
    ]
    assert "954Mi" in page(history).texts


def test_steps_of_one_name_in_two_pipelines_stay_apart(usage):
    history = HISTORY + f"other,r3,train,,60,,{GB},,,\n"

    assert "other: train" in usage(history=history).stdout
    assert "other" not in usage("--pipeline", "Tune", history=history).stdout
    assert "of the pipeline 'tone'" in usage("--pipeline", "tone").stderr


def test_the_page_plots_each_attempt_and_fetches_nothing(page):
    written = page()

    # Against the memory request, against the CPU request, and the two that have an input.
    assert len(written.each("circle")) == 4 + 4 + 2
    small, large = written.each("circle")[-1], written.each("circle")[-2]
    assert float(small["cx"]) < float(large["cx"])
    assert float(small["cy"]) > float(large["cy"])
    assert not re.search(r"https?:|src=|href=|url\(|<script", written.source)


def test_a_name_stays_text_in_the_page_and_in_the_terminal(usage, page):
    name = "</title><img src=x onerror=alert(1)>&amp;"
    history = HISTORY.replace("train", name).replace("tune", name).replace("r1", name)

    written = page(history)

    assert not written.each("img")
    assert name in written.texts
    assert "a\\x1b[2Jb" in usage(history=HISTORY.replace("train", "a\x1b[2Jb")).stdout


def test_a_long_history_is_thinned_but_keeps_its_largest_peak(page):
    rows = "".join(f"tune,r{i},train,,1,{i},{GB + i},{4 * GB},1,1\n" for i in range(2000))

    written = page(HISTORY + rows)

    assert len(written.each("circle")) < 1000
    assert "2.79Gi for an input of 30 (succeeded, run r2)" in written.texts


def test_a_page_of_many_pipelines_folds_its_tables_and_stays_small(page):
    rows = (f"p{i % 30},r{i},s{i // 30 % 4},,1,,{GB + i},{4 * GB},,\n" for i in range(20_000))

    written = page(HISTORY + "".join(rows))

    assert len(written.each("details")) == 31
    assert {"Show all 31", "Show all 122"} <= set(written.texts)
    assert len(written.each("circle")) < 6000


def test_a_wrong_call_loses_nothing(usage, tmp_path):
    for arguments in (["--html", tmp_path / "history.csv"], ["--namespace", "team"]):
        assert usage(*arguments).exit_code == 2
        assert (tmp_path / "history.csv").read_text() == HISTORY
    assert CliRunner().invoke(main, ["usage"]).exit_code == 2


GI = 2**30
SITE = """
prices: {cpu: 0.03, memory: 0.004, nvidia.com/gpu: 2.5}
gpu_types:
  a100: {node_selector: {nvidia.com/gpu.product: NVIDIA-A100}, memory: 80Gi, price: 4}
  l4: {node_selector: {example.com/card: l4}, memory: 24Gi, price: 1}
  t4: {node_selector: {example.com/card: t4}, memory: 16Gi, price: 0.5}
"""
GPU_HEADER = (
    "step,memory_peak,state,seconds,gpu_request,gpu_type,gpu_seconds,gpus_used,gpu_memory_peak\n"
)


@pytest.fixture
def site(tmp_path):
    (tmp_path / "site.yaml").write_text(SITE)
    return "--policy", tmp_path / "site.yaml"


@pytest.fixture
def priced(usage, site):
    def read(history, *arguments):
        result = usage("--format=json", *site, *arguments, history=history)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)

    return read


def picked(entries, *keys):
    return [tuple(each[key] for key in keys) for each in entries]


def test_idle_gpus_cost_their_types_price_and_not_measured_is_not_idle(priced):
    report = priced(
        GPU_HEADER
        + "unknown,1,,3600,100,a100,,,0\n"
        + "plain,1,,3600,2,,3600,2,\n"
        + "by-name,1,,3600,2,a100,3600,2,\n"
        + "by-label,1,,7200,2,NVIDIA-A100,7200,2,\n"
        + "killed,1,oom,3600,3,l4,10800,3,\n"
    )

    assert picked(report["steps"], "step", "gpu_hours", "idle_gpu_hours", "wasted_cost") == [
        ("by-label", 4, 2, 8),
        ("by-name", 2, 1, 4),
        ("killed", 3, 0, 3),
        ("plain", 2, 1, 2.5),
        ("unknown", 100, None, None),
    ]
    keys = "gpu_hours", "measured_gpu_hours", "idle_gpu_hours", "idle_gpu_cost", "cost"
    assert picked([report["total"]], *keys) == [(111, 11, 4, 14.5, 432)]
    assert report["advice"] == []


def test_gpus_that_held_no_memory_were_never_used(usage, site, page):
    history = "step,memory_peak,seconds,gpu_memory_peak,gpu_request\n" + "train,1,36000,0,8\n" * 3

    text = usage(*site, history=history).stdout

    assert text.splitlines()[2].split() == ["train", "8", "0", "0%", "240", "240", "600", "600"]
    assert "240 of 240 GPU-hours were idle, worth 600." in text
    assert "train: it never used its 8 GPUs. Asking for none would have saved 240 GPU-hours" in text
    assert "240 of 240 GPU-hours" in page(history).texts


@pytest.mark.parametrize(
    ("rows", "advice"),
    [
        (["succeeded,3600,2,a100,0,0,"], [("unused_gpus", 8)]),
        (["failed,3600,2,a100,0,0,"], []),
        (["succeeded,3600,2,a100,,,"], []),
        (["succeeded,3600,1,a100,0,0,", "succeeded,3600,1,a100,60,1,"], []),
        ([f"succeeded,3600,8,a100,3000,1,{70 * GI}"], [("idle_gpus", 28)]),
        ([f"succeeded,3600,8,a100,3000,,{70 * GI}"], [("idle_gpus", 28)]),
        ([f"succeeded,3600,8,a100,3000,,{600 * GI}"], []),
        ([f"succeeded,3600,8,a100,3000,8,{400 * GI}"], []),
        (["succeeded,3600,8,a100,21600,,"], []),
        ([f"succeeded,3600,1,a100,3000,1,{10 * GI}"], [("cheaper_gpu", 3.5)]),
        ([f"succeeded,3600,1,a100,3000,1,{16 * GI}"], [("cheaper_gpu", 3)]),
        ([f"succeeded,3600,2,a100,7000,2,{40 * GI}"], [("cheaper_gpu", 6)]),
        ([f"succeeded,3600,1,t4,3000,1,{GI}"], []),
        ([f"succeeded,60,1,a100,50,1,{GI}", f"failed,60,1,a100,50,1,{79 * GI}"], []),
        ([f"succeeded,3600,2,a100,3000,1,{20 * GI}"], [("idle_gpus", 4), ("cheaper_gpu", 3)]),
    ],
)
def test_advice_on_gpus_comes_with_its_saving(priced, rows, advice):
    report = priced(GPU_HEADER + "".join(f"train,1,{row}\n" for row in rows))

    assert picked(report["advice"], "kind", "saving") == advice


def test_a_gpu_with_no_price_is_named(usage, tmp_path):
    (tmp_path / "cores.yaml").write_text("prices: {cpu: 1}")
    history = "step,memory_peak,seconds,cpu_request,gpu_request,gpu_type\na,1,60,1,1,h100\n"

    text = usage("--policy", tmp_path / "cores.yaml", history=history).stdout

    assert "The costs leave out h100 GPUs" in text


FLEET = f"""\
pipeline,run,step,started,state,seconds,memory_peak,memory_request,cpu_request,gpu_request
etl,r1,load,2026-01-01T00:00:00Z,,3600,,{100 * GI},10,
etl,r2,load,2026-06-01T00:00:00Z,,3600,{GI},{101 * GI},10,
etl,r2,tidy,2026-06-01T01:00:00Z,,3600,,{GI},1,
fit,r3,train,2026-06-02T00:00:00Z,,7200,,{GI},1,4
fit,r3,train,2026-06-02T03:00:00Z,failed,3600,,{GI},1,4
"""


def test_an_unrecorded_step_has_its_requests_and_cost_but_no_use(priced, usage, site):
    report = priced(FLEET)

    assert picked(report["steps"], "step", "unrecorded_attempts", "cost", "wasted_cost") == [
        ("load", 1, pytest.approx(1.404), pytest.approx(0.4)),
        ("train", 2, pytest.approx(30.102), None),
        ("tidy", 1, pytest.approx(0.034), None),
    ]
    assert picked(report["advice"], "kind", "step") == [("record", "train"), ("record", "tidy")]
    row = ["fit: train", "2", "0", "3", "1Gi", "-", "-", "1", "-", "-", "-", "30.1", "-"]
    assert row in [re.split(" {2,}", x) for x in usage(*site, history=FLEET).stdout.splitlines()]


def test_each_pipeline_has_a_subtotal(priced, usage):
    assert picked(priced(FLEET)["pipelines"], "pipeline", "runs", "seconds", "gpu_hours") == [
        ("etl", 2, 10800, None),
        ("fit", 1, 10800, 12),
    ]
    assert re.search(r"^PIPELINE .*\netl +2 +3 .*\nfit +1 +2 ", usage(history=FLEET).stdout, re.M)


def test_since_takes_a_date_or_an_age(priced, usage):
    yesterday = datetime.now(timezone.utc) - timedelta(days=1)
    history = FLEET + f"new,r4,a,{yesterday.isoformat()},,1,1,,,\nnew,r5,a,01/02/2026,,1,1,,,\n"

    runs = [priced(history, "--since", x)["runs"] for x in ("2026-06-01", "2026-06-02", "2d")]

    assert runs == [3, 2, 1]
    assert "with no `started`" in usage("--since=2d", history=history).stderr
    assert "there is no attempt since" in usage("--since=1h", history=history).stderr
    wrong = usage("--since=lately")
    assert (wrong.exit_code, "'lately' is not a time" in wrong.stderr) == (2, True)


def test_throttling_and_growth_that_was_off_get_a_line_each(usage):
    history = "pipeline,run,step,memory_peak,seconds,cpu_throttled_seconds,growth\n"
    history += "p,r1,slow,1,100,40,off\np,r1,fine,1,100,1,off\np,r2,fine,1,100,1,\n"

    *_, growth, throttled = usage(history=history).stdout.splitlines()

    assert growth.startswith("p: growth was off in run r1, so")
    assert throttled.startswith("slow: its CPU was throttled for 40 s in 100 s")


def test_the_page_plots_the_input_that_memory_follows(page):
    rows = "".join(f"a,{GB * n},{n % 2},{n}\n" for n in range(1, 6))

    assert " over rows" in page("step,memory_peak,input.seed,input.rows\n" + rows).texts


def test_usage_of_is_the_commands_report(usage, site, tmp_path):
    history = FLEET.replace("tidy", "<i>tidy")
    printed = usage(*site, "--pipeline=etl", "--since=2026-02-01", history=history).stdout

    report = usage_of(
        history=tmp_path / "history.csv", pipeline="etl", since=date(2026, 2, 1), policy=site[1]
    )

    assert f"{report}\n" == printed
    assert json.loads(report.to_json())["total"]["cost"] == report.total.cost
    shown = Page(report._repr_html_())
    assert ("<i>tidy" in shown.texts, len(shown.each("table")), shown.each("i")) == (True, 1, [])
    assert report.to_html().startswith("<!DOCTYPE html>")
    with pytest.raises(ResourceError, match="no attempt of the pipeline 'other'"):
        usage_of(history=tmp_path / "history.csv", pipeline="other")
