"""The program behind `size_of`, which also counts a list of artifacts for `length_of`.

It takes an artifact's path, then the path to write to. For a list it takes KFP 2's executor input
in place of the first, and then ``bytes`` or ``length``.
"""

from __future__ import annotations

from collections.abc import Iterable

_PROGRAM = """\
import json, os, re, sys

def size_of(artifact):
    if not os.path.lexists(artifact):  # KFP's launchers store nothing for an empty folder.
        print("Nothing was stored for", artifact, "so it counts as empty.")
        return 0
    if not os.path.isdir(artifact):
        return os.path.getsize(artifact)
    paths = (os.path.join(top, name) for top, _, names in os.walk(artifact) for name in names)
    return sum(os.path.getsize(path) for path in paths if os.path.isfile(path))

def path_of(artifact):
    path = artifact.get("customPath") or artifact["uri"]
    path = re.sub("^(minio|s3)://", r"/\\1/", re.sub("^gs://", "/gcs/", path))
    if "://" in path:
        sys.exit("size_of can measure only files in gs, minio or s3, and not " + path)
    in_workspace = artifact.get("metadata", {}).get("_kfp_workspace")
    return "/kfp-workspace/.artifacts" + path if in_workspace else path

given, output, *measure = sys.argv[1:]
if measure:
    items = json.loads(given)["inputs"]["artifacts"]["artifact"].get("artifacts", [])
    result = len(items) if measure == ["length"] else sum(size_of(path_of(x)) for x in items)
else:
    result = size_of(given)
os.makedirs(os.path.dirname(output), exist_ok=True)
with open(output, "w") as file:
    file.write(str(result))
"""
_IN_EVERY_RELEASE = "for top, _, names in os.walk(artifact) for name in names)"

COMMAND = ("python3", "-c", _PROGRAM)


def is_in(command: Iterable[object]) -> bool:
    """Whether a command runs this program, as any release has written it."""
    return any(_IN_EVERY_RELEASE in str(word) for word in command)
