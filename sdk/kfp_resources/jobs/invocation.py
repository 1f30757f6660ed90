"""The launcher's arguments. `step.py` writes them; the launcher and the preview read them."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass

from kfp_resources.jobs.backends import backend_named
from kfp_resources.jobs.backends.base import Backend
from kfp_resources.kube.api import Data

JOB_OPTION = "--job-outline"
INPUT_OPTION = "--input-"
OUTPUT_OPTION = "--output-"


@dataclass(frozen=True)
class Invocation:
    """What one run of the launcher is to do.

    Attributes:
        inputs: The run-time values, by their names in the outline.
        outputs: The file for each output.
        run: What tells this run from others.
        pod: The name of the launcher's pod, if the engine can tell it.
    """

    backend: Backend
    outline: Data
    inputs: dict[str, str]
    outputs: dict[str, str]
    run: str
    pod: str

    @classmethod
    def parse(cls, arguments: Sequence[str]) -> Invocation:
        """Reads options and values strictly in turn, so that any text can be a value."""
        options = dict(zip(arguments[::2], arguments[1::2], strict=True))

        def starting(prefix: str) -> dict[str, str]:
            return {k.removeprefix(prefix): v for k, v in options.items() if k.startswith(prefix)}

        outline = json.loads(options[JOB_OPTION])
        if "sizes" not in outline["roles"][0]:
            # On demand, since a launcher that travels in its step never meets an older job.
            from kfp_resources.jobs.released import with_marks

            outline = with_marks(outline)
        return cls(
            backend_named(options["--backend"]),
            outline,
            starting(INPUT_OPTION),
            starting(OUTPUT_OPTION),
            options["--run"],
            options.get("--pod", ""),
        )
