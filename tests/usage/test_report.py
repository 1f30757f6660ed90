"""The report on a history file: its figures, and its three forms."""

import json
import re
from html.parser import HTMLParser

import pytest
from click.testing import CliRunner

from kfp_resources.cli import main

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


def test_a_wrong_call_loses_nothing(usage, tmp_path):
    for arguments in (["--html", tmp_path / "history.csv"], ["--namespace", "team"]):
        assert usage(*arguments).exit_code == 2
        assert (tmp_path / "history.csv").read_text() == HISTORY
    assert CliRunner().invoke(main, ["usage"]).exit_code == 2
