"""These tests run twice: in the environment of KFP 1.8, and in that of KFP 2."""

from tests.cluster.harness.kfp_runs import IS_KFP2


def pytest_ignore_collect(collection_path):
    """Takes a file for both KFPs, unless its name ends in `_kfp1` or `_kfp2`."""
    if collection_path.suffix == ".py":
        return collection_path.stem.endswith("_kfp1" if IS_KFP2 else "_kfp2")
    return None
