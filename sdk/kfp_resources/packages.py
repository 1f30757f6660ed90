"""Moved to `files.packages`."""

from kfp_resources.files.packages import *  # noqa: F403
