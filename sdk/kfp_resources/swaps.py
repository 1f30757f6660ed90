"""Moved to `adapters.swaps`."""

from kfp_resources.adapters.swaps import *  # noqa: F403
