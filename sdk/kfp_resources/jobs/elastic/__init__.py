"""Finds an elastic job's number of workers from the latency of its batches."""
