#!/opt/python/bin/python3 -IS
"""Stands in for KFP's v2-compatible launcher, without its metadata service or object store.

    launcher --copy DESTINATION
    launch [FLAG VALUE]... -- [NAME=VALUE]... -- COMMAND...

It fills in the command's placeholders and then becomes the command, so exit status and signals
are the step's own. An artifact is the very file that Argo carries from step to step.
"""

import json
import os
import re
import shutil
import signal
import sys
from pathlib import Path

PLACEHOLDER = re.compile(r"\{\{\$[^{}]*\}\}")


def placeholders(info: dict, parameters: dict[str, str]) -> dict[str, str]:
    """Returns the text for each placeholder, and makes the folders of the outputs."""
    values = {f"inputs.parameters['{name}']": value for name, value in parameters.items()}
    for name, output in info["outputParameters"].items():
        Path(output["path"]).parent.mkdir(parents=True, exist_ok=True)
        values[f"outputs.parameters['{name}'].output_file"] = output["path"]
    for direction in ("input", "output"):
        for name, artifact in info[f"{direction}Artifacts"].items():
            Path(artifact["metadataPath"]).parent.mkdir(parents=True, exist_ok=True)
            for form in ("path", "uri"):
                values[f"{direction}s.artifacts['{name}'].{form}"] = artifact["metadataPath"]
    return {"{{$." + key + "}}": value for key, value in values.items()}


def launch(arguments: list[str]) -> None:
    first = arguments.index("--")
    second = arguments.index("--", first + 1)
    parameters = dict(pair.split("=", 1) for pair in arguments[first + 1 : second])
    values = placeholders(json.loads(os.environ["KFP_V2_RUNTIME_INFO"]), parameters)

    def fill(match: re.Match[str]) -> str:
        if match[0] not in values:
            sys.exit(f"the stand-in launcher has no value for {match[0]}")
        return values[match[0]]

    command = [PLACEHOLDER.sub(fill, word) for word in arguments[second + 1 :]]
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execvp(command[0], command)


if __name__ == "__main__":
    if sys.argv[1] == "--copy":
        shutil.copy(__file__, sys.argv[2])
    else:
        launch(sys.argv[1:])
