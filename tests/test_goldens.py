"""Each sample compiles to its file in test_data/. `make goldens` refreshes them."""

import re

import kfp
import pytest

from tests.support import ROOT, SAMPLES, both_modes, compile_text, lint, load_sample


def comparable(text):
    """Leaves out what differs between releases of KFP and of Python."""
    text = text.replace(f"'{kfp.__version__}'", "KFP_VERSION")
    return re.sub("[A-Za-z0-9+/]{2000,}=*", "LAUNCHER_CODE", text)


@both_modes
@pytest.mark.parametrize("sample", SAMPLES)
def test_sample_matches_its_golden(sample, mode, monkeypatch, request):
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "0")
    text = comparable(compile_text(load_sample(sample), mode))
    golden = ROOT / "test_data" / mode / f"{sample}.yaml"
    if request.config.getoption("--update-goldens"):
        golden.parent.mkdir(exist_ok=True)
        golden.write_text(text, encoding="utf-8")

    assert text == golden.read_text(encoding="utf-8")


@both_modes
def test_argo_accepts_every_sample(mode):
    assert not lint([(name, compile_text(load_sample(name), mode)) for name in SAMPLES])


def test_argo_lint_can_fail():
    text = compile_text(load_sample("runtime_resource_request"))
    broken = text.replace("{{inputs.parameters.rows}}", "{{inputs.parameters.other}}")

    assert "failed to resolve" in lint([("broken", broken)])
