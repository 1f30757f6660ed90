"""What a plan holds: the pods and objects of a run, where their sizes come from, and problems."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, TypeVar

from kfp_resources.errors import ResourceError, WrongCall, quote
from kfp_resources.plan.peak import Amount, Part, Peak, Together, amounts
from kfp_resources.plan.values import LITERAL, RETRY_COUNT, Setting, dig, match_name
from kfp_resources.sizes import learnt
from kfp_resources.sizes.kubernetes import VERTEX_ACCELERATOR, parse_quantity
from kfp_resources.sizes.mark import Mark

Severity = Literal["error", "warning"]


class CompilerFault(ResourceError):
    """A fault in a package that our compiler repairs, and other compilers may leave."""


class Caution(ResourceError):
    """What a plan reports as a warning, where any other `ResourceError` is an error."""


class CompilerCaution(CompilerFault, Caution):
    """A compiler's fault that may not fail the run."""


@dataclass
class Source:
    """What a setting came to, and its origin, such as ``parameter memory``."""

    setting: Setting
    value: str
    origin: str = LITERAL

    @property
    def field(self) -> str:
        """The setting's name, such as ``memory limit``."""
        return self.setting.label

    def add_note(self, note: str | None) -> None:
        """Adds to the origin. A learnt size's note takes the place of its formula."""
        if note:
            is_whole = self.origin == LITERAL or note.startswith(learnt.NOTE)
            self.origin = note if is_whole else f"{self.origin}; {note}"


class _Sized:
    spec: dict[str, Any]

    @property
    def requests(self) -> dict[str, Amount]:
        """What its main container requests. Each equals any spelling of the same size."""
        return amounts(dig(self.spec, "containers", 0, "resources", "requests"))

    @property
    def limits(self) -> dict[str, Amount]:
        """The limits of its main container. Each equals any spelling of the same size."""
        return amounts(dig(self.spec, "containers", 0, "resources", "limits"))


_SizedT = TypeVar("_SizedT", bound=_Sized)


@dataclass
class Pod(_Sized):
    """One attempt of one step.

    Attributes:
        items: The item of each loop around the step, outermost first.
        spec: The PodSpec after the patch, without Argo's own containers.
        conditions: Conditions that the step is under and that cannot be decided yet.
    """

    step: str
    spec: dict[str, Any]
    items: list[object] = field(default_factory=list)
    attempt: int = 0
    sources: list[Source] = field(default_factory=list)
    conditions: list[str] = field(default_factory=list)
    retry_strategy: dict[str, Any] | None = None
    labels: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)

    def note_growth(self, mark: Mark) -> None:
        """Says in its sources what the `on_oom` of its mark has done."""
        for source in self.sources:
            if source.setting == RETRY_COUNT:
                source.origin += "; these retries start again from the first size"
            elif source.setting.subject == "memory" and self.attempt:
                most = mark.ceiling.get("memory")
                is_capped = most and parse_quantity(source.value) == most
                bound = ", up to the policy's ceiling" if is_capped else ""
                source.add_note(f"grown by on_oom after kill {self.attempt}{bound}")


@dataclass
class Workers(_Sized):
    """The identical pods of one role of a job. A count is text while it is not known.

    Attributes:
        most: How many an elastic job may grow to.
        metadata: That of their pod template.
    """

    role: str
    replicas: int | str
    spec: dict[str, Any]
    most: int | str | None = None
    metadata: dict[str, Any] = field(default_factory=dict)


@dataclass
class Object:
    """What a resource step or a job step would create, and the pods that come of it.

    Attributes:
        is_awaited: Whether its step waits for it to succeed.
        attempt: From 0; a job with ``on_oom`` has an object for each.
    """

    step: str
    manifest: dict[str, Any]
    items: list[object] = field(default_factory=list)
    sources: list[Source] = field(default_factory=list)
    pods: list[Workers] = field(default_factory=list)
    action: str = "create"
    is_awaited: bool = False
    attempt: int = 0
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Problem:
    """An error or a warning. `step` is empty if it is about the run as a whole."""

    step: str
    severity: Severity
    message: str
    is_compiler_fault: bool = False

    @classmethod
    def of(cls, step: str, error: ResourceError) -> Problem:
        severity: Severity = "warning" if isinstance(error, Caution) else "error"
        message = f"{error.field}: {error.advice}" if error.field else error.advice
        return cls(step, severity, message, isinstance(error, CompilerFault))


@dataclass
class Plan:
    """What a run would create, and what would go wrong.

    Attributes:
        pods: One for each step, loop item and attempt.
        objects: What resource steps, claims and job steps would create.
        missing_parameters: Those that have no value that the run could use.
        was_run: Whether the steps that sizes depend on were run, as far as they can be.
        was_policed: Whether it shows a package as a policy would change it.
        schedule: Which of the pods can exist together.
        hourly_cost: What an hour at the peak costs, if the policy has prices. Only what is known
            of the peak counts.
        cost_may_rise: Whether that leaves something out.
        engine: What would run it, which adds containers of its own to each pod.
    """

    pods: list[Pod] = field(default_factory=list)
    objects: list[Object] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    missing_parameters: list[str] = field(default_factory=list)
    was_run: bool = False
    was_policed: bool = False
    schedule: Part = field(default_factory=Together, repr=False, compare=False)
    hourly_cost: float | None = None
    cost_may_rise: bool = False
    engine: Literal["", "argo", "kfp2"] = ""

    @property
    def failed(self) -> bool:
        """Whether any problem is an error."""
        return any(problem.severity == "error" for problem in self.problems)

    @property
    def entries(self) -> list[Pod | Object]:
        """The pods, and then the objects."""
        return [*self.pods, *self.objects]

    @cached_property
    def peak(self) -> Peak:
        """The most of each resource that the run can request at once."""
        return Peak(self.schedule)

    @property
    def vertex_accelerators(self) -> dict[str, str]:
        """For each step that names a device as only Vertex AI does, that name."""
        return {
            pod.step: name
            for pod in self.pods
            for name in dig(pod.spec, "containers", 0, "resources", "limits") or ()
            if VERTEX_ACCELERATOR.fullmatch(name)
        }

    def step(self, name: str, *, item: object = None, attempt: int = 0) -> Pod:
        """The pod of a step.

        Args:
            name: The step's name in the plan. ``train_model`` finds ``train-model`` too.
            item: An item of a loop around it, where the items' sizes differ.
            attempt: From 0, for a step with ``on_oom``.

        Raises:
            ResourceError: If it has no such pod, or several that differ in size.
        """
        name = self.step_name(name)
        pods = [pod for pod in self.pods if pod.step == name and _is_call(pod, item, attempt)]
        return self._only(name, pods, "pod")

    def role(self, step: str, role: str, *, item: object = None, attempt: int = 0) -> Workers:
        """The workers of one role of a job step. See `step`."""
        step = self.step_name(step)
        jobs = [job for job in self.objects if job.step == step and _is_call(job, item, attempt)]
        workers = [each for job in jobs for each in job.pods if each.role == role]
        return self._only(step, workers, f"role {quote(role)}")

    def step_name(self, name: str) -> str:
        """A step's name as the plan spells it."""
        steps = {each.step for each in self.entries} | {each.step for each in self.problems}
        return match_name("step", name, sorted(steps - {""}), owner="plan")

    def of_step(self, step: str) -> Plan:
        """The plan with the pods and objects of one step. The peak and the problems stay whole."""
        pods = [pod for pod in self.pods if pod.step == step]
        return replace(self, pods=pods, objects=[o for o in self.objects if o.step == step])

    def _only(self, step: str, found: Sequence[_SizedT], noun: str) -> _SizedT:
        if not found:
            errors = [p.message for p in self.problems if (p.step, p.severity) == (step, "error")]
            problem = errors[0] if errors else f"it has no {noun} for that item and attempt"
            raise WrongCall(problem, step=step)
        sizes = [(each.requests, each.limits, getattr(each, "replicas", 1)) for each in found]
        if any(each != sizes[0] for each in sizes):
            problem = f"it runs {len(found)} times, with different sizes"
            raise WrongCall(problem, "Pick one with item=, or look through .pods", step=step)
        return found[0]


def _is_call(made: Pod | Object, item: object, attempt: int) -> bool:
    return made.attempt == attempt and (item is None or item in made.items or item == made.items)
