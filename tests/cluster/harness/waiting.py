"""Polling with a deadline."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

DEADLINE = 180.0  # Generous: only a failing test ever waits this long.


def wait_until(
    condition: Callable[[], T | None],
    what: str,
    *,
    timeout: float = DEADLINE,
    explain: Callable[[], str] = str,
) -> T:
    """Polls `condition` and returns its first true result.

    Raises:
        TimeoutError: It names `what` was awaited, followed by whatever `explain` has to say.
    """
    deadline = time.monotonic() + timeout
    pause = 0.05
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:g} s for {what}\n{explain()}".strip())
        time.sleep(pause)
        pause = min(pause * 1.5, 0.5)
    return result
