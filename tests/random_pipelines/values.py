"""The values that flow through a random pipeline, and the sizes that are made from them."""

import math
from collections.abc import Callable
from typing import NamedTuple

WORDS = ["tag-a", "tag-b", "tag-c"]
ANNOTATIONS = {
    "count": "int",
    "cores": "float",
    "memory": "str",
    "cpu": "str",
    "word": "str",
    "counts": "List[int]",
    "memories": "List[str]",
    "records": "list",
}
ITEM_KINDS = {"counts": "count", "memories": "memory", "records": "record"}
FIELD_KINDS = {"id": "word", "n": "count", "size": "memory", "sizes": "memories", "cpu": "cpu"}


class Value(NamedTuple):
    """A value as the pipeline spells it, and how to read it from the variables of one run."""

    code: str
    kind: str
    read: Callable
    can_be_passed: bool = True
    is_literal: bool = False

    @classmethod
    def variable(cls, name, kind, code=None):
        return cls(code or name, kind, lambda variables: variables[name])

    @classmethod
    def literal(cls, content, kind):
        return cls(repr(content), kind, lambda variables: content, is_literal=True)

    def field(self, key, is_typed_as_text):
        kind = FIELD_KINDS[key]
        fits = not is_typed_as_text or ANNOTATIONS[kind] == "str"
        return Value(f"{self.code}.{key}", kind, lambda variables: self.read(variables)[key], fits)


def draw(random, kind):
    """Something of a kind, small enough for a test node."""
    if kind in ITEM_KINDS:
        return [draw(random, ITEM_KINDS[kind]) for _ in range(random.choice([1, 2, 2]))]
    if kind == "record":
        return {key: draw(random, each) for key, each in FIELD_KINDS.items()}
    return {
        "count": random.randint(1, 4),
        "cores": random.choice([0.25, 0.3, 0.5, 0.75]),
        "memory": f"{random.randint(128, 400)}Mi",
        "cpu": f"{random.randint(200, 900)}m",
        "word": random.choice(WORDS),
    }[kind]


def _mebibytes(memory):
    return int(memory.removesuffix("Mi"))


# For each resource: how a size is written, the kinds of its operands, and what it comes to.
SIZES = {
    "memory": [
        ('"0.25Gi"', [], lambda: "256Mi"),
        ('"300M"', [], lambda: "300M"),
        ("{}", ["memory"], str),
        ("{}", ["memory"], str),
        ('f"{{{}}}28Mi"', ["count"], lambda n: f"{n}28Mi"),
        ('quantity({}) * "130Mi"', ["count"], lambda n: f"{n * 130}Mi"),
        ('quantity({}, unit="Mi") * 150', ["count"], lambda n: f"{n * 150}Mi"),
        (
            '(quantity({}) * 2).round_up("64Mi").clamp("320Mi", "640Mi")',
            ["memory"],
            lambda size: f"{min(max(math.ceil(_mebibytes(size) / 32) * 64, 320), 640)}Mi",
        ),
        (
            'quantity({}) + quantity({}) * "8Mi"',
            ["memory", "count"],
            lambda size, n: f"{_mebibytes(size) + n * 8}Mi",
        ),
    ],
    "cpu": [
        ('"350m"', [], lambda: "350m"),
        ("0.5", [], lambda: "500m"),
        ("{}", ["cpu"], str),
        ("{}", ["cores"], str),
        ('f"{{{}}}50m"', ["count"], lambda n: f"{n}50m"),
        ("quantity({}) / 5", ["count"], lambda n: f"{n * 200}m"),
        (
            'quantity({}) / "512Mi"',
            ["memory"],
            lambda size: f"{math.ceil(_mebibytes(size) * 1000 / 512)}m",
        ),
    ],
    "gpu": [
        ("1", [], lambda: "1"),
        ("{}", ["count"], str),
        ("quantity({}).clamp(2, 3)", ["count"], lambda n: str(min(max(n, 2), 3))),
    ],
}


def pick(random, scope, kinds):
    """A value of one of some kinds, or None. The newest, which lie deepest, are the likeliest."""
    found = [value for value in scope if value.kind in kinds]
    return random.choices(found, range(1, len(found) + 1))[0] if found else None


def draw_size(random, scope, resource):
    """A size that is made from values in scope, or is a literal."""
    at_hand = {value.kind for value in scope}
    code, kinds, result = random.choice([s for s in SIZES[resource] if at_hand.issuperset(s[1])])
    operands = [pick(random, scope, [kind]) for kind in kinds]
    return Value(
        code.format(*(each.code for each in operands)),
        resource,
        lambda variables: result(*(each.read(variables) for each in operands)),
        is_literal=not operands,
    )
