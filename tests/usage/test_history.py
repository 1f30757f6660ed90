"""The history file, as we write it and as spreadsheets save it."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from kfp_resources.errors import ResourceError
from kfp_resources.usage.history import Attempt, add_to_history, read_history
from kfp_resources.usage.learning import learn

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


def test_100_000_rows_take_under_10_seconds(path):
    rows = (f"s{i % 20},{10**9 + 3 * i},{i},60,30,r{i},1\n" for i in range(100_000))
    path.write_text("step,memory_peak,input,seconds,cpu_seconds,run,attempt\n" + "".join(rows))

    start = time.process_time()
    lessons = learn(read_history(path))

    assert time.process_time() - start < 10
    assert [lesson.size.samples for lesson in lessons] == [5000] * 20
