"""TorchX's macros. All of a role's pods share one template, so the kubelet fills them in."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from string import Template
from typing import Any, NamedTuple

from kfp_resources.errors import ResourceError

RANK0_ENV = "TORCHX_RANK0_HOST"

# The kubelet reads $$ as $, and reads a resource step's text twice. So no number of them is right
# everywhere, and a $ that another follows comes from this variable.
_DOLLAR = "TORCHX_DOLLAR"
_OUR_DOLLAR = "\0"  # No argument or variable can hold this.


class Macros(NamedTuple):
    """What the macros stand for. A value may name a variable of the pod, as in ``$(NAME)``."""

    app_id: str
    replica_id: str
    rank0_host: str

    def variables(self, env: Mapping[str, Any], args: Sequence[Any]) -> dict[str, Any]:
        """A role's variables, expanded, after those that its macros need."""
        text = "\n".join(map(str, (*args, *env.values())))
        used = set(re.findall(r"\$\{?(\w+)", text.replace("$$", "")))
        result = {RANK0_ENV: self.rank0_host} if "rank0_env" in used else {}
        if _DOLLAR in self.expand(text):
            result[_DOLLAR] = "$"
        behind = dict(zip(self, ("app_id", "replica_id", "rank0_env"), strict=True))
        for name, value in env.items():
            macro, expanded = behind.get(f"$({name})"), self.expand(value)
            if macro not in used:
                result[name] = expanded
            elif str(expanded) != f"$({name})":  # If it is, the pod has that value already.
                raise ResourceError(
                    f"the macro {macro} is read from this variable",
                    "Rename yours",
                    field=f"env {name}",
                )
        return result

    def expand(self, value: Any) -> Any:
        """Text as the kubelet must be given it; anything else as it is.

        >>> IN_A_JOB.expand("${app_id}/$replica_id in $$HOME")
        '$(JOB_NAME)/$(REPLICA_INDEX) in $HOME'
        """
        if not isinstance(value, str):
            return value
        text = Template(value).safe_substitute(
            app_id=self.app_id.replace("$", _OUR_DOLLAR),
            replica_id=self.replica_id.replace("$", _OUR_DOLLAR),
            rank0_env=RANK0_ENV,
            img_root="",
            base_img_root="",
        )
        return re.sub(rf"\$(?=[${_OUR_DOLLAR}])", f"$({_DOLLAR})", text).replace(_OUR_DOLLAR, "$")


IN_A_JOB = Macros("$(JOB_NAME)", "$(REPLICA_INDEX)", "$(MASTER_ADDR)")
IN_A_STEP = Macros("{{pod.name}}", "0", "localhost")
