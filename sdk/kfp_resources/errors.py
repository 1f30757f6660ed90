"""Every error and warning, and a way to say where one happened. It also runs inside pods."""

from __future__ import annotations


class ResourceError(ValueError):
    """A mistake in a pipeline, a job or a value given to one.

    Attributes:
        problem: What is wrong, quoting the value.
        remedy: What to do about it.
        step: The step at fault, where there is one.
        field: The field at fault, such as ``memory limit``.
        file: The file of the pipeline at fault, and the line where that is known.
    """

    def __init__(
        self, problem: str, remedy: str = "", *, step: str | None = None, field: str | None = None
    ) -> None:
        super().__init__(problem, remedy)
        self.problem = problem
        self.remedy = remedy
        self.step = step
        self.field = field
        self.file: str | None = None

    def __str__(self) -> str:
        place = ", ".join(filter(None, [self.step and f"step '{self.step}'", self.field]))
        return f"{place}: {self.advice}" if place else self.advice

    @property
    def advice(self) -> str:
        """The problem and its remedy, without the place."""
        return f"{self.problem}. {self.remedy}." if self.remedy else self.problem


class WrongCall(ResourceError):
    """A command names a file, parameter or output that does not exist."""


class TypeMismatch(ResourceError, TypeError):
    """A value of the wrong kind, where Python or stock KFP would raise a TypeError."""


class EarlyDecision(ResourceError):
    """Python's own decision on a run-time value. Its `field` is the file and the line."""


class ApiError(ResourceError):
    """A request to Kubernetes that failed.

    Attributes:
        status: HTTP's status, or 0 if there was no answer.
        message: The server's own words.
        details: The server's ``details``, such as the ``kind`` and ``name`` of what is missing.
    """

    status = 0
    message = ""
    details: dict[str, object] | None = None

    @property
    def is_transient(self) -> bool:
        """Whether the same request may succeed later."""
        return self.status in (0, 408, 429) or self.status >= 500


class Unreachable(ApiError):
    """The cluster does not answer, or does not accept the credentials."""


class NotFound(ApiError):
    """The object is not there."""


class NotInstalled(ApiError):
    """The cluster does not have that kind of object."""


class Forbidden(ApiError):
    """The caller lacks a permission. An object that admission refuses is a plain `ApiError`."""


class SlowPattern(Exception):
    """A latency pattern took too long over one line of a log."""


class Stopped(BaseException):
    """The launcher was told to stop."""


class LargeWorkflowWarning(UserWarning):
    """A workflow is near the size that Kubernetes can store, or past it."""


class PackageWarning(UserWarning):
    """A compiled package has a fault that only a change to its source can mend."""


class NotRecordedWarning(UserWarning):
    """A step runs without the recorder, although the compile asked for it."""


class LearntSizeWarning(UserWarning):
    """A learnt size does not fit the pipeline as it is now."""


class CeilingWarning(UserWarning):
    """The policy's ceiling has lowered a size that its author wrote."""


class JobWarning(UserWarning):
    """A job will run, but probably not as it was meant."""


class blame:  # A class, since a compile enters it many times for each step.
    """Names the step and field on any error raised inside that does not name its own.

    The `role` of a job goes in front of the field.
    """

    def __init__(
        self, *, step: str | None = None, field: str | None = None, role: str = ""
    ) -> None:
        self._step, self._field, self._role = step, field, role

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, ResourceError):
            error.step = error.step or self._step
            error.field = error.field or self._field
            if self._role:
                error.field = ", ".join(filter(None, [f"role '{self._role}'", error.field]))


def quote(value: object) -> str:
    """Shows a user's value on one short line, with control characters escaped."""
    return shortened(repr(value))


def shortened(text: str, longest: int = 80) -> str:
    return text if len(text) <= longest else text[: longest - 3] + "..."


def printable(text: str) -> str:
    """Text that cannot move the cursor or start a new line."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
