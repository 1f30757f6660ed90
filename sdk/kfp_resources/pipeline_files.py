"""Moved to `adapters.pipeline_files`."""

from kfp_resources.adapters.pipeline_files import *  # noqa: F403
