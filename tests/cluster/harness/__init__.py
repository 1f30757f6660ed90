"""A real Kubernetes for tests, with no Docker and no image registry: see ../README.md."""
