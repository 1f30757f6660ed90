"""The examples in docstrings give what they say."""

import doctest
import importlib

import pytest

from tests.support import ROOT

SDK = ROOT / "sdk"
MODULES = [
    ".".join(path.relative_to(SDK).with_suffix("").parts)
    for path in sorted(SDK.rglob("*.py"))
    if ">>> " in path.read_text(encoding="utf-8")
]


@pytest.mark.parametrize("name", MODULES)
def test_examples(name):
    failed, attempted = doctest.testmod(importlib.import_module(name), optionflags=doctest.ELLIPSIS)

    assert (failed, attempted > 0) == (0, True)
