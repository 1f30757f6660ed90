"""Multi-pod jobs: the model, a module for each backend, and the launcher that runs them.

Nothing here imports kfp. A job takes three forms on its way to the cluster:

1. `Job`, as the user wrote it (`model`, `spec`).
2. An *outline*: JSON with a mark for each role's sizes, and a slot for each other value that only
   the run will tell (`model`, `writer`). A pipeline's step carries it (`step`).
3. A `Blueprint`: the outline with its values (`slots`, `blueprint`), which a backend turns into
   manifests.

The `launcher` starts from the outline. Each module that it imports travels in the step, so those
use only the standard library and hold no code that only a compile needs.
"""

from kfp_resources.jobs.model import Job
from kfp_resources.jobs.spec import Elastic, Mount, Role

__all__ = ["Elastic", "Job", "Mount", "Role"]
