"""The manual's examples run as printed.

Each ``$`` line of a console block is run beside its page's files, and must print what follows it.
``--update-goldens`` rewrites that.
"""

import os
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from tests.manual import PAGES, write_files

WITH_COMMANDS = [page for page in PAGES if "```console" in page.read_text(encoding="utf-8")]
CONSOLE = re.compile(r"(?<=^```console\n).*?(?=^```)", re.MULTILINE | re.DOTALL)
SIZING_STEP = "cpu 50m, "  # What one adds to a peak with no other CPU, on KFP 2 alone.
SUMS = re.compile(r"^Peak .*|^the run .*|^error: [^:]*", re.MULTILINE)


def run(command, folder):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = {**os.environ, "PATH": path, "COLUMNS": "120", "PYTHONWARNINGS": "ignore"}
    done = subprocess.run(
        command, shell=True, cwd=folder, env=environment, capture_output=True, text=True
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == 0 or "error: " in done.stdout, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("page", WITH_COMMANDS, ids=lambda page: page.name)
def test_a_page_prints_what_it_shows(page, tmp_path, request):
    text = page.read_text(encoding="utf-8")
    write_files(page, tmp_path)

    def replayed(block):
        commands = re.findall(r"^\$ (.*)", block[0], re.MULTILINE)
        return "".join(f"$ {command}\n{run(command, tmp_path)}" for command in commands)

    printed, blocks = CONSOLE.subn(replayed, text)
    if any(tmp_path.glob("test_*.py")):
        run("python -m pytest -q", tmp_path)
    if request.config.getoption("--update-goldens"):
        page.write_text(text := printed, encoding="utf-8")

    assert blocks
    if version("kfp").startswith("2."):
        assert printed == text
    else:  # The manual shows KFP 2's tables, whose rows differ a little. The sums do not.
        assert SUMS.findall(printed) == SUMS.findall(text.replace(SIZING_STEP, ""))


def test_each_link_leads_somewhere():
    for page in PAGES:
        prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"))
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name} links to {file}"
            if anchor:
                titles = re.findall(r"(?m)^#+ (.*)", target.read_text(encoding="utf-8"))
                anchors = [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in titles]
                assert anchor in anchors, f"{page.name} links to {file}#{anchor}"
