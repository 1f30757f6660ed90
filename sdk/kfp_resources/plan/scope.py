"""Moved to `values` and `argo.tags`."""

from kfp_resources.plan.argo.tags import substitute as substitute
from kfp_resources.plan.values import Value as Value
