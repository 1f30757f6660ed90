"""Python that decides on a run-time value, or computes with it, while the pipeline compiles."""

import pytest
from click.testing import CliRunner

from kfp_resources.cli import main

SOURCE = """\
from kfp import components, dsl
from kfp_resources import set_resources

train = components.load_component_from_text(
    "{name: train, implementation: {container: {image: busybox, command: [sleep, '1']}}}"
)

@dsl.pipeline(name="early")
def pipeline(n: int = 7, name: str = "small", tags: list = ["a"]):
    with dsl.Condition(n > 3), dsl.ParallelFor(tags):
        set_resources(train(), gpu=%s)
"""


def run(command, expression, folder):
    (folder / "early.py").write_text(SOURCE % expression)
    output = ["-o", str(folder / "early.yaml")] if command == "compile" else []
    return CliRunner().invoke(main, [command, str(folder / "early.py"), *output])


@pytest.mark.parametrize("command", ["compile", "plan"])
@pytest.mark.parametrize(
    ("expression", "shown"),
    [
        ("8 if n > 30 else 1", "`n > 30`"),
        ("max(n, 1)", "`n < 1`"),
        ("8 if name == 'big' else 1", "`name == 'big'`"),
        ("8 if name in ('a', 'b') else 1", "`name == 'a'`"),
        ("n or 1", "`n`"),
    ],
)
def test_a_decision_is_warned_of_once_with_its_line(command, expression, shown, tmp_path):
    result = run(command, expression, tmp_path)

    assert result.exit_code == 0, result.output
    assert result.output.count(f"early.py, line 11: Python takes {shown} to be true") == 1


def test_kfps_own_comparisons_are_not(tmp_path):
    result = run("plan", "n", tmp_path)

    assert result.exit_code == 0, result.output
    assert "Python takes" not in result.output


@pytest.mark.parametrize("expression", ["n * 2", "n % 2", "int(n)", "len(range(n))", "round(n)"])
def test_arithmetic_points_to_quantity(expression, tmp_path):
    result = run("plan", expression, tmp_path)

    assert result.exit_code == 1
    assert "line 11: n has no value until the run" in result.output
