"""kfp2-resources is the same package as kfp-resources, but for its name and its pins."""

import shutil
import subprocess
import sys
import zipfile

from tests.kfp2.support import ROOT

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


def test_only_the_name_and_the_pins_differ():
    first, second = (
        tomllib.loads((folder / "pyproject.toml").read_text())["project"]
        for folder in (ROOT, ROOT / "packaging" / "kfp2")
    )
    pins = [{*each.pop("dependencies")} for each in (first, second)]
    for each in (first, second):  # No release of TorchX installs beside KFP 2, only the nightly.
        del each["optional-dependencies"]["torchx"]
    extras = [{*each.pop("optional-dependencies")} for each in (first, second)]

    assert extras[0] == extras[1]
    assert second == first | {"name": "kfp2-resources"}
    assert all(pin.startswith(("kfp", "protobuf")) for pin in pins[0] ^ pins[1])


def test_a_wheel_built_from_the_sdist_holds_the_whole_source(tmp_path):
    litter = shutil.ignore_patterns("__pycache__", "*.egg-info", "build", "dist")
    for folder in ("sdk", "packaging"):
        shutil.copytree(ROOT / folder, tmp_path / folder, symlinks=True, ignore=litter)
    for file in ("README.md", "setup.py"):
        shutil.copy(ROOT / file, tmp_path)
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", "dist", "packaging/kfp2"]

    subprocess.run(build, cwd=tmp_path, check=True, capture_output=True)

    [wheel] = (tmp_path / "dist").glob("kfp2_resources-*.whl")
    sdk = tmp_path / "sdk"
    source = {str(path.relative_to(sdk)) for path in sdk.rglob("*") if path.is_file()}
    assert {n for n in zipfile.ZipFile(wheel).namelist() if ".dist-info" not in n} == source
