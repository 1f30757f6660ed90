"""What a policy, and a pull request's check, find wrong with a finished plan."""

from __future__ import annotations

from collections.abc import Iterator

from kfp_resources.plan.model import Plan, Pod, Problem
from kfp_resources.plan.values import is_unknown
from kfp_resources.sizes.policy import Policy


def policy_problems(plan: Plan, policy: Policy, just_compiled: bool) -> Iterator[Problem]:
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
