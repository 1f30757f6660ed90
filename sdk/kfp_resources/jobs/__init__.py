"""Multi-pod jobs: the model, a module for each backend, and the launcher that runs them.

Nothing here imports kfp. A job takes three forms on its way to the cluster:

1. `Job`, as the user wrote it.
2. An *outline* (`outline.py`): JSON with a slot for each value that only the run will tell.
3. A `Blueprint` (`blueprint.py`): the outline filled in, which a backend turns into manifests.

The launcher starts from the outline, so it needs only the standard library, `sizing` and `kube`.
"""

from kfp_resources.jobs.model import Elastic, Job, Mount, Role

__all__ = ["Elastic", "Job", "Mount", "Role"]
