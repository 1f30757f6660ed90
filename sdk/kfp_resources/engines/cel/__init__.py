"""A formula as a selector: the CEL that KFP 2's driver evaluates on one input of a task."""

from kfp_resources.engines.cel.reading import Kind
from kfp_resources.engines.cel.selectors import amount_of, name_of, text_of
from kfp_resources.engines.cel.syntax import Cannot, check, let, literal, refuse

__all__ = [
    "Cannot",
    "Kind",
    "amount_of",
    "check",
    "let",
    "literal",
    "name_of",
    "refuse",
    "text_of",
]
