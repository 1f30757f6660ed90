"""What comes after a KFP 2 step's first attempt: growth, and ``set_retry``."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from dataclasses import replace

from kfp_resources.package.ir_graph import Node, at
from kfp_resources.package.ir_growth import MEMORY_VARIABLE, UP_TO_INPUT, retry_rule_of
from kfp_resources.package.ir_step import stored_mark
from kfp_resources.plan.ir_values import Inputs
from kfp_resources.plan.model import Pod, Problem, Source
from kfp_resources.plan.tasks import Stopped
from kfp_resources.plan.values import Setting, is_unknown, resource_setting
from kfp_resources.pod.growth import GROWTH_KEY
from kfp_resources.sizes import marks
from kfp_resources.sizes.kubernetes import parse_quantity
from kfp_resources.sizes.mark import CEILING, Grow
from kfp_resources.sizes.size import Size

_SECTIONS = {resource_setting("memory", each).label: each for each in ("requests", "limits")}


class Retries:
    """The retries of one task that has a pod."""

    def __init__(self, node: Node) -> None:
        self._node = node
        stored = stored_mark(node)
        _, self._mark = marks.load(stored)
        growth = stored.get(GROWTH_KEY)
        self._grow = self._mark.on_oom if growth else None
        self._rule = retry_rule_of(node, growth["recipe"]) if growth else None
        # The backend hands a pipeline's retries down to each step that has none of its own.
        policies = (at(each.task, "retryPolicy") for each in (node, *node.around()))
        self._own = next(filter(None, policies), {})
        self._is_told = MEMORY_VARIABLE in stored.get("exposed", ())

    def attempts(self, pod: Pod, inputs: Inputs) -> list[Pod]:
        """One pod for each attempt, given the pod that the driver would make."""
        if not (grow := self._grow):
            return [pod]
        most, pod.retry_strategy = self._most(grow, inputs), self._rule
        if count := self._own.get("maxRetryCount"):
            origin = "literal; these retries start again from the first size"
            pod.sources.append(Source(Setting("retry count"), str(int(count)), origin))
        return [self._attempt(pod, grow, most, number) for number in range(grow.retries + 1)]

    def faults(self) -> Iterator[Problem]:
        """Warns where ``set_retry`` will not do what it says on KFP 2.17."""
        if self._node.graph.is_for_vertex:
            return
        if "policy" in self._own:
            message = "KFP 2.17 refuses a package that names a policy. Take policy= out."
        elif self._own.get("maxRetryCount") and not self._grow:
            message = (
                "KFP 2.17's default settings retry only a pod that is lost or cannot start, and not"
                " a step that fails or is killed. Have retryPolicy set to Always in Argo's"
                " templateDefaults. A step that has on_oom from set_resources needs no such change."
            )
        else:
            return
        yield Problem(self._node.name, "warning", f"set_retry: {message}")

    def _most(self, grow: Grow, inputs: Inputs) -> int | str:
        """The bytes of `up_to`, or the unknown value that it waits for."""
        if UP_TO_INPUT not in inputs:
            return CEILING.most if grow.up_to is None else Size(grow.up_to, CEILING).amount()
        if inputs[UP_TO_INPUT].has_failed:
            raise Stopped
        text = inputs[UP_TO_INPUT].read(needed=True)
        return text if is_unknown(text) else int(parse_quantity(text) or CEILING.most)

    def _attempt(self, first: Pod, grow: Grow, most: int | str, number: int) -> Pod:
        pod = replace(first, spec=copy.deepcopy(first.spec), attempt=number, sources=[])
        main = pod.spec["containers"][0]
        memory = {_SECTIONS[x.field]: x for x in first.sources if x.field in _SECTIONS}
        if self._mark.full_limit is not None:
            memory["limits"] = replace(memory["requests"], setting=memory["limits"].setting)
        for source in first.sources:
            if section := _SECTIONS.get(source.field):
                source = self._grown(memory[section], grow, most, number)
                main["resources"][section]["memory"] = source.value
            pod.sources.append(source)
        if self._is_told:
            _tell(main, main["resources"]["limits" if "limits" in memory else "requests"]["memory"])
        return pod

    def _grown(self, first: Source, grow: Grow, most: int | str, number: int) -> Source:
        amount = None if is_unknown(first.value) else parse_quantity(first.value)
        size, bound = first.value, ""
        if amount and isinstance(most, str):
            size = most
        elif amount and isinstance(most, int):
            grown = grow.ladder(int(amount), most)[number]
            size = first.value if grown == amount else CEILING.format(grown)
            if grown == self._mark.ceiling.get("memory"):
                bound = ", up to the policy's ceiling"
        origins = [first.origin]
        if number:
            origins = [x for x in origins if x != "literal"]
            origins.append(f"grown by on_oom after kill {number}{bound}")
        return replace(first, value=size, origin="; ".join(origins))


def _tell(main: dict[str, list[object]], size: str) -> None:
    """Has `expose` tell a container the memory of its own attempt."""
    number = size if is_unknown(size) else str(parse_quantity(size))
    for each in main.get("env", ()):
        if isinstance(each, dict) and each["name"] == MEMORY_VARIABLE:
            each["value"] = number
    for i, word in enumerate(main.get("command", ())):
        if str(word).startswith(f"{MEMORY_VARIABLE}=") and str(word).partition("=")[2].isdigit():
            main["command"][i] = f"{MEMORY_VARIABLE}={number}"
