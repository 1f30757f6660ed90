"""Python that decides on a run-time value, or computes with it, while the pipeline compiles."""

import kfp
import pytest
from click.testing import CliRunner

from kfp_resources import ResourceError, preview
from kfp_resources.cli import main

SOURCE = """\
import collections, copy, functools, json, kfp_resources, logging, os, re, yaml
from kfp import components, dsl
from kfp_resources import set_resources

GPUS = {"8b": 1, "70b": 8}
train = components.load_component_from_text('''
name: train
inputs: [{name: note, type: String, default: none}]
outputs: [{name: out, type: String}, {name: flag, type: Boolean}]
implementation:
  container: {image: a, command: [a, {inputValue: note}, {outputPath: out}, {outputPath: flag}]}
''')

def gpus_for(name):
    return GPUS.get(name, 1)

@dsl.pipeline(name="early")
def pipeline(
    n: int = 7, name: str = "8b", big: bool = False, tags: list = [True], config: dict = {"a": "b"}
):
    made = train().outputs
    with dsl.Condition(n > 3), dsl.ParallelFor(tags) as tag:
        with dsl.ParallelFor([{"id": "a", "big": True}]) as item:
            gpus = 1
            %s
            set_resources(train(), gpu=gpus)
"""
LINE = 25


def source(code):
    return SOURCE % code.replace("\n", "\n" + " " * 12)


def run(code, folder, command="plan"):
    (folder / "early.py").write_text(source(code))
    output = ["-o", str(folder / "early.yaml")] if command == "compile" else []
    result = CliRunner().invoke(main, [command, str(folder / "early.py"), *output])
    return result.exit_code, " ".join(result.output.split())


@pytest.mark.parametrize(
    ("code", "remedy"),
    [
        ("gpus = 8 if n > 30 else 1", "when(n > 30, 8, 1)"),
        ("gpus = 8 if 30 < n < 50 else 1", "when(n > 30, 8, 1)"),
        ("gpus = max(2, n)", "quantity(n).clamp(low, high)"),
        ("gpus = min(n, 8)", "quantity(n).clamp(low, high)"),
        ("gpus = sorted([n, 2])[0]", "when("),
        ("if name != '70b': gpus = 8", "when(name != '70b', a, b)"),
        ("gpus = 8 if name in ('a', 'b') else 1", "lookup(name, "),
        ("gpus = 8 if name == None else 1", "is None"),
        ("gpus = 8 if big else 1", "when(big, 8, 1)"),
        ("gpus = not big and 1 or 8", "when(big, a, b)"),
        ("gpus = 8 if made['flag'] else 1", "when(train.flag, 8, 1)"),
        ("gpus = 8 if made['out'] == 'a' else 1", "when(train.out == 'a', 8, 1)"),
        ("gpus = 8 if item.big else 1", "big, 8, 1)"),
        ("gpus = 8 if tag else 1", "item, 8, 1)"),
        ("gpus = GPUS.get(name, 1)", "lookup(name, GPUS, default=...)"),
        ("gpus = GPUS[name]", "lookup(name, GPUS, default=...)"),
        ("gpus = {'a': 8}.get(item.id, 1)", "id, {'a': 8}, default=...)"),
        ("gpus = GPUS.get(config['a'], 1)", "lookup(config['a'], GPUS"),
        ("gpus = GPUS.get(train().outputs['out'], 1)", ".out, GPUS"),
        ("gpus = {('8b', 1): 8}.get((name, n), 1)", "lookup(name, "),
        ("gpus = collections.defaultdict(int, GPUS)[name]", "lookup(name, "),
        ("gpus = collections.ChainMap(GPUS).get(name, 1)", "lookup(name, "),
        ("gpus = 8 if name in GPUS else 1", "lookup(name, GPUS"),
        ("gpus = 8 if name not in GPUS.keys() else 1", "lookup(name, GPUS"),
        ("gpus = 8 if name in {'70b', '405b'} else 1", "when(name == ..., a, b)"),
        ("gpus = 8 if {name} & {'70b'} else 1", "when(name == ..., a, b)"),
        ("gpus = 8 if '70b' in f'{name}' else 1", "when(name == '...', a, b)"),
        ("gpus = 8 if str(name).lower() == '70b' else 1", "when(name == '...', a, b)"),
        ("gpus = 8 if '70b' == format(name) else 1", "when(name == '...', a, b)"),
        ("gpus = 8 if str(name).startswith('70') else 1", "when(name == '...', a, b)"),
        ("gpus = 8 if str(name).split('-')[0] in ['70b'] else 1", "when(name == '...', a, b)"),
        ("text = 'x' + str(name); gpus = 8 if text == 'x70b' else 1", "when(name == '...', a, b)"),
        ("gpus = 8 if f'{name}-{n}' == '70b-1' else 1", "when(name == '...', a, b)"),
        ("gpus = GPUS.get(f'{name}b', 1)", "lookup(name, {...})"),
        ("gpus = GPUS.get(str(name), 1)", "lookup(name, "),
        ("gpus = 8 if f'{name}-{n}'.lower().endswith('1') else 1", "when(name == '...', a, b)"),
        ("gpus = 8 if re.match('70', str(name)) else 1", "when(name == '...', a, b)"),
        ("gpus = 8 if str(name) in '8b 70b' else 1", "when(name == '...', a, b)"),
        ("text = str(name); gpus = 8 if text in ['70b'] else 1", "when(name == ..., a, b)"),
        ("text = str(name); data = [text]; gpus = 1 + (text == '70b')", "when(name == '...', a"),
        ("gpus = 8 if f'gs://{name}'.startswith(('a', 'gs://b')) else 1", "when(name == '...', a"),
        ("train(note=json.dumps({'a': str(name).lower()}))", "work on it in a step"),
        ("gpus = len(str(name))", "work on it in a step"),
        ("train(note=str(name).lower())", "work on it in a step"),
        ("with dsl.Condition(n > 1 and name == 'a'): train()", "when(n > 1, a, b)"),
    ],
)
def test_a_decision_is_refused_with_its_line_and_what_to_write(code, remedy, tmp_path):
    status, output = run(code, tmp_path)

    assert status == 1
    assert f"early.py, line {LINE}: Python decides" in output
    assert remedy in output


@pytest.mark.parametrize(
    ("code", "line"),
    [
        ("match name:\n    case '70b': gpus = 8", LINE + 1),
        ("gpus = {\n    '8b': 1,\n}.get(\n    name, 1\n)", LINE + 2),
        ("try: gpus = GPUS[name]\nexcept Exception: pass", LINE),
        ("gpus = gpus_for(name)", 15),
        ("gpus = gpus_for(f'{name}')", 15),
    ],
)
def test_the_line_is_that_of_the_decision(code, line, tmp_path):
    status, output = run(code, tmp_path, "compile")

    assert status == 1
    assert f"early.py, line {line}: Python decides" in output
    assert not (tmp_path / "early.yaml").exists()


def test_further_decisions_are_listed(tmp_path):
    _, output = run("gpus = max(n, 1)\ngpus = GPUS.get(name)\ngpus = 8 if big else 1", tmp_path)

    assert f"(also at line {LINE + 1}, line {LINE + 2})" in output


@pytest.mark.parametrize(
    "code",
    [
        "if name: gpus = n or 1",
        "if name is not None and name != None and item.id and made['out']: gpus = n",
        "for each in {name, made['out'], item.id, item.id}: train(note=each)",
        "tasks = {name: train()}; tasks[item.id] = train(); tasks[name].after(tasks.get(item.id))",
        "seen = set()\nfor x in (name, name, n):\n    if x not in seen: seen.add(x)",
        "by = collections.defaultdict(list); by[name].append(GPUS['8b']); gpus = by[name][0]",
        "gpus = {name: GPUS.get('8b')}[name]",
        "functools.cache(lambda x: train(note=x))(name)",
        "train(note=str(name)); train(note=f'{name}'); train(note=f'{name}/' + str(n).strip())",
        "train(note=json.dumps([str(name)]) + yaml.safe_dump([f'{name}']) + yaml.dump([str(n)]))",
        "train(note=copy.deepcopy(str(name))); assert type({'a': str(name)}['a']) is str",
        "assert str(name) and '{{' in str(name) and str(name) == str(name)",
        "set_resources(train(), cpu=str(n), memory=f'{n}' + 'Gi', node_selector={'a': f'{name}'})",
        "assert isinstance(name == f'{n}b', object) and re.search('{{', f'{name}-{n}')",
        "train(note=('NAME/' + str(name)).replace('NAME', 'a') + {'a': 'b'}[f'{chr(97)}'])",
        "assert name in set([n, name][1:])",
        "assert f'gs://{name}'.startswith(('s3:', 'gs:')) and not f'{name}/a'.endswith('/')",
        "assert '/' in f'{name}/a' and f'a/{name}' != '' and re.search('csv$', f'{name}.csv')",
        "path = 'gs://' + str(name) + '/a'; assert path.startswith('gs:') and path.rfind('/') > 0",
        "args = ['--all']; assert f'--only={name}' not in args",
        "print(config['a'], str(config['a'])); logging.debug(str(config['a']))",
        "assert str(name) in f'{name}/a'",
        "args = ('--a', str(name), '--b'); assert '--c' not in args and args.index('--b') == 2",
        "train(note=' '.join(sorted((str(name), str(n)))) + ''.join(str(name)))",
        "tasks = {'first': train()}; tasks[name] = train(); tasks[name].after(tasks['first'])",
        "gpus = {(name, 'a'): 2}[name, 'a']",
        "tasks = {name: 2}; gpus = tasks[name] * GPUS['8B'.lower()] * tasks.copy().get(name)",
        "by = {}; by.setdefault('a', {}).setdefault(name, []).append(1); by.get('a')",
        "rest = iter('ab'); gpus = {name: 1}[name]; assert [x for x in rest][0] == 'a'",
        "text = str(name); data = {'a': text}; assert type(data['a']) is str",
        "data = []; data.append(f'{name}')\nassert type(data[0]) is str",
        "gpus = str(n) + kfp_resources.quantity(n)",
        "try: names = list(name)\nexcept TypeError: names = [name]",
        "def only(x=None):\n    if x:\n        with dsl.Condition(x): train()\nonly(n > 1)",
    ],
)
def test_what_gives_no_wrong_result_is_allowed(code, tmp_path):
    status, output = run(code, tmp_path, "compile")

    assert status == 0, output
    assert "decides" not in output
    assert "python/object" not in (tmp_path / "early.yaml").read_text()


@pytest.mark.parametrize(
    "use",
    [
        "json.dumps({x: [x]}, sort_keys=True)",
        "yaml.safe_dump({'a': x, x: 1}) + yaml.dump([x]) + yaml.dump(x, Dumper=yaml.CSafeDumper)",
        "yaml.dump(x, Dumper=type('Own', (yaml.Dumper,), {'yaml_representers': representers}))",
        "os.path.join(x, 'a') + os.path.join('a', x)",
        "logging.makeLogRecord({'msg': x + ' %s', 'args': (x,)}).getMessage()",
        "copy.deepcopy({'a': x})['a']",
        "Value(string_value=x).string_value",
        "re.sub('a', x, 'abc') + '%s/%r' % (x, x) + '{:>9}'.format(x) + x.encode().decode()",
    ],
)
def test_a_library_makes_the_same_of_a_values_text_as_of_any_other(use, tmp_path):
    code = f"""\
from google.protobuf.struct_pb2 import Value
representers = {{str: lambda out, x: out.represent_scalar('tag:yaml.org,2002:str', x, '|')}}
def use(x): return {use}
watched = use(str(name))
assert watched == use(name.pattern)"""

    assert run(code, tmp_path, "compile")[0] == 0


@pytest.mark.skipif(not kfp.__version__.startswith("1."), reason="KFP 2 wants a type for each")
def test_a_parameter_with_no_type_is_a_bool_by_its_default():
    names = {}
    exec(source("gpus = 8 if big else 1").replace("big: bool", "big"), names)

    with pytest.raises(ResourceError, match="Python decides `big`"):
        preview(names["pipeline"])


@pytest.mark.parametrize("formula", ["config['a']", "kfp_resources.quantity(n) * 2"])
def test_the_text_of_a_formula_does_not_pass_for_its_value(formula, tmp_path):
    status, output = run(f"train(note=str({formula}))", tmp_path)

    assert status == 1
    assert f"line {LINE}: str() gives the formula" in output


def test_expose_takes_no_run_time_value(tmp_path):
    status, output = run("set_resources(train(), cpu=1, expose=big)", tmp_path)

    assert status == 1
    assert "expose: big is a run-time value" in output


def test_an_installed_library_may_decide(tmp_path, monkeypatch):
    (tmp_path / "site-packages").mkdir()
    library = "def gpus(n, name): return {'a': 1}.get(name, 2) if n > 0 and str(n) != '' else 1"
    (tmp_path / "site-packages" / "their_helpers.py").write_text(library)
    monkeypatch.syspath_prepend(tmp_path / "site-packages")

    status, output = run("import their_helpers; gpus = their_helpers.gpus(n, name)", tmp_path)

    assert status == 0, output


@pytest.mark.parametrize("code", ["gpus = GPUS.get(name, 1)", "gpus = 1 + (name in GPUS)"])
def test_a_decision_is_refused_where_there_is_no_source(code):
    names = {}
    exec(source(code), names)

    with pytest.raises(ResourceError, match=f"line {LINE}: Python decides"):
        preview(names["pipeline"])


@pytest.mark.parametrize("expression", ["n * 2", "n % 2", "int(n)", "len(range(n))", "round(n)"])
def test_arithmetic_points_to_quantity(expression, tmp_path):
    status, output = run(f"gpus = {expression}", tmp_path)

    assert status == 1
    assert f"line {LINE}: n has no value until the run" in output


@pytest.mark.parametrize("items", ["tags", "config['a']"])
def test_len_points_to_length_of(items, tmp_path):
    status, output = run(f"gpus = len({items})", tmp_path)

    assert status == 1
    assert f"line {LINE}: {items} has no value until the run" in output
    assert f"Write length_of({items})" in output
