"""Leaves a mark on each sized task while KFP traces a pipeline, and has KFP compile it."""
