"""A pipeline with no run-time size compiles to the same workflow as with stock KFP."""

import json
import sys

import kfp
import pytest

from tests.kfp1 import unsized
from tests.support import HAS_STOCK_V2, ROOT, STOCK_COMPILER, compiled

pytestmark = pytest.mark.filterwarnings("ignore:V2_COMPATIBLE execution mode")
needs_stock_v2 = pytest.mark.skipif(not HAS_STOCK_V2, reason="kfp 1.8.24 has no such mode")


def comparable(workflow):
    del workflow["metadata"]["annotations"]["pipelines.kubeflow.org/pipeline_compilation_time"]
    return json.loads(json.dumps(workflow).replace(f'"{kfp.__version__}"', '"KFP_VERSION"'))


def by_stock(pipeline, mode):
    return comparable(compiled(pipeline, mode, compiler=STOCK_COMPILER))


@pytest.mark.parametrize("pipeline", unsized.BOTH_MODES + unsized.V1_ONLY)
def test_v1(pipeline):
    assert comparable(compiled(pipeline)) == by_stock(pipeline, "v1")


@needs_stock_v2
@pytest.mark.parametrize("pipeline", unsized.BOTH_MODES + unsized.V2_ONLY)
def test_v2_compatible(pipeline):
    assert comparable(compiled(pipeline, "v2-compatible")) == by_stock(pipeline, "v2-compatible")


@pytest.mark.parametrize("pipeline", unsized.BOTH_MODES)
def test_v2_compatible_on_any_release_is_what_stock_1_8_22_wrote(pipeline, request):
    if pipeline is unsized.python_components and sys.version_info >= (3, 13):
        pytest.skip("without lib2to3, KFP writes a component's source differently")
    recorded = ROOT / "test_data" / "stock-1.8.22" / f"{pipeline.__name__}.json"
    if request.config.getoption("--update-goldens") and kfp.__version__ == "1.8.22":
        recorded.parent.mkdir(exist_ok=True)
        recorded.write_text(json.dumps(by_stock(pipeline, "v2-compatible"), sort_keys=True) + "\n")

    assert comparable(compiled(pipeline, "v2-compatible")) == json.loads(recorded.read_text())
