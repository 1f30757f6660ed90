"""What both KFPs need patched, and the means to do it.

KFP's run-time values have no value while a pipeline compiles. We give them Python's operators:
``&``, ``|``, ``~`` and ``["field"]`` start a formula, arithmetic is refused, and a decision is
warned of.
"""

from __future__ import annotations

import importlib
import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from kfp_resources.errors import EarlyDecisionWarning, ResourceError, TypeMismatch
from kfp_resources.sizes.formula import Formula, condition, dict_field
from kfp_resources.sizes.text import Text, comparison_parts
from kfp_resources.trace.installed import required_kfp

# An owner, the name of one of its attributes, and what stands there during a compile.
Swap = tuple[Any, str, Any]

# KFP keeps the pipeline that is being built in globals, and our swaps are process-wide too.
LOCK = threading.RLock()

_ABSENT = object()


@contextmanager
def swapped(swaps: Iterable[Swap]) -> Iterator[None]:
    """Puts each replacement in place, and always puts back what was there."""
    originals = []
    try:
        for owner, name, replacement in swaps:
            originals.append((owner, name, vars(owner).get(name, _ABSENT)))
            setattr(owner, name, replacement)
        yield
    finally:
        for owner, name, original in reversed(originals):
            if original is _ABSENT:
                delattr(owner, name)
            else:
                setattr(owner, name, original)


def find(module: str, *attributes: str) -> Any:
    """The first attribute of a module of KFP, or the module, after checking the others on it."""
    try:
        found = importlib.import_module(f"kfp.{module}")
        found = getattr(found, attributes[0]) if attributes else found
        for attribute in attributes[1:]:
            getattr(found, attribute)
    except (ImportError, AttributeError) as error:
        problem = f"the installed kfp is not one that this package can extend ({error})"
        raise ResourceError(problem, f"Install {required_kfp()}") from error
    return found


_OPERATORS = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
_CONVERSIONS = ("int", "float", "index", "neg", "abs", "round")
_JOINS = {
    "__and__": lambda left, right: condition(left) & right,
    "__or__": lambda left, right: condition(left) | right,
    "__invert__": lambda value: ~condition(value),
}
# These compare run-time values for their own bookkeeping, and so does Python on their behalf.
_LIBRARIES = sys.stdlib_module_names | {"kfp", "kfp_resources", "kubernetes", "torchx", "yaml"}


def swaps(run_time_class: Any, report: Callable[[str, int, str], None] | None = None) -> list[Swap]:
    """The methods to give KFP's class of run-time values.

    Args:
        report: Takes the file, the line and the message of each decision. By default it is warned
            of at once, and only once for each line.
    """
    warned: set[tuple[str, int]] = set()

    def warn(file: str, line: int, message: str) -> None:
        if (file, line) not in warned:
            warned.add((file, line))
            warnings.warn_explicit(message, EarlyDecisionWarning, file, line)

    def decide(tested: object) -> bool:
        caller = sys._getframe(1)
        if caller.f_globals.get("__name__", "").partition(".")[0] not in _LIBRARIES:
            file, line = caller.f_code.co_filename, caller.f_lineno
            (report or warn)(file, line, f"{file}, line {line}: {_of_a_decision(tested)}")
        return True  # As in stock KFP.

    comparison_class = type(run_time_class.__gt__(None, None))
    names = [*_OPERATORS, *(f"r{name}" for name in _OPERATORS), *_CONVERSIONS]
    return [
        *((run_time_class, f"__{name}__", _refuse_arithmetic) for name in names),
        (run_time_class, "__getitem__", dict_field),
        *(
            (owner, name, method)
            for owner in (run_time_class, comparison_class)
            for name, method in {"__bool__": decide, **_JOINS}.items()
        ),
    ]


def _refuse_arithmetic(value: object, other: object = None) -> Any:
    if isinstance(other, Formula):
        return NotImplemented  # The formula takes it from here.
    raise TypeMismatch(
        f"{Text.of(value)} has no value until the run, so Python cannot compute with it",
        'Start a formula, as in quantity(value) * 2, or write an f-string, as in f"{value}Gi"',
    )


def _of_a_decision(tested: object) -> str:
    return (
        f"Python takes {_describe(tested)} to be true while compiling, whatever the run's value is."
        " Choose a size with when(condition, a, b) or lookup(key, table), bound one with"
        " quantity(value).clamp(low, high), or branch with KFP's dsl.Condition or dsl.If."
    )


def _describe(tested: object) -> str:
    if not (parts := comparison_parts(tested)):
        return f"`{_operand(tested)}`"
    operator, left, right = parts
    return f"`{_operand(left)} {operator} {_operand(right)}`"


def _operand(value: object) -> str:
    text = Text.of(value)
    return str(text) if text.refs else repr(value)
