"""The clusters that tests share. Each test works in a namespace of its own."""

from __future__ import annotations

from collections.abc import Iterator

import pytest

from tests.cluster.harness.cluster import Cluster
from tests.cluster.harness.control_plane import running_api


@pytest.fixture(scope="session")
def api() -> Iterator[Cluster]:
    """A control plane on loopback, with no node. It needs no root."""
    with running_api() as cluster:
        yield cluster
