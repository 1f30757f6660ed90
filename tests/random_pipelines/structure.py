"""Finds what a compiled package refers to but does not supply, from its documents alone."""

import json
import re


def faults_in(document):
    """What is wrong with the wiring of a KFP 2 pipeline or an Argo workflow, as sentences."""
    check = _workflow_faults if document.get("kind") == "Workflow" else _ir_faults
    left = re.findall(r"\{\{(?:channel|pipelineparam):.*?\}\}", json.dumps(document))
    return sorted({*check(document), *(f"the placeholder {each} is left" for each in left)})


def _at(mapping, *keys):
    for key in keys:
        mapping = mapping.get(key) or {}
    return mapping


def _ir_faults(ir):
    yield from _identity_faults(ir)
    for name, component in {**ir["components"], "root": ir["root"]}.items():
        tasks = _at(component, "dag", "tasks")
        for step, task in tasks.items():
            faults = [*_source_faults(ir, component, task), *_use_faults(ir, task)]
            yield from (f"{name}, task {step}: {fault}" for fault in faults)
        for port, output in _at(component, "dag", "outputs", "parameters").items():
            if source := output.get("valueFromParameter"):
                made = _outputs(ir, tasks.get(source["producerSubtask"]), "parameters")
                if source["outputParameterKey"] not in made:
                    yield f"{name}: nothing makes the output {port}"


def _identity_faults(ir):
    """KFP's backend keeps one interface for each distinct container."""
    executors = _at(ir, "deploymentSpec", "executors")
    labels, containers = {}, {}
    for name, component in ir["components"].items():
        if not (label := component.get("executorLabel")):
            continue
        if label not in executors:
            yield f"{name} has no executor {label}"
            continue
        if ir["components"][labels.setdefault(label, name)] != component:
            yield f"{labels[label]} and {name} differ, and share the executor {label}"
        first = containers.setdefault(json.dumps(executors[label], sort_keys=True), name)
        if ir["components"][first] | {"executorLabel": label} != component:
            yield f"{first} and {name} differ, and share a container"
    yield from (f"no component uses {label}" for label in executors.keys() - labels.keys())


def _outputs(ir, task, section):
    component = ir["components"].get(task["componentRef"]["name"], {}) if task else {}
    return _at(component, "outputDefinitions", section)


def _source_faults(ir, parent, task):
    """Whether what a task takes exists in its DAG."""
    siblings = parent["dag"]["tasks"]
    for other in task.get("dependentTasks", []):
        if other not in siblings:
            yield f"it waits for {other}, which is not in its DAG"
    for section, noun in (("parameters", "Parameter"), ("artifacts", "Artifact")):
        for port, source in _at(task, "inputs", section).items():
            outer = source.get(f"componentInput{noun}")
            if outer and outer not in _at(parent, "inputDefinitions", section):
                yield f"{port} comes from {outer}, which its DAG does not take"
            if output := source.get(f"taskOutput{noun}"):
                producer, key = output["producerTask"], output[f"output{noun}Key"]
                if key not in _outputs(ir, siblings.get(producer), section):
                    yield f"{port} comes from {producer}.{key}, which its DAG does not make"


def _use_faults(ir, task):
    """Whether a task is given what its component, condition, loop and container read."""
    component = ir["components"].get(task["componentRef"]["name"])
    if component is None:
        yield "its component is missing"
        return
    given = {*_at(task, "inputs", "parameters"), *_at(task, "inputs", "artifacts")}
    executor = _at(ir, "deploymentSpec", "executors", component.get("executorLabel"))
    text = json.dumps([executor, task.get("triggerPolicy"), task.get("inputs")])
    read = set(re.findall(r"inputs\.(?:parameters|parameter_values|artifacts)\['(.+?)'\]", text))
    if loop := task.get("parameterIterator"):
        given.add(loop["itemInput"])
        read |= {loop["items"].get("inputParameter")} - {None}
    for section in ("parameters", "artifacts"):
        for port, declared in _at(component, "inputDefinitions", section).items():
            (given if "defaultValue" in declared or declared.get("isOptional") else read).add(port)
    yield from (f"it is not given {port}" for port in read - given)


def _names(holder, section):
    return {each["name"] for each in holder.get(section, [])}


def _needed(template, section):
    """The inputs that a template must be given, which are those with no value of their own."""
    inputs = _at(template, "inputs").get(section, [])
    return {each["name"] for each in inputs if not each.keys() & {"value", "default"}}


def _references(value, prefix):
    """The names that follow a prefix, in Argo's plain tags and in its expressions."""
    text = json.dumps(value).replace('\\"', "'")
    dotted = re.sub(r"\['([\w-]+)'\]", r".\1", text)
    return set(re.findall(rf"(?<![\w.$-]){prefix}\.([\w-]+)", dotted))


def _workflow_faults(workflow):
    spec = workflow["spec"]
    templates = {template["name"]: template for template in spec["templates"]}
    if len(templates) < len(spec["templates"]):
        yield "two templates have one name"
    arguments = _names(_at(spec, "arguments"), "parameters")
    for name in _references(spec, r"workflow\.parameters") - arguments:
        yield f"the workflow has no parameter {name}"
    for start in filter(None, [spec["entrypoint"], spec.get("onExit")]):
        missing = _needed(templates[start], "parameters") - arguments
        yield from (f"{start} is not given {name}" for name in missing)
    for name, template in templates.items():
        body = {key: value for key, value in template.items() if key != "metadata"}
        for section in ("parameters", "artifacts"):
            declared = _names(_at(template, "inputs"), section)
            missing = _references(body, rf"inputs\.{section}") - declared
            yield from (f"{name} reads the input {each}, which it lacks" for each in missing)
        tasks = {task["name"]: task for task in _at(template, "dag").get("tasks", [])}
        for step, task in tasks.items():
            yield from (f"{name}, task {step}: {f}" for f in _task_faults(templates, tasks, task))


def _ancestors(tasks, task):
    parents = [name for name in task.get("dependencies", []) if name in tasks]
    return set(parents).union(*(_ancestors(tasks, tasks[name]) for name in parents))


def _task_faults(templates, tasks, task):
    if task["template"] not in templates:
        yield "its template is missing"
        return
    for other in set(task.get("dependencies", [])) - tasks.keys():
        yield f"it waits for {other}, which is not in its DAG"
    if "{{item" in json.dumps(task) and not task.keys() & {"withItems", "withParam"}:
        yield "it reads an item and is no loop"
    producers = _references(task, "tasks")
    yield from (
        f"it reads {p} and does not wait for it" for p in producers - _ancestors(tasks, task)
    )
    for section in ("parameters", "artifacts"):
        needed = _needed(templates[task["template"]], section)
        yield from (
            f"it is not given {n}" for n in needed - _names(_at(task, "arguments"), section)
        )
        for producer in producers & tasks.keys():
            made = _names(_at(templates, tasks[producer]["template"], "outputs"), section)
            for name in _references(task, rf"tasks\.{producer}\.outputs\.{section}") - made:
                yield f"it reads {name}, which {producer} does not make"
