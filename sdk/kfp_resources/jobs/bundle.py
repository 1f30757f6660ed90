"""Packs the launcher's source into a step, so that no image has to be published.

The result depends on the source alone. In particular it is never passed through `ast.unparse`,
whose output differs between versions of Python and may not run on an older one.
"""

from __future__ import annotations

import ast
import base64
import bz2
import io
import re
import tokenize
from collections import Counter
from collections.abc import Iterator
from functools import cache
from pathlib import Path

BOOTSTRAP = """\
import base64, bz2, sys, types
if sys.version_info < (3, 10): sys.exit("The launcher needs Python 3.10 or later")
parts = bz2.decompress(base64.b64decode(sys.argv.pop(1))).decode().split("\\0")
for name, source in zip(parts[::2], parts[1::2]):
    module = sys.modules[name] = types.ModuleType(name)
    exec(compile("from __future__ import annotations" + source, name, "exec"), vars(module))
sys.exit(module.main())
"""
"""Runs each packed module in turn; the launcher is the last."""

_ROOT = Path(__file__).parents[2]
_STRING = r"""("(\\.|[^"\\])*"|'(\\.|[^'\\])*')"""
_SPARE = re.compile(rf"""(?P<kept>{_STRING}|(?<=\w) (?=[\w"']))|#.*| """)
_FUNCTION = re.compile(r"(?m)^( *)(@.*\n\1)*def (?!__|main)(?P<name>\w+).*\n(\1 .*\n)+")

_Place = tuple[int, int]


@cache
def pack(backend: str, elastic: bool) -> str:
    """The modules that a launcher needs for one backend, each after those that it imports."""
    modules = [f"backends.{backend}", "backends", *["elastic.scaler"] * elastic, "launcher"]
    return pack_modules(*(f"kfp_resources.jobs.{module}" for module in modules))


@cache
def pack_modules(*modules: str) -> str:
    """Some modules of ours with all that they import, for `BOOTSTRAP`. The last has ``main``."""
    sources: dict[str, str] = {}
    for module in modules:
        _collect(module, sources)
    text = _drop_unused("".join(f"{name}\0\n{source}\0" for name, source in sources.items()))
    return base64.b64encode(bz2.compress(text.encode())).decode()


def _collect(module: str, sources: dict[str, str]) -> None:
    if module in sources:
        return
    path = _ROOT.joinpath(*module.split("."))
    source = (path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_text("utf-8")
    tree = ast.parse(source)
    for node in tree.body:
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("kfp_resources"):
            folder = _ROOT.joinpath(*str(node.module).split("."))
            inner = [x.name for x in node.names if (folder / f"{x.name}.py").exists()]
            for name in [f"{node.module}.{each}" for each in inner] or [str(node.module)]:
                _collect(name, sources)
            if inner:
                sources.setdefault(str(node.module), "")
    sources[module] = _minify(source, tree)


def _minify(source: str, tree: ast.Module) -> str:
    """One line for each statement, less comments, docstrings, annotations and spare spaces."""
    lines = [line.encode() for line in source.splitlines()]  # ast counts columns in bytes.
    for (first, start), (last, end), stand_in in sorted(_needless(tree), reverse=True):
        lines[first - 1 : last] = [lines[first - 1][:start] + stand_in + lines[last - 1][end:]]
    source = b"\n".join(lines).decode().replace("from __future__ import annotations", "") + "\n"
    tokens = tokenize.generate_tokens(io.StringIO(source).readline)
    ends = {token.start[0] for token in tokens if token.type == tokenize.NEWLINE}
    statements, pieces, depth = [], [], 0
    for number, line in enumerate(source.splitlines(), 1):
        if code := _SPARE.sub(lambda match: match["kept"] or "", line):
            pieces.append(code)
            if len(pieces) == 1:
                depth = (len(line) - len(line.lstrip())) // 4
        if number in ends:
            statements.append(" " * depth + _SPARE.sub(r"\g<kept>", " ".join(pieces)))
            pieces = []
    return "\n".join(statements) + "\n"


def _needless(tree: ast.Module) -> Iterator[tuple[_Place, _Place, bytes]]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            for each in node.body:
                if isinstance(each, ast.Expr) and isinstance(each.value, ast.Constant):
                    stand_in = b"pass" if len(node.body) == 1 else b""
                    yield (each.lineno, each.col_offset), _end(each), stand_in
        if isinstance(node, ast.AnnAssign):  # A dataclass needs some annotation for each field.
            yield _end(node.target), _end(node.annotation), b":0"
        if isinstance(node, ast.arg) and node.annotation:
            yield (node.lineno, node.col_offset + len(node.arg)), _end(node), b""
        if isinstance(node, ast.FunctionDef) and node.returns:
            start = node.returns.lineno, node.returns.col_offset - len(" -> ")
            yield start, _end(node.returns), b""


def _end(node: ast.expr | ast.stmt | ast.arg) -> _Place:
    return node.end_lineno or 0, node.end_col_offset or 0


def _drop_unused(text: str) -> str:
    """Leaves out each function and method whose name occurs nowhere else."""
    while True:
        uses = Counter(re.findall(r"\w+", text))
        unused = [x for x in _FUNCTION.finditer(text) if uses[x["name"]] == 1]
        if not unused:
            return text
        for function in reversed(unused):
            text = text[: function.start()] + text[function.end() :]
