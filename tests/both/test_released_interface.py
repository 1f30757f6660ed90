"""A program or a script that was written against the first release still finds what it uses."""

import inspect
import json
import pkgutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from kfp_resources.cli import main

ROOT = Path(__file__).parents[2]
KFP = version("kfp")[0]
RELEASED = json.loads((ROOT / "test_data" / "released" / f"interface-kfp{KFP}.json").read_text())


def find(name):
    if "torchx" in name:
        pytest.importorskip("torchx")
    return pkgutil.resolve_name(name)


@pytest.mark.parametrize("name", RELEASED["names"])
def test_a_name_takes_the_same_calls(name):
    found, then = find(name), RELEASED["names"][name]
    if then is None:  # A property, or a class with a built-in constructor.
        return
    signature = inspect.signature(found)
    positional, keywords, defaults = then["positional"], then["keywords"], then["defaults"]

    by_position = signature.bind(*positional, **dict.fromkeys(keywords)).arguments
    by_name = signature.bind(**{n: None for n in [*positional, *keywords] if n not in defaults})
    by_name.apply_defaults()

    handed_to_kfp = by_position.get("args") or ()
    assert [n for n in positional if by_position.get(n) != n and n not in handed_to_kfp] == []
    # A default that was an object, such as KFP's default mode, may now be spelt None.
    plain = {n: text for n, text in defaults.items() if text[0] != "<" and n not in handed_to_kfp}
    if plain.get("image") == "'python:3.12-slim'":  # None is still that image, with no policy.
        plain["image"] = "None"
    assert {n: repr(by_name.arguments.get(n)) for n in plain} == plain


@pytest.mark.parametrize("words", RELEASED["commands"])
def test_a_command_has_its_flags_and_their_choices(words):
    command = main
    for word in words.split()[1:]:
        command = command.commands[word]
    choices = {
        flag: getattr(each.type, "choices", [])
        for each in command.params
        for flag in [*each.opts, *each.secondary_opts]
    }

    for flag, then in RELEASED["commands"][words].items():
        assert set(then) <= set(choices[flag])


def test_the_entry_points_lead_to_the_same_functions():
    folder = ROOT if KFP == "1" else ROOT / "packaging" / "kfp2"
    declared = (folder / "pyproject.toml").read_text().splitlines()

    for name, target in RELEASED["entry_points"].items():
        assert f'{name} = "{target}"' in declared
        assert not target.startswith("kfp_resources.") or callable(find(target))


@pytest.mark.parametrize(
    ("module", "words", "said"),
    [
        ("kfp_resources", "--version", "version"),
        ("kfp_resources.jobs.elastic.simulation", "--runs 1 --noise 0.1 --seed 1", "saturating"),
        ("kfp_resources.jobs.launcher", "--backend unknown", "volcano"),
    ],
)
def test_a_module_runs_as_a_program(module, words, said):
    command = [sys.executable, "-m", module, *words.split()]

    result = subprocess.run(command, capture_output=True, text=True, timeout=120)

    assert said in result.stdout + result.stderr
