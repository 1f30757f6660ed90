"""What a compile is told, for steps and jobs alike."""

from __future__ import annotations

from dataclasses import dataclass, field

from kfp_resources.sizes.learnt import LearntSizes
from kfp_resources.sizes.mark import Mark
from kfp_resources.sizes.policy import Policy


@dataclass(frozen=True)
class Options:
    """What a compile is to do beyond what KFP does. `Compiler` documents each."""

    mode: object = None
    launcher_image: str | None = None
    guard: bool = True
    policy: Policy = field(default_factory=Policy)
    sizes: LearntSizes | None = None
    record: bool = False
    sizing_steps: bool = False

    def prepare(
        self, resources: Mark, step: str = "", image: object = None, can_grow: bool = True
    ) -> Mark:
        """What a container gets of what it asks for: first learnt sizes, then the policy.

        Args:
            step: The identity of the step or role, if this is its main container.
            can_grow: Whether it can be retried with more memory.
        """
        if self.sizes and step:
            resources = self.sizes.apply(resources, step, image, can_grow)
        return self.policy.apply(resources)
