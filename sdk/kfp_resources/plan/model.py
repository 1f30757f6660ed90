"""What a plan holds."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

from kfp_resources.errors import ResourceError
from kfp_resources.plan.settings import Setting

Severity = Literal["error", "warning"]


class CompilerFault(ResourceError):
    """A fault in a package that our compiler repairs, and other compilers may leave."""


@dataclass
class Source:
    """What a setting came to, and its origin, such as ``parameter memory``."""

    setting: Setting
    value: str
    origin: str = "literal"

    @property
    def field(self) -> str:
        """The setting's name, such as ``memory limit``."""
        return self.setting.label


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
    items: list[object] = field(default_factory=list)
    attempt: int = 0
    sources: list[Source] = field(default_factory=list)
    conditions: list[str] = field(default_factory=list)
    retry_strategy: dict[str, Any] | None = None
    labels: dict[str, str] = field(default_factory=dict)


@dataclass
class Workers:
    """The identical pods of one role of a job. `replicas` is text while it is not known."""

    role: str
    replicas: int | str
    spec: dict[str, Any]


@dataclass
class Object:
    """What a resource step or a job step would create, and the pods that come of it.

    Attributes:
        is_awaited: Whether its step waits for it to succeed.
    """

    step: str
    manifest: dict[str, Any]
    items: list[object] = field(default_factory=list)
    sources: list[Source] = field(default_factory=list)
    pods: list[Workers] = field(default_factory=list)
    action: str = "create"
    is_awaited: bool = False


@dataclass(frozen=True)
class Problem:
    """An error or a warning. `step` is empty if it is about the run as a whole."""

    step: str
    severity: Severity
    message: str
    is_compiler_fault: bool = False

    @classmethod
    def of(cls, step: str, error: ResourceError, severity: Severity = "error") -> Problem:
        message = f"{error.field}: {error.advice}" if error.field else error.advice
        return cls(step, severity, message, isinstance(error, CompilerFault))


@dataclass
class Plan:
    """What a run would create, and what would go wrong."""

    pods: list[Pod] = field(default_factory=list)
    objects: list[Object] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)

    @property
    def failed(self) -> bool:
        return any(problem.severity == "error" for problem in self.problems)
