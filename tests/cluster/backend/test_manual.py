"""Every whole pipeline in the README and the docs runs, with its defaults, as it is planned."""

import pytest

from tests.cluster.harness import images
from tests.cluster.harness.node import NODE_NAME
from tests.cluster.harness.planned import assert_as_planned
from tests.manual import PAGES, write_files

pytestmark = pytest.mark.node


def test_each_pipeline_runs(kfp, tmp_path):
    trainer = images.torch_image().with_files({"/train.py": "print('trained')"})
    kfp.node.add_image(trainer, "example.com/trainer:1")
    runs = []
    for page in PAGES:
        (folder := tmp_path / page.stem).mkdir()
        write_files(page, folder)
        flags = [word for path in folder.glob("site.yaml") for word in ("--policy", path)]
        for path in sorted(folder.glob("*.py")):
            if "@dsl.pipeline" in path.read_text():
                runs.append(kfp.submit(kfp.compile(path, *flags)))

    for run in runs:
        for pod in run.plan("--run")["pods"]:
            if labels := pod["spec"].get("nodeSelector"):
                kfp.node.patch("Node", NODE_NAME, {"metadata": {"labels": labels}})
        assert_as_planned(run)
    assert len(runs) > 3
