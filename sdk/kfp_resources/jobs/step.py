"""The container of a job step, for any version of KFP."""

from __future__ import annotations

import json
import re
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from kfp_resources.errors import JobWarning, ResourceError, blame, quote
from kfp_resources.jobs.backends import backend_named
from kfp_resources.jobs.invocation import INPUT_OPTION, JOB_OPTION, OUTPUT_OPTION
from kfp_resources.jobs.model import Duration, Job
from kfp_resources.jobs.outline import Outline
from kfp_resources.jobs.torchrun import warnings_for
from kfp_resources.pod.packing import DEFAULT_IMAGE, LONGEST_ARGUMENT, python_command
from kfp_resources.sizes.options import Options
from kfp_resources.sizes.text import Ref


@dataclass(frozen=True)
class LauncherStep:
    """What a pipeline needs in order to run a job. The container needs no variables or volumes."""

    job: Job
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

    def prepare(self, container: Any, options: Options, key: str = "") -> LauncherStep:
        """Gives the roles and the launcher what a compile's options ask for.

        Args:
            container: The step's own, whose ``image`` and ``args`` are changed.
            key: Its identity in a history, if that is not its name.

        Returns:
            The step as it now is, with the same inputs.
        """
        outline = Outline(self.job, options, self.outline.inputs, key)
        container.args[container.args.index(JOB_OPTION) + 1] = _as_argument(outline)
        if options.policy.helper_image and container.image == DEFAULT_IMAGE:
            container.image = options.policy.helper_image
        return replace(self, outline=outline)

    def check_known(self, known: Callable[[Ref], list[str]]) -> None:
        """Refuses what is sure to fail with the values known before the run, and warns.

        Args:
            known: Gives a parameter's default or a literal loop's items, and otherwise nothing.
        """
        self.outline.check_known(known)
        found = {name: known(ref) for ref, name in self.outline.inputs.items()}
        values = {name: each[0] for name, each in found.items() if len(each) == 1}
        with blame(step=self.name):
            backend, job = backend_named(self.backend), self.outline.blueprint(values)
            backend.render(job.attempts()[0], self.name)
        for warning in warnings_for(backend, job):
            warnings.warn(f"step '{self.name}', {warning}", JobWarning, stacklevel=2)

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
        options = {"--backend": self.backend, JOB_OPTION: _as_argument(self.outline)}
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
        job = replace(job, queue_timeout=queue_timeout)
        outline = Outline(job)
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
    _as_argument(outline)  # Refuses one that is too long.
    command = ["python3", "-m", "kfp_resources.jobs.launcher"]
    if embed_code:
        # The launcher imports these two on demand, so a step carries only what its job needs.
        on_demand = [f"backends.{backend}", *(["elastic.scaler"] if job.elastic else [])]
        command = python_command(*(f"{__package__}.{name}" for name in [*on_demand, "launcher"]))
    return LauncherStep(job, outline, backend, DEFAULT_IMAGE if image is None else image, command)


def _as_argument(outline: Outline) -> str:
    """JSON in which nothing is filled in on its way to the launcher.

    Argo would replace ``{{``, the kubelet ``$(`` and ``$$``, and kfp.local ``python3``.
    """
    text = json.dumps(outline.data, separators=(",", ":"))
    # All of these can occur only inside a string, where an escape means the same.
    text = re.sub(r"\{(?=\{)|\$(?=[$(])|(?<=python)3", lambda m: f"\\u{ord(m[0]):04x}", text)
    if len(text) > LONGEST_ARGUMENT:
        raise ResourceError(
            f"the job takes {len(text)} bytes to describe, and the limit is {LONGEST_ARGUMENT}",
            "Move long scripts into the image or a ConfigMap",
            step=outline.step,
        )
    return text
