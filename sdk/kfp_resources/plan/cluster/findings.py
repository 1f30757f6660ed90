"""What one check has found, before it is reported for a step."""

from __future__ import annotations

from typing import Literal, NamedTuple

from kfp_resources.plan.model import Severity

Topic = Literal["limits", "quota", "nodes", "queue", "other"]


class Finding(NamedTuple):
    """A reason why something would not start.

    Attributes:
        topic: The rule behind it. The server and we can both find the same fault.
    """

    severity: Severity
    message: str
    topic: Topic = "other"
