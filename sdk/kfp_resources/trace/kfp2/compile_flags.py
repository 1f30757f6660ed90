"""The flags of ``kfp dsl compile``, as arguments for the compiler."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import kfp
from kfp.compiler import compiler_utils

from kfp_resources.errors import WrongCall
from kfp_resources.trace.kfp2 import private
from kfp_resources.trace.patches import swapped


@contextmanager
def compile_arguments(
    *,
    pipeline_parameters: dict[str, object] | None = None,
    disable_execution_caching_by_default: bool = False,
    kubernetes_manifest_format: bool = False,
    **manifest: object,
) -> Iterator[dict[str, Any]]:
    """Gives the arguments for ``compile``. Load the pipeline inside the block too."""
    arguments: dict[str, Any] = {"pipeline_parameters": pipeline_parameters}
    if kubernetes_manifest_format:
        if not hasattr(compiler_utils, "KubernetesManifestOptions"):
            raise WrongCall(f"kfp {kfp.__version__} writes no Kubernetes manifests", "Upgrade kfp")
        arguments["kubernetes_manifest_format"] = True
        options = compiler_utils.KubernetesManifestOptions(**manifest)
        arguments["kubernetes_manifest_options"] = options
    else:
        for name, value in manifest.items():
            if name not in ("pipeline_name", "pipeline_display_name"):
                raise WrongCall(f"--{name.replace('_', '-')} needs --kubernetes-manifest-format")
            arguments[name] = value
    no_caching = (private.Pipeline, "get_execution_caching_default", staticmethod(lambda: False))
    with swapped([no_caching] if disable_execution_caching_by_default else []):
        yield arguments
