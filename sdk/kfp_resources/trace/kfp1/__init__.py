"""Marks from the DSL of KFP 1.8, in v1 and v2-compatible mode."""
