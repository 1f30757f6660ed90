"""Tells without running a pipeline's function whether Python may take a decision in it."""

from __future__ import annotations

import dis
import inspect
from itertools import chain
from types import CodeType
from typing import Any

from kfp_resources.trace.kfp2 import private

_DECIDING_BUILTINS = frozenset(["all", "any", "bool", "max", "min", "sorted"])
_TRUTH_TESTS = ("IF_TRUE", "IF_FALSE", "OR_POP", "UNARY_NOT")


def may_branch(function: Any) -> bool:
    """Whether a function tests a value's truth, or a helper or inner pipeline of its own does."""
    waiting, seen = [inspect.unwrap(function)], set()
    while waiting:
        if not inspect.isfunction(function := waiting.pop()) or function in seen:
            continue
        seen.add(function)
        codes = _code_in(function.__code__)
        if any(map(_tests_truth, codes)):
            return True
        named = [function.__globals__.get(name) for code in codes for name in code.co_names]
        for each in (*named, *inspect.getclosurevars(function).nonlocals.values()):
            if isinstance(each, private.GraphComponent):
                waiting.append(inspect.unwrap(each.pipeline_func))
            elif inspect.isfunction(each) and each.__module__ == function.__module__:
                waiting.append(each)
    return False


def _code_in(code: CodeType) -> list[CodeType]:
    nested = (each for each in code.co_consts if isinstance(each, CodeType))
    return [code, *chain.from_iterable(map(_code_in, nested))]


def _tests_truth(code: CodeType) -> bool:
    names = [instruction.opname for instruction in dis.get_instructions(code)]
    tests = sum(name.endswith(_TRUTH_TESTS) for name in names)
    # Each `with` has one test of its own, of whether to swallow an error.
    return tests > names.count("WITH_EXCEPT_START") or bool(_DECIDING_BUILTINS & {*code.co_names})
