"""What works under KFP's own compiler must not get past the site's policy there."""

import pytest

from kfp_resources import Job, ResourceError, Role, job_op, size_of
from tests.support import STOCK_COMPILER, compiled, producer, template


@pytest.fixture(autouse=True)
def policy(tmp_path, monkeypatch):
    (tmp_path / "site.yaml").write_text("{helper_image: mirror/python, ceiling: {memory: 1Gi}}")
    monkeypatch.setenv("KFP_RESOURCES_POLICY", str(tmp_path / "site.yaml"))


def test_a_job_is_refused():
    def pipeline():
        job_op(Job("train", [Role("worker", "busybox", ["true"], memory="8Gi")]))

    with pytest.raises(ResourceError, match="KFP_RESOURCES_POLICY set does not work under the"):
        compiled(pipeline, compiler=STOCK_COMPILER)


def test_size_of_gets_the_helper_image():
    workflow = compiled(lambda: size_of(producer({"data": "x"})()), compiler=STOCK_COMPILER)

    assert template(workflow, "size-of")["container"]["image"] == "mirror/python"
