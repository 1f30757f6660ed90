"""The whole loop for a pipeline on a server: read its runs, learn, and upload a new version.

It keeps no state of its own. A new version is always made from the author's latest, and it carries
the sizes that it was given, from which the next round goes on.
"""

from __future__ import annotations

import hashlib
import re
import time
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime, timezone
from functools import cache

from kfp_resources.errors import ResourceError, quote, shortened
from kfp_resources.package import learnt
from kfp_resources.package.formats import PackageFile
from kfp_resources.package.ir_graph import INPUT_PREFIX
from kfp_resources.package.model import Container, Options
from kfp_resources.plan import saved
from kfp_resources.plan.model import Plan
from kfp_resources.plan.package import plan_package
from kfp_resources.sizes import marks
from kfp_resources.sizes.learnt import LearntSizes, LearntStep, plain_name
from kfp_resources.sizes.policy import Policy, shows_a_policy
from kfp_resources.usage.collect import History, collect
from kfp_resources.usage.learning import Learning, learn
from kfp_resources.usage.listing import Wanted
from kfp_resources.usage.reading import Gap, Progress
from kfp_resources.usage.server import KfpServer
from kfp_resources.usage.versions import RecurringRun, Uploaded, Version

LAST_RUNS = 30  # With no history, it learns from so many.

_OURS = "Made by kfp-resources tune"  # Starts the description of each version that it uploads.
_MOST_ROUNDS = 3
_PAUSE = 1
_MOST_CHANGES_DESCRIBED = 12
_FIRST_BACKEND_WITH_RUN_TIME_SIZES = (2, 4)


@dataclass
class Tuning:
    """What was worked out for one pipeline.

    Attributes:
        source: The author's latest version, which the package is made from.
        package: The new version's; None if the latest version would not change.
        changes: How its plan differs from that of the latest version, with the default parameters.
        gaps: What could not be read of the runs.
        uploaded: The new version, once there is one.
    """

    pipeline: str
    versions: list[Version]
    source: Version
    learning: Learning
    gaps: list[Gap]
    package: str | None = None
    changes: list[saved.Change] = field(default_factory=list)
    recurring_runs: list[RecurringRun] = field(default_factory=list)
    uploaded: Version | None = None


@dataclass
class Tuner:
    """Tunes the pipelines of one server.

    Attributes:
        history: The file to bring up to date and to learn from.
        limits: As for `learn`.
    """

    server: KfpServer
    policy: Policy
    history: History
    limits: bool | None = None
    progress: Progress | None = None
    _server_time: datetime | None = field(default=None, init=False)  # At our last upload.

    def propose(self, pipeline: Uploaded) -> Tuning:
        """Works out the new version, and changes nothing on the server."""
        if not (versions := pipeline.versions()):
            raise ResourceError("it has no version", "Upload one")
        source = _authors(versions)
        package_of = cache(pipeline.package)  # One version may be the latest and ours too.
        authors, latest = package_of(source), package_of(versions[0])
        self._check_policy(authors, source)

        last = None if self.history.path else LAST_RUNS
        wanted = Wanted(pipeline=pipeline.name, last=last, is_uploaded_name=True)
        found = collect(self.server, wanted, self.history, self.policy, self.progress)
        tuned = next(filter(_is_ours, versions), source)
        earlier = _sizes_in(package_of(tuned), tuned)
        learning = learn(found.attempts, limits=self.limits, earlier=earlier)

        tuning = Tuning(pipeline.name, versions, source, learning, found.gaps)
        tuning.recurring_runs = list(pipeline.recurring_runs(versions))
        package = self._compiled(authors, source, learning)
        if _is_version(package, latest, versions[0]):
            return tuning
        # An entry can change while its sizes stay, as when the samples' requests do.
        if learning.changed and _is_ours(versions[0]):
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                as_it_was = replace(learning, steps=learning.earlier.steps)
                former = self._compiled(authors, source, as_it_was)
            is_alike = _sizes_given(former, source) == _sizes_given(package, source)
            if is_alike and _is_version(former, latest, versions[0]):
                return replace(tuning, learning=replace(learning, earlier=learning))
        self._check_backend(authors, package)
        return replace(tuning, package=package, changes=_changes(latest, package, versions[0]))

    def apply(self, pipeline: Uploaded) -> Tuning:
        """Uploads the new version, if there is one. It starts again if the author uploads one."""
        missed = None  # A version of the author's that came just before one of ours.
        try:
            for _ in range(_MOST_ROUNDS):
                tuning = self.propose(pipeline)
                if tuning.package is None:
                    return tuning
                self._let_a_second_pass(tuning.versions[0])
                if pipeline.versions() != tuning.versions:
                    continue
                name = _stamped(pipeline.name, "tuned")
                tuning.uploaded = pipeline.upload(name, _description(tuning), tuning.package)
                self._server_time = tuning.uploaded.created
                # KFP has no way to upload only if nothing else has come, so we look afterwards too.
                missed = _authors(pipeline.versions())
                if missed in (tuning.source, tuning.uploaded):
                    return tuning
            raise ResourceError("new versions kept arriving while it was tuned", "Tune it again")
        except ResourceError:
            if missed and _is_ours(latest := pipeline.versions()[0]):  # Put it on top again.
                self._let_a_second_pass(latest)
                about = f"A copy of version {quote(missed.name)} ({missed.id})."
                pipeline.upload(_stamped(missed.name, "copy"), about, pipeline.package(missed))
            raise

    def _let_a_second_pass(self, latest: Version) -> None:
        """Before an upload, since KFP tells the latest version by a time in whole seconds."""
        if not (latest.created and self._server_time and latest.created < self._server_time):
            time.sleep(_PAUSE)

    def _compiled(self, package: str, version: Version, sizes: LearntSizes) -> str:
        file = _parsed(package, version)
        file.transform(Options(policy=self.policy, sizes=sizes, record=True))
        return file.as_yaml()

    def _check_policy(self, package: str, version: Version) -> None:
        """The passes would take the author's policy off, and with it the way to its GPUs."""
        containers = _containers(package, version)
        if self.policy == Policy() and any(shows_a_policy(x.asked, x.given) for x in containers):
            problem = f"version {quote(version.name)} was compiled under a policy"
            raise ResourceError(problem, "Give that with --policy")

    def _check_backend(self, authors: str, package: str) -> None:
        size = f"{INPUT_PREFIX}(cpu|memory)_"
        if re.search(size, authors) or not re.search(size, package):
            return
        tag = str(self.server.health.get("tag_name"))
        release = tuple(map(int, re.findall("[0-9]+", tag)[:2]))
        if (2, 0) <= release < _FIRST_BACKEND_WITH_RUN_TIME_SIZES:
            problem = f"its learnt sizes follow an input, which KFP {tag} cannot run"
            raise ResourceError(problem, "Upgrade the backend to 2.4 or later")


def _stamped(name: str, kind: str) -> str:
    """A new version's name, which some of KFP's stores want to be one for Kubernetes."""
    return f"{plain_name(name)[:40]}-{kind}-{datetime.now(timezone.utc):%Y%m%d-%H%M%S}".lstrip("-")


def _is_ours(version: Version) -> bool:
    return version.description.startswith(_OURS)


def _authors(versions: list[Version]) -> Version:
    """The author's latest. If all of those were deleted, ours still have the author's sizes."""
    return next((each for each in versions if not _is_ours(each)), versions[0])


def _parsed(package: str, version: Version) -> PackageFile:
    return PackageFile.parse(package, f"version {quote(version.name)}")


def _sizes_in(package: str, version: Version) -> LearntSizes | None:
    file = _parsed(package, version)
    with file.reading():
        return learnt.sizes_in(file.open())


def _containers(package: str, version: Version) -> list[Container]:
    file = _parsed(package, version)
    with file.reading():
        return list(file.open().containers())


def _sizes_given(package: str, version: Version) -> list[object]:
    """Each container's mark, without what only learning and the plan read."""
    given = (each.given for each in _containers(package, version))
    return [marks.dump(replace(each, lesson={}, notes={}, need=None)) for each in given]


def _is_version(package: str, stored: str, version: Version) -> bool:
    """The server rewrites what it stores, so our own versions are known by a digest."""
    if _digest(package) in version.description:
        return True
    return _parsed(package, version).documents == _parsed(stored, version).documents


def _digest(package: str) -> str:
    return hashlib.sha256(package.encode()).hexdigest()[:16]


def _changes(old: str, new: str, version: Version) -> list[saved.Change]:
    """The difference between two packages' plans. Refuses the new one if only it would fail."""

    def plan_of(package: str) -> Plan:
        return plan_package(_parsed(package, version), {}, {}, None, Policy(), just_compiled=True)

    before, after = plan_of(old), plan_of(new)
    failing = {each.step for each in before.problems if each.severity == "error"}
    for problem in after.problems:
        if problem.severity == "error" and problem.step not in failing:
            raise ResourceError(f"the new version would fail: {problem.message}", step=problem.step)
    return saved.changes(saved.as_data(before), saved.as_data(after))


def _description(tuning: Tuning) -> str:
    source = tuning.source
    sentences = [f"{_OURS} from version {quote(source.name)} ({source.id}).", *_summary(tuning)]
    return " ".join([*sentences, f"Digest {_digest(tuning.package or '')}."])


def _summary(tuning: Tuning) -> Iterator[str]:
    yield "Its steps are recorded."
    if steps := [_with_memory(key, tuning.learning.steps[key]) for key in tuning.learning.changed]:
        yield shortened(f"Newly learnt: {'; '.join(steps)}", 400) + "."
    changes = [
        f"{each.step or 'the run'} {each.field} from {each.before or 'none'}"
        f" to {each.after or 'none'}"
        for each in tuning.changes
        if not each.attempt and not each.field.startswith("peak ")
    ]
    if changes := list(dict.fromkeys(shortened(each, 120) for each in changes)):
        more = len(changes) - _MOST_CHANGES_DESCRIBED
        rest = f"; and {more} more" if more > 0 else ""
        yield f"With the default parameters: {'; '.join(changes[:_MOST_CHANGES_DESCRIBED])}{rest}."
    if any(each.attempt for each in tuning.changes):
        yield "What a killed step grows to has changed."


def _with_memory(key: str, step: LearntStep) -> str:
    """The plans cannot show a size that follows another step's output, so it is spelt out."""
    return f"{key}, memory {step.memory.describe(step.input)}" if step.memory else key
