"""The history file, as we write it and as spreadsheets save it."""

import csv
import math
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from kfp_resources.errors import ResourceError
from kfp_resources.usage.history import Attempt, add_to_history, read_history

CLEAN = "step,memory_peak,seconds,state\nindex,1073741824,1.5,\nzürich,2000000000,,oom\n"
ROWS = [Attempt("index", 2**30, seconds=1.5), Attempt("zürich", 2 * 10**9, state="oom")]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "history.csv"


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace(",", ";").replace("1.5", "1,5").encode(),
        CLEAN.replace("2000000000", "2E+09").replace("1073741824", '"1,073,741,824"').encode(),
        CLEAN.replace("memory_peak", " Memory Peak").replace("oom", "OOM").encode(),
        ("My runs,,,\n,,,\n" + CLEAN + ",,,\n\nTotal,3073741824,1.5,\n").encode(),
        ("sep=,\n" + CLEAN.replace("\nz", "\nstep,memory_peak,seconds,state\nz")).encode(),
    ],
)
def test_it_reads_the_same_however_it_was_saved(saved, path):
    path.write_bytes(saved)

    assert read_history(path) == ROWS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,peak\na,1", "has no header with the columns step and memory_peak"),
        ("step,memory_peak\na,4Gi", "line 2, memory_peak: '4Gi' is not a number"),
        ("step,memory_peak\na,-1", "line 2, memory_peak: '-1'"),
        ("step,memory_peak\na,nan", "line 2, memory_peak: 'nan'"),
        ("step,memory_peak\na,1,073", "line 2: the row has more cells"),
        ("step,memory_peak\na,1\n```", "line 3: '```' is too short"),
        ("step,memory_peak\n,1", "line 2, step: it is empty"),
        ("step,memory_peak,state\na,1,gone", "line 2, state: 'gone' is not a state"),
        ('step,memory_peak,note\na,1,"open\nb,2,', "line 2: a quote is never closed"),
        ("step,memory_peak,gpu_request\na,1,0.5", "gpu_request: '0.5' is not a number"),
        ("step;memory_peak;input\na;67158016;15.000", "line 2, input: '15.000' could be 15000 or"),
        ("step;memory_peak;input\na;67158016;15.125", "could be 15125 or 15.125"),
        ("step;memory_peak;input;seconds\na;1;15.000;3.5", "could be 15000 or 15"),
        ("step\tmemory_peak\tinput\na\t1\t15.000", "could be 15000 or 15"),
        ('step,memory_peak,input\na,1,"15,000"', "could be 15000 or 15"),
        ("step,memory_peak,step\na,1,b", "has the column step twice"),
    ],
)
def test_a_bad_file_gets_its_cause_and_is_left_alone(text, message, path):
    path.write_text(text)

    with pytest.raises(ResourceError, match=message):
        add_to_history(path, ROWS)
    assert path.read_text() == text


def test_an_attempt_is_added_once_and_the_users_columns_stay(path):
    path.write_text("note;step;memory_peak\nmine;old;5000000\n")
    new = Attempt("index", 2**30, run="r", attempt="1", input=0.25)

    assert [add_to_history(path, [new, new]), add_to_history(path, [new])] == [1, 0]
    assert read_history(path) == [Attempt("old", 5_000_000), new]
    assert "mine;old" in path.read_text()


@pytest.mark.parametrize(
    ("text", "inputs"),
    [
        ("step;memory_peak;input\na;67.158.016;15.000", [15_000]),
        ("step;memory_peak;input\na;1;15.000\na;1;2,5", [15_000, 2.5]),
        ("step;memory_peak;input\na;1;1,234\na;1;1.234,5", [1.234, 1234.5]),
        ("step;memory_peak;input\na;1;1.234\na;1;0.5", [1.234, 0.5]),
        ('step,memory_peak,input\na,1,15.000\na,1,"2,5"', [15_000, 2.5]),
        ('step,memory_peak,input\na,"1,000,000","15,000"', [15_000]),
        ("step,memory_peak,input\na,1,15.000\na,1,NA\na,1,15 000", [15, None, 15_000]),
    ],
)
def test_the_other_numbers_show_which_mark_is_the_decimal_one(text, inputs, path):
    path.write_text(text)

    assert [each.input for each in read_history(path)] == inputs


def test_a_typographic_minus_is_a_minus(path):
    path.write_text("step;memory_peak;input.n\na;1;\u22121,5\n", "utf-8")

    assert read_history(path)[0].numbers == {"n": -1.5}


def test_rows_that_version_1_added_to_a_semicolon_file_keep_their_points(path):
    path.write_text("step;memory_peak;attempt;seconds\na;5;n/1;2,5\na;5;n/2;3.555\n")

    assert [each.seconds for each in read_history(path)] == [2.5, 3.555]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_adding_keeps_titles_encoding_line_ends_and_decimal_commas(encoding, path):
    title = 'Owner: José; "old" nodes\r\n\r\n'
    path.write_bytes(f'{title}Step;Memory Peak;Seconds;Note\r\na;5;2,5;"x\ny"'.encode(encoding))
    new = Attempt("b", 6, run="r", attempt="1", seconds=3.555, numbers={"Batch-Size": -1.5})

    add_to_history(path, [new])

    text = path.read_bytes().decode(encoding)
    assert path.read_bytes() == text.encode(encoding)
    assert text.startswith(f"{title}Step;Memory Peak;Seconds;Note;pipeline;")
    assert 'input.Batch-Size\r\na;5;2,5;"x\ny";;' in text
    assert "\r\nb;6;3,5550;" in text
    assert read_history(path) == [Attempt("a", 5, seconds=2.5), new]


def test_a_new_input_adds_a_column_to_every_row(path):
    first = Attempt("a", 1, run="r", attempt="1", numbers={"rows": 15.125})
    second = Attempt("b", None, run="r", attempt="2", gpu_request=8, numbers={"rate": 1e-9})

    add_to_history(path, [first])
    add_to_history(path, [second])

    assert read_history(path) == [first, second]
    assert len({len(row) for row in csv.reader(path.read_text().splitlines())}) == 1


def test_joined_histories_count_each_attempt_once_under_its_own_header(path):
    old = "step,memory_peak,run,attempt\na,1,r,1\na,2,r,2\n"
    path.write_text(
        f"{old}\ufeffrun,attempt,input.n,step,memory_peak\nr,2,,a,2\nr,3,7,a,3\n", "utf-8"
    )

    assert add_to_history(path, [Attempt("a", n, run="r", attempt=str(n)) for n in (1, 4)]) == 1
    assert [(each.memory_peak, each.numbers) for each in read_history(path)] == [
        (1, {}),
        (2, {}),
        (3, {"n": 7}),
        (4, {}),
    ]
    assert path.read_text("utf-8").startswith(old)


def test_a_record_replaces_the_row_of_a_pod_whose_log_was_not_read(path):
    unread = Attempt("train-2", None, run="r", attempt="node/@1", started="2027-01-01T00:00:00Z")
    read = replace(unread, step="train", memory_peak=5, attempt="node/77")
    retried = replace(unread, attempt="node/@2", started="2027-01-02T00:00:00Z")

    added = [add_to_history(path, [each]) for each in (unread, read, unread, retried)]

    assert (added, read_history(path)) == ([1, 1, 0, 1], [read, retried])


def test_a_step_with_no_peak_stays_beside_the_others_of_its_run(path):
    path.write_text("step,memory_peak,run,attempt\na,1,r,1\nb,,r,1\n")

    assert [each.step for each in read_history(path)] == ["a", "b"]


def test_nothing_is_written_that_cannot_be_read(path):
    odd = {"seconds": -1.0, "input": 1e30, "numbers": {"n": math.nan}, "image": "a\rb"}
    add_to_history(path, [Attempt("Total", 1, attempt="1", **odd)])

    with pytest.raises(ResourceError, match="field larger than"):
        add_to_history(path, [Attempt("x" * 200_000, 1)])
    assert read_history(path) == [Attempt("Total", 1, attempt="1", input=1e30, image="a\rb")]


def test_a_history_has_no_limit_on_its_size(path, monkeypatch):
    monkeypatch.setattr("kfp_resources.files.documents.MAX_BYTES", 100)

    add_to_history(path, ROWS)

    assert read_history(path) == ROWS


def test_times_are_read_in_utc(path):
    times = ["2027-01-01T12:00:00Z", "2027-01-01 13:00:00+01:00", "2027/01/01 12:00"]
    path.write_text("step,memory_peak,started\n" + "".join(f"a,1,{each}\n" for each in times))

    assert {each.started for each in read_history(path)} == {times[0]}


def test_a_date_that_reads_two_ways_is_named(path):
    path.write_text("step,memory_peak,started\na,1,-\na,1,1/2/2027\na,1,3/2/2027\n")

    with pytest.warns(UserWarning, match="line 3, started: '1/2/2027' is not an ISO time"):
        assert [each.started for each in read_history(path)] == ["", "", ""]


def test_a_writer_that_is_killed_loses_nothing_and_its_draft_is_cleared(path):
    path.write_text(CLEAN, "utf-8")
    path.chmod(0o600)
    code = """
import os, pathlib, sys
from kfp_resources.usage.history import Attempt, add_to_history
os.fsync = lambda file: os.kill(os.getpid(), 9)
add_to_history(pathlib.Path(sys.argv[1]), [Attempt("lost", 1)])
"""
    assert subprocess.run([sys.executable, "-c", code, path], check=False).returncode == -9
    [draft] = path.parent.glob("*.tmp")
    assert (read_history(path), draft.stat().st_mode & 0o777) == (ROWS, 0o600)

    add_to_history(path, [Attempt("a", 1)])
    assert draft.exists()  # It may have a writer still.
    os.utime(draft, (0, 0))
    add_to_history(path, [Attempt("b", 1)])
    assert (len(read_history(path)), list(path.parent.glob("*.tmp"))) == (4, [])


def test_writers_take_turns(path):
    attempts = [Attempt("a", 1, run=str(number)) for number in range(20)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda attempt: add_to_history(path, [attempt]), attempts))

    assert set(read_history(path)) == set(attempts)


def python_without_fcntl(code, *arguments):
    """Starts Python as on Windows, which has no such module."""
    hide = "import sys; sys.modules['fcntl'] = None\n"
    return subprocess.Popen([sys.executable, "-c", hide + code, *map(str, arguments)])


def test_a_command_starts_without_fcntl(path, capfd):
    path.write_text(CLEAN, "utf-8")
    code = "import runpy; runpy.run_module('kfp_resources', run_name='__main__')"

    assert python_without_fcntl(code, "usage", "--history", path).wait() == 0
    assert "2 attempts at 2 steps" in capfd.readouterr().out


def test_processes_take_turns_without_fcntl(path):
    code = """
from pathlib import Path
from kfp_resources.usage.history import Attempt, add_to_history
for number in range(30):
    add_to_history(Path(sys.argv[1]), [Attempt(sys.argv[2], 1, run=str(number))])
"""
    writers = [python_without_fcntl(code, path, step) for step in "abc"]

    assert [writer.wait() for writer in writers] == [0, 0, 0]
    assert len(set(read_history(path))) == 90


def test_a_missing_folder_is_named_and_not_made(tmp_path):
    with pytest.raises(ResourceError, match=r"cannot write .*history.csv: No such file"):
        add_to_history(tmp_path / "typo" / "history.csv", ROWS)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["=1+1", "@SUM(A1)", "-2", "'=quoted"])
def test_a_name_stays_text_in_a_spreadsheet(name, path):
    add_to_history(path, [Attempt(name, 1)])

    assert path.read_text().splitlines()[1].startswith(f"'{name},")
    assert read_history(path)[0].step == name


def test_100_000_rows_take_under_5_seconds(path):
    rows = (f"s{i % 20},{10**9 + 3 * i},{i},60,30,r{i},1\n" for i in range(100_000))
    path.write_text("step,memory_peak,input,seconds,cpu_seconds,run,attempt\n" + "".join(rows))

    start = time.process_time()
    attempts = read_history(path)

    assert time.process_time() - start < 5
    assert len(attempts) == 100_000
