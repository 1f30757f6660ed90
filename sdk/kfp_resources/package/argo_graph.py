"""A workflow's templates and the calls between them: where a step's inputs come from."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from kfp_resources.engines.guards import INPUT_TAG as INPUT_TAG
from kfp_resources.errors import ResourceError
from kfp_resources.package.model import Json

INPUT = "inputs.parameters."
PARAMETER = "workflow.parameters."
# An input that takes a guard's result. KFP's own names start with a letter.
GUARD_INPUT = re.compile("_[0-9]+")

_LONE_TAG = re.compile(r"\{\{\s*([-.\w]+)\s*\}\}")
_READ_INPUT = re.compile(r"inputs\.parameters(?:\.|\[\\?')([-\w]+)")
_GUARD_VARIABLE = re.compile(
    r"(?:inputs|workflow|(?:tasks|steps)\['[^']*'\]\.outputs)\.parameters\['[^']*'\]"
)


def tag(variable: str) -> str:
    return "{{" + variable + "}}"


def variable_in(text: object) -> str:
    """The variable of a text that is one plain tag. Any other text has none."""
    match = _LONE_TAG.fullmatch(str(text))
    return match[1] if match else ""


def variables_of_guard(text: str) -> list[str]:
    """What a guard reads, such as ``tasks.measure.outputs.parameters.measure-cpu``."""
    found = dict.fromkeys(_GUARD_VARIABLE.findall(text))
    return [each.replace("['", ".").replace("']", "") for each in found]


def tasks_of(template: Json) -> list[Json]:
    if "dag" in template:
        return list(template["dag"].get("tasks") or [])
    return [step for group in template.get("steps") or [] for step in group]


def ports(owner: Json, side: str, kind: str = "parameters") -> list[Json]:
    """The inputs or outputs of a template, or the arguments of a task."""
    section = owner.get(side)
    return (section and section.get(kind)) or []


def port(owner: Json, side: str, name: str, kind: str = "parameters") -> Json | None:
    for each in ports(owner, side, kind):
        if each["name"] == name:
            return each
    return None


def set_parameters(owner: Json, side: str, parameters: list[Json]) -> None:
    """Replaces a template's parameters or a task's, and leaves nothing empty behind."""
    section = owner.get(side) or {}
    # KFP lists them before the artifacts, but for outputs that it has added later.
    if side != "outputs" or "parameters" not in section:
        section = {"parameters": [], **section}
    section["parameters"] = parameters
    if not parameters:
        del section["parameters"]
    if section:
        owner[side] = section
    else:
        owner.pop(side, None)


def add_parameter(owner: Json, side: str, parameter: Json) -> None:
    """Adds a parameter where KFP would list it, which is by name."""
    present = ports(owner, side)
    later = (i for i, each in enumerate(present) if each["name"] > parameter["name"])
    place = next(later, len(present))
    set_parameters(owner, side, [*present[:place], parameter, *present[place:]])


def annotations_of(template: Json) -> Json:
    return (template.get("metadata") or {}).get("annotations") or {}


def annotate(template: Json, key: str, text: str) -> None:
    template.setdefault("metadata", {}).setdefault("annotations", {})[key] = text


def take_annotation(template: Json, key: str) -> Json:
    """Removes an annotation, and returns its JSON."""
    annotations = annotations_of(template)
    if key not in annotations:
        return {}
    try:
        data: Json = dict(json.loads(annotations.pop(key)))
    except (ValueError, TypeError):
        problem = f"its annotation {key} cannot be read"
        raise ResourceError(problem, "Compile it again", step=template["name"]) from None
    if not annotations:
        del template["metadata"]["annotations"]
    if not template["metadata"]:
        del template["metadata"]
    return data


class Caller(NamedTuple):
    """A task that calls a template, and the name of the DAG that the task is in."""

    dag: str
    task: Json


class Origin(NamedTuple):
    """Where a value is made.

    Attributes:
        step: The step that outputs it, or whose output its loop runs over. It may be empty.
        name: Its name there, or else that of the parameter or the item.
        item: For a loop's item, Argo's variable, such as ``item.cpu``.
        known: What it is known to be before the run: a default, or a literal loop's items.
    """

    step: str
    name: str
    item: str = ""
    known: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.step}.{self.name}" if self.step else self.name


class Graph:
    """Looks up and edits the wiring of a workflow's ``spec``.

    Attributes:
        callers: Each template's callers. The first is not a recursive call.
        parameters: Each of the workflow's parameters, with its default or None.
    """

    def __init__(self, spec: Json) -> None:
        self.spec = spec
        self.templates: dict[str, Json] = {each["name"]: each for each in spec["templates"]}
        self.parameters = {each["name"]: each.get("value") for each in ports(spec, "arguments")}
        self.roots = [spec[key] for key in ("entrypoint", "onExit") if spec.get(key)]
        self.callers: dict[str, list[Caller]] = defaultdict(list)
        self._tasks: dict[tuple[str, str], Json] = {}
        self._origins: dict[tuple[str, str, str], Origin] = {}
        for name in self._outermost_first():
            for task in tasks_of(self.templates[name]):
                self._tasks[name, task["name"]] = task
                if "template" in task and "templateRef" not in task:
                    self.callers[task["template"]].append(Caller(name, task))

    def origin(self, template: str, name: str, kind: str = "parameters") -> Origin:
        """Follows an input up through the DAGs around its template."""
        key = template, name, kind
        if key not in self._origins:
            self._origins[key] = self._follow(*key)
        return self._origins[key]

    def _follow(self, template: str, name: str, kind: str) -> Origin:
        is_conditional = False
        for dag, task in self._calls_around(template):
            passed = port(task, "arguments", name, kind) or {}
            raw = (passed.get("raw") or {}).get("data")
            variable = variable_in(passed.get("value") or passed.get("from") or raw)
            if variable.partition(".")[0] == "item":
                # A condition inside the loop may skip the items that would be refused.
                return self._item(dag, task, name, variable, is_conditional)
            if not variable.startswith("inputs."):
                return self._origin_in(dag, variable) if variable else Origin("", name)
            is_conditional = is_conditional or "when" in task
            _, kind, name = variable.split(".", 2)
        return self._origin_in(template, PARAMETER + name)

    def guard_of(self, template: str, name: str) -> tuple[str, Json | None, str, str]:
        """Where an input's guard is: the template, any task in it, the port's name and the text."""
        for dag, task in self._calls_around(template):
            text = str((port(task, "arguments", name) or {}).get("value"))
            if not (variable := variable_in(text)):
                return dag, task, name, text
            template, name = dag, variable.removeprefix(INPUT)
        default = (port(self.templates[template], "inputs", name) or {}).get("value")
        return template, None, name, str(default)

    def operand_of(self, template: str, name: str) -> str | None:
        """The name of the value that an input's guard reads, if it reads just one."""
        variables = variables_of_guard(self.guard_of(template, name)[-1])
        return variables[0].rpartition(".")[2] if len(variables) == 1 else None

    def may_repeat(self, template: str) -> bool:
        """Whether one run can call a template twice: in a loop, by recursion or from two tasks."""
        for _, task in self._calls_around(template):
            if task.get("withItems") or task.get("withParam") or self.callers[task["template"]][1:]:
                return True
        return any(self.callers[root] for root in self.roots)

    def remove_guards(self) -> None:
        for template in self.templates.values():
            owners = [(task, "arguments") for task in tasks_of(template)]
            for owner, side in [(template, "inputs"), *owners]:
                _remove(owner, side, {each["name"] for each in guard_ports(owner, side)})

    def wire(self, template: str, name: str) -> None:
        """Gives a template an input by KFP's convention, unless it has it."""
        if port(self.templates[template], "inputs", name):
            return
        if not self.callers[template] and name not in self.parameters:
            problem = f"it reads the value {name}, which nothing passes to it"
            raise ResourceError(problem, "Compile the pipeline again from its source")
        self._origins.clear()
        add_parameter(self.templates[template], "inputs", {"name": name})
        for caller in self.callers[template]:
            variable = self._by_convention(caller, name)
            add_parameter(caller.task, "arguments", {"name": name, "value": tag(variable)})
            if variable.startswith(INPUT):
                self.wire(caller.dag, name)

    def unwire(self, inputs: Mapping[str, Collection[str]]) -> None:
        """Takes away inputs that nothing reads any more, wherever `wire` can put them back.

        Args:
            inputs: Those that may be spare, by template.
        """
        while inputs:
            further_out: dict[str, set[str]] = defaultdict(set)
            for name, candidates in inputs.items():
                template = self.templates[name]
                unread = set(candidates) - set(_READ_INPUT.findall(str(template)))
                spare = {each for each in unread if self._is_conventional(name, each)}
                _remove(template, "inputs", spare)
                for dag, task in self.callers[name] if spare else ():
                    _remove(task, "arguments", spare)
                    further_out[dag] |= spare
            inputs = further_out

    def _calls_around(self, template: str) -> Iterator[Caller]:
        """The call of a template, that of the DAG around it, and so on outwards."""
        seen = set(self.roots)
        while template not in seen and self.callers[template]:
            seen.add(template)
            yield self.callers[template][0]
            template = self.callers[template][0].dag

    def _outermost_first(self) -> Iterable[str]:
        names = [root for root in self.roots if root in self.templates]
        seen = set(names)
        for name in names:  # The list grows as each DAG is opened.
            for task in tasks_of(self.templates[name]):
                if (callee := task.get("template")) in self.templates and callee not in seen:
                    seen.add(callee)
                    names.append(callee)
        return dict.fromkeys([*names, *self.templates])

    def _origin_in(self, dag: str, variable: str) -> Origin:
        """The origin of one of a DAG's variables."""
        match variable.split("."):
            case ["inputs", kind, name]:
                return self.origin(dag, name, kind)
            case ["workflow", "parameters", name]:
                default = self.parameters.get(name)
                return Origin("", name, known=() if default in (None, "") else (str(default),))
            case [_, task, "outputs", kind, name] if (dag, task) in self._tasks:
                maker = self._tasks[dag, task].get("template", task)
                output = port(self.templates.get(maker, {}), "outputs", name, kind) or {}
                inner = output.get("from") or (output.get("valueFrom") or {}).get("parameter")
                if inner and maker != dag:
                    return self._origin_in(maker, variable_in(inner))
                return Origin(maker, name.removeprefix(f"{maker}-"))
        return Origin("", variable)

    def _item(self, dag: str, task: Json, name: str, variable: str, may_skip: bool) -> Origin:
        step = self._origin_in(dag, variable_in(task.get("withParam"))).step
        values = [] if may_skip else task.get("withItems") or []
        if key := variable.partition(".")[2]:
            values = [each[key] for each in values if isinstance(each, dict) and key in each]
        texts = [each if isinstance(each, str) else json.dumps(each) for each in values]
        known = tuple(text for text in texts if "{{" not in text)
        return Origin(step, name.removeprefix(f"{step}-"), variable, known)

    def _by_convention(self, caller: Caller, name: str) -> str:
        """The output of that name of a task that the caller waits for, or else its DAG's input."""
        for other in caller.task.get("dependencies") or []:
            maker = self._tasks.get((caller.dag, other), {}).get("template")
            if port(self.templates.get(str(maker), {}), "outputs", name):
                return f"tasks.{other}.outputs.parameters.{name}"
        return INPUT + name

    def _is_conventional(self, template: str, name: str) -> bool:
        if port(self.templates[template], "inputs", name) != {"name": name}:
            return False
        if not self.callers[template]:
            return name in self.parameters
        for caller in self.callers[template]:
            usual = {"name": name, "value": tag(self._by_convention(caller, name))}
            if port(caller.task, "arguments", name) != usual:
                return False
        return True


def guard_ports(owner: Json, side: str) -> Iterator[Json]:
    return (each for each in ports(owner, side) if GUARD_INPUT.fullmatch(each["name"]))


def _remove(owner: Json, side: str, names: Collection[str]) -> None:
    if names:
        set_parameters(owner, side, [x for x in ports(owner, side) if x["name"] not in names])
