"""Run-time text as expressions: a value, a field of a dict, or an f-string over them."""

from __future__ import annotations

from kfp_resources.argo.syntax import Chain, Variable, string
from kfp_resources.sizing.text import Ref, Text

# An expression must not fail, so text that has no value holds this character, which no text has.
_NO_TEXT = "\uffff"


def trimmed(text: Text, variable: Variable) -> str:
    """The text, without the white space around each value and around the whole."""
    if not text.refs:
        return string(text.trimmed({}))
    parts = [
        string(part) if isinstance(part, str) else f"sprig.trim({_value(part, variable)})"
        for part in text.parts
    ]
    return parts[0] if len(parts) == 1 else f"sprig.trim({' + '.join(parts)})"


def no_text(why: str = "") -> str:
    return string(why + _NO_TEXT)


def has_no_value(expression: str) -> str:
    return f"{expression} contains {no_text()}"


def may_have_no_value(*texts: Text) -> bool:
    return any(ref.path for text in texts for ref in text.refs)


def _value(ref: Ref, variable: Variable) -> str:
    if not ref.path:
        return variable(ref)
    missing = no_text(f"no field {'.'.join(ref.path)}")
    keys = map(string, ref.path)
    fields = (f"sprig.kindIs('map', #) && {key} in # ? #[{key}] : {missing}" for key in keys)
    found = Chain(f"sprig.fromJson({variable(ref)})").then(*fields)
    return str(found.then("sprig.kindIs('string', #) ? # : toJson(#)"))
