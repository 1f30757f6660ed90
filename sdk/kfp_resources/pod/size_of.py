"""The program behind `size_of`. It takes an artifact's path, then the path to write to."""

_PROGRAM = """\
import os, sys

artifact, output = sys.argv[1:]
if os.path.isdir(artifact):
    paths = (os.path.join(top, name) for top, _, names in os.walk(artifact) for name in names)
    size = sum(os.path.getsize(path) for path in paths if os.path.isfile(path))
else:
    size = os.path.getsize(artifact)
os.makedirs(os.path.dirname(output), exist_ok=True)
with open(output, "w") as file:
    file.write(str(size))
"""

COMMAND = ("python3", "-c", _PROGRAM)
