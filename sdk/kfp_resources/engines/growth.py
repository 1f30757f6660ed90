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

LOG_AS_MESSAGE = {"terminationMessagePolicy": "FallbackToLogsOnError"}

_KILLED = 137  # The exit code after SIGKILL.
# If only a child process is killed, the exit code is its parent's. From 3.5 Argo tells the reason
# in `lastRetry.message`, which an older one would fail to find by name.
_LAST_ATTEMPT = "toJson(lastRetry)"


def retry_rule(grow: Grow, behind_launcher: bool = False) -> dict[str, Any]:
    """The ``retryStrategy`` of the pod's template.

    Args:
        behind_launcher: Whether KFP 2's launcher starts the program. It exits 1 however that has
            failed, and says how in its last line, so its container needs `LOG_AS_MESSAGE`.

    >>> retry_rule(Grow(exit_codes=[247]))["expression"].split(" || ")[:2]
    ["lastRetry.exitCode == '137'", "lastRetry.exitCode == '247'"]
    """
    codes = [str(code) for code in dict.fromkeys([_KILLED, *grow.exit_codes])]
    told = f"{_LAST_ATTEMPT} contains 'OOMKilled'"
    if behind_launcher:
        # The message starts with Kubernetes' reason. After that, any word may be the program's.
        reason = "message.:.(main: )?OOMKilled"
        last_line = f"execute component: (signal: killed|exit status ({'|'.join(codes)})[^0-9])"
        codes, told = codes[:1], f"{_LAST_ATTEMPT} matches '{reason}|{last_line}'"
    tests = [f"lastRetry.exitCode == '{code}'" for code in codes]
    # The policy is written out because KFP 2.17's Argo would default it to OnError.
    return {
        "limit": grow.retries,
        "retryPolicy": "OnFailure",
        "expression": " || ".join([*tests, told]),
    }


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
