"""Reads a policy file."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from kfp_resources.files.documents import Entry
from kfp_resources.sizes import kubernetes
from kfp_resources.sizes.kubernetes import Field, resource_field
from kfp_resources.sizes.mark import CEILING, Grow, Placement, check_growth
from kfp_resources.sizes.policy import HOURLY_COST, Card, Policy
from kfp_resources.sizes.size import Size

POLICY_VARIABLE = "KFP_RESOURCES_POLICY"

PolicySource = Policy | str | os.PathLike[str] | Mapping[str, object] | None

_KEYS = (
    *("defaults", "ceiling", "helper_image", "gpu_types", "prices"),
    *("shell_image", "images_with_sh", "record", "on_oom", "budget"),
)
_GPU_TYPE = ("node_selector", "tolerations", "memory", "price")
_PRICE = "a price such as 0.03, with a point and no currency"
_TOLERATION = {
    "key": (kubernetes.LABEL_KEY, "a label's name"),
    "operator": ("Equal|Exists", "Equal or Exists"),
    "value": (kubernetes.LABEL_VALUE, "a label's value"),
    "effect": (
        "NoSchedule|PreferNoSchedule|NoExecute",
        "NoSchedule, PreferNoSchedule or NoExecute",
    ),
    "tolerationSeconds": ("[0-9]{1,9}", "a whole number of seconds"),
}


def read_policy(source: PolicySource = None) -> Policy:
    """Reads a file or a mapping. With neither, `POLICY_VARIABLE` may name a file."""
    if isinstance(source, Policy):
        return source
    if source is None and not (source := os.environ.get(POLICY_VARIABLE)):
        return Policy()
    keys = Entry.of(source, "the policy").record(_KEYS)
    ceiling = keys["ceiling"].each(lambda each: _size(each).amount())
    policy = Policy(
        defaults=keys["defaults"].each(lambda each: _default(each, ceiling)),
        ceiling=ceiling,
        helper_image=keys["helper_image"].optional(_image),
        images_with_sh=tuple(map(_image, keys["images_with_sh"].items())),
        shell_image=keys["shell_image"].optional(_image),
        gpu_types=keys["gpu_types"].each(_placement),
        prices=keys["prices"].each(_price),
        record=keys["record"].flag(),
        on_oom=keys["on_oom"].optional(read_growth),
        budget=keys["budget"].each(_budget),
        cards=keys["gpu_types"].each(_card),
    )
    has_prices = policy.prices or any(card.price is not None for card in policy.cards.values())
    if HOURLY_COST in policy.budget and not has_prices:
        raise keys["budget"].error(f"{HOURLY_COST} needs prices to work a cost out", "Add them")
    return policy


def _image(entry: Entry) -> str:
    return entry.text(r"\S+", "an image's name")


def _default(entry: Entry, ceiling: Mapping[str, int]) -> str:
    size = _size(entry)
    most = ceiling.get(entry.path[-1])
    if most is not None and size.amount() > most:
        problem = f"{size.resolve()} is above the ceiling of {size.field.format(most)}"
        raise entry.error(problem, "Lower it")
    return size.resolve()


def read_growth(entry: Entry) -> Grow:
    """The arguments of `Grow`, as a policy or a job file has them."""
    keys = entry.record(("factor", "retries", "up_to", "exit_codes"))
    given: dict[str, Any] = {
        "factor": keys["factor"].optional(Entry.number, "a number such as 2"),
        "retries": keys["retries"].optional(Entry.whole),
        "up_to": keys["up_to"].optional(lambda each: _size(each, CEILING).resolve()),
        "exit_codes": [each.whole() for each in keys["exit_codes"].items()],
    }
    growth = Grow(**{key: value for key, value in given.items() if value is not None})
    with entry.blamed():
        check_growth(growth)
    return growth


def _budget(entry: Entry) -> float:
    if entry.path[-1] == HOURLY_COST:
        return entry.number(_PRICE)
    size = _size(entry)
    return size.amount() / size.field.steps_per_unit


def _card(entry: Entry) -> Card:
    keys, memory = entry.record(_GPU_TYPE), resource_field("memory", "limits")
    return Card(
        keys["memory"].optional(lambda each: _size(each, memory).amount()),
        keys["price"].optional(Entry.number, _PRICE),
    )


def _size(entry: Entry, field: Field | None = None) -> Size:
    field, text = field or _resource(entry), entry.text(".*", "a size")
    with entry.blamed():
        return Size(text, field)


def _resource(entry: Entry) -> Field:
    if problem := kubernetes.resource_name_problem(entry.path[-1]):
        raise entry.error(problem, kubernetes.RESOURCE_NAME_REMEDY)
    return resource_field(entry.path[-1], "limits")


def _price(entry: Entry) -> float:
    _resource(entry)
    return entry.number(_PRICE)


def _placement(entry: Entry) -> Placement:
    if not kubernetes.is_label_value(entry.path[-1]) or not entry.path[-1]:
        raise entry.error("this cannot name a GPU type", "Use letters, digits, '.', '-' or '_'")
    keys = entry.record(_GPU_TYPE)
    tolerations = tuple(_toleration(each) for each in keys["tolerations"].items())
    return Placement(keys["node_selector"].each(_label), tolerations)


def _label(entry: Entry) -> str:
    if not kubernetes.is_label_key(entry.path[-1]):
        raise entry.error("this is not a label's name", "Use one such as example.com/card")
    return entry.text(kubernetes.LABEL_VALUE, "a label's value")


def _toleration(entry: Entry) -> dict[str, str | int]:
    fields: dict[str, str | int] = {}
    for key, each in entry.record(_TOLERATION).items():
        if each.value is not None:
            text = each.text(*_TOLERATION[key])
            fields[key] = int(text) if key == "tolerationSeconds" else text
    if fields.get("operator") == "Exists" and fields.get("value"):
        raise entry.error("operator: Exists takes no value", "Remove one of the two")
    if fields.get("operator") != "Exists" and "key" not in fields:
        raise entry.error("the toleration has no key", "Add one, or operator: Exists")
    if "tolerationSeconds" in fields and fields.get("effect") != "NoExecute":
        raise entry.error("tolerationSeconds needs effect: NoExecute", "Add that")
    return fields
