"""What the passes see of a package. Argo's workflows and KFP 2's IR each give this one view."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from kfp_resources.sizes.formula import Formula
from kfp_resources.sizes.learnt import LearntSizes
from kfp_resources.sizes.mark import Mark
from kfp_resources.sizes.policy import Policy

Json = dict[str, Any]


@dataclass(frozen=True)
class Options:
    """What a compile is to do beyond what KFP does. `Compiler` documents each."""

    mode: object = None
    launcher_image: str | None = None
    guard: bool = True
    policy: Policy = field(default_factory=Policy)
    sizes: LearntSizes | None = None
    record: bool = False
    sizing_steps: bool = False


class Number(NamedTuple):
    """An int or float input of a step.

    Attributes:
        word: What stands for it in the step's command: its placeholder, or the literal.
        value: The same for a mark.
    """

    word: str
    value: Formula


@dataclass(eq=False)
class Container:
    """A container that a run would start: a step's own, a sidecar, or the workers of a job's role.

    Attributes:
        step: The step's name, for messages.
        spec: The container as the package has it, with ``image``, ``command`` and ``env``.
        asked: The author's mark.
        given: The mark that the passes have made of it so far.
        role: The role's name, for a job's workers.
        can_grow: Whether it can be retried with more memory.
        has_shm: Whether its pod has a volume in memory, which counts towards its limit.
        is_helper: Whether it runs a program of ours, for which the policy may name an image.
        identity: What histories and sizes files call it; empty if it is not measured.
        former_identities: What an older history may call it, where the package leaves doubt.
        numbers: Its int and float inputs by name, if it has an identity.
    """

    step: str
    spec: Json
    asked: Mark
    given: Mark
    role: str = ""
    can_grow: bool = False
    has_shm: bool = False
    is_helper: bool = False
    identity: str = ""
    former_identities: Sequence[str] = ()
    numbers: Mapping[str, Number] = field(default_factory=dict)

    def command(self) -> Sequence[object]:
        """The step's own command, without any launcher of KFP's in front of it."""
        return list(self.spec.get("command") or ())


@dataclass(eq=False)
class Call:
    """One call of a component.

    Attributes:
        name: KFP's name for the step. It numbers repeated components in the order of their calls.
        component: That name without the number.
        arguments: Whatever it is called with, as plain data that may hold run-time values.
        other_spellings: What else `arguments` may have been in the source, such as 1.0 for 1.
        containers: Those to measure: the step's own, or its job's workers.
        other_component: What else its component may have been called.
    """

    name: str
    component: str
    display_name: str | None = None
    arguments: object = None
    other_spellings: Iterable[object] = ()
    containers: Sequence[Container] = field(default_factory=list)
    other_component: str = ""


class Package(Protocol):
    """A compiled pipeline in which all that an earlier compile added has been taken out again.

    It edits the documents that it was read from.
    """

    @property
    def name(self) -> str:
        """The pipeline's name, as its runs have it."""

    def repair(self) -> None:
        """Mends what KFP's compiler leaves broken, and leaves a sound pipeline as it is."""

    def pipelines(self) -> Iterable[Sequence[Call]]:
        """The calls of the pipeline, and those of each pipeline inside it."""

    def containers(self) -> Iterable[Container]:
        """Every container that the policy covers."""

    def check(self, options: Options) -> None:
        """Refuses a mark that cannot be met, or that fails with a value known before the run."""

    def lower(self, options: Options) -> None:
        """Writes each container's `given` mark for the engine, and stores both marks beside it."""
