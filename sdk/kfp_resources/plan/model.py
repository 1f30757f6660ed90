"""What a plan holds."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

from kfp_resources.sizing.errors import ResourceError

_UNKNOWN = " not yet known>"


def unknown(name: str) -> str:
    """The text that stands in a plan for a value that only the run will tell."""
    return f"<{name}{_UNKNOWN}"


def is_unknown(value: object) -> bool:
    """Whether a value, or any part of it, is not yet known."""
    return _UNKNOWN in str(value)


class CompilerFault(ResourceError):
    """A fault in a package that our compiler repairs, and other compilers may leave."""


@dataclass
class Source:
    """Where one of a step's sizes came from.

    Attributes:
        field: Its name, such as ``memory limit``.
        value: What it came to.
        origin: Such as ``parameter memory`` or ``literal``.
    """

    field: str
    value: str
    origin: str


@dataclass
class Pod:
    """One attempt of one step.

    Attributes:
        items: The item of each loop around the step, outermost first.
        spec: The PodSpec after the patch, without Argo's own containers.
        conditions: Conditions that the step is under and that cannot be decided yet.
    """

    step: str
    spec: dict[str, Any]
    items: list[Any] = field(default_factory=list)
    attempt: int = 0
    sources: list[Source] = field(default_factory=list)
    conditions: list[str] = field(default_factory=list)
    retry_strategy: dict[str, Any] | None = None


@dataclass
class Workers:
    """The like pods that one role of a job has. `replicas` is text while it is not known."""

    role: str
    replicas: int | str
    spec: dict[str, Any]


@dataclass
class Object:
    """What a resource step or a job step would create, and the pods that come of it."""

    step: str
    manifest: dict[str, Any]
    items: list[Any] = field(default_factory=list)
    sources: list[Source] = field(default_factory=list)
    pods: list[Workers] = field(default_factory=list)
    action: str = "create"


@dataclass(frozen=True)
class Problem:
    step: str
    severity: Literal["error", "warning"]
    message: str
    is_compiler_fault: bool = False

    @classmethod
    def of(
        cls, step: str, error: ResourceError, severity: Literal["error", "warning"] = "error"
    ) -> Problem:
        message = f"{error.field}: {error.advice}" if error.field else error.advice
        return cls(step, severity, message, isinstance(error, CompilerFault))


@dataclass
class Plan:
    pods: list[Pod] = field(default_factory=list)
    objects: list[Object] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)

    @property
    def failed(self) -> bool:
        return any(problem.severity == "error" for problem in self.problems)
