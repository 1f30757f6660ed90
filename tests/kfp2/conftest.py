import kfp.compiler
import pytest

from kfp_resources import install
from kfp_resources.trace.kfp2 import private
from kfp_resources.trace.patches import swapped


@pytest.fixture
def installed():
    """`install()`, for one test."""
    places = [
        (kfp.compiler, "Compiler"),
        (private.compiler_module, "Compiler"),
        (private.Pipeline, "__enter__"),
    ]
    with swapped((*place, getattr(*place)) for place in places):
        install()
        yield
