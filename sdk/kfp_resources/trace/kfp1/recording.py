"""Puts the recorder in front of a step's command."""

from __future__ import annotations

from typing import Any

from kfp import dsl

from kfp_resources.errors import blame
from kfp_resources.pod import recorder
from kfp_resources.sizes.mark import Mark
from kfp_resources.sizes.text import Ref
from kfp_resources.trace.kfp1.tree import Tree
from kfp_resources.trace.kfp1.values import ValueSource, fixed_value, plain


def wrap(op: Any, asked: Mark, step: str, tree: Tree) -> None:
    """Records an op as `step`. A job's launcher and a resource step are left as they are."""
    if asked.record is False or isinstance(op, dsl.ResourceOp) or "launcher_step" in vars(op):
        return
    container = op.container
    variables = plain(container.env or [])
    if not recorder.can_record(op.name, container.command, [each["name"] for each in variables]):
        return

    def placeholder(ref: Ref) -> str:
        if value := fixed_value(ref.origin):
            return str(value)
        tree.check_size(op, ValueSource.of(ref.name))
        return ref.name

    with blame(field="scales_with"):
        words = recorder.prefix(
            step, image=str(container.image), scales_with=asked.scales_with, text_of=placeholder
        )
    container.command = [*words, *container.command]
    container.env = [*(container.env or []), *recorder.request_variables()]
