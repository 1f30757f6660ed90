"""Quantities, formulas and Kubernetes' rules for resources.

This package also runs inside pods, so it uses the standard library alone.
"""
