"""Moved."""

from kfp_resources.programs.size_of import COMMAND

IMAGE = "python:3.12-slim"
__all__ = ["COMMAND", "IMAGE"]
