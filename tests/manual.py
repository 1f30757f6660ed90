"""The files that the manual shows.

A block that starts with a comment such as ``# tune.py`` is that file.
"""

import re
import shutil
from importlib.metadata import version
from pathlib import Path

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FILE = re.compile(r"^```(?:python|yaml)\n(# (\w+\.\w+)\n.*?)^```", re.MULTILINE | re.DOTALL)


def write_files(page, folder):
    """Writes a page's files, and the history that its commands may read."""
    shutil.copy(ROOT / "samples" / "history.csv", folder)
    for content, name in FILE.findall(page.read_text(encoding="utf-8")):
        if version("kfp").startswith("1.") and "@dsl.component" in content:  # As the manual says.
            content = content.replace("@dsl.component", "@components.create_component_from_func")
            content = content.replace("from kfp import dsl", "from kfp import components, dsl")
        (folder / name).write_text(content, encoding="utf-8")
