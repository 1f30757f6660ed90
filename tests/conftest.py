import sys
from importlib.metadata import version
from pathlib import Path

import pytest
from hypothesis import settings

# The same examples on every run; `--hypothesis-profile fuzz` searches afresh and for longer.
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=150)
settings.register_profile("fuzz", deadline=None, max_examples=20_000)
settings.load_profile("seeded")


def pytest_ignore_collect(collection_path):
    """KFP 2 runs the tests in kfp2/, KFP 1.8 all the others, and each runs those in both/."""
    if collection_path.is_relative_to(Path(__file__).parent / "both"):
        return None
    is_for_kfp2 = collection_path.is_relative_to(Path(__file__).parent / "kfp2")
    return is_for_kfp2 == version("kfp").startswith("1.") or None


def pytest_addoption(parser):
    parser.addoption("--update-goldens", action="store_true", help="rewrite test_data/")


@pytest.fixture(scope="module", autouse=True)
def argo_lints_every_compiled_workflow():
    yield
    support = sys.modules.get("tests.support")  # It imports KFP 1.8, which not every run has.
    if support and support.TO_LINT:
        texts, support.TO_LINT[:] = list(support.TO_LINT), []
        try:
            complaints = support.lint(texts)
        except pytest.skip.Exception:
            return  # test_goldens.py reports the missing program.
        assert not complaints, complaints
