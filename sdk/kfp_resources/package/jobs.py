"""A job step as the passes see it: a container for each role, read from the launcher's arguments.

The arguments are the same in Argo's workflows and in KFP 2's IR, so both formats use this.
"""

from __future__ import annotations

import json
import warnings
from collections.abc import Callable, Sequence

from kfp_resources.errors import JobWarning, blame
from kfp_resources.jobs import step as launcher
from kfp_resources.jobs.invocation import JOB_OPTION, Invocation
from kfp_resources.jobs.slots import MARK
from kfp_resources.package.model import Container, Json, Options
from kfp_resources.sizes import marks


class Workers(Container):
    """The workers of one role. It edits the role that it was read from."""

    def __init__(self, step: str, role: Json) -> None:
        self._role = role
        self._container = role["template"]["spec"]["containers"][0]
        launcher.remove_recorder(self._container)
        # An image that the run chooses cannot be compared with the one that a size was learnt on.
        image = self._container["image"]
        spec = self._container | {"image": image if isinstance(image, str) else ""}
        super().__init__(step, spec, *marks.load(role["sizes"][MARK]), role=role["name"])

    def record(self) -> None:
        launcher.add_recorder(self._role, self.identity)

    def store_marks(self) -> None:
        self._role["sizes"][MARK] = marks.dump(self.asked, self.given)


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
            roles = self._call.outline["roles"]
            self.roles: Sequence[Workers] = [Workers(step, role) for role in roles]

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
        launcher.check_known(self._step, self._call.backend, self._outline(), values)

    def lower(self, options: Options) -> None:
        """Writes the job back with both marks of each role, and a launcher that reads them."""
        container, outline = self._container, self._outline()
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
