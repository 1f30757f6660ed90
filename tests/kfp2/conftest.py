import kfp.compiler
import pytest

from kfp_resources import install
from kfp_resources.trace.kfp2 import hooks, private
from kfp_resources.trace.patches import swapped
from tests.oracles.selectors import checking_selectors


@pytest.fixture(autouse=True)
def every_selector_agrees_with_its_mark():
    with checking_selectors():
        yield


@pytest.fixture
def installed():
    """`install()`, for one test."""
    places = [
        (kfp.compiler, "Compiler"),
        (private.compiler_module, "Compiler"),
        (hooks.state, "site"),
    ]
    with swapped((*place, getattr(*place)) for place in places):
        install()
        yield
