"""How Argo reads a workflow from KFP 1.8."""
