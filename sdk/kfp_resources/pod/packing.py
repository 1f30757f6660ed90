"""Packs modules of ours into a container's command, so that no image has to be published.

Comments, docstrings, annotations and unused definitions are cut out. The rest stays as it was
written, since what `ast.unparse` makes of an expression may not run on an older Python.
"""

from __future__ import annotations

import ast
import base64
import bz2
import io
import tokenize
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import accumulate
from pathlib import Path

DEFAULT_IMAGE = "python:3.12-slim"
LONGEST_ARGUMENT = 131_071  # Linux's limit, in bytes.

# Runs each packed module in turn, and then the last one's main().
_BOOTSTRAP = """\
import base64, bz2, sys, types
if sys.version_info < (3, 10): sys.exit("The launcher needs Python 3.10 or later")
parts = bz2.decompress(base64.b64decode(sys.argv.pop(1))).decode().split("\\0")
for name, source in zip(parts[::2], parts[1::2]):
    module = sys.modules[name] = types.ModuleType(name)
    exec(compile("from __future__ import annotations" + source, name, "exec"), vars(module))
sys.exit(module.main())
"""
_ROOT = Path(__file__).parents[2]


def python_command(*modules: str) -> list[str]:
    """A command that calls ``main()`` of the last module, and exits with what that returns.

    It carries the named modules, and all of ours that they import at the top of the file with
    ``from ... import``. The container's arguments are ``sys.argv[1:]``.
    """
    return ["python3", "-c", _BOOTSTRAP, _pack(modules)]


@cache
def _pack(modules: tuple[str, ...]) -> str:
    sources: dict[str, str] = {}
    for module in modules:
        _collect(module, sources)
    text = "".join(f"{name}\0\n{source}\0" for name, source in _without_unused(sources).items())
    return base64.b64encode(bz2.compress(text.encode())).decode()


def _collect(module: str, sources: dict[str, str]) -> None:
    """Adds a module's source after the sources of those that it imports."""
    if module in sources:
        return
    path = _ROOT.joinpath(*module.split("."))
    source = (path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_text("utf-8")
    for node in ast.parse(source).body:
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("kfp_resources"):
            folder = _ROOT.joinpath(*str(node.module).split("."))
            submodules = [each.name for each in node.names if (folder / f"{each.name}.py").exists()]
            for name in [f"{node.module}.{each}" for each in submodules] or [str(node.module)]:
                _collect(name, sources)
            sources.setdefault(str(node.module), "")  # Their package must exist, but can be empty.
    sources[module] = strip(source)


def _without_unused(sources: dict[str, str]) -> dict[str, str]:
    """Cuts out each definition and import whose name `main` does not lead to."""
    trees = {module: ast.parse(source) for module, source in sources.items()}
    definitions: dict[str, list[ast.AST]] = defaultdict(list)
    for tree in trees.values():
        for name, node in _definitions(tree):
            definitions[name].append(node)
    optional = {node for nodes in definitions.values() for node in nodes}
    pending = [*trees.values(), *definitions.pop("main")]
    while pending:
        node = pending.pop()
        pending += [each for each in ast.iter_child_nodes(node) if each not in optional]
        pending += definitions.pop(_name_in(node), [])
    unused = {node for nodes in definitions.values() for node in nodes}
    return {module: _without(unused, trees[module], source) for module, source in sources.items()}


def _definitions(tree: ast.Module) -> Iterator[tuple[str, ast.AST]]:
    """Each function, class, constant, method and imported name that may be left out."""
    # A subclass may have a method that only its base class calls.
    classes = [each for each in tree.body if isinstance(each, ast.ClassDef) and not each.bases]
    methods = [each for cls in classes for each in cls.body if isinstance(each, ast.FunctionDef)]
    for node in (*tree.body, *methods):
        match node:
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name) if name[:2] != "__":
                yield name, node
            case ast.Assign(targets=[ast.Name(id=name)]):
                yield name, node
            case ast.ImportFrom():
                yield from ((each.asname or each.name, each) for each in node.names)


def _name_in(node: ast.AST) -> str:
    """The name that a node may refer to. Text counts too, as it may be given to `getattr`."""
    match node:
        case ast.Name(id=x) | ast.Attribute(attr=x) | ast.alias(name=x) | ast.Constant(str(x)):
            return x
    return ""


def _without(unused: set[ast.AST], tree: ast.Module, source: str) -> str:
    lines = source.split("\n")
    inner = [each for cls in tree.body if isinstance(cls, ast.ClassDef) for each in cls.body]
    for node in (*inner, *tree.body):
        if isinstance(node, ast.ImportFrom):
            node.names = [each for each in node.names if each not in unused]
            stand_in = ast.unparse(node) if node.names else ""
        elif node in unused:  # A class may be left with nothing else.
            stand_in = " " * node.col_offset + "pass" if node.col_offset else ""
        else:
            continue
        start = min(each.lineno for each in (node, *getattr(node, "decorator_list", ()))) - 1
        lines[start : node.end_lineno] = [stand_in, *[""] * ((node.end_lineno or 0) - start - 1)]
    return _unwrapped("\n".join(lines))


def _unwrapped(source: str) -> str:
    """The source with no empty line, and no line break between brackets."""
    tokens = tokenize.generate_tokens(io.StringIO(source).readline)
    soft_breaks = {token.start[0] for token in tokens if token.type == tokenize.NL}
    pieces, is_continued = [], False
    for row, line in enumerate(source.split("\n"), 1):
        if line.strip() or row not in soft_breaks:
            pieces.append(f" {line.lstrip()}" if is_continued else f"\n{line}")
            is_continued = row in soft_breaks
    return "".join(pieces)


def strip(source: str) -> str:
    """The source without its comments, docstrings and annotations.

    >>> strip("def f(x: int) -> str: return '# kept'  # Not kept.")
    "def f(x): return '# kept'"
    """
    lines = source.split("\n")
    for token in tokenize.generate_tokens(io.StringIO(source).readline):
        if token.type == tokenize.COMMENT:
            row, column = token.start
            lines[row - 1] = lines[row - 1][:column].rstrip()
    code = "\n".join(lines).encode()  # ast counts columns in bytes.
    for start, end, stand_in in sorted(_cuts(code), reverse=True):
        code = code[:start] + stand_in + code[end:]
    return code.decode()


def _cuts(code: bytes) -> Iterator[tuple[int, int, bytes]]:
    """Where each docstring and annotation starts and ends, and what takes its place."""
    line_starts = [0, 0, *accumulate(len(line) + 1 for line in code.split(b"\n"))]

    def span(node: ast.expr | ast.stmt | ast.arg) -> tuple[int, int]:
        end = line_starts[node.end_lineno or 0] + (node.end_col_offset or 0)
        return line_starts[node.lineno] + node.col_offset, end

    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
            for each in node.body:
                if isinstance(each, ast.Expr) and isinstance(each.value, ast.Constant):
                    yield *span(each), b"pass" if len(node.body) == 1 else b""
        if isinstance(node, ast.AnnAssign):  # A dataclass needs some annotation for each field.
            yield *span(node.annotation), b"0"
        if isinstance(node, ast.arg) and node.annotation:
            start, end = span(node)
            yield start + len(node.arg.encode()), end, b""
        if isinstance(node, ast.FunctionDef) and node.returns:
            start, end = span(node.returns)
            yield code.rindex(b" ->", 0, start), code.index(b":", end), b""
