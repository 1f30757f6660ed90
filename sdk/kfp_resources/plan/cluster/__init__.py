"""Whether a plan's pods would start on a cluster. Nothing here creates anything."""

from kfp_resources.plan.cluster.check import check_cluster

__all__ = ["check_cluster"]
