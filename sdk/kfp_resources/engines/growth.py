"""Growth as Argo runs it under either KFP: when a step is retried, and each attempt's memory.

A template has one count of retries, and that count picks the size. So a step that grows is two
templates. The pod's has `retry_rule`, and is retried only for lack of memory. A DAG around it has
the step's own retries or, with none, the site's default, and starts again from the first size.
"""

from __future__ import annotations

from typing import Any

from kfp_resources.engines import argo
from kfp_resources.sizes.kubernetes import Field
from kfp_resources.sizes.mark import Grow

# If only a child process is killed, the exit code is its parent's. From 3.5 Argo tells the reason
# in `lastRetry.message`, which an older one would fail to find by name.
_LAST_ATTEMPT = "toJson(lastRetry)"


def retry_rule(grow: Grow, behind_launcher: bool = False) -> dict[str, Any]:
    """The ``retryStrategy`` of the pod's template.

    Args:
        behind_launcher: Whether KFP's launcher starts the program. See `needs_log_in_message`.

    >>> retry_rule(Grow(exit_codes=[247]))["expression"].split(" || ")[:2]
    ["lastRetry.exitCode == '137'", "lastRetry.exitCode == '247'"]
    """
    if behind_launcher and needs_log_in_message(grow):
        # The message starts with Kubernetes' reason. After that, any word may be the program's.
        killed = "message.:.(main: )?OOMKilled"
        exited = f"execute component: exit status ({'|'.join(map(str, grow.exit_codes))})[^0-9]"
        codes, told = [137], f"{_LAST_ATTEMPT} matches '{killed}|{exited}'"
    else:
        codes, told = [137, *grow.exit_codes], f"{_LAST_ATTEMPT} contains 'OOMKilled'"
    tests = [f"lastRetry.exitCode == '{code}'" for code in dict.fromkeys(codes)]
    # The policy is written out because KFP 2.17's Argo would default it to OnError.
    return {
        "limit": grow.retries,
        "retryPolicy": "OnFailure",
        "expression": " || ".join([*tests, told]),
    }


def needs_log_in_message(grow: Grow) -> bool:
    """Whether a container behind KFP's launcher needs ``FallbackToLogsOnError``.

    The launcher exits 1 whatever its program's exit code was, and names that in its last line.
    """
    return bool(grow.exit_codes)


def sizes(field: Field, grow: Grow, first: str, most: str) -> str:
    """An expression for the list of each attempt's quantity, as in `Grow.ladder`.

    Args:
        first: An expression for the bytes of the first attempt.
        most: One for the most that any attempt gets.
    """
    rungs = (
        f"sprig.minf({most}, sprig.ceil(sprig.mulf({first}, {m})))" for m in grow.multipliers()
    )
    return f"map([{', '.join(rungs)}], {{{argo.spelled(field)}}})"


def literal_tag(quantities: list[str]) -> str:
    """The tag for an attempt's size, among sizes that are known before the run.

    >>> literal_tag(["1Gi", "2Gi"])
    "{{=['1Gi', '2Gi'][sprig.min(asInt(retries), 1)]}}"
    """
    return "{{=" + f"{quantities}[{_attempt(len(quantities) - 1)}]" + "}}"


def later_tag(quantities: str, grow: Grow) -> str:
    """An expression whose result is such a tag. `quantities` is one for the list's JSON.

    Before Argo 3.5.15 and 3.6.8 no expression can read both an input and ``retries``. So Argo's
    pass over inputs leaves a tag for its pass over retries. The braces of that tag are apart here,
    or they would end the one that this expression stands in.
    """
    return f"'{{' + '{{=' + {quantities} + '[{_attempt(grow.retries)}]' + '}}' + '}}'"


def _attempt(last: int) -> str:
    return f"sprig.min(asInt(retries), {last})"
