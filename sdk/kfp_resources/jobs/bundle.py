"""Moved to `kfp_resources.programs.packing`."""

from kfp_resources.programs.packing import _BOOTSTRAP, _pack

BOOTSTRAP = _BOOTSTRAP


def pack_modules(*modules: str) -> str:
    return _pack(modules)
