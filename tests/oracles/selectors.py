"""Holds the CEL in a KFP 2 package against the marks that `plan` evaluates in its place."""

import json
from contextlib import contextmanager
from unittest.mock import patch

from kfp_resources import ResourceError
from kfp_resources.package.ir_graph import SELECTOR, output_selected
from kfp_resources.plan.ir_marks import TaskMark
from kfp_resources.plan.values import is_unknown
from kfp_resources.sizes.kubernetes import parse_quantity
from tests.oracles import cel


@contextmanager
def checking_selectors():
    """Fails any plan in which a selector would give the driver something else, or would refuse."""
    make, select = TaskMark.__init__, TaskMark.select

    def remembering(mark, node):
        make(mark, node)
        mark.cel = {output_selected(each): each.get(SELECTOR) for each in node.inputs().values()}

    def checked(mark, value, output):
        planned = select(mark, value, output)
        if not is_unknown(data := value.data()) and not value.refusal:
            try:
                in_run = cel.select(mark.cel[output], data)
            except ResourceError as error:
                assert planned.refusal, f"only the CEL refuses {data!r}: {error}"
            else:
                assert not planned.refusal, f"only the plan refuses {data!r}: {planned.refusal}"
                assert _is_same(in_run, planned.text), (output, data, in_run, planned.text)
        return planned

    with patch.object(TaskMark, "__init__", remembering), patch.object(TaskMark, "select", checked):
        yield


def _is_same(in_run, text):
    if not isinstance(in_run, str):
        return in_run == json.loads(text)
    return in_run == text or parse_quantity(in_run) == parse_quantity(text) is not None
