"""Run-time values in a script, as real shells see them."""

import shlex
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kfp_resources import ResourceError
from kfp_resources.torchx.commands import values_as_arguments
from tests.torchx.support import HOSTILE

X, Y = "{{pipelineparam:op=;name=x}}", "{{pipelineparam:op=;name=y}}"


def printed(command, folder=None):
    words = [{X: HOSTILE, Y: "y"}.get(word, word) for word in values_as_arguments(command)]
    return subprocess.run(words, cwd=folder, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("shell", ["sh", "bash"])
@pytest.mark.parametrize(
    ("script", "expected"),
    [
        (f"printf %s {X}", "@"),
        (f"printf %s '<{X}>' {Y}{X}", "<@>y@"),
        (f'printf %s "it\'s {X}"', "it's @"),
        (f"printf %s \\'{X} a#'{X}'", "'@a#@"),
        (f"# it's a comment\nprintf %s {X}", "@"),
        (f"printf %s \"$(printf %s '{X}')$(echo $((1 + 1))){X}\"", "@2@"),
        (f"f() {{ printf %s {X}; }}; f other; printf %s $#", "@0"),
    ],
)
def test_value_arrives_unchanged(shell, script, expected, tmp_path):
    assert printed([shell, "-c", script], tmp_path) == expected.replace("@", HOSTILE)
    assert not list(tmp_path.iterdir())


def test_script_keeps_its_own_options_and_arguments():
    command = ["env", "bash", "-eo", "pipefail", "-c", f'printf "%s|" "$0" "$@" {Y}', "me", "a", Y]

    assert printed(command) == "me|a|y|y|"


@settings(max_examples=40)
@given(st.lists(st.sampled_from([X, *"'\"\\$`#( )a\n", "<<", "$(("]), max_size=8).map("".join))
def test_whatever_torchx_has_quoted_arrives_unchanged(word):
    assert printed(["sh", "-c", f"printf %s {shlex.quote(word)}"]) == word.replace(X, HOSTILE)


@pytest.mark.parametrize(
    "command", [["echo", "-c", X], ["sh", "run.sh", "-c", X], ["sh", "-c", "a"]]
)
def test_other_commands_are_left_alone(command):
    assert values_as_arguments(command) == command


@pytest.mark.parametrize(
    "script", [X, f"echo $(({X} + 1))", f"echo `echo {X}`", f"cat <<'E'\n{X}\nE", f"echo $'{X}'"]
)
def test_value_that_cannot_be_data_is_refused(script):
    with pytest.raises(ResourceError, match=r"x is used .* Pass it in the role's env"):
        values_as_arguments(["bash", "-c", script])
