"""Marks from the DSL of KFP 2."""
