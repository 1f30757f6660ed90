"""The plan of a pipeline or of a package, for tests, notebooks and the command line."""

from __future__ import annotations

import json
import os
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from kfp_resources import errors
from kfp_resources.errors import JobWarning, ResourceError, WrongCall, printable, quote
from kfp_resources.files.policy import PolicySource
from kfp_resources.files.sizes import SizesSource
from kfp_resources.package import passes
from kfp_resources.package.formats import PackageFile, mode_name
from kfp_resources.package.manifests import copied
from kfp_resources.package.model import Options
from kfp_resources.plan.local import DEFAULT_TIMEOUT, LocalRunner
from kfp_resources.plan.model import Plan, Problem
from kfp_resources.plan.package import budget_problems, plan_package
from kfp_resources.plan.report import as_html, as_table
from kfp_resources.sizes.learnt import ShortfallWarning, has_learnt_size
from kfp_resources.sizes.policy import Policy
from kfp_resources.trace.compiler import read_options
from kfp_resources.trace.installed import adapter
from kfp_resources.trace.sources import PipelineSource

_OUR_WARNINGS = tuple(
    each for each in vars(errors).values() if isinstance(each, type) and issubclass(each, Warning)
)
_FOUND_AGAIN = (JobWarning, ShortfallWarning)  # By the plan, with the run's values.


class _ShownPlan(Plan):
    """A plan that prints, and shows in a notebook, as its table."""

    def __repr__(self) -> str:
        return as_table(self)

    def _repr_html_(self) -> str:
        return as_html(self)


def preview(
    pipeline_or_package: Any,
    parameters: Mapping[str, object] | None = None,
    outputs: Mapping[str, object] | None = None,
    *,
    mode: object = None,
    policy: PolicySource = None,
    sizes: SizesSource = None,
    record: bool | None = None,
    run: bool = False,
    timeout: float = DEFAULT_TIMEOUT,
) -> Plan:
    """Shows what every pod of a run would get, with no cluster.

    A test reads ``preview(pipeline, {"billions": 70}).step("train").limits["memory"] == "256Gi"``.

    Args:
        pipeline_or_package: A pipeline, a package's path, ``"FILE.py[:FUNCTION]"`` or
            ``"MODULE:FUNCTION"``.
        parameters: The run's parameters. The others have their defaults.
        outputs: What steps will output, by ``"STEP.OUTPUT"``.
        mode: For KFP 1.8: ``"v1"`` (the default) or ``"v2-compatible"``, or KFP's own constant.
        policy: As for `Compiler`. If a package is given no other option, what breaks the policy in
            it as it stands is a problem too.
        sizes: As for `Compiler`.
        record: As for `Compiler`.
        run: Whether to run the steps that sizes depend on, as local processes.
        timeout: The seconds that each of those may take.

    Returns:
        The plan. What would fail the run, and the compile's warnings, are its ``problems``.

    Raises:
        ResourceError: If the pipeline does not compile, or has no such parameter or output.
    """
    texts = _as_texts(parameters, "parameter"), _as_texts(outputs, "output")
    target, mode = _target(pipeline_or_package), mode_name(mode)
    options = read_options(policy, sizes, record)
    problems: list[Problem] = []
    with tempfile.TemporaryDirectory(prefix="kfp-resources-") as folder, _warnings_into(problems):
        runner = LocalRunner(Path(folder), timeout, _announce) if run else None

        def plan_of(package: PackageFile, just_compiled: bool) -> Plan:
            return plan_package(package, *texts, runner, options.policy, just_compiled)

        if not isinstance(target, Path):
            plan = plan_of(_compile(target, mode, options, Path(folder, "pipeline.yaml")), True)
        elif sizes is not None or record is not None:
            package = PackageFile.read(target, mode)
            package.transform(options)
            plan = plan_of(package, True)
        else:
            plan = _under_policy(PackageFile.read(target, mode), options, plan_of)

    shown = _ShownPlan()
    vars(shown).update(vars(plan))  # With its peak, if that has been worked out.
    problems += [*plan.problems, *budget_problems(plan, options.policy)]
    shown.problems = list(dict.fromkeys(problems))
    return shown


def _as_texts(values: Mapping[str, object] | None, kind: str) -> dict[str, str]:
    """Python's values, each as the text that KFP's client would submit."""
    if not isinstance(values, Mapping | None):
        raise WrongCall(f"the {kind}s are {quote(values)}", "Give a dict of names and values")
    texts = {}
    for name, value in (values or {}).items():
        if value is None:
            raise WrongCall(f"the {kind} {quote(name)} is None", "Leave it out, or give a value")
        try:
            is_json = isinstance(value, dict | list | tuple)
            texts[name] = json.dumps(value) if is_json else str(value)
        except (TypeError, ValueError) as error:
            raise WrongCall(f"the {kind} {quote(name)} is not JSON: {error}") from None
    return texts


def _target(given: Any) -> Any:
    """A package's path, the source of a pipeline, or the pipeline itself."""
    if isinstance(given, str | os.PathLike):
        return PipelineSource.parse(os.fspath(given)) or Path(given)
    if not callable(given):
        raise WrongCall(f"{quote(given)} is not a pipeline", "Give one, or a package's path")
    return given


def _compile(pipeline: Any, mode: str | None, options: Options, path: Path) -> PackageFile:
    site = {"policy": options.policy, "sizes": options.sizes, "record": options.record}
    compiler = adapter().compiler_for(mode, True, None, **site)
    if isinstance(pipeline, PipelineSource):
        pipeline.compile(compiler, path)
    else:
        compiler.compile(pipeline, str(path))
    return replace(PackageFile.read(path), name="the compiled pipeline")


def _under_policy(
    package: PackageFile, options: Options, plan_of: Callable[[PackageFile, bool], Plan]
) -> Plan:
    """A package's plan as the policy would make it, with its problems as it stands.

    A package with learnt sizes stays as it is, since the passes would take those off.
    """
    plan, policy = plan_of(package, False), options.policy
    if replace(policy, prices={}, record=False, budget={}) == Policy():
        return plan
    policed = replace(package, documents=copied(package.documents))
    try:
        with policed.reading():
            opened = policed.open()
            if any(has_learnt_size(each.given) for each in opened.containers()):
                return plan
            passes.transform(opened, options)
    except ResourceError as error:
        plan.problems += [] if plan.failed else [Problem.of(error.step or "", error)]
        return plan
    if policed.documents == package.documents:
        return plan
    shown = plan_of(policed, True)
    shown.problems[:0], shown.was_policed = plan.problems, True
    # The compile would take off the growth that an earlier policy has given the package.
    if not any(each.severity == "error" for each in budget_problems(shown, policy)):
        as_it_stands = budget_problems(plan, policy, "as the package stands, ")
        shown.problems += [each for each in as_it_stands if each.severity == "error"]
    return shown


@contextmanager
def _warnings_into(problems: list[Problem]) -> Iterator[None]:
    """Makes a problem of each warning of ours. KFP's and the user's own are shown as before."""
    show = warnings.showwarning

    def keep(message: Warning | str, category: type[Warning], *where: Any, **rest: Any) -> None:
        if not issubclass(category, _OUR_WARNINGS):
            show(message, category, *where, **rest)
        elif category not in _FOUND_AGAIN:
            problems.append(Problem("", "warning", str(message)))

    with warnings.catch_warnings():
        for category in _OUR_WARNINGS:
            warnings.simplefilter("always", category)
        warnings.showwarning = keep
        yield


def _announce(text: str) -> None:
    print(printable(text), file=sys.stderr)
