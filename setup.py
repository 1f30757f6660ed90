"""The metadata is in pyproject.toml."""

import re
from pathlib import Path

from setuptools import setup
from setuptools.command.egg_info import egg_info


class EggInfo(egg_info):
    """Keeps TorchX's default scheduler, its first entry point. setuptools would sort them."""

    def run(self) -> None:
        super().run()
        path = Path(self.egg_info, "entry_points.txt")
        before_default = r"(?ms)(?<=^\[torchx\.schedulers\]\n)(.*?)(^local_docker = .*?\n)"
        path.write_text(re.sub(before_default, r"\2\1", path.read_text("utf-8")), "utf-8")


setup(cmdclass={"egg_info": EggInfo})
