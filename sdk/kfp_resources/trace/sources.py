"""Finds the pipeline in a Python file or module, and compiles it."""

from __future__ import annotations

import contextlib
import importlib.util
import re
import sys
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

from kfp_resources.errors import EarlyDecision, ResourceError, WrongCall
from kfp_resources.files.documents import read_bytes
from kfp_resources.trace.compiler import Compiler
from kfp_resources.trace.installed import adapter

_MODULE = "kfp_resources_pipeline_file"
_MODULE_TARGET = re.compile(r"(\w+(?:[.]\w+)*):(\w+)")
_RELATIVE_IMPORT = re.compile(rb"^\s*from\s+([.]+)", re.MULTILINE)


@dataclass(frozen=True)
class PipelineSource:
    """The Python that defines a pipeline, as the command line names it."""

    name: str
    function: str = ""

    @staticmethod
    def parse(target: str) -> PipelineSource | None:
        """Reads ``FILE.py``, ``FILE.py:FUNCTION`` or ``MODULE:FUNCTION``; None for other text."""
        path, _, function = target.rpartition(":")
        if path.endswith(".py"):
            return _File(path, function)
        if target.endswith(".py"):
            return _File(target)
        match = _MODULE_TARGET.fullmatch(target)
        return _Module(*match.groups()) if match and not Path(target).exists() else None

    def compile(self, compiler: Compiler, output: Path, **arguments: Any) -> None:
        """Loads the pipeline and writes its package. `arguments` are for ``compiler.compile``."""
        with self._as_script():
            compiler.compile(self._pipeline(), str(output), **arguments)

    @property
    def _module_name(self) -> str:
        return self.name

    def _folders(self) -> list[Path]:
        """Where its imports are looked for first."""
        raise NotImplementedError

    def _import(self) -> ModuleType:
        raise NotImplementedError

    def _pipeline(self) -> Any:
        with adapter().collect_pipelines() as decorated:
            module = self._import()
        found = {name: v for name, v in vars(module).items() if any(v is d for d in decorated)}
        names = ", ".join(found) or "none"
        if self.function:
            if not callable(pipeline := vars(module).get(self.function)):
                problem = f"{self.name} has no function {self.function!r}"
                raise WrongCall(problem, f"Its pipelines: {names}")
            return pipeline
        own = {n: v for n, v in found.items() if getattr(v, "__module__", "") == module.__name__}
        candidates = {id(pipeline): pipeline for pipeline in (own or found).values()}
        if len(candidates) == 1:
            return next(iter(candidates.values()))
        if not candidates:
            raise WrongCall(f"{self.name} has no pipeline", "Decorate one with @dsl.pipeline")
        raise WrongCall(f"{self.name} has several pipelines: {names}", "Name one as FILE:FUNCTION")

    @contextlib.contextmanager
    def _as_script(self) -> Iterator[None]:
        """Lets the code import its neighbours, and turns what it raises into a short error."""
        folders = list(map(str, self._folders()))
        sys.path[:0] = folders
        try:
            with contextlib.redirect_stdout(sys.stderr):  # Standard output is for the result.
                yield
        except (WrongCall, EarlyDecision):
            raise
        except ResourceError as error:
            if not error.step:
                error.field = ", ".join(filter(None, [self._line_of(error), error.field]))
                error.file = None
            raise
        except (Exception, SystemExit) as error:
            what = error.msg if isinstance(error, SyntaxError) else error
            raise ResourceError(f"{self._line_of(error)}: {type(error).__name__}: {what}") from None
        finally:
            for folder in folders:
                sys.path.remove(folder)

    def _line_of(self, error: BaseException) -> str:
        if isinstance(error, SyntaxError) and error.filename:
            return f"{error.filename}, line {error.lineno}"
        frames = traceback.walk_tb(error.__traceback__)
        lines = [n for frame, n in frames if frame.f_globals.get("__name__") == self._module_name]
        return f"{self.name}, line {lines[-1]}" if lines else self.name


class _Module(PipelineSource):
    def _folders(self) -> list[Path]:
        return [Path.cwd()]  # As with `python -m`.

    def _import(self) -> ModuleType:
        try:
            return importlib.import_module(self.name)
        except ModuleNotFoundError as error:
            if not f"{self.name}.".startswith(f"{error.name}."):
                raise
            remedy = "Install it, or start from the folder that holds it"
            raise WrongCall(f"there is no module {error.name}", remedy) from None


class _File(PipelineSource):
    @cached_property
    def _path(self) -> Path:
        if not Path(self.name).is_file():
            raise WrongCall(f"there is no file {self.name}")
        return Path(self.name).resolve()

    @cached_property
    def _levels_up(self) -> int:
        """How many folders its relative imports climb."""
        return max(map(len, _RELATIVE_IMPORT.findall(read_bytes(self._path))), default=0)

    @cached_property
    def _root(self) -> Path:
        """The folder above its package, if it is in one. A package need have no __init__.py."""
        folders = self._path.parents[self._levels_up :]
        return next((f for f in folders if not (f / "__init__.py").exists()), self._path.parent)

    @property
    def _module_name(self) -> str:
        package = self._path.parent.relative_to(self._root).parts if self._levels_up else ()
        return ".".join([*package, _MODULE])

    def _folders(self) -> list[Path]:
        own = self._path.parent
        # With its own folder first, team/team.py would hide the package team.
        return [self._root, own] if self._levels_up else [own, self._root]

    def _import(self) -> ModuleType:
        spec = importlib.util.spec_from_file_location(self._module_name, self._path)
        if spec is None or spec.loader is None:
            raise WrongCall(f"{self.name} is not a Python file")
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module
