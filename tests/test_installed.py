"""Which KFP the package takes itself to be on."""

import re

import kfp
import pytest

from kfp_resources import ResourceError
from kfp_resources.trace import installed as editions
from tests.support import ROOT, cli


@pytest.fixture
def environment(monkeypatch):
    def make(version, *distributions):
        installed = property(lambda edition: edition.distribution in distributions)
        monkeypatch.setattr(editions._Edition, "is_installed", installed)
        monkeypatch.setattr(kfp, "__version__", version)
        if version is None:
            monkeypatch.delattr(kfp, "__version__")
        editions._edition.cache_clear()

    yield make
    editions._edition.cache_clear()


@pytest.mark.parametrize(
    "installed, is_kfp2",
    [
        (["1.8.22", "kfp-resources"], False),
        (["2.13.0", "kfp2-resources"], True),
        (["2.19.0rc1"], True),
    ],
)
def test_the_installed_kfp_decides(environment, installed, is_kfp2):
    environment(*installed)

    assert editions.is_kfp2() == is_kfp2


@pytest.mark.parametrize(
    "installed, message",
    [
        (["2.18.2", "kfp-resources", "kfp2-resources"], "Uninstall both"),
        (["2.18.2", "kfp-resources"], "replace kfp-resources with kfp2-resources"),
        (["1.8.24", "kfp2-resources"], "replace kfp2-resources with kfp-resources"),
        (["2.5.0", "kfp2-resources"], "kfp 2.5.0. Install 'kfp>=2.13,<3'"),
        (["3.0.0"], "Install 'kfp>=1.8.22,<2' or 'kfp>=2.13,<3'"),
        ([None, "kfp-resources"], "kfp is not installed"),
    ],
)
def test_a_wrong_install_is_named(environment, installed, message):
    environment(*installed)

    with pytest.raises(ResourceError, match=message):
        editions.adapter()


def test_a_package_for_kfp_2_is_planned_under_kfp_1_8():
    package = ROOT / "test_data" / "kfp2" / "gpus.yaml"

    result, refused = cli("plan", package, "-p", "gpus=3"), cli("plan", package, "-p", "vendor=x")

    assert result.exit_code == 0, result.output
    assert refused.exit_code == 1
    assert "'x' is not a GPU vendor" in refused.output
    assert re.search(r"nvidia.com/gpu +- +3 ", result.output)
