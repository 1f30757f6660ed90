"""From a package to its plan, and what a policy or a pull request's check finds wrong with that."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from kfp_resources.package.formats import PackageFile, features_in
from kfp_resources.package.ir import graph_in
from kfp_resources.plan.argo.workflow import Workflow
from kfp_resources.plan.ir import IrPipeline
from kfp_resources.plan.local import LocalRunner
from kfp_resources.plan.model import Plan, Pod, Problem
from kfp_resources.plan.schedule import Gap, Together
from kfp_resources.plan.values import is_unknown
from kfp_resources.plan.walker import Walker
from kfp_resources.sizes.policy import Policy

_RECOMPILE = "If another compiler wrote the package, use this version's kfp_resources.Compiler."
# What a workflow written by hand may use to start pods, and the plan passes over.
_UNFOLLOWED = ("withSequence", "depends", "daemon", "hooks", "onExit")


def plan_package(
    package: PackageFile,
    parameters: Mapping[str, str],
    outputs: Mapping[str, str],
    runner: LocalRunner | None,
    policy: Policy,
    just_compiled: bool,
) -> Plan:
    """What a package would create, as it stands. Its documents are not fit to write afterwards.

    Args:
        parameters: Pipeline parameters, as text.
        outputs: Steps' outputs, by ``STEP.OUTPUT`` or Argo's name for them.
        runner: Runs the steps whose outputs are needed and not given.
        policy: What to hold its pods against.
        just_compiled: Whether our compiler has just written it, so that compiling is no remedy.
    """
    with package.reading():
        workflow = package.workflow
        pipeline = (
            IrPipeline(graph_in(package.documents)) if workflow is None else Workflow(workflow)
        )
        plan = Walker(pipeline, outputs, runner, "" if just_compiled else _RECOMPILE).walk(
            parameters
        )
        for feature in features_in(workflow["spec"], _UNFOLLOWED) if workflow else ():
            message = f"Argo's {feature} is not something that KFP writes, so it is not followed"
            plan.problems.append(Problem("", "warning", message))
            plan.schedule = Together([plan.schedule, Gap(f"Argo's {feature}")])
    plan.problems += _policy_problems(plan, policy, just_compiled)
    return plan


def strict_problems(plan: Plan) -> Iterator[Problem]:
    """Errors for what passes without ``--strict``."""
    for name in plan.missing_parameters:
        yield Problem("", "error", f"parameter {name}: it has no default. Give it with -p.")
    for each in plan.entries:
        for source in each.sources:
            if is_unknown(source.value):
                message = f"{source.field}: it is not yet known (from {source.origin})."
                yield Problem(each.step, "error", message)
    if any(problem.severity == "warning" for problem in plan.problems):
        yield Problem("", "error", "--strict allows no warnings.")


def _policy_problems(plan: Plan, policy: Policy, just_compiled: bool) -> Iterator[Problem]:
    """Errors for sizes above the ceiling, and warnings for defaults that a package lacks."""
    for each in plan.entries if policy.ceiling or policy.defaults else ():
        specs = {"": each.spec} if isinstance(each, Pod) else {w.role: w.spec for w in each.pods}
        for role, spec in specs.items():
            place = f"role '{role}', " if role else ""
            for error in policy.breaches(spec):
                error.field = f"{place}{error.field}"
                error.remedy = "Lower it" if just_compiled else error.remedy
                yield Problem.of(each.step, error)
            for error in () if just_compiled else policy.missing_defaults(spec):
                error.field = f"{place}{error.field}"
                yield Problem.of(each.step, error, "warning")
