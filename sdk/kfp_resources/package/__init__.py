"""The passes over a compiled package, of either KFP. Nothing here imports kfp."""
