"""Adds the way round to KFP's own error, when a size is set before anything of ours has run.

KFP 2 runs a pipeline's function when it is decorated, and importing our names must change nothing
in KFP. That leaves the moment when Python prints the error.
"""

from __future__ import annotations

import inspect
import re
import sys
from traceback import walk_tb
from types import TracebackType

from kfp_resources.trace.kfp2 import private

_ADVICE = (
    "kfp-resources: this error is KFP's own. For its setters to take any size, for its values to"
    " take &, |, ~ and [key], and for any value to reach any step, call kfp_resources.install()"
    " before the pipeline is defined."
)
# Python's own errors for `value["field"]` and `(n > 3) & (m < 2)` name one of these classes.
_OPERANDS = re.compile("ParameterChannel|ConditionOperation|Loop(Parameter)?Argument")
_DECORATOR_CODE = private.GraphComponent.__init__.__code__
_STOCK_CODE = {
    inspect.unwrap(function).__code__
    for function in (
        private.PipelineTask._validate_cpu_request_limit,
        private.PipelineTask._validate_memory_request_limit,
        private.PipelineTask.set_accelerator_limit,
        private.build_task,
    )
}


def advise_on_uncaught_errors() -> None:
    """Has Python print our advice under an uncaught error from KFP's setters, values or wiring."""
    print_error = sys.excepthook

    def print_with_advice(
        kind: type[BaseException], error: BaseException, traceback: TracebackType | None
    ) -> None:
        print_error(kind, error, traceback)
        frames = [frame for frame, _ in walk_tb(traceback)]
        is_ours = any(frame.f_globals.get("__package__") == __package__ for frame in frames)
        codes = {frame.f_code for frame in frames}
        lacks_operator = kind is TypeError and _OPERANDS.search(str(error))
        if not is_ours and (codes & _STOCK_CODE or (lacks_operator and _DECORATOR_CODE in codes)):
            print(_ADVICE, file=sys.stderr)

    sys.excepthook = print_with_advice
