"""What one check has to say, before it is laid at a step's door."""

from __future__ import annotations

from typing import Literal, NamedTuple

Topic = Literal["limits", "quota", "nodes", "other"]


class Finding(NamedTuple):
    """A reason why something would not start.

    Attributes:
        topic: The rule behind it. The server and we can both find the same fault.
    """

    severity: Literal["error", "warning"]
    message: str
    topic: Topic = "other"
