"""The pods that a compiled package would make. Nothing here imports kfp."""
