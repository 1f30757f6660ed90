"""KFP's conditions, and the faults that a compiler can leave in the IR."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator

from kfp_resources.errors import ResourceError, quote
from kfp_resources.package.ir_graph import PARAMETER, Node, constant_in
from kfp_resources.package.manifests import leaves
from kfp_resources.plan.ir_pods import chosen_words
from kfp_resources.plan.ir_values import Inputs, dangling, find_input, typed_text
from kfp_resources.plan.model import CompilerFault, Problem
from kfp_resources.plan.tasks import Comparison
from kfp_resources.plan.values import Scope, is_unknown
from kfp_resources.pod.sizing_step import COUNT, CPU_AND_MEMORY, TYPE
from kfp_resources.sizes.formula import COMPARISONS
from kfp_resources.sizes.text import Unknown

_INPUT = r"inputs\.parameter_values\['([^']+)'\]"
_LITERAL = r"""'[^']*'|"(?:\\.|[^"\\])*"|true|false|-?[0-9][-+.e0-9]*"""
_OPERAND = rf"(?:(?:int|double)\()*(?:{_INPUT}|{_LITERAL})\)*"
_COMPARISON = re.compile(
    rf"(?P<not>!\()?(?P<left>{_OPERAND}) (?P<sign>[=!<>]=|[<>]) (?P<right>{_OPERAND})(?: && |$)"
)
_CHANNEL = re.compile(r"\{\{channel:[^{}]*\}\}")
# The launcher fills in ``{{$...}}`` in a command, and nothing does in a pod's metadata.
_ANY_PLACEHOLDER = re.compile(r"\{\{(channel:|\$)[^{}]*\}\}")


def decide(condition: str, inputs: Scope, needed: bool) -> bool | Unknown:
    """Whether a condition holds, or its text if only the run will tell."""
    verdicts = []
    for comparison in _parts(condition):
        verdicts.append(_holds(comparison, inputs, needed))
        if verdicts[-1] is False:
            return False
    if verdicts and None not in verdicts:
        return True
    bare = re.sub(rf"(?:int|double)\(({_INPUT}|[-.0-9]+)\)", r"\1", condition)
    return Unknown(re.sub(_INPUT, lambda match: find_input(inputs, match[1]).name, bare))


def comparisons(condition: str) -> list[Comparison]:
    """The parts of a condition that compare a value with a literal."""
    return [
        Comparison(
            part["left"], part["sign"], _operand(part["right"], {}, False), bool(part["not"])
        )
        for part in _parts(condition)
        if not re.search(_INPUT, part["right"])
    ]


def _parts(condition: str) -> list[re.Match[str]]:
    """The comparisons that a condition joins; none if it holds anything else."""
    parts = list(_COMPARISON.finditer(condition))
    return parts if "".join(part[0] for part in parts) == condition else []


def _holds(comparison: re.Match[str], inputs: Scope, needed: bool) -> bool | None:
    sides = [_operand(comparison[side], inputs, needed) for side in ("left", "right")]
    if is_unknown(sides):
        return None
    try:
        return COMPARISONS[comparison["sign"]](*sides) != bool(comparison["not"])
    except TypeError:
        problem = f"its condition cannot compare {sides[0]!r} with {sides[1]!r}"
        raise ResourceError(problem, "Give both the same type") from None


def _operand(text: str, inputs: Scope, needed: bool) -> object:
    bare = re.sub(r"^((int|double)\()+|\)+$", "", text)
    if match := re.fullmatch(_INPUT, bare):
        value = find_input(inputs, match[1]).data(needed)
        if text.startswith("double(") and isinstance(value, str) and not is_unknown(value):
            return json.loads(typed_text(value, "NUMBER_DOUBLE"))
        return int(value) if isinstance(value, float) and "int(" in text else value
    return bare[1:-1] if bare.startswith("'") else json.loads(bare)


def dangling_inputs(skipped: Node) -> Iterator[Problem]:
    """Warns of the inputs that nothing supplies, in a branch that this run does not take."""
    for node in skipped.below():
        for source in node.inputs().values():
            name = source.get("componentInputParameter")
            if name and name not in node.dag.declared():
                error = dangling(name)
                error.problem = f"if its condition held, {error.problem}"
                yield Problem.of(node.name, error, "warning")


def shared_containers(root: Node) -> Iterator[Problem]:
    """The backend stores an interface under the hash of its container, and keeps the first."""
    first: dict[str, Node] = {}
    for node in root.below():
        if not node.has_pod or root.graph.is_for_vertex:
            continue
        other = first.setdefault(json.dumps(node.container, sort_keys=True), node)
        stored, own, passed = other.declared(), node.declared(), node.inputs().keys()
        breaks = (
            other.component.get("outputDefinitions") != node.component.get("outputDefinitions")
            or any(not stored[port].get("isOptional") for port in stored.keys() - passed)
            or any(
                stored[port].get("parameterType") != own[port].get("parameterType")
                for port in passed & stored.keys() & own.keys()
            )
        )
        differs = breaks or any(stored.get(port) != own[port] for port in own.keys() - passed)
        if differs and other.component_name != node.component_name:
            problem = (
                f"it has the same container as {other.name} but other inputs or outputs, and KFP's"
                f" backend would give it those of {other.name}"
            )
            error = CompilerFault(problem, "Make the two differ in an argument or a variable")
            yield Problem.of(node.name, error, "error" if breaks else "warning")


def unfilled_placeholders(node: Node) -> Iterator[Problem]:
    """Run-time values that KFP has written as text where the backend fills in nothing."""
    for path, value in leaves({**node.container, **node.settings}):
        pattern = _ANY_PLACEHOLDER if path[0] == "podMetadata" else _CHANNEL
        if match := pattern.search(f"{path[-1]}{value}"):
            problem = f"nothing would fill in the placeholder {quote(match[0])}"
            label = ".".join(key for key in path if isinstance(key, str))
            yield Problem.of(node.name, ResourceError(problem, "Write a literal here", field=label))


def argument_faults(node: Node, inputs: Inputs) -> Iterator[Problem]:
    """Warns of the arguments that a step would not get, and of what is wrong with its sizes."""
    for warning in filter(None, (value.warning for value in inputs.values())):
        yield Problem(node.name, "warning", f"memory: {warning}.")
    declared, passed = node.declared(), node.inputs()
    # The stock compiler passes a run-time size as an argument named after its field.
    for port in (*CPU_AND_MEMORY, COUNT, TYPE):
        if port in declared and PARAMETER.fullmatch(str(constant_in(passed.get(port, {})))):
            problem = f"its size has taken the place of its own argument {port}"
            yield Problem.of(node.name, CompilerFault(problem, "Rename the argument"), "warning")
    if node.graph.is_for_vertex or not (defaults := declared.keys() - passed.keys()):
        return
    # The driver fills in a command before the launcher adds the defaults. It leaves to the
    # launcher any word that names an output.
    words = [*node.container.get("command", []), *node.container.get("args", [])]
    for word in chosen_words(words, {port: inputs[port] for port in passed}):
        for port in PARAMETER.findall(word) if "$.outputs" not in word else ():
            if port in defaults:
                problem = f"the driver of KFP 2.17 fails on a default in a command, as for {port}"
                yield Problem.of(node.name, CompilerFault(problem, "Pass the argument"), "warning")
