"""Each sample compiles to its file in test_data/kfp2/. `make goldens` refreshes them."""

import re

import kfp
import pytest

from tests.kfp2.support import ROOT, SAMPLES, compile_text, load_sample


def comparable(text):
    """Leaves out what differs between releases of KFP and of Python."""
    text = text.replace(kfp.__version__, "KFP_VERSION")
    return re.sub("[A-Za-z0-9+/]{2000,}=*", "PACKED_CODE", text)


@pytest.mark.parametrize("sample", SAMPLES)
def test_sample_matches_its_golden(sample, request):
    text = comparable(compile_text(load_sample(sample)))
    golden = ROOT / "test_data" / "kfp2" / f"{sample}.yaml"
    if request.config.getoption("--update-goldens"):
        golden.parent.mkdir(exist_ok=True)
        golden.write_text(text, encoding="utf-8")

    assert text == golden.read_text(encoding="utf-8")
