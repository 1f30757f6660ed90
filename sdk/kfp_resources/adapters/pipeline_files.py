"""Finds the pipeline in a Python file, and compiles it."""

from __future__ import annotations

import contextlib
import importlib.util
import sys
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kfp_resources.adapters.installed import adapter
from kfp_resources.errors import ResourceError, WrongCall

_MODULE = "kfp_resources_pipeline_file"


@dataclass(frozen=True)
class PipelineFile:
    """``FILE.py`` or ``FILE.py:FUNCTION``."""

    path: Path
    function: str = ""

    @classmethod
    def parse(cls, target: str) -> PipelineFile | None:
        """None if the target is not a Python file."""
        path, _, function = target.rpartition(":")
        if path.endswith(".py"):
            return cls(Path(path), function)
        return cls(Path(target)) if target.endswith(".py") else None

    def compile(
        self,
        output: Path,
        mode: str | None = None,
        guard: bool = True,
        launcher_image: str | None = None,
    ) -> None:
        if not self.path.is_file():
            raise WrongCall(f"there is no file {self.path}")
        compiler = adapter().compiler_for(mode, guard, launcher_image)
        with self._as_script():
            compiler.compile(self._load(), str(output))

    def _load(self) -> Any:
        spec = importlib.util.spec_from_file_location(_MODULE, self.path.resolve())
        if spec is None or spec.loader is None:
            raise WrongCall(f"{self.path} is not a Python file")
        module = sys.modules[_MODULE] = importlib.util.module_from_spec(spec)
        with adapter().collect_pipelines() as decorated:
            spec.loader.exec_module(module)
        found = {name: v for name, v in vars(module).items() if any(v is d for d in decorated)}
        names = ", ".join(found) or "none"
        if self.function:
            if not callable(pipeline := vars(module).get(self.function)):
                problem = f"{self.path} has no function {self.function!r}"
                raise WrongCall(problem, f"Its pipelines: {names}")
            return pipeline
        own = {n: v for n, v in found.items() if getattr(v, "__module__", "") == _MODULE} or found
        if len(set(map(id, own.values()))) == 1:
            return next(iter(own.values()))
        if not own:
            raise WrongCall(f"{self.path} has no pipeline", "Decorate one with @dsl.pipeline")
        raise WrongCall(f"{self.path} has several pipelines: {names}", "Name one as FILE:FUNCTION")

    @contextlib.contextmanager
    def _as_script(self) -> Iterator[None]:
        """Lets the file import its neighbours, and turns what it raises into a short error."""
        folder = str(self.path.resolve().parent)
        sys.path.insert(0, folder)
        try:
            with contextlib.redirect_stdout(sys.stderr):  # Standard output is for the result.
                yield
        except WrongCall:
            raise
        except ResourceError as error:
            if not error.step:
                error.field = ", ".join(filter(None, [self._line_of(error), error.field]))
            raise
        except (Exception, SystemExit) as error:
            what = error.msg if isinstance(error, SyntaxError) else error
            raise ResourceError(f"{self._line_of(error)}: {type(error).__name__}: {what}") from None
        finally:
            sys.path.remove(folder)

    def _line_of(self, error: BaseException) -> str:
        if isinstance(error, SyntaxError) and error.filename:
            return f"{error.filename}, line {error.lineno}"
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(self.path.resolve())]
        return f"{self.path}, line {lines[-1]}" if lines else str(self.path)
