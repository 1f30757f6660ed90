"""Tests that run against real Kubernetes programs."""
