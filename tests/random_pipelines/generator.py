"""Writes a random pipeline's source, and beside each statement what it does in a run."""

import itertools
import operator
from collections.abc import Callable
from pathlib import Path
from random import Random
from textwrap import indent
from typing import NamedTuple

from tests.random_pipelines.pods import Pod
from tests.random_pipelines.values import (
    ANNOTATIONS,
    FIELD_KINDS,
    ITEM_KINDS,
    Value,
    draw,
    draw_size,
    pick,
)

# Names that hold each other, or that KFP would itself give to a second use or to a size.
PARAMETERS = ["n", "nn", "n_2", "size", "sizes", "size_n", "item", "loop_item", "memory_limit"]
WORKERS = ["work", "work", "work", "work_2", "work_work"]
INNER_PIPELINES = ["inner", "inner_2"]

COMPARISONS = {"==": operator.eq, "!=": operator.ne, ">": operator.gt, "<=": operator.le}
SMALL_REQUESTS = {"memory": "64Mi", "cpu": "50m"}
DEEPEST = 3


class Case(NamedTuple):
    """A file that defines `pipeline`, the parameters to run it with, and the pods of that run."""

    source: str
    parameters: dict
    pods: list


class Statement(NamedTuple):
    """Code, and a function from a run's variables to its pods, which may set more variables."""

    code: str
    run: Callable
    has_run_time_size: bool = False


class Function(NamedTuple):
    name: str
    parameters: dict
    body: Statement
    result: Value | None


def generate(seed, kfp, max_pods=12):
    """The pipeline for a seed and a major version of KFP."""
    random = Random(seed)
    while True:
        case = _Writer(random, kfp).case()
        is_short = case.source.count("(tag=") <= 2 * max_pods
        if is_short and max_pods // 4 < len(case.pods) <= max_pods:
            return case


def _sequence(statements):
    return Statement(
        "\n".join(each.code for each in statements),
        lambda variables: [pod for each in statements for pod in each.run(variables)],
    )


def _passable(scope):
    return [value for value in scope if value.can_be_passed]


def _under(header, body):
    return f"{header}:\n{indent(body.code, '    ')}"


class _Writer:
    """Each method that takes a scope, the list of values in sight, adds those that it defines."""

    def __init__(self, random, kfp):
        self.random = random
        self.kfp = kfp
        self.numbers = itertools.count(1)
        self.components = {}
        self.functions = []
        self.uses_setters = random.random() < 0.5

    def case(self):
        definitions = []
        for name in INNER_PIPELINES[: self.random.randint(0, 2)]:
            self.functions.append(self.function(name, depth=1))
            definitions.append(self.definition(self.functions[-1], {}))
        main = self.function("pipeline", depth=0)
        values = {name: draw(self.random, kind) for name, kind in main.parameters.items()}
        given = list(values)[: self.random.randint(0, 2)]
        defaults = values | {name: draw(self.random, main.parameters[name]) for name in given}
        if given and self.chance(0.5):
            del defaults[given[0]]
        parts = [
            Path(__file__).with_name(f"steps_kfp{self.kfp}.py").read_text(),
            "from typing import List\n\nfrom kfp import dsl\n"
            "from kfp_resources import quantity, set_resources, size_of",
            "\n".join(f"{name} = {code}" for name, code in self.components.items()),
            *definitions,
            self.definition(main, defaults),
        ]
        parameters = {name: values[name] for name in given}
        pods = sorted(main.body.run(values))
        return Case("\n\n".join(parts) + "\n", parameters, pods)

    def chance(self, probability):
        return self.random.random() < probability

    def annotation(self, kind):
        return "list" if self.kfp == 1 and kind in ITEM_KINDS else ANNOTATIONS[kind]

    def function(self, name, depth):
        count = self.random.randint(1, 3) if depth else self.random.randint(3, 7)
        kinds = ["count", "memory", *ANNOTATIONS]
        parameters = {n: self.random.choice(kinds) for n in self.random.sample(PARAMETERS, count)}
        scope = [Value.variable(*each) for each in parameters.items()]
        inputs = list(scope)
        if self.kfp == 1 and not depth and self.chance(0.3):  # KFP 1.8 has one, around it all.
            return Function(name, parameters, self.exit_handler(scope, depth, inputs), None)
        statements = [self.block(scope, depth)]
        while self.kfp == 2 and self.chance(0.25):  # KFP 2 allows none inside another group.
            statements.append(self.exit_handler(scope, depth, inputs))
        result = None
        if depth and self.chance(0.4):
            statements.append(self.output(scope, depth, self.random.choice(["count", "memory"])))
            result = scope[-1]
        return Function(name, parameters, _sequence(statements), result)

    def definition(self, function, defaults):
        name, parameters, body, result = function
        signature = ", ".join(
            f"{each}: {self.annotation(kind)}" + f" = {defaults.get(each)!r}" * (each in defaults)
            for each, kind in parameters.items()
        )
        header = f"def {name}({signature})"
        if result:
            header += f" -> {self.annotation(result.kind)}"
            body = body._replace(code=f"{body.code}\nreturn {result.code}")
        if self.kfp == 2 or name == "pipeline":  # KFP 1.8 has plain functions for inner ones.
            header = f'@dsl.pipeline(name="{name.replace("_", "-")}")\n{header}'
        return _under(header, body)

    def block(self, scope, depth):
        makers = [self.step, self.output, self.call]
        makers += [self.loop, self.condition] * (2 if depth < 2 else depth < DEEPEST)
        count = self.random.randint(0, 2) if depth else self.random.randint(1, 3)
        statements = [self.random.choice(makers)(scope, depth) for _ in range(count)]
        # `plan --run` finds an output that decides a group only if a run-time size lies inside.
        has_operands = any(value.kind in ("count", "memory") for value in scope)
        while True:
            last = self.step(scope, depth, is_sized=True)
            if last.has_run_time_size or not has_operands:
                return _sequence([*statements, last])

    def task(self, scope, component, port, argument, is_sized):
        """A call of a component, perhaps with sizes."""
        tag = f"tag-{next(self.numbers)}"
        code = f'{component}(tag="{tag}", {port}={argument.code})'
        resources = self.random.sample(["memory", "cpu", "gpu"], self.random.choice([1, 1, 2]))
        requests, limits, keywords = {}, {}, []
        for resource in resources if is_sized else []:
            size = draw_size(self.random, scope, resource)
            if self.uses_setters and self.chance(0.6):
                side = "limit" if resource == "gpu" or self.chance(0.7) else "request"
                code += self.setter(resource, side, size.code)
                (limits if side == "limit" else requests)[resource] = size
            elif resource != "gpu" and self.chance(0.3):
                requests[resource] = Value.literal(SMALL_REQUESTS[resource], resource)
                limits[resource] = size
                keywords.append(f"{resource}=({requests[resource].code}, {size.code})")
            else:
                limits[resource] = size
                keywords.append(f"{resource}={size.code}")

        def run(variables):
            sizes = [
                {name.replace("gpu", "nvidia.com/gpu"): v.read(variables) for name, v in s.items()}
                for s in (requests, limits)
            ]
            return [Pod.of([tag, argument.read(variables)], *sizes)]

        code = f"set_resources({code}, {', '.join(keywords)})" if keywords else code
        return Statement(
            code, run, any(not v.is_literal for v in [*requests.values(), *limits.values()])
        )

    def setter(self, resource, side, code):
        if resource == "gpu" and self.kfp == 2:
            return f'.set_accelerator_type("nvidia.com/gpu").set_accelerator_limit({code})'
        return f".set_{resource}_{side}({code})"

    def step(self, scope, depth, is_sized=False):
        name = self.random.choice(WORKERS)
        self.components[name] = f'worker("{name}")'
        note = pick(self.random, scope, ["word"]) if self.chance(0.7) else None
        note = note or Value.literal("none", "word")
        return self.task(scope, name, "note", note, is_sized or self.chance(0.3))

    def output(self, scope, depth, kind=None):
        """A step that outputs its argument, or a file of that many bytes for `size_of`."""
        is_file = not kind and self.chance(0.1)
        kinds = [each for each in ANNOTATIONS if each != "word"]
        kind = "count" if is_file else kind or self.random.choice(kinds)
        # An inner pipeline's memory may be an f-string, which KFP 2 cannot pass on to a step.
        value = pick(self.random, _passable(scope), {kind} & {"count", "cpu", "counts"})
        value = value or Value.literal(draw(self.random, kind), kind)
        name = "write" if is_file else f"copy_{kind}"
        maker = f'writer("{name}")' if is_file else f'copier("{name}", {self.annotation(kind)})'
        self.components[name] = maker
        task = self.task(scope, name, "value", value, is_sized=self.chance(0.2))
        variable = f"task_{next(self.numbers)}"
        scope.append(Value.variable(variable, kind, f"{variable}.output"))

        def run(variables):
            variables[variable] = value.read(variables)
            return task.run(variables)

        code = f"size_of({task.code}.output)" if is_file else task.code
        return Statement(f"{variable} = {code}", run)

    def call(self, scope, depth, is_exit_task=False):
        """A call of an inner pipeline, or a plain step where none can be called."""
        function = self.random.choice(self.functions) if self.functions else None
        arguments = function and self.arguments(scope, function)
        if not arguments:
            return self.step(scope, depth, is_sized=True)
        code = f"{function.name}({', '.join(f'{k}={v.code}' for k, v in arguments.items())})"
        variable = f"task_{next(self.numbers)}"
        if function.result and not is_exit_task:
            code = f"{variable} = {code}" + ".output" * (self.kfp == 2)
            scope.append(Value.variable(variable, function.result.kind))

        def run(variables):
            inner = {name: value.read(variables) for name, value in arguments.items()}
            pods = function.body.run(inner)
            variables[variable] = function.result and function.result.read(inner)
            return pods

        return Statement(code, run)

    def arguments(self, scope, function):
        arguments, scope = {}, _passable(scope)
        for name, kind in function.parameters.items():
            # Two nested loops over one list would share their item.
            unused = [v for v in scope if v.kind not in ITEM_KINDS or v not in arguments.values()]
            value, count = pick(self.random, unused, [kind]), pick(self.random, scope, ["count"])
            if self.kfp == 1 and not value:
                return None
            if self.kfp == 2 and kind == "memory" and count and self.chance(0.2):
                code = f'f"{{{count.code}}}40Mi"'
                value = Value(code, kind, lambda variables, n=count: f"{n.read(variables)}40Mi")
            arguments[name] = value or Value.literal(draw(self.random, kind), kind)
        return arguments

    def loop(self, scope, depth):
        items = pick(self.random, scope, ITEM_KINDS) if self.chance(0.8) else None
        # KFP 2 gives every field of a literal item the type of its first, which is text.
        is_typed_as_text = self.kfp == 2 and not items
        if not items:
            kind = self.random.choice(list(ITEM_KINDS))
            items = Value.literal(draw(self.random, kind), kind)
        item = Value.variable(f"item_{next(self.numbers)}", ITEM_KINDS[items.kind])
        fields = [item.field(key, is_typed_as_text) for key in FIELD_KINDS]
        new = fields if item.kind == "record" else [item]
        body = self.block([each for each in scope if each is not items] + new, depth + 1)

        def run(variables):
            runs = (variables | {item.code: each} for each in items.read(variables))
            return [pod for each in runs for pod in body.run(each)]

        return Statement(_under(f"with dsl.ParallelFor({items.code}) as {item.code}", body), run)

    def condition(self, scope, depth):
        if not pick(self.random, scope, ["count", "word"]):
            return self.loop(scope, depth)
        branches = [("Condition" if self.kfp == 1 else "If", self.comparison(scope))]
        if self.kfp == 2 and self.chance(0.3):
            if self.chance(0.4):  # KFP never closes the group of an Elif that has no Else.
                branches.append(("Elif", self.comparison(scope)))
            branches.append(("Else", Value("", "truth", lambda variables: True)))
        bodies = [(word, test, self.block(list(scope), depth + 1)) for word, test in branches]

        def run(variables):
            return next((b.run(variables) for _, test, b in bodies if test.read(variables)), [])

        code = (_under(f"with dsl.{word}({test.code})", body) for word, test, body in bodies)
        return Statement("\n".join(code), run)

    def comparison(self, scope):
        left = pick(self.random, scope, ["count", "word"])
        sign = self.random.choice(["==", "!=", "!="] + [">", "<="] * (left.kind == "count"))
        right = draw(self.random, left.kind)
        return Value(
            f"{left.code} {sign} {right!r}",
            "truth",
            lambda variables: COMPARISONS[sign](left.read(variables), right),
        )

    def exit_handler(self, scope, depth, parameters):
        if self.kfp == 2 and self.chance(0.25):
            last = self.call(parameters, depth, is_exit_task=True)
        else:
            last = self.step(parameters, depth, is_sized=self.chance(0.7))
        body = self.block(list(scope), depth + (self.kfp == 2))
        code = _under(f"with dsl.ExitHandler({last.code})", body)
        return Statement(code, _sequence([body, last]).run)
