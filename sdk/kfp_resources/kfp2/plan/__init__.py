"""The plan of a KFP 2 package. It follows the IR as KFP's open-source driver does."""

from kfp_resources.kfp2.plan.walk import plan_ir

__all__ = ["plan_ir"]
