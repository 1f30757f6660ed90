"""Moved to `adapters.early_python`."""

from kfp_resources.adapters.early_python import *  # noqa: F403
