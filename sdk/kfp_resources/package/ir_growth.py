"""Growth on KFP 2: a recipe for each way that steps grow, and the one step that applies them.

The IR has no place for growth, so the container keeps the sizes that it runs at without, and the
recipe's expressions work out each attempt's from the patch that the driver has made of those.
It adds about 0.3 KB to the package for each step that grows.
"""

from __future__ import annotations

import hashlib
import json
import re
import warnings
from collections.abc import Collection
from dataclasses import replace
from functools import lru_cache

from kfp_resources.engines import argo, growth
from kfp_resources.engines.argo import Chain
from kfp_resources.errors import PackageWarning, ResourceError
from kfp_resources.package import growth_step, ir_step
from kfp_resources.package.ir_graph import INPUT_PREFIX, Graph, Node, parameter, unique_name
from kfp_resources.package.ir_sizing import helper_container
from kfp_resources.package.ir_step import Step
from kfp_resources.package.model import Json
from kfp_resources.pod import recorder
from kfp_resources.pod.growth import (
    GROWTH_KEY,
    NEED_VARIABLE,
    OPTIONAL,
    PATCH_INPUT,
    REQUIRED,
    SIZES_INPUT,
    STEP_NAME,
    Recipe,
)
from kfp_resources.pod.sizing_step import UP_TO
from kfp_resources.sizes.formula import quantity
from kfp_resources.sizes.mark import CEILING, Grow, Mark, Place
from kfp_resources.sizes.policy import Policy
from kfp_resources.sizes.size import Size

MEMORY_VARIABLE = "KFP_RESOURCES_MEMORY"  # Of `expose`.
UP_TO_INPUT = INPUT_PREFIX + UP_TO  # The task's input for a run-time `up_to`.

_LIMIT = Place("limits", "memory")
_MOST = "memory-most"  # The DAG's input for any other, in bytes.
_PATCH = argo.parameter(PATCH_INPUT)


def is_growth_step(node: Node) -> bool:
    return NEED_VARIABLE in ir_step.variables(node.container)


def can_grow(node: Node) -> bool:
    """Whether a task's sizes are those of its own pod."""
    return node.has_pod and not passes_sizes_on(node.component)


def passes_sizes_on(component: Json) -> bool:
    """Whether a component takes its sizes as a ``dsl.TaskConfig`` and not for its own pod."""
    passed = component.get("taskConfigPassthroughs", [])
    return any(each.get("field") == "RESOURCES" and not each.get("applyToTask") for each in passed)


def settle(step: Step, is_for_vertex: bool) -> None:
    """Checks a step's growth, and leaves in its mark the limit that it has if growth is off.

    A limit that was learnt goes back to the author's. The recipe lowers it again, to the request.

    Args:
        is_for_vertex: Whether the compile says so. Where the package only shows a sign of that, an
            author's growth stays, and fails a run there at its start.
    """
    mark = step.given
    if not mark.on_oom:
        return
    if mark.full_limit is not None:
        full = Size(mark.full_limit, mark.field(_LIMIT))
        limit = full.formula if full.refs or not full.is_lowered() else full.resolve()
        mark = replace(mark, limits={**mark.limits, "memory": limit})
    if step.asked.on_oom:
        _check(step, is_for_vertex)
    elif is_for_vertex or step.node.graph.is_for_vertex:
        warnings.warn(
            "Vertex AI cannot retry a step with more memory, so no step grows and no limit is"
            " lowered. Use a policy without on_oom, and sizes without limits, for it.",
            PackageWarning,
            stacklevel=2,
        )
        notes = {k: x for k, x in mark.notes.items() if k != _LIMIT or mark.full_limit is None}
        mark = replace(mark, on_oom=None, full_limit=None, notes=notes)
    step.given = mark


def _check(step: Step, is_for_vertex: bool) -> None:
    if is_for_vertex:
        problem = "growth needs KFP's open-source backend, and sizing steps are for Vertex AI"
        remedy = "Take it out or, for that backend, compile without sizing steps"
        raise ResourceError(problem, remedy, field="on_oom")
    if not step.can_grow:
        problem = "its sizes are not those of its own pod, so a retry cannot raise them"
        raise ResourceError(problem, "Take it out", field="on_oom")
    mark = step.given
    sizes = [size for place, size in mark.sizes().items() if place.resource == "memory"]
    if not sizes:
        raise ResourceError("there is no memory size to grow", "Set one", field="on_oom")
    most = _literal_most(mark.on_oom)
    for size in sizes:
        if most is not None and not size.refs and size.amount() > most:
            problem = f"{CEILING.format(most)} is below the {size.label}, {size.resolve()}"
            raise ResourceError(problem, "Raise up_to or start smaller", field=CEILING.label)


def prepare(steps: Collection[Step], policy: Policy) -> Json | None:
    """Notes each step's recipe beside its marks. Returns the growth step's container, if any."""
    recipes, need = {}, OPTIONAL
    for step in steps:
        if grow := step.given.on_oom:
            most = _literal_most(grow)
            name, recipe = _recipe(
                grow.factor,
                grow.retries,
                tuple(grow.exit_codes),
                has_literal_most=most is not None,
                is_lowered=step.given.full_limit is not None,
                told=_told(step.given, step.spec),
                is_recorded=recorder.MARKER in step.command(),
            )
            recipes[name] = recipe
            arguments = {} if most is None else {_MOST: str(most)}
            step.extras[GROWTH_KEY] = {"recipe": name, "arguments": arguments}
            need = REQUIRED if step.asked.on_oom else need
    if not recipes:
        return None
    return helper_container(growth_step.__name__, policy) | {
        "args": growth_step.arguments(recipes),
        "env": [{"name": NEED_VARIABLE, "value": need}],
    }


def run_first(graph: Graph, container: Json) -> None:
    """Adds the growth step, and has all other tasks come after it."""
    tasks = dict(graph.root.children)
    name = unique_name(STEP_NAME, tasks)
    component = {"executorLabel": graph.add_executor(f"exec-{name}", {"container": container})}
    reference = graph.add_component(f"comp-{name}", component)
    task = {"taskInfo": {"name": name}, "cachingOptions": {}, "componentRef": reference}
    graph.root.add_child(name, task)
    # The backend has an importer wait for nothing, and an exit task run after each of its waits.
    able = {k for k, x in tasks.items() if (x.container or x.is_dag) and not x.always_runs}
    for node in (tasks[each] for each in able):
        if not node.waits & able:
            node.set_waits({*node.waits, name})


def retry_rule_of(node: Node, recipe: str) -> Json | None:
    """The retry strategy that the nearest growth step gives a task's pod."""
    for dag in node.around():
        if (step := dag.children.get(STEP_NAME)) and is_growth_step(step):
            found = growth_step.unpacked(step.container["args"][0]).get(recipe)
            return found.template["retryStrategy"] if found else None
    return None


def _literal_most(grow: Grow | None) -> int | None:
    """The most bytes that an attempt gets; None if the run decides that."""
    if grow is None or grow.up_to is None:
        return CEILING.most
    return None if any(quantity(grow.up_to).refs()) else Size(grow.up_to, CEILING).amount()


def _told(mark: Mark, container: Json) -> str:
    """The section whose memory `expose` tells the step; empty if it tells none."""
    exposed = mark.exposed(ir_step.variables(container)).get(MEMORY_VARIABLE)
    return exposed.place.section if exposed else ""


@lru_cache(maxsize=64)
def _recipe(
    factor: float,
    retries: int,
    exit_codes: tuple[int, ...],
    has_literal_most: bool,
    is_lowered: bool,
    told: str,
    is_recorded: bool,
) -> tuple[str, Recipe]:
    """A recipe, after its name. Steps that differ only in their sizes and bounds share one."""
    grow = Grow(factor, retries, exit_codes=exit_codes)
    most = f"asFloat({argo.parameter(_MOST)})" if has_literal_most else _run_time_most()
    firsts = {"limits": "requests" if is_lowered else "limits", "requests": "requests"}
    arguments = {SIZES_INPUT % each: _sizes(grow, firsts[each], most) for each in firsts}
    template = {
        "retryStrategy": growth.retry_rule(grow, behind_launcher=True),
        "podSpecPatch": _patch_of_attempt(grow, firsts, bool(told)),
    }
    if is_recorded:  # The IR has no such output, so only a step that grows can have it.
        template["outputs"] = {"parameters": [recorder.kept_output()]}
    container: Json = dict(growth.LOG_AS_MESSAGE)
    if told:
        source = {"resourceFieldRef": {"resource": f"{told}.memory"}}
        container["env"] = [{"name": MEMORY_VARIABLE, "valueFrom": source}]
    recipe = Recipe(arguments, template, container)
    return hashlib.sha256(json.dumps(recipe).encode()).hexdigest()[:8], recipe


def _sizes(grow: Grow, section: str, most: str) -> str:
    """The tag for `SIZES_INPUT`. A step that comes from the cache has no patch."""
    first = _bytes(f"sprig.dig('resources', '{section}', 'memory', '', #)")
    sizes = growth.sizes(_LIMIT.field(), grow, "#[0]", "#[1]")
    main = Chain(f"sprig.fromJson({_PATCH}).containers[0]")
    found = main.then(f"[{first}, {most}]", f"#[0] > 0 ? toJson({sizes}) : '[]'")
    return _tag(f"{_PATCH} == '' ? '[]' : {found}")


def _run_time_most() -> str:
    """Reads `UP_TO_INPUT` in the container ``#``, whose launcher is passed all of the inputs."""
    call = "sprig.fromJson(filter(#.command, {# contains 'parameterValues'})[0])"
    most = _bytes(f"{call}.inputs.parameterValues['{UP_TO_INPUT}']")
    return str(most.then(f"# > 0 ? # : {argo.number(CEILING.most)}"))  # An unset one is 0.


def _bytes(text: str) -> Chain:
    return Chain(text).then(argo.whole_amount(_LIMIT.field(), ""))


def _patch_of_attempt(grow: Grow, sections: Collection[str], is_told: bool) -> str:
    """The tag for the driver's patch, with a further tag in place of each memory size."""
    main, changes = "#.containers[0]", []
    for section in sections:
        sizes = argo.parameter(SIZES_INPUT % section)
        # The patch's JSON would escape the list's double quotes.
        size = growth.later_tag(f"sprig.replace('\"', {argo.string(chr(39))}, {sizes})", grow)
        change = f"sprig.set({main}.resources.{section}, 'memory', {size})"
        changes.append(f"{sizes} == '[]' ? '' : toJson({change})")
    if is_told:
        # The first size must give way to the template's variable. A second `env` changes nothing.
        unfilled = re.sub(r"[^-\w]", ".", parameter(INPUT_PREFIX + MEMORY_VARIABLE))
        word = f"{argo.matches(f'{MEMORY_VARIABLE}=[0-9]+|{unfilled}')} ? 'env' : #"
        others = f"filter({main}.env, {{#.name != '{MEMORY_VARIABLE}'}})"
        changes.append(f"sprig.set({main}, 'args', map({main}.args, {{{word}}}))")
        changes.append(f"sprig.set({main}, 'env', {others})")
    changed = f"[{', '.join(changes)}, toJson(#)][{len(changes)}]"
    return _tag(str(Chain(f"sprig.fromJson({_PATCH})").then(changed)))


def _tag(expression: str) -> str:
    return "{{=" + expression + "}}"
