"""Does for a local run what KFP's launcher does in a v2-compatible pod, less the metadata."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from pathlib import Path

LAUNCHER = "/kfp-launcher/launch"
_VALUE_KEYS = {"INT": "intValue", "DOUBLE": "doubleValue", "STRING": "stringValue"}
_PLACEHOLDER = re.compile(r"\{\{\$(?:\.(in|out)puts\.(parameters|artifacts)\['(.*?)'\][.\w]*)?\}\}")


class Launch:
    """One step's command, with the launcher's placeholders filled in.

    Args:
        words: The container's command and arguments.
        local: Where each of the container's paths is on this machine.
    """

    def __init__(
        self, words: list[str], variables: Mapping[str, str], local: Mapping[str, Path], root: Path
    ) -> None:
        start = words.index("--") + 1
        end = words.index("--", start)
        self._values = dict(word.split("=", 1) for word in words[start:end])
        self._info = json.loads(variables["KFP_V2_RUNTIME_INFO"])
        self._local = local
        self._result = root / "executor_output.json"
        self.command = [_PLACEHOLDER.sub(self._fill, word) for word in words[end + 1 :]]

    def collect(self) -> None:
        """Components from ``kfp.v2`` return their values in one file; give each its own."""
        if self._result.exists():
            returned = json.loads(self._result.read_bytes()).get("parameters") or {}
            for name, value in returned.items():
                text = str(next(iter(value.values())))
                Path(self._path("outputParameters", name)).write_text(text, encoding="utf-8")

    def _fill(self, match: re.Match[str]) -> str:
        side, kind, name = match.groups()
        if side is None:
            return json.dumps(self._executor_input())
        if (side, kind) == ("in", "parameters"):
            return self._values[name]
        return self._path(f"{side}put{kind.title()}", name)

    def _path(self, section: str, name: str) -> str:
        port = self._info[section][name]
        return str(self._local[port.get("path") or port["metadataPath"]])

    def _executor_input(self) -> dict[str, object]:
        def artifacts(section: str) -> dict[str, object]:
            return {
                name: {"artifacts": [{"uri": self._path(section, name), "type": port}]}
                for name, port in self._info[section].items()
            }

        parameters = {
            name: {_VALUE_KEYS[port["type"]]: self._values[name]}
            for name, port in self._info["inputParameters"].items()
        }
        files = {
            name: {"outputFile": self._path("outputParameters", name)}
            for name in self._info["outputParameters"]
        }
        return {
            "inputs": {"parameters": parameters, "artifacts": artifacts("inputArtifacts")},
            "outputs": {
                "parameters": files,
                "artifacts": artifacts("outputArtifacts"),
                "outputFile": str(self._result),
            },
        }
