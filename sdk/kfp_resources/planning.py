"""The plan of a pipeline or of a package, for tests, notebooks and the command line."""

from __future__ import annotations

import os
import sys
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from kfp_resources import errors
from kfp_resources.errors import JobWarning, WrongCall, printable, quote
from kfp_resources.files.policy import PolicySource, read_policy
from kfp_resources.files.sizes import SizesSource
from kfp_resources.plan.given import as_texts
from kfp_resources.plan.local import DEFAULT_TIMEOUT, LocalRunner
from kfp_resources.plan.model import Plan, Problem
from kfp_resources.plan.package import plan_package
from kfp_resources.plan.report import as_html, as_table
from kfp_resources.plan.review import policy_problems
from kfp_resources.trace.installed import adapter
from kfp_resources.trace.sources import PipelineSource

_MODES = {"V1_LEGACY": "v1", "V2_COMPATIBLE": "v2-compatible"}
_OUR_WARNINGS = tuple(
    each for each in vars(errors).values() if isinstance(each, type) and issubclass(each, Warning)
)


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
        policy: As for `Compiler`. A package is checked against it.
        sizes: As for `Compiler`. A package cannot take them.
        run: Whether to run the steps that sizes depend on, as local processes.
        timeout: The seconds that each of those may take.

    Returns:
        The plan. What would fail the run, and the compile's warnings, are its ``problems``.

    Raises:
        ResourceError: If the pipeline does not compile, or has no such parameter or output.
    """
    texts = as_texts(parameters, "parameter"), as_texts(outputs, "output")
    mode_name, site = _mode_name(mode), read_policy(policy)
    source = pipeline_or_package
    if isinstance(source, str | os.PathLike):
        source = PipelineSource.parse(os.fspath(source)) or _package(Path(source), sizes)
    elif not callable(source):
        raise WrongCall(f"{quote(source)} is not a pipeline", "Give one, or a package's path")
    is_source, problems = not isinstance(source, Path), list[Problem]()

    with tempfile.TemporaryDirectory(prefix="kfp-resources-") as folder:
        package = Path(folder, "pipeline.yaml") if is_source else source
        if is_source:
            compiler = adapter().compiler_for(mode_name, True, None, policy=policy, sizes=sizes)
            with _warnings_into(problems):
                if isinstance(source, PipelineSource):
                    source.compile(compiler, package)
                else:
                    compiler.forget_warnings(source)
                    compiler.compile(source, str(package))
        runner = LocalRunner(Path(folder), timeout, _announce) if run else None
        plan = plan_package(package, *texts, runner, mode_name, just_compiled=is_source)

    problems += [*plan.problems, *policy_problems(plan, site, just_compiled=is_source)]
    shown = _ShownPlan(**vars(plan))
    shown.problems = list(dict.fromkeys(problems))
    if site.prices:
        shown.hourly_cost = round(site.hourly_cost(shown.peak.at_least) or 0, 4)
    return shown


def _mode_name(mode: object) -> str | None:
    name = _MODES.get(getattr(mode, "name", ""), mode)
    if name is not None and name not in _MODES.values():
        raise WrongCall(f"{quote(mode)} is not a mode", "Use 'v1' or 'v2-compatible'")
    return None if name is None else str(name)


def _package(path: Path, sizes: SizesSource) -> Path:
    if not path.exists() or path.is_dir():
        raise WrongCall(f"there is no file {path}")
    if sizes is not None:
        problem = f"{path} is compiled already, so it cannot take learnt sizes"
        raise WrongCall(problem, "Give the pipeline's Python, or leave the sizes out")
    return path


@contextmanager
def _warnings_into(problems: list[Problem]) -> Iterator[None]:
    """Makes a problem of each warning of ours. KFP's and the user's own are shown as before."""
    show = warnings.showwarning

    def keep(message: Warning | str, category: type[Warning], *where: Any, **rest: Any) -> None:
        if not issubclass(category, _OUR_WARNINGS):
            show(message, category, *where, **rest)
        elif category is not JobWarning:  # The plan finds these again, with the run's values.
            problems.append(Problem("", "warning", str(message)))

    with warnings.catch_warnings():
        for category in _OUR_WARNINGS:
            warnings.simplefilter("always", category)
        warnings.showwarning = keep
        yield


def _announce(text: str) -> None:
    print(printable(text), file=sys.stderr)
