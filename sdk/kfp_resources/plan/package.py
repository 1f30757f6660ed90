"""From a package to its plan, and what a policy or a pull request's check finds wrong with that."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from fractions import Fraction

from kfp_resources.package.formats import PackageFile, features_in
from kfp_resources.package.ir import graph_in
from kfp_resources.plan.amounts import most_at_once
from kfp_resources.plan.argo.workflow import Workflow
from kfp_resources.plan.ir import IrPipeline
from kfp_resources.plan.local import LocalRunner
from kfp_resources.plan.model import Plan, Pod, Problem
from kfp_resources.plan.schedule import Gap, Together
from kfp_resources.plan.values import Json, is_unknown
from kfp_resources.plan.walker import Walker
from kfp_resources.sizes.kubernetes import format_quantity, is_extended_resource, pod_totals
from kfp_resources.sizes.policy import HOURLY_COST, Policy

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
    plan.engine = "kfp2" if workflow is None else "argo"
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


def hourly_cost(plan: Plan, policy: Policy) -> float | None:
    """What an hour at the peak costs, with each type of GPU at its own price."""
    prices = {name: card.price for name, card in policy.cards.items() if card.price is not None}
    if not prices:
        return round(policy.hourly_cost(plan.peak.at_least) or 0, 4) if policy.prices else None

    def cost_of_devices(spec: Json) -> dict[str, Fraction]:
        devices = {r: count for r, count in pod_totals(spec).items() if is_extended_resource(r)}
        labels = (spec.get("nodeSelector") or {}).items()
        for name, price in prices.items():
            if (own := policy.gpu_types[name].node_selector) and own.items() <= labels:
                return {HOURLY_COST: Fraction(price) * sum(devices.values())}
        return {HOURLY_COST: Fraction(policy.hourly_cost(devices) or 0)}

    others = {r: x for r, x in plan.peak.at_least.items() if not is_extended_resource(r)}
    devices = most_at_once(plan.schedule, cost_of_devices).get(HOURLY_COST, 0)
    return round(float(devices) + (policy.hourly_cost(others) or 0), 4)


def budget_problems(plan: Plan, policy: Policy) -> Iterator[Problem]:
    """An error for each part of the peak that is above the budget, and a warning if it may be."""
    for name, most in policy.budget.items():
        if name == HOURLY_COST:
            peak, is_open = plan.hourly_cost or 0, bool(plan.peak.unknowns)
            what, allowed = f"an hour at the peak costs {peak:,.2f}", f"{most:,.2f}"
        else:
            amount = plan.peak.at_least.get(name, Fraction(0))
            peak, is_open = float(amount), name in plan.peak.unbounded
            what = f"the peak of {name} is {format_quantity(name, amount)}"
            allowed = format_quantity(name, Fraction(str(most)))
        if peak > most:
            remedy = "Ask for less, or run fewer steps at once"
            message = f"budget: {what}, and the policy allows {allowed}. {remedy}."
            yield Problem("", "error", message)
        elif is_open:
            message = f"budget: {what} so far, and may pass the policy's {allowed} in the run."
            yield Problem("", "warning", message)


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
