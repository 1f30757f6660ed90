"""Moved to `errors`."""

from kfp_resources.errors import ResourceError, blame, quote

__all__ = ["ResourceError", "blame", "quote"]
