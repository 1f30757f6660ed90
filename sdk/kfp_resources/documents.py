"""Moved to `files.documents`."""

from kfp_resources.files.documents import *  # noqa: F403
from kfp_resources.files.writing import *  # noqa: F403
