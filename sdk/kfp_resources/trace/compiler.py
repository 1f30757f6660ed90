"""What the compiler does alike on either KFP: its arguments, and packages that are compiled."""

from __future__ import annotations

import inspect
import os
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

from kfp_resources.errors import EarlyDecision, ResourceError, WrongCall, quote
from kfp_resources.files.packages import collector_paused
from kfp_resources.files.policy import PolicySource, read_policy
from kfp_resources.files.sizes import SizesSource, read_sizes
from kfp_resources.package.formats import PackageFile
from kfp_resources.package.model import Options


class Compiler:
    """Stands in for ``kfp.compiler.Compiler``, and compiles run-time sizes.

    ``kfp_resources.Compiler`` is a subclass of this and of the installed KFP's compiler.

    Args:
        mode: ``V1_LEGACY`` (the default) or ``V2_COMPATIBLE``, from KFP 1.8's
            ``dsl.PipelineExecutionMode``. KFP 2 has one mode, and refuses this.
        launcher_image: The image with KFP's launcher, for v2-compatible mode.
        guard: Whether the run checks and normalises each run-time value. Without guards, a whole
            value reaches Kubernetes as it is.
        policy: A policy file's path, or the same as a dict. By default, the file that
            ``KFP_RESOURCES_POLICY`` names, if any.
        sizes: The path of a file that ``kfp-resources learn`` wrote, or the same as a dict.
        record: Whether each step prints what it used, for ``kfp-resources usage``. By default,
            as the policy says.
        sizing_steps: Whether KFP 2 works out sizes in steps of their own, for a backend such as
            Vertex AI's, where expressions in CEL are untried.
    """

    site: ClassVar[Mapping[str, Any]] = {}  # Those that `install` was given.

    def __init__(
        self,
        mode: object = None,
        launcher_image: str | None = None,
        guard: bool = True,
        *,
        policy: PolicySource = None,
        sizes: SizesSource = None,
        record: bool | None = None,
        sizing_steps: bool = False,
    ) -> None:
        given = {"policy": policy, "sizes": sizes, "record": record}
        site = {**self.site, **{name: x for name, x in given.items() if x is not None}}
        self.options = read_options(
            mode=mode, launcher_image=launcher_image, guard=guard, sizing_steps=sizing_steps, **site
        )
        self._set_up()

    @classmethod
    def with_defaults(cls, **defaults: object) -> type[Compiler]:
        """A subclass with other defaults for ``policy``, ``sizes`` and ``record``."""
        if not (given := {name: x for name, x in defaults.items() if x is not None}):
            return cls
        return type(cls.__name__, (cls,), {"site": given, "__doc__": cls.__doc__})

    def compile(
        self, pipeline_func: Any, package_path: str | os.PathLike[str], *args: Any, **kwargs: Any
    ) -> None:
        """Writes a package. If that fails, a package already there is untouched.

        Args:
            pipeline_func: A pipeline, or the path of a package that either KFP has compiled. A
                package starts again from its author's sizes, so an option left out is taken off.
            package_path: Ends in .yaml, .yml, .zip, .tar.gz or .tgz or, for KFP 2, in .json.
            *args: As for the installed KFP's compiler. A package takes none.
            **kwargs: Likewise, such as ``type_check``, ``pipeline_conf`` or ``pipeline_name``.

        Raises:
            ResourceError: For a size that is wrong, or a value that cannot reach its step.
        """
        if not isinstance(pipeline_func, str | os.PathLike):
            function = getattr(pipeline_func, "pipeline_func", pipeline_func)
            with collector_paused(), naming_the_file(function):
                self._compile_pipeline(pipeline_func, package_path, *args, **kwargs)
            return
        given = [name for name, x in kwargs.items() if x and name != "type_check"]
        if args or given:
            problem = (
                f"{pipeline_func} is compiled already, so it cannot take {quote(given or args)}"
            )
            raise WrongCall(problem, "Give the pipeline's function, or leave that out")
        compile_package(Path(pipeline_func), package_path, self.options)

    def _set_up(self) -> None:
        """Refuses the options that this KFP has no use for, and initialises KFP's compiler."""

    def _compile_pipeline(
        self, pipeline: Any, package_path: str | os.PathLike[str], *args: Any, **kwargs: Any
    ) -> None:
        raise NotImplementedError


def read_options(
    policy: PolicySource = None, sizes: SizesSource = None, record: bool | None = None, **rest: Any
) -> Options:
    """The options of a compile, with the files that they name read."""
    site = read_policy(policy)
    learnt = None if sizes is None else read_sizes(sizes)
    return Options(
        policy=site, sizes=learnt, record=site.record if record is None else record, **rest
    )


def compile_package(path: Path, output: str | os.PathLike[str], options: Options) -> None:
    """Gives a compiled package the options. It needs no KFP."""
    package = PackageFile.read(path, options.mode)
    package.transform(options)
    package.write(output)


@contextmanager
def naming_the_file(function: Any) -> Iterator[None]:
    try:
        yield
    except ResourceError as error:
        name_the_file(error, function)
        raise


def name_the_file(error: ResourceError, function: Any) -> None:
    """Gives an error about a part of a pipeline the file of its function, unless it has one."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    has_line = error.file or isinstance(error, EarlyDecision)
    if code and not has_line and (error.step or error.field):
        frames = traceback.walk_tb(error.__traceback__)
        lines = [f", line {line}" for frame, line in frames if frame.f_code is code]
        error.file = code.co_filename + "".join(lines[-1:])
        error.__notes__ = [f"In {error.file}."]  # A traceback shows it, from Python 3.11.
