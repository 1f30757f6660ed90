"""The container of a job step, for any version of KFP.

It holds only the author's job. `package.jobs` gives that the options of a compile.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from kfp_resources.errors import ResourceError, blame, quote
from kfp_resources.jobs.backends import backend_named
from kfp_resources.jobs.launcher import INPUT_OPTION, JOB_OPTION, OUTPUT_OPTION
from kfp_resources.jobs.model import Job, Outline
from kfp_resources.jobs.spec import Duration
from kfp_resources.kube.api import Data
from kfp_resources.pod.packing import DEFAULT_IMAGE, LONGEST_ARGUMENT, python_command
from kfp_resources.sizes import marks
from kfp_resources.sizes.text import Ref

INSTALLED_LAUNCHER = ["python3", "-m", "kfp_resources.jobs.launcher"]


@dataclass(frozen=True)
class LauncherStep:
    """What a pipeline needs in order to run a job. The container needs no variables or volumes."""

    outline: Outline
    backend: str
    image: str
    command: list[str]

    @property
    def name(self) -> str:
        return self.outline.step

    @property
    def inputs(self) -> list[Ref]:
        """The run-time values that the job uses."""
        return list(self.outline.inputs)

    @property
    def outputs(self) -> list[str]:
        """``name`` and ``state``, and for an elastic job ``ui-metadata``, which is for KFP's UI."""
        return ["name", "state", *["ui-metadata"] * ("elastic" in self.outline.data)]

    def args(
        self, inputs: Mapping[Ref, Any], outputs: Mapping[str, Any], run: Any, pod: Any = None
    ) -> list[Any]:
        """The container's arguments, with each given placeholder as an argument of its own.

        Args:
            inputs: The placeholder for each of `inputs`.
            outputs: The path for each of `outputs` that is wanted.
            run: The placeholder for the run's ID.
            pod: That for the pod's name. Without it, ``KFP_POD_NAME`` or the host name is used.
        """
        options = {"--backend": self.backend, JOB_OPTION: as_argument(self.name, self.outline.data)}
        options |= {"--run": run} | ({} if pod is None else {"--pod": pod})
        options |= {INPUT_OPTION + name: inputs[ref] for ref, name in self.outline.inputs.items()}
        options |= {OUTPUT_OPTION + name: path for name, path in outputs.items()}
        return [part for option in options.items() for part in option]


def launcher_step(
    job: Job,
    backend: str = "job",
    *,
    image: str | None = None,
    embed_code: bool = True,
    queue_timeout: Duration | None = None,
) -> LauncherStep:
    """Checks a job against a backend and describes its step. See `job_op` for the arguments."""
    outline = Outline(job)
    if queue_timeout is not None:
        outline = Outline(replace(job, queue_timeout=queue_timeout))
    with blame(step=outline.step):
        backend_named(backend).render(outline.blueprint(), outline.step)
        if image is None and not embed_code:
            raise ResourceError(
                "the default image does not have the launcher",
                "Name an image with kfp-resources installed",
                field="embed_code",
            )
        if image is not None and not re.fullmatch(r"\S+", str(image)):
            raise ResourceError(f"{quote(image)} is not an image", "Name one", field="image")
    as_argument(outline.step, outline.data)  # Refuses one that is too long.
    command = packed_launcher(backend, outline.data) if embed_code else list(INSTALLED_LAUNCHER)
    return LauncherStep(outline, backend, DEFAULT_IMAGE if image is None else image, command)


def is_launcher(container: Mapping[str, Any]) -> bool:
    """Whether a container of a compiled package runs a job."""
    return list(container.get("args") or ())[2:3] == [JOB_OPTION]


@contextmanager
def reading_a_package() -> Iterator[None]:
    """Reports a job that was edited out of shape, or that a later release wrote."""
    try:
        yield
    except ResourceError:
        raise
    except (LookupError, ValueError, TypeError, AttributeError):
        remedy = "Compile it again with this version of kfp-resources"
        raise ResourceError("its job cannot be read", remedy) from None


def packed_launcher(backend: str, outline: Data) -> list[str]:
    """A command that carries the launcher's code."""
    # The launcher imports these on demand, so a step carries only what its job needs.
    on_demand = [f"backends.{backend}"]
    if "elastic" in outline:
        on_demand.append("elastic.scaler")
    if any("placement" in role for role in outline["roles"]):
        on_demand.append("shapes")
    return python_command(*(f"{__package__}.{name}" for name in [*on_demand, "launcher"]))


def as_argument(step: str, outline: Data) -> str:
    """An outline as the launcher is given it."""
    text = marks.as_text(outline)
    if len(text) > LONGEST_ARGUMENT:
        raise ResourceError(
            f"the job takes {len(text)} bytes to describe, and the limit is {LONGEST_ARGUMENT}",
            "Move long scripts into the image or a ConfigMap",
            step=step,
        )
    return text
