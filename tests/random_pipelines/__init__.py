"""Seeded random pipelines for both KFPs, each with the pods that it should give.

The expected pods are worked out here, without KFP and without the product.
"""

from tests.random_pipelines.generator import Case, generate
from tests.random_pipelines.pods import Pod, pods_in

__all__ = ["Case", "Pod", "generate", "pods_in"]
