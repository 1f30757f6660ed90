"""Imports go one way, as the layout in docs/development.md says."""

import ast
import graphlib
import sys
from pathlib import Path

import pytest

SDK = Path(__file__).parent.parent / "sdk"
PACKAGE = "kfp_resources"

# A part may import the parts in the lines above its own.
LAYERS = [
    {"errors"},
    {"sizes"},
    {"engines", "files", "kube", "pod"},
    {"jobs"},
    {"package"},
    {"plan", "trace", "usage"},
    {"api", "planning", "tuning"},
    {"torchx"},
    {"cli"},
    {"__init__", "__main__"},
]
LEVELS = {part: level for level, parts in enumerate(LAYERS) for part in parts}


def imports_in(path, tree):
    """Each module that a file imports, inside functions and for type checking too."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            for alias in node.names:
                inner = f"{node.module}.{alias.name}"
                if alias.name != "__version__":
                    yield inner if inner in FILES else node.module


def part_of(module):
    return [*module.split("."), "__init__"][1]


FILES = {
    ".".join(path.relative_to(SDK).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (SDK / PACKAGE).rglob("*.py")
}
IMPORTS = {name: set(imports_in(p, ast.parse(p.read_bytes()))) for name, p in FILES.items()}
PAIRS = sorted((module, other) for module, others in IMPORTS.items() for other in others)


def test_each_part_has_a_place_in_the_layout():
    assert {part_of(module) for module in FILES} <= LEVELS.keys()


def test_no_part_imports_one_that_is_built_on_it():
    crossings = [(a, b) for a, b in PAIRS if b in FILES and part_of(a) != part_of(b)]

    assert [(a, b) for a, b in crossings if LEVELS[part_of(a)] <= LEVELS[part_of(b)]] == []


def test_no_modules_import_each_other_in_a_circle():
    graphlib.TopologicalSorter(IMPORTS).prepare()  # Raises CycleError, which lists the circle.


@pytest.mark.parametrize("part", ["errors", "sizes", "pod"])
def test_what_runs_in_pods_needs_only_the_standard_library(part):
    used = {other.partition(".")[0] for module, other in PAIRS if part_of(module) == part}

    assert used - sys.stdlib_module_names <= {PACKAGE}


@pytest.mark.parametrize(
    ("library", "parts"),
    [("kfp", {"trace", "torchx", "usage"}), ("torchx", {"torchx"}), ("click", {"cli"})],
)
def test_a_library_is_known_only_to_its_own_parts(library, parts):
    assert {part_of(a) for a, b in PAIRS if b.partition(".")[0] == library} == parts
