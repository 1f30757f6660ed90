"""Packs modules of ours into a container's command, so that no image has to be published.

Comments, docstrings, annotations, unused definitions and most spaces are left out.
"""

from __future__ import annotations

import ast
import base64
import bz2
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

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
_KEPT_SPACE = "\1"  # Stands for a space in a string while those around operators are taken out.
_ROOT = Path(__file__).parents[2]


def python_command(*modules: str) -> list[str]:
    """A command that calls ``main()`` of the last module, and exits with what that returns.

    It carries the named modules, and all of ours that they import at the top of the file with
    ``from ... import``. The container's arguments are ``sys.argv[1:]``.
    """
    return ["python3", "-c", _BOOTSTRAP, _pack(modules)]


@cache
def _pack(modules: tuple[str, ...]) -> str:
    parsed: dict[str, tuple[bytes, ast.Module]] = {}
    for module in modules:
        _collect(module, parsed)
    unused = _unused([tree for _, tree in parsed.values()])
    text = ""
    for name, (source, tree) in parsed.items():
        text += f"{name}\0\n{ast.unparse(_Pruner(source, unused).visit(tree))}\0"
    text = re.sub(r"(?<=\S) ?([-+*/|,:=<>!]+) ", r"\1", text).replace(_KEPT_SPACE, " ")
    return base64.b64encode(bz2.compress(text.encode())).decode()


def _collect(module: str, parsed: dict[str, tuple[bytes, ast.Module]]) -> None:
    """Adds a module's source and tree after those of the modules that it imports."""
    if module in parsed:
        return
    path = _ROOT.joinpath(*module.split("."))
    source = (path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_bytes()
    tree = ast.parse(source)
    for node in tree.body:
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("kfp_resources"):
            folder = _ROOT.joinpath(*str(node.module).split("."))
            submodules = [each.name for each in node.names if (folder / f"{each.name}.py").exists()]
            for name in [f"{node.module}.{each}" for each in submodules] or [str(node.module)]:
                _collect(name, parsed)
            # Their package must exist, but can be empty.
            parsed.setdefault(str(node.module), (b"", ast.parse("")))
    parsed[module] = source, tree


def _unused(trees: list[ast.Module]) -> set[ast.AST]:
    """The definitions whose names `main` does not lead to. It strips the others as it goes."""
    definitions: dict[str, list[ast.AST]] = defaultdict(list)
    for tree in trees:
        for name, node in _definitions(tree):
            definitions[name].append(node)
    optional = {node for nodes in definitions.values() for node in nodes}
    pending = [*trees, *definitions.pop("main")]
    while pending:
        match node := pending.pop():
            case ast.Name(id=x) | ast.Attribute(attr=x) | ast.alias(name=x) | ast.Constant(str(x)):
                pending += definitions.pop(x, [])  # Text counts, as it may be given to getattr.
            case ast.arg():
                node.annotation = None
            case ast.FunctionDef():
                node.returns = None
            case ast.AnnAssign():  # A dataclass needs some annotation for each field.
                node.annotation = ast.Constant(0)
        pending += [each for each in ast.iter_child_nodes(node) if each not in optional]
    return {node for nodes in definitions.values() for node in nodes}


def _definitions(tree: ast.Module) -> Iterator[tuple[str, ast.AST]]:
    """Each function, class, constant, method and imported name that may be left out."""
    # No class that we pack has a method that only a base class from a library calls.
    classes = [each for each in tree.body if isinstance(each, ast.ClassDef)]
    methods = [each for cls in classes for each in cls.body if isinstance(each, ast.FunctionDef)]
    for node in (*tree.body, *methods):
        match node:
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name) if name[:2] != "__":
                yield name, node
            case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(ast.Name(id=name)):
                yield name, node
            case ast.ImportFrom():
                yield from ((each.asname or each.name, each) for each in node.names)
            case ast.If():  # It is for a type checker, or for a module that is run as a script.
                yield "<never>", node


class _Pruner(ast.NodeTransformer):
    """Takes the docstrings and the unused definitions out of one module."""

    def __init__(self, source: bytes, unused: set[ast.AST]) -> None:
        self._lines = source.splitlines(keepends=True)
        self._unused = unused

    def visit(self, node: Any) -> Any:
        is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        if is_docstring or node in self._unused:
            return None
        if isinstance(node, ast.JoinedStr):
            return ast.Name(self._as_written(node).replace(" ", _KEPT_SPACE))
        if isinstance(node, ast.Constant) and isinstance(node.value, str | bytes):
            return ast.Name(repr(node.value).replace(" ", _KEPT_SPACE))
        self.generic_visit(node)
        if isinstance(node, ast.ClassDef | ast.FunctionDef) and not node.body:
            node.body = [ast.Pass()]
        return None if isinstance(node, ast.ImportFrom) and not node.names else node

    def _as_written(self, text: ast.JoinedStr) -> str:
        """Python 3.12 would nest an f-string's quotes in a way that 3.10 cannot read."""
        lines = self._lines[text.lineno - 1 : text.end_lineno]
        lines[-1] = lines[-1][: text.end_col_offset]
        written = b"".join(lines)[text.col_offset :].decode()
        return f"({written})" if len(lines) > 1 else written
