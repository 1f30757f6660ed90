"""From a package to its plan, and what a policy or a pull request's check finds wrong with that."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from fractions import Fraction

from kfp_resources.package.formats import PackageFile, features_in
from kfp_resources.package.ir import graph_in
from kfp_resources.package.ir_graph import at
from kfp_resources.package.manifests import copied
from kfp_resources.plan.argo.workflow import Workflow
from kfp_resources.plan.ir import IrPipeline
from kfp_resources.plan.local import LocalRunner
from kfp_resources.plan.model import Plan, Pod, Problem
from kfp_resources.plan.peak import Gap, Together, most_at_once, requests_of, rounded
from kfp_resources.plan.tasks import Pipeline
from kfp_resources.plan.values import Json, is_unknown
from kfp_resources.plan.walker import Walker
from kfp_resources.sizes.kubernetes import format_quantity, is_extended_resource
from kfp_resources.sizes.mark import is_gpu
from kfp_resources.sizes.policy import HOURLY_COST, Policy

_RECOMPILE = "If another compiler wrote the package, use this version's kfp_resources.Compiler."
_PLACEMENT = ("gpu type", "node selector", "toleration")  # The settings that tell a GPU's type.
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
    """What a package would create, as it stands.

    Args:
        parameters: Pipeline parameters, as text.
        outputs: Steps' outputs, by ``STEP.OUTPUT`` or Argo's name for them.
        runner: Runs the steps whose outputs are needed and not given.
        policy: What to hold its pods against.
        just_compiled: Whether our compiler has just written it, so that compiling is no remedy.
    """
    with package.reading():
        pipeline: Pipeline
        if workflow := package.workflow:
            pipeline, needs_kubernetes = Workflow(workflow), True
        else:
            graph = graph_in(copied(package.documents))
            pipeline = IrPipeline(graph)
            needs_kubernetes = "kubernetes" in at(graph.platform, "platforms")
        plan = Walker(pipeline, outputs, runner).walk(parameters)
        for feature in features_in(workflow["spec"], _UNFOLLOWED) if workflow else ():
            message = f"Argo's {feature} is not something that KFP writes, so it is not followed"
            plan.problems.append(Problem("", "warning", message))
            plan.schedule = Together([plan.schedule, Gap(f"Argo's {feature}")])
    for i, found in enumerate(plan.problems):
        if found.is_compiler_fault and not just_compiled:
            plan.problems[i] = replace(found, message=f"{found.message} {_RECOMPILE}")
    plan.engine = "kfp2" if workflow is None else "argo"
    for step, name in plan.vertex_accelerators.items() if needs_kubernetes else ():
        problem = f"{name} works only on Vertex AI, and the package has settings for Kubernetes"
        message = f"accelerator type: {problem}. Use a resource's name such as nvidia.com/gpu."
        plan.problems.append(Problem(step, "warning", message))
    plan.problems += _policy_problems(plan, policy, just_compiled)
    _add_cost(plan, policy)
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


def _add_cost(plan: Plan, policy: Policy) -> None:
    """Works out what an hour at the peak costs, with each type of GPU at its own price."""
    has_card_prices = any(card.price is not None for card in policy.cards.values())
    if not policy.prices and not has_card_prices:
        return

    def cost_of_devices(spec: Json) -> dict[str, Fraction]:
        devices = {r: count for r, count in requests_of(spec).items() if is_extended_resource(r)}
        cost = Fraction(0)
        if (price := _card_price(spec, policy)) is not None:
            cost = Fraction(price) * sum(devices.pop(r) for r in list(devices) if is_gpu(r))
        return {HOURLY_COST: cost + Fraction(policy.hourly_cost(devices) or 0)}

    cost, at_peak = Fraction(0), plan.peak.at_least
    if has_card_prices:
        cost = most_at_once(plan.schedule, cost_of_devices).get(HOURLY_COST, cost)
        at_peak = {r: amount for r, amount in at_peak.items() if not is_extended_resource(r)}
    plan.hourly_cost = round(float(cost) + (policy.hourly_cost(at_peak) or 0), 4)
    pending = (s.field for each in plan.entries for s in each.sources if is_unknown(s.value))
    has_unknown_type = has_card_prices and any(name in x for x in pending for name in _PLACEMENT)
    plan.cost_may_rise = has_unknown_type or bool(plan.peak.unknowns)


def _card_price(spec: Json, policy: Policy) -> float | None:
    """The price of the GPU type that a pod is placed for. The one with the most labels wins."""
    labels, tolerations = spec.get("nodeSelector") or {}, spec.get("tolerations") or ()
    fits = {}
    for name, nodes in policy.gpu_types.items():
        fit = len(nodes.node_selector), sum(each in tolerations for each in nodes.tolerations)
        if any(fit) and nodes.node_selector.items() <= labels.items():
            fits[name] = fit
    return policy.cards[max(fits, key=fits.__getitem__)].price if fits else None


def budget_problems(plan: Plan, policy: Policy, when: str = "") -> list[Problem]:
    """An error for each part of the peak that is above the budget, and a warning if it may be."""
    problems = []
    for name, most in policy.budget.items():
        if name == HOURLY_COST:
            peak, is_open = plan.hourly_cost or 0, plan.cost_may_rise
            what, allowed = f"an hour at the peak costs {peak:,.2f}", f"{most:,.2f}"
        else:
            amount = plan.peak.at_least.get(name, Fraction(0))
            peak, is_open = float(amount), plan.peak.may_rise(name)
            size, allowed = rounded(
                *(format_quantity(name, Fraction(str(x))) for x in (amount, most))
            )
            what = f"the peak of {name} is {size}"
        if peak > most:
            remedy = "Ask for less, or run fewer steps at once"
            message = f"budget: {when}{what}, and the policy allows {allowed}. {remedy}."
            problems.append(Problem("", "error", message))
        elif is_open:
            message = (
                f"budget: {when}{what} so far, and may pass the policy's {allowed} in the run."
            )
            problems.append(Problem("", "warning", message))
    return problems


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
                yield replace(Problem.of(each.step, error), severity="warning")
