"""Moved to `adapters.installed`."""

from kfp_resources.adapters.installed import *  # noqa: F403
