"""A job step as the passes see it: a container for each role, read from the launcher's arguments.

The arguments are the same in Argo's workflows and in KFP 2's IR, so both formats use this.
"""

from __future__ import annotations

import json
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import islice, product
from typing import Any

from kfp_resources.errors import JobWarning, ResourceError, blame
from kfp_resources.jobs import slots
from kfp_resources.jobs import step as launcher
from kfp_resources.jobs.blueprint import Blueprint, slug
from kfp_resources.jobs.launcher import JOB_OPTION, Invocation
from kfp_resources.jobs.model import set_default_growth
from kfp_resources.jobs.torchrun import command_warnings
from kfp_resources.package.model import Container, Json, Options
from kfp_resources.pod import recorder, shell
from kfp_resources.sizes import marks
from kfp_resources.sizes.formula import VALUE, WHEN, Formula, map_outcomes, quantity
from kfp_resources.sizes.kubernetes import Field, is_extended_resource
from kfp_resources.sizes.mark import Argument, Mark
from kfp_resources.sizes.policy import Policy
from kfp_resources.sizes.size import Size
from kfp_resources.sizes.text import Text

_MOST_COMBINATIONS = 1000  # Of the known values that one field reads.


class Workers(Container):
    """The workers of one role. It edits the role that it was read from.

    Attributes:
        takes_init_containers: Whether the job's backend lets its pods have any.
    """

    def __init__(self, step: str, role: Json, takes_init_containers: bool) -> None:
        self.takes_init_containers = takes_init_containers
        self._role = role
        self._pod = role["template"]["spec"]
        self._container = self._pod["containers"][0]
        self._remove_recorder()
        # An image that the run chooses cannot be compared with the one that a size was learnt on.
        image = self._container["image"]
        spec = self._container | {"image": image if isinstance(image, str) else ""}
        super().__init__(step, spec, *marks.load(role["sizes"][slots.MARK]), role=role["name"])

    def record(self, pipeline: str, has_gpus: bool, shell_image: str | None) -> None:
        """Puts the recorder before the command, with a shell from `shell_image` if one is named."""
        container = self._container
        sh = shell.bring(self._pod, container, shell_image) if shell_image else shell.own(container)
        options = {"pipeline": pipeline, "has_gpus": has_gpus, "sh": sh, "is_worker": True}
        container["command"] = [*self._recorder_words(**options), *container["command"]]
        container["env"] = [*container.get("env", []), *recorder.request_variables()]

    def store_marks(self) -> None:
        self._role["sizes"][slots.MARK] = marks.dump(self.asked, self.given)
        self._tell_lowered_sizes()

    def _tell_lowered_sizes(self) -> None:
        """Puts the ceiling around each argument and variable that repeats a size."""
        container = self._container
        words = [*container.get("command", []), *container.get("args", [])]
        words += [each.get("value") for each in container.get("env", [])]
        for slot in (word[slots.SLOT] for word in words if isinstance(word, dict)):
            told = _under_ceiling(Formula.from_data(slot[2]), self.given)
            stored = told.to_data(lambda ref: ref.name)
            slot[3:] = [] if stored == slot[2] else [stored]

    def _recorder_words(self, **options: Any) -> list[Any]:
        image = self._container["image"]
        if isinstance(image, str):
            return recorder.prefix(self.identity, image=image, **options)
        formula = Formula.from_data(image[slots.SLOT][2])
        if formula.operator != VALUE:  # A choice cannot be part of a text, so it is not reported.
            return recorder.prefix(self.identity, **options)
        # The last word names the image, so it becomes a slot too.
        *words, labels = recorder.prefix(self.identity, image="\0", **options)
        before, after = labels.split("\0")
        text = Formula(VALUE, text=Text((before, *formula.text.parts, after)))
        slot = ["argument", f"role '{self.role}', command", text.to_data(lambda ref: ref.name)]
        return [*words, {slots.SLOT: slot}]

    def _remove_recorder(self) -> None:
        container = self._container
        shell.take_back(self._pod, container)
        command = container.get("command", [])
        if (own := recorder.unwrapped(command)) == command:
            return
        container["command"] = own
        container["env"] = [v for v in container["env"] if v not in recorder.request_variables()]
        if not container["env"]:
            del container["env"]


class JobStep:
    """The step that runs a job's launcher. The launcher's own pod is sized like any other.

    Attributes:
        roles: The workers of each role, without the recorder of an earlier compile.
    """

    def __init__(self, step: str, container: Json) -> None:
        self._step = step
        self._container = container
        with blame(step=step), launcher.reading_a_package():
            self._call = Invocation.parse(container["args"])
            set_default_growth(self._call.outline, Policy())
            roles, has_init = self._call.outline["roles"], self._call.backend.takes_init_containers
            self.roles: Sequence[Workers] = [Workers(step, role, has_init) for role in roles]

    @classmethod
    def of(cls, step: str, container: Json) -> JobStep | None:
        """The job that a container launches, or None if it is no launcher."""
        return cls(step, container) if launcher.is_launcher(container) else None

    def check(self, known: Callable[[str], list[str]]) -> None:
        """Refuses what is sure to fail with the values known before the run, and warns.

        Args:
            known: Gives the values that one of the launcher's arguments is known to take: a
                parameter's default or a literal loop's items, and otherwise nothing.
        """
        values = {name: known(word) for name, word in self._call.inputs.items()}
        certain = {name: each[0] for name, each in values.items() if len(each) == 1}
        backend, outline = self._call.backend, self._outline()
        with blame(step=self._step):
            for slot in slots.slots_in(outline):
                _check_field(slot, values)
            job = Blueprint.before_the_run(outline, certain)
            backend.render(job.attempts()[0], slug(self._step))
        for warning in command_warnings(job):
            warnings.warn(f"step '{self._step}', {warning}", JobWarning, stacklevel=2)

    def lower(self, options: Options) -> None:
        """Writes the job back with both marks of each role, and a launcher that reads them."""
        container, outline = self._container, self._outline()
        set_default_growth(outline, options.policy)
        args = list(container["args"])
        place = args.index(JOB_OPTION) + 1
        if container["command"] != launcher.INSTALLED_LAUNCHER:
            container["command"] = launcher.packed_launcher(self._call.backend.name, outline)
        elif "sizes" not in json.loads(args[place])["roles"][0]:
            # An earlier release compiled this, and its image may still hold that release.
            if outline == Invocation.parse(args).outline:
                return
            message = f"step '{self._step}' now needs this version of kfp-resources in its image."
            warnings.warn(f"{message} Rebuild {container['image']}.", JobWarning, stacklevel=2)
        args[place] = launcher.as_argument(self._step, outline)
        container["args"] = args

    def _outline(self) -> Json:
        for role in self.roles:
            role.store_marks()
        # Through JSON, so that it is exactly what the launcher will read.
        outline: Json = json.loads(json.dumps(self._call.outline))
        return outline


def _under_ceiling(word: Formula, given: Mark) -> Formula:
    """An argument with the ceiling in place of each size in it that turns out to be above that.

    With ``memory=m``, ``--heap={m}`` becomes ``when(m > 64Gi, "--heap=64Gi", "--heap={m}")``.
    """
    if word.operator != VALUE or word.unit:  # A formula is bounded as in a step's arguments.
        mark = Mark(given.requests, given.limits, arguments={"": Argument(word, "string")})
        word = Policy(ceiling=given.ceiling).bound(mark).arguments[""].formula
    # Only a value or an f-string can be part of a text. Too many devices are refused instead.
    sizes = {
        size.text: given.field(place)
        for place, value in given.items()
        if (size := quantity(value)).has_refs and size.operator == VALUE and not size.unit
        if place.resource in given.ceiling and not is_extended_resource(str(place.resource))
    }
    for text, field in sizes.items():
        word = map_outcomes(word, partial(_with_ceiling_for, text, field))
    return word


def _with_ceiling_for(size: Text, field: Field, word: Formula) -> Formula:
    """The choice between a text, and the same with a field's ceiling in place of `size`."""
    most = field.format(field.ceiling or 0)
    # A unit must not be the start of another: {n}G is not in {n}Gi.
    pattern = re.escape(_spelt(size)) + "(?![A-Za-z])" * isinstance(size.parts[-1], str)
    text, found = re.subn(pattern, most, _spelt(word.text))
    if not found or word.unit:
        return word
    refs = {_spelt(Text((ref,))): ref for ref in word.text.refs}
    parts = (refs.get(piece, piece) for piece in re.split("(\0.*?\0)", text) if piece)
    is_lowered = quantity(size) > most
    return Formula(WHEN, (is_lowered, quantity(Text(tuple(parts))), word))


def _spelt(text: Text) -> str:
    """With each run-time value between two of a character that no argument can hold."""
    return "".join(part if isinstance(part, str) else f"\0{part}\0" for part in text.parts)


def _check_field(slot: slots.Slot, known: Mapping[str, list[str]]) -> None:
    """Reads one run-time field with each of the values that its inputs are known to take."""
    if field := slots.size_field(slot.kind):
        with slots.within(slot.label):
            Size(slot.formula, field).check_known(lambda ref: known[ref.name])
        return
    for row in islice(product(*(known[name] for name in slot.inputs)), _MOST_COMBINATIONS):
        try:
            slot.read(dict(zip(slot.inputs, row, strict=True)))
        except ResourceError as error:
            error.problem += f" (from {', '.join(slot.inputs)})"
            raise
