"""Gives each step the size that was learnt for it, in those runs that are like its samples."""

from __future__ import annotations

import math
import operator
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from kfp_resources.errors import LearntSizeWarning, blame
from kfp_resources.files.sizes import for_people, read_sizes, sizes_as_data
from kfp_resources.package.model import Container, Package
from kfp_resources.package.recording import scales_with_digest
from kfp_resources.sizes.formula import Formula, is_no_amount, quantity
from kfp_resources.sizes.grammar import BYTES, MEBIBYTE, format_millis
from kfp_resources.sizes.learnt import (
    MEMORY_LIMIT,
    NOTE,
    REACH,
    LearntMemory,
    LearntSizes,
    LearntStep,
    ShortfallWarning,
    in_bytes,
    plain_name,
    roughly,
    shortfall,
    untagged,
)
from kfp_resources.sizes.mark import GPUS_VARIABLE, MAX_FACTOR, MAX_RETRIES, Grow, Mark, Place
from kfp_resources.sizes.policy import Policy
from kfp_resources.sizes.size import Size
from kfp_resources.sizes.terms import natural_grammar, when

_MEMORY = Place("requests", "memory")
_CPU = Place("requests", "cpu")
_RETRIES = 3  # A lowered limit is back at the author's after this many kills.
_LEARN_AGAIN = "so it keeps its own size. Record it and learn again"


def apply(sizes: LearntSizes, package: Package, policy: Policy) -> None:
    """Sizes each step that has an entry of this pipeline's, or one that names no pipeline."""
    keys, used = sizes.keys_by_owner(), set()
    pipeline = plain_name(package.name) if any(each for each, _ in keys) else ""
    for container in package.containers():
        names = (container.identity, *container.former_identities)
        owners = [(each, name) for each in (pipeline, "") for name in names]
        if key := next((keys[owner] for owner in owners if owner in keys), None):
            used.add(key)
            lesson = for_people(sizes_as_data(replace(sizes, steps={key: sizes.steps[key]})))
            container.given = replace(container.given, lesson=lesson)
            with blame(step=container.step, role=container.role):
                size_step(container, sizes.steps[key], sizes.limits, policy)
    # In a file that names pipelines, an unused entry with none may well be another's.
    for key in sorted({key for (each, _), key in keys.items() if each == pipeline} - used):
        if sizes.steps[key].memory or sizes.steps[key].millicores:
            message = f"{sizes.name} has a size for '{key}', and the pipeline has no such step."
            warnings.warn(f"{message} Remove its memory and cpu.", LearntSizeWarning, stacklevel=2)


def sizes_in(package: Package) -> LearntSizes | None:
    """The learnt sizes that a package was compiled with, if any."""
    lessons = [each.given.lesson for each in package.containers() if each.given.lesson]
    if not lessons:
        return None
    steps = {key: step for lesson in lessons for key, step in lesson["steps"].items()}
    return read_sizes({**lessons[0], "steps": steps})


def size_step(container: Container, learnt: LearntStep, limits: bool, policy: Policy) -> None:
    """Changes the mark that one container is given. With `limits`, its limit may go down too."""
    sizing = _Sizing(container, learnt, policy)
    if sizing.has_same_image():
        if learnt.millicores:
            sizing.give_cpu(learnt.millicores)
        if learnt.memory:
            sizing.give_memory(learnt.memory, limits)


class _Sizing:
    """One container and what was learnt of it. "Own" is what it has without that."""

    def __init__(self, container: Container, learnt: LearntStep, policy: Policy) -> None:
        self._container, self._learnt, self._ceiling = container, learnt, policy.ceiling
        self._own = container.given
        self._request, self._limit = _request_of(self._own), _limit_of(self._own)
        # The most that a sample needed. A cgroup's limit is the step's, rounded down to pages.
        self._worst = max(learnt.peak or 0, learnt.killed_at + MEBIBYTE if learnt.killed_at else 0)
        self._note = f"{NOTE} {learnt.samples} sample{'s' * (learnt.samples != 1)}"

    def has_same_image(self) -> bool:
        learnt, now = self._learnt, untagged(str(self._container.spec.get("image") or ""))
        if not learnt.image or now == learnt.image:
            return True
        if now and "{{" not in now:
            self._warn(f"was measured on {learnt.image} and now runs {now}, {_LEARN_AGAIN}")
            return False
        if learnt.other_image:  # The run chooses the image, and the size fits only one.
            self._keep(_MEMORY, f"it has run on both {learnt.image} and {learnt.other_image}")
        return not learnt.other_image

    def give_cpu(self, millicores: int) -> None:
        unlike = [*self._larger("cpu"), *self._more_gpus()]
        if not _adds_a_value(more_memory := self._larger("memory"), unlike):
            unlike += more_memory
        if self._may_change(_CPU, unlike):
            size = _at_most(quantity(format_millis(millicores)), _limit_of(self._own, "cpu"))
            own, note = _request_of(self._own, "cpu"), self._note
            if unlike and own is not None:
                note += f": {format_millis(millicores)}; yours if you ask for more"
            self._give(_CPU, _unless(unlike, own, size), note)

    def give_memory(self, memory: LearntMemory, limits: bool) -> None:
        own, learnt = self._own, self._learnt
        unlike, value = [*self._larger("memory"), *self._more_gpus()], self._input()
        if value is None and (memory.per_input or learnt.scales_with):
            name = f"input {learnt.input}" if learnt.input else "scales_with"
            self._warn(f"has no {name} like that of its samples, {_LEARN_AGAIN}")
            return
        if learnt.input and not memory.per_input and _adds_a_value([value], unlike):
            value = None  # An input that has shown no effect is not worth a sizing step.
        if learnt.input and value is not None and not value.given:  # Such as -1 or "" for all rows.
            unlike = [*_possible([is_no_amount(value)]), *unlike]
        if not self._may_change(_MEMORY, unlike, value):
            self._expect(memory, None)
            return

        request, limit, given = self._request, self._limit, memory
        is_limit_free = limit is not None and not self._is_told(MEMORY_LIMIT)
        outgrown = self._outgrown() if own.on_oom and is_limit_free else None
        lowers = limits and is_limit_free and outgrown is None
        if not lowers and request is not None and not request.has_refs:
            given = learnt.memory_beside(_amount(request)) or memory
        with blame(field="scales_with"):
            size = self._memory(given, value, unlike, outgrown)
        note = self._memory_note(memory, value)
        self._give(_MEMORY, size, note)
        if limit is not None and outgrown is not None:
            self._give(MEMORY_LIMIT, _at_least(size, limit), note)
        elif limit is not None and lowers:
            self._lower_limit(limit, memory.at(0), note)
        self._expect(memory, value)

    def _with_sampled(self, resource: str) -> list[tuple[Formula | None, float | None]]:
        """Each own size of a resource, with the largest that a sample had in its place."""
        request, limit = _request_of(self._own, resource), self._limit
        requested = self._learnt.sampled_at.get(f"{resource}_request")
        limited = self._learnt.sampled_at.get("memory_limit")
        if resource != "memory":  # A history has no limit for it.
            return [(request, requested)]
        if _is_same(request, limit):  # The samples' requests may be learnt ones.
            return [(limit, limited or requested)]
        return [(request, requested), (limit, limited)]

    def _larger(self, resource: str) -> list[Formula]:
        """The conditions under which the own size is above any that was sampled."""
        conditions = []
        for own, most in self._with_sampled(resource):
            if own is not None and most is not None:
                # A cgroup rounds its limit down to whole pages.
                steps = round(most + MEBIBYTE if resource == "memory" else most * 1000)
                bound = in_bytes(steps) if resource == "memory" else format_millis(steps)
                if steps < self._ceiling.get(resource, math.inf):
                    conditions.append(own > bound)
        return _possible(conditions)

    def _more_gpus(self) -> list[Formula]:
        gpus = replace(self._own, expose=True).exposed().get(GPUS_VARIABLE)
        most = self._learnt.sampled_at.get("gpu_request")
        if not gpus or most is None or most >= self._ceiling.get(str(gpus.place[1]), math.inf):
            return []
        return _possible([quantity(self._own.limits[gpus.place.resource]) > int(most)])

    def _input(self) -> Formula | None:
        """The number that its memory follows, if it still has that."""
        if name := self._learnt.input:
            numbers = self._container.numbers  # A spreadsheet may have respelt the column's name.
            number = numbers.get(name) or {k.lower(): x for k, x in numbers.items()}.get(
                name.lower()
            )
            return number.value if number else None
        digest = scales_with_digest(self._container)
        is_same_one = digest and self._learnt.scales_with in (None, digest)
        return quantity(self._own.scales_with) if is_same_one else None

    def _may_change(
        self, place: Place, unlike: Sequence[Formula], value: Formula | None = None
    ) -> bool:
        """Whether some run can get the learnt size. If not, the plan is told why."""
        pairs = self._with_sampled(str(place.resource))
        unchecked = _values([own for own, most in pairs if most is None]) - _values([value])
        if self._is_told(place):
            self._keep(place, "the step is told this size")
        elif not all(each.has_refs for each in unlike):
            self._keep(place, "the step is sized or called unlike its samples")
        elif unchecked:
            self._keep(place, "the samples do not say what size they ran with")
        else:
            return True
        return False

    def _memory(
        self,
        memory: LearntMemory,
        value: Formula | None,
        unlike: list[Formula],
        outgrown: Formula | None,
    ) -> Formula:
        """The request: the learnt size under the limit, or the own one in a run that is unlike."""
        own, limit, grow = self._request, self._limit, self._own.on_oom
        largest, far = self._learnt.largest_input, []
        fallback = in_bytes(memory.at(largest or 0)) if own is None else own
        highest = memory.at((largest or 0) * REACH)
        if value is not None and largest is not None:
            far = [value > _like(value, largest * REACH)]
            if limit is None:  # Nothing else would end the line.
                memory = replace(memory, most=highest)
        if grow and outgrown is not None:
            up_to = None if grow.up_to is None else quantity(grow.up_to)
            limit = when(outgrown, _at_most(in_bytes(highest), up_to), limit)
        size = _at_most(_folded(memory.formula(value), _MEMORY), limit)
        if _is_same(own, limit):
            unlike = [*unlike, *far]
        elif far and own is not None and not size.has_refs:
            size = _unless(far, _at_least(size, own), size)
        elif far and own is not None:
            size = _at_least(size, when(far[0], own, in_bytes(0)))
        return _unless(unlike, fallback, size)

    def _memory_note(self, memory: LearntMemory, value: Formula | None) -> str:
        unlike = self._larger("memory") or self._more_gpus()
        name, largest = self._learnt.input or "input", self._learnt.largest_input
        note, exceptions = self._note, ["you ask for more"] if unlike else []
        if memory.per_input or unlike:
            note += f": {memory.describe(name)}"
        if value is not None and largest is not None:
            reach = largest * REACH
            is_bytes = reach > 1e8 and not self._learnt.input  # Such as that of `size_of`.
            exceptions.append(f"{name} > {roughly(reach) if is_bytes else f'{reach:.12g}'}")
        if not exceptions or self._request is None:
            return note
        return f"{note}; yours if {' or '.join(exceptions)}"

    def _outgrown(self) -> Formula | None:
        """The condition that the samples needed more than the limit; None if they did not."""
        limit, killed_at = self._limit, self._learnt.killed_at
        if limit is not None and not limit.has_refs:
            return limit < in_bytes(self._worst) if _amount(limit) < self._worst else None
        if limit is None or not killed_at:
            return None
        # A run with a far smaller limit is of another kind than the one that was killed.
        return (limit < in_bytes(self._worst)) & (limit > in_bytes(killed_at / 4))

    def _expect(self, memory: LearntMemory, value: Formula | None) -> None:
        """Leaves a run's need, with no margin, for `plan`. Warns if no run can get that much."""
        container, worst, need = self._container, in_bytes(self._worst), None
        if value is not None and memory.per_input and self._limit is not None:
            top = memory.at(self._learnt.largest_input or 0)
            share = min(1, (self._learnt.peak or top) / top)
            per_input = float(f"{memory.per_input * share:.4g}")
            most = memory.most and max(MEBIBYTE, memory.most * share)
            need = LearntMemory(memory.base * share, per_input, MEBIBYTE, most).formula(value)
        for each in (worst, need):
            if problem := shortfall(replace(container.given, need=each, ceiling=self._ceiling), {}):
                warnings.warn(f"step '{container.identity}': {problem}.", ShortfallWarning, 2)
                container.given = replace(container.given, need=each)
                return
        if (outgrown := self._outgrown()) is not None and outgrown.has_refs:
            need = when(outgrown, worst, in_bytes(MEBIBYTE) if need is None else need)
        container.given = replace(container.given, need=need)

    def _lower_limit(self, limit: Formula, least: float, note: str) -> None:
        """Makes the learnt request, at least `least`, the limit too, if it is sure to grow back."""
        container, request = self._container, self._request
        size = quantity(container.given.requests["memory"])
        if request is None or not container.can_grow or container.asked.on_oom or container.has_shm:
            return
        if not request.has_refs and not limit.has_refs:
            highest = _amount(limit)
            least = min(least, _amount(request)) if size.has_refs else _amount(size)
        elif _is_same(request, limit) and (sampled := self._learnt.sampled_at.get("memory_limit")):
            highest = int(sampled) + MEBIBYTE  # Above it, the author's wins.
        else:
            return
        if least < highest:
            lowered = container.given.with_size(MEMORY_LIMIT, size, note)
            growth = _growth(highest / least, limit, self._own.on_oom)
            container.given = replace(lowered, on_oom=growth, full_limit=limit)

    def _is_told(self, place: Place) -> bool:
        """Whether the step reads a size, which may then set its threads or its heap."""
        if self._own.expose and (place == MEMORY_LIMIT or place.resource not in self._own.limits):
            return True
        sources = (each.get("valueFrom") or {} for each in self._container.spec.get("env") or ())
        read = [(source.get("resourceFieldRef") or {}).get("resource") for source in sources]
        return f"{place.section}.{place.resource}" in read

    def _give(self, place: Place, size: Formula, note: str) -> None:
        self._container.given = self._container.given.with_size(place, _folded(size, place), note)

    def _keep(self, place: Place, reason: str) -> None:
        if place.resource in self._own.requests and place not in self._own.notes:
            notes = {place: f"not learnt, as {reason}"}
            self._container.given = self._container.given.updated(Mark(notes=notes))

    def _warn(self, what: str) -> None:
        message = f"step '{self._container.identity}' {what}."
        warnings.warn(message, LearntSizeWarning, stacklevel=2)


def _possible(conditions: Sequence[Formula]) -> list[Formula]:
    """The conditions, less those that are false already."""
    return [each for each in conditions if each.has_refs or str(when(each, 1, 0)) == "1"]


def _unless(conditions: Sequence[Formula], own: Formula | None, size: Formula) -> Formula:
    if own is None or _is_same(own, size) or not (conditions := _possible(conditions)):
        return size
    if not all(each.has_refs for each in conditions):
        return own
    return when(reduce(operator.or_, conditions), own, size)


def _values(formulas: Sequence[Formula | None]) -> set[str]:
    return {ref.name for each in formulas if each is not None for ref in each.refs()}


def _adds_a_value(new: Sequence[Formula | None], others: Sequence[Formula]) -> bool:
    """Whether a size would read a further run-time value. A selector in CEL sees only one."""
    return bool(_values(others)) and not _values(new) <= _values(others)


def _like(value: Formula, number: float) -> Formula:
    """A number that an input can be compared with."""
    if natural_grammar(value) is BYTES:
        return in_bytes(number)
    return quantity(int(number) if float(number).is_integer() else number)


def _folded(size: Formula, place: Place) -> Formula:
    """A formula with no run-time value as the literal that it comes to."""
    return size if size.has_refs else quantity(Size(size, place.field()).resolve())


def _limit_of(mark: Mark, resource: str = "memory") -> Formula | None:
    size = mark.limits.get(resource)
    return None if size is None else quantity(size)


def _request_of(mark: Mark, resource: str = "memory") -> Formula | None:
    """As in Kubernetes, a limit stands in for a request that is left out."""
    size = mark.requests.get(resource)
    return _limit_of(mark, resource) if size is None else quantity(size)


def _is_same(one: Formula | None, other: Formula | None) -> bool:
    return one is not None and other is not None and one.fingerprint == other.fingerprint


def _at_most(size: Formula, most: Formula | None) -> Formula:
    """A choice is better than arithmetic, since a selector can make one on text such as 4Gi."""
    if most is None:
        return size
    return size.clamp(high=most) if size.has_refs else when(most < size, most, size)


def _at_least(size: Formula, least: Formula) -> Formula:
    return size.clamp(low=least) if size.has_refs else when(least > size, least, size)


def _amount(size: Formula) -> int:
    """The bytes that a formula with no run-time value comes to."""
    return Size(size, MEMORY_LIMIT.field()).amount()


def _growth(span: float, limit: Formula, policy: Grow | None) -> Grow:
    """Retries that end at the limit, or at what the policy's growth would have made of that."""
    up_to = limit
    if policy:
        times = policy.multipliers()[-1]
        span *= times
        up_to = limit * times if limit.has_refs else in_bytes(_amount(limit * times))
        up_to = _at_most(up_to, None if policy.up_to is None else quantity(policy.up_to))
    factor = min(max(2, math.ceil(span ** (1 / _RETRIES))), MAX_FACTOR)
    retries = next(count for count in range(1, MAX_RETRIES) if factor**count >= span)
    return Grow(factor, retries, up_to, policy.exit_codes if policy else ())
